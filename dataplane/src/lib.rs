//! What happens to a frame. This crate is generic over the frame's type, does no I/O, takes the
//! time as an argument and allocates nothing after construction.
//!
//! A [`bridge::Bridge`] decides where a frame goes and puts it in its port's [`Ingress`]. From there it
//! is an opaque item, which crosses in a [`Train`] to an [`Egress`]. The [`Ledger`] accounts for
//! every one. A [`fabric::Node`] joins the crossbars of several hosts into one switch, and
//! a [`network::Router`] joins switches into a network.

#![forbid(unsafe_code)]

pub mod bridge;
mod config;
mod crossbar;
mod depot;
mod drop_reason;
mod egress;
pub mod ethernet;
mod express;
pub mod fabric;
mod flood;
pub mod flow_control;
mod ingress;
mod ledger;
pub mod network;
pub mod offload;
mod overflow;
mod reliable;
mod session;
mod voq;
mod window;

pub use config::{AdapterConfig, BURST, WhenFull};
pub use crossbar::{Credit, Crossbar, Mode, Train};
pub use depot::Depot;
pub use drop_reason::DropReason;
pub use egress::Egress;
pub use ingress::Ingress;
pub use ledger::{Account, Ledger};
pub use reliable::{Rdq, Resequencer, Sequence};
