//! The switch on real ports and real threads.
//!
//! Each port belongs to one `worker`. Workers reach each other and the `arbiter` through the
//! rings of their `wiring`. A [`Switch`] starts and stops them, and a [`Monitor`] looks on.

mod arbiter;
mod footprint;
mod idle;
mod interface;
mod latency;
mod monitor;
mod open;
mod port;
mod report;
mod ring;
mod switch;
mod uplink;
mod wiring;
mod worker;

pub use self::footprint::Footprint;
pub use self::latency::Latency;
pub use self::monitor::{Monitor, Status};
pub use self::open::CheckedPorts;
pub use self::port::Port;
pub use self::report::Report;
pub use self::switch::Switch;
