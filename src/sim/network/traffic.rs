//! Who sends to whom, and when.

use std::sync::Arc;

use control::Lane;
use control::topology::{Endpoint, Shape, Span, Topology};

use super::{JobMix, Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Pattern {
    /// Each message to any other endpoint
    Uniform,
    /// Each to any endpoint of the next group of a dragonfly, or else of the next switch
    NextGroup,
    /// Each endpoint to one other, chosen at random
    Permutation,
    /// Each endpoint to every other in turn, beginning with the next
    AllToAll,
    /// --sources endpoints overload the last one, and the rest send uniformly among themselves
    Hotspot,
    /// Each packet to --fanout endpoints in a row
    Broadcast,
    /// As --jobs says. At load 1, the busiest switch fills its endpoints
    Jobs,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub pattern: Pattern,
    /// What an endpoint is sent, as a fraction of its rate. At a hotspot, what a bystander is.
    pub load: f64,
    /// In packets.
    pub message: usize,
    /// The share of messages in the high lane.
    pub high: f64,
    pub hot_sources: usize,
    pub hot_load: f64,
    pub fanout: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    One(Endpoint),
    Many(Span),
}

/// A traffic pattern, laid on a topology.
pub(super) struct Workload {
    pub traffic: Traffic,
    /// When sources stop.
    pub ends_at: u32,
    topology: Arc<Topology>,
    jobs: Arc<JobMix>,
    /// Each endpoint's partner in a permutation, or a hotspot's bystanders.
    listed: Vec<Endpoint>,
    /// A hotspot's sources, in order.
    pub hot: Vec<Endpoint>,
}

/// The slots in which one endpoint has a message.
#[derive(Clone, Debug)]
pub(super) struct Arrivals {
    pub next: u32,
    /// The logarithm of the chance that a slot has none.
    log_none: f64,
    rng: fastrand::Rng,
}

impl Arrivals {
    fn new(chance: f64, rng: fastrand::Rng) -> Self {
        let mut arrivals = Self { next: 0, log_none: (-chance).ln_1p(), rng };
        arrivals.next = if chance > 0.0 { arrivals.gap() } else { u32::MAX };
        arrivals
    }

    #[inline]
    fn gap(&mut self) -> u32 {
        ((1.0 - self.rng.f64()).ln() / self.log_none) as u32
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next = self.next.saturating_add(self.gap()).saturating_add(1);
    }
}

impl Workload {
    pub fn new(
        Scenario { cabling: super::Cabling { topology, .. }, traffic, slots, jobs, .. }: &Scenario,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut listed: Vec<_> = (0..topology.endpoints() as u32).map(Endpoint).collect();
        let mut hot = Vec::new();
        if traffic.pattern == Pattern::Hotspot {
            // Evenly spread, so that some are near the hotspot and some far from it.
            let (others, sources) = (listed.len() - 1, traffic.hot_sources);
            hot.extend((0..sources).rev().map(|nth| listed[others - 1 - nth * others / sources]));
            listed.pop();
            listed.retain(|endpoint| hot.binary_search(endpoint).is_err());
        } else {
            // Sattolo's shuffle, which leaves nobody in place.
            (1..listed.len()).rev().for_each(|last| listed.swap(last, rng.usize(..last)));
        }
        Self {
            traffic: *traffic,
            ends_at: *slots,
            topology: topology.clone(),
            jobs: jobs.clone(),
            listed,
            hot,
        }
    }

    /// The endpoints whose traffic is measured.
    pub fn measured(&self) -> usize {
        self.listed.len()
    }

    /// Its place among a hotspot's sources, if it is one.
    #[inline]
    pub fn heat(&self, endpoint: Endpoint) -> Option<usize> {
        self.hot.binary_search(&endpoint).ok()
    }

    fn last(&self) -> Endpoint {
        Endpoint(self.topology.endpoints() as u32 - 1)
    }

    pub fn arrivals(&self, from: Endpoint, rng: fastrand::Rng) -> Arrivals {
        let Traffic { pattern, load, message, hot_load, fanout, .. } = self.traffic;
        let load = match pattern {
            Pattern::Hotspot if self.heat(from).is_some() => hot_load,
            Pattern::Hotspot if from == self.last() || self.listed.len() < 2 => 0.0,
            Pattern::Jobs => load * self.jobs.share(from, &self.topology),
            Pattern::Broadcast => load / fanout as f64,
            _ => load,
        };
        Arrivals::new(load / message as f64, rng)
    }

    /// Whom the `nth` message of `from` is for, and its lane.
    #[inline]
    pub fn address(&self, from: Endpoint, nth: u32, rng: &mut fastrand::Rng) -> (Target, Lane) {
        let all = self.topology.endpoints() as u32;
        let after = |steps: u32| Endpoint((from.0 + 1 + steps) % all);
        let to = match self.traffic.pattern {
            Pattern::Uniform => after(rng.u32(..all - 1)),
            Pattern::NextGroup => {
                let group = self.group_after(from);
                Endpoint(rng.u32(group))
            }
            Pattern::Permutation => self.listed[from.index()],
            Pattern::Jobs => self.jobs.address(from, &self.topology, rng),
            Pattern::AllToAll => after(nth % (all - 1)),
            Pattern::Hotspot if self.heat(from).is_some() => self.last(),
            Pattern::Hotspot => match self.listed[rng.usize(1..self.listed.len())] {
                drawn if drawn == from => self.listed[0],
                drawn => drawn,
            },
            // Each source keeps to one range: those after it, or else the last.
            Pattern::Broadcast => Endpoint(after(0).0.min(all - self.traffic.fanout as u32)),
        };
        let target = match self.traffic.pattern {
            Pattern::Broadcast => Target::Many(Span {
                first: to,
                last: Endpoint(to.0 + self.traffic.fanout as u32 - 1),
            }),
            _ => Target::One(to),
        };
        let is_high = self.traffic.high > 0.0 && rng.f64() < self.traffic.high;
        (target, if is_high { Lane::High } else { Lane::Low })
    }

    /// The packets that each message of `from` brings to endpoints.
    pub fn deliveries(&self, from: Endpoint) -> usize {
        match self.address(from, 0, &mut fastrand::Rng::with_seed(0)).0 {
            Target::One(_) => self.traffic.message,
            Target::Many(span) => {
                self.traffic.message * (self.traffic.fanout - usize::from(span.contains(from)))
            }
        }
    }

    #[inline]
    fn group_after(&self, from: Endpoint) -> std::ops::Range<u32> {
        let (topology, all) = (&self.topology, self.topology.endpoints() as u32);
        if let Shape::Dragonfly(dragonfly) = topology.shape() {
            let size = all / dragonfly.groups() as u32;
            let first = (from.0 / size + 1) * size % all;
            return first..first + size;
        }
        let next = Endpoint(topology.endpoints_of(topology.home(from)).end % all);
        topology.endpoints_of(topology.home(next))
    }
}
