//! Messages, remote DMA and collectives between processes, as state machines that do no I/O.
//!
//! Each process has an [`Endpoint`], which matches messages, gives credits and serves remote access to
//! its memory. Its frames pass through an [`Adapter`] in the switch, which does not trust it. The adapter
//! keeps jobs apart, answers for a process that is not reading, and combines collectives.
//!
//! The switch between two adapters loses nothing and keeps order, unless a host fails. So an endpoint
//! never sends a message again. It only notices a gap, and reports that.

mod adapter;
mod address;
mod arithmetic;
mod combiner;
mod endpoint;
mod terms;
mod tree;
pub mod wire;

pub use adapter::{Adapter, Identity, Verdict};
pub use address::{Address, JobId, Name};
pub use arithmetic::{Arithmetic, Datatype, Operator};
pub use endpoint::{
    Access, Buffer, Completion, Confirmation, Endpoint, Event, Full, GroupId, Receive, Received,
    Region, Request, Selector, Shared,
};
pub use terms::{MAX_ATOMIC_BYTES, MAX_GROUPS, MAX_MTU, MIN_MTU, Terms};
pub use wire::{Failure, Reduction, Target};
