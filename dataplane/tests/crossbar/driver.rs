//! Hosts that send and read when a test says so, and wires that delay every message at random.

use std::collections::VecDeque;

use control::{Arbiter, Cells, Grant, Instant, Notice, PortId, Request};
use dataplane::crossbar::{Credit, Crossbar, Egress, Ledger, Permit, Train};
use dataplane::engine::{Driver, RemoteInputs, Uplink, Wiring};

use crate::model::{Frame, Setup};

pub struct Readers<'a> {
    /// How many frames a port takes in this step.
    pub appetite: &'a mut dyn FnMut(usize) -> usize,
    pub delivered: &'a mut [Vec<Frame>],
}

#[derive(Default)]
pub struct Hosts {
    pub ledger: Ledger,
    /// The probes that the switch has sent, each with its port.
    pub probes: Vec<(PortId, Frame)>,
}

impl Driver for Hosts {
    type Frame = Frame;
    type Store = Ledger;
    /// The burst that is on offer.
    type Receiver = Option<Vec<Frame>>;
    type Transmitter = ();
    type Wiring = Wires;
    type Uplink = NoUplink;
    type Context<'a> = Readers<'a>;

    fn store(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    fn receive(
        &mut self,
        _: &mut Readers,
        _: PortId,
        offer: &mut Self::Receiver,
        burst: &mut Vec<Frame>,
    ) {
        burst.extend(offer.take().into_iter().flatten());
    }

    fn transmit(
        &mut self,
        readers: &mut Readers,
        port: PortId,
        _: &mut (),
        _: Cells,
        queue: &mut VecDeque<Frame>,
    ) -> bool {
        let taken = (readers.appetite)(port.index()).min(queue.len());
        readers.delivered[port.index()].extend(queue.drain(..taken));
        self.ledger[port].tx_frames += taken as u64;
        false
    }

    fn send(&mut self, _: &mut Readers, port: PortId, _: &mut (), frame: &[u8]) -> bool {
        self.probes.push((port, frame.into()));
        true
    }
}

pub struct Wires {
    pub arbiter: Arbiter,
    pub outputs: Vec<Egress<Frame>>,
    requests: VecDeque<Request>,
    trains: VecDeque<(Train, Vec<Frame>)>,
    grants: VecDeque<Grant>,
    credits: VecDeque<Credit>,
    notices: VecDeque<Notice>,
    delay: f32,
    rng: fastrand::Rng,
}

impl Wires {
    pub fn new(Setup { adapters, arbiter, delay, .. }: &Setup) -> Self {
        let (requests, trains, grants, credits, notices) = Default::default();
        let outputs =
            (0..adapters.ports).map(|port| Egress::new(PortId::new(port), adapters)).collect();
        let (arbiter, rng) = (Arbiter::new(*arbiter), fastrand::Rng::with_seed(0));
        Self { arbiter, outputs, requests, trains, grants, credits, notices, delay: *delay, rng }
    }

    pub fn frames_on_their_way(&self) -> usize {
        self.trains.iter().map(|(_, frames)| frames.len()).sum()
    }
}

impl Crossbar<Frame> for Wires {
    fn request(&mut self, request: Request) {
        self.requests.push_back(request);
    }

    fn cross(&mut self, train: Train, items: impl Iterator<Item = Frame>) {
        self.trains.push_back((train, items.collect()));
    }
}

impl Wiring<Frame> for Wires {
    fn outputs(&self) -> &[Egress<Frame>] {
        &self.outputs
    }

    fn outputs_mut(&mut self) -> &mut [Egress<Frame>] {
        &mut self.outputs
    }

    /// Runs one slot.
    fn poll_grants(&mut self, into: &mut Vec<Grant>) -> bool {
        let mut arrives = || self.rng.f32() >= self.delay;
        while let Some(request) = self.requests.pop_front_if(|_| arrives()) {
            self.arbiter.handle_request(request);
        }
        while let Some(notice) = self.notices.pop_front_if(|_| arrives()) {
            self.arbiter.handle(notice);
        }
        self.arbiter.run_slot(|grant| self.grants.push_back(grant));
        into.extend(std::iter::from_fn(|| self.grants.pop_front_if(|_| arrives())));
        !into.is_empty()
    }

    fn receive_messages(&mut self, mut credit: impl FnMut(usize, Credit)) -> bool {
        let before = self.credits.len() + self.trains.len();
        let mut arrives = || self.rng.f32() >= self.delay;
        while let Some(lent) = self.credits.pop_front_if(|_| arrives()) {
            credit(lent.input.index(), lent);
        }
        while let Some((train, frames)) = self.trains.pop_front_if(|_| arrives()) {
            self.outputs[train.output.index()].accept(train, frames.into_iter());
        }
        self.credits.len() + self.trains.len() < before
    }

    fn return_room(&mut self, place: usize, _: impl FnMut(usize, Credit)) {
        self.outputs[place].poll_room(
            |credit| self.credits.push_back(credit),
            |notice| self.notices.push_back(notice),
        );
    }
}

/// It has no values, since the model is one switch alone.
pub enum NoUplink {}

impl Crossbar<Frame> for NoUplink {
    fn request(&mut self, _: Request) {
        match *self {}
    }

    fn cross(&mut self, _: Train, _: impl Iterator<Item = Frame>) {
        match *self {}
    }
}

impl Uplink<Hosts> for NoUplink {
    fn receive(&mut self, _: &mut Readers, _: RemoteInputs<Ledger>) -> bool {
        match *self {}
    }

    fn poll_permits(&mut self, _: Instant, _: &mut Vec<Permit>) {
        match *self {}
    }

    fn transmit(&mut self, _: &mut Readers, _: Instant) -> bool {
        match *self {}
    }
}
