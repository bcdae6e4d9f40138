//! What the switch needs of Linux: the state of interfaces through netlink, their frames through
//! packet sockets and taps, UDP in batches, and advice about memory.

#![allow(unsafe_code)]

mod interface;
mod memory;
mod packet_socket;
mod process;
mod tap;
mod udp;

pub use interface::{Change, Interface, Monitor, Qdisc, State};
pub use memory::{map_large_allocations, prefer_hugepages, trim_heap};
pub use packet_socket::PacketSocket;
pub use process::close_other_descriptors;
pub use tap::{Tap, TapState};
pub use udp::{Datagrams, UdpSocket};

/// `struct virtio_net_hdr`, which says what is left to do to a packet.
pub type VirtioHeader = [u8; 10];

/// What has been read into two buffers. The second is used once the first is full.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// Its length, which exceeds that of the buffers if it did not fit.
    pub len: usize,
    /// Its offsets do not count `tag`.
    pub header: VirtioHeader,
    /// The VLAN tag that the kernel has taken out of it.
    pub tag: Option<[u8; 4]>,
}

fn write_packet(
    to: &impl std::os::fd::AsRawFd,
    header: &VirtioHeader,
    packet: &[u8],
) -> std::io::Result<()> {
    let parts = [header, packet].map(std::io::IoSlice::new);
    // SAFETY: `IoSlice` is an `iovec`, and the slices outlive the call.
    check(unsafe { libc::writev(to.as_raw_fd(), parts.as_ptr().cast(), parts.len() as _) })
        .map(drop)
}

fn set_option<T>(
    socket: &impl std::os::fd::AsRawFd,
    level: libc::c_int,
    option: libc::c_int,
    value: T,
) -> std::io::Result<()> {
    let (pointer, len) = ((&raw const value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel reads no more than `len` bytes.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, pointer, len) }).map(drop)
}

fn check<T: Default + PartialOrd>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
