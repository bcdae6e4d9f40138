//! The crossbar in shared memory, as one worker sees it. A frame crosses as a pointer: straight
//! into the egress queue if the same worker has both ports, or else through a ring.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{Lane, Lanes, Notice, PerPort, PortId, PortSet, Request};
use crossbeam::utils::CachePadded;
use dataplane::crossbar::{AdapterConfig, Credit, Crossbar, Egress, Train};
use dpdk::Mbuf;

use super::arbiter::ArbiterLink;
use super::layout::{Home, Layout};
use super::ring::{Inbox, Outbox, ring};

/// Worker to worker.
pub enum Mail {
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
    Credit(Credit),
}

/// The most mail on its way from one worker to another: what fits the one's egress queues, and a
/// credit for each speculative train in the other's.
pub fn max_mail(config: &AdapterConfig, workers: usize) -> usize {
    config.outputs.div_ceil(workers).max(1) * (config.egress_frames() + 2 * config.egress_trains())
}

struct Mailbox {
    inbox: Inbox<Mail>,
    /// Frames whose train has not arrived yet.
    frames: Vec<Mbuf>,
}

/// A set of ports that all workers read, and each writes for its own.
#[derive(Clone, Default)]
pub struct SharedPorts(Arc<CachePadded<AtomicU64>>);

impl SharedPorts {
    #[inline]
    pub fn get(&self) -> PortSet {
        PortSet::from_bits(self.0.load(Ordering::Relaxed))
    }

    /// For a set that has one writer.
    #[inline]
    pub fn replace(&self, ports: PortSet) {
        if self.get() != ports {
            self.0.store(ports.bits(), Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn set(&self, port: PortId, is_member: bool) {
        if self.get().contains(port) != is_member {
            self.0.fetch_xor(1 << port.index(), Ordering::Relaxed);
        }
    }
}

/// What any worker may need to know of another's ports.
#[derive(Clone, Default)]
pub struct Signals {
    pub stalled: SharedPorts,
    pressure: [SharedPorts; Lane::COUNT],
}

impl Signals {
    /// The inputs whose sender should wait with `lane`.
    #[inline]
    pub fn pressure(&self, lane: Lane) -> PortSet {
        self.pressure[lane.index()].get()
    }

    pub fn set_pressure(&self, input: PortId, lanes: Lanes) {
        Lane::ALL
            .into_iter()
            .for_each(|lane| self.pressure[lane.index()].set(input, lanes.contains(lane)));
    }
}

pub struct Wiring {
    pub signals: Signals,
    homes: PerPort<Home>,
    pub arbiter: ArbiterLink,
    /// This worker's outputs, by place.
    pub outputs: Vec<Egress<Mbuf>>,
    /// By worker. This one has none.
    outboxes: Vec<Option<Outbox<Mail>>>,
    mailboxes: Vec<Mailbox>,
}

impl Wiring {
    /// Joins every worker to every other. `links` has each one's way to the arbiter.
    pub fn mesh(layout: &Layout, links: Vec<ArbiterLink>) -> Vec<Self> {
        let Layout { adapters: config, homes, .. } = layout;
        let (workers, signals) = (links.len(), Signals::default());
        let unjoined = |(worker, arbiter)| {
            let ports =
                (0..config.outputs).map(PortId::new).filter(|&port| homes[port].worker() == worker);
            let outputs = ports.map(|port| Egress::new(port, config)).collect();
            Self {
                signals: signals.clone(),
                homes: homes.clone(),
                arbiter,
                outputs,
                outboxes: Vec::new(),
                mailboxes: Vec::new(),
            }
        };
        let mut mesh: Vec<_> = links.into_iter().enumerate().map(unjoined).collect();
        for from in 0..workers {
            for to in 0..workers {
                let outbox = (from != to).then(|| {
                    let (outbox, inbox) = ring(max_mail(config, workers));
                    let frames = Vec::with_capacity(config.egress_frames());
                    mesh[to].mailboxes.push(Mailbox { inbox, frames });
                    outbox
                });
                mesh[from].outboxes.push(outbox);
            }
        }
        mesh
    }

    /// Whether no other thread sends it mail or grants.
    #[inline]
    pub fn is_alone(&self) -> bool {
        self.mailboxes.is_empty() && matches!(self.arbiter, ArbiterLink::Inline(_))
    }

    #[inline]
    pub fn place(&self, port: PortId) -> usize {
        self.homes[port].place()
    }

    /// Queues the trains that other workers have sent, and hands their credits to `credit` with
    /// the input's place. Says whether there was any mail.
    #[inline]
    pub fn collect_mail(&mut self, mut credit: impl FnMut(usize, Credit)) -> bool {
        let mut was_busy = false;
        for Mailbox { inbox, frames } in &mut self.mailboxes {
            was_busy |= inbox.receive(|mail| match mail {
                Mail::Frame(frame) => frames.push(frame),
                Mail::Train(train) => {
                    self.outputs[self.homes[train.output].place()].accept(train, frames.drain(..))
                }
                Mail::Credit(lent) => credit(self.homes[lent.input].place(), lent),
            });
        }
        was_busy
    }

    /// Gives back the room that an output has freed. `credit` is as for `collect_mail`.
    #[inline]
    pub fn return_room(&mut self, place: usize, mut credit: impl FnMut(usize, Credit)) {
        let lend = |lent: Credit| {
            let home = self.homes[lent.input];
            match &mut self.outboxes[home.worker()] {
                Some(outbox) => outbox.send(Mail::Credit(lent)),
                None => credit(home.place(), lent),
            }
        };
        self.outputs[place].poll_room(lend, |notice| self.arbiter.tell(notice));
    }

    #[inline]
    pub fn flush(&mut self) {
        self.outboxes.iter_mut().flatten().for_each(Outbox::flush);
        self.arbiter.flush();
    }
}

impl Crossbar<Mbuf> for Wiring {
    #[inline]
    fn request(&mut self, request: Request) {
        self.arbiter.tell(Notice::Request(request));
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        let home = self.homes[train.output];
        match &mut self.outboxes[home.worker()] {
            None => self.outputs[home.place()].accept(train, frames),
            Some(outbox) => {
                frames.for_each(|frame| outbox.send(Mail::Frame(frame)));
                outbox.send(Mail::Train(train));
            }
        }
    }
}
