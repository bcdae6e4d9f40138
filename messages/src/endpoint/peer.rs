//! What an endpoint knows of one other, and the credits between the two.

use std::collections::VecDeque;

use fnv::FnvHashMap;

use super::Request;
use super::transfer::{Serving, Transfer};
use crate::terms::OVERHEAD;
use crate::wire::{Body, Message};
use crate::{Address, Failure, Terms};

/// Takes a message for a peer, and says whether there was room for it.
pub(super) trait Outlet: FnMut(Address, Message, &[u8]) -> bool {}

impl<F: FnMut(Address, Message, &[u8]) -> bool> Outlet for F {}

/// What waits for credit.
pub(super) enum Outgoing<B, C> {
    Request(Request<B>, C),
    /// The protocol's own, with its payload.
    Control(Body, Vec<u8>),
}

/// An operation that has been sent, and is not done.
pub(super) struct Awaiting<B, C> {
    pub context: C,
    /// What the peer may pull.
    pub source: Option<B>,
    /// Where the payload of its answer goes.
    pub result: Option<B>,
}

/// The frames to a peer, and the credits for those from it. Costs are counted modulo 2^32.
#[derive(Default)]
pub(super) struct Stream {
    pub to: Address,
    pub sent: u32,
    /// The cost of all that has been sent, and of what the peer has read of that.
    spent: u32,
    refunded: u32,
    /// The cost of what has been read from the peer, and as much of that as it may be told of, and has been.
    pub consumed: u32,
    pub released: u32,
    pub announced: u32,
}

impl Stream {
    /// Whether a peer that has this window has room for a payload.
    pub fn has_credit(&self, window: usize, len: usize) -> bool {
        self.spent.wrapping_sub(self.refunded) as usize + len + OVERHEAD <= window
    }

    pub fn send(
        &mut self,
        terms: &Terms,
        body: Body,
        payload: &[u8],
        send: &mut impl Outlet,
    ) -> bool {
        let message = Message::Stream {
            sequence: self.sent,
            consumed: self.released,
            window: terms.window,
            body,
        };
        let is_sent = send(self.to, message, payload);
        if is_sent {
            let cost = if body.needs_credit() { payload.len() + OVERHEAD } else { 0 };
            (self.sent, self.spent) =
                (self.sent.wrapping_add(1), self.spent.wrapping_add(cost as u32));
            self.announced = self.released;
        }
        is_sent
    }
}

pub(super) struct Peer<B, C> {
    pub address: Address,
    /// `None` until it or its adapter has been heard.
    pub window: Option<usize>,
    pub stream: Stream,
    /// The frames of its stream that have come.
    pub received: u32,
    /// The frames of ours that it is known to have counted.
    checked: u32,
    pub outbox: VecDeque<Outgoing<B, C>>,
    pub awaiting: FnvHashMap<u32, Awaiting<B, C>>,
    /// What is being pulled from it, and the room in the ring that is promised to that.
    pub transfers: VecDeque<Transfer<B, C>>,
    pub pulling: usize,
    /// What it is pulling.
    pub serving: VecDeque<Serving>,
    pub failure: Option<Failure>,
    pub silent_ticks: u8,
    /// Whether a receive or a collective waits for it in this tick.
    pub is_awaited: bool,
    pub is_busy: bool,
    pub owes_probe: bool,
    pub owes_farewell: bool,
}

impl<B, C> Peer<B, C> {
    pub fn new(address: Address, failure: Option<Failure>) -> Self {
        Self {
            address,
            window: None,
            stream: Stream { to: address, ..Stream::default() },
            received: 0,
            checked: 0,
            outbox: VecDeque::new(),
            awaiting: FnvHashMap::default(),
            transfers: VecDeque::new(),
            pulling: 0,
            serving: VecDeque::new(),
            failure,
            silent_ticks: 0,
            is_awaited: false,
            is_busy: false,
            // Its adapter's answer gives its window, and shows that there is a way there and back.
            owes_probe: true,
            owes_farewell: false,
        }
    }

    pub fn queued(&self) -> usize {
        self.outbox.len() + self.transfers.len()
    }

    /// Whether it would matter if the peer had gone, or if the last frames to it had been lost.
    pub fn has_unfinished(&self) -> bool {
        self.queued() + self.awaiting.len() > 0 || self.checked != self.stream.sent
    }

    pub fn handle_alive(&mut self, window: usize, checked: Option<u32>) -> Result<(), Failure> {
        self.window =
            Some(Some(window).filter(|&it| Terms::is_window(it)).ok_or(Failure::Malformed)?);
        (self.checked, self.owes_probe) = (checked.unwrap_or(self.checked), false);
        Ok(())
    }

    /// Counts a frame of its stream. `charged` is the length of its payload, if it has used credit.
    pub fn handle_header(
        &mut self,
        sequence: u32,
        consumed: u32,
        window: usize,
        charged: Option<usize>,
    ) -> Result<(), Failure> {
        if sequence != self.received {
            return Err(Failure::Lost);
        }
        self.received = sequence.wrapping_add(1);
        self.stream.refunded = consumed;
        self.stream.consumed =
            self.stream.consumed.wrapping_add(charged.map_or(0, |len| len + OVERHEAD) as u32);
        self.handle_alive(window, None)
    }

    /// Gives up what it was to send or was waiting for, and returns the contexts of that.
    pub fn abandon(&mut self) -> impl Iterator<Item = C> {
        self.serving.clear();
        let unsent = self.outbox.drain(..).filter_map(|outgoing| match outgoing {
            Outgoing::Request(_, context) => Some(context),
            Outgoing::Control(..) => None,
        });
        self.awaiting.drain().map(|(_, operation)| operation.context).chain(unsent)
    }
}
