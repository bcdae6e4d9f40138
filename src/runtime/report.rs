//! Counters on their way out of the workers. A worker keeps its own, and copies them out
//! between passes when it is asked, so a reader can never hold it up.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use control::{Cells, Counts, Lane, Lanes, PerPort, PortId, PortSet};

use crossbeam_queue::ArrayQueue;
use dataplane::bridge::Flap;
use dataplane::carrier::segment::{Counters, UplinkCounters};
use dataplane::crossbar::flow_control::PauseCount;
use dataplane::crossbar::{Account, Ledger, Mode};

use super::NetworkReport;
use super::idle::Wakeup;
use crate::telemetry::Latency;

/// How long a reader waits for a worker before it makes do with that worker's last report.
const PATIENCE: Duration = Duration::from_millis(200);

/// More VOQs than a worker is likely to have frames in at once.
pub const MAX_VOQS: usize = 1 << 16;

/// The frames that one receive queue has for one output, in one lane.
#[derive(Clone, Copy, Debug)]
pub struct VoqDepth {
    input: PortId,
    output: PortId,
    lane: Lane,
    frames: usize,
}

/// A port's way out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// In its egress queue.
    pub frames: usize,
    /// What that may hold at present.
    pub window: Cells,
    /// By its reader, just now.
    pub paused: Lanes,
    /// Received and sent.
    pub pauses: [PauseCount; 2],
}

/// The counters of one worker, or of several added up.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub ledger: Ledger,
    /// Frames in each port's VOQs and in its egress queue.
    pub queued: PerPort<usize>,
    pub stalled: PortSet,
    /// Those that are not empty. In a sum of reports they are in the order of their input and output.
    pub(super) voqs: Vec<VoqDepth>,
    pub outputs: PerPort<Output>,
    /// Those of them that the worker has.
    pub owned: PortSet,
    /// Inputs whose sender is being held.
    pub paused: PortSet,
    /// Whether any input may still be polled.
    pub is_receiving: bool,
    /// The latest.
    pub flap: Option<Flap>,
    pub cells: Counts<{ Mode::ALL.len() }>,
    pub latency: Latency,
    /// Of a fabric's uplinks, with what its node has rejected.
    pub uplinks: UplinkCounters,
    /// From the worker that has the gateway.
    pub fabric: Option<Counters>,
    pub network: Option<NetworkReport>,
}

impl Report {
    pub(super) fn add(&mut self, other: &Self) {
        for port in PortSet::ALL {
            self.ledger[port] += other.ledger[port];
            self.queued[port] += other.queued[port];
        }
        self.voqs.extend(&other.voqs);
        self.voqs.sort_unstable_by_key(|voq| (voq.input, voq.output));
        self.stalled = self.stalled | other.stalled;
        self.paused = self.paused | other.paused;
        other.owned.into_iter().for_each(|port| self.outputs[port] = other.outputs[port]);
        self.is_receiving |= other.is_receiving;
        self.flap = self.flap.into_iter().chain(other.flap).max_by_key(|flap| flap.at);
        self.cells += other.cells;
        self.latency += other.latency;
        self.uplinks += other.uplinks;
        self.fabric = self.fabric.take().or_else(|| other.fabric.clone());
        self.network = self.network.take().or_else(|| other.network.clone());
    }

    pub(super) fn note_voq(&mut self, input: PortId, output: PortId, lane: Lane, frames: usize) {
        self.voqs.extend((frames > 0).then_some(VoqDepth { input, output, lane, frames }));
    }

    /// By lane, the frames that wait at `input` for `output`.
    pub fn voq(&self, input: PortId, output: PortId) -> [usize; Lane::COUNT] {
        let first = self.voqs.partition_point(|voq| (voq.input, voq.output) < (input, output));
        let mut frames = [0; _];
        for voq in
            self.voqs[first..].iter().take_while(|voq| (voq.input, voq.output) == (input, output))
        {
            frames[voq.lane.index()] += voq.frames;
        }
        frames
    }

    /// Frames from other switches that are in no ledger yet.
    pub fn landed(&self) -> usize {
        let in_fabric = self.fabric.as_ref().map(|fabric| fabric.frames_landed);
        in_fabric.or(self.network.as_ref().map(|network| network.landed)).unwrap_or(0)
    }

    /// All ports' accounts together.
    pub fn total(&self) -> Account {
        let mut total = Account::default();
        self.ledger.iter().for_each(|&account| total += account);
        total
    }
}

/// Where one worker is asked, and answers.
pub struct ReportExchange {
    /// A question brings the memory that its answer needs.
    question: ArrayQueue<Vec<VoqDepth>>,
    answer: ArrayQueue<Report>,
    /// Only readers take this lock.
    latest: Mutex<Report>,
}

impl ReportExchange {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            question: ArrayQueue::new(1),
            answer: ArrayQueue::new(1),
            latest: Mutex::default(),
        })
    }

    /// Called by the worker.
    #[inline]
    pub fn answer(&self, report: impl FnOnce(Vec<VoqDepth>) -> Report) {
        if !self.question.is_empty() {
            self.write_answer(report);
        }
    }

    /// A report is large, so it is kept out of the polling loop's stack frame.
    #[cold]
    #[inline(never)]
    fn write_answer(&self, report: impl FnOnce(Vec<VoqDepth>) -> Report) {
        if let Some(voqs) = self.question.pop() {
            _ = self.answer.push(report(voqs));
        }
    }
}

/// Asks every worker, and adds up the answers.
pub fn gather(exchanges: &[Arc<ReportExchange>], wakeup: &Wakeup) -> Report {
    let deadline = Instant::now() + PATIENCE;
    let mut sum = Report::default();
    for exchange in exchanges {
        let mut latest = exchange.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut take = || exchange.answer.pop().map(|report| *latest = report).is_some();
        // One that came too late for the last reader.
        take();
        _ = exchange.question.push(Vec::with_capacity(MAX_VOQS));
        wakeup.nudge();
        while !take() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
        sum.add(&latest);
    }
    sum
}
