//! The switch on real ports and real threads.
//!
//! Each receive queue belongs to one `worker`, and a port's output to that of its first. Workers
//! reach each other and the `arbiter` through the rings of their `wiring`, whose `layout` is
//! fixed at start. A [`Switch`] starts and stops them, plugs ports in and out, and looks on.

mod arbiter;
mod books;
mod cable;
mod capabilities;
mod crew;
mod fabric;
mod footprint;
mod idle;
mod interface;
mod latency;
mod layout;
mod link;
mod network;
mod open;
mod plan;
mod pools;
mod port;
mod recording;
mod report;
mod ring;
mod status;
mod switch;
pub mod tap;
mod uplink;
mod wiring;
mod worker;

pub use self::capabilities::HoldsBy;
pub use self::footprint::Footprint;
pub use self::interface::Attachment;
pub use self::latency::Latency;
pub use self::link::{Link, Port};
pub use self::network::NetworkReport;
pub use self::open::CheckedPorts;
pub use self::pools::Pools;
pub use self::report::Report;
pub use self::status::{LinkView, PortStatus, Status};
pub use self::switch::{Handle, Switch};
