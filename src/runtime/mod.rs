//! The switch on real ports and real threads.
//!
//! Each receive queue belongs to one `worker`, and a port's output to that of its first. Workers
//! reach each other and the `arbiter` through the rings of their `wiring`, as the `layout`
//! says. A [`Switch`] starts and stops them, plugs ports in and out, and looks on.

mod arbiter;
mod footprint;
mod idle;
mod layout;
mod outlet;
mod plan;
mod report;
mod ring;
mod status;
mod switch;
mod threads;
mod uplink;
mod wiring;
mod worker;

pub use self::footprint::footprint;
pub use self::report::Report;
pub use self::status::{LinkView, PortStatus, Status};
pub use self::switch::{Handle, History, Learnt, Offer, Switch};
pub use self::uplink::network::NetworkReport;
