//! A whole switch on one thread, whose messages take as long as a test likes.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use control::{
    ArbiterConfig, Cells, Discipline, Filter, Instant, Lanes, Matcher, PerPort, PortId, PortSet,
    Slots,
};
use dataplane::bridge::{Bridge, Memory, Origin, Policy, PortRules, Tagging};
use dataplane::crossbar::flow_control::{Cable, FlowControl, PauseFrame, Pauses};
use dataplane::crossbar::{Account, AdapterConfig, WhenFull};
use dataplane::engine::{Engine, Input, Output, Plan, PortPlan};
use dataplane::frame::ethernet::Address;
use dataplane::protocols::Protocols;

use crate::driver::{Hosts, Readers, Wires};

/// Shared like a packet buffer, so that a test can see whether it came home.
pub type Frame = Rc<[u8]>;

pub const BROADCAST: [u8; 6] = [0xff; 6];
/// Virtual time per step.
pub const STEP: Duration = Duration::from_micros(100);

pub fn host(port: usize) -> [u8; 6] {
    [2, 0, 0, 0, 0, port as u8]
}

pub fn frame(destination: [u8; 6], source: [u8; 6], rest: &[u8], len: usize) -> Frame {
    let mut bytes = [&destination[..], &source, rest].concat();
    bytes.resize(len, 0);
    bytes.into()
}

pub struct Setup {
    pub adapters: AdapterConfig,
    pub arbiter: ArbiterConfig,
    pub when_full: WhenFull,
    pub rules: Vec<(Tagging, PortRules)>,
    /// The chance that a message that is next in its channel stays there for another step.
    pub delay: f32,
}

impl Setup {
    pub fn new(ports: usize, slot_cells: u32) -> Self {
        let egress_cells = Cells(8 * slot_cells);
        Self {
            adapters: AdapterConfig {
                ports,
                outputs: ports,
                remote_inputs: 0,
                queue_frames: 256,
                lossy_frames: 256,
                slot_cells: Cells(slot_cells),
                egress_cells,
                speculation: true,
                stall_timeout: 5000 * STEP,
                flood_patience: 1000 * STEP,
            },
            arbiter: ArbiterConfig {
                ports,
                matcher: Matcher::Pipeline {
                    discipline: Discipline::Drrm,
                    stages: 4,
                    filter: Filter::Cascade,
                },
                iterations: 2,
                slot_cells: Cells(slot_cells),
                egress_cells,
                age_limit: Some(Slots(1024)),
            },
            when_full: WhenFull::Pause,
            rules: vec![(Tagging::Transparent, PortRules::default()); ports],
            delay: 0.0,
        }
    }

    /// Three ports, the last of which takes only standard frames.
    pub fn with_a_narrow_port(slot_cells: u32) -> Self {
        let mut setup = Self::new(3, slot_cells);
        setup.rules[2].1.max_frame = 1522;
        setup
    }
}

pub struct Model {
    pub engine: Engine<Hosts>,
    protocols: Protocols,
    /// What each port has read.
    pub delivered: Vec<Vec<Frame>>,
    /// By port, what its reader has paused.
    pub paused: Vec<Lanes>,
    pub goes_frame_by_frame: bool,
    /// By port, what makes its reader's PFC frames.
    readers: Vec<Pauses>,
    adapters: AdapterConfig,
    pub now: Instant,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        let Setup { adapters, when_full, .. } = setup;
        let ports = || (0..adapters.ports).map(PortId::new);
        let mut policy = Policy::new(PortId::new(adapters.ports));
        ports()
            .zip(&setup.rules)
            .for_each(|(port, (tagging, rules))| policy.add(port, tagging, *rules));
        let cable = Cable {
            flow_control: FlowControl::Off,
            bits_per_second: 1_000_000_000,
            metres: 1,
            max_frame: 1522,
            high: policy.high,
        };
        let mut plan = Plan {
            policy: Arc::new(policy),
            adapters,
            ports: PerPort::default(),
            lossy: PortSet::EMPTY,
        };
        let memory = Arc::new(Memory::new(1024, Duration::from_secs(300), 1));
        let protocols = Protocols::new(memory.clone(), PortId::new(adapters.ports), 2);
        let bridge = Bridge::new(memory, plan.policy.clone());
        let mut engine = Engine::new(Hosts::default(), bridge, Wires::new(&setup), &adapters);
        for port in ports() {
            let (mut input, mut output) =
                (Input::new(port, port, &adapters), Output::new(port, PortSet::EMPTY));
            (input.receiver, output.transmitter) = (Some(None), Some(()));
            engine.inputs.push(input);
            engine.outputs.push(output);
            plan.ports[port] = Some(PortPlan {
                way: Some(port),
                when_full,
                overflow_bytes: 0,
                sends_pauses: false,
                cable,
                has_link: true,
            });
        }
        engine.follow(&plan);
        let reader =
            |_| Pauses::new(Cable { flow_control: FlowControl::Pfc, ..cable }, Address::local(1));
        Self {
            engine,
            protocols,
            delivered: ports().map(|_| Vec::new()).collect(),
            paused: ports().map(|_| Lanes::NONE).collect(),
            goes_frame_by_frame: false,
            readers: ports().map(reader).collect(),
            adapters,
            now: Instant::default(),
        }
    }

    /// A model in which every port's host has been learnt.
    pub fn acquainted(setup: Setup) -> Self {
        let mut model = Self::new(setup);
        for port in 0..model.engine.inputs.len() {
            model.offer(port, [frame(BROADCAST, host(port), &[], 60)]);
        }
        model.drain();
        model.delivered.iter_mut().for_each(Vec::clear);
        model
    }

    /// Takes a burst, unless the port is paused.
    pub fn offer(&mut self, port: usize, burst: impl IntoIterator<Item = Frame>) -> bool {
        let Engine { inputs, bridge, driver, wiring, signals, .. } = &mut self.engine;
        let Input { ingress, receiver, .. } = &mut inputs[port];
        if self.goes_frame_by_frame {
            let is_ready = ingress.is_ready(self.now, signals.stalled.get());
            for frame in burst.into_iter().filter(|_| is_ready) {
                let origin = Origin::Port(PortId::new(port), None);
                bridge.forward(self.now, frame, origin, ingress, &mut driver.ledger);
            }
            ingress.announce(wiring);
            return is_ready;
        }
        *receiver = Some(Some(Vec::from_iter(burst)));
        let mut readers = Readers { appetite: &mut |_| 0, delivered: &mut self.delivered };
        self.engine.poll(port, &mut readers, self.now);
        // A burst that the engine did not take is withdrawn.
        self.engine.inputs[port].receiver.replace(None).flatten().is_none()
    }

    /// Runs a slot, lets each port read up to `appetite(port)` frames, and checks the ledger.
    pub fn step(&mut self, mut appetite: impl FnMut(usize) -> usize) {
        self.now = Instant::from_nanos(self.now.as_nanos() + STEP.as_nanos() as u64);
        for (port, reader) in self.readers.iter_mut().enumerate() {
            reader.poll(self.now, self.paused[port], |frame| {
                self.engine.handle_pause(port, self.now, PauseFrame::parse(frame).unwrap());
                true
            });
        }
        let mut readers = Readers { appetite: &mut appetite, delivered: &mut self.delivered };
        self.engine.pass(&mut readers, self.now);
        self.protocols.turn(self.now);
        for egress in &self.engine.wiring.outputs {
            assert!(
                egress.queued() <= self.adapters.egress_frames() + self.adapters.parked_frames()
            );
        }
        assert_eq!(self.total().balance(), self.queued() as i64, "the ledger balances");
    }

    pub fn drain(&mut self) {
        for _ in 0..1_000_000 {
            if self.queued() == 0 {
                return;
            }
            self.step(|_| usize::MAX);
        }
        panic!("{} frames are stuck", self.queued());
    }

    fn queued(&self) -> usize {
        self.engine.queued() + self.engine.wiring.frames_on_their_way()
    }

    pub fn total(&self) -> Account {
        let mut total = Account::default();
        self.engine.driver.ledger.iter().for_each(|account| total += *account);
        total
    }
}
