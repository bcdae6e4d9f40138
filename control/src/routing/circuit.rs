//! Optical circuits: cables that a circuit switch makes, as shortcuts across a topology.
//!
//! A circuit carries only the pairs that it lists, so it cannot draw more than was planned for it.
//! Each takes the fixed route to the near end, the circuit, and the fixed route on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Navigator, Outlook, Routing};
use crate::topology::{Circuit, Course, FarEnd, Level, OPTICAL, Order, Route, SwitchId, Topology};
use crate::{MAX_RADIX, PortId};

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
        links <= Route::MAX_LINKS && highest < Routing::Source.levels(self.topology.shape())
    }

    /// The route of `pair` by way of a circuit, which is at `port` of its near end.
    fn shortcut(&self, pair: [SwitchId; 2], via: [SwitchId; 2], port: PortId) -> Option<Route> {
        let mut ports = Vec::new();
        let fits =
            self.walk(pair, Some(via), |link| ports.push(link.map_or(port, |(_, port)| port)));
        Route::resume(Course::Optical, 0, &ports).filter(|_| fits)
    }
}

impl Topology {
    /// One that has no circuits yet, with these.
    pub fn with_circuits(self, circuits: Vec<Circuit>) -> Result<Self, String> {
        if circuits.is_empty() {
            return Ok(self);
        }
        let (atlas, mut shortcuts) = (Atlas::new(Arc::new(self)), BTreeMap::new());
        let base = atlas.topology();
        let mut links: Vec<_> = base.switches().map(|switch| base.links(switch).to_vec()).collect();
        for Circuit { ends: ends @ [a, b], carries, .. } in &circuits {
            let refuse = |problem: String| format!("circuit [{a}, {b}]: {problem}");
            let is_unfit = |switch: &&SwitchId| {
                switch.index() >= links.len() || base.endpoints_of(**switch).is_empty()
            };
            if let Some(switch) =
                ends.iter().chain(carries.iter().flatten().flatten()).find(is_unfit)
            {
                return Err(refuse(format!("there is no switch {switch} with endpoints")));
            }
            let ports = ends.map(|end| links[end.index()].len());
            if a == b
                || (0..2).any(|end| ports[end] + base.endpoints_of(ends[end]).len() == MAX_RADIX)
            {
                return Err(refuse(format!(
                    "it needs two switches that each use fewer than {MAX_RADIX} ports"
                )));
            }
            for (near, far) in [(0, 1), (1, 0)] {
                links[ends[near].index()].push(FarEnd::new(
                    ends[far].0.into(),
                    ports[far] as u64,
                    OPTICAL,
                ));
                for &pair @ [from, to] in &carries[near] {
                    let route =
                        atlas.shortcut(pair, [ends[near], ends[far]], PortId::new(ports[near]));
                    let route = route.ok_or_else(|| {
                        refuse(format!("the route of [{from}, {to}] by it is too long"))
                    })?;
                    if from == to || shortcuts.insert(pair, route).is_some() {
                        return Err(refuse(format!(
                            "[{from}, {to}] is not two switches, or is listed twice"
                        )));
                    }
                }
            }
        }
        Ok(base.extended(links, circuits, shortcuts))
    }
}
