//! What a node has done, for metrics and logs.

use std::time::Duration;

use control::{Counts, PerPort64};
use strum::{IntoStaticStr, VariantArray};

use super::NodeId;
use crate::crossbar::Mode;
use crate::transport;

/// Why a frame from the uplink was not used. It converts into its name in metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Rejection {
    /// Not for this node of this fabric, or on the wrong VLAN.
    Foreign,
    /// Of another version of the format.
    Version,
    /// Shorter than it says.
    Truncated,
    /// Its checksum is wrong.
    Corrupt,
    /// Its checksum is right, and its contents break the format.
    Malformed,
    /// Its sender is not in this node's file, or only one of the two has a key.
    Disagrees,
    /// It claims to come from this very node.
    Twin,
    /// From a session that has ended, or a control frame that is repeated or overtaken.
    Stale,
    /// Its seal is wrong, or was made with another key.
    Unauthentic,
    /// Its seal is right, and it has come before.
    Replayed,
}

impl Rejection {
    /// Every reason, in the order of their discriminants.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();
}

/// Why a session ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionEnd {
    /// Nothing came from the peer for `dead_after`.
    Silent,
    /// The peer has started afresh.
    Restarted,
    /// The peer is heard, but cells sent to it again and again are not acknowledged.
    RetryLimit,
    /// The peer's stream broke the protocol.
    Violation,
}

impl SessionEnd {
    /// What happened, in a clause about the peer.
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::Silent => "nothing has come from it for `dead_after`",
            Self::Restarted => "it has started afresh",
            Self::RetryLimit => {
                "it is heard, but cells do not get through. Check that the network carries the data VLAN or the UDP port, and the fabric's `mtu`"
            }
            Self::Violation => "its stream broke the protocol",
        }
    }
}

/// One peer, as a node sees it.
#[derive(Clone, Copy, Debug, Default)]
pub struct PeerStatus {
    /// Whether there is a session that carries cells both ways.
    pub is_up: bool,
    /// Whether frames for it are dropped. Just after the start it is neither.
    pub is_unreachable: bool,
    /// Sessions that have ended.
    pub sessions_ended: u64,
    /// Why the last of them did, or why the present one carries nothing.
    pub session_end: Option<SessionEnd>,
    /// From sending a cell to its acknowledgement.
    pub round_trip: Option<Duration>,
    /// How many ways there are to it, and how many of them work.
    pub paths: [u8; 2],
    /// The fewest cells that fit a datagram on any that is in use, unless that is all that `mtu` allows.
    pub narrowed_to: Option<u32>,
    /// A digest of what it has said of its file in this session, or zero.
    pub terms: u32,
}

/// What a node's uplinks have done.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct UplinkCounters {
    /// Bytes sent in the control class.
    pub control_bytes: u64,
    /// Bytes sent in the data class.
    pub data_bytes: u64,
    /// Frames that were not used, by [`Rejection`].
    pub rejected: Counts<{ Rejection::ALL.len() }>,
}

/// Everything but `arbiter`, `peers` and the frames held only grows.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    /// Those of its ports' sources and sinks.
    pub transport: transport::Counters,
    /// A node counts only the frames that it rejects itself. Its driver adds those of the uplinks.
    pub uplinks: UplinkCounters,
    /// Frames that this node has sent or is about to, and that are not acknowledged.
    pub frames_leaving: usize,
    /// Frames that have arrived and are not in the local crossbar yet.
    pub frames_landed: usize,
    /// Whose grants this node follows.
    pub arbiter: NodeId,
    /// By node.
    pub peers: PerPort64<PeerStatus>,
    /// Slots run as an arbiter.
    pub slots: u64,
    /// Cells sent on the uplink, by [`Mode`].
    pub cells: [u64; Mode::ALL.len()],
    /// Those of them that had been sent before.
    pub retransmitted_cells: u64,
    /// Times that a stream's timer ran out.
    pub timeouts: u64,
    /// Censuses that found a drift.
    pub census_corrections: u64,
    /// Times that this node fell behind its uplink and switched its egress off.
    pub egress_offs: u64,
    /// Times that a stream slowed down because the network was congested.
    pub backoffs: u64,
}
