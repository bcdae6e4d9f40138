//! The devices that ports are made of: DPDK's, Linux interfaces and capture files.
//!
//! A driver is one module, with a function in [`DRIVERS`]. That function returns a
//! [`Prepared`](link::Prepared) device, which starts as a [`Port`]: a [`Link`], through which the
//! switch asks after it, and the [`Reader`](port::Reader)s and the [`Writer`](port::Writer) that
//! workers poll. `interface` is the shortest example.

mod capabilities;
mod ethdev;
pub mod interface;
pub mod link;
mod open;
mod pools;
pub mod port;
mod recording;

pub use self::capabilities::HoldsBy;
pub use self::interface::Attachment;
pub use self::link::{Carrier, Link, Port};
pub use self::open::CheckedPorts;
pub use self::pools::Pools;
use crate::config::PortSettings;
use crate::error::Result;

/// Checks a port's device without touching it, or returns `None` if it is another driver's.
type Prepare = fn(&PortSettings) -> Result<Option<Box<dyn link::Prepared>>>;

/// The first that takes a port has it. `ethdev` takes every name that begins with `net_`, so it is last.
const DRIVERS: &[Prepare] = &[interface::prepare, ethdev::prepare];
