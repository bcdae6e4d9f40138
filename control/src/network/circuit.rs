//! Optical circuits: cables that a circuit switch makes, as shortcuts across a topology.
//!
//! A circuit carries only the pairs that it lists, so it cannot draw more than was planned for it.
//! Each takes the fixed route to the near end, the circuit, and the fixed route on.

use std::sync::Arc;

use super::{Course, Level, Navigator, Order, Outlook, Route, Routing, SwitchId, Topology};
use crate::PortId;

/// Later than every cable, so that the rest of a route is on higher levels than its start.
pub(super) const OPTICAL: Order = Order { stage: u8::MAX, rank: 0 };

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

struct Blind;

impl Outlook for Blind {
    fn pick(&mut self, _: usize) -> usize {
        0
    }

    fn backlog(&mut self, _: PortId) -> u32 {
        0
    }
}

/// The routes of [`Routing::Source`] between all switches of a topology that has no circuits.
#[derive(Debug)]
pub struct Atlas {
    topology: Arc<Topology>,
    navigators: Vec<Navigator>,
}

impl Atlas {
    /// Those of a graph are found when they are first asked for.
    pub fn new(topology: Arc<Topology>) -> Self {
        let navigator = |switch| Navigator::new(topology.clone(), switch, Routing::Source);
        Self { navigators: topology.switches().map(navigator).collect(), topology }
    }

    /// What it is of.
    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    #[inline]
    fn leg(&self, from: SwitchId, to: SwitchId) -> Option<Route> {
        self.navigators[from.index()].depart(to, &mut Blind)
    }

    /// Tells `visit` of each link from `from` to `to`, with `None` for the circuit if the route is
    /// `via` one. Says whether there is such a route, and it fits a packet and the virtual channels.
    #[inline]
    pub fn walk(
        &self,
        [from, to]: [SwitchId; 2],
        via: Option<[SwitchId; 2]>,
        mut visit: impl FnMut(Option<(SwitchId, PortId)>),
    ) -> bool {
        let (mut last, mut links, mut highest) = (None, 0, Level(0));
        let mut take = |link, order: Order| {
            let level = last.map_or(Level(0), |(before, level)| order.level_after(before, level));
            (last, links, highest) = (Some((order, level)), links + 1, highest.max(level));
            visit(link);
        };
        let legs = via
            .map_or([Some([from, to]), None], |[near, far]| [Some([from, near]), Some([far, to])]);
        for (nth, [mut switch, end]) in legs.into_iter().flatten().enumerate() {
            let Some(route) = self.leg(switch, end) else { return false };
            if nth > 0 {
                take(None, OPTICAL);
            }
            for &port in route.ahead() {
                let far = self.topology.links(switch)[port.index()];
                take(Some((std::mem::replace(&mut switch, far.switch), port)), far.order);
            }
        }
        links <= Route::MOST_LINKS && highest < Routing::Source.levels(self.topology.shape())
    }

    /// The route of `pair` by way of a circuit, which is at `port` of its near end.
    pub(super) fn shortcut(
        &self,
        pair: [SwitchId; 2],
        via: [SwitchId; 2],
        port: PortId,
    ) -> Option<Route> {
        let mut ports = Vec::new();
        let fits =
            self.walk(pair, Some(via), |link| ports.push(link.map_or(port, |(_, port)| port)));
        Route::resume(Course::Optical, 0, &ports).filter(|_| fits)
    }
}
