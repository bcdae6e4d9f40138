//! Counters on their way out of the workers. A worker keeps its own, and copies them out
//! between passes when it is asked, so a reader can never hold it up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use control::{PerPort, PortId, PortSet};
use crossbeam::utils::CachePadded;
use crossbeam_queue::ArrayQueue;
use dataplane::fabric::Counters;
use dataplane::{Account, Ledger, Mode};

use super::Latency;

/// How long a reader waits for a worker before it makes do with that worker's last report.
const PATIENCE: Duration = Duration::from_millis(200);

/// The counters of one worker, or of several added up.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub ledger: Ledger,
    /// Frames in each port's VOQs and in its egress queue.
    pub queued: PerPort<usize>,
    pub stalled: PortSet,
    /// Inputs that are not being polled because their budget is spent.
    pub paused: PortSet,
    /// Inputs that will never be polled again.
    pub closed: PortSet,
    pub cells: [u64; Mode::ALL.len()],
    pub latency: Latency,
    /// From the worker that has the uplink.
    pub fabric: Option<Counters>,
}

impl Report {
    pub(super) fn add(&mut self, other: &Self) {
        for port in PortSet::first(control::MAX_PORTS) {
            self.ledger[port] += other.ledger[port];
            self.queued[port] += other.queued[port];
        }
        self.stalled = self.stalled | other.stalled;
        self.paused = self.paused | other.paused;
        self.closed = self.closed | other.closed;
        self.cells.iter_mut().zip(other.cells).for_each(|(mine, theirs)| *mine += theirs);
        self.latency += other.latency;
        self.fabric = self.fabric.take().or_else(|| other.fabric.clone());
    }

    /// All ports' accounts together.
    pub fn total(&self) -> Account {
        (0..control::MAX_PORTS).fold(Account::default(), |mut total, port| {
            total += self.ledger[PortId::new(port)];
            total
        })
    }
}

/// Where one worker is asked, and answers.
pub struct Noticeboard {
    wanted: CachePadded<AtomicBool>,
    answer: ArrayQueue<Report>,
    /// Only readers take this lock.
    latest: Mutex<Report>,
}

impl Noticeboard {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            wanted: CachePadded::default(),
            answer: ArrayQueue::new(1),
            latest: Mutex::default(),
        })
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
pub fn gather(boards: &[Arc<Noticeboard>]) -> Report {
    let deadline = Instant::now() + PATIENCE;
    let mut sum = Report::default();
    for board in boards {
        let mut latest = board.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut take = || board.answer.pop().map(|report| *latest = report).is_some();
        // One that came too late for the last reader.
        take();
        board.wanted.store(true, Ordering::Relaxed);
        while !take() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
        sum.add(&latest);
    }
    sum
}
