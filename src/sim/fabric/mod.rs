//! A whole fabric in virtual time: each node's bridge, crossbar and uplink, a station on every
//! port, a network that misbehaves, and a checker that stands apart from them all.

mod checker;
mod driver;
mod faults;
mod host;
mod network;
mod station;

use std::time::Duration;

use control::Instant;
use dataplane::carrier::segment::{Counters, NodeId};
use dataplane::frame::DropReason;
use fastrand::Rng;

use self::checker::Checker;
pub use self::checker::Verdict;
use self::faults::Kind;
pub use self::faults::{Faults, Noise};
use self::host::{Absences, Host};
use self::network::Network;
pub use self::network::{Sabotage, Wiring};
use self::station::Station;
pub use self::station::{Pattern, Traffic};
use crate::config::Config;

/// One pass of a polling loop.
const PASS: Duration = Duration::from_micros(1);
/// How long nothing may arrive, once the last frame is offered and the last fault has ended.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// A frame, shared like a packet buffer.
type Frame = std::rc::Rc<[u8]>;

pub struct Scenario<'a> {
    /// The switch of each node.
    pub nodes: &'a [Config],
    pub wiring: Wiring,
    pub traffic: Traffic,
    pub faults: Faults,
    /// How long frames are offered. The second half is measured.
    pub duration: Duration,
    pub seed: u64,
}

#[derive(Default)]
pub struct Outcome {
    pub verdict: Verdict,
    /// Of each life of each node.
    pub counters: Vec<Counters>,
    /// Frames that found one of the network's queues full, and the longest that one was.
    pub overflows: u64,
    pub longest_queue_bytes: usize,
    /// Times that a running node was given other nodes or ports.
    pub changes: u64,
}

/// A node, alive or not.
#[derive(Default)]
struct SimulatedNode {
    host: Option<Host>,
    stations: Vec<Station>,
    absent: Absences,
    /// It does nothing before this.
    asleep_until: Instant,
    wake_at: Instant,
}

struct World<'a> {
    scenario: &'a Scenario<'a>,
    nodes: Vec<SimulatedNode>,
    network: Network<'a>,
    checker: Checker<'a>,
    outcome: Outcome,
    rng: Rng,
}

impl Scenario<'_> {
    pub fn run(&self) -> Outcome {
        let mut world = World::new(self);
        let end = Instant::default() + self.duration;
        let mut strikes = self.faults.disruptions.iter().peekable();
        let is_drained = loop {
            let (node, wake_at) = world.next_to_wake();
            let arrival = world.network.next_event();
            let now = arrival.map_or(wake_at, |arrival| arrival.min(wake_at));
            if let Some(fault) = strikes.next_if(|fault| fault.during.start <= now) {
                world.strike(fault.kind, fault.during.end);
            } else if now > end.max(world.checker.last_delivery()) + DRAIN_LIMIT {
                break false;
            } else if arrival == Some(now) {
                world.deliver(now);
            } else {
                world.pass(now, node);
                let is_empty =
                    |node: &SimulatedNode| node.host.as_ref().is_some_and(Host::is_empty);
                if now > end && world.nodes.iter().all(is_empty) {
                    break true;
                }
            }
        };
        (0..self.nodes.len()).for_each(|node| world.retire(node));
        let World { checker, network, outcome, .. } = world;
        let Network { overflows, longest_queue_bytes, .. } = network;
        Outcome { verdict: checker.finish(is_drained), overflows, longest_queue_bytes, ..outcome }
    }
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut rng = Rng::with_seed(scenario.seed);
        let nodes = scenario.nodes.iter().enumerate();
        let owners =
            nodes.flat_map(|(node, config)| config.ports.iter().map(move |_| NodeId::new(node)));
        let owners: Vec<_> = owners.collect();
        let state = |node| {
            let numbers = (0..owners.len()).filter(|&station| owners[station].index() == node);
            let stations =
                numbers.map(|number| Station::new(number, owners.len(), scenario, rng.fork()));
            SimulatedNode { stations: stations.collect(), ..SimulatedNode::default() }
        };
        Self {
            scenario,
            nodes: (0..scenario.nodes.len()).map(state).collect(),
            network: Network::new(scenario, rng.fork()),
            checker: Checker::new(scenario, owners),
            outcome: Outcome::default(),
            rng,
        }
    }

    fn next_to_wake(&self) -> (usize, Instant) {
        let times = self.nodes.iter().map(|state| state.wake_at.max(state.asleep_until));
        times.enumerate().min_by_key(|(_, time)| *time).expect("a fabric has nodes")
    }

    fn strike(&mut self, kind: Kind, until: Instant) {
        let (Kind::Pause(node) | Kind::Restart(node)) = kind else { return };
        if kind == Kind::Restart(node) {
            self.retire(node.index());
        }
        let state = &mut self.nodes[node.index()];
        state.asleep_until = state.asleep_until.max(until);
        state.wake_at = state.asleep_until;
    }

    /// Ends a node's life, and tells the checker what it lost.
    fn retire(&mut self, node: usize) {
        let Some(host) = self.nodes[node].host.take() else { return };
        let (account, held, counters) = host.accounts();
        let shed = [DropReason::QueueFull, DropReason::Stalled, DropReason::SlowReader];
        let unsent = (held + counters.frames_landed) as u64;
        self.checker.accounts += checker::Accounts {
            imbalance: account.balance().abs_diff(held as i64),
            shed: shed.map(|why| account.dropped(why)).iter().sum(),
            shed_copies: account.dropped(DropReason::FloodBacklog),
            sessions_ended: counters.peers.iter().map(|peer| peer.sessions_ended).sum(),
            cut_off: account.dropped(DropReason::Unreachable) + unsent,
        };
        self.outcome.counters.push(counters);
    }

    fn deliver(&mut self, now: Instant) {
        let Some(((node, uplink), frame)) = self.network.step() else { return };
        let state = &mut self.nodes[node.index()];
        if let Some(host) = &mut state.host {
            host.receive(uplink, frame);
            state.wake_at = state.wake_at.min(now);
        }
    }

    fn pass(&mut self, now: Instant, node: usize) {
        let (state, config) = (&mut self.nodes[node], &self.scenario.nodes[node]);
        let (absent, next_change) = self.scenario.faults.absences(now, NodeId::new(node));
        let has_changed = std::mem::replace(&mut state.absent, absent) != absent;
        if let Some(host) = state.host.as_mut().filter(|_| has_changed) {
            host.reload(config, absent, now);
            self.outcome.changes += 1;
        }
        let host =
            state.host.get_or_insert_with(|| Host::new(config, absent, now, self.rng.u64(..)));
        let send =
            |uplink, frame: &[u8]| self.network.send(now, (NodeId::new(node), uplink), frame);
        let due = host.pass(now, &mut state.stations, &mut self.checker, send);
        state.wake_at = next_change.map_or(due, |change| change.min(due));
        state.asleep_until = now + PASS;
    }
}
