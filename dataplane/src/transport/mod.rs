//! What both carriers need between two switches: sessions, sequence numbers and repetition.

mod reliable;
pub(crate) mod session;

pub use reliable::{Rdq, Resequencer, Sequence};
