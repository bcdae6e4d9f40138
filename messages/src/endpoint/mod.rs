//! A process's side of the protocol.
//!
//! Each peer may fill a *window* of the endpoint's ring, and gets credit back as the endpoint reads.
//! Anything long is only announced, and its receiver pulls it into room that it has set aside. So a
//! process that stops reading loses nothing, and delays only those who have used up their window at it.

mod group;
mod matching;
mod operation;
mod peer;
mod stream;
mod transfer;

use std::collections::VecDeque;
use std::time::Duration;

use fnv::FnvHashMap;

use self::group::Group;
pub use self::group::GroupId;
use self::matching::Matching;
use self::operation::Regions;
pub use self::operation::{
    Access, Buffer, Completion, Confirmation, Event, Full, Receive, Received, Region, Request,
    Selector, Shared,
};
use self::peer::{Outgoing, Peer};
use crate::wire::{self, Envelope, Message, Sender};
use crate::{Address, Failure, JobId, Terms};

/// Timers count these. A process that is not running counts none, so it does not take its peers for dead.
const TICK: Duration = Duration::from_millis(100);
/// A peer that is waited for is probed after this many silent ticks, and given up after the second number.
const PROBE_AFTER: u8 = 3;
const DEAD_AFTER: u8 = 15;

/// An index into an endpoint's peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct PeerId(usize);

/// One endpoint. Its operations have buffers of type `B`, and each is known by a context of type `C`.
///
/// A driver posts operations, and gives it each frame from the switch. After either it calls
/// [`poll_transmit`](Self::poll_transmit), and takes the [events](Self::poll_event).
pub struct Endpoint<B, C> {
    terms: Terms,
    peers: Vec<Peer<B, C>>,
    ids: FnvHashMap<Address, PeerId>,
    /// The peers that may have something to be sent.
    busy: VecDeque<PeerId>,
    matching: Matching<B, C>,
    groups: Vec<Group<B, C>>,
    /// By the digest of their members, how many groups it has joined.
    joins: FnvHashMap<u64, u64>,
    /// How much of the pool for long messages is promised.
    pooled: usize,
    events: VecDeque<Event<C>>,
    tick_at: Duration,
    /// Why it can reach nobody any more.
    failure: Option<Failure>,
}

impl<B: Buffer, C: Copy> Endpoint<B, C> {
    /// The operations that may wait to be sent to one peer.
    pub const QUEUE: usize = 1024;

    /// It has met nobody yet.
    pub fn new(terms: Terms) -> Self {
        let (peers, ids, busy, groups, joins, pooled, events, tick_at, failure) =
            Default::default();
        Self {
            terms,
            peers,
            ids,
            busy,
            matching: Matching::new(),
            groups,
            joins,
            pooled,
            events,
            tick_at,
            failure,
        }
    }

    /// What the switch has told it.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    fn id_of(&mut self, address: Address) -> PeerId {
        *self.ids.entry(address).or_insert_with(|| {
            self.peers.push(Peer::new(address, self.failure));
            PeerId(self.peers.len() - 1)
        })
    }

    /// The peer, which will be looked at in the next [`poll_transmit`](Self::poll_transmit).
    fn wake(&mut self, id: PeerId) -> &mut Peer<B, C> {
        let peer = &mut self.peers[id.0];
        if !std::mem::replace(&mut peer.is_busy, true) {
            self.busy.push_back(id);
        }
        peer
    }

    /// Whether it would take another operation on that peer.
    pub fn has_room(&self, to: Address) -> bool {
        self.ids.get(&to).is_none_or(|id| self.peers[id.0].queued() < Self::QUEUE)
    }

    /// Why that peer cannot be reached, if that is known.
    pub fn failure_of(&self, peer: Address) -> Option<Failure> {
        self.failure.or_else(|| self.peers[self.ids.get(&peer)?.0].failure)
    }

    /// Starts an operation, whether or not it [has room](Self::has_room).
    pub fn post(&mut self, to: Address, request: Request<B>, context: C) {
        let id = self.id_of(to);
        match (self.peers[id.0].failure, request) {
            (Some(why), _) => self.events.push_back(Event::done(context, Err(why))),
            (None, Request::Read { buffer, target }) => {
                self.start_read(id, buffer, target, context)
            }
            (None, request) => self.wake(id).outbox.push_back(Outgoing::Request(request, context)),
        }
    }

    /// Takes a frame from the switch. `regions` finds registered memory by its key.
    pub fn handle_frame(&mut self, frame: &[u8], regions: &impl Fn(u64) -> Option<Region<B>>) {
        let Some((Envelope { from, .. }, message, payload)) = wire::parse(frame) else { return };
        if let Message::Result { step, is_sound, .. } = message {
            return self.handle_result(step, is_sound, payload);
        }
        let id = self.id_of(from);
        let peer = self.wake(id);
        peer.silent_ticks = 0;
        let outcome = match message {
            Message::Alive { .. } | Message::Gone(_) if peer.failure.is_some() => Ok(()),
            Message::Gone(why) => return self.fail(id, why),
            _ if peer.failure.is_some() => Err(Failure::Lost),
            Message::Alive { window, checked } => peer.handle_alive(window, checked),
            Message::Probe { sent } if sent != peer.received => Err(Failure::Lost),
            Message::Stream { sequence, consumed, window, body } => peer
                .handle_header(
                    sequence,
                    consumed,
                    window,
                    body.needs_credit().then_some(payload.len()),
                )
                .and_then(|()| self.handle_body(id, body, payload, regions)),
            _ => Ok(()),
        };
        if let Err(why) = outcome {
            self.fail(id, why);
            self.peers[id.0].owes_farewell = true;
        }
    }

    /// Hands `send` the frames that can go now. Says whether that had room for all of them.
    pub fn poll_transmit(
        &mut self,
        now: Duration,
        regions: &impl Fn(u64) -> Option<Region<B>>,
        mut send: impl Sender,
    ) -> bool {
        if now >= self.tick_at {
            self.tick_at = now + TICK;
            self.tick();
        }
        let from = self.terms.name.address;
        let mut send = |to, message, payload: &[u8]| {
            Envelope { to, from, job: JobId::default() }.send(message, payload, &mut send)
        };
        if !self.groups.iter_mut().all(|group| group.flush(&mut send)) {
            return false;
        }
        while let Some(id) = self.busy.pop_front() {
            self.request_pulls(id);
            let is_flushed = self.flush(id, regions, &mut send);
            self.peers[id.0].is_busy = !is_flushed;
            if !is_flushed {
                self.busy.push_back(id);
                return false;
            }
        }
        true
    }

    /// The next thing that the program should hear.
    pub fn poll_event(&mut self) -> Option<Event<C>> {
        self.events.pop_front()
    }

    /// Whether closing it now would lose nothing that it has taken on.
    pub fn is_flushed(&self) -> bool {
        self.peers.iter().all(|peer| peer.outbox.is_empty() && peer.serving.is_empty())
    }

    fn tick(&mut self) {
        let awaited: Vec<_> =
            self.matching.awaited().chain(self.groups.iter().flat_map(Group::awaited)).collect();
        for address in awaited {
            let id = self.id_of(address);
            self.peers[id.0].is_awaited = true;
        }
        for id in (0..self.peers.len()).map(PeerId) {
            let peer = &mut self.peers[id.0];
            let is_awaited = std::mem::take(&mut peer.is_awaited) || peer.has_unfinished();
            peer.silent_ticks =
                if is_awaited && peer.failure.is_none() { peer.silent_ticks + 1 } else { 0 };
            match peer.silent_ticks {
                0 => {}
                DEAD_AFTER.. => self.fail(id, Failure::Unreachable),
                ticks if ticks >= PROBE_AFTER || peer.window.is_none() => {
                    self.wake(id).owes_probe = true
                }
                _ => {}
            }
        }
        self.tick_groups();
    }

    /// Ends all that concerns a peer, for good.
    fn fail(&mut self, id: PeerId, why: Failure) {
        let peer = &mut self.peers[id.0];
        let why = *peer.failure.get_or_insert(why);
        self.events.extend(peer.abandon().map(|context| Event::done(context, Err(why))));
        let address = peer.address;
        self.fail_transfers(id, why);
        self.cancel_where(why, |selector, _| selector.from == Some(address));
    }

    /// Ends every operation, and all later ones, because the switch has gone.
    pub fn disconnect(&mut self) {
        let why = *self.failure.insert(Failure::Unreachable);
        (0..self.peers.len()).for_each(|id| self.fail(PeerId(id), why));
        (0..self.groups.len()).for_each(|place| self.fail_group(place, why));
        self.cancel_where(why, |_, _| true);
    }
}
