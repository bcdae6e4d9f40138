//! Who may send when. This crate never sees a frame.
//!
//! Adapters tell the [`Arbiter`] what has arrived ([`Request`]) and what has left ([`Freed`]).
//! Each slot, it matches inputs to outputs and answers with [`Grant`]s. Between hosts, a
//! [`Petitioner`] and a [`PacedArbiter`] speak the same protocol over links that lose messages.
//! Between switches, [`network`] chooses the routes, and [`plan`] the optical shortcuts.
//! Nothing here does I/O, reads a clock or
//! allocates for a slot or a packet.

#![forbid(unsafe_code)]

mod age;
mod arbiter;
mod census;
mod demand;
mod matching;
pub mod network;
mod pace;
mod paced_arbiter;
pub mod plan;
mod port;
mod protocol;
mod round_robin;
mod serena;
mod units;

pub use arbiter::{Arbiter, ArbiterConfig, Filter, Matcher};
pub use census::{Answer, Petition, Petitioner};
pub use matching::{Matching, Requests};
pub use pace::{Line, Pacer, RoundTrip};
pub use paced_arbiter::PacedArbiter;
pub use port::{MAX_PORTS, PerPort, PortId, PortSet};
pub use protocol::{Freed, Grant, Lane, Lanes, Notice, Pause, Request};
pub use round_robin::{Discipline, RoundRobin};
pub use units::{Cells, Instant, Slots};
