//! An endpoint's receiving side: it grants reservations, and puts each flow back in order.
//!
//! A grant promises both room and a time. So granted packets never wait in the network for this
//! endpoint, however slowly its host reads, and no tree of full buffers grows back from it.

use std::collections::VecDeque;
use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane, Pacer};
use rustc_hash::FxHashMap;

use super::{
    Config, Contents, Counters, Data, FlowId, Message, Party, Place, Sequence, Signal, Wait,
};

/// How far [`Sink::take`] looks past packets that cannot be taken yet.
const MAX_PASSED: usize = 128;
/// Sweeps for which a flow may hold room and not use it. A source that lives starts again sooner.
const MAX_IDLE_SWEEPS: u8 = 16;

/// A packet for the host.
#[derive(Debug)]
pub struct Delivery<P> {
    /// Who sent it.
    pub from: Endpoint,
    /// What was sent.
    pub cargo: P,
    /// Its bytes.
    pub len: u16,
    /// What it is.
    pub contents: Contents,
    /// Whether the carrier has copied it for others too.
    pub is_broadcast: bool,
}

/// A party's latest flow. It is kept after the flow has ended, to tell repeats from news.
#[derive(Debug, Default)]
struct Inbound {
    flow: FlowId,
    next: Sequence,
    /// Each counts packets from `next` on: reserved, promised room, and up to the last early one.
    wanted: u32,
    granted: u32,
    reach: u32,
    len: u16,
    idle_sweeps: u8,
    owes_ack: bool,
    is_listed: bool,
}

/// What the flows of one lane share.
#[derive(Debug)]
struct Buffer<P> {
    ready: VecDeque<Delivery<P>>,
    ready_bytes: usize,
    /// Packets that have overtaken another, each with whether it wants acknowledging.
    early: FxHashMap<(Endpoint, u32), (Delivery<P>, bool)>,
    promised: usize,
    to_grant: VecDeque<Endpoint>,
    /// SRP's one variable: until when the endpoint is spoken for.
    next_free: Pacer,
}

impl<P> Buffer<P> {
    #[inline]
    fn push(&mut self, delivery: Delivery<P>) {
        self.ready_bytes += usize::from(delivery.len);
        self.ready.push_back(delivery);
    }

    /// Takes back a flow's promises, and drops what it has sent early.
    fn revoke(&mut self, from: Endpoint, inbound: &mut Inbound) {
        for offset in 0..std::mem::take(&mut inbound.reach) {
            self.early.remove(&(from, inbound.next.plus(offset as usize).0));
        }
        self.promised -= std::mem::take(&mut inbound.granted) as usize;
        inbound.wanted = 0;
    }
}

/// The packets that all others have for one endpoint. They carry a `P`.
#[derive(Debug)]
pub struct Sink<P> {
    me: Endpoint,
    buffers: [Buffer<P>; Lane::COUNT],
    to_ack: VecDeque<Party>,
    flows: FxHashMap<Party, Inbound>,
    /// By source, the flow of its broadcasts and the next place in that.
    broadcasts: FxHashMap<Endpoint, (FlowId, Sequence)>,
    broadcasts_ready: usize,
    /// When it was first too full for a broadcast, since it last had none.
    behind_since: Option<Instant>,
    /// Whether it grants nothing more, so that it can empty.
    pub(crate) is_closed: bool,
}

impl<P> Sink<P> {
    /// For each party that it has ever heard from.
    pub(crate) const BYTES_PER_PARTY: usize = 2 * size_of::<(Party, Inbound)>();

    pub(crate) fn new(me: Endpoint) -> Self {
        let buffer = |_| {
            let (ready, early, to_grant) = Default::default();
            Buffer {
                ready,
                ready_bytes: 0,
                early,
                promised: 0,
                to_grant,
                next_free: Pacer::new(Duration::ZERO),
            }
        };
        let (to_ack, flows, broadcasts, broadcasts_ready, behind_since) = Default::default();
        Self {
            me,
            buffers: Lane::ALL.map(buffer),
            to_ack,
            flows,
            broadcasts,
            broadcasts_ready,
            behind_since,
            is_closed: false,
        }
    }

    pub(crate) fn reserve(&mut self, endpoints: usize, config: &Config) {
        for Buffer { ready, early, to_grant, .. } in &mut self.buffers {
            ready.reserve_exact(2 * config.sink_packets + config.broadcasts());
            early.reserve(4 * config.sink_packets);
            to_grant.reserve_exact(endpoints);
        }
        self.to_ack.reserve_exact(Lane::COUNT * endpoints);
        self.flows.reserve(Lane::COUNT * endpoints);
        self.broadcasts.reserve(endpoints);
    }

    /// Frames that are in order, and that the host has not taken.
    pub(crate) fn frames(&self) -> usize {
        self.buffers.iter().flat_map(|buffer| &buffer.ready).map(|it| it.contents.frames()).sum()
    }

    /// The packets that those are in, in one lane.
    #[inline]
    pub(crate) fn ready(&self, lane: Lane) -> usize {
        self.buffers[lane.index()].ready.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.buffers.iter().all(|buffer| buffer.ready.is_empty())
    }

    /// The record of the flow of `place`, unless that has been succeeded.
    #[inline]
    fn find<'a>(
        flows: &'a mut FxHashMap<Party, Inbound>,
        buffer: &mut Buffer<P>,
        from: Party,
        place: Place,
    ) -> Option<&'a mut Inbound> {
        let new = || Inbound { flow: place.flow, next: place.base, ..Inbound::default() };
        let inbound = flows.entry(from).or_insert_with(new);
        if place.flow.is_before(inbound.flow) {
            return None;
        } else if place.flow != inbound.flow || inbound.next.is_before(place.base) {
            buffer.revoke(from.endpoint, inbound);
            (inbound.flow, inbound.next) = (place.flow, place.base);
        }
        inbound.idle_sweeps = 0;
        Some(inbound)
    }

    #[inline]
    pub(crate) fn handle_reservation(
        &mut self,
        from: Party,
        place: Place,
        len: u16,
        is_repeat: bool,
    ) {
        let buffer = &mut self.buffers[from.lane.index()];
        let Some(inbound) = Self::find(&mut self.flows, buffer, from, place) else { return };
        if is_repeat {
            buffer.revoke(from.endpoint, inbound);
            if !std::mem::replace(&mut inbound.owes_ack, true) {
                self.to_ack.push_back(from);
            }
        }
        if inbound.next.plus(inbound.wanted as usize).is_before(place.sequence) {
            (inbound.wanted, inbound.len) = (place.sequence.since(inbound.next) as u32, len.max(1));
            if !std::mem::replace(&mut inbound.is_listed, true) {
                buffer.to_grant.push_back(from.endpoint);
            }
        }
    }

    /// Takes a packet's cargo, with its length, and says whether there was room for it.
    #[inline]
    pub(crate) fn handle_data(
        &mut self,
        now: Instant,
        from: Party,
        data: Data,
        (cargo, len): (P, u16),
        config: &Config,
        counters: &mut Counters,
    ) -> bool {
        let (Data { place, mut wants_ack, contents, .. }, room) = (data, config.sink_packets);
        let delivery = Delivery { from: from.endpoint, cargo, len, contents, is_broadcast: false };
        let buffer = &mut self.buffers[from.lane.index()];
        let Some(inbound) = Self::find(&mut self.flows, buffer, from, place) else { return true };
        let offset = place.sequence.since(inbound.next);
        let has_place = offset < inbound.granted as usize || (!config.srp && offset == 0);
        if place.sequence.is_before(inbound.next) {
            wants_ack = true;
        } else if offset >= room || !(has_place || buffer.ready.len() + buffer.early.len() < room) {
            return false;
        } else {
            if config.srp && offset >= inbound.wanted as usize {
                buffer.next_free.spend(now, config.time_for(1, len));
            }
            if offset > 0 {
                buffer.early.insert((from.endpoint, place.sequence.0), (delivery, wants_ack));
                inbound.reach = inbound.reach.max(offset as u32 + 1);
                counters.resequenced += 1;
                return true;
            }
            wants_ack |= Self::deliver(buffer, inbound, delivery);
        }
        if wants_ack && !std::mem::replace(&mut inbound.owes_ack, true) {
            self.to_ack.push_back(from);
        }
        true
    }

    /// Readies the next packet and those that waited for it. Says whether they want acknowledging.
    #[inline]
    fn deliver(buffer: &mut Buffer<P>, inbound: &mut Inbound, first: Delivery<P>) -> bool {
        let from = first.from;
        let (mut due, mut any_wants_ack) = (Some((first, false)), false);
        while let Some((delivery, wants_ack)) = due {
            buffer.push(delivery);
            buffer.promised -= usize::from(inbound.granted > 0);
            for count in [&mut inbound.wanted, &mut inbound.granted, &mut inbound.reach] {
                *count = count.saturating_sub(1);
            }
            (inbound.next, any_wants_ack) = (inbound.next.plus(1), any_wants_ack || wants_ack);
            due =
                (inbound.reach > 0).then(|| buffer.early.remove(&(from, inbound.next.0))).flatten();
        }
        any_wants_ack
    }

    /// Takes a broadcast that the carrier has copied, and says whether its source may let go of it.
    /// The host does without once it has been behind for `patience`.
    #[expect(clippy::too_many_arguments, reason = "they are the parts of one packet")]
    pub(crate) fn handle_broadcast(
        &mut self,
        now: Instant,
        from: Party,
        place: Place,
        (cargo, len): (P, u16),
        patience: Duration,
        config: &Config,
        counters: &mut Counters,
    ) -> bool {
        let (flow, next) = self.broadcasts.entry(from.endpoint).or_insert((place.flow, place.base));
        if place.flow.is_before(*flow) {
            return true;
        } else if place.flow != *flow || next.is_before(place.base) {
            (*flow, *next) = (place.flow, place.base);
        }
        if place.sequence != *next {
            return place.sequence.is_before(*next);
        }
        if self.broadcasts_ready < config.broadcasts() {
            let delivery = Delivery {
                from: from.endpoint,
                cargo,
                len,
                contents: Contents::Copy,
                is_broadcast: true,
            };
            self.buffers[from.lane.index()].push(delivery);
            self.broadcasts_ready += 1;
        } else if now.since(*self.behind_since.get_or_insert(now)) >= patience {
            counters.flood_backlog += 1;
        } else {
            return false;
        }
        *next = next.plus(1);
        true
    }

    /// The next acknowledgement or grant.
    #[inline]
    pub(crate) fn poll_answer(&mut self, now: Instant, config: &Config) -> Option<Message<P>> {
        let (party, body) = match self.to_ack.pop_front() {
            Some(party) => {
                let inbound = self.flows.get_mut(&party)?;
                inbound.owes_ack = false;
                (party, Signal::Ack { flow: inbound.flow, end: inbound.next })
            }
            None => Lane::ALL.into_iter().rev().find_map(|lane| self.grant(now, lane, config))?,
        };
        Some(Message::new(self.me, party, body))
    }

    /// Flows take turns, a chunk at a time.
    #[inline]
    fn grant(&mut self, now: Instant, lane: Lane, config: &Config) -> Option<(Party, Signal)> {
        let (buffer, room) = (&mut self.buffers[lane.index()], config.sink_packets);
        let is_full = self.is_closed || buffer.ready_bytes >= config.max_bytes;
        let free =
            if is_full { 0 } else { room.saturating_sub(buffer.ready.len() + buffer.promised) };
        let (party, inbound, packets) = loop {
            let party = Party { endpoint: *buffer.to_grant.front()?, lane };
            let inbound = self.flows.get_mut(&party)?;
            let chunk = (config.chunk_bytes / usize::from(inbound.len)).clamp(1, room / 4);
            match (inbound.wanted - inbound.granted).min(chunk as u32) {
                packets if packets as usize > free => return None,
                0 => (inbound.is_listed, _) = (false, buffer.to_grant.pop_front()),
                packets => break (party, inbound, packets),
            }
        };
        (inbound.granted, inbound.idle_sweeps) = (inbound.granted + packets, 0);
        buffer.promised += packets as usize;
        inbound.is_listed = inbound.granted < inbound.wanted;
        match inbound.is_listed {
            true => buffer.to_grant.rotate_left(1),
            false => _ = buffer.to_grant.pop_front(),
        }
        let time = config.time_for(packets, inbound.len);
        let delay = Wait::between(now, buffer.next_free.spend(now, time));
        if lane == Lane::High {
            self.buffers[Lane::Low.index()].next_free.spend(now, time);
        }
        let end = inbound.next.plus(inbound.granted as usize);
        Some((party, Signal::Grant { flow: inbound.flow, end, delay }))
    }

    /// The next packet for the host, from the high lane first. It passes over the flows that `accepts`
    /// refuses, so that each source keeps its share of a slow reader.
    #[inline]
    pub(crate) fn take(&mut self, mut accepts: impl FnMut(Party) -> bool) -> Option<Delivery<P>> {
        let delivery = Lane::ALL.into_iter().rev().find_map(|lane| {
            let (buffer, mut refused) = (&mut self.buffers[lane.index()], None);
            let place =
                buffer.ready.iter().take(MAX_PASSED).position(|&Delivery { from, .. }| {
                    refused.replace(from) != Some(from) && accepts(Party { endpoint: from, lane })
                })?;
            buffer.ready.remove(place).inspect(|taken| buffer.ready_bytes -= usize::from(taken.len))
        })?;
        self.broadcasts_ready -= usize::from(delivery.is_broadcast);
        self.behind_since = self.behind_since.filter(|_| self.broadcasts_ready > 0);
        Some(delivery)
    }

    /// Takes back the room of a flow whose source is gone.
    pub(crate) fn abandon(&mut self, from: Party) {
        if let Some(inbound) = self.flows.get_mut(&from) {
            self.buffers[from.lane.index()].revoke(from.endpoint, inbound);
        }
    }

    /// Takes back the room of flows whose source is gone, or has long been silent.
    pub(crate) fn sweep(&mut self, is_gone: impl Fn(Endpoint) -> bool) {
        if self.buffers.iter().all(|buffer| buffer.promised == 0 && buffer.early.is_empty()) {
            return;
        }
        for (party, inbound) in self.flows.iter_mut().filter(|(_, it)| it.wanted + it.reach > 0) {
            inbound.idle_sweeps += 1;
            if inbound.idle_sweeps >= MAX_IDLE_SWEEPS || is_gone(party.endpoint) {
                self.buffers[party.lane.index()].revoke(party.endpoint, inbound);
            }
        }
    }
}
