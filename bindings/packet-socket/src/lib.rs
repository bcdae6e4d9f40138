//! Linux packet sockets that report what DPDK's `af_packet` driver hides.
//!
//! With each packet the kernel says which checksum is unfinished, how it is to be segmented, and
//! which VLAN tag it removed. The socket joins no fanout group, so IP fragments stay fragments.

#![allow(unsafe_code)]

mod interface;
mod socket;

pub use interface::Interface;
pub use socket::{BUFFER_LEN, Packet, PacketSocket};

fn check<T: Default + PartialOrd>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
