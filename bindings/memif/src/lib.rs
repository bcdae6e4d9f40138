//! memif 2.0, the shared-memory packet interface of VPP and DPDK, as a server and as a client.
//!
//! The client makes rings and buffers in shared memory, and passes them to the server over a Unix
//! socket. An [`Endpoint`] does that on threads of its own, and yields [`Rings`] for each peer.
//!
//! The peer is not trusted. Each descriptor is copied out of the shared memory, and that copy is
//! checked and then used. No call on a ring blocks, whatever the peer does.

#![allow(unsafe_code)]

mod channel;
mod client;
mod connection;
mod endpoint;
mod message;
mod region;
mod ring;
mod server;
mod session;
mod settings;

pub use endpoint::Endpoint;
pub use ring::{Pushed, Rings, RxRing, TxRing};
pub use session::Layout;
pub use settings::{Role, Settings};

/// A thread that panics leaves nothing half done under any lock of this crate.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(test)]
mod tests;
