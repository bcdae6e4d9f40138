//! All that a node keeps about one other.

use std::time::Duration;

use control::{Cells, Instant};

use super::config::{HELLOS, Tuning};
use super::outbox::Outbox;
use super::paths::Paths;
use super::receiver::Receiver;
use super::record::NOTICES;
use super::sender::Sender;
use super::wire::{Entry, NodeKey};
use super::{MAX_NODE_PORTS, Retransmission};
use crate::carrier::RemotePort;
use crate::crossbar::Mode;
use crate::transport::Sequence;
use crate::transport::session::Session;

/// Entries past this are dropped, as the network might have dropped them.
const MAX_ENTRY_BYTES: usize = 8192;

/// A stream's right to the uplink. Every cell is requested, and one that leaves speculatively
/// runs up a debt that its grant pays off. So speculation gains time and never bandwidth.
#[derive(Debug, Default)]
pub(super) struct Access {
    allowance: Cells,
    debt: Cells,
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
#[derive(Debug, Default)]
pub(super) struct Channel {
    pub entries: Vec<u8>,
    pub sent: Sequence,
    pub sent_at: Instant,
    /// When a hello last left by every path.
    pub greeted_at: Instant,
    /// The serial of the last frame that had entries.
    pub heard: Sequence,
}

impl Channel {
    #[inline]
    pub fn post(&mut self, entry: Entry) {
        if self.entries.len() + Entry::MAX_BYTES <= MAX_ENTRY_BYTES {
            entry.emit(&mut self.entries);
        }
    }
}

/// A node's own place has one too, whose channel leads to its own arbiter. So has a vacant place.
pub(super) struct Peer<F> {
    pub key: NodeKey,
    pub session: Session,
    /// When that last opened.
    pub opened_at: Instant,
    pub channel: Channel,
    /// Whose grants it follows.
    pub arbiter: NodeKey,
    /// That of the less patient of the two nodes.
    pub hello_period: Duration,
    pub paths: Paths,
    pub access: Access,
    pub outbox: Outbox<F>,
    pub sender: Sender,
    pub receiver: Receiver<F>,
    /// Its ports and its notices as it has last given them, and whether it has listed its ports in this session.
    pub ports: [RemotePort; MAX_NODE_PORTS],
    pub notices: [Vec<u8>; NOTICES],
    pub has_listed_ports: bool,
    /// Whether it has yet to be told this node's.
    pub lacks_ports: bool,
    pub lacks_notices: [bool; NOTICES],
}

impl<F: AsRef<[u8]>> Peer<F> {
    /// Without `has_streams` it takes hardly any memory.
    pub fn new(key: NodeKey, session: Session, has_streams: bool, tuning: &Tuning) -> Self {
        let tuning =
            Tuning { window: if has_streams { tuning.window } else { Cells::ZERO }, ..*tuning };
        Self {
            key,
            session,
            opened_at: Instant::default(),
            channel: Channel { entries: Vec::with_capacity(MAX_ENTRY_BYTES), ..Channel::default() },
            arbiter: NodeKey::default(),
            hello_period: tuning.dead_after / HELLOS,
            paths: Paths::default(),
            access: Access::default(),
            outbox: Outbox::new(tuning.window.0 as usize),
            sender: Sender::new(&tuning),
            receiver: Receiver::new(&tuning),
            ports: Default::default(),
            notices: std::array::from_fn(|_| {
                Vec::with_capacity(if has_streams { u16::MAX.into() } else { 0 })
            }),
            has_listed_ports: false,
            lacks_ports: true,
            lacks_notices: [true; _],
        }
    }

    /// Ends the session, and puts `next` in its place.
    pub fn reset(&mut self, next: Session, tuning: &Tuning) {
        (self.session, self.access, self.arbiter) = (next, Access::default(), NodeKey::default());
        (self.has_listed_ports, self.lacks_ports, self.lacks_notices) = (false, true, [true; _]);
        (self.channel.sent, self.channel.heard) = Default::default();
        self.channel.entries.clear();
        self.notices.iter_mut().for_each(Vec::clear);
        self.paths.reset();
        self.outbox.reset();
        self.sender.reset(tuning);
        self.receiver.reset();
    }

    /// The cells that could leave, if they were granted.
    #[inline]
    pub fn ready(&self, tuning: &Tuning) -> Cells {
        let has_path = self.paths.usable().next().is_some();
        Cells(if has_path { self.sender.ready(self.outbox.bytes(), tuning) as u32 } else { 0 })
    }

    /// The grants that it needs.
    #[inline]
    pub fn needed(&self, tuning: &Tuning) -> Cells {
        self.access.needed(self.ready(tuning))
    }

    /// How many cells may leave now, and by what right.
    #[inline]
    pub fn permitted(&self, tuning: &Tuning) -> Option<(Cells, Mode)> {
        self.access.permitted(self.ready(tuning), tuning).filter(|_| self.sender.is_clear())
    }

    /// The one path that its cells must keep to, if they must. Go-back-N cannot stand reordering.
    #[inline]
    pub fn only_path(&self, tuning: &Tuning) -> Option<usize> {
        (tuning.retransmission == Retransmission::GoBackN).then(|| self.paths.first())
    }
}
