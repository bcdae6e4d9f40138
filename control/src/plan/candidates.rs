//! Which circuits are worth scoring. A large network has millions, and few touch its busiest links.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::loading::Loading;
use super::{Budget, Demand};
use crate::MAX_RADIX;
use crate::topology::{SwitchId, Topology};

/// The busiest links whose flows a candidate is scored by, for one circuit.
const BUSIEST_LINKS: usize = 32;
const MAX_FLOWS: usize = 512;
/// If there are no more pairs of switches than this, all are scored.
const MAX_CANDIDATES: usize = 2048;

/// What does not change while a plan is made.
pub(super) struct Survey<'a> {
    topology: &'a Topology,
    ports: usize,
    /// From each switch, the links to every other.
    distances: Vec<OnceCell<Vec<u8>>>,
}

impl<'a> Survey<'a> {
    pub fn new(topology: &'a Topology, Budget { ports, .. }: Budget) -> Self {
        Self { topology, ports, distances: vec![OnceCell::new(); topology.switches().len()] }
    }

    /// Only a switch with endpoints has optical ports, and only as many as it has ports to spare.
    pub fn ports(&self, switch: SwitchId) -> usize {
        match self.topology.endpoints_of(switch).len() {
            0 => 0,
            endpoints => self.ports.min(MAX_RADIX - endpoints - self.topology.links(switch).len()),
        }
    }

    #[inline]
    pub fn distance(&self, [from, to]: [SwitchId; 2]) -> usize {
        self.distances[from.index()].get_or_init(|| self.explore(from))[to.index()].into()
    }

    #[inline]
    pub fn distance_via(&self, [from, to]: [SwitchId; 2], [near, far]: [SwitchId; 2]) -> usize {
        self.distance([near, from]) + 1 + self.distance([far, to])
    }

    #[cold]
    fn explore(&self, from: SwitchId) -> Vec<u8> {
        let (mut distances, mut found, mut next) =
            (vec![u8::MAX; self.distances.len()], vec![from], 0);
        distances[from.index()] = 0;
        while let Some(&switch) = found.get(next) {
            for far in self.topology.links(switch) {
                if distances[far.switch.index()] == u8::MAX {
                    distances[far.switch.index()] =
                        (distances[switch.index()] + 1).min(u8::MAX - 1);
                    found.push(far.switch);
                }
            }
            next += 1;
        }
        distances
    }
}

fn unordered([a, b]: [SwitchId; 2]) -> [SwitchId; 2] {
    [a.min(b), a.max(b)]
}

/// The pairs that talk, the farthest apart first.
pub(super) fn farthest(survey: &Survey, demands: &[Demand]) -> Vec<[SwitchId; 2]> {
    let pairs: BTreeSet<_> = demands.iter().map(|demand| unordered(demand.pair)).collect();
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_by_key(|&pair| std::cmp::Reverse(survey.distance(pair)));
    pairs
}

/// The flows on the busiest links, heaviest first, and the circuits that might take them: between
/// a flow's own ends, and then between those and their neighbours.
pub(super) fn shortlist(loading: &Loading, circuits: usize) -> (Vec<usize>, Vec<[SwitchId; 2]>) {
    let (loads, topology) = (&loading.loads, loading.survey.topology);
    let mut links: Vec<_> = (0..loads.len()).filter(|&link| loads[link] > 0.0).collect();
    let busiest = (BUSIEST_LINKS + circuits).min(links.len());
    let busier = |a: &usize, b: &usize| loads[*b].total_cmp(&loads[*a]).then(a.cmp(b));
    if busiest < links.len() {
        links.select_nth_unstable_by(busiest, busier);
    }
    links[..busiest].sort_by(busier);
    let mut ranks = vec![usize::MAX; loads.len()];
    links[..busiest].iter().enumerate().for_each(|(rank, &link)| ranks[link] = rank);

    let rank =
        |flow: usize| loading.flows[flow].path.iter().map(|&link| ranks[link as usize]).min();
    let mut ranked: Vec<_> = (0..loading.flows.len())
        .filter_map(|flow| Some((rank(flow).filter(|&rank| rank < busiest)?, flow)))
        .collect();
    ranked.sort_unstable();
    ranked.truncate(MAX_FLOWS + 8 * circuits);
    let mut flows: Vec<_> = ranked.iter().map(|&(_, flow)| flow).collect();
    flows.sort_unstable();

    let (switches, pairs) =
        (topology.switches(), ranked.iter().map(|&(_, flow)| loading.flows[flow].demand.pair));
    let around = |switch| topology.links(switch).iter().map(|far| far.switch);
    let beside = |[from, to]: [SwitchId; 2]| {
        around(from).map(move |near| [near, to]).chain(around(to).map(move |far| [from, far]))
    };
    let all = switches.clone().flat_map(|a| (0..a.0).map(move |b| [SwitchId(b), a]));
    let is_small = switches.len() * (switches.len() - 1) / 2 <= MAX_CANDIDATES;
    let offered = pairs.clone().chain(pairs.flat_map(beside)).chain(all.take_while(|_| is_small));
    let mut seen = BTreeSet::new();
    let fresh = offered
        .map(unordered)
        .filter(|&ends| ends[0] != ends[1] && loading.has_ports(ends) && seen.insert(ends));
    (flows, fresh.take(MAX_CANDIDATES + 8 * circuits).collect())
}
