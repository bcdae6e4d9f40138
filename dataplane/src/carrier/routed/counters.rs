//! What a switch of a network has done, and how its links stand.

use std::time::Duration;

use control::Counts;
use control::topology::Course;

/// One switch's counts of packets.
#[derive(
    Clone, Copy, Debug, Default, derive_more::AddAssign, derive_more::Deref, derive_more::DerefMut,
)]
pub struct Counters {
    /// Those of its endpoints.
    #[deref]
    #[deref_mut]
    pub transport: crate::transport::Counters,
    /// Data packets sent on its links, by the course that they were on.
    pub hops: Counts<{ Course::ALL.len() }>,
    /// Speculative ones that it dropped after their time to wait.
    pub expired: u64,
    /// For each broadcast from its endpoints, the endpoints that there was no route to.
    pub missed_copies: u64,
}

/// How far a link has come. It is displayed by the name that users see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum LinkState {
    /// It sends XON, and has had no XONACK.
    #[default]
    Calling,
    /// It waits for a test frame of full size to be looped back.
    Testing,
    /// It carries packets.
    Up,
}

/// One end of a link's counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkCounters {
    /// Packets, each once.
    pub sent: u64,
    /// Packets that were sent again.
    pub repeated: u64,
    /// Packets, each once.
    pub received: u64,
    /// Times that it switched a channel off.
    pub xoffs: u64,
    /// Packets that came to a full channel. The other end has then broken the protocol.
    pub overflows: u64,
    /// Times that it was up, and went down.
    pub failures: u64,
    /// The most packets that a channel has held.
    pub fullest: u16,
}

/// One end of a link.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinkStatus {
    /// How far it has come.
    pub state: LinkState,
    /// Whether the other end answers, and several test frames have not come back.
    pub fails_test: bool,
    /// Whether routes avoid it, because it is far slower than its switch's other links.
    pub is_slow: bool,
    /// Once it has been measured.
    pub round_trip: Option<Duration>,
    /// The number of packets in a channel past which it is switched off, unless it has credits.
    pub xoff_at: Option<u16>,
    /// What it has done.
    pub counters: LinkCounters,
}
