//! What happens to a frame. This crate is generic over the frame's type, does no I/O, takes the
//! time as an argument and allocates nothing while it forwards.
//!
//! Each module uses only those that come before it in this list, and a test checks that.
//!
//! 1. [`frame`] reads headers and finishes offloads.
//! 2. [`crossbar`] queues frames at their input until they may cross to their output.
//! 3. [`bridge`] decides which outputs a frame is for.
//! 4. [`protocols`] answers the frames that are meant for the switch itself.
//! 5. [`transport`] reserves, orders and acknowledges between the ports of different switches.
//! 6. [`carrier`] takes frames to other switches. It does not use the bridge.
//! 7. [`engine`] is the loop that turns the others.

#![forbid(unsafe_code)]

pub mod bridge;
pub mod carrier;
pub mod crossbar;
pub mod engine;
pub mod frame;
pub mod protocols;
pub mod transport;
