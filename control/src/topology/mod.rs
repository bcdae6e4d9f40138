//! Networks of switches: their shapes, and which port is cabled to which.
//!
//! A [`Shape`] knows its [`Size`] by formula, and is cabled into a [`Topology`]. No [`Route`] can
//! deadlock, because every hop takes a virtual channel that is later in one fixed [`Order`].

mod dragonfly;
mod fat_tree;
mod graph;
mod order;
mod route;
mod shape;
mod torus;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

pub use self::dragonfly::Dragonfly;
pub use self::fat_tree::FatTree;
pub use self::graph::Graph;
pub use self::order::{Level, Order};
pub use self::route::{Course, Route};
pub use self::shape::{Shape, Size};
pub use self::torus::Torus;
use crate::{MAX_RADIX, PortId};

/// A switch's number in its topology.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SwitchId(pub u32);

impl SwitchId {
    /// Its place in an array.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for SwitchId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A port that has a host on it. They are numbered through the network, switch by switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint(pub u32);

impl Endpoint {
    /// Its place in an array.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A range of endpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The lowest.
    pub first: Endpoint,
    /// The highest, which is one of them.
    pub last: Endpoint,
}

impl Span {
    /// Whether `endpoint` is one of them.
    #[inline]
    pub fn contains(self, endpoint: Endpoint) -> bool {
        (self.first..=self.last).contains(&endpoint)
    }
}

/// Where a link leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FarEnd {
    /// The switch there.
    pub switch: SwitchId,
    /// Its port.
    pub port: PortId,
    /// Of the direction towards it.
    pub order: Order,
}

impl FarEnd {
    pub(crate) fn new(switch: u64, port: u64, order: Order) -> Self {
        Self { switch: SwitchId(switch as u32), port: PortId::new(port as usize), order }
    }
}

/// Later than every cable, so that the rest of a route is on higher levels than its start.
pub(crate) const OPTICAL: Order = Order { stage: u8::MAX, rank: 0 };

/// One circuit, and the traffic that it is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Circuit {
    /// The switches that it joins.
    pub ends: [SwitchId; 2],
    /// By the end at which they enter it: sources, each with its destination.
    pub carries: [Vec<[SwitchId; 2]>; 2],
    /// Whether the circuit switch has yet to make it, when it changes from an earlier plan.
    pub is_new: bool,
}

/// Every switch's links and endpoints. A switch's links are its first ports, and of those its
/// circuits are the last.
#[derive(Debug)]
pub struct Topology {
    shape: Shape,
    far_ends: Vec<FarEnd>,
    /// By switch and one more, its first far end and its first endpoint.
    starts: Vec<(u32, u32)>,
    homes: Vec<SwitchId>,
    circuits: Vec<Circuit>,
    /// By source and destination.
    shortcuts: BTreeMap<[SwitchId; 2], Route>,
}

impl Topology {
    /// The most switches, and the most endpoints.
    pub const MAX: u64 = 1 << 22;

    /// Why a network of this shape could not be run, if it could not.
    pub fn obstacle(shape: &Shape) -> Option<String> {
        let size = shape.size();
        let limits = [
            (size.radix, MAX_RADIX as u64, "ports on a switch"),
            (size.hops - 1, Route::MAX_LINKS as u64, "links on a route"),
            (size.switches, Self::MAX, "switches"),
            (size.endpoints, Self::MAX, "endpoints"),
        ];
        let (count, most, what) = limits.into_iter().find(|(count, most, _)| count > most)?;
        Some(format!("it has {count} {what}, and the limit is {most}"))
    }

    /// # Panics
    /// If there is an [`obstacle`](Self::obstacle).
    pub fn new(shape: Shape) -> Self {
        assert_eq!(Self::obstacle(&shape), None);
        let (mut far_ends, mut starts, mut homes) = (Vec::new(), vec![(0, 0)], Vec::new());
        for switch in 0..shape.size().switches {
            let endpoints = shape.cable(switch, &mut far_ends);
            homes.extend((0..endpoints).map(|_| SwitchId(switch as u32)));
            starts.push((far_ends.len() as u32, homes.len() as u32));
        }
        Self { shape, far_ends, starts, homes, circuits: Vec::new(), shortcuts: BTreeMap::new() }
    }

    /// A copy in which each switch has these `links`, of which `circuits` are the last.
    pub(crate) fn extended(
        &self,
        links: Vec<Vec<FarEnd>>,
        circuits: Vec<Circuit>,
        shortcuts: BTreeMap<[SwitchId; 2], Route>,
    ) -> Self {
        let mut starts = self.starts.clone();
        (0..links.len()).for_each(|switch| {
            starts[switch + 1].0 = starts[switch].0 + links[switch].len() as u32
        });
        let (shape, homes) = (self.shape.clone(), self.homes.clone());
        Self { shape, far_ends: links.concat(), starts, homes, circuits, shortcuts }
    }

    /// In the order of their ports.
    pub fn circuits(&self) -> &[Circuit] {
        &self.circuits
    }

    /// The one at a port, if that is not a cable.
    pub fn circuit_at(&self, switch: SwitchId, port: PortId) -> Option<&Circuit> {
        let nth = port.index().checked_sub(self.electrical_links(switch).len())?;
        self.circuits.iter().filter(|circuit| circuit.ends.contains(&switch)).nth(nth)
    }

    /// Detours and broadcasts keep to these, so that circuits carry only what was planned.
    pub(crate) fn electrical_links(&self, switch: SwitchId) -> &[FarEnd] {
        let links = self.links(switch);
        &links[..links.len() - links.iter().rev().take_while(|far| far.order == OPTICAL).count()]
    }

    #[inline]
    pub(crate) fn shortcut(&self, pair: [SwitchId; 2]) -> Option<&Route> {
        self.shortcuts.get(&pair)
    }

    /// What it was cabled from.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// All of them, in order.
    pub fn switches(&self) -> impl ExactSizeIterator<Item = SwitchId> + Clone + use<> {
        (0..self.starts.len() as u32 - 1).map(SwitchId)
    }

    /// How many there are.
    #[inline]
    pub fn endpoints(&self) -> usize {
        self.homes.len()
    }

    /// The numbers of those on `switch`.
    #[inline]
    pub fn endpoints_of(&self, switch: SwitchId) -> Range<u32> {
        self.starts[switch.index()].1..self.starts[switch.index() + 1].1
    }

    /// The switch that has `endpoint`.
    #[inline]
    pub fn home(&self, endpoint: Endpoint) -> SwitchId {
        self.homes[endpoint.index()]
    }

    /// By port.
    #[inline]
    pub fn links(&self, switch: SwitchId) -> &[FarEnd] {
        let [start, end] = [0, 1].map(|next| self.starts[switch.index() + next].0 as usize);
        &self.far_ends[start..end]
    }

    /// A link's place among those of all switches.
    pub fn place_of(&self, switch: SwitchId, port: PortId) -> usize {
        self.starts[switch.index()].0 as usize + port.index()
    }

    /// Each cable once: its lower switch, that switch's port, and its other end.
    pub fn cables(&self) -> impl Iterator<Item = (SwitchId, PortId, FarEnd)> {
        self.switches().flat_map(|switch| {
            let ends = self.links(switch).iter().enumerate();
            ends.filter(move |(_, end)| switch < end.switch)
                .map(move |(port, &end)| (switch, PortId::new(port), end))
        })
    }
}
