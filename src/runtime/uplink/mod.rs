//! The way to other switches, among threads: the first worker has the gateway, and the others reach
//! it by rings.

mod cable;
pub mod fabric;
mod gateway;
pub mod network;

use control::{Instant, MAX_PORTS, Request};
use dataplane::bridge::Bridge;
use dataplane::carrier::routed::Router;
use dataplane::carrier::segment::Node;
use dataplane::crossbar::{AdapterConfig, Crossbar, Permit, Train};
use dataplane::engine::{self, Gateway, Plan, RemoteInputs};
use dpdk::{Mbuf, Poller};

use self::cable::Cable;
use self::fabric::LiveUplink;
pub use self::gateway::{Interconnect, LiveGateway};
use self::gateway::{UplinkMessage, WorkerRings};
use super::Report;
use super::layout::Layout;
use super::ring::{Inbox, Outbox, ring};
use super::worker::Live;
use crate::config::Config;
use crate::telemetry::Recorder;

/// The most that can be on the way between a switch's receive queues and its gateway.
#[derive(Clone, Copy, Default)]
pub struct Outbound {
    /// From one queue: in its adapter, and speculated.
    pub frames: usize,
    messages: usize,
    pub permits: usize,
}

impl Outbound {
    pub fn of(config: &Config, local: &AdapterConfig) -> Self {
        if config.is_alone() {
            return Self::default();
        }
        let (inputs, remote) = (
            local.ports - local.remote_inputs,
            local.for_remote_ports(config.remote_ports().clamp(1, MAX_PORTS)),
        );
        let frames = remote.ingress_frames() + remote.egress_frames();
        let permits = inputs * Gateway::<Mbuf, Router<Mbuf>>::MAX_PERMITS + 1;
        // A frame brings a request and a train at most, and each permit a train.
        Self { frames, messages: inputs * 3 * frames + permits, permits }
    }

    /// What one worker's ring to the gateway takes when it is full.
    pub fn ring_bytes(self) -> usize {
        self.messages * size_of::<UplinkMessage>()
    }
}

enum Access {
    Direct(Box<LiveGateway>),
    Remote { messages: Outbox<UplinkMessage>, permits: Inbox<Permit> },
}

/// A worker's way to the other switches.
pub struct UplinkHandle {
    access: Access,
    /// Those of a fabric's uplinks that this worker turns.
    uplinks: Vec<LiveUplink>,
}

impl UplinkHandle {
    /// One for each worker.
    pub fn star(
        interconnect: Interconnect,
        mut uplinks: Vec<LiveUplink>,
        most: Outbound,
        layout: &Layout,
    ) -> Vec<Self> {
        let join = |_| {
            let ((messages, inbox), (outbox, permits)) = (ring(most.messages), ring(most.permits));
            let frames = Vec::with_capacity(most.frames);
            (
                Access::Remote { messages, permits },
                WorkerRings { messages: inbox, frames, permits: outbox },
            )
        };
        let (accesses, workers): (Vec<_>, _) = (1..layout.workers).map(join).unzip();
        let direct = Access::Direct(Box::new(LiveGateway::new(interconnect, workers, layout)));
        let handle = |(worker, access)| {
            let own =
                uplinks.extract_if(.., |uplink| layout.worker_of_cable(uplink.index) == worker);
            Self { access, uplinks: own.collect() }
        };
        std::iter::once(direct).chain(accesses).enumerate().map(handle).collect()
    }

    /// If it is this worker's.
    #[inline]
    pub fn gateway(&mut self) -> Option<&mut LiveGateway> {
        match &mut self.access {
            Access::Direct(gateway) => Some(gateway),
            Access::Remote { .. } => None,
        }
    }

    /// If the switch is in a fabric, and this worker has the gateway.
    pub fn node(&mut self) -> Option<&mut Node<Recorder>> {
        match &mut self.gateway()?.interconnect {
            Interconnect::Fabric(fabric) => Some(&mut fabric.gateway.carrier),
            Interconnect::Network(_) => None,
        }
    }

    /// The same for a network.
    pub fn router(&mut self) -> Option<&mut Router<Mbuf>> {
        match &mut self.gateway()?.interconnect {
            Interconnect::Fabric(_) => None,
            Interconnect::Network(network) => Some(&mut network.gateway.carrier),
        }
    }

    /// The uplinks or the links that this worker turns, each with its number.
    pub fn cables(&mut self) -> impl Iterator<Item = (usize, &mut Cable)> {
        let links = match &mut self.access {
            Access::Direct(gateway) => gateway.links(),
            Access::Remote { .. } => &mut [],
        };
        let uplinks = self.uplinks.iter_mut().map(|uplink| (uplink.index, &mut uplink.cable));
        uplinks.chain(links.iter_mut().map(|link| &mut link.cable).enumerate())
    }

    /// Has a cable send from its device's own address, or with `None` from the usual one.
    pub fn set_address(&mut self, cable: usize, address: Option<[u8; 6]>) {
        self.uplinks
            .iter_mut()
            .filter(|it| it.index == cable)
            .for_each(|it| it.uplink.set_address(address));
        if let Some(link) = self.gateway().and_then(|gateway| gateway.links().get_mut(cable)) {
            link.cable.source = address;
        }
    }

    /// Takes the nodes and the key that `config` has now.
    pub fn reconfigure(&mut self, now: Instant, config: &Config) {
        if let Some(member) = &config.membership {
            self.uplinks.iter_mut().for_each(|it| it.uplink.reconfigure(now, &member.fabric));
            self.node().into_iter().for_each(|node| node.reconfigure(&member.fabric));
        } else if let (
            Some(key),
            Some(LiveGateway { interconnect: Interconnect::Network(network), .. }),
        ) = (config.key(), self.gateway())
        {
            network.change_key(now, key);
        }
    }

    /// Says whether all that it has for the gateway's worker is now in that worker's ring.
    pub fn flush_all(&mut self) -> bool {
        let Access::Remote { messages, .. } = &mut self.access else { return true };
        messages.flush();
        messages.is_empty()
    }

    /// Adds the counters of what this worker has.
    pub fn report(&self, report: &mut Report) {
        self.uplinks.iter().for_each(|it| report.uplinks += it.uplink.counters);
        if let Access::Direct(gateway) = &self.access {
            gateway.report(report);
        }
    }
}

impl engine::Uplink<Live> for UplinkHandle {
    fn follow(&mut self, plan: &Plan) {
        if let Some(LiveGateway { interconnect: Interconnect::Fabric(fabric), .. }) = self.gateway()
        {
            fabric.gateway.follow(&plan.policy);
            fabric.gateway.carrier.set_ports(|port| plan.policy.announced_vlan(port));
        }
    }

    #[inline]
    fn receive(&mut self, poller: &mut &Poller, remote: RemoteInputs<Recorder>) -> bool {
        let has_read =
            self.uplinks.iter_mut().fold(false, |any, it| it.receive(poller, remote.now) | any);
        self.gateway().is_some_and(|gateway| gateway.receive(poller, remote)) | has_read
    }

    #[inline]
    fn poll_permits(&mut self, _: Instant, permits: &mut Vec<Permit>) {
        match &mut self.access {
            Access::Direct(gateway) => gateway.poll_permits(permits),
            Access::Remote { permits: inbox, .. } => {
                _ = inbox.receive(|permit| permits.push(permit))
            }
        }
    }

    #[inline]
    fn flush(&mut self, now: Instant, bridge: &Bridge, recorder: &mut Recorder) {
        match &mut self.access {
            Access::Direct(gateway) => gateway.load(now, bridge, recorder),
            Access::Remote { messages, .. } => messages.flush(),
        }
    }

    #[inline]
    fn transmit(&mut self, poller: &mut &Poller, now: Instant) -> bool {
        let has_worked = self.gateway().is_some_and(|gateway| gateway.transmit(poller, now));
        self.uplinks.iter_mut().fold(has_worked, |any, it| it.transmit(poller, now) | any)
    }
}

impl Crossbar<Mbuf> for UplinkHandle {
    #[inline]
    fn request(&mut self, request: Request) {
        match &mut self.access {
            Access::Direct(gateway) => gateway.interconnect.request(request),
            Access::Remote { messages, .. } => messages.send(UplinkMessage::Request(request)),
        }
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        match &mut self.access {
            Access::Direct(gateway) => gateway.interconnect.cross(train, frames),
            Access::Remote { messages, .. } => {
                frames.for_each(|frame| messages.send(UplinkMessage::Frame(frame)));
                messages.send(UplinkMessage::Train(train));
            }
        }
    }
}
