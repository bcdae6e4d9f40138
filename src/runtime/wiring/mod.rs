//! The crossbar in shared memory, as one worker sees it. A frame crosses as a pointer, straight
//! into the egress queue if the same worker has both ports. Otherwise it goes [`direct`] to the
//! device while that keeps up, or else through a ring to the worker that has the egress queue.

mod direct;

use control::{Grant, Notice, PerPort, PortId, PortSet, Request};
use dataplane::crossbar::{AdapterConfig, Credit, Crossbar, Egress, Train};
use dataplane::engine::Wiring;
use dpdk::Mbuf;

use self::direct::RemoteOutputs;
use super::arbiter::ArbiterLink;
use super::layout::{Layout, Owner};
use super::ring::{Inbox, Outbox, ring};

/// Worker to worker.
pub enum Message {
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
    Credit(Credit),
    /// So many of the trains that came by the ring have left this output.
    Departed(PortId, u32),
}

/// The most messages on their way from one worker to another: what fits the one's egress queues, and a
/// credit and a note for each train in the other's.
pub fn max_messages(config: &AdapterConfig, workers: usize) -> usize {
    config.outputs.div_ceil(workers).max(1) * (config.egress_frames() + 3 * config.egress_trains())
}

struct Incoming {
    worker: usize,
    /// By output, the trains that have come and whose sender has not been told that they have left.
    accepted: PerPort<u32>,
    inbox: Inbox<Message>,
    /// Frames whose train has not arrived yet.
    frames: Vec<Mbuf>,
}

pub struct Mesh {
    worker: usize,
    owners: PerPort<Owner>,
    arbiter: ArbiterLink,
    /// This worker's outputs, by place.
    pub outputs: Vec<Egress<Mbuf>>,
    /// The places of those that have been given a train.
    filled: PortSet,
    pub remote: RemoteOutputs,
    /// Credit that this worker has freed for its own inputs.
    credits: Vec<Credit>,
    /// By worker. This one has none.
    outboxes: Vec<Option<Outbox<Message>>>,
    incoming: Vec<Incoming>,
}

impl Mesh {
    /// Joins every worker to every other. `links` has each one's way to the arbiter.
    pub fn join(layout: &Layout, links: Vec<ArbiterLink>) -> Vec<Self> {
        let Layout { adapters: config, owners, .. } = layout;
        let workers = links.len();
        let unjoined = |(worker, arbiter)| Self {
            worker,
            owners: owners.clone(),
            arbiter,
            outputs: Vec::with_capacity(config.outputs),
            filled: PortSet::EMPTY,
            remote: RemoteOutputs::default(),
            credits: Vec::with_capacity(if workers > 1 { max_messages(config, 1) } else { 0 }),
            outboxes: Vec::new(),
            incoming: Vec::new(),
        };
        let mut mesh: Vec<_> = links.into_iter().enumerate().map(unjoined).collect();
        for from in 0..workers {
            for to in 0..workers {
                let outbox = (from != to).then(|| {
                    let (outbox, inbox) = ring(max_messages(config, workers));
                    let frames = Vec::with_capacity(config.egress_frames());
                    mesh[to].incoming.push(Incoming {
                        worker: from,
                        accepted: PerPort::default(),
                        inbox,
                        frames,
                    });
                    outbox
                });
                mesh[from].outboxes.push(outbox);
            }
        }
        mesh
    }

    /// Whether every message that it has for another worker is in that worker's ring.
    pub fn is_flushed(&self) -> bool {
        self.outboxes.iter().flatten().all(Outbox::is_empty)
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
    fn take_filled(&mut self) -> PortSet {
        std::mem::take(&mut self.filled)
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
        self.credits.drain(..).for_each(|lent| credit(self.owners[lent.input].place(), lent));
        for Incoming { accepted, inbox, frames, .. } in &mut self.incoming {
            was_busy |= inbox.receive(|message| match message {
                Message::Frame(frame) => frames.push(frame),
                Message::Train(train) => {
                    let place = self.owners[train.output].place();
                    self.outputs[place].accept(train, frames.drain(..));
                    self.filled.insert(PortId::new(place));
                    accepted[train.output] += 1;
                }
                Message::Departed(output, trains) => self.remote.note_departed(output, trains),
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
        if !self.incoming.is_empty() && self.outputs[place].is_idle() {
            let output = self.outputs[place].port();
            for Incoming { worker, accepted, .. } in
                self.incoming.iter_mut().filter(|it| it.accepted[output] > 0)
            {
                let departed = Message::Departed(output, std::mem::take(&mut accepted[output]));
                self.outboxes[*worker].as_mut().expect("it is another worker").send(departed);
            }
        }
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
        if owner.worker() == self.worker {
            self.outputs[owner.place()].accept(train, frames);
            self.filled.insert(PortId::new(owner.place()));
        } else {
            self.remote.stage(train, frames);
        }
    }
}
