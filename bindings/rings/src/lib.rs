//! The socket and the shared memory between a switch and a message endpoint.
//!
//! A process connects and gives its job's key. The switch answers with the endpoint's terms and a sealed
//! file in memory, which holds a ring of frames for each direction. After that, a byte on the socket only
//! wakes a reader that has asked for it, and the end of the socket ends the endpoint.
//!
//! The switch does not trust the process. It keeps its own place in each ring, checks all that it reads
//! of the process's, and copies a frame out before it looks at it.

#![allow(unsafe_code)]

mod channel;
mod ring;

pub use channel::{Applicant, Channel, Listener, MAX_KEY_BYTES, Socket};
pub use ring::{Broken, Consumer, Producer, Record};
