//! The first worker's part of the way to other switches: the gateway, with a carrier of either kind.

use control::{Instant, PerPort, PortId, Request};
use dataplane::bridge::Bridge;
use dataplane::crossbar::{Crossbar, Permit, Train};
use dataplane::engine::RemoteInputs;
use dpdk::{Mbuf, Poller};

use super::fabric::LiveNode;
use super::network::{LiveLink, LiveRouter};
use crate::runtime::Report;
use crate::runtime::layout::{Layout, Owner};
use crate::runtime::ring::{Inbox, Outbox};
use crate::telemetry::Recorder;

/// From another worker.
pub(super) enum UplinkMessage {
    Request(Request),
    /// Belongs to the next train.
    Frame(Mbuf),
    Train(Train),
}

/// What a switch is part of.
pub enum Interconnect {
    Fabric(Box<LiveNode>),
    Network(Box<LiveRouter>),
}

/// Evaluates `$body` with the node or the router.
macro_rules! either {
    ($interconnect:expr, $live:ident => $body:expr) => {
        match $interconnect {
            Interconnect::Fabric($live) => $body,
            Interconnect::Network($live) => $body,
        }
    };
}

impl Crossbar<Mbuf> for Interconnect {
    #[inline]
    fn request(&mut self, request: Request) {
        either!(self, live => live.gateway.request(request));
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Mbuf>) {
        either!(self, live => live.gateway.cross(train, frames));
    }
}

/// What the gateway's worker has for each other worker.
pub(super) struct WorkerRings {
    pub messages: Inbox<UplinkMessage>,
    pub frames: Vec<Mbuf>,
    pub permits: Outbox<Permit>,
}

pub struct LiveGateway {
    pub(super) interconnect: Interconnect,
    /// What the other switches' frames are counted under.
    port: PortId,
    owners: PerPort<Owner>,
    /// By worker, from the second.
    workers: Vec<WorkerRings>,
}

impl LiveGateway {
    pub(super) fn new(
        interconnect: Interconnect,
        workers: Vec<WorkerRings>,
        layout: &Layout,
    ) -> Self {
        Self { interconnect, port: layout.uplink(), owners: layout.owners.clone(), workers }
    }

    /// Learns which port each receive queue belongs to.
    pub fn follow_layout(&mut self, layout: &Layout) {
        for port in layout.outputs() {
            for input in layout.queues[port] {
                either!(&mut self.interconnect, live => live.gateway.set_port(input, port));
            }
        }
    }

    pub(super) fn links(&mut self) -> &mut [LiveLink] {
        match &mut self.interconnect {
            Interconnect::Fabric(_) => &mut [],
            Interconnect::Network(network) => &mut network.links,
        }
    }

    /// While it is closed it takes nothing new from the other switches, so that it can empty.
    pub fn set_closed(&mut self, is_closed: bool) {
        either!(&mut self.interconnect, live => live.gateway.carrier.set_closed(is_closed));
    }

    /// Whether it holds no customer's frame.
    pub fn is_empty(&self) -> bool {
        match &self.interconnect {
            Interconnect::Fabric(fabric) => fabric.gateway.carrier.is_empty(),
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
    pub(super) fn receive(&mut self, poller: &Poller, remote: RemoteInputs<Recorder>) -> bool {
        self.collect_messages()
            | match &mut self.interconnect {
                Interconnect::Fabric(fabric) => fabric.receive(remote),
                Interconnect::Network(network) => network.receive(poller, remote),
            }
    }

    #[inline]
    pub(super) fn poll_permits(&mut self, permits: &mut Vec<Permit>) {
        either!(&mut self.interconnect, live => live.gateway.poll_permits(permits));
        permits.retain(|&permit| match self.owners[permit.input()].worker() {
            0 => true,
            worker => {
                self.workers[worker - 1].permits.send(permit);
                false
            }
        });
        self.workers.iter_mut().for_each(|rings| rings.permits.flush());
    }

    #[inline]
    pub(super) fn load(&mut self, now: Instant, bridge: &Bridge, recorder: &mut Recorder) {
        either!(&mut self.interconnect, live => live.gateway.load(now, self.port, bridge, recorder));
    }

    #[inline]
    pub(super) fn transmit(&mut self, poller: &Poller, now: Instant) -> bool {
        match &mut self.interconnect {
            Interconnect::Fabric(fabric) => fabric.transmit(now),
            Interconnect::Network(network) => network.transmit(poller, now),
        }
    }

    pub(super) fn report(&self, report: &mut Report) {
        let (account, leaving) = match &self.interconnect {
            Interconnect::Fabric(fabric) => {
                let counters = report.fabric.insert(fabric.gateway.carrier.counters());
                report.uplinks += counters.uplinks;
                (counters.transport.account(), counters.frames_leaving + fabric.gateway.queued())
            }
            Interconnect::Network(network) => {
                let network = report.network.insert(network.report());
                (network.account(), network.leaving)
            }
        };
        report.ledger[self.port] += account;
        report.queued[self.port] += leaving;
        report.owned.insert(self.port);
        report.outputs[self.port].frames = leaving;
    }
}
