//! Stations and an uplink in virtual time, as the engine's driver. The arbiter is inline.

use std::collections::VecDeque;

use control::{Arbiter, Cells, Grant, Instant, PortId, PortSet, Request};
use dataplane::bridge::Origin;
use dataplane::carrier::segment::Node;
use dataplane::crossbar::{BURST, Credit, Crossbar, Egress, Ledger, Permit, Train};
use dataplane::engine::{Driver, RemoteInputs, Uplink, Wiring};

use super::Frame;
use super::station::Station;
use crate::traffic::Probe;

/// What is outside a node during one pass.
pub(super) struct Outside<'a> {
    pub now: Instant,
    pub stations: &'a mut [Station],
    /// What the stations have sent and, by their numbers, what they have read.
    pub sent: Vec<Probe>,
    pub delivered: Vec<(usize, Frame)>,
    pub send: &'a mut dyn FnMut(&[u8]),
    /// The stations that have been read. Each gives one burst in a pass.
    pub polled: PortSet,
}

#[derive(Default)]
pub(super) struct Simulated(pub Ledger);

impl Driver for Simulated {
    type Frame = Frame;
    type Store = Ledger;
    type Receiver = ();
    type Transmitter = ();
    type Wiring = Local;
    type Uplink = SimulatedUplink;
    type Context<'a> = Outside<'a>;

    // A pass takes no time here, so no port needs to wait for the next.
    const FRAMES_PER_PASS: usize = usize::MAX;
    const FRAMES_AFTER_IDLE: usize = usize::MAX;

    fn store(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn receive(&mut self, outside: &mut Outside, port: PortId, _: &mut (), burst: &mut Vec<Frame>) {
        if !outside.polled.contains(port) {
            outside.polled.insert(port);
            let station = &mut outside.stations[port.index()];
            for (probe, frame) in std::iter::from_fn(|| station.send(outside.now)).take(BURST) {
                outside.sent.push(probe);
                burst.push(frame);
            }
        }
    }

    fn transmit(
        &mut self,
        outside: &mut Outside,
        port: PortId,
        _: &mut (),
        _: Cells,
        queue: &mut VecDeque<Frame>,
    ) -> bool {
        let (now, station) = (outside.now, &mut outside.stations[port.index()]);
        while let Some(frame) = queue.pop_front_if(|_| station.reads_at() <= now) {
            station.note_read(now, frame.len());
            outside.delivered.push((station.number, frame));
            self.0[port].tx_frames += 1;
        }
        false
    }

    /// Stations are held by not being read, and take no pauses or probes.
    fn send(&mut self, _: &mut Outside, _: PortId, _: &mut (), _: &[u8]) -> bool {
        false
    }
}

pub(super) struct Local {
    pub arbiter: Arbiter,
    pub outputs: Vec<Egress<Frame>>,
    /// Whether the last pass had a grant.
    pub has_granted: bool,
}

impl Crossbar<Frame> for Local {
    fn request(&mut self, request: Request) {
        self.arbiter.handle_request(request);
    }

    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Frame>) {
        self.outputs[train.output.index()].accept(train, frames);
    }
}

impl Wiring<Frame> for Local {
    fn outputs(&self) -> &[Egress<Frame>] {
        &self.outputs
    }

    fn outputs_mut(&mut self) -> &mut [Egress<Frame>] {
        &mut self.outputs
    }

    fn poll_grants(&mut self, into: &mut Vec<Grant>) -> bool {
        while !self.arbiter.is_idle() {
            self.arbiter.run_slot(|grant| into.push(grant));
        }
        self.has_granted = !into.is_empty();
        self.has_granted
    }

    fn return_room(&mut self, place: usize, mut credit: impl FnMut(usize, Credit)) {
        self.outputs[place].poll_room(
            |lent| credit(lent.input.index(), lent),
            |notice| self.arbiter.handle(notice),
        );
    }
}

pub(super) struct SimulatedUplink {
    pub node: Node<Frame>,
    /// What has arrived and has not been read.
    pub ring: VecDeque<Frame>,
    /// Whether the last pass had a permit.
    pub has_permitted: bool,
}

impl Crossbar<Frame> for SimulatedUplink {
    fn request(&mut self, request: Request) {
        self.node.request(request);
    }

    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Frame>) {
        self.node.cross(train, frames);
    }
}

impl Uplink<Simulated> for SimulatedUplink {
    fn unreachable(&self) -> PortSet {
        self.node.unreachable().resized()
    }

    fn receive(&mut self, _: &mut Outside, remote: RemoteInputs<Ledger>) -> bool {
        let RemoteInputs { now, inputs, stalled, bridge, store, .. } = remote;
        for frame in self.ring.drain(..self.ring.len().min(Node::<Frame>::MAX_ARRIVALS)) {
            self.node.handle_frame(now, &frame);
        }
        while self.node.unload(now, inputs, stalled, |node, frames, input| {
            let mut burst = frames.map(Into::into).collect();
            bridge.forward_burst(now, &mut burst, Origin::Node(node), input, store, drop);
        }) {}
        false
    }

    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>) {
        self.node.poll_permits(now, permits);
        self.has_permitted = !permits.is_empty();
    }

    fn transmit(&mut self, outside: &mut Outside, now: Instant) -> bool {
        self.node.poll_transmit(now, usize::MAX, &mut outside.send);
        false
    }
}
