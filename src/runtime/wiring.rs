//! The crossbar in shared memory, as one worker sees it. A frame crosses as a pointer: straight
//! into the egress queue if the same worker has both ports, or else through a ring.

use control::{Grant, Notice, PerPort, PortId, Request};
use dataplane::crossbar::{AdapterConfig, Credit, Crossbar, Egress, Train};
use dataplane::engine::Wiring;
use dpdk::Mbuf;

use super::arbiter::ArbiterLink;
use super::layout::{Layout, Owner};
use super::ring::{Inbox, Outbox, ring};

/// Worker to worker.
pub enum Message {
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
    Credit(Credit),
}

/// The most messages on their way from one worker to another: what fits the one's egress queues, and a
/// credit for each speculative train in the other's.
pub fn max_messages(config: &AdapterConfig, workers: usize) -> usize {
    config.outputs.div_ceil(workers).max(1) * (config.egress_frames() + 2 * config.egress_trains())
}

struct Incoming {
    inbox: Inbox<Message>,
    /// Frames whose train has not arrived yet.
    frames: Vec<Mbuf>,
}

pub struct Mesh {
    owners: PerPort<Owner>,
    arbiter: ArbiterLink,
    /// This worker's outputs, by place.
    pub outputs: Vec<Egress<Mbuf>>,
    /// By worker. This one has none.
    outboxes: Vec<Option<Outbox<Message>>>,
    incoming: Vec<Incoming>,
}

impl Mesh {
    /// Joins every worker to every other. `links` has each one's way to the arbiter.
    pub fn join(layout: &Layout, links: Vec<ArbiterLink>) -> Vec<Self> {
        let Layout { adapters: config, owners, .. } = layout;
        let workers = links.len();
        let unjoined = |(worker, arbiter)| {
            let ports = (0..config.outputs)
                .map(PortId::new)
                .filter(|&port| owners[port].worker() == worker);
            let outputs = ports.map(|port| Egress::new(port, config)).collect();
            let (outboxes, incoming) = Default::default();
            Self { owners: owners.clone(), arbiter, outputs, outboxes, incoming }
        };
        let mut mesh: Vec<_> = links.into_iter().enumerate().map(unjoined).collect();
        for from in 0..workers {
            for to in 0..workers {
                let outbox = (from != to).then(|| {
                    let (outbox, inbox) = ring(max_messages(config, workers));
                    let frames = Vec::with_capacity(config.egress_frames());
                    mesh[to].incoming.push(Incoming { inbox, frames });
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
        self.incoming.is_empty() && matches!(self.arbiter, ArbiterLink::Inline(_))
    }

    #[inline]
    fn place(&self, port: PortId) -> usize {
        self.owners[port].place()
    }

    #[inline]
    fn receive_messages(&mut self, mut credit: impl FnMut(usize, Credit)) -> bool {
        let mut was_busy = false;
        for Incoming { inbox, frames } in &mut self.incoming {
            was_busy |= inbox.receive(|message| match message {
                Message::Frame(frame) => frames.push(frame),
                Message::Train(train) => {
                    self.outputs[self.owners[train.output].place()].accept(train, frames.drain(..))
                }
                Message::Credit(lent) => credit(self.owners[lent.input].place(), lent),
            });
        }
        was_busy
    }

    #[inline]
    fn return_room(&mut self, place: usize, mut credit: impl FnMut(usize, Credit)) {
        let lend = |lent: Credit| {
            let owner = self.owners[lent.input];
            match &mut self.outboxes[owner.worker()] {
                Some(outbox) => outbox.send(Message::Credit(lent)),
                None => credit(owner.place(), lent),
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
        let owner = self.owners[train.output];
        match &mut self.outboxes[owner.worker()] {
            None => self.outputs[owner.place()].accept(train, frames),
            Some(outbox) => {
                frames.for_each(|frame| outbox.send(Message::Frame(frame)));
                outbox.send(Message::Train(train));
            }
        }
    }
}
