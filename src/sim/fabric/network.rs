//! The Ethernet between the nodes: one switch, with a link of the fabric's rate to each uplink.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use control::{Instant, Petition};
use dataplane::carrier::segment::wire::{self, Body, Entry, Header, NodeKey};
use dataplane::carrier::segment::{MAX_UPLINKS, Member, NodeId};
use dataplane::frame::ethernet::{FRAMING, HEADER, TAG};
use fastrand::Rng;

use super::{Frame, Scenario};

/// A frame that is reordered comes up to this much late.
const MAX_LATENESS: Duration = Duration::from_micros(200);

/// A mechanism that the network defeats, to show that the checker notices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Drop every frame with a census marker
    Census,
    /// Drop every frame with a cell that has been sent before
    Retransmission,
}

#[derive(Clone, Copy, Debug)]
pub struct Wiring {
    pub bits_per_second: u64,
    /// From node to node, when nothing queues.
    pub delay: Duration,
    /// The switch's queue towards each node.
    pub queue_bytes: usize,
    pub sabotage: Option<Sabotage>,
}

/// A node, and one of its uplinks.
pub(super) type Plug = (NodeId, usize);

enum Event {
    AtSwitch { from: Plug, to: Plug },
    AtNode(Plug),
}

pub(super) struct Network<'a> {
    scenario: &'a Scenario<'a>,
    rng: Rng,
    /// By time, and then in the order of their making.
    events: BTreeMap<(Instant, u64), (Event, Frame)>,
    made: u64,
    /// By node, what its name is on the wire and how many uplinks it has.
    nodes: Vec<(NodeKey, usize)>,
    /// When each link is next free, towards the switch and from it.
    uplinks: Vec<[Instant; MAX_UPLINKS]>,
    downlinks: Vec<[Instant; MAX_UPLINKS]>,
    /// For sabotage: the sender's epoch and the place of every cell so far.
    cells_seen: HashSet<(u32, u32)>,
    pub overflows: u64,
    pub longest_queue_bytes: usize,
}

impl<'a> Network<'a> {
    pub fn new(scenario: &'a Scenario, rng: Rng) -> Self {
        let links = vec![[Instant::default(); _]; scenario.nodes.len()];
        let members = scenario
            .nodes
            .iter()
            .flat_map(|node| &node.membership)
            .map(|member| member.fabric.own());
        let (events, made, cells_seen, overflows, longest_queue_bytes) = Default::default();
        Self {
            scenario,
            rng,
            events,
            made,
            nodes: members.map(|node: &Member| (node.key(), node.uplinks)).collect(),
            uplinks: links.clone(),
            downlinks: links,
            cells_seen,
            overflows,
            longest_queue_bytes,
        }
    }

    fn time_for(&self, frame: &[u8]) -> Duration {
        let bits = 8 * (frame.len() + FRAMING) as u64;
        Duration::from_nanos(bits * 1_000_000_000 / self.scenario.wiring.bits_per_second)
    }

    fn schedule(&mut self, time: Instant, event: Event, frame: Frame) {
        self.made += 1;
        self.events.insert((time, self.made), (event, frame));
    }

    pub fn send(&mut self, now: Instant, from: Plug, frame: &[u8]) {
        let leaves = self.uplinks[from.0.index()][from.1].max(now) + self.time_for(frame);
        self.uplinks[from.0.index()][from.1] = leaves;
        let header = Header::parse(&frame[HEADER + TAG..]).expect("a node has written it");
        if self.is_sabotaged(header, &frame[HEADER + TAG + wire::HEADER..][..header.len.into()]) {
            return;
        }
        let frame = Frame::from(frame);
        for node in 0..self.nodes.len() {
            let (key, uplinks) = self.nodes[node];
            let chosen = usize::from(header.path) % uplinks;
            let hearers = if header.to == key {
                chosen..chosen + 1
            } else if header.to == NodeKey::default() {
                0..uplinks
            } else {
                0..0
            };
            for to in hearers.map(|uplink| (NodeId::new(node), uplink)).filter(|&to| to != from) {
                self.schedule(leaves, Event::AtSwitch { from, to }, frame.clone());
            }
        }
    }

    fn is_sabotaged(&mut self, header: Header, body: &[u8]) -> bool {
        let Some(sabotage) = self.scenario.wiring.sabotage else { return false };
        match (sabotage, Body::parse(header.kind, body)) {
            (Sabotage::Census, Ok((_, Body::Control(_, mut entries)))) => {
                let mut entries = std::iter::from_fn(|| Entry::parse(&mut entries).ok());
                entries.any(|entry| matches!(entry, Entry::Petition(_, Petition::Census(_))))
            }
            (Sabotage::Retransmission, Ok((epochs, Body::Data { first, cells, .. }))) => {
                let cells = 0..control::Cells::covering(cells.len() as u32).0 as usize;
                let places = cells.map(|cell| (epochs[0].0, first.plus(cell).0));
                places.filter(|&place| !self.cells_seen.insert(place)).count() > 0
            }
            _ => false,
        }
    }

    pub fn next_event(&self) -> Option<Instant> {
        Some(self.events.first_key_value()?.0.0)
    }

    /// Takes the next event, and returns the frame if it has reached its node.
    pub fn step(&mut self) -> Option<(Plug, Frame)> {
        match self.events.pop_first()? {
            (_, (Event::AtNode(node), frame)) => return Some((node, frame)),
            ((now, _), (Event::AtSwitch { from, to }, frame)) => self.forward(now, from, to, frame),
        }
        None
    }

    fn forward(&mut self, now: Instant, from: Plug, to: Plug, mut frame: Frame) {
        let Scenario { wiring, faults, duration, .. } = self.scenario;
        let noise =
            if now < Instant::default() + *duration { faults.noise } else { Default::default() };
        if faults.is_cut(now, from, to) || self.rng.f64() < noise.loss {
            return;
        }
        let backlog = self.downlinks[to.0.index()][to.1].since(now);
        let queued =
            (backlog.as_secs_f64() * wiring.bits_per_second as f64 / 8.0) as usize + frame.len();
        if queued > wiring.queue_bytes {
            self.overflows += 1;
            return;
        }
        self.longest_queue_bytes = self.longest_queue_bytes.max(queued);
        self.downlinks[to.0.index()][to.1] = now + backlog + self.time_for(&frame);

        if self.rng.f64() < noise.corruption {
            let mut bytes = frame.to_vec();
            match self.rng.usize(..bytes.len()) {
                at if self.rng.bool() => bytes[at] ^= self.rng.u8(1..),
                at => bytes.truncate(at),
            }
            frame = bytes.into();
        }
        for _ in 0..=usize::from(self.rng.f64() < noise.duplication) {
            let is_late = self.rng.f64() < noise.reordering;
            let lateness =
                if is_late { MAX_LATENESS.mul_f64(self.rng.f64()) } else { Duration::ZERO };
            let arrival = self.downlinks[to.0.index()][to.1] + wiring.delay + lateness;
            self.schedule(arrival, Event::AtNode(to), frame.clone());
        }
    }
}
