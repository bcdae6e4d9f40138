//! An endpoint's receiving side: it grants reservations, and puts each flow back in order.
//!
//! A grant promises both room and a time. So granted packets never wait in the network for this
//! endpoint, however slowly its host reads, and no tree of full buffers grows back from it.

use std::collections::VecDeque;
use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane, Pacer};
use rustc_hash::FxHashMap;

use super::packet::{Body, FlowId, Party, Place, Wait};
use super::{Channels, Class, Counters, NetworkConfig, Packet};
use crate::crossbar::Mode;
use crate::transport::Sequence;

/// A reservation takes this many hundredths of its packets' time. The rest pays for control.
const PERCENT_RESERVED: u64 = 105;
/// Sweeps for which a flow may hold room and not use it. A source that lives starts again sooner.
const MAX_IDLE_SWEEPS: u8 = 16;

/// A packet for the host.
#[derive(Debug)]
pub struct Delivery<P> {
    /// Who sent it.
    pub from: Endpoint,
    /// What was sent.
    pub cargo: P,
    /// Whether others have it too.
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
struct Berth<P> {
    ready: VecDeque<Delivery<P>>,
    /// Packets that have overtaken another, each with whether it wants acknowledging.
    early: FxHashMap<(Endpoint, u32), (P, bool)>,
    promised: usize,
    to_grant: VecDeque<Endpoint>,
    /// SRP's one variable: until when the endpoint is spoken for.
    next_free: Pacer,
}

impl<P> Berth<P> {
    /// Takes back a flow's promises, and drops what it has sent early.
    fn revoke(&mut self, from: Endpoint, inbound: &mut Inbound) {
        for offset in 0..std::mem::take(&mut inbound.reach) {
            self.early.remove(&(from, inbound.next.plus(offset as usize).0));
        }
        self.promised -= std::mem::take(&mut inbound.granted) as usize;
        inbound.wanted = 0;
    }
}

#[derive(Debug)]
pub(super) struct Sink<P> {
    me: Endpoint,
    berths: [Berth<P>; Lane::COUNT],
    to_ack: VecDeque<Party>,
    flows: FxHashMap<Party, Inbound>,
    /// By source, the flow of its broadcasts and the next place in that.
    broadcasts: FxHashMap<Endpoint, (FlowId, Sequence)>,
    broadcasts_ready: usize,
    /// When it was first too full for a broadcast, since it last had none.
    behind_since: Option<Instant>,
}

#[inline]
fn time_for(packets: u32, len: u16, config: &NetworkConfig) -> Duration {
    let bits = u64::from(packets) * u64::from(len) * 8;
    Duration::from_nanos(bits * PERCENT_RESERVED * 10_000_000 / config.bits_per_second)
}

impl<P> Sink<P> {
    /// For each party that it has ever heard from.
    pub const BYTES_PER_PARTY: usize = 2 * size_of::<(Party, Inbound)>();

    pub fn new(me: Endpoint) -> Self {
        let berth = |_| {
            let (ready, early, to_grant) = Default::default();
            Berth { ready, early, promised: 0, to_grant, next_free: Pacer::new(Duration::ZERO) }
        };
        let (to_ack, flows, broadcasts, broadcasts_ready, behind_since) = Default::default();
        Self {
            me,
            berths: Lane::ALL.map(berth),
            to_ack,
            flows,
            broadcasts,
            broadcasts_ready,
            behind_since,
        }
    }

    pub fn reserve(&mut self, endpoints: usize, config: &NetworkConfig) {
        for Berth { ready, early, to_grant, .. } in &mut self.berths {
            ready.reserve_exact(2 * config.endpoint_packets + config.broadcasts());
            early.reserve(4 * config.endpoint_packets);
            to_grant.reserve_exact(endpoints);
        }
        self.to_ack.reserve_exact(Lane::COUNT * endpoints);
        self.flows.reserve(Lane::COUNT * endpoints);
        self.broadcasts.reserve(endpoints);
    }

    /// Packets that are in order, and that the host has not taken.
    pub fn ready(&self) -> usize {
        self.berths.iter().map(|berth| berth.ready.len()).sum()
    }

    /// Without reservations, a full endpoint can only leave its packets in the network.
    #[inline]
    pub fn open(&self, config: &NetworkConfig) -> Channels {
        let is_full =
            |lane: &Lane| self.berths[lane.index()].ready.len() >= config.endpoint_packets;
        let full = Lane::ALL.into_iter().filter(|lane| !config.srp && is_full(lane));
        full.fold(Channels::ALL, |open, lane| open - Class::Data(lane, Mode::Granted).channels())
    }

    /// The record of the flow of `place`, unless that has been succeeded.
    #[inline]
    fn find<'a>(
        flows: &'a mut FxHashMap<Party, Inbound>,
        berth: &mut Berth<P>,
        from: Party,
        place: Place,
    ) -> Option<&'a mut Inbound> {
        let new = || Inbound { flow: place.flow, next: place.base, ..Inbound::default() };
        let inbound = flows.entry(from).or_insert_with(new);
        if place.flow.is_before(inbound.flow) {
            return None;
        } else if place.flow != inbound.flow || inbound.next.is_before(place.base) {
            berth.revoke(from.endpoint, inbound);
            (inbound.flow, inbound.next) = (place.flow, place.base);
        }
        inbound.idle_sweeps = 0;
        Some(inbound)
    }

    #[inline]
    pub fn handle_reservation(&mut self, from: Party, place: Place, len: u16, is_repeat: bool) {
        let berth = &mut self.berths[from.lane.index()];
        let Some(inbound) = Self::find(&mut self.flows, berth, from, place) else { return };
        if is_repeat {
            berth.revoke(from.endpoint, inbound);
            if !std::mem::replace(&mut inbound.owes_ack, true) {
                self.to_ack.push_back(from);
            }
        }
        if inbound.next.plus(inbound.wanted as usize).is_before(place.sequence) {
            (inbound.wanted, inbound.len) = (place.sequence.since(inbound.next) as u32, len.max(1));
            if !std::mem::replace(&mut inbound.is_listed, true) {
                berth.to_grant.push_back(from.endpoint);
            }
        }
    }

    /// Takes the cargo of a data packet, and says whether there was room for it.
    #[inline]
    pub fn handle_data(
        &mut self,
        now: Instant,
        packet: &mut Packet<P>,
        config: &NetworkConfig,
        counters: &mut Counters,
    ) -> bool {
        let (from, room) = (packet.sender(), config.endpoint_packets);
        let berth = &mut self.berths[from.lane.index()];
        let (Body::Data { place, mut wants_ack, .. }, Some(cargo)) =
            (packet.body, packet.cargo.take())
        else {
            return true;
        };
        let Some(inbound) = Self::find(&mut self.flows, berth, from, place) else { return true };
        let offset = place.sequence.since(inbound.next);
        let has_place = offset < inbound.granted as usize || (!config.srp && offset == 0);
        if place.sequence.is_before(inbound.next) {
            wants_ack = true;
        } else if offset >= room || !(has_place || berth.ready.len() + berth.early.len() < room) {
            return false;
        } else {
            if config.srp && offset >= inbound.wanted as usize {
                berth.next_free.spend(now, time_for(1, packet.len, config));
            }
            if offset > 0 {
                berth.early.insert((from.endpoint, place.sequence.0), (cargo, wants_ack));
                inbound.reach = inbound.reach.max(offset as u32 + 1);
                counters.resequenced += 1;
                return true;
            }
            wants_ack |= Self::deliver(berth, from.endpoint, inbound, cargo);
        }
        if wants_ack && !std::mem::replace(&mut inbound.owes_ack, true) {
            self.to_ack.push_back(from);
        }
        true
    }

    /// Readies the next packet and those that waited for it. Says whether they want acknowledging.
    #[inline]
    fn deliver(berth: &mut Berth<P>, from: Endpoint, inbound: &mut Inbound, cargo: P) -> bool {
        let (mut due, mut any_wants_ack) = (Some((cargo, false)), false);
        while let Some((cargo, wants_ack)) = due {
            berth.ready.push_back(Delivery { from, cargo, is_broadcast: false });
            berth.promised -= usize::from(inbound.granted > 0);
            for count in [&mut inbound.wanted, &mut inbound.granted, &mut inbound.reach] {
                *count = count.saturating_sub(1);
            }
            (inbound.next, any_wants_ack) = (inbound.next.plus(1), any_wants_ack || wants_ack);
            due =
                (inbound.reach > 0).then(|| berth.early.remove(&(from, inbound.next.0))).flatten();
        }
        any_wants_ack
    }

    /// Takes the cargo of a broadcast, and says whether its source may let go of it.
    pub fn handle_broadcast(
        &mut self,
        now: Instant,
        packet: &mut Packet<P>,
        config: &NetworkConfig,
        counters: &mut Counters,
    ) -> bool {
        let (Body::Broadcast { place, .. }, Some(cargo)) = (packet.body, packet.cargo.take())
        else {
            return false;
        };
        let (flow, next) = self.broadcasts.entry(packet.from).or_insert((place.flow, place.base));
        if place.flow.is_before(*flow) {
            return true;
        } else if place.flow != *flow || next.is_before(place.base) {
            (*flow, *next) = (place.flow, place.base);
        }
        if place.sequence != *next {
            return place.sequence.is_before(*next);
        }
        if self.broadcasts_ready < config.broadcasts() {
            let delivery = Delivery { from: packet.from, cargo, is_broadcast: true };
            self.berths[packet.lane.index()].ready.push_back(delivery);
            self.broadcasts_ready += 1;
        } else if now.since(*self.behind_since.get_or_insert(now)) >= config.flood_patience {
            counters.flood_backlog += 1;
        } else {
            return false;
        }
        *next = next.plus(1);
        true
    }

    /// The next acknowledgement or grant.
    #[inline]
    pub fn poll_answer(&mut self, now: Instant, config: &NetworkConfig) -> Option<Packet<P>> {
        let (party, body) = match self.to_ack.pop_front() {
            Some(party) => {
                let inbound = self.flows.get_mut(&party)?;
                inbound.owes_ack = false;
                (party, Body::Ack { flow: inbound.flow, end: inbound.next })
            }
            None => Lane::ALL.into_iter().rev().find_map(|lane| self.grant(now, lane, config))?,
        };
        Some(Packet::message(self.me, party, body))
    }

    /// Flows take turns, a chunk at a time.
    #[inline]
    fn grant(&mut self, now: Instant, lane: Lane, config: &NetworkConfig) -> Option<(Party, Body)> {
        let (berth, room) = (&mut self.berths[lane.index()], config.endpoint_packets);
        let free = room.saturating_sub(berth.ready.len() + berth.promised);
        let (party, inbound, packets) = loop {
            let party = Party { endpoint: *berth.to_grant.front()?, lane };
            let inbound = self.flows.get_mut(&party)?;
            let chunk = (config.chunk_bytes / usize::from(inbound.len)).clamp(1, room / 4);
            match (inbound.wanted - inbound.granted).min(chunk as u32) {
                packets if packets as usize > free => return None,
                0 => (inbound.is_listed, _) = (false, berth.to_grant.pop_front()),
                packets => break (party, inbound, packets),
            }
        };
        (inbound.granted, inbound.idle_sweeps) = (inbound.granted + packets, 0);
        berth.promised += packets as usize;
        inbound.is_listed = inbound.granted < inbound.wanted;
        match inbound.is_listed {
            true => berth.to_grant.rotate_left(1),
            false => _ = berth.to_grant.pop_front(),
        }
        let time = time_for(packets, inbound.len, config);
        let delay = Wait::between(now, berth.next_free.spend(now, time));
        if lane == Lane::High {
            self.berths[Lane::Low.index()].next_free.spend(now, time);
        }
        let end = inbound.next.plus(inbound.granted as usize);
        Some((party, Body::Grant { flow: inbound.flow, end, delay }))
    }

    /// The next packet for the host, from the high lane first.
    #[inline]
    pub fn take(&mut self) -> Option<Delivery<P>> {
        let delivery = self.berths.iter_mut().rev().find_map(|berth| berth.ready.pop_front())?;
        self.broadcasts_ready -= usize::from(delivery.is_broadcast);
        self.behind_since = self.behind_since.filter(|_| self.broadcasts_ready > 0);
        Some(delivery)
    }

    /// Takes back the room of flows whose source is gone, or has long been silent.
    pub fn sweep(&mut self, is_gone: impl Fn(Endpoint) -> bool) {
        if self.berths.iter().all(|berth| berth.promised == 0 && berth.early.is_empty()) {
            return;
        }
        for (party, inbound) in self.flows.iter_mut().filter(|(_, it)| it.wanted + it.reach > 0) {
            inbound.idle_sweeps += 1;
            if inbound.idle_sweeps >= MAX_IDLE_SWEEPS || is_gone(party.endpoint) {
                self.berths[party.lane.index()].revoke(party.endpoint, inbound);
            }
        }
    }
}
