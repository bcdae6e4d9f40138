//! The arbiter among threads: inline in the first worker, or on a core of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{Arbiter, Grant, MAX_RADIX, Notice, PerPort, WIDE};
use crossbeam::utils::CachePadded;
use crossbeam_queue::ArrayQueue;
use dataplane::crossbar::AdapterConfig;

use super::layout::{Layout, Owner};
use super::ring::{Inbox, Outbox, ring};
use crate::config::ArbiterSettings;

/// Slots run so far. Only the arbiter writes it.
pub type SlotCounter = Arc<CachePadded<AtomicU64>>;

/// An arbiter for the ports of one layout. The narrow one is several times quicker.
pub enum SizedArbiter {
    Narrow(Box<Arbiter>),
    Wide(Box<Arbiter<WIDE>>),
}

/// Evaluates `$body` with an arbiter of either width.
macro_rules! either {
    ($sized:expr, $arbiter:ident => $body:expr) => {
        match $sized {
            SizedArbiter::Narrow($arbiter) => $body,
            SizedArbiter::Wide($arbiter) => $body,
        }
    };
}

impl SizedArbiter {
    pub fn new(settings: &ArbiterSettings, layout: &Layout) -> Self {
        let config = settings.for_ports(layout.radix());
        let mut sized = match config.ports {
            ..=MAX_RADIX => Self::Narrow(Arbiter::new(config).into()),
            _ => Self::Wide(Arbiter::new(config).into()),
        };
        for queues in layout.queues.iter().filter(|queues| queues.len() > 1) {
            either!(&mut sized, arbiter => arbiter.join(queues.resized()));
        }
        sized
    }

    #[inline]
    fn handle(&mut self, notice: Notice) {
        either!(self, arbiter => arbiter.handle(notice));
    }
}

/// Where the arbiter for a new layout waits, until the thread that has the old one takes it.
pub type Successor = Arc<ArrayQueue<SizedArbiter>>;

/// The arbiter, with rings to and from each worker that is on another thread.
pub struct LiveArbiter {
    arbiter: SizedArbiter,
    successor: Successor,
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
    pub fn new(
        settings: &ArbiterSettings,
        layout: &Layout,
        successor: Successor,
        slots: SlotCounter,
    ) -> Self {
        let (arbiter, grants) =
            (SizedArbiter::new(settings, layout), (0..layout.workers).map(|_| None).collect());
        Self {
            arbiter,
            successor,
            owners: layout.owners.clone(),
            notices: Vec::new(),
            grants,
            slots,
        }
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
        let mut slots = 0;
        let mut issue = |grant: Grant| match &mut self.grants[self.owners[grant.input].worker()] {
            Some(outbox) => outbox.send(grant),
            None => grant_to_host(grant),
        };
        either!(&mut self.arbiter, arbiter => if !arbiter.is_idle() {
            slots += arbiter.grant_uncontested(&mut issue);
            while !arbiter.is_idle() {
                slots += 1;
                arbiter.run_slot(&mut issue);
            }
        });
        self.grants.iter_mut().flatten().for_each(Outbox::flush);
        if slots > 0 {
            self.slots.store(self.slots.load(Ordering::Relaxed) + slots, Ordering::Relaxed);
        }
        if !self.successor.is_empty() {
            self.hand_over();
        }
        was_busy || slots > 0
    }

    /// The arbiter is idle.
    #[cold]
    fn hand_over(&mut self) {
        if let Some(mut successor) = self.successor.pop() {
            either!(&mut successor, new => either!(&self.arbiter, old => new.take_over(old)));
            self.arbiter = successor;
        }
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
