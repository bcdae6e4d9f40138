//! An endpoint's sending side of speculative reservation (SRP).
//!
//! A flow reserves its destination and, while its source has nothing granted to send, goes ahead
//! speculatively. What is refused goes again at the granted time. Every packet is kept until it is
//! acknowledged, since a failed switch takes with it what it held.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::flow::{Departure, Entry, Flow, Pool};
use super::{Config, Contents, Counters, Data, FlowId, Message, Party, Sequence, Signal, Wait};
use crate::crossbar::Mode;

/// What a flow may be waiting to send.
#[derive(Clone, Copy)]
enum Class {
    Reservation,
    Data(Lane, Mode),
}

impl Class {
    const COUNT: usize = 1 + Lane::COUNT * Mode::ALL.len();

    #[inline]
    const fn index(self) -> usize {
        match self {
            Self::Reservation => 0,
            Self::Data(lane, mode) => 1 + 2 * lane.index() + mode as usize,
        }
    }
}

/// For each class, the flows that may have such a packet, in turn.
#[derive(Debug, Default)]
struct Rotas {
    queues: [VecDeque<u32>; Class::COUNT],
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

/// One endpoint's packets for all others. They carry a `P`.
#[derive(Debug)]
pub struct Source<P> {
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
    pub(crate) const BYTES_PER_PACKET: usize = size_of::<Entry<P>>() + size_of::<Flow>() + 80;

    pub(crate) fn new(me: Endpoint, first: FlowId) -> Self {
        let (held, rotas, pending, pool, flows, by_party, last_born) = Default::default();
        Self { me, held, rotas, pending, pool, flows, by_party, last_id: first, last_born }
    }

    pub(crate) fn reserve(&mut self, config: &Config) {
        // A train that has been let in is taken whole, so there can be more than `room` allows.
        let packets = 2 * Lane::COUNT * config.source_packets;
        self.rotas.queues.iter_mut().for_each(|queue| queue.reserve_exact(packets));
        self.rotas.listed.reserve_exact(packets);
        self.pending.reserve_exact(packets);
        self.pool.reserve_exact(packets);
        self.flows.reserve_exact(packets);
        // A table that is at most half full tidies itself in place.
        self.by_party.reserve(2 * packets);
    }

    #[inline]
    pub(crate) fn held(&self, lane: Lane) -> usize {
        self.held[lane.index()]
    }

    /// How many more packets it should be offered for `to`. A flow may hold no more than it leaves
    /// free, so that one slow destination leaves room for the others.
    #[inline]
    pub(crate) fn room(&self, to: Party, config: &Config) -> usize {
        let free = config.source_packets.saturating_sub(self.held(to.lane));
        match self.by_party.get(&to).map(|&index| &self.flows[index as usize]) {
            None => (free / 2).max(1),
            Some(flow) if flow.bytes as usize >= config.max_bytes => 0,
            Some(flow) => free.saturating_sub(flow.len()) / 2,
        }
    }

    /// The frames that it keeps until they are acknowledged.
    pub(crate) fn frames(&self) -> usize {
        self.pool.iter().map(|(_, entry)| entry.contents.frames()).sum()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.pool.is_empty()
    }

    #[inline]
    pub(crate) fn offer(
        &mut self,
        now: Instant,
        to: Party,
        cargo: P,
        len: u16,
        contents: Contents,
        config: &Config,
    ) {
        let open = || self.flows.insert(Flow::new(self.last_id.take_next(), to, now)) as u32;
        let index = *self.by_party.entry(to).or_insert_with(open) as usize;
        self.rotas.listed.resize(self.rotas.listed.len().max(index + 1), 0);
        // Switches would not keep packets of one age in order.
        self.last_born = now.max(Instant::from_nanos(self.last_born.as_nanos() + 1));
        self.flows[index].push(&mut self.pool, cargo, len, contents, self.last_born);
        self.held[to.lane.index()] += 1;
        self.review(index, config);
    }

    #[inline]
    fn review(&mut self, index: usize, config: &Config) {
        let flow = &self.flows[index];
        if config.srp && flow.needs_reservation() {
            self.rotas.list(Class::Reservation, index);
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
    pub(crate) fn poll_reservation(&mut self, counters: &mut Counters) -> Option<Message<P>> {
        let index = self.next(Class::Reservation, |flow, _| flow.needs_reservation())?;
        let flow = &mut self.flows[index];
        let (place, len, is_repeat) = flow.reserve();
        counters.reservations += 1;
        Some(Message::new(self.me, flow.to, Signal::Reserve { place, len, is_repeat }))
    }

    /// The next packet of `lane`. `is_open` says, by [`Mode`], whether the carrier has room for one.
    #[inline]
    pub(crate) fn poll_data(
        &mut self,
        now: Instant,
        lane: Lane,
        is_open: [bool; Mode::ALL.len()],
        share: fn(&P) -> P,
        config: &Config,
        counters: &mut Counters,
    ) -> Option<Message<P>> {
        let [granted, speculative] = Mode::ALL.map(|mode| Class::Data(lane, mode));
        let may_send =
            |flow: &Flow, pool: &_| flow.to.lane == lane && flow.may_send(pool, config.srp);
        let may_speculate = |flow: &Flow, _: &_| flow.to.lane == lane && flow.may_speculate();
        let cleared =
            is_open[Mode::Granted as usize].then(|| self.next(granted, may_send)).flatten();
        if cleared.is_some() || is_open.contains(&false) {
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
        let Departure { entry, place, wants_ack, is_repeat } = flow.depart(&mut self.pool, mode)?;
        counters.speculated += u64::from(mode == Mode::Speculative);
        counters.resent += u64::from(is_repeat);
        let data = Data { place, mode, wants_ack, contents: entry.contents };
        let packet = Message {
            age: Wait::between(entry.born, now),
            len: entry.len,
            cargo: Some(share(&entry.cargo)),
            ..Message::new(self.me, flow.to, Signal::Data(data))
        };
        self.review(index, config);
        Some(packet)
    }

    /// Takes a grant, an acknowledgement or a refusal, which has been on its way for `age`.
    #[inline]
    pub(crate) fn handle_answer(
        &mut self,
        now: Instant,
        from: Party,
        answer: Signal,
        age: Wait,
        config: &Config,
        counters: &mut Counters,
    ) {
        let Some(index) = self.by_party.get(&from).map(|&index| index as usize) else {
            return;
        };
        let flow = &mut self.flows[index];
        match answer {
            Signal::Grant { flow: id, end, delay } if id == flow.id => {
                // The packets will take about as long to get there as the grant took to get here.
                let delay = Wait(delay.0.saturating_sub(age.plus(age).0));
                flow.is_wary = delay.0 > 0 || !flow.is_reserved_to(end);
                // Grants for later packets say nothing of the oldest, which may be lost.
                flow.progress_at = if flow.awaits_grant() { now } else { flow.progress_at };
                if delay.0 == 0 || self.pending.len() >= Lane::COUNT * config.source_packets {
                    flow.clear(end);
                } else {
                    self.pending.push(Reverse((now + delay.duration(), index as u32, id, end.0)));
                }
            }
            Signal::Ack { flow: id, end } if id == flow.id => {
                let packets = flow.release(&mut self.pool, end, counters);
                self.held[flow.to.lane.index()] -= packets;
                flow.progress_at = if packets > 0 { now } else { flow.progress_at };
                if flow.len() == 0 {
                    self.by_party.remove(&self.flows.remove(index).to);
                    return;
                }
            }
            Signal::Nack { flow: id, sequence } if id == flow.id => {
                counters.refused += 1;
                flow.refuse(&mut self.pool, sequence)
            }
            _ => return,
        }
        self.review(index, config);
    }

    /// When [`handle_time`](Self::handle_time) will next have something to do.
    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.pending.peek().map(|due| due.0.0)
    }

    /// Lets go the packets whose granted time has come.
    #[inline]
    pub(crate) fn handle_time(&mut self, now: Instant, config: &Config) {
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

    /// Starts again each flow that has stood still for `patience`.
    pub(crate) fn sweep(&mut self, now: Instant, patience: Duration, config: &Config) {
        for index in 0..self.rotas.listed.len() {
            let is_stuck = |flow: &&mut Flow| now.since(flow.progress_at) >= patience;
            if let Some(flow) = self.flows.get_mut(index).filter(is_stuck) {
                flow.go_back(&mut self.pool);
                flow.progress_at = now;
                self.review(index, config);
            }
        }
    }

    /// Drops all that it has for `party`.
    pub(crate) fn abandon(&mut self, party: Party, counters: &mut Counters) {
        if let Some(index) = self.by_party.remove(&party) {
            let mut flow = self.flows.remove(index as usize);
            self.held[party.lane.index()] -= flow.len();
            counters.unreachable += flow.abandon(&mut self.pool);
        }
    }
}
