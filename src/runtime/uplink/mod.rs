//! The way to other switches, among threads: the first worker has it, and the others reach it by
//! rings.

mod cable;
pub mod fabric;
pub mod network;

use control::{Instant, PerPort, PortId, PortSet, Request};
use dataplane::bridge::Bridge;
use dataplane::carrier::routed::Router;
use dataplane::carrier::segment::Node;
use dataplane::crossbar::{AdapterConfig, Crossbar, Ingress, Permit, Train, WhenFull};
use dataplane::engine::Gateway;
use dpdk::{Mbuf, Poller};

use self::cable::Cable;
use self::fabric::LiveNode;
use self::network::LiveRouter;
use super::Report;
use super::layout::{Home, Layout};
use super::recorder::Books;
use super::ring::{Inbox, Outbox, ring};
use super::wiring::SharedPorts;
use crate::config::Config;

/// Worker to uplink.
pub enum Parcel {
    Request(Request),
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
}

/// The most that can be on the way between a switch's receive queues and its uplink.
#[derive(Clone, Copy, Default)]
pub struct Outbound {
    /// From one queue: in its adapter, again on their way from it, and speculated.
    pub frames: usize,
    pub parcels: usize,
    pub permits: usize,
}

impl Outbound {
    pub fn of(config: &Config, local: &AdapterConfig) -> Self {
        let (inputs, nodes) = (local.ports - local.guests, config.nodes.len());
        let (frames, permits) = if config.membership.is_some() {
            let remote = local.for_nodes(nodes);
            (
                2 * remote.ingress_frames() + remote.egress_frames(),
                Node::<Mbuf>::most_permits(nodes, inputs),
            )
        } else if config.posting.is_some() {
            (Gateway::<Mbuf>::most_outbound(local), inputs * Gateway::<Mbuf>::most_permits(local))
        } else {
            return Self::default();
        };
        // A frame brings a request and a train at most, and each permit a train.
        Self { frames, parcels: inputs * 3 * frames + permits + 1, permits: permits + 1 }
    }
}

/// The adapter that holds the frames of `input` for other switches, if there are any.
pub fn adapter(config: &Config, input: PortId, local: &AdapterConfig) -> Option<Ingress<Mbuf>> {
    match &config.membership {
        Some(member) => Some(member.fabric.adapter(member.me, input, WhenFull::Pause, local)),
        None => config.posting.as_ref().map(|_| Gateway::adapter(input, local)),
    }
}

/// What a switch is part of.
pub enum Beyond {
    Fabric(Box<LiveNode>),
    Network(Box<LiveRouter>),
}

impl Beyond {
    #[inline]
    fn cables(&mut self) -> &mut [Cable] {
        match self {
            Self::Fabric(fabric) => std::slice::from_mut(&mut fabric.cable),
            Self::Network(network) => &mut network.cables,
        }
    }
}

impl Crossbar<Mbuf> for Beyond {
    #[inline]
    fn request(&mut self, request: Request) {
        match self {
            Self::Fabric(fabric) => fabric.node.request(request),
            Self::Network(network) => network.gateway.request(request),
        }
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        match self {
            Self::Fabric(fabric) => fabric.node.cross(train, frames),
            Self::Network(network) => network.gateway.cross(train, frames),
        }
    }
}

/// What the uplink's worker has for each other worker.
struct Branch {
    parcels: Inbox<Parcel>,
    frames: Vec<Mbuf>,
    permits: Outbox<Permit>,
}

pub struct Uplink {
    beyond: Beyond,
    /// What the other switches' frames are counted under.
    port: PortId,
    homes: PerPort<Home>,
    /// By worker, from the second.
    branches: Vec<Branch>,
    unreachable: SharedPorts,
}

enum Way {
    Here(Box<Uplink>),
    Remote { parcels: Outbox<Parcel>, permits: Inbox<Permit> },
}

/// A worker's way to the other switches.
pub struct FarLink {
    way: Way,
    /// The nodes of a fabric that frames are dropped for.
    pub unreachable: SharedPorts,
}

impl FarLink {
    /// One for each worker.
    pub fn star(beyond: Beyond, most: Outbound, layout: &Layout, workers: usize) -> Vec<Self> {
        let unreachable = SharedPorts::default();
        let join = |_| {
            let ((parcels, inbox), (outbox, permits)) = (ring(most.parcels), ring(most.permits));
            let frames = Vec::with_capacity(most.frames);
            (Way::Remote { parcels, permits }, Branch { parcels: inbox, frames, permits: outbox })
        };
        let (ways, branches): (Vec<_>, _) = (1..workers).map(join).unzip();
        let uplink = Uplink {
            beyond,
            port: layout.uplink(),
            homes: layout.homes.clone(),
            branches,
            unreachable: unreachable.clone(),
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

    /// Adds the uplink's counters, if it is this worker's.
    pub fn report(&self, report: &mut Report) {
        let Way::Here(uplink) = &self.way else { return };
        let (account, leaving) = match &uplink.beyond {
            Beyond::Fabric(fabric) => {
                let counters = report.fabric.insert(fabric.node.counters());
                (counters.account, counters.frames_leaving)
            }
            Beyond::Network(network) => {
                let network = report.network.insert(network.report());
                (network.account(), network.leaving)
            }
        };
        report.ledger[uplink.port] += account;
        report.queued[uplink.port] += leaving;
        report.owned.insert(uplink.port);
        report.outputs[uplink.port].frames = leaving;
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

impl Crossbar<Mbuf> for FarLink {
    #[inline]
    fn request(&mut self, request: Request) {
        match &mut self.way {
            Way::Here(uplink) => uplink.beyond.request(request),
            Way::Remote { parcels, .. } => parcels.send(Parcel::Request(request)),
        }
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        match &mut self.way {
            Way::Here(uplink) => uplink.beyond.cross(train, frames),
            Way::Remote { parcels, .. } => {
                frames.for_each(|frame| parcels.send(Parcel::Frame(frame)));
                parcels.send(Parcel::Train(train));
            }
        }
    }
}

impl Uplink {
    pub fn cables(&mut self) -> &mut [Cable] {
        self.beyond.cables()
    }

    /// Has a cable send from its device's own address, or with `None` from the usual one.
    pub fn set_address(&mut self, cable: usize, address: Option<[u8; 6]>) {
        match &mut self.beyond {
            Beyond::Fabric(fabric) => fabric.node.set_address(address),
            Beyond::Network(network) => network.cables[cable].source = address,
        }
    }

    /// If the switch is in a network.
    pub fn router(&mut self) -> Option<&mut Router<Mbuf>> {
        match &mut self.beyond {
            Beyond::Fabric(_) => None,
            Beyond::Network(network) => Some(&mut network.gateway.router),
        }
    }

    pub fn close(&mut self) {
        match &mut self.beyond {
            Beyond::Fabric(fabric) => fabric.node.close(),
            Beyond::Network(network) => network.gateway.router.close(),
        }
    }

    /// Whether it holds no customer's frame.
    pub fn is_empty(&self) -> bool {
        match &self.beyond {
            Beyond::Fabric(fabric) => fabric.node.is_empty(),
            Beyond::Network(network) => network.is_empty(),
        }
    }

    /// Reads the cables and the other workers' rings, and puts the frames that have landed into the
    /// guests' VOQs. Says whether the rings had anything.
    #[inline]
    pub fn receive(
        &mut self,
        (poller, now): (&Poller, Instant),
        guests: (&mut [Ingress<Mbuf>], PortSet),
        bridge: &mut Bridge,
        books: &mut Books,
    ) -> bool {
        let was_busy = self.collect_parcels();
        match &mut self.beyond {
            Beyond::Fabric(fabric) => {
                fabric.receive(poller, now);
                fabric.unload((now, self.port), guests, bridge, books);
            }
            Beyond::Network(network) => {
                network.receive(poller, now);
                network.unload((now, self.port), guests, bridge, books);
            }
        }
        was_busy
    }

    #[inline]
    pub fn collect_parcels(&mut self) -> bool {
        let mut was_busy = false;
        for Branch { parcels, frames, .. } in &mut self.branches {
            was_busy |= parcels.receive(|parcel| match parcel {
                Parcel::Request(request) => self.beyond.request(request),
                Parcel::Frame(frame) => frames.push(frame),
                Parcel::Train(train) => self.beyond.cross(train, frames.drain(..)),
            });
        }
        was_busy
    }

    #[inline]
    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        match &mut self.beyond {
            Beyond::Fabric(fabric) => {
                fabric.node.poll_permits(now, permits);
                self.unreachable.replace(fabric.node.unreachable());
            }
            Beyond::Network(network) => network.gateway.poll_permits(permits),
        }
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
        let has_worked = match &mut self.beyond {
            Beyond::Fabric(fabric) => fabric.transmit(now),
            Beyond::Network(network) => network.transmit(now),
        };
        self.beyond.cables().iter_mut().for_each(|cable| cable.flush(poller));
        has_worked
    }
}
