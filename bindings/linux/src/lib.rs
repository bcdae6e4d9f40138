//! Linux network interfaces: their state through netlink, and their frames through packet sockets.

#![allow(unsafe_code)]

mod interface;
mod packet_socket;

pub use interface::{Change, Interface, Monitor, State};
pub use packet_socket::{BUFFER_LEN, Packet, PacketSocket};

fn check<T: Default + PartialOrd>(result: T) -> std::io::Result<T> {
    if result < T::default() { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
