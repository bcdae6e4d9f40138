//! An endpoint's sending side of speculative reservation (SRP).
//!
//! A flow reserves its destination and, while its source has nothing granted to send, goes ahead
//! speculatively. What is refused goes again at the granted time. Every packet is kept until it is
//! acknowledged, since a failed switch takes with it what it held.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use control::topology::Endpoint;
use control::{Instant, Lane};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::flow::{Departure, Entry, Flow, Pool};
use super::packet::{Body, FlowId, Party, Wait};
use super::{Channels, Class, Counters, NetworkConfig, Packet};
use crate::crossbar::Mode;
use crate::transport::Sequence;

/// For each class but broadcast, the flows that may have such a packet, in turn.
#[derive(Debug, Default)]
struct Rotas {
    queues: [VecDeque<u32>; Class::COUNT - 1],
    /// By flow, a bit for each queue that has it. That outlasts the flow, and is checked in its turn.
    listed: Vec<u8>,
}

impl Rotas {
    #[inline]
    fn list(&mut self, class: Class, flow: usize) {
        if self.listed[flow] >> class.index() & 1 == 0 {
            self.listed[flow] |= 1 << class.index();
            self.queues[class.index()].push_back(flow as u32);
        }
    }

    #[inline]
    fn take(&mut self, class: Class) -> Option<usize> {
        let flow = self.queues[class.index()].pop_front()? as usize;
        self.listed[flow] &= !(1 << class.index());
        Some(flow)
    }
}

#[derive(Debug)]
pub(super) struct Source<P> {
    me: Endpoint,
    held: [usize; Lane::COUNT],
    rotas: Rotas,
    /// Grants whose time has not come: when, for which flow, and up to where.
    pending: BinaryHeap<Reverse<(Instant, u32, FlowId, u32)>>,
    pool: Pool<P>,
    flows: Slab<Flow>,
    by_party: FxHashMap<Party, u32>,
    last_id: FlowId,
    last_born: Instant,
}

impl<P> Source<P> {
    /// If each packet is a flow of its own.
    pub const BYTES_PER_PACKET: usize = size_of::<Entry<P>>() + size_of::<Flow>() + 80;

    pub fn new(me: Endpoint, first: FlowId) -> Self {
        let (held, rotas, pending, pool, flows, by_party, last_born) = Default::default();
        Self { me, held, rotas, pending, pool, flows, by_party, last_id: first, last_born }
    }

    pub fn reserve(&mut self, config: &NetworkConfig) {
        let packets = Lane::COUNT * config.endpoint_packets;
        self.rotas.queues.iter_mut().for_each(|queue| queue.reserve_exact(packets));
        self.rotas.listed.reserve_exact(packets);
        self.pending.reserve_exact(packets);
        self.pool.reserve_exact(packets);
        self.flows.reserve_exact(packets);
        // A table that is at most half full tidies itself in place.
        self.by_party.reserve(2 * packets);
    }

    #[inline]
    pub fn held(&self, lane: Lane) -> usize {
        self.held[lane.index()]
    }

    pub fn cargoes(&self) -> impl Iterator<Item = &P> {
        self.pool.iter().map(|(_, entry)| &entry.cargo)
    }

    #[inline]
    pub fn offer(&mut self, now: Instant, to: Party, cargo: P, len: u16, config: &NetworkConfig) {
        let open = || self.flows.insert(Flow::new(self.last_id.take_next(), to, now)) as u32;
        let index = *self.by_party.entry(to).or_insert_with(open) as usize;
        self.rotas.listed.resize(self.rotas.listed.len().max(index + 1), 0);
        // Switches would not keep packets of one age in order.
        self.last_born = now.max(Instant::from_nanos(self.last_born.as_nanos() + 1));
        self.flows[index].push(&mut self.pool, cargo, len, self.last_born);
        self.held[to.lane.index()] += 1;
        self.review(index, config);
    }

    #[inline]
    fn review(&mut self, index: usize, config: &NetworkConfig) {
        let flow = &self.flows[index];
        if config.srp && flow.needs_reservation() {
            self.rotas.list(Class::Control, index);
        }
        if flow.may_send(&self.pool, config.srp) {
            self.rotas.list(Class::Data(flow.to.lane, Mode::Granted), index);
        } else if config.srp && flow.may_speculate() {
            self.rotas.list(Class::Data(flow.to.lane, Mode::Speculative), index);
        }
    }

    /// The next flow in the rota of `class` that still `has_one`.
    #[inline]
    fn next(&mut self, class: Class, has_one: impl Fn(&Flow, &Pool<P>) -> bool) -> Option<usize> {
        std::iter::from_fn(|| self.rotas.take(class))
            .find(|&index| self.flows.get(index).is_some_and(|flow| has_one(flow, &self.pool)))
    }

    #[inline]
    pub fn poll_reservation(&mut self, counters: &mut Counters) -> Option<Packet<P>> {
        let index = self.next(Class::Control, |flow, _| flow.needs_reservation())?;
        let flow = &mut self.flows[index];
        let (place, len, is_repeat) = flow.reserve();
        counters.reservations += 1;
        Some(Packet::message(self.me, flow.to, Body::Reserve { place, len, is_repeat }))
    }

    /// The next packet of `lane` in any of the `open` channels.
    #[inline]
    pub fn poll_data(
        &mut self,
        now: Instant,
        lane: Lane,
        open: Channels,
        share: fn(&P) -> P,
        config: &NetworkConfig,
        counters: &mut Counters,
    ) -> Option<Packet<P>> {
        let [granted, speculative] = Mode::ALL.map(|mode| Class::Data(lane, mode));
        let may_send =
            |flow: &Flow, pool: &_| flow.to.lane == lane && flow.may_send(pool, config.srp);
        let may_speculate = |flow: &Flow, _: &_| flow.to.lane == lane && flow.may_speculate();
        let cleared = open.has(granted).then(|| self.next(granted, may_send)).flatten();
        if cleared.is_some() || !open.has(granted) || !open.has(speculative) {
            // Speculation is to gain time. A busy source would only lose bandwidth by it.
            while let Some(index) = self.next(speculative, may_speculate) {
                self.flows[index].is_wary = true;
                self.review(index, config);
            }
        }
        let (index, mode) = match cleared {
            Some(index) => (index, Mode::Granted),
            None => (self.next(speculative, may_speculate)?, Mode::Speculative),
        };
        let flow = &mut self.flows[index];
        let Departure { entry, place, wants_ack, is_repeat } = flow.depart(&mut self.pool)?;
        counters.speculated += u64::from(mode == Mode::Speculative);
        counters.resent += u64::from(is_repeat);
        let packet = Packet {
            age: Wait::between(entry.born, now),
            len: entry.len,
            cargo: Some(share(&entry.cargo)),
            ..Packet::message(self.me, flow.to, Body::Data { place, mode, wants_ack })
        };
        self.review(index, config);
        Some(packet)
    }

    /// Takes a grant, an acknowledgement or a refusal.
    #[inline]
    pub fn handle_answer(
        &mut self,
        now: Instant,
        answer: &Packet<P>,
        config: &NetworkConfig,
        counters: &mut Counters,
    ) {
        let Some(index) = self.by_party.get(&answer.sender()).map(|&index| index as usize) else {
            return;
        };
        let flow = &mut self.flows[index];
        match answer.body {
            Body::Grant { flow: id, end, delay } if id == flow.id => {
                // The packets will take about as long to get there as the grant took to get here.
                let delay = Wait(delay.0.saturating_sub(answer.age.plus(answer.age).0));
                flow.is_wary = delay.0 > 0 || !flow.is_reserved_to(end);
                // Grants for later packets say nothing of the oldest, which may be lost.
                flow.progress_at = if flow.awaits_grant() { now } else { flow.progress_at };
                if delay.0 == 0 || self.pending.len() >= Lane::COUNT * config.endpoint_packets {
                    flow.clear(end);
                } else {
                    self.pending.push(Reverse((now + delay.duration(), index as u32, id, end.0)));
                }
            }
            Body::Ack { flow: id, end } if id == flow.id => {
                let (packets, bytes) = flow.release(&mut self.pool, end);
                self.held[flow.to.lane.index()] -= packets;
                counters.acknowledged += packets as u64;
                counters.acknowledged_bytes += u64::from(bytes);
                flow.progress_at = if packets > 0 { now } else { flow.progress_at };
                if flow.len() == 0 {
                    self.by_party.remove(&self.flows.remove(index).to);
                    return;
                }
            }
            Body::Nack { flow: id, sequence } if id == flow.id => {
                flow.refuse(&mut self.pool, sequence)
            }
            _ => return,
        }
        self.review(index, config);
    }

    /// Lets go the packets whose granted time has come.
    #[inline]
    pub fn handle_time(&mut self, now: Instant, config: &NetworkConfig) {
        while let Some(&Reverse((_, index, id, end))) =
            self.pending.peek().filter(|due| due.0.0 <= now)
        {
            self.pending.pop();
            if let Some(flow) = self.flows.get_mut(index as usize).filter(|flow| flow.id == id) {
                flow.clear(Sequence(end));
                self.review(index as usize, config);
            }
        }
    }

    /// Starts again each flow that has stood still for too long.
    pub fn sweep(&mut self, now: Instant, config: &NetworkConfig) {
        for index in 0..self.rotas.listed.len() {
            let is_stuck = |flow: &&mut Flow| now.since(flow.progress_at) >= config.resend_after;
            if let Some(flow) = self.flows.get_mut(index).filter(is_stuck) {
                flow.go_back(&mut self.pool);
                flow.progress_at = now;
                self.review(index, config);
            }
        }
    }

    /// Drops all that it has for `party`.
    pub fn abandon(&mut self, party: Party, counters: &mut Counters) {
        if let Some(index) = self.by_party.remove(&party) {
            let packets = self.flows.remove(index as usize).release_all(&mut self.pool);
            self.held[party.lane.index()] -= packets;
            counters.unreachable += packets as u64;
        }
    }
}
