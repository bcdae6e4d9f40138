//! Receiving and sending whole frames on one interface. No call blocks.
//!
//! With each packet the kernel says which checksum is unfinished, how it is to be segmented, and
//! which VLAN tag it removed. DPDK's `af_packet` driver hides all that. The socket joins no fanout
//! group, so IP fragments stay fragments.

use std::io::{self, IoSliceMut};
use std::mem::zeroed;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SOL_PACKET, SOL_SOCKET, c_int};

use crate::{Interface, Packet, VirtioHeader, check, set_option, write_packet};

/// The kernel doubles it. That is above the largest TCP window that Linux opens by default.
const QUEUE_BYTES: c_int = 8 << 20;

/// A raw socket. Its interface is promiscuous until it closes, however the process ends.
#[derive(Debug)]
pub struct PacketSocket(OwnedFd);

/// One that another process has made.
impl From<OwnedFd> for PacketSocket {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl PacketSocket {
    /// A socket that hears nothing until it is bound. Needs `CAP_NET_RAW`.
    pub fn new() -> io::Result<Self> {
        let kind = libc::SOCK_RAW | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let socket =
            Self(unsafe { OwnedFd::from_raw_fd(check(libc::socket(libc::AF_PACKET, kind, 0))?) });
        for option in [libc::PACKET_VNET_HDR, libc::PACKET_AUXDATA, libc::PACKET_IGNORE_OUTGOING] {
            socket.set(SOL_PACKET, option, 1 as c_int)?;
        }
        // Without CAP_NET_ADMIN, `net.core.rmem_max` caps the queue.
        socket
            .set(SOL_SOCKET, libc::SO_RCVBUFFORCE, QUEUE_BYTES)
            .or_else(|_| socket.set(SOL_SOCKET, libc::SO_RCVBUF, QUEUE_BYTES))?;
        Ok(socket)
    }

    fn set<T>(&self, level: c_int, option: c_int, value: T) -> io::Result<()> {
        set_option(&self.0, level, option, value)
    }

    /// Starts hearing every frame that arrives on `interface`.
    pub fn bind(&self, interface: &Interface) -> io::Result<()> {
        // SAFETY: all zeroes is valid for both, which are plain integers.
        let (mut address, mut membership): (libc::sockaddr_ll, libc::packet_mreq) =
            unsafe { zeroed() };
        address.sll_family = libc::AF_PACKET as _;
        address.sll_protocol = (libc::ETH_P_ALL as u16).to_be();
        address.sll_ifindex = interface.found.index;
        let len = size_of_val(&address) as _;
        // SAFETY: the kernel reads no more than `len` bytes.
        check(unsafe { libc::bind(self.0.as_raw_fd(), (&raw const address).cast(), len) })?;
        membership.mr_ifindex = interface.found.index;
        membership.mr_type = libc::PACKET_MR_PROMISC as _;
        self.set(SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, membership)
    }

    /// Reads one packet.
    pub fn receive(&self, [first, second]: [&mut [u8]; 2]) -> io::Result<Packet> {
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::tpacket_auxdata);

        let mut header = VirtioHeader::default();
        let mut parts = [&mut header, first, second].map(IoSliceMut::new);
        // SAFETY: all zeroes is valid for both, which are integers and raw pointers.
        let (mut message, mut control): (libc::msghdr, Control) = unsafe { zeroed() };
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr().cast(), parts.len() as _);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut control).cast(), size_of::<Control>() as _);
        // SAFETY: `IoSliceMut` is an `iovec`, and all that `message` points to outlives the call.
        let len =
            check(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut message, libc::MSG_TRUNC) })?;

        let Control(_, auxiliary) = control;
        let tag = u32::from(auxiliary.tp_vlan_tpid) << 16 | u32::from(auxiliary.tp_vlan_tci);
        let tag =
            (auxiliary.tp_status & libc::TP_STATUS_VLAN_VALID != 0).then_some(tag.to_be_bytes());
        Ok(Packet { len: (len as usize).saturating_sub(header.len()), header, tag })
    }

    /// Sends one packet.
    pub fn send(&self, header: &VirtioHeader, packet: &[u8]) -> io::Result<()> {
        write_packet(&self.0, header, packet)
    }

    /// Limits the frames that it has sent and that still wait in the interface's queue.
    pub fn limit_unsent(&self, bytes: u32) -> io::Result<()> {
        self.set(SOL_SOCKET, libc::SO_SNDBUF, bytes)
    }

    /// Whether any frame that it has sent still waits in the interface's queue.
    pub fn has_unsent(&self) -> io::Result<bool> {
        let mut bytes: c_int = 0;
        // SAFETY: the request writes one `int`.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) })?;
        Ok(bytes > 0)
    }

    /// Packets that found the socket's queue full since the last call.
    pub fn take_overflows(&self) -> io::Result<u32> {
        let mut stats = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut len = size_of_val(&stats) as _;
        let pointer = (&raw mut stats).cast();
        // SAFETY: the kernel writes no more than `len` bytes.
        check(unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                SOL_PACKET,
                libc::PACKET_STATISTICS,
                pointer,
                &mut len,
            )
        })?;
        Ok(stats.tp_drops)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
