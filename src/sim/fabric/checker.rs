//! The fabric's promises, checked from its ports and its ledgers alone.

use std::collections::VecDeque;
use std::time::Duration;

use control::{Instant, PortId};
use dataplane::carrier::segment::NodeId;
use hdrhistogram::Histogram;

use super::Scenario;
use crate::traffic::{Destination, Probe, fairness};

/// What a node's ledger says at the end of its life.
#[derive(Clone, Copy, Default, derive_more::AddAssign)]
pub(super) struct Accounts {
    /// Frames that it cannot account for.
    pub imbalance: u64,
    /// Dropped because the file says so: at a full queue or a slow or stalled port, and of a lagging flood.
    pub shed: u64,
    pub shed_copies: u64,
    pub sessions_ended: u64,
    /// Dropped as unreachable, or held when it died.
    pub cut_off: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// A broadcast counts once for each reader.
    pub sent: u64,
    pub delivered: u64,
    /// The promises that were broken.
    pub violations: Vec<String>,
    /// From node to node in the second half of the run, frames only.
    pub goodput_bits_per_second: f64,
    /// Among the stations that got anything through in that time.
    pub fairness: f64,
    /// The median and the 99th percentile of those frames.
    pub latency: [Duration; 2],
}

pub(super) struct Checker<'a> {
    scenario: &'a Scenario<'a>,
    /// Each station's node.
    owners: Vec<NodeId>,
    /// By sender and reader, what is on its way.
    expected: Vec<VecDeque<Probe>>,
    verdict: Verdict,
    last_delivery: Instant,
    corrupt: u64,
    out_of_order: u64,
    lost_unicast: u64,
    lost_without_excuse: u64,
    /// The sum over each life of each node.
    pub accounts: Accounts,
    measured: std::ops::Range<Instant>,
    shares: Vec<u64>,
    remote_bytes: u64,
    latency: Histogram<u64>,
}

impl<'a> Checker<'a> {
    pub fn new(scenario: &'a Scenario, owners: Vec<NodeId>) -> Self {
        let start = Instant::default() + scenario.duration / 2;
        Self {
            scenario,
            expected: vec![VecDeque::new(); owners.len() * owners.len()],
            verdict: Verdict::default(),
            last_delivery: Instant::default(),
            corrupt: 0,
            out_of_order: 0,
            lost_unicast: 0,
            lost_without_excuse: 0,
            accounts: Accounts::default(),
            measured: start..Instant::default() + scenario.duration,
            shares: vec![0; owners.len()],
            remote_bytes: 0,
            latency: Histogram::new(2).expect("the precision is valid"),
            owners,
        }
    }

    /// When a station last read a frame.
    pub fn last_delivery(&self) -> Instant {
        self.last_delivery
    }

    pub fn note_sent(&mut self, probe: &Probe) {
        let readers = match probe.destination {
            Destination::Station(reader) => reader..reader + 1,
            Destination::Broadcast => 0..self.owners.len(),
        };
        for reader in readers.filter(|&reader| reader != probe.source) {
            self.expected[probe.source * self.owners.len() + reader].push_back(*probe);
            self.verdict.sent += 1;
        }
    }

    pub fn note_delivered(&mut self, now: Instant, reader: usize, frame: &[u8]) {
        let Some(probe) = Probe::parse(frame).filter(|probe| probe.source < self.owners.len())
        else {
            return self.corrupt += 1;
        };
        // A frame for an address that is not learnt yet is flooded.
        if matches!(probe.destination, Destination::Station(other) if other != reader) {
            return;
        }
        let pair = probe.source * self.owners.len() + reader;
        while let Some(passed) =
            self.expected[pair].pop_front_if(|next| next.sequence < probe.sequence)
        {
            self.note_lost(&passed, reader);
        }
        if self.expected[pair].pop_front_if(|next| *next == probe).is_none() {
            return self.out_of_order += 1;
        }
        self.verdict.delivered += 1;
        self.last_delivery = now;
        if self.measured.contains(&now) {
            self.shares[probe.source] += frame.len() as u64;
            if self.owners[probe.source] != self.owners[reader] {
                self.remote_bytes += frame.len() as u64;
                let nanos = now.since(probe.sent_at).as_nanos() as u64;
                self.latency.record(nanos).expect("it grows as needed");
            }
        }
    }

    fn note_lost(&mut self, probe: &Probe, reader: usize) {
        let (from, to) = (self.owners[probe.source], self.owners[reader]);
        let port = PortId::new(self.owners[..reader].iter().filter(|&&owner| owner == to).count());
        if self.scenario.faults.misses_reader(probe.sent_at, from, (to, port)) {
            return;
        }
        let is_excused = self.scenario.faults.excuses(probe.sent_at, from, to);
        self.lost_without_excuse += u64::from(!is_excused);
        self.lost_unicast += u64::from(probe.destination != Destination::Broadcast);
    }

    pub fn finish(mut self, is_drained: bool) -> Verdict {
        for (pair, left) in std::mem::take(&mut self.expected).into_iter().enumerate() {
            left.iter().for_each(|probe| self.note_lost(probe, pair % self.owners.len()));
        }
        let Accounts { imbalance, shed, shed_copies, sessions_ended, cut_off } = self.accounts;
        // A broadcast that is shed on its way to a node is lost to each port there.
        let widest =
            self.scenario.nodes.iter().map(|node| node.ports.len() as u64).max().unwrap_or(1);
        let unexcused = self.lost_without_excuse.saturating_sub(shed + shed_copies * widest);
        let uncounted = self.lost_unicast.saturating_sub(shed + shed_copies + cut_off);
        let causeless = if self.scenario.faults.is_mild() { sessions_ended } else { 0 };
        let counts = [
            (self.corrupt, "frames were damaged"),
            (self.out_of_order, "frames came twice or out of order"),
            (unexcused, "frames were lost between nodes that had each other"),
            (uncounted, "frames were lost and not counted"),
            (imbalance, "frames are missing from a ledger"),
            (causeless, "sessions ended without a cause"),
        ];
        let broken = counts.iter().filter(|(count, _)| *count > 0);
        let broken = broken.map(|(count, what)| format!("{count} {what}"));
        let stuck = (!is_drained).then(|| "it did not drain".into());
        let seconds = self.measured.end.since(self.measured.start).as_secs_f64();
        self.shares.retain(|&bytes| bytes > 0);
        Verdict {
            violations: stuck.into_iter().chain(broken).collect(),
            goodput_bits_per_second: 8.0 * self.remote_bytes as f64 / seconds,
            fairness: fairness(&self.shares),
            latency: [0.5, 0.99].map(|it| Duration::from_nanos(self.latency.value_at_quantile(it))),
            ..self.verdict
        }
    }
}
