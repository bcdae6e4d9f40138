//! Counters on their way out of the workers. A worker keeps its own, and copies them out
//! between passes when it is asked, so a reader can never hold it up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use control::{Cells, Counts, Lane, Lanes, PerPort, PortSet};
use crossbeam::utils::CachePadded;
use crossbeam_queue::ArrayQueue;
use dataplane::bridge::Flap;
use dataplane::carrier::segment::Counters;
use dataplane::crossbar::flow_control::PauseCount;
use dataplane::crossbar::{Account, Ledger, Mode};

use super::NetworkReport;
use super::idle::Wakeup;
use crate::telemetry::Latency;

/// How long a reader waits for a worker before it makes do with that worker's last report.
const PATIENCE: Duration = Duration::from_millis(200);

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
    /// By input and output, the frames in each lane's VOQ.
    pub voqs: PerPort<PerPort<[u32; Lane::COUNT]>>,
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
    /// From the worker that has the uplink.
    pub fabric: Option<Counters>,
    pub network: Option<NetworkReport>,
}

impl Report {
    pub(super) fn add(&mut self, other: &Self) {
        let ports = PortSet::first(control::MAX_PORTS);
        for port in ports {
            self.ledger[port] += other.ledger[port];
            self.queued[port] += other.queued[port];
            for output in ports.into_iter().filter(|_| other.queued[port] > 0) {
                let lanes = self.voqs[port][output].iter_mut().zip(other.voqs[port][output]);
                lanes.for_each(|(mine, theirs)| *mine += theirs);
            }
        }
        self.stalled = self.stalled | other.stalled;
        self.paused = self.paused | other.paused;
        other.owned.into_iter().for_each(|port| self.outputs[port] = other.outputs[port]);
        self.is_receiving |= other.is_receiving;
        self.flap = self.flap.into_iter().chain(other.flap).max_by_key(|flap| flap.at);
        self.cells += other.cells;
        self.latency += other.latency;
        self.fabric = self.fabric.take().or_else(|| other.fabric.clone());
        self.network = self.network.take().or_else(|| other.network.clone());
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
    wanted: CachePadded<AtomicBool>,
    answer: ArrayQueue<Report>,
    /// Only readers take this lock.
    latest: Mutex<Report>,
}

impl ReportExchange {
    pub fn new() -> Arc<Self> {
        let (wanted, latest) = Default::default();
        Arc::new(Self { wanted, answer: ArrayQueue::new(1), latest })
    }

    /// Called by the worker.
    #[inline]
    pub fn answer(&self, report: impl FnOnce() -> Report) {
        if self.wanted.load(Ordering::Relaxed) {
            self.wanted.store(false, Ordering::Relaxed);
            _ = self.answer.push(report());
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
        exchange.wanted.store(true, Ordering::Relaxed);
        wakeup.nudge();
        while !take() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
        sum.add(&latest);
    }
    sum
}
