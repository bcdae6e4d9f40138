//! The switch on real ports and real threads.
//!
//! Each receive queue belongs to one `worker`, and a port's output to that of its first. Workers
//! reach each other and the `arbiter` through the rings of their `wiring`, whose `layout` is
//! fixed at start. A [`Switch`] starts and stops them, plugs ports in and out, and looks on.

mod arbiter;
pub mod capture;
mod footprint;
mod idle;
mod latency;
mod layout;
pub mod plan;
mod pools;
pub mod recorder;
mod report;
mod ring;
mod status;
mod switch;
mod threads;
mod uplink;
mod wiring;
mod worker;

pub use self::footprint::Footprint;
pub use self::latency::Latency;
pub use self::pools::Pools;
pub use self::report::Report;
pub use self::status::{LinkView, PortStatus, Status};
pub use self::switch::{Handle, Switch};
pub use self::uplink::network::NetworkReport;
