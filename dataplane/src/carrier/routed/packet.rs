//! What crosses a network.

use std::time::Duration;

use control::routing::Bulletin;
use control::topology::{Endpoint, Level, Route, SwitchId};
use control::{Instant, Lane, PortId};

use super::{Channel, Class};
use crate::crossbar::Mode;
use crate::transport::Sequence;

/// A time in nanoseconds that stops at about four seconds. Switches share no clock, so packets
/// carry these and never a moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wait(pub u32);

impl Wait {
    #[inline]
    pub fn between(earlier: Instant, later: Instant) -> Self {
        Self(later.as_nanos().saturating_sub(earlier.as_nanos()).try_into().unwrap_or(u32::MAX))
    }

    pub fn of(time: Duration) -> Self {
        Self(time.as_nanos().try_into().unwrap_or(u32::MAX))
    }

    #[inline]
    pub fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }

    #[inline]
    pub fn duration(self) -> Duration {
        Duration::from_nanos(self.0.into())
    }
}

/// A flow lasts while its source has packets unacknowledged, and the next has a higher number. A
/// source's first is random, so that nothing has to be remembered over a restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FlowId(pub u64);

impl FlowId {
    #[inline]
    pub fn take_next(&mut self) -> Self {
        self.0 = self.0.wrapping_add(1);
        *self
    }

    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        (1..1 << 32).contains(&other.0.wrapping_sub(self.0))
    }
}

/// The other end of a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Party {
    pub endpoint: Endpoint,
    pub lane: Lane,
}

/// A place in a flow, with all that a sink needs if it has never heard of the flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub flow: FlowId,
    /// The first packet that is not acknowledged.
    pub base: Sequence,
    pub sequence: Sequence,
}

/// Where a switch keeps a packet.
pub(super) type Ticket = u32;

/// A probe's passage through one switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    /// Which probe it was.
    pub probe: u32,
    /// The links that it had crossed.
    pub index: u8,
    /// Where it was.
    pub switch: SwitchId,
    /// The port that it came by.
    pub input: PortId,
    /// The port that it left by.
    pub output: PortId,
    /// The level at which it left.
    pub level: Level,
    pub(super) wait: Wait,
}

impl Hop {
    /// How long it was there.
    pub fn wait(&self) -> Duration {
        self.wait.duration()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Body {
    Data {
        place: Place,
        mode: Mode,
        wants_ack: bool,
    },
    /// For the endpoints from `to` to `last`, on the tree of `view`. The last switch waits for
    /// the verdict under `ticket`.
    Broadcast {
        place: Place,
        last: Endpoint,
        view: u32,
        ticket: Ticket,
    },
    /// For the packets before `place`, whose mean length is `len`. A repeat voids earlier grants.
    Reserve {
        place: Place,
        len: u16,
        is_repeat: bool,
    },
    /// The packets before `end` may be sent after `delay`.
    Grant {
        flow: FlowId,
        end: Sequence,
        delay: Wait,
    },
    /// The packets before `end` have arrived.
    Ack {
        flow: FlowId,
        end: Sequence,
    },
    /// This one was dropped.
    Nack {
        flow: FlowId,
        sequence: Sequence,
    },
    /// To a neighbour: whether all of a broadcast's endpoints beyond the link have it.
    Verdict {
        ticket: Ticket,
        sequence: Sequence,
        is_good: bool,
    },
    /// To a neighbour.
    Bulletin(Bulletin),
    /// It goes as data does, and each switch reports it.
    Probe(u32),
    Report(Hop),
}

/// A frame with its route, or a message about frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<P> {
    pub(super) route: Route,
    pub(super) level: Level,
    pub(super) from: Endpoint,
    pub(super) to: Endpoint,
    pub(super) lane: Lane,
    /// Since its endpoint took it.
    pub(super) age: Wait,
    /// In the queues of switches.
    pub(super) waited: Wait,
    pub(super) body: Body,
    /// Of the cargo, in bytes.
    pub(super) len: u16,
    pub(super) cargo: Option<P>,
}

impl<P> Packet<P> {
    /// One with no cargo and no route yet.
    #[inline]
    pub(super) fn message(from: Endpoint, to: Party, body: Body) -> Self {
        let (route, level, age, waited) = Default::default();
        let Party { endpoint: to, lane } = to;
        Self { route, level, from, to, lane, age, waited, body, len: 0, cargo: None }
    }

    pub(super) fn bulletin(bulletin: Bulletin) -> Self {
        let (endpoint, lane) = Default::default();
        Self::message(endpoint, Party { endpoint, lane }, Body::Bulletin(bulletin))
    }

    #[inline]
    pub(super) fn sender(&self) -> Party {
        Party { endpoint: self.from, lane: self.lane }
    }

    /// The same, with another cargo.
    #[inline]
    pub(super) fn carrying<Q>(&self, cargo: Option<Q>) -> Packet<Q> {
        let &Self { route, level, from, to, lane, age, waited, body, len, .. } = self;
        Packet { route, level, from, to, lane, age, waited, body, len, cargo }
    }

    /// The same, with its cargo in another form, if `convert` can make that.
    #[inline]
    pub fn try_map<Q>(&self, convert: impl FnOnce(&P) -> Option<Q>) -> Option<Packet<Q>> {
        Some(
            self.carrying(
                self.cargo.as_ref().map_or(Some(None), |cargo| convert(cargo).map(Some))?,
            ),
        )
    }

    /// The bytes of its frame, or zero if it has none.
    #[inline]
    pub fn cargo_len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn class(&self) -> Class {
        match self.body {
            Body::Data { mode, .. } => Class::Data(self.lane, mode),
            Body::Probe(_) => Class::Data(self.lane, Mode::Granted),
            Body::Broadcast { .. } => Class::Broadcast,
            _ => Class::Control,
        }
    }

    /// The virtual channel that it is in.
    #[inline]
    pub fn channel(&self) -> Channel {
        self.class().at(self.level)
    }
}
