//! A UDP socket that moves many datagrams in each system call. No call blocks.
//!
//! It never fragments, and ignores what ICMP says of a path's MTU, so its user must probe for that.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::zeroed;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libc::{IPPROTO_IP, IPPROTO_IPV6, SOL_SOCKET, SOL_UDP, c_int};
use socket2::SockAddr;

use crate::{check, set_option};

/// The kernel doubles it. This holds the default window of several peers.
const QUEUE_BYTES: c_int = 4 << 20;

/// Room for two control messages of an `int` each.
#[repr(C)]
#[derive(Clone, Copy)]
struct Control([ControlMessage; 2]);

#[repr(C)]
#[derive(Clone, Copy)]
struct ControlMessage(libc::cmsghdr, c_int);

/// What has been read into one buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Datagrams {
    /// Their bytes together.
    pub len: usize,
    /// The length of each but the last.
    pub segment: usize,
    /// Their DSCP and ECN fields.
    pub class: u8,
}

/// It is bound to one address.
#[derive(Debug)]
pub struct UdpSocket {
    socket: std::net::UdpSocket,
    /// The level and the name of the control message for the traffic class.
    class: (c_int, c_int),
}

impl UdpSocket {
    /// The most datagrams in one [`send`](Self::send), and the most bytes.
    pub const MAX_SEGMENTS: usize = 64;
    /// See [`MAX_SEGMENTS`](Self::MAX_SEGMENTS).
    pub const MAX_BYTES: usize = 64_000;

    /// Opens it at `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        let (level, class, report_class, discovery) = match address {
            SocketAddr::V4(_) => {
                (IPPROTO_IP, libc::IP_TOS, libc::IP_RECVTOS, libc::IP_MTU_DISCOVER)
            }
            SocketAddr::V6(_) => {
                (IPPROTO_IPV6, libc::IPV6_TCLASS, libc::IPV6_RECVTCLASS, libc::IPV6_MTU_DISCOVER)
            }
        };
        set_option(&socket, level, report_class, 1 as c_int)?;
        // This has the same number in both versions of IP.
        set_option(&socket, level, discovery, libc::IP_PMTUDISC_PROBE)?;
        if address.is_ipv6() {
            set_option(&socket, level, libc::IPV6_DONTFRAG, 1 as c_int)?;
        }
        set_option(&socket, SOL_UDP, libc::UDP_GRO, 1 as c_int)?;
        // Without CAP_NET_ADMIN, `net.core.rmem_max` and `wmem_max` cap the queues.
        for [forced, capped] in
            [[libc::SO_RCVBUFFORCE, libc::SO_RCVBUF], [libc::SO_SNDBUFFORCE, libc::SO_SNDBUF]]
        {
            set_option(&socket, SOL_SOCKET, forced, QUEUE_BYTES)
                .or_else(|_| set_option(&socket, SOL_SOCKET, capped, QUEUE_BYTES))?;
        }
        Ok(Self { socket, class: (level, class) })
    }

    /// Sends each of `datagrams`. All have the length of the first, but the last may be shorter.
    pub fn send(&self, to: SocketAddr, class: u8, datagrams: &[IoSlice]) -> io::Result<()> {
        let (address, segment) =
            (SockAddr::from(to), datagrams.first().map_or(0, |first| first.len()));
        // SAFETY: all zeroes is valid for both, which are integers and raw pointers.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { zeroed() };
        let [ControlMessage(first, class_value), ControlMessage(second, segment_value)] =
            &mut control.0;
        (first.cmsg_level, first.cmsg_type, *class_value) =
            (self.class.0, self.class.1, class.into());
        // The kernel reads a segment size of 16 bits.
        let [a, b] = (segment as u16).to_ne_bytes();
        (second.cmsg_level, second.cmsg_type, *segment_value) =
            (SOL_UDP, libc::UDP_SEGMENT, c_int::from_ne_bytes([a, b, 0, 0]));
        first.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<c_int>()) as _;
        second.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
        let controls =
            if datagrams.len() > 1 { size_of::<Control>() } else { size_of::<Control>() / 2 };
        (message.msg_name, message.msg_namelen) =
            (address.as_ptr().cast_mut().cast(), address.len());
        (message.msg_iov, message.msg_iovlen) =
            (datagrams.as_ptr().cast_mut().cast(), datagrams.len() as _);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), controls as _);
        // SAFETY: `IoSlice` is an `iovec`, the kernel only reads, and all that `message` points to outlives the call.
        check(unsafe { libc::sendmsg(self.socket.as_raw_fd(), &message, 0) }).map(drop)
    }

    /// Reads into as many of `buffers` as it has anything for, and says what is in each of those.
    pub fn receive<const N: usize>(
        &self,
        buffers: [&mut [u8]; N],
    ) -> io::Result<impl Iterator<Item = Datagrams> + use<N>> {
        let mut parts = buffers.map(IoSliceMut::new);
        // SAFETY: all zeroes is valid for both, which are integers and raw pointers.
        let (mut messages, mut controls): ([libc::mmsghdr; N], [Control; N]) = unsafe { zeroed() };
        for ((libc::mmsghdr { msg_hdr: message, .. }, part), control) in
            messages.iter_mut().zip(&mut parts).zip(&mut controls)
        {
            (message.msg_iov, message.msg_iovlen) = ((&raw mut *part).cast(), 1);
            (message.msg_control, message.msg_controllen) =
                ((&raw mut *control).cast(), size_of::<Control>() as _);
        }
        // SAFETY: `IoSliceMut` is an `iovec`, and all that `messages` point to outlives the call.
        let count = check(unsafe {
            libc::recvmmsg(
                self.socket.as_raw_fd(),
                messages.as_mut_ptr(),
                N as _,
                0,
                std::ptr::null_mut(),
            )
        })?;
        let (lens, class) = (messages.map(|message| message.msg_len as usize), self.class);
        Ok(lens.into_iter().zip(controls).take(count as usize).map(
            move |(len, Control(control))| {
                let find = |kind| {
                    control
                        .iter()
                        .find(|ControlMessage(it, _)| (it.cmsg_level, it.cmsg_type) == kind)
                        .map(|found| found.1)
                };
                // IPv4 gives the class as a byte, and IPv6 as an `int`.
                let class = find(class).map_or(0, |value| {
                    if class.0 == IPPROTO_IP { value.to_ne_bytes()[0] } else { value as u8 }
                });
                Datagrams {
                    len,
                    segment: find((SOL_UDP, libc::UDP_GRO)).map_or(len, |size| size as usize),
                    class,
                }
            },
        ))
    }
}

impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
