//! All that a node keeps about one other.

use control::{Cells, Instant, PortId, PortSet64};

use super::config::Tuning;
use super::receiver::Receiver;
use super::record::{Record, Violation};
use super::sender::Sender;
use super::sink::Sink;
use super::source::{Outlets, Source};
use super::wire::{self, Entry};
use super::{Counters, FabricConfig, NodeId};
use crate::crossbar::{Mode, Permit};
use crate::transport::Sequence;
use crate::transport::session::Session;

/// Entries past this many frames are dropped, as the network might have dropped them.
const OUTBOX_FRAMES: usize = 4;

/// A stream's right to the uplink. Every cell is requested, and one that leaves speculatively
/// runs up a debt that its grant pays off. So speculation gains time and never bandwidth.
#[derive(Debug, Default)]
pub(super) struct Access {
    allowance: Cells,
    debt: Cells,
}

/// What a data frame brings.
pub(super) struct Data<'a> {
    /// The place of its first cell in the stream.
    pub first: Sequence,
    /// When it was sent, by the sender's clock.
    pub stamp: Instant,
    pub cells: &'a [u8],
}

impl Access {
    /// The grants that are needed, when `ready` cells could leave.
    #[inline]
    pub fn needed(&self, ready: Cells) -> Cells {
        ready + self.debt - self.allowance.min(ready)
    }

    #[inline]
    pub fn handle_grant(&mut self, cells: Cells, ready: Cells, tuning: &Tuning) {
        let repaid = cells.min(self.debt);
        self.debt -= repaid;
        self.allowance = (self.allowance + cells - repaid).min(ready).min(tuning.max_allowance);
    }

    /// How many of `ready` cells may leave, and by what right.
    #[inline]
    pub fn permitted(&self, ready: Cells, tuning: &Tuning) -> Option<(Cells, Mode)> {
        match ready.min(self.allowance) {
            _ if ready == Cells::ZERO => None,
            Cells::ZERO => {
                (ready + self.debt <= tuning.link_credit).then_some((ready, Mode::Speculative))
            }
            granted => Some((granted, Mode::Granted)),
        }
    }

    #[inline]
    pub fn spend(&mut self, cells: Cells, mode: Mode) {
        match mode {
            Mode::Granted => self.allowance -= cells,
            Mode::Speculative => self.debt += cells,
        }
    }
}

/// The control frames to and from a peer. Census needs them in order, so one that is repeated
/// or overtaken is treated as lost.
#[derive(Debug)]
pub(super) struct Channel {
    pub outbox: Vec<u8>,
    pub sent: u32,
    pub sent_at: Instant,
    heard: u32,
}

impl Channel {
    #[inline]
    pub fn post(&mut self, entry: Entry) {
        if self.outbox.len() + Entry::MAX_BYTES <= self.outbox.capacity() {
            entry.emit(&mut self.outbox);
        }
    }

    /// As [`post`](Self::post), for an entry that has been written out.
    #[inline]
    pub fn post_bytes(&mut self, entry: &[u8]) {
        if self.outbox.len() + entry.len() <= self.outbox.capacity() {
            self.outbox.extend_from_slice(entry);
        }
    }

    /// Whether a frame with this serial number is newer than all before it.
    #[inline]
    pub fn admit(&mut self, serial: u32) -> bool {
        let is_new = serial.wrapping_sub(self.heard).cast_signed() > 0;
        self.heard = if is_new { serial } else { self.heard };
        is_new
    }
}

#[derive(Debug)]
pub(super) struct Peer<F> {
    pub name: String,
    /// When it last announced terms that differ, unless it has fallen silent since.
    pub refused_at: Option<Instant>,
    pub session: Session,
    pub channel: Channel,
    /// Whose grants it follows.
    pub arbiter: Option<NodeId>,
    pub access: Access,
    pub sender: Sender,
    pub receiver: Receiver,
    pub source: Source<F>,
    /// By the peer's port.
    pub sinks: Vec<Sink>,
    /// The sinks that may be busy.
    pub busy: PortSet64,
    /// Its first port's place among all remote ones.
    pub rank: usize,
}

impl<F: AsRef<[u8]>> Peer<F> {
    pub fn new(config: &FabricConfig, me: NodeId, node: NodeId, session: Session) -> Self {
        // A node's entry for itself has only a channel.
        let (tuning, ports) =
            (config.tuning(me), |of: usize| if me == node { 0 } else { config.nodes[of].1 });
        let tuning = if me == node {
            Tuning { window: Cells::ZERO, max_unsent: 0, ..tuning }
        } else {
            tuning
        };
        let outbox = Vec::with_capacity(OUTBOX_FRAMES * wire::entry_bytes_per_frame(config.mtu));
        Self {
            name: config.nodes[node.index()].0.clone(),
            refused_at: None,
            session,
            channel: Channel { outbox, sent: 0, sent_at: Instant::default(), heard: 0 },
            arbiter: None,
            access: Access::default(),
            sender: Sender::new(tuning),
            receiver: Receiver::new(&tuning),
            source: Source::new(node, ports(me.index()), tuning),
            sinks: (0..ports(node.index()))
                .map(|port| Sink::new(PortId::new(port), &tuning))
                .collect(),
            busy: PortSet64::EMPTY,
            rank: (0..node.index()).filter(|&other| other != me.index()).map(ports).sum(),
        }
    }

    /// Ends the session, and puts `next` in its place.
    pub fn reset(&mut self, next: Session, permits: &mut Vec<Permit>, counters: &mut Counters) {
        (self.session, self.access, self.arbiter) = (next, Access::default(), None);
        self.channel.outbox.clear();
        (self.channel.sent, self.channel.heard) = (0, 0);
        self.source.reset(&mut Outlets { sender: &mut self.sender, permits, counters });
        self.sender.reset(counters);
        self.receiver.reset();
        self.sinks.iter_mut().for_each(Sink::reset);
    }

    /// Takes a data frame.
    #[inline]
    pub fn handle_cells(
        &mut self,
        now: Instant,
        Data { first, stamp, cells }: Data,
        tuning: &Tuning,
        permits: &mut Vec<Permit>,
        counters: &mut Counters,
    ) -> Result<(), Violation> {
        let Self { receiver, sender, source, sinks, busy, .. } = self;
        let (mut out, until) = (Outlets { sender, permits, counters }, now + tuning.time_to_wait);
        receiver.handle_cells(first, stamp, cells, |port, record| {
            let sink = sinks.get_mut(port.index()).ok_or(Violation);
            busy.set(port, sink.is_ok());
            match record {
                Record::Frame(mode, frame) => sink?.handle_frame(mode, frame),
                // The peer is sending without reading the answers.
                Record::End(..) if out.sender.backlog() >= 2 * tuning.max_unsent - 1 => {
                    Err(Violation)
                }
                Record::End(mode, cells) => sink?.handle_end(mode, cells, until, out.sender),
                Record::Reserve(cells) => sink?.handle_reserve(cells),
                Record::Grant(cells, delay) => source.handle_grant(now, port, cells, delay),
                Record::Accept => source.handle_accept(port, &mut out),
                Record::Refuse => source.handle_refuse(port, out.counters),
            }
        })
    }
}
