//! What happens to a frame. This crate is generic over the frame's type, does no I/O, takes the
//! time as an argument and allocates nothing after construction.
//!
//! A [`Bridge`] decides where a frame goes and puts it in its port's [`Ingress`]. From there it
//! is an opaque item, which crosses in a [`Train`] to an [`Egress`]. The [`Ledger`] accounts for
//! every one. A [`fabric::Node`] joins the crossbars of several hosts into one switch.

#![forbid(unsafe_code)]

mod address_table;
mod bridge;
mod config;
mod crossbar;
mod egress;
pub mod ethernet;
pub mod fabric;
mod flood;
mod ingress;
mod ledger;
pub mod offload;
mod reliable;
mod voq;

pub use address_table::AddressTable;
pub use bridge::{Bridge, Origin};
pub use config::{AdapterConfig, BURST, WhenFull};
pub use crossbar::{Credit, Crossbar, Mode, Train};
pub use egress::Egress;
pub use ingress::Ingress;
pub use ledger::{Account, DropReason, Ledger};
pub use reliable::{Rdq, Resequencer, Sequence};
