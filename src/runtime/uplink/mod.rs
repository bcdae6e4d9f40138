//! The way to other switches, among threads: the first worker has it, and the others reach it by
//! rings.

mod cable;
pub mod fabric;
pub mod network;

use control::{Instant, PerPort, PortId, PortSet, Request};
use dataplane::carrier::routed::Router;
use dataplane::carrier::segment::Node;
use dataplane::crossbar::{AdapterConfig, Crossbar, Ingress, Permit, SharedPorts, Train, WhenFull};
use dataplane::engine::{self, Gateway, RemoteInputs};
use dpdk::{Mbuf, Poller};

use self::cable::Cable;
use self::fabric::LiveNode;
use self::network::LiveRouter;
use super::Report;
use super::layout::{Layout, Owner};
use super::ring::{Inbox, Outbox, ring};
use super::worker::Live;
use crate::config::Config;
use crate::telemetry::Recorder;

/// Worker to uplink.
pub enum UplinkMessage {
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
    pub messages: usize,
    pub permits: usize,
}

impl Outbound {
    pub fn of(config: &Config, local: &AdapterConfig) -> Self {
        let (inputs, nodes) = (local.ports - local.remote_inputs, config.nodes.len());
        let (frames, permits) = if config.membership.is_some() {
            let remote = local.for_nodes(nodes);
            let frames = 2 * remote.ingress_frames() + remote.egress_frames();
            (frames, Node::<Mbuf>::max_permits(nodes, inputs))
        } else if config.network_membership.is_some() {
            (Gateway::<Mbuf>::max_outbound(local), inputs * Gateway::<Mbuf>::max_permits(local))
        } else {
            return Self::default();
        };
        // A frame brings a request and a train at most, and each permit a train.
        Self { frames, messages: inputs * 3 * frames + permits + 1, permits: permits + 1 }
    }
}

/// The adapter that holds the frames of `input` for other switches, if there are any.
pub fn adapter(config: &Config, input: PortId, local: &AdapterConfig) -> Option<Ingress<Mbuf>> {
    match &config.membership {
        Some(member) => Some(member.fabric.adapter(member.me, input, WhenFull::Pause, local)),
        None => config.network_membership.as_ref().map(|_| Gateway::adapter(input, local)),
    }
}

/// What a switch is part of.
pub enum Interconnect {
    Fabric(Box<LiveNode>),
    Network(Box<LiveRouter>),
}

impl Crossbar<Mbuf> for Interconnect {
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
struct WorkerRings {
    messages: Inbox<UplinkMessage>,
    frames: Vec<Mbuf>,
    permits: Outbox<Permit>,
}

pub struct Uplink {
    interconnect: Interconnect,
    /// What the other switches' frames are counted under.
    port: PortId,
    owners: PerPort<Owner>,
    /// By worker, from the second.
    workers: Vec<WorkerRings>,
    unreachable: SharedPorts,
}

enum Access {
    Direct(Box<Uplink>),
    Remote { messages: Outbox<UplinkMessage>, permits: Inbox<Permit> },
}

/// A worker's way to the other switches.
pub struct UplinkHandle {
    access: Access,
    /// The nodes of a fabric that frames are dropped for.
    unreachable: SharedPorts,
}

impl UplinkHandle {
    /// One for each worker.
    pub fn star(interconnect: Interconnect, most: Outbound, layout: &Layout) -> Vec<Self> {
        let unreachable = SharedPorts::default();
        let join = |_| {
            let ((messages, inbox), (outbox, permits)) = (ring(most.messages), ring(most.permits));
            let frames = Vec::with_capacity(most.frames);
            (
                Access::Remote { messages, permits },
                WorkerRings { messages: inbox, frames, permits: outbox },
            )
        };
        let (accesses, workers): (Vec<_>, _) = (1..layout.workers).map(join).unzip();
        let uplink = Uplink {
            interconnect,
            port: layout.uplink(),
            owners: layout.owners.clone(),
            workers,
            unreachable: unreachable.clone(),
        };
        let accesses = std::iter::once(Access::Direct(Box::new(uplink))).chain(accesses);
        accesses.map(|access| Self { access, unreachable: unreachable.clone() }).collect()
    }

    /// If it is this worker's.
    #[inline]
    pub fn uplink(&mut self) -> Option<&mut Uplink> {
        match &mut self.access {
            Access::Direct(uplink) => Some(uplink),
            Access::Remote { .. } => None,
        }
    }

    /// Says whether all that it has for the uplink's worker is now in that worker's ring.
    pub fn flush_all(&mut self) -> bool {
        let Access::Remote { messages, .. } = &mut self.access else { return true };
        messages.flush();
        messages.is_empty()
    }

    /// Adds the uplink's counters, if it is this worker's.
    pub fn report(&self, report: &mut Report) {
        let Access::Direct(uplink) = &self.access else { return };
        let (account, leaving) = match &uplink.interconnect {
            Interconnect::Fabric(fabric) => {
                let counters = report.fabric.insert(fabric.node.counters());
                (counters.account, counters.frames_leaving)
            }
            Interconnect::Network(network) => {
                let network = report.network.insert(network.report());
                (network.account(), network.leaving)
            }
        };
        report.ledger[uplink.port] += account;
        report.queued[uplink.port] += leaving;
        report.owned.insert(uplink.port);
        report.outputs[uplink.port].frames = leaving;
    }
}

impl engine::Uplink<Live> for UplinkHandle {
    #[inline]
    fn unreachable(&self) -> PortSet {
        self.unreachable.get()
    }

    #[inline]
    fn receive(&mut self, poller: &mut &Poller, remote: RemoteInputs<Recorder>) -> bool {
        let Some(uplink) = self.uplink() else { return false };
        let was_busy = uplink.collect_messages();
        match &mut uplink.interconnect {
            Interconnect::Fabric(fabric) => fabric.receive(poller, remote),
            Interconnect::Network(network) => network.receive(poller, remote),
        }
        was_busy
    }

    #[inline]
    fn transmit(&mut self, poller: &mut &Poller, now: Instant) -> bool {
        let Some(uplink) = self.uplink() else { return false };
        let has_worked = match &mut uplink.interconnect {
            Interconnect::Fabric(fabric) => fabric.transmit(now),
            Interconnect::Network(network) => network.transmit(now),
        };
        uplink.cables().iter_mut().for_each(|cable| cable.flush(poller));
        has_worked
    }

    #[inline]
    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        match &mut self.access {
            Access::Direct(uplink) => uplink.poll_permits(now, permits),
            Access::Remote { permits: inbox, .. } => {
                _ = inbox.receive(|permit| permits.push(permit))
            }
        }
    }

    #[inline]
    fn flush(&mut self) {
        if let Access::Remote { messages, .. } = &mut self.access {
            messages.flush();
        }
    }
}

impl Crossbar<Mbuf> for UplinkHandle {
    #[inline]
    fn request(&mut self, request: Request) {
        match &mut self.access {
            Access::Direct(uplink) => uplink.interconnect.request(request),
            Access::Remote { messages, .. } => messages.send(UplinkMessage::Request(request)),
        }
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        match &mut self.access {
            Access::Direct(uplink) => uplink.interconnect.cross(train, frames),
            Access::Remote { messages, .. } => {
                frames.for_each(|frame| messages.send(UplinkMessage::Frame(frame)));
                messages.send(UplinkMessage::Train(train));
            }
        }
    }
}

impl Uplink {
    #[inline]
    pub fn cables(&mut self) -> &mut [Cable] {
        match &mut self.interconnect {
            Interconnect::Fabric(fabric) => std::slice::from_mut(&mut fabric.cable),
            Interconnect::Network(network) => &mut network.cables,
        }
    }

    /// Has a cable send from its device's own address, or with `None` from the usual one.
    pub fn set_address(&mut self, cable: usize, address: Option<[u8; 6]>) {
        match &mut self.interconnect {
            Interconnect::Fabric(fabric) => fabric.node.set_address(address),
            Interconnect::Network(network) => network.cables[cable].source = address,
        }
    }

    /// If the switch is in a network.
    pub fn router(&mut self) -> Option<&mut Router<Mbuf>> {
        match &mut self.interconnect {
            Interconnect::Fabric(_) => None,
            Interconnect::Network(network) => Some(&mut network.gateway.router),
        }
    }

    pub fn close(&mut self) {
        match &mut self.interconnect {
            Interconnect::Fabric(fabric) => fabric.node.close(),
            Interconnect::Network(network) => network.gateway.router.close(),
        }
    }

    /// Whether it holds no customer's frame.
    pub fn is_empty(&self) -> bool {
        match &self.interconnect {
            Interconnect::Fabric(fabric) => fabric.node.is_empty(),
            Interconnect::Network(network) => network.is_empty(),
        }
    }

    /// Takes the requests and trains of the other workers, and says whether there were any.
    #[inline]
    pub fn collect_messages(&mut self) -> bool {
        let mut was_busy = false;
        for WorkerRings { messages, frames, .. } in &mut self.workers {
            was_busy |= messages.receive(|message| match message {
                UplinkMessage::Request(request) => self.interconnect.request(request),
                UplinkMessage::Frame(frame) => frames.push(frame),
                UplinkMessage::Train(train) => self.interconnect.cross(train, frames.drain(..)),
            });
        }
        was_busy
    }

    #[inline]
    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        match &mut self.interconnect {
            Interconnect::Fabric(fabric) => {
                fabric.node.poll_permits(now, permits);
                self.unreachable.replace(fabric.node.unreachable().resized());
            }
            Interconnect::Network(network) => network.gateway.poll_permits(permits),
        }
        permits.retain(|&permit| match self.owners[permit.input()].worker() {
            0 => true,
            worker => {
                self.workers[worker - 1].permits.send(permit);
                false
            }
        });
        self.workers.iter_mut().for_each(|rings| rings.permits.flush());
    }
}
