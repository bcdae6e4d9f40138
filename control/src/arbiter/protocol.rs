//! The incremental request-grant protocol (ΔRGP).
//!
//! Every message is a change to a counter, never a snapshot of a queue. So no cell is granted
//! twice, however long the messages take.

use crate::{Cells, PortId};

/// One of the queues that an input keeps for each output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Lane {
    /// Ordinary traffic.
    #[default]
    Low,
    /// Served first, though never so often that the low lane starves.
    High,
}

impl Lane {
    /// Every lane, in the order of [`Lane::index`].
    pub const ALL: [Self; 2] = [Self::Low, Self::High];
    /// The number of lanes.
    pub const COUNT: usize = Self::ALL.len();

    /// The lane's place in an array.
    #[inline]
    pub const fn index(self) -> usize {
        self as usize
    }

    /// The lane's name in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
        }
    }
}

/// A set of lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes(u8);

impl Lanes {
    /// No lane.
    pub const NONE: Self = Self(0);
    /// Every lane.
    pub const ALL: Self = Self((1 << Lane::COUNT) - 1);

    /// The lanes that `is_member` chooses.
    #[inline]
    pub fn from_fn(mut is_member: impl FnMut(Lane) -> bool) -> Self {
        Self(Lane::ALL.into_iter().map(|lane| u8::from(is_member(lane)) << lane.index()).sum())
    }

    /// Whether `lane` is a member.
    #[inline]
    pub const fn contains(self, lane: Lane) -> bool {
        self.0 >> lane.index() & 1 == 1
    }
}

/// Ingress to arbiter: this many more cells wait in a virtual output queue (VOQ).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Where the cells wait.
    pub input: PortId,
    /// Where they are going.
    pub output: PortId,
    /// Which of the pair's queues they are in.
    pub lane: Lane,
    /// How many have arrived since the last request. Never zero.
    pub cells: Cells,
}

/// Arbiter to ingress: send a train from a VOQ. The egress has room for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// Who may send.
    pub input: PortId,
    /// To whom.
    pub output: PortId,
    /// From which of the pair's queues.
    pub lane: Lane,
    /// The length of the train.
    pub cells: Cells,
}

/// Egress to arbiter: granted cells have left the egress queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freed {
    /// Whose queue has more room.
    pub output: PortId,
    /// How much more.
    pub cells: Cells,
}

/// Egress to arbiter: grant nothing in this lane until the next such message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// Whose reader has paused it.
    pub output: PortId,
    /// `None` when all lanes are on again.
    pub lane: Option<Lane>,
}

/// Adapter to arbiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// From an ingress.
    Request(Request),
    /// From an egress.
    Freed(Freed),
    /// From an egress.
    Pause(Pause),
}
