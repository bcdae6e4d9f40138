//! The devices that ports are made of: DPDK's, Linux interfaces, taps, memif, vhost-user, message endpoints, capture files and UDP sockets.
//!
//! To add a driver, write one file in this directory and add its `mod` line below. In that file:
//!
//! 1. Register a function with `inventory::submit!(Driver(prepare))`. It picks out the ports that
//!    are its own. Any device whose name begins with `net_` is a `Device::Virtual`, so
//!    `port.device.of_driver("net_example")` takes `net_example0,key=value`.
//! 2. Have that function return a [`Prepared`](link::Prepared) device, which starts as a [`Port`].
//! 3. Give the port a [`Link`], through which a control thread asks after the device, and the
//!    [`Reader`](port::Reader)s and the [`Writer`](port::Writer) that workers poll.

mod capabilities;
mod closed;
pub mod endpoint;
mod ethdev;
mod intake;
pub mod interface;
pub mod link;
mod memif;
mod open;
mod pools;
pub mod port;
mod recording;
mod tap;
mod udp;
mod vhost;

pub use self::capabilities::HoldsBy;
pub use self::closed::absence;
pub use self::interface::Attachment;
pub use self::link::{Carrier, Link, Port};
pub use self::open::{CheckedPorts, inherit};
pub use self::pools::Pools;
pub use self::tap::has_lossless_taps;
use crate::config::PortSettings;
use crate::error::Result;

/// Checks a port's device without touching it, or returns `None` if it is another driver's.
type Prepare = fn(&PortSettings) -> Result<Option<Box<dyn link::Prepared>>>;

/// One of our own drivers. They are asked in no particular order, so no two may take the same
/// device. A device that none of them takes goes to DPDK's drivers, in `ethdev`.
struct Driver(Prepare);
inventory::collect!(Driver);
