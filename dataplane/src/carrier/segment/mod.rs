//! Several hosts as one switch, over a network that loses, repeats and reorders frames.
//!
//! From the bottom up, between each pair of nodes:
//!
//! - an [`Uplink`] at each end addresses the datagrams of one of their `paths`, and checks or seals them;
//! - a `session` says which datagrams belong to the present life of both;
//! - a `sender` and a `receiver` make a reliable stream of cells, which cross when the fabric's
//!   arbiter grants them;
//! - that stream carries [`record`]s: the transport's packets, and each node's list of its ports.
//!
//! A [`Node`] has all of these but the uplinks, which may be turned by other threads.

mod config;
mod congestion;
mod counters;
mod node;
mod outbox;
mod paths;
mod peer;
mod receiver;
pub mod record;
mod sender;
mod underlay;
mod uplink;
pub mod wire;

pub use config::{
    FabricConfig, MAX_NODE_PORTS, MAX_UPLINKS, Member, NodeId, Retransmission, endpoint, home,
};
pub use counters::{Counters, PeerStatus, Rejection, SessionEnd, UplinkCounters};
pub use node::{Node, Outlet};
pub use underlay::{SocketHeader, Underlay};
pub use uplink::{Envelope, Margins, Objection, Refusal, Uplink};
