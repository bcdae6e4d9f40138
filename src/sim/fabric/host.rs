//! One node's switch, turned as a worker turns it, with the arbiter inline.

use std::collections::VecDeque;
use std::sync::Arc;

use control::{Arbiter, Grant, Instant, Lanes, PortId, PortSet, Request};
use dataplane::bridge::{Bridge, Memory, Origin, Policy, PortRules, Tagging};
use dataplane::carrier::segment::{Counters, Node};
use dataplane::crossbar::{
    Account, BURST, Crossbar, Egress, Ingress, Ledger, Permit, Train, WhenFull,
};
use dataplane::frame::DropReason;

use super::Frame;
use super::checker::Checker;
use super::station::Station;
use crate::config::{Config, WhenSlow};

/// The frames that the uplink's receive ring holds.
const RING: usize = 1024;

struct Local {
    arbiter: Arbiter,
    outputs: Vec<Egress<Frame>>,
}

impl Crossbar<Frame> for Local {
    fn request(&mut self, request: Request) {
        self.arbiter.handle_request(request);
    }

    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Frame>) {
        self.outputs[train.output.index()].accept(train, frames);
    }
}

pub(super) struct Host {
    bridge: Bridge,
    /// The inputs of local ports, and then those of remote ports.
    inputs: Vec<Ingress<Frame>>,
    first_remote_input: usize,
    /// By port, for other nodes.
    remotes: Vec<Ingress<Frame>>,
    local: Local,
    node: Node<Frame>,
    ring: VecDeque<Frame>,
    ledger: Ledger,
    grants: Vec<Grant>,
    permits: Vec<Permit>,
}

impl Host {
    pub fn new(config: &Config, now: Instant, seed: u64) -> Self {
        let (adapters, member) =
            (config.adapters(), config.membership.as_ref().expect("it is a node"));
        let ports = || {
            config
                .ports
                .iter()
                .enumerate()
                .map(|(index, port)| (PortId::new(index), port.when_full.into()))
        };
        let inputs = ports().map(|(port, when_full)| Ingress::new(port, when_full, &adapters));
        // There is one station on each port. It sends no tags, and uses the first queue.
        let queues = (adapters.outputs..adapters.ports - adapters.remote_inputs).map(PortId::new);
        let inputs =
            inputs.chain(queues.map(|queue| Ingress::new(queue, WhenFull::Pause, &adapters)));
        let mut inputs: Vec<_> = inputs.chain(Ingress::remote_inputs(&adapters)).collect();
        let (mut policy, mut lossy) = (Policy::new(PortId::new(adapters.outputs)), PortSet::EMPTY);
        for (index, port) in config.ports.iter().enumerate() {
            let rules = PortRules { max_frame: port.max_frame(), ..PortRules::default() };
            policy.add(PortId::new(index), &Tagging::Transparent, rules);
            lossy.set(PortId::new(index), port.when_slow == WhenSlow::Drop);
        }
        inputs.iter_mut().for_each(|input| input.set_lossy_outputs(lossy));
        let memory = Memory::new(config.bridge.addresses.0.min(1024), config.bridge.ageing.0, seed);
        Self {
            bridge: Bridge::new(Arc::new(memory), Arc::new(policy)),
            inputs,
            first_remote_input: adapters.ports - adapters.remote_inputs,
            remotes: ports()
                .map(|(port, when_full)| {
                    member.fabric.adapter(member.me, port, when_full, &adapters)
                })
                .collect(),
            local: Local {
                arbiter: Arbiter::new(config.arbiter.for_ports(adapters.ports)),
                outputs: ports().map(|(port, _)| Egress::new(port, &adapters)).collect(),
            },
            node: Node::new(&member.fabric, member.me, now, seed),
            ring: VecDeque::new(),
            ledger: Ledger::default(),
            grants: Vec::new(),
            permits: Vec::new(),
        }
    }

    pub fn receive(&mut self, frame: Frame) {
        if self.ring.len() < RING {
            self.ring.push_back(frame);
        }
    }

    /// Its whole account, the frames that that leaves queued, and the uplink's counters.
    pub fn accounts(&self) -> (Account, usize, Counters) {
        let counters = self.node.counters();
        let mut account = counters.account;
        self.inputs.iter().for_each(|input| account += self.ledger[input.port()]);
        (account, self.queued() + counters.frames_leaving, counters)
    }

    fn queued(&self) -> usize {
        let waiting: usize = self.inputs.iter().chain(&self.remotes).map(Ingress::queued).sum();
        waiting + self.local.outputs.iter().map(Egress::queued).sum::<usize>()
    }

    pub fn is_empty(&self) -> bool {
        self.queued() == 0 && self.node.is_empty()
    }

    /// Returns when the next pass is due, unless the uplink brings a frame first.
    pub fn pass(
        &mut self,
        now: Instant,
        stations: &mut [Station],
        checker: &mut Checker,
        send: impl FnMut(&[u8]),
    ) -> Instant {
        let outputs = self.local.outputs.iter().enumerate();
        let stalled = outputs
            .filter(|(_, egress)| egress.is_stalled())
            .map(|(port, _)| PortId::new(port))
            .collect();
        let next_offer = self.take_offers(now, stalled, stations, checker);
        let has_permitted = self.exchange(now, stalled);
        let has_granted = self.arbitrate();
        let next_read = self.transmit(now, stations, checker);
        self.node.poll_transmit(now, usize::MAX, send);

        // Any of these may have made room for a sender that is held, or for frames that have landed.
        let again =
            has_permitted || has_granted || !self.local.arbiter.is_idle() || !self.ring.is_empty();
        [next_offer, next_read, again.then_some(now)]
            .into_iter()
            .flatten()
            .fold(self.node.deadline(), Instant::min)
    }

    fn take_offers(
        &mut self,
        now: Instant,
        stalled: PortSet,
        stations: &mut [Station],
        checker: &mut Checker,
    ) -> Option<Instant> {
        let mut next = None;
        for ((station, input), remote) in
            stations.iter_mut().zip(&mut self.inputs).zip(&mut self.remotes)
        {
            if input.is_ready(now, stalled) && remote.is_ready(now, self.node.unreachable()) {
                let sent = std::iter::from_fn(|| station.send(now)).take(BURST);
                let mut burst = sent
                    .inspect(|(probe, _)| checker.note_sent(probe))
                    .map(|sent| sent.1)
                    .collect();
                let origin = Origin::Port(input.port(), Some(remote));
                self.bridge.forward_burst(now, &mut burst, origin, (input, &mut self.ledger), drop);
                input.announce(&mut self.local);
                remote.announce(&mut self.node);
                next = next.into_iter().chain(station.sends_at(now)).min();
            }
        }
        next
    }

    fn exchange(&mut self, now: Instant, stalled: PortSet) -> bool {
        for frame in self.ring.drain(..self.ring.len().min(Node::<Frame>::MAX_ARRIVALS)) {
            self.node.handle_frame(now, &frame);
        }
        let remote_inputs = &mut self.inputs[self.first_remote_input..];
        while self.node.unload(now, remote_inputs, stalled, |node, frames, remote_input| {
            let (mut burst, into) =
                (frames.map(Into::into).collect(), (remote_input, &mut self.ledger));
            self.bridge.forward_burst(now, &mut burst, Origin::Node(node), into, drop);
        }) {}
        remote_inputs.iter_mut().for_each(|remote_input| remote_input.announce(&mut self.local));
        self.node.poll_permits(now, &mut self.permits);
        let has_permitted = !self.permits.is_empty();
        for permit in self.permits.drain(..) {
            permit.apply(&mut self.remotes[permit.input().index()], &mut self.node);
        }
        has_permitted
    }

    fn arbitrate(&mut self) -> bool {
        while !self.local.arbiter.is_idle() {
            self.local.arbiter.run_slot(|grant| self.grants.push(grant));
        }
        let has_granted = !self.grants.is_empty();
        for grant in self.grants.drain(..) {
            self.inputs[grant.input.index()].handle_grant(grant, &mut self.local);
        }
        has_granted
    }

    fn transmit(
        &mut self,
        now: Instant,
        stations: &mut [Station],
        checker: &mut Checker,
    ) -> Option<Instant> {
        let mut next = None;
        for (port, (station, egress)) in
            stations.iter_mut().zip(&mut self.local.outputs).enumerate()
        {
            let account = &mut self.ledger[PortId::new(port)];
            egress.transmit(now, Lanes::NONE, |queue| {
                while let Some(frame) = queue.pop_front_if(|_| station.reads_at() <= now) {
                    station.note_read(now, frame.len());
                    checker.note_delivered(now, station.number, &frame);
                    account.tx_frames += 1;
                }
            });
            egress.take_stalled(|_| account.record_drops(DropReason::Stalled, 1));
            egress.poll_room(
                |credit| self.inputs[credit.input.index()].handle_credit(credit),
                |notice| self.local.arbiter.handle(notice),
            );
            next = next.into_iter().chain((egress.queued() > 0).then(|| station.reads_at())).min();
        }
        next
    }
}
