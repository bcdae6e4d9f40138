//! What is counted during a run. A packet counts when its host takes it, and so after resequencing.

use std::ops::Range;

use control::Slots;
use dataplane::carrier::routed::{Counters, Router};

use super::traffic::Workload;
use super::{Payload, Scenario};
use crate::sim::Measurement;
use crate::sim::measure::Meter;
use crate::traffic::fairness;

/// What a hotspot's sources got, each as a fraction of its rate.
#[derive(Clone, Copy, Debug)]
pub struct Hotspot {
    pub throughput: f64,
    pub least_share: f64,
    pub greatest_share: f64,
    /// Jain's index.
    pub fairness: f64,
}

#[derive(Clone, Debug)]
pub struct Outcome {
    /// Of the second half. At a hotspot, of the bystanders.
    pub measured: Measurement,
    /// The mean, in the high lane.
    pub high_wait: Option<f64>,
    pub hotspot: Option<Hotspot>,
    /// The throughput while new circuits were dark.
    pub while_switching: Option<f64>,
    /// The rest are of the whole run. A broadcast counts once for each of its endpoints.
    pub sent: u64,
    pub delivered: u64,
    /// Packets that came after a later one of their flow, or twice.
    pub disordered: u64,
    pub counters: Counters,
    pub link_repeats: u64,
    pub xoffs: u64,
    pub overflows: u64,
    pub fullest_buffer: u16,
    pub slots: Slots,
    pub is_drained: Option<bool>,
}

/// Switches run ahead of each other within a block of slots, so its counts wait for its end.
pub(super) struct Tally {
    pub sent: u64,
    pub disordered: u64,
    delivered: u64,
    delivered_before: u64,
    block: Range<u32>,
    /// By slot of the block: the packets that arrived, and the waits of those that left.
    pending: Vec<(u64, Vec<u32>)>,
    meter: Meter,
    backlog: u64,
    measured: Range<u32>,
    endpoints: u64,
    /// The sum of the waits in the high lane, and their number.
    high: (u64, u64),
    hot: Vec<u64>,
    /// The slots in which new circuits are dark, and the packets delivered in them.
    switching: (u32, u64),
}

impl Tally {
    pub fn new(scenario: &Scenario, workload: &Workload) -> Self {
        let (slots, switch_time) = (scenario.slots, scenario.switch_time);
        Self {
            sent: 0,
            disordered: 0,
            delivered: 0,
            delivered_before: 0,
            block: 0..0,
            pending: Vec::new(),
            meter: Meter::new(Slots(slots.into())),
            backlog: 0,
            measured: slots / 2..slots,
            endpoints: workload.measured().max(1) as u64,
            high: (0, 0),
            hot: vec![0; workload.hot.len()],
            switching: (switch_time.min(slots), 0),
        }
    }

    pub fn begin(&mut self, block: Range<u32>) {
        self.pending.resize_with(block.len(), Default::default);
        (self.block, self.delivered_before) = (block, self.delivered);
    }

    #[inline]
    pub fn record_arrival(&mut self, slot: u32, packets: u32) {
        self.pending[(slot - self.block.start) as usize].0 += u64::from(packets);
    }

    /// `heat` is its source's place among a hotspot's.
    #[inline]
    pub fn record_delivery(&mut self, slot: u32, payload: &Payload, heat: Option<usize>) {
        let (wait, counts) = (slot - payload.born, self.measured.contains(&slot));
        self.delivered += 1;
        self.switching.1 += u64::from(slot < self.switching.0 && heat.is_none());
        match heat {
            Some(source) => self.hot[source] += u64::from(counts),
            None => self.pending[(slot - self.block.start) as usize].1.push(wait),
        }
        if payload.is_high && counts && heat.is_none() {
            self.high = (self.high.0 + u64::from(wait), self.high.1 + 1);
        }
    }

    /// Says whether anything was delivered in the block.
    pub fn end(&mut self) -> bool {
        for (slot, (arrived, waits)) in self.block.clone().zip(&mut self.pending) {
            if slot < self.measured.end {
                self.backlog = (self.backlog + *arrived).saturating_sub(waits.len() as u64);
                waits.iter().for_each(|&wait| self.meter.record_departure(Slots(wait.into())));
                self.meter.end_slot(Slots(slot.into()), *arrived, self.backlog);
            }
            *arrived = 0;
            waits.clear();
        }
        self.delivered > self.delivered_before
    }

    pub fn finish(
        self,
        routers: &[&Router<Payload>],
        slots: Slots,
        is_drained: Option<bool>,
    ) -> Outcome {
        let mut counters = Counters::default();
        routers.iter().for_each(|router| counters += router.counters());
        let links = || routers.iter().flat_map(|router| router.links()).map(|link| link.counters);
        let share = |packets: u64| packets as f64 / self.measured.len() as f64;
        let extremes = self.hot.iter().min().zip(self.hot.iter().max());
        Outcome {
            high_wait: (self.high.1 > 0).then(|| self.high.0 as f64 / self.high.1 as f64),
            hotspot: extremes.map(|(&least, &greatest)| Hotspot {
                throughput: share(self.hot.iter().sum()),
                least_share: share(least),
                greatest_share: share(greatest),
                fairness: fairness(&self.hot),
            }),
            while_switching: (self.switching.0 > 0).then(|| {
                self.switching.1 as f64 / f64::from(self.switching.0) / self.endpoints as f64
            }),
            measured: self.meter.finish(self.endpoints),
            sent: self.sent,
            delivered: self.delivered,
            disordered: self.disordered,
            counters,
            link_repeats: links().map(|link| link.repeated).sum(),
            xoffs: links().map(|link| link.xoffs).sum(),
            overflows: links().map(|link| link.overflows).sum(),
            fullest_buffer: links().map(|link| link.fullest).max().unwrap_or(0),
            slots,
            is_drained,
        }
    }
}
