//! The load on every link, as pairs move on and off circuits.
//!
//! A pair moves only if that lowers the cost of all links, the circuit's own included, and takes
//! none past the greatest load. So a circuit never becomes the bottleneck that it was to relieve.

use std::rc::Rc;

use super::candidates::{self, Survey};
use super::{Budget, Demand, Load};
use crate::routing::Atlas;
use crate::topology::{Circuit, SwitchId};

/// A link costs the eighth power of its share of the greatest load, and this much of the share
/// itself. The first tells apart choices that leave the same greatest load, and the second keeps
/// routes short.
const PER_HOP: f64 = 0.002;
/// How many links longer a route may become, to get off a busy one.
const SLACK: usize = 1;
/// Less than this is rounding.
const MIN_GAIN: f64 = 1e-12;
const MAX_PASSES: usize = 6;

/// A circuit's slot, and the end at which a pair enters it.
type Via = (usize, usize);

#[derive(Clone, Debug)]
pub(super) struct Flow {
    pub demand: Demand,
    /// The most links that its route may have.
    longest: usize,
    via: Option<Via>,
    /// The places of its links. Those of circuits follow the electrical ones.
    pub path: Rc<[u32]>,
}

#[derive(Clone)]
pub(super) struct Loading<'a> {
    atlas: &'a Atlas,
    pub survey: &'a Survey<'a>,
    /// The heaviest first.
    pub flows: Vec<Flow>,
    pub loads: Vec<f64>,
    electrical: usize,
    slots: Vec<Option<[SwitchId; 2]>>,
    /// By switch, its optical ports in use.
    ports: Vec<usize>,
    /// The greatest load when this round of moves began.
    scale: f64,
    /// The loads that a trial has overwritten.
    undo: Vec<(u32, f64)>,
    scratch: Vec<u32>,
}

impl<'a> Loading<'a> {
    pub fn new(atlas: &'a Atlas, survey: &'a Survey<'a>, demands: &[Demand]) -> Self {
        let (electrical, switches) =
            (2 * atlas.topology().cables().count(), atlas.topology().switches().len());
        let (flows, slots, undo, scratch) = Default::default();
        let (loads, ports) = (vec![0.0; electrical], vec![0; switches]);
        let mut loading = Self {
            atlas,
            survey,
            flows,
            loads,
            electrical,
            slots,
            ports,
            scale: 1.0,
            undo,
            scratch,
        };
        let mut sorted = demands.to_vec();
        sorted.sort_by(|a, b| b.ratio.total_cmp(&a.ratio).then(a.pair.cmp(&b.pair)));
        for (index, demand) in sorted.into_iter().enumerate() {
            let longest = survey.distance(demand.pair) + SLACK;
            loading.flows.push(Flow { demand, longest, via: None, path: Rc::default() });
            loading.force(index, None);
        }
        loading
    }

    pub fn circuits(&self) -> impl Iterator<Item = (usize, [SwitchId; 2])> {
        self.slots.iter().enumerate().filter_map(|(slot, ends)| Some((slot, (*ends)?)))
    }

    /// By the end at which they enter a circuit, its pairs and their load.
    pub fn cargo(&self, slot: usize) -> ([Vec<[SwitchId; 2]>; 2], [f64; 2]) {
        let entering = |end| {
            self.flows
                .iter()
                .filter(move |flow| flow.via == Some((slot, end)))
                .map(|flow| flow.demand)
        };
        let pairs = [0, 1].map(|end| entering(end).map(|demand| demand.pair).collect());
        (pairs, [0, 1].map(|end| entering(end).fold(0.0, |load, demand| load + demand.ratio)))
    }

    pub fn load(&self) -> Load {
        let (electrical, optical) = self.loads.split_at(self.electrical);
        let greatest = |loads: &[f64]| loads.iter().copied().fold(0.0, f64::max);
        let total = electrical.iter().fold(0.0, |total, load| total + load);
        Load { greatest: greatest(&self.loads), greatest_optical: greatest(optical), total }
    }

    /// How many links have the greatest load, but for rounding.
    pub fn busiest_links(&self) -> usize {
        let greatest = self.load().greatest * (1.0 - MIN_GAIN);
        self.loads.iter().filter(|&&load| load > greatest).count()
    }

    pub fn has_ports(&self, ends: [SwitchId; 2]) -> bool {
        ends.iter().all(|&end| self.ports[end.index()] < self.survey.ports(end))
    }

    pub fn is_over_budget(&self, ends: [SwitchId; 2], budget: Budget) -> bool {
        self.circuits().count() > budget.circuits
            || ends.iter().any(|&end| self.ports[end.index()] > self.survey.ports(end))
    }

    #[inline]
    fn ends(&self, (slot, end): Via) -> [SwitchId; 2] {
        let ends = self.slots[slot].expect("pairs leave a circuit before it goes");
        [ends[end], ends[1 - end]]
    }

    /// Puts a flow's route into `scratch`, and says whether it can have that one.
    #[inline]
    fn trace(&mut self, flow: usize, via: Option<Via>) -> bool {
        let optical = via.map_or(0, |(slot, end)| self.electrical + 2 * slot + end);
        let (ends, topology) = (via.map(|via| self.ends(via)), self.atlas.topology());
        self.scratch.clear();
        self.atlas.walk(self.flows[flow].demand.pair, ends, |link| {
            self.scratch
                .push(link.map_or(optical, |(switch, port)| topology.place_of(switch, port)) as u32)
        })
    }

    /// Moves a flow's load to the route in `scratch`. Returns what that saves, and the greatest
    /// load on that route.
    #[inline]
    fn shift(&mut self, flow: usize) -> (f64, f64) {
        let (Flow { demand, path, .. }, per_share) = (&self.flows[flow], 1.0 / self.scale);
        let cost = |load: f64| (load * per_share).powi(8) + PER_HOP * load * per_share;
        let (mut gain, mut peak) = (0.0, 0.0);
        for (links, change) in [(&path[..], -demand.ratio), (&self.scratch[..], demand.ratio)] {
            peak = 0.0;
            for &link in links {
                let load = &mut self.loads[link as usize];
                self.undo.push((link, *load));
                gain += cost(*load) - cost(*load + change);
                *load += change;
                peak = load.max(peak);
            }
        }
        (gain, peak)
    }

    #[inline]
    fn roll_back(&mut self, mark: usize) {
        self.undo.drain(mark..).rev().for_each(|(link, load)| self.loads[link as usize] = load);
    }

    fn settle(&mut self, flow: usize, via: Option<Via>) {
        (self.flows[flow].via, self.flows[flow].path) = (via, self.scratch.as_slice().into());
        self.undo.clear();
    }

    fn force(&mut self, flow: usize, via: Option<Via>) {
        if self.trace(flow, via) {
            self.shift(flow);
            self.settle(flow, via);
        }
    }

    /// Shifts a flow if that helps, and returns by how much.
    #[inline]
    fn offer(&mut self, flow: usize, via: Option<Via>) -> Option<f64> {
        let Flow { demand: Demand { pair, .. }, longest, via: present, .. } = self.flows[flow];
        let is_near = |via| self.survey.distance_via(pair, self.ends(via)) <= longest;
        if via == present || !via.is_none_or(is_near) || !self.trace(flow, via) {
            return None;
        }
        let (mark, (gain, peak)) = (self.undo.len(), self.shift(flow));
        let helps = gain > MIN_GAIN && peak <= self.scale;
        if !helps {
            self.roll_back(mark);
        }
        helps.then_some(gain)
    }

    pub fn open(&mut self, ends: [SwitchId; 2]) -> usize {
        let slot = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.loads.extend([0.0; 2]);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(ends);
        ends.iter().for_each(|end| self.ports[end.index()] += 1);
        slot
    }

    fn close(&mut self, slot: usize) {
        self.slots[slot].take().into_iter().flatten().for_each(|end| self.ports[end.index()] -= 1);
        self.loads[self.electrical + 2 * slot..][..2].fill(0.0);
    }

    /// Makes a circuit, and moves onto it the flows that it helps.
    pub fn add(&mut self, ends: [SwitchId; 2]) {
        let slot = self.open(ends);
        self.scale = self.load().greatest;
        for flow in 0..self.flows.len() {
            if let Some(end) = (0..2).find(|&end| self.offer(flow, Some((slot, end))).is_some()) {
                self.settle(flow, Some((slot, end)));
            }
        }
    }

    /// Makes an earlier circuit, with those of its pairs that still talk.
    pub fn restore(&mut self, circuit: &Circuit) {
        let slot = self.open(circuit.ends);
        for (end, pairs) in circuit.carries.iter().enumerate() {
            let pairs: std::collections::HashSet<_> = pairs.iter().collect();
            for flow in 0..self.flows.len() {
                if pairs.contains(&self.flows[flow].demand.pair) {
                    self.force(flow, Some((slot, end)));
                }
            }
        }
    }

    fn riders(&self, slot: usize) -> Vec<usize> {
        (0..self.flows.len())
            .filter(|&flow| self.flows[flow].via.is_some_and(|via| via.0 == slot))
            .collect()
    }

    pub fn remove(&mut self, slot: usize) {
        self.riders(slot).into_iter().for_each(|flow| self.force(flow, None));
        self.close(slot);
    }

    /// Removes the circuits that carry nothing, and returns them.
    pub fn remove_idle(&mut self) -> Vec<[SwitchId; 2]> {
        let idle: Vec<_> =
            self.circuits().filter(|&(slot, _)| self.riders(slot).is_empty()).collect();
        idle.iter().for_each(|&(slot, _)| self.close(slot));
        idle.into_iter().map(|(_, ends)| ends).collect()
    }

    /// Of the circuits that `may_go`, the one that would be missed least.
    pub fn min_useful(&self, may_go: impl Fn([SwitchId; 2]) -> bool) -> Option<usize> {
        let mut trial = Self { scale: self.load().greatest, ..self.clone() };
        let loss = |(slot, _)| {
            let shift = |flow| if trial.trace(flow, None) { -trial.shift(flow).0 } else { 0.0 };
            let loss: f64 = self.riders(slot).into_iter().map(shift).sum();
            trial.roll_back(0);
            (slot, loss)
        };
        let losses = self.circuits().filter(|&(_, ends)| may_go(ends)).map(loss);
        losses.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(slot, _)| slot)
    }

    /// Offers every flow every way, until none moves.
    pub fn reroute(&mut self) {
        let vias = self.circuits().flat_map(|(slot, _)| [Some((slot, 0)), Some((slot, 1))]);
        let ways: Vec<_> = vias.chain([None]).collect();
        for _ in 0..MAX_PASSES {
            let mut has_moved = false;
            self.scale = self.load().greatest;
            for (flow, &via) in
                (0..self.flows.len()).flat_map(|flow| ways.iter().map(move |via| (flow, via)))
            {
                if self.offer(flow, via).is_some() {
                    self.settle(flow, via);
                    has_moved = true;
                }
            }
            if !has_moved {
                break;
            }
        }
    }

    /// The candidates for about `circuits` that would help, the best first.
    pub fn ranking(&mut self, circuits: usize) -> Vec<[SwitchId; 2]> {
        self.scale = self.load().greatest;
        let (flows, candidates) = candidates::shortlist(self, circuits);
        let score = |ends| {
            let slot = self.open(ends);
            let gains = flows
                .iter()
                .filter_map(|&flow| (0..2).find_map(|end| self.offer(flow, Some((slot, end)))));
            let gain: f64 = gains.sum();
            self.roll_back(0);
            self.close(slot);
            (ends, gain)
        };
        let mut scored: Vec<_> =
            candidates.into_iter().map(score).filter(|&(_, gain)| gain > 0.0).collect();
        scored.sort_by(|a, b| b.1.total_cmp(&a.1));
        scored.into_iter().map(|(ends, _)| ends).collect()
    }

    /// Says whether any circuit would help.
    pub fn add_best(&mut self) -> bool {
        self.ranking(1).first().map(|&ends| self.add(ends)).is_some()
    }
}
