//! Several hosts as one switch, over an Ethernet that loses, repeats and reorders frames.
//!
//! From the bottom up, between each pair of nodes:
//!
//! - a `session` says which frames belong to the present life of both;
//! - a `sender` and a `receiver` make a reliable stream of cells, which cross when the fabric's
//!   arbiter grants them;
//! - in that stream a `source` and a `sink` exchange `record`s: reservations, their grants, and
//!   the frames of each of the source's ports.
//!
//! A [`Node`] has all of these for each peer, and is what a driver turns.

mod addresses;
mod byte_queue;
mod config;
mod counters;
mod node;
mod peer;
mod receiver;
pub mod record;
mod sender;
mod sink;
mod source;
pub mod wire;

pub use config::{FabricConfig, NodeId, Retransmission};
pub use counters::{Counters, PeerStatus, Rejection, SessionEnd};
pub use node::Node;
pub use sink::Landed;
