//! A whole switch on one thread, whose messages take as long as a test likes.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use control::{
    Arbiter, ArbiterConfig, Cells, Discipline, Filter, Grant, Instant, Lanes, Matcher, Notice,
    PortId, Request, Slots,
};
use dataplane::bridge::{Bridge, Memory, Origin, Policy, PortRules, Tagging};
use dataplane::crossbar::{
    Account, AdapterConfig, Credit, Crossbar, Egress, Ingress, Ledger, Train, WhenFull,
};
use dataplane::frame::DropReason;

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

#[derive(Default)]
struct Wires {
    requests: VecDeque<Request>,
    trains: VecDeque<(Train, Vec<Frame>)>,
    grants: VecDeque<Grant>,
    credits: VecDeque<Credit>,
    notices: VecDeque<Notice>,
}

impl Crossbar<Frame> for Wires {
    fn request(&mut self, request: Request) {
        self.requests.push_back(request);
    }

    fn cross(&mut self, train: Train, items: impl Iterator<Item = Frame>) {
        self.trains.push_back((train, items.collect()));
    }
}

pub struct Model {
    pub inputs: Vec<Ingress<Frame>>,
    pub outputs: Vec<Egress<Frame>>,
    pub ledger: Ledger,
    /// What each port has read.
    pub delivered: Vec<Vec<Frame>>,
    /// By port, what its reader has paused.
    pub paused: Vec<Lanes>,
    pub bridge: Bridge,
    pub goes_frame_by_frame: bool,
    pub arbiter: Arbiter,
    setup: Setup,
    wires: Wires,
    rng: fastrand::Rng,
    pub now: Instant,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        let ports = || (0..setup.adapters.ports).map(PortId::new);
        let mut policy = Policy::new(PortId::new(setup.adapters.ports));
        ports()
            .zip(&setup.rules)
            .for_each(|(port, (tagging, rules))| policy.add(port, tagging, *rules));
        Self {
            inputs: ports()
                .map(|port| Ingress::new(port, setup.when_full, &setup.adapters))
                .collect(),
            outputs: ports().map(|port| Egress::new(port, &setup.adapters)).collect(),
            ledger: Ledger::default(),
            delivered: ports().map(|_| Vec::new()).collect(),
            paused: ports().map(|_| Lanes::NONE).collect(),
            goes_frame_by_frame: false,
            bridge: Bridge::new(
                Arc::new(Memory::new(1024, Duration::from_secs(300), 1)),
                Arc::new(policy),
            ),
            arbiter: Arbiter::new(setup.arbiter),
            wires: Wires::default(),
            rng: fastrand::Rng::with_seed(0),
            now: Instant::default(),
            setup,
        }
    }

    /// A model in which every port's host has been learnt.
    pub fn acquainted(setup: Setup) -> Self {
        let mut model = Self::new(setup);
        for port in 0..model.inputs.len() {
            model.offer(port, [frame(BROADCAST, host(port), &[], 60)]);
        }
        model.drain();
        model.delivered.iter_mut().for_each(Vec::clear);
        model
    }

    /// Takes a burst, unless the port is paused.
    pub fn offer(&mut self, port: usize, burst: impl IntoIterator<Item = Frame>) -> bool {
        let stalled = (0..self.outputs.len())
            .filter(|&port| self.outputs[port].is_stalled())
            .map(PortId::new)
            .collect();
        let ingress = &mut self.inputs[port];
        let is_ready = ingress.is_ready(self.now, stalled);
        if is_ready {
            let (mut burst, origin) =
                (Vec::from_iter(burst), || Origin::Port(PortId::new(port), None));
            let (bridge, ledger) = (&mut self.bridge, &mut self.ledger);
            if self.goes_frame_by_frame {
                burst.into_iter().for_each(|frame| {
                    _ = bridge.forward(self.now, frame, origin(), ingress, ledger)
                });
            } else {
                bridge.forward_burst(self.now, &mut burst, origin(), (ingress, ledger), drop);
            }
            ingress.announce(&mut self.wires);
        }
        is_ready
    }

    /// Runs a slot, lets each port read up to `appetite(port)` frames, and checks the ledger.
    pub fn step(&mut self, mut appetite: impl FnMut(usize) -> usize) {
        self.now = Instant::from_nanos(self.now.as_nanos() + STEP.as_nanos() as u64);
        let wires = &mut self.wires;
        for ingress in &mut self.inputs {
            ingress.refill(|len, _, fill| {
                let mut bytes = vec![0; len];
                fill(&mut bytes);
                Some(bytes.into())
            });
            ingress.announce(wires);
        }
        let mut arrives = || self.rng.f32() >= self.setup.delay;
        while let Some(request) = wires.requests.pop_front_if(|_| arrives()) {
            self.arbiter.handle_request(request);
        }
        while let Some(notice) = wires.notices.pop_front_if(|_| arrives()) {
            self.arbiter.handle(notice);
        }
        self.arbiter.run_slot(|grant| wires.grants.push_back(grant));
        while let Some(grant) = wires.grants.pop_front_if(|_| arrives()) {
            self.inputs[grant.input.index()].handle_grant(grant, wires);
        }
        while let Some(credit) = wires.credits.pop_front_if(|_| arrives()) {
            self.inputs[credit.input.index()].handle_credit(credit);
        }
        while let Some((train, frames)) = wires.trains.pop_front_if(|_| arrives()) {
            self.outputs[train.output.index()].accept(train, frames.into_iter());
        }
        for (port, egress) in self.outputs.iter_mut().enumerate() {
            assert!(
                egress.queued()
                    <= self.setup.adapters.egress_frames() + self.setup.adapters.parked_frames()
            );
            let account = &mut self.ledger[PortId::new(port)];
            egress.transmit(self.now, self.paused[port], |queue| {
                let taken = appetite(port).min(queue.len());
                self.delivered[port].extend(queue.drain(..taken));
                account.tx_frames += taken as u64;
            });
            egress.take_stalled(|_| account.record_drops(DropReason::Stalled, 1));
            egress.poll_room(
                |credit| wires.credits.push_back(credit),
                |notice| wires.notices.push_back(notice),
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
        self.inputs.iter().map(Ingress::queued).sum::<usize>()
            + self.wires.trains.iter().map(|(_, frames)| frames.len()).sum::<usize>()
            + self.outputs.iter().map(Egress::queued).sum::<usize>()
    }

    pub fn total(&self) -> Account {
        let mut total = Account::default();
        (0..self.inputs.len()).for_each(|port| total += self.ledger[PortId::new(port)]);
        total
    }
}
