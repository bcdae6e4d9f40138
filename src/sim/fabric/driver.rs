//! Stations and an uplink in virtual time, as the engine's driver. The arbiter is inline.

use std::collections::VecDeque;

use control::{Arbiter, Cells, Grant, Instant, PortId, PortSet, Request};
use dataplane::bridge::Bridge;
use dataplane::carrier::segment::{self, Envelope, Margins, Node, Outlet};
use dataplane::crossbar::{BURST, Credit, Crossbar, Egress, Ledger, Permit, Train};
use dataplane::engine::{Driver, Gateway, Plan, RemoteInputs, Uplink, Wiring};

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
    /// It takes an uplink's number and a frame.
    pub send: &'a mut dyn FnMut(usize, &[u8]),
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
    pub gateway: Gateway<Frame, Node<Ledger>>,
    pub uplinks: Vec<segment::Uplink>,
    pub margins: Margins,
    /// What other nodes' frames are counted under.
    pub port: PortId,
    /// What has arrived and has not been read, each frame with its uplink.
    pub ring: VecDeque<(usize, Frame)>,
    /// Whether the last pass had a permit, or forwarded what had landed.
    pub has_moved: bool,
}

impl Crossbar<Frame> for SimulatedUplink {
    fn request(&mut self, request: Request) {
        self.gateway.request(request);
    }

    fn cross(&mut self, train: Train, frames: impl Iterator<Item = Frame>) {
        self.gateway.cross(train, frames);
    }
}

struct Cables<'a> {
    uplinks: &'a mut [segment::Uplink],
    margins: Margins,
    send: &'a mut dyn FnMut(usize, &[u8]),
}

impl Outlet for Cables<'_> {
    fn has_room(&self, _: usize) -> bool {
        true
    }

    fn send(
        &mut self,
        uplink: usize,
        envelope: Envelope,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    ) {
        let mut frame = vec![0; self.margins.frame_len(len)];
        write(&mut frame[self.margins.before..][..len]);
        if self.uplinks[uplink].wrap(envelope, len, &mut frame) {
            (self.send)(uplink, &frame);
        }
    }
}

impl Uplink<Simulated> for SimulatedUplink {
    fn follow(&mut self, plan: &Plan) {
        self.gateway.carrier.set_ports(|port| plan.policy.announced_vlan(port));
    }

    fn receive(&mut self, _: &mut Outside, remote: RemoteInputs<Ledger>) -> bool {
        let (now, node, mut bodies) = (remote.now, &mut self.gateway.carrier, Vec::new());
        for (uplink, frame) in self.ring.drain(..self.ring.len().min(Node::<Ledger>::MAX_ARRIVALS))
        {
            let mut frame = frame.to_vec();
            self.uplinks[uplink]
                .unwrap(now, &mut frame, |envelope, body| bodies.push((envelope, body)));
            bodies.drain(..).for_each(|(envelope, body)| {
                node.handle_datagram(now, envelope, &frame[body], remote.store)
            });
        }
        self.has_moved = self.gateway.unload(remote);
        false
    }

    fn poll_permits(&mut self, _: Instant, permits: &mut Vec<Permit>) {
        self.gateway.poll_permits(permits);
        self.has_moved |= !permits.is_empty();
    }

    fn flush(&mut self, now: Instant, bridge: &Bridge, ledger: &mut Ledger) {
        self.gateway.load(now, self.port, bridge, ledger);
    }

    fn transmit(&mut self, outside: &mut Outside, now: Instant) -> bool {
        for (index, uplink) in self.uplinks.iter_mut().enumerate() {
            uplink.poll(now, |frame| (outside.send)(index, frame));
        }
        let mut cables =
            Cables { uplinks: &mut self.uplinks, margins: self.margins, send: outside.send };
        self.gateway.carrier.poll_transmit(now, &mut cables);
        false
    }
}
