//! The bytes of a frame: its headers, the work that its sender left undone, and why it is dropped.

pub(crate) mod checksum;
mod drop_reason;
pub mod ethernet;
pub(crate) mod ip;
mod metadata;
pub mod offload;

pub use drop_reason::DropReason;
pub use metadata::Metadata;
