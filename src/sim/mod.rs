//! The state machines of `control` and `dataplane`, turned in virtual time from a seed.

pub mod crossbar;
mod delay;
pub mod fabric;
pub mod link;
mod measure;
pub mod network;

pub use self::measure::{Estimate, Measurement};
