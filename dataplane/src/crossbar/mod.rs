//! The adapters on either side of the crossbar.
//!
//! A frame waits in its port's [`Ingress`], as an opaque item, and crosses in a [`Train`] to an
//! [`Egress`]. The [`Ledger`] accounts for every one.

pub(crate) mod config;
mod egress;
mod express;
mod flood;
pub mod flow_control;
mod ingress;
mod ledger;
mod overflow;
mod shared_ports;
mod store;
mod train;
mod voq;
mod window;

pub use config::{AdapterConfig, BURST, WhenFull};
pub use egress::Egress;
pub use ingress::Ingress;
pub use ledger::{Account, Ledger};
pub use overflow::Annotations;
pub use shared_ports::SharedPorts;
pub use store::{CargoStore, FrameStore};
pub use train::{Credit, Crossbar, Mode, Permit, Train};
