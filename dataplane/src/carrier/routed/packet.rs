//! What crosses a network.

use std::time::Duration;

use control::routing::Bulletin;
use control::topology::{Endpoint, Level, Route, SwitchId};
use control::{Lane, PortId};

use super::{Channel, Class};
use crate::crossbar::Mode;
use crate::transport::{Data, Message, Party, Place, Sequence, Signal, Wait};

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
    /// Between a source and a sink.
    Transport(Signal),
    /// For the endpoints from `to` to `last`, on the tree of `view`. The last switch waits for
    /// the verdict under `ticket`.
    Broadcast {
        place: Place,
        last: Endpoint,
        view: u32,
        ticket: Ticket,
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

impl<P> From<Message<P>> for Packet<P> {
    #[inline]
    fn from(Message { from, to, signal, age, len, cargo }: Message<P>) -> Self {
        Self { age, len, cargo, ..Self::message(from, to, Body::Transport(signal)) }
    }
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
            Body::Transport(Signal::Data(Data { mode, .. })) => Class::Data(self.lane, mode),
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
