//! The devices that ports are made of: DPDK's, Linux interfaces and capture files.
//!
//! [`CheckedPorts`] opens them. Each then has a [`Link`], through which the switch asks after it,
//! and the ends in `port`, through which workers receive and transmit.

mod capabilities;
pub mod interface;
pub mod link;
mod open;
pub mod port;
mod recording;

pub use self::capabilities::HoldsBy;
pub use self::interface::Attachment;
pub use self::link::{Link, Port};
pub use self::open::CheckedPorts;
