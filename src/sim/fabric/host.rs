//! One node's switch: an engine, and when it is next due.

use std::collections::VecDeque;
use std::sync::Arc;

use control::{Arbiter, Instant, PerPort, PortId, PortSet, PortSet64};
use dataplane::bridge::{Bridge, Memory, Policy, PortRules, Tagging};
use dataplane::carrier::segment::{Counters, FabricConfig, Node, Underlay, Uplink};
use dataplane::crossbar::{Account, Egress};
use dataplane::engine::{Engine, Gateway, Input, Output, Plan, PortPlan, remote_adapter};

use super::Frame;
use super::checker::Checker;
use super::driver::{Local, Outside, Simulated, SimulatedUplink};
use super::station::Station;
use crate::config::{Config, WhenSlow};

/// The frames that the uplink's receive ring holds.
const RING: usize = 1024;

pub(super) struct Host(Engine<Simulated>);

/// What a node's file leaves out for now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Absences {
    pub nodes: PortSet64,
    /// Of its own.
    pub ports: PortSet,
}

/// Whatever the file says, the simulated network is one Ethernet segment.
fn fabric(config: &Config, absent: Absences) -> FabricConfig {
    let mut fabric = config.membership.as_ref().expect("it is a node").fabric.clone();
    fabric.nodes.retain(|node| node.place == fabric.me || !absent.nodes.contains(node.place));
    fabric.nodes.iter_mut().for_each(|node| node.addresses.clear());
    FabricConfig { underlay: Underlay::Ethernet { control_vlan: 1, data_vlan: 2 }, ..fabric }
}

/// There is one station on each port. It sends no tags, and can always be held.
fn plan(config: &Config, absent: Absences) -> Plan {
    let adapters = config.adapters();
    let mut policy = Policy::new(PortId::new(adapters.outputs));
    let (mut ports, mut lossy) = (PerPort::default(), PortSet::EMPTY);
    for (id, port) in PortSet::first(config.ports.len())
        .into_iter()
        .zip(&config.ports)
        .filter(|(id, _)| !absent.ports.contains(*id))
    {
        let rules = PortRules { max_frame: port.max_frame(), ..PortRules::default() };
        policy.add(id, &Tagging::Transparent, rules);
        lossy.set(id, port.when_slow() == WhenSlow::Drop);
        let (when_full, cable) = (port.when_full, port.cable(None, config.bridge.high()));
        let (overflow_bytes, sends_pauses, has_link) = (0, false, true);
        ports[id] = Some(PortPlan {
            when_full,
            overflow_bytes,
            sends_pauses,
            cable,
            has_link,
            way: Some(id),
        });
    }
    Plan { policy: Arc::new(policy), adapters, ports, lossy }
}

impl Host {
    pub fn new(config: &Config, absent: Absences, now: Instant, seed: u64) -> Self {
        let (plan, fabric) = (plan(config, absent), fabric(config, absent));
        let adapters = &plan.adapters;
        let memory = Arc::new(Memory::new(
            config.bridge.addresses.0.min(1024),
            config.bridge.ageing.0,
            seed,
        ));
        let arbiter = Arbiter::new(config.arbiter.for_ports(adapters.ports));
        let bridge = Bridge::new(memory.clone(), plan.policy.clone());
        let wiring = Local { arbiter, outputs: Vec::new(), has_granted: false };
        let mut engine = Engine::new(Simulated::default(), bridge, wiring, adapters);
        for port in (0..adapters.ports - adapters.remote_inputs).map(PortId::new) {
            let mut input = Input::new(port, port, adapters);
            // A station uses only its port's first queue.
            if port.index() < config.ports.len() {
                input.receiver = (!absent.ports.contains(port)).then_some(());
                input.remote = Some(remote_adapter(port, adapters));
                let mut output = Output::new(port, PortSet::EMPTY);
                output.transmitter = Some(());
                engine.outputs.push(output);
                engine.wiring.outputs.push(Egress::new(port, adapters));
            }
            engine.inputs.push(input);
        }
        engine.add_remote_inputs(adapters);
        let uplink = SimulatedUplink {
            gateway: Gateway::new(Node::new(&fabric, now, seed), memory, adapters),
            uplinks: (0..fabric.own().uplinks)
                .map(|index| Uplink::new(&fabric, index, seed))
                .collect(),
            margins: fabric.margins(),
            port: engine.uplink_port,
            ring: VecDeque::new(),
            has_moved: false,
        };
        engine.connect(uplink, 0);
        engine.follow(&plan);
        Self(engine)
    }

    /// Does what a reload of a file without the `absent` would.
    pub fn reload(&mut self, config: &Config, absent: Absences, now: Instant) {
        let (fabric, uplink) =
            (fabric(config, absent), self.0.uplink.as_mut().expect("it is a node"));
        uplink.uplinks.iter_mut().for_each(|uplink| uplink.reconfigure(now, &fabric));
        uplink.gateway.carrier.reconfigure(&fabric);
        self.0.follow(&plan(config, absent));
        for input in &mut self.0.inputs[..config.ports.len()] {
            let before = std::mem::replace(
                &mut input.receiver,
                (!absent.ports.contains(input.port)).then_some(()),
            );
            if before.is_some() && input.receiver.is_none() {
                self.0.bridge.memory().flush_ports(PortSet::from_iter([input.port]));
            }
        }
    }

    fn uplink(&self) -> &SimulatedUplink {
        self.0.uplink.as_ref().expect("it is a node")
    }

    pub fn receive(&mut self, index: usize, frame: Frame) {
        if let Some(uplink) =
            self.0.uplink.as_mut().filter(|it| it.ring.len() < RING * it.uplinks.len())
        {
            uplink.ring.push_back((index, frame));
        }
    }

    /// Its whole account, the frames that that leaves queued, and the uplink's counters.
    pub fn accounts(&self) -> (Account, usize, Counters) {
        let mut counters = self.uplink().gateway.carrier.counters();
        self.uplink().uplinks.iter().for_each(|uplink| counters.uplinks += uplink.counters);
        let mut account = counters.transport.account();
        self.0.driver.0.iter().for_each(|port| account += *port);
        (account, self.0.queued() + counters.frames_leaving, counters)
    }

    pub fn is_empty(&self) -> bool {
        self.0.queued() == 0 && self.uplink().gateway.carrier.is_empty()
    }

    /// Returns when the next pass is due, unless the uplink brings a frame first.
    pub fn pass(
        &mut self,
        now: Instant,
        stations: &mut [Station],
        checker: &mut Checker,
        mut send: impl FnMut(usize, &[u8]),
    ) -> Instant {
        let (sent, delivered, polled) = Default::default();
        let mut outside = Outside { now, stations, send: &mut send, sent, delivered, polled };
        self.0.pass(&mut outside, now);
        self.0.bridge.memory().flush_remote_ports();
        outside.sent.iter().for_each(|probe| checker.note_sent(probe));
        outside.delivered.iter().for_each(|(at, frame)| checker.note_delivered(now, *at, frame));
        let (local, uplink, stations) = (&self.0.wiring, self.uplink(), &outside.stations);
        // Any of these may have made room for a sender that is held, or for frames that have landed.
        let is_arbiter_busy = local.has_granted || !local.arbiter.is_idle();
        let again = uplink.has_moved || is_arbiter_busy || !uplink.ring.is_empty();
        let offers =
            outside.polled.into_iter().filter_map(|port| stations[port.index()].sends_at(now));
        let reads = stations.iter().zip(&local.outputs).filter(|(_, egress)| egress.queued() > 0);
        let times = offers.chain(reads.map(|(station, _)| station.reads_at()));
        let times =
            times.chain(uplink.uplinks.iter().map(Uplink::deadline)).chain(again.then_some(now));
        times.fold(uplink.gateway.carrier.deadline(), Instant::min)
    }
}
