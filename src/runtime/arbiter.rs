//! The arbiter among threads: inline in the first worker, or on a core of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{Arbiter, ArbiterConfig, Grant, Notice, PerPort};
use crossbeam::utils::CachePadded;
use dataplane::crossbar::AdapterConfig;

use super::layout::{Layout, Owner};
use super::ring::{Inbox, Outbox, ring};

/// Slots run so far. Only the arbiter writes it.
pub type SlotCounter = Arc<CachePadded<AtomicU64>>;

/// The arbiter, with rings to and from each worker that is on another thread.
pub struct LiveArbiter {
    arbiter: Arbiter,
    owners: PerPort<Owner>,
    notices: Vec<Inbox<Notice>>,
    /// By worker. The one that hosts the arbiter has none.
    grants: Vec<Option<Outbox<Grant>>>,
    slots: SlotCounter,
}

/// A request is for at least one frame that is still queued, and freed room is at least a cell.
/// A lane is paused and resumed only around freed room.
pub fn max_notices(config: &AdapterConfig) -> usize {
    config.ports * (config.ingress_frames() + 3 * config.egress_cells.0 as usize)
}

impl LiveArbiter {
    pub fn new(config: ArbiterConfig, layout: &Layout, slots: SlotCounter) -> Self {
        let grants = (0..layout.workers).map(|_| None).collect();
        let mut arbiter = Arbiter::new(config);
        layout.queues.iter().filter(|it| it.len() > 1).for_each(|&queues| arbiter.join(queues));
        Self { arbiter, owners: layout.owners.clone(), notices: Vec::new(), grants, slots }
    }

    /// Connects a worker on another thread.
    pub fn connect(&mut self, worker: usize, config: &AdapterConfig) -> ArbiterLink {
        let (notices, inbox) = ring(max_notices(config));
        let (outbox, grants) = ring(config.max_grants());
        self.notices.push(inbox);
        self.grants[worker] = Some(outbox);
        ArbiterLink::Remote { notices, grants }
    }

    /// Reads notices and runs slots until nothing more can be granted, which the room in the
    /// egress queues bounds. Says whether there was anything to do.
    #[inline]
    pub fn turn(&mut self, mut grant_to_host: impl FnMut(Grant)) -> bool {
        let mut was_busy = false;
        for inbox in &mut self.notices {
            was_busy |= inbox.receive(|notice| self.arbiter.handle(notice));
        }
        if self.arbiter.is_idle() {
            return was_busy;
        }
        let mut slots = self.slots.load(Ordering::Relaxed);
        while !self.arbiter.is_idle() {
            slots += 1;
            self.arbiter.run_slot(|grant| {
                match &mut self.grants[self.owners[grant.input].worker()] {
                    Some(outbox) => outbox.send(grant),
                    None => grant_to_host(grant),
                }
            });
        }
        self.grants.iter_mut().flatten().for_each(Outbox::flush);
        self.slots.store(slots, Ordering::Relaxed);
        true
    }
}

/// A worker's way to the arbiter.
pub enum ArbiterLink {
    Inline(Box<LiveArbiter>),
    Remote { notices: Outbox<Notice>, grants: Inbox<Grant> },
}

impl ArbiterLink {
    #[inline]
    pub fn tell(&mut self, notice: Notice) {
        match self {
            Self::Inline(live) => live.arbiter.handle(notice),
            Self::Remote { notices, .. } => notices.send(notice),
        }
    }

    #[inline]
    pub fn flush(&mut self) {
        if let Self::Remote { notices, .. } = self {
            notices.flush();
        }
    }

    /// Appends this worker's grants, and says whether the arbiter had anything to do.
    #[inline]
    pub fn poll_grants(&mut self, into: &mut Vec<Grant>) -> bool {
        self.flush();
        match self {
            Self::Inline(live) => live.turn(|grant| into.push(grant)),
            Self::Remote { grants, .. } => grants.receive(|grant| into.push(grant)),
        }
    }
}
