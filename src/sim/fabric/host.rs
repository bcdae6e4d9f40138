//! One node's switch: an engine, and when it is next due.

use std::collections::VecDeque;
use std::sync::Arc;

use control::{Arbiter, Instant, PerPort, PortId, PortSet};
use dataplane::bridge::{Bridge, Memory, Policy, PortRules, Tagging};
use dataplane::carrier::segment::{Counters, Node};
use dataplane::crossbar::{Account, Egress, Ingress};
use dataplane::engine::{Engine, Input, Output, Plan, PortPlan};

use super::Frame;
use super::checker::Checker;
use super::driver::{Local, Outside, Simulated, SimulatedUplink};
use super::station::Station;
use crate::config::{Config, WhenSlow};

/// The frames that the uplink's receive ring holds.
const RING: usize = 1024;

pub(super) struct Host(Engine<Simulated>);

/// There is one station on each port. It sends no tags, and can always be held.
fn plan(config: &Config) -> Plan {
    let adapters = config.adapters();
    let mut policy = Policy::new(PortId::new(adapters.outputs));
    let (mut ports, mut lossy) = (PerPort::default(), PortSet::EMPTY);
    for (id, port) in PortSet::first(config.ports.len()).into_iter().zip(&config.ports) {
        let rules = PortRules { max_frame: port.max_frame(), ..PortRules::default() };
        policy.add(id, &Tagging::Transparent, rules);
        lossy.set(id, port.when_slow == WhenSlow::Drop);
        let (when_full, cable) = (port.when_full, port.cable(None, config.bridge.high()));
        let (overflow_bytes, sends_pauses, has_link) = (0, false, true);
        ports[id] = Some(PortPlan { when_full, overflow_bytes, sends_pauses, cable, has_link });
    }
    Plan { policy: Arc::new(policy), adapters, ports, lossy }
}

impl Host {
    pub fn new(config: &Config, now: Instant, seed: u64) -> Self {
        let (plan, member) = (plan(config), config.membership.as_ref().expect("it is a node"));
        let adapters = &plan.adapters;
        let memory = Memory::new(config.bridge.addresses.0.min(1024), config.bridge.ageing.0, seed);
        let arbiter = Arbiter::new(config.arbiter.for_ports(adapters.ports));
        let bridge = Bridge::new(Arc::new(memory), plan.policy.clone());
        let wiring = Local { arbiter, outputs: Vec::new(), has_granted: false };
        let mut engine = Engine::new(Simulated::default(), bridge, wiring, adapters);
        for port in (0..adapters.ports - adapters.remote_inputs).map(PortId::new) {
            let mut input = Input::new(port, port, adapters);
            // A station uses only its port's first queue.
            if let Some(PortPlan { when_full, .. }) = plan.ports[port] {
                input.receiver = Some(());
                input.remote = Some(member.fabric.adapter(member.me, port, when_full, adapters));
                let mut output = Output::new(port, PortSet::EMPTY);
                output.transmitter = Some(());
                engine.outputs.push(output);
                engine.wiring.outputs.push(Egress::new(port, adapters));
            }
            engine.inputs.push(input);
        }
        engine.remote_inputs = Ingress::remote_inputs(adapters);
        let node = Node::new(&member.fabric, member.me, now, seed);
        engine.connect(SimulatedUplink { node, ring: VecDeque::new(), has_permitted: false }, 0);
        engine.follow(&plan);
        Self(engine)
    }

    fn uplink(&self) -> &SimulatedUplink {
        self.0.uplink.as_ref().expect("it is a node")
    }

    pub fn receive(&mut self, frame: Frame) {
        if let Some(uplink) = self.0.uplink.as_mut().filter(|uplink| uplink.ring.len() < RING) {
            uplink.ring.push_back(frame);
        }
    }

    /// Its whole account, the frames that that leaves queued, and the uplink's counters.
    pub fn accounts(&self) -> (Account, usize, Counters) {
        let counters = self.uplink().node.counters();
        let mut account = counters.account;
        self.0.driver.0.iter().for_each(|port| account += *port);
        (account, self.0.queued() + counters.frames_leaving, counters)
    }

    pub fn is_empty(&self) -> bool {
        self.0.queued() == 0 && self.uplink().node.is_empty()
    }

    /// Returns when the next pass is due, unless the uplink brings a frame first.
    pub fn pass(
        &mut self,
        now: Instant,
        stations: &mut [Station],
        checker: &mut Checker,
        mut send: impl FnMut(&[u8]),
    ) -> Instant {
        let (sent, delivered, polled) = Default::default();
        let mut outside = Outside { now, stations, send: &mut send, sent, delivered, polled };
        self.0.pass(&mut outside, now);
        outside.sent.iter().for_each(|probe| checker.note_sent(probe));
        outside.delivered.iter().for_each(|(at, frame)| checker.note_delivered(now, *at, frame));
        let (local, uplink, stations) = (&self.0.wiring, self.uplink(), &outside.stations);
        // Any of these may have made room for a sender that is held, or for frames that have landed.
        let is_arbiter_busy = local.has_granted || !local.arbiter.is_idle();
        let again = uplink.has_permitted || is_arbiter_busy || !uplink.ring.is_empty();
        let offers =
            outside.polled.into_iter().filter_map(|port| stations[port.index()].sends_at(now));
        let reads = stations.iter().zip(&local.outputs).filter(|(_, egress)| egress.queued() > 0);
        let times = offers.chain(reads.map(|(station, _)| station.reads_at()));
        times.chain(again.then_some(now)).fold(uplink.node.deadline(), Instant::min)
    }
}
