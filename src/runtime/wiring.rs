//! The crossbar in shared memory, as one worker sees it. A frame crosses as a pointer: straight
//! into the egress queue if the same worker has both ports, or else through a ring.

use control::{Grant, Notice, PerPort, PortId, Request};
use dataplane::crossbar::{AdapterConfig, Credit, Crossbar, Egress, Train};
use dataplane::engine::Wiring;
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

pub struct Mesh {
    homes: PerPort<Home>,
    arbiter: ArbiterLink,
    /// This worker's outputs, by place.
    pub outputs: Vec<Egress<Mbuf>>,
    /// By worker. This one has none.
    outboxes: Vec<Option<Outbox<Mail>>>,
    mailboxes: Vec<Mailbox>,
}

impl Mesh {
    /// Joins every worker to every other. `links` has each one's way to the arbiter.
    pub fn join(layout: &Layout, links: Vec<ArbiterLink>) -> Vec<Self> {
        let Layout { adapters: config, homes, .. } = layout;
        let workers = links.len();
        let unjoined = |(worker, arbiter)| {
            let ports =
                (0..config.outputs).map(PortId::new).filter(|&port| homes[port].worker() == worker);
            let outputs = ports.map(|port| Egress::new(port, config)).collect();
            Self {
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
}

impl Wiring<Mbuf> for Mesh {
    #[inline]
    fn outputs(&self) -> &[Egress<Mbuf>] {
        &self.outputs
    }

    #[inline]
    fn outputs_mut(&mut self) -> &mut [Egress<Mbuf>] {
        &mut self.outputs
    }

    #[inline]
    fn poll_grants(&mut self, into: &mut Vec<Grant>) -> bool {
        self.arbiter.poll_grants(into)
    }

    #[inline]
    fn is_alone(&self) -> bool {
        self.mailboxes.is_empty() && matches!(self.arbiter, ArbiterLink::Inline(_))
    }

    #[inline]
    fn place(&self, port: PortId) -> usize {
        self.homes[port].place()
    }

    #[inline]
    fn collect_mail(&mut self, mut credit: impl FnMut(usize, Credit)) -> bool {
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

    #[inline]
    fn return_room(&mut self, place: usize, mut credit: impl FnMut(usize, Credit)) {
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
    fn flush(&mut self) {
        self.outboxes.iter_mut().flatten().for_each(Outbox::flush);
        self.arbiter.flush();
    }
}

impl Crossbar<Mbuf> for Mesh {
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
