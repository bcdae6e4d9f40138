//! Switches joined by links, each of which routes and none of which arbitrates for another.
//!
//! From the bottom up:
//!
//! - a [`Link`] delivers packets reliably to a neighbour, in virtual [`Channel`]s that each have
//!   their own buffer and flow control;
//! - a [`Router`] queues packets for its links by their source routes, oldest first;
//! - each endpoint has the [`transport`](crate::transport)'s source and sink, which also send again
//!   what a failure has lost.
//!
//! A [`Router`] has all of these for one switch, and is what a driver turns. The live switch joins
//! it to its bridge with a [`Gateway`](crate::engine::Gateway), and speaks [`wire`] on its links.

mod broadcaster;
mod channel;
mod config;
mod counters;
mod link;
mod packet;
mod queues;
mod router;
pub mod wire;

pub use channel::{Channel, Channels, Class};
pub use config::{Arbitration, FlowControl, LinkConfig, NetworkConfig};
pub use counters::{Counters, LinkCounters, LinkState, LinkStatus};
pub use link::{Link, Status};
pub use packet::{Hop, Packet};
pub use router::Router;
