//! Who may send when. This crate never sees a frame.
//!
//! Adapters tell the [`Arbiter`] what has arrived ([`Request`]) and what has left ([`Freed`]).
//! Each slot, it matches inputs to outputs and answers with [`Grant`]s. Between hosts, a
//! [`Petitioner`] and a [`PacedArbiter`] speak the same protocol over links that lose messages.
//! Between switches, [`topology`] describes the cables, [`routing`] chooses the routes, and [`plan`]
//! the optical shortcuts. Nothing here does I/O, reads a clock or allocates for a slot or a packet.

#![forbid(unsafe_code)]

mod arbiter;
pub mod plan;
mod port;
pub mod routing;
pub mod topology;
mod units;

pub use arbiter::census::{Answer, Petition, Petitioner};
pub use arbiter::matching::{Matching, Requests};
pub use arbiter::pace::{Line, Pacer, RoundTrip};
pub use arbiter::paced::PacedArbiter;
pub use arbiter::protocol::{Freed, Grant, Lane, Lanes, Notice, Pause, Request};
pub use arbiter::round_robin::{Discipline, RoundRobin};
pub use arbiter::{Arbiter, ArbiterConfig, Filter, Matcher};
pub use port::{
    MAX_PORTS, MAX_RADIX, PerPort, PerPort64, PortArray, PortBits, PortId, PortSet, PortSet64, WIDE,
};
pub use units::{Cells, Counts, Instant, Slots};
