//! What a source and a sink say to each other.

use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane};

use super::Sequence;
use crate::crossbar::Mode;

/// A time in nanoseconds that stops at about four seconds. Switches share no clock, so packets
/// carry these and never a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait(pub u32);

impl Wait {
    #[inline]
    pub(crate) fn between(earlier: Instant, later: Instant) -> Self {
        Self(later.as_nanos().saturating_sub(earlier.as_nanos()).try_into().unwrap_or(u32::MAX))
    }

    pub(crate) fn of(time: Duration) -> Self {
        Self(time.as_nanos().try_into().unwrap_or(u32::MAX))
    }

    #[inline]
    pub(crate) fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }

    #[inline]
    pub(crate) fn duration(self) -> Duration {
        Duration::from_nanos(self.0.into())
    }
}

/// A flow lasts while its source has packets unacknowledged, and the next has a higher number. A
/// source's first is random, so that nothing has to be remembered over a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FlowId(pub u64);

impl FlowId {
    #[inline]
    pub(crate) fn take_next(&mut self) -> Self {
        self.0 = self.0.wrapping_add(1);
        *self
    }

    #[inline]
    pub(super) fn is_before(self, other: Self) -> bool {
        (1..1 << 32).contains(&other.0.wrapping_sub(self.0))
    }
}

/// The other end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Party {
    /// Its port.
    pub endpoint: Endpoint,
    /// The flow's class.
    pub lane: Lane,
}

/// A place in a flow, with all that a sink needs if it has never heard of the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Which flow it is.
    pub flow: FlowId,
    /// The first packet that is not acknowledged.
    pub base: Sequence,
    /// The packet in question.
    pub sequence: Sequence,
}

/// What a packet's cargo is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// A frame for a station that was last seen behind the destination.
    Frame,
    /// One copy of a flooded frame, which is for the destination alone.
    Copy,
    /// This many short frames of the first kind, each behind its length.
    Train(u8),
}

impl Contents {
    /// The bytes that come before each frame of a train.
    pub const PREFIX: usize = size_of::<u16>();

    /// How many frames it has.
    #[inline]
    pub fn frames(self) -> usize {
        if let Self::Train(frames) = self { frames.into() } else { 1 }
    }

    /// The bytes of those frames, in a cargo of `len` bytes.
    #[inline]
    pub(super) fn payload(self, len: u16) -> u64 {
        let prefixes = if let Self::Train(_) = self { self.frames() * Self::PREFIX } else { 0 };
        u64::from(len) - prefixes as u64
    }
}

/// What goes with a packet's cargo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    /// Where it belongs.
    pub place: Place,
    /// Whether it has been granted.
    pub mode: Mode,
    /// Whether the source is waiting to hear of it.
    pub wants_ack: bool,
    /// What the cargo is.
    pub contents: Contents,
}

/// What a message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Signal {
    /// Here is a packet.
    Data(Data),
    /// For the packets before `place`, whose mean length is `len`. A repeat voids earlier grants.
    Reserve { place: Place, len: u16, is_repeat: bool },
    /// The packets before `end` may be sent after `delay`.
    Grant { flow: FlowId, end: Sequence, delay: Wait },
    /// The packets before `end` have arrived.
    Ack { flow: FlowId, end: Sequence },
    /// The packet at `sequence` was dropped.
    Nack { flow: FlowId, sequence: Sequence },
}

impl Data {
    /// What tells its source that it was dropped.
    pub(crate) fn refusal(self) -> Signal {
        Signal::Nack { flow: self.place.flow, sequence: self.place.sequence }
    }
}

/// What a carrier is to take from one endpoint to another.
#[derive(Debug)]
pub struct Message<P> {
    /// Who sends it.
    pub from: Endpoint,
    /// Who it is for.
    pub to: Party,
    /// What it says.
    pub signal: Signal,
    /// Since its endpoint was offered the cargo.
    pub age: Wait,
    /// Of the cargo, in bytes.
    pub len: u16,
    /// Only data has one.
    pub cargo: Option<P>,
}

impl<P> Message<P> {
    /// One with no cargo.
    #[inline]
    pub(crate) fn new(from: Endpoint, to: Party, signal: Signal) -> Self {
        Self { from, to, signal, age: Wait(0), len: 0, cargo: None }
    }
}
