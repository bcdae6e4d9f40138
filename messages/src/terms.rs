//! How an endpoint's receive ring is shared out, so that no sender ever finds it full.

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::wire::MAX_HEADER;

/// The longest operand of an atomic operation.
pub const MAX_ATOMIC_BYTES: usize = 256;
/// The groups that one endpoint can be in.
pub const MAX_GROUPS: usize = 16;
/// A collective is cut into steps of this many bytes, and a group has so many under way.
pub(crate) const STEP_BYTES: usize = 1024;
pub(crate) const STEPS_AT_ONCE: usize = 4;

const ETHERNET_HEADER: usize = 14;
/// The least that holds a step of a collective.
pub const MIN_MTU: usize = STEP_BYTES + MAX_HEADER - ETHERNET_HEADER;
/// That of frames with 8 KiB of payload.
pub const MAX_MTU: usize = 8192 + MAX_HEADER - ETHERNET_HEADER;

/// The most that a frame takes in a ring besides its payload: its header, its length and padding.
pub(crate) const OVERHEAD: usize = MAX_HEADER + 72;
/// Room for long messages, which goes to whichever peers are sending any.
pub(crate) const POOL_BYTES: usize = 1 << 20;
const ALL_WINDOWS: usize = 3 << 19;
const WINDOWS: [usize; 2] = [2 << 10, 32 << 10];
/// For each peer's credits and its answers to probes, which need no credit themselves.
const SIGNAL_BYTES: usize = 2560;

/// What a switch tells an endpoint that attaches.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Terms {
    /// Its own.
    pub name: Name,
    /// The most that one frame carries.
    pub(crate) max_payload: usize,
    /// The room in its ring that each peer may fill unasked. Each has as much again for long messages.
    pub(crate) window: usize,
    peers: usize,
}

impl Terms {
    /// For a port of this MTU, which up to `peers` endpoints can reach.
    pub fn new(name: Name, mtu: usize, peers: usize) -> Self {
        let max_payload = mtu.clamp(MIN_MTU, MAX_MTU) + ETHERNET_HEADER - MAX_HEADER;
        let window = (ALL_WINDOWS / peers.max(1)).clamp(WINDOWS[0], WINDOWS[1]);
        Self { name, max_payload, window, peers }
    }

    /// The longest frame that the endpoint sends or gets.
    pub fn max_frame(&self) -> usize {
        self.max_payload + MAX_HEADER
    }

    /// The receive ring that holds all that the peers can have been promised.
    pub fn ring_bytes(&self) -> usize {
        // A result can come twice, and a frame that does not fit at the ring's end leaves that unused.
        let results = 2 * MAX_GROUPS * STEPS_AT_ONCE * (STEP_BYTES + OVERHEAD);
        self.peers * (2 * self.window + SIGNAL_BYTES)
            + POOL_BYTES
            + results
            + self.max_payload
            + OVERHEAD
    }

    /// What `len` bytes take in the ring, once they are cut into frames.
    pub(crate) fn cost(&self, len: usize) -> usize {
        len + len.div_ceil(self.max_payload).max(1) * OVERHEAD
    }

    /// Whether a peer can have offered this.
    pub(crate) fn is_window(bytes: usize) -> bool {
        (WINDOWS[0]..=WINDOWS[1]).contains(&bytes)
    }
}
