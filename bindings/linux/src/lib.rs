//! What the switch needs of Linux: the state of interfaces through netlink, their frames through
//! packet sockets and taps, and advice about memory.

#![allow(unsafe_code)]

mod interface;
mod memory;
mod packet_socket;
mod tap;

pub use interface::{Change, Interface, Monitor, State};
pub use memory::{map_large_allocations, prefer_hugepages, trim_heap};
pub use packet_socket::PacketSocket;
pub use tap::{Tap, TapState};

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

fn check<T: Default + PartialOrd>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
