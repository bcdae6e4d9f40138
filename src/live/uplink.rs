//! The fabric among threads: the first worker has the uplink, and the others reach it by rings.

use std::collections::VecDeque;
use std::sync::Arc;

use control::{Instant, PerPort, PortId, PortSet, Request};
use crossbeam_queue::ArrayQueue;
use dataplane::bridge::{Bridge, Origin};
use dataplane::fabric::{Counters, FabricConfig, Node, Permit, wire};
use dataplane::{AdapterConfig, BURST, Crossbar, DropReason, Ingress, Train};
use dpdk::{Mbuf, Poller, Pool};

use super::books::Books;
use super::layout::{Home, Layout};
use super::port::{Receiver, Transmitter};
use super::ring::{Inbox, Outbox, ring};
use super::tap::Event;
use super::wiring::SharedPorts;
use crate::config::Membership;

/// Frames that wait for the uplink's device. Data stops at half, and leaves the rest to control.
pub const UPLINK_QUEUE: usize = 512;

/// The name and terms of a node that disagrees, padded with zeroes.
pub type Dissent = [u8; wire::LEAST_MTU];

/// Worker to uplink.
pub enum Parcel {
    Request(Request),
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
}

/// The most frames that one port has for other nodes, in its adapter and again on their way from
/// it, and speculated.
pub fn most_outbound(fabric: &FabricConfig, local: &AdapterConfig) -> usize {
    let remote = local.for_nodes(fabric.nodes.len());
    2 * remote.ingress_frames() + remote.egress_frames()
}

/// A frame brings a request and a train at most, and each grant a train.
pub fn most_parcels(fabric: &FabricConfig, local: &AdapterConfig) -> usize {
    (local.ports - local.guests) * (3 * most_outbound(fabric, local) + fabric.nodes.len()) + 1
}

/// What the uplink's worker has for each other worker.
struct Branch {
    parcels: Inbox<Parcel>,
    frames: Vec<Mbuf>,
    permits: Outbox<Permit>,
}

pub struct Uplink {
    node: Node<Mbuf>,
    /// What the other nodes' frames are counted under.
    port: PortId,
    pub receiver: Option<Receiver>,
    pub transmitter: Option<Transmitter>,
    /// For the fabric's own frames, which nobody reads.
    scrap: Books,
    pool: Pool,
    burst: Vec<Mbuf>,
    queue: VecDeque<Mbuf>,
    homes: PerPort<Home>,
    /// By worker, from the second.
    branches: Vec<Branch>,
    unreachable: SharedPorts,
    dissents: Arc<ArrayQueue<Dissent>>,
}

enum Way {
    Here(Box<Uplink>),
    Remote { parcels: Outbox<Parcel>, permits: Inbox<Permit> },
}

/// A worker's way to the other nodes.
pub struct FabricLink {
    way: Way,
    pub unreachable: SharedPorts,
}

impl FabricLink {
    /// One for each worker. The uplink has no device until one is plugged in.
    pub fn star(
        member: &Membership,
        layout: &Layout,
        workers: usize,
        pool: Pool,
        dissents: Arc<ArrayQueue<Dissent>>,
    ) -> Vec<Self> {
        let (Membership { fabric, me, .. }, Layout { adapters: local, homes, .. }) =
            (member, layout);
        let unreachable = SharedPorts::default();
        let join = |_| {
            let (parcels, inbox) = ring(most_parcels(fabric, local));
            let (outbox, permits) = ring(
                Node::<Mbuf>::most_permits(fabric.nodes.len(), local.ports - local.guests) + 1,
            );
            let frames = Vec::with_capacity(most_outbound(fabric, local));
            (Way::Remote { parcels, permits }, Branch { parcels: inbox, frames, permits: outbox })
        };
        let (ways, branches): (Vec<_>, _) = (1..workers).map(join).unzip();
        let uplink = Uplink {
            node: Node::new(fabric, *me, Instant::default(), fastrand::u64(..)),
            port: layout.uplink(),
            receiver: None,
            transmitter: None,
            scrap: Books::default(),
            pool,
            burst: Vec::with_capacity(BURST),
            queue: VecDeque::with_capacity(UPLINK_QUEUE),
            homes: homes.clone(),
            branches,
            unreachable: unreachable.clone(),
            dissents,
        };
        let ways = std::iter::once(Way::Here(Box::new(uplink))).chain(ways);
        ways.map(|way| Self { way, unreachable: unreachable.clone() }).collect()
    }

    /// If it is this worker's.
    #[inline]
    pub fn uplink(&mut self) -> Option<&mut Uplink> {
        match &mut self.way {
            Way::Here(uplink) => Some(uplink),
            Way::Remote { .. } => None,
        }
    }

    /// If the uplink is this worker's.
    pub fn counters(&self) -> Option<Counters> {
        match &self.way {
            Way::Here(uplink) => Some(uplink.node.counters()),
            Way::Remote { .. } => None,
        }
    }

    /// Fills the empty `permits` with those for this worker's ports.
    #[inline]
    pub fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        match &mut self.way {
            Way::Here(uplink) => uplink.poll_permits(now, permits),
            Way::Remote { permits: inbox, .. } => _ = inbox.receive(|permit| permits.push(permit)),
        }
    }

    #[inline]
    pub fn flush(&mut self) {
        if let Way::Remote { parcels, .. } = &mut self.way {
            parcels.flush();
        }
    }
}

impl Crossbar<Mbuf> for FabricLink {
    #[inline]
    fn request(&mut self, request: Request) {
        match &mut self.way {
            Way::Here(uplink) => uplink.node.request(request),
            Way::Remote { parcels, .. } => parcels.send(Parcel::Request(request)),
        }
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        match &mut self.way {
            Way::Here(uplink) => uplink.node.cross(train, frames),
            Way::Remote { parcels, .. } => {
                frames.for_each(|frame| parcels.send(Parcel::Frame(frame)));
                parcels.send(Parcel::Train(train));
            }
        }
    }
}

impl Uplink {
    pub fn close(&mut self) {
        self.node.close();
    }

    /// Whether it holds no customer's frame.
    pub fn is_empty(&self) -> bool {
        self.node.is_empty()
    }

    /// Reads the uplink and the other workers' rings, and says whether those had anything.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, now: Instant) -> bool {
        let was_busy = self.collect_parcels();
        let Some(receiver) = &mut self.receiver else { return was_busy };
        for _ in 0..Node::<Mbuf>::MOST_ARRIVALS / BURST {
            // What cannot be made a frame is not the fabric's, and is in no ledger.
            receiver.receive(poller, &mut self.burst, |_, _, _| {});
            let received = self.burst.len();
            for frame in self.burst.drain(..) {
                if let Some(text) = self.node.handle_frame(now, frame.as_ref()) {
                    _ = self
                        .dissents
                        .push(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
                }
            }
            if received < BURST {
                break;
            }
        }
        was_busy
    }

    #[inline]
    pub fn collect_parcels(&mut self) -> bool {
        let mut was_busy = false;
        for Branch { parcels, frames, .. } in &mut self.branches {
            was_busy |= parcels.receive(|parcel| match parcel {
                Parcel::Request(request) => self.node.request(request),
                Parcel::Frame(frame) => frames.push(frame),
                Parcel::Train(train) => self.node.cross(train, frames.drain(..)),
            });
        }
        was_busy
    }

    /// Puts the frames that have landed into the guests' VOQs.
    #[inline]
    pub fn unload(
        &mut self,
        now: Instant,
        guests: &mut [Ingress<Mbuf>],
        stalled: PortSet,
        bridge: &mut Bridge,
        books: &mut Books,
    ) {
        self.node.unload(now, guests, stalled, |node, bytes, guest| {
            books.witness(self.port, Event::Received, bytes);
            match self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes)) {
                Some(frame) => {
                    frame.set_stamp(now.as_nanos());
                    bridge.forward(now, frame, Origin::Node(node), guest, books);
                }
                // Buffers are as long as the longest frame of any port here.
                None => books.reject(self.port, DropReason::OutputMtu, bytes.len(), bytes),
            }
        });
    }

    #[inline]
    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        self.node.poll_permits(now, permits);
        self.unreachable.replace(self.node.unreachable());
        permits.retain(|&permit| match self.homes[permit.input()].worker() {
            0 => true,
            worker => {
                self.branches[worker - 1].permits.send(permit);
                false
            }
        });
        self.branches.iter_mut().for_each(|branch| branch.permits.flush());
    }

    /// Says whether more than hellos have come or gone in this pass.
    #[inline]
    pub fn transmit(&mut self, poller: &Poller, now: Instant) -> bool {
        let room = (UPLINK_QUEUE / 2).saturating_sub(self.queue.len());
        self.node.poll_transmit(now, room, |bytes| {
            if self.queue.len() < UPLINK_QUEUE {
                self.queue
                    .extend(self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes)));
            }
        });
        if let Some(transmitter) = self.transmitter.as_mut().filter(|_| !self.queue.is_empty()) {
            transmitter.transmit(poller, self.port, &mut self.queue, now, &mut self.scrap);
        }
        self.node.take_activity()
    }
}
