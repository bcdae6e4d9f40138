//! One switch's choice of routes.

use std::cell::OnceCell;
use std::sync::Arc;

use super::faults::Faults;
use super::search::Search;
use super::tree::{Branches, grow};
use super::{Bulletin, Routing};
use crate::topology::{Course, Dragonfly, FatTree, Route, Shape, Span, SwitchId, Topology};
use crate::{PortId, PortSet64};

/// A minimal route is kept while its queue is no longer than twice the other's and this many
/// packets. With less, bursts of benign traffic are sent the long way and cost throughput.
const MINIMAL_BIAS: u32 = 30;
/// Routes that are drawn in the hope of missing the faults, before the fixed detour is taken.
const DRAWS: usize = 3;

/// What a choice of route rests on, besides the topology.
pub trait Outlook {
    /// One of `options`, at random.
    fn pick(&mut self, options: usize) -> usize;

    /// The packets that would be ahead of this one at `port`.
    fn backlog(&mut self, port: PortId) -> u32;
}

/// Chooses routes from one switch. It allocates only when the faults have changed.
#[derive(Debug)]
pub struct Navigator {
    topology: Arc<Topology>,
    me: SwitchId,
    routing: Routing,
    faults: Faults,
    search: OnceCell<Search>,
    branches: OnceCell<Branches>,
}

impl Navigator {
    /// `routing` is one that the topology can have.
    pub fn new(topology: Arc<Topology>, me: SwitchId, routing: Routing) -> Self {
        let (faults, search, branches) = Default::default();
        Self { topology, me, routing, faults, search, branches }
    }

    /// A route to a switch that has endpoints, if there is any.
    #[inline]
    pub fn depart(&self, to: SwitchId, outlook: &mut impl Outlook) -> Option<Route> {
        if let Some(route) =
            self.topology.shortcut([self.me, to]).filter(|route| self.is_clear(route))
        {
            return Some(*route);
        } else if let Shape::Graph(_) = self.topology.shape() {
            return self.search().route(to, Course::Minimal);
        }
        for _ in 0..DRAWS {
            let mut route = self.minimal(to, outlook);
            self.adapt(&mut route, to, outlook);
            if self.is_clear(&route) {
                return Some(route);
            }
        }
        self.search().route(to, Course::Detour)
    }

    /// Lets a route that is passing through take a better way from here on.
    #[inline]
    pub fn reconsider(
        &self,
        route: &mut Route,
        to: impl FnOnce() -> SwitchId,
        outlook: &mut impl Outlook,
    ) {
        let is_open = match self.routing {
            Routing::Adaptive => true,
            Routing::Par => route.taken() == 1,
            _ => false,
        };
        if is_open && route.course == Course::Minimal {
            self.adapt(route, to(), outlook);
        }
    }

    #[inline]
    fn minimal(&self, to: SwitchId, outlook: &mut impl Outlook) -> Route {
        let mut fixed = fastrand::Rng::with_seed(u64::from(self.me.0) << 32 | u64::from(to.0));
        let mut pick = |options| match self.routing {
            _ if options == 1 => 0,
            Routing::Source => fixed.u32(..options as u32) as usize,
            _ => outlook.pick(options),
        };
        let mut route = Route::default();
        match self.topology.shape() {
            Shape::FatTree(tree) => tree.route(self.me, to, &mut route, &mut pick),
            Shape::Dragonfly(dragonfly) => dragonfly.route(self.me, to, &mut route, &mut pick),
            Shape::Torus(torus) => torus.route(self.me, to, &mut route, &mut pick),
            Shape::Graph(_) => unreachable!("a graph's routes are searched for"),
        }
        route
    }

    #[inline]
    fn adapt(&self, route: &mut Route, to: SwitchId, outlook: &mut impl Outlook) {
        let Some(next) = route.next_port() else { return };
        let better = match (self.topology.shape(), self.routing) {
            (Shape::FatTree(tree), Routing::Adaptive) => self.climb(tree, route, next, outlook),
            (Shape::Dragonfly(dragonfly), Routing::Val | Routing::Ugal | Routing::Par) => {
                self.divert(dragonfly, route, next, to, outlook)
            }
            _ => None,
        };
        *route = better.unwrap_or(*route);
    }

    /// The route by the shortest queue upwards. Among equals, that is the first from `next` on.
    fn climb(
        &self,
        tree: &FatTree,
        route: &Route,
        next: PortId,
        outlook: &mut impl Outlook,
    ) -> Option<Route> {
        let ups = Some(tree.up_ports(self.me)).filter(|ups| ups.contains(&next.index()))?;
        let ports = (next.index()..ups.end).chain(0..next.index()).map(PortId::new);
        let clear =
            ports.filter(|&port| self.faults.digest == 0 || self.is_clear(&route.with_next(port)));
        Some(route.with_next(clear.min_by_key(|&port| outlook.backlog(port))?))
    }

    /// A route by way of a third group, if that is the better.
    #[inline]
    fn divert(
        &self,
        dragonfly: &Dragonfly,
        route: &Route,
        next: PortId,
        to: SwitchId,
        outlook: &mut impl Outlook,
    ) -> Option<Route> {
        let (own, far) = (dragonfly.group_of(self.me), dragonfly.group_of(to));
        if own == far || dragonfly.groups() == 2 {
            return None;
        }
        let is_forced = self.routing == Routing::Val || !self.is_clear(route);
        let direct = if is_forced { u32::MAX } else { outlook.backlog(next) };
        if direct <= MINIMAL_BIAS {
            return None;
        }
        let mut third = outlook.pick(dragonfly.groups() - 2);
        third += usize::from(third >= own.min(far));
        third += usize::from(third >= own.max(far));
        let (mut other, pick) = (route.cut(Course::Nonminimal), &mut |n| outlook.pick(n));
        let entry = dragonfly.route_to_group(self.me, third, &mut other, pick);
        dragonfly.route(entry, to, &mut other, pick);
        let is_better =
            is_forced || direct > 2 * outlook.backlog(other.next_port()?) + MINIMAL_BIAS;
        (is_better && self.is_clear(&other)).then_some(other)
    }

    /// A route from the wire may name any port.
    #[inline]
    fn is_clear(&self, route: &Route) -> bool {
        let step = |switch, &port: &PortId| {
            let far = self.topology.links(switch).get(port.index())?;
            self.faults.is_up(&self.topology, switch, port).then_some(far.switch)
        };
        self.faults.digest == 0 || route.ahead().iter().try_fold(self.me, step).is_some()
    }

    fn search(&self) -> &Search {
        let levels = self.routing.levels(self.topology.shape());
        self.search.get_or_init(|| Search::from(self.me, &self.topology, &self.faults, levels))
    }

    /// Whether there is a route to `switch`.
    pub fn reaches(&self, switch: SwitchId) -> bool {
        self.faults.digest == 0 || self.search().route(switch, Course::Detour).is_some()
    }

    /// The links on which a broadcast to `span` leaves, but for the one that it came by.
    pub fn branches(&self, span: Span) -> PortSet64 {
        self.branches
            .get_or_init(|| Branches::of(self.me, &self.topology, &self.faults))
            .towards(span)
    }

    /// The same at switches that know of the same faults, which so have the same broadcast tree.
    #[inline]
    pub fn view(&self) -> u32 {
        self.faults.digest
    }

    /// The latest that it has heard from `switch`.
    pub fn bulletin(&self, switch: SwitchId) -> Bulletin {
        self.faults.of(switch)
    }

    /// The latest from each switch that has said anything.
    pub fn bulletins(&self) -> &[Bulletin] {
        &self.faults.bulletins
    }

    /// Takes a bulletin, and says whether it was news.
    pub fn hear(&mut self, bulletin: Bulletin) -> bool {
        let view = self.view();
        if !self.faults.record(bulletin) {
            return false;
        }
        // Slow links are avoided, unless that would cut some switch off.
        let has_slow = self.bulletins().iter().any(|bulletin| bulletin.slow != 0);
        let mut reached = |avoids_slow| {
            self.faults.settle(avoids_slow);
            grow(self.me, &self.topology, &self.faults).len()
        };
        let avoids_slow = has_slow && reached(true) == reached(false);
        self.faults.settle(avoids_slow);
        if view != self.view() {
            (self.search, self.branches) = Default::default();
        }
        true
    }
}
