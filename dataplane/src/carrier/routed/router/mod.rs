//! One switch of a network.
//!
//! Its memory is shared, so only outputs are contended. A packet is queued for its output as it
//! arrives, and keeps its place in its input's buffer until it leaves: that is what holds the
//! switch before.

mod broadcast;
mod endpoints;
mod faults;
mod links;

use std::collections::VecDeque;
use std::sync::Arc;

use control::routing::{Navigator, Outlook};
use control::topology::{Endpoint, Level, Order, SwitchId, Topology};
use control::{Instant, Lane, PortId, PortSet64};
use slab::Slab;

use self::endpoints::Terminal;
use self::faults::Avoidance;
use super::packet::{Body, Ticket};
use super::queues::Queues;
use super::{
    Arbitration, Channel, Channels, Class, Counters, Hop, Link, LinkStatus, NetworkConfig, Packet,
};
use crate::transport::{self, Party, Signal, Sink, Source, Wait};

/// Reports of probes that wait for the driver. Past this, the oldest is dropped.
const MAX_HOPS: usize = 256;
/// Sweeps in one `resend_after`.
const SWEEPS: u32 = 4;

#[derive(Debug)]
struct Held<P> {
    packet: Packet<P>,
    since: Instant,
    /// The input and the channel whose buffer it takes up.
    charge: Option<(PortId, Channel)>,
    /// For a broadcast that has been copied: the ports that owe a verdict, and whether any was bad.
    awaited: PortSet64,
    has_failed: bool,
}

#[derive(Debug)]
struct Trunk {
    link: Link<Ticket>,
    /// Of the way in, and of the way out.
    orders: [Order; 2],
    /// How many of the navigator's bulletins this link has been offered since any changed.
    told: usize,
    avoidance: Avoidance,
}

/// A switch whose packets carry a `P`. Its first ports are links, and the rest endpoints.
///
/// In each pass, with a time that never goes back, a driver calls:
///
/// 1. [`handle_frame`](Self::handle_frame) for what its links have brought;
/// 2. [`handle_time`](Self::handle_time);
/// 3. for each endpoint [`offer`](Self::offer), then [`inject`](Self::inject) and
///    [`eject`](Self::eject) as fast as the endpoint's own line would, and [`take`](Self::take);
/// 4. for each link that can send a frame, [`poll_packet`](Self::poll_packet) as long as the frame
///    has room, and then [`poll_status`](Self::poll_status).
#[derive(Debug)]
pub struct Router<P> {
    me: SwitchId,
    config: NetworkConfig,
    transport: transport::Config,
    topology: Arc<Topology>,
    navigator: Navigator,
    levels: Level,
    first_endpoint: Endpoint,
    trunks: Vec<Trunk>,
    terminals: Vec<Terminal<P>>,
    store: Slab<Held<P>>,
    queues: Queues,
    /// The links that it has declared down.
    down: PortSet64,
    /// As in its bulletin.
    flushes: u32,
    /// Whether any bulletin has changed since its driver last asked.
    has_news: bool,
    /// The endpoints that it has no route to, once they have been counted.
    unreachable: Option<u32>,
    /// Until then, packets wait for a link that has never been up.
    meet_by: Instant,
    check_at: Instant,
    sweep_at: Instant,
    /// The ports that may have speculative packets waiting.
    speculating: PortSet64,
    time_to_wait: Wait,
    is_closed: bool,
    last_arrival: u64,
    hops: VecDeque<Hop>,
    counters: Counters,
    /// Empty unless it has been reserved.
    traffic: Vec<u64>,
    share: fn(&P) -> P,
    rng: fastrand::Rng,
}

struct Look<'a> {
    queues: &'a Queues,
    rng: &'a mut fastrand::Rng,
}

impl Outlook for Look<'_> {
    #[inline]
    fn pick(&mut self, options: usize) -> usize {
        self.rng.u32(..options as u32) as usize
    }

    #[inline]
    fn backlog(&mut self, port: PortId) -> u32 {
        self.queues.backlog(port)
    }
}

impl<P> Router<P> {
    /// The memory of a packet that is in a switch, of one that its endpoint keeps, and of each pair
    /// of endpoints that have talked.
    pub const BYTES_PER: [usize; 3] = [
        size_of::<Held<P>>() + Queues::BYTES_PER_PACKET,
        Source::<P>::BYTES_PER_PACKET,
        Sink::<P>::BYTES_PER_PARTY,
    ];

    /// The most cargoes that the switch `me` holds, and about the memory that it [`reserve`](Self::reserve)s.
    pub fn capacity(topology: &Topology, me: SwitchId, config: &NetworkConfig) -> (usize, usize) {
        let (links, endpoints) = (topology.links(me).len(), topology.endpoints_of(me).len());
        let (levels, [in_switch, at_endpoint, pair]) =
            (config.routing.levels(topology.shape()), Self::BYTES_PER);
        let each_endpoint =
            config.max_at_endpoint() * at_endpoint + 3 * topology.endpoints() * pair;
        let bytes =
            config.max_in_router(links, endpoints, levels) * in_switch + endpoints * each_endpoint;
        (config.max_cargoes(links, endpoints, levels), bytes)
    }

    /// `seed` must differ from one start to the next. `share` gives another reference to a cargo.
    pub fn new(
        topology: Arc<Topology>,
        me: SwitchId,
        config: NetworkConfig,
        now: Instant,
        seed: u64,
        share: fn(&P) -> P,
    ) -> Self {
        let (mut rng, endpoints) = (fastrand::Rng::with_seed(seed), topology.endpoints_of(me));
        let trunks = topology.links(me).iter().map(|far| Trunk {
            link: Link::new(config.link, rng.u64(..)),
            orders: [topology.links(far.switch)[far.port.index()].order, far.order],
            told: 0,
            avoidance: Avoidance::default(),
        });
        let trunks: Vec<_> = trunks.collect();
        Self {
            me,
            config,
            transport: config.transport(),
            flushes: 0,
            has_news: true,
            unreachable: None,
            navigator: Navigator::new(topology.clone(), me, config.routing),
            levels: config.routing.levels(topology.shape()),
            first_endpoint: Endpoint(endpoints.start),
            queues: Queues::new(trunks.len() + endpoints.len()),
            trunks,
            terminals: endpoints.map(|number| Terminal::new(Endpoint(number), &mut rng)).collect(),
            topology,
            store: Slab::new(),
            down: PortSet64::EMPTY,
            meet_by: now + config.link.dead_after,
            check_at: now,
            sweep_at: now,
            speculating: PortSet64::EMPTY,
            time_to_wait: Wait::of(config.time_to_wait),
            is_closed: false,
            last_arrival: 0,
            hops: VecDeque::new(),
            counters: Counters::default(),
            traffic: Vec::new(),
            share,
            rng,
        }
    }

    /// Takes now all the memory that packets could need. Otherwise it is taken as they come.
    pub fn reserve(&mut self) {
        let packets =
            self.config.max_in_router(self.trunks.len(), self.terminals.len(), self.levels);
        self.store.reserve_exact(packets);
        self.queues.reserve(packets);
        self.hops.reserve_exact(MAX_HOPS);
        self.traffic.resize(self.topology.switches().len(), 0);
        self.trunks.iter_mut().for_each(|trunk| trunk.link.reserve());
        let endpoints = self.topology.endpoints();
        self.terminals.iter_mut().for_each(|terminal| terminal.reserve(endpoints, &self.config));
    }

    /// What it has done.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// After [`reserve`](Self::reserve): by switch, the bytes that its endpoints were offered for it.
    pub fn traffic(&self) -> &[u64] {
        &self.traffic
    }

    /// How each of its links stands.
    pub fn links(&self) -> impl ExactSizeIterator<Item = LinkStatus> {
        self.trunks
            .iter()
            .map(|trunk| LinkStatus { is_slow: trunk.avoidance.is_on, ..trunk.link.status() })
    }

    /// Whether no packet is in its queues or unacknowledged on its links.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.store.is_empty()
    }

    /// Drops the speculative packets that have waited too long, and sees to the slower timers.
    #[inline]
    pub fn handle_time(&mut self, now: Instant) {
        for port in self.speculating {
            for channel in (self.queues.waiting(port) & Channels::SPECULATIVE).iter() {
                while self.queues.waiting(port).contains(channel)
                    && self.queues.first(port, channel).1 < now.as_nanos()
                {
                    let ticket = self.queues.pop(port, channel);
                    self.counters.expired += 1;
                    self.refuse(now, ticket, port);
                }
            }
            self.speculating
                .set(port, !(self.queues.waiting(port) & Channels::SPECULATIVE).is_empty());
        }
        if now >= self.check_at {
            self.check_links(now);
        }
        if now >= self.sweep_at {
            self.sweep_at = now + self.config.resend_after / SWEEPS;
            self.sweep(now);
        }
    }

    #[inline]
    fn keep(
        &mut self,
        now: Instant,
        packet: Packet<P>,
        charge: Option<(PortId, Channel)>,
    ) -> Ticket {
        let held =
            Held { packet, since: now, charge, awaited: PortSet64::EMPTY, has_failed: false };
        self.store.insert(held) as Ticket
    }

    #[inline]
    fn refund(&mut self, charge: Option<(PortId, Channel)>) {
        let Some((port, channel)) = charge else { return };
        match port.index().checked_sub(self.trunks.len()) {
            None => self.trunks[port.index()].link.free(channel),
            Some(terminal) => self.terminals[terminal].refund(channel),
        }
    }

    #[inline]
    fn release(&mut self, ticket: Ticket) -> Packet<P> {
        let Held { packet, charge, .. } = self.store.remove(ticket as usize);
        self.refund(charge);
        packet
    }

    /// Gives a packet that starts here its route. If there is none, it is dropped and returned.
    #[inline]
    fn launch(&mut self, now: Instant, ticket: Ticket) -> Option<Packet<P>> {
        let packet = &mut self.store[ticket as usize].packet;
        let mut look = Look { queues: &self.queues, rng: &mut self.rng };
        let Some(route) = self.navigator.depart(self.topology.home(packet.to), &mut look) else {
            return Some(self.release(ticket));
        };
        packet.route = route;
        self.forward(now, ticket, None);
        None
    }

    /// Queues a packet for the next port of its route. `input` is the link that it came by.
    #[inline]
    fn forward(&mut self, now: Instant, ticket: Ticket, input: Option<PortId>) {
        let packet = &mut self.store[ticket as usize].packet;
        let (came, to) = (std::mem::take(&mut packet.level), packet.to);
        let Some(port) = packet.route.next_port() else {
            return match self.port_of(to) {
                Some(port) => self.enqueue(now, port, ticket),
                None => self.extend_route(now, ticket, input, came),
            };
        };
        let Some(trunk) = self.trunks.get(port.index()).filter(|_| !self.down.contains(port))
        else {
            return self.refuse(now, ticket, port);
        };
        if let Some(input) = input {
            packet.level = trunk.orders[1].level_after(self.trunks[input.index()].orders[0], came);
        }
        if packet.level < self.levels {
            self.enqueue(now, port, ticket)
        } else {
            self.refuse(now, ticket, port)
        }
    }

    /// A detour can be longer than a route holds, so the switch at the route's end writes the rest.
    #[cold]
    fn extend_route(&mut self, now: Instant, ticket: Ticket, input: Option<PortId>, came: Level) {
        let packet = &mut self.store[ticket as usize].packet;
        let mut look = Look { queues: &self.queues, rng: &mut self.rng };
        let Some(route) = self.navigator.depart(self.topology.home(packet.to), &mut look) else {
            return drop(self.release(ticket));
        };
        (packet.route, packet.level) = (route, came);
        self.forward(now, ticket, input);
    }

    #[inline]
    fn port_of(&self, endpoint: Endpoint) -> Option<PortId> {
        let terminal = endpoint.0.wrapping_sub(self.first_endpoint.0) as usize;
        (terminal < self.terminals.len()).then(|| PortId::new(self.trunks.len() + terminal))
    }

    #[inline]
    fn enqueue(&mut self, now: Instant, port: PortId, ticket: Ticket) {
        let packet = &self.store[ticket as usize].packet;
        let channel = packet.channel();
        // Late enough that no age reaches back before zero.
        let arrival = now.as_nanos() + u64::from(u32::MAX);
        let key = if Channels::SPECULATIVE.contains(channel) {
            self.speculating.insert(port);
            now.as_nanos() + u64::from(self.time_to_wait.0.saturating_sub(packet.waited.0))
        } else if self.config.arbitration == Arbitration::Arrival
            || packet.class() == Class::Broadcast
        {
            self.last_arrival = arrival.max(self.last_arrival + 1);
            self.last_arrival
        } else {
            arrival - u64::from(packet.age.0)
        };
        self.queues.push(port, channel, ticket, key);
    }

    /// Takes the first packet of a channel, and adds its wait to its age.
    #[inline]
    fn dequeue(&mut self, now: Instant, port: PortId, channel: Channel) -> Ticket {
        let ticket = self.queues.pop(port, channel);
        let Held { packet, since, charge, .. } = &mut self.store[ticket as usize];
        let wait = Wait::between(*since, now);
        (packet.age, packet.waited) = (packet.age.plus(wait), packet.waited.plus(wait));
        if let (Body::Probe(probe), Some((input, _))) = (packet.body, *charge) {
            let (index, level) = (packet.route.taken() as u8, packet.level);
            let hop = Hop { probe, index, switch: self.me, input, output: port, level, wait };
            let (report, charge) =
                (Packet::message(packet.to, packet.sender(), Body::Report(hop)), charge.take());
            let report = self.keep(now, report, charge);
            self.launch(now, report);
        }
        ticket
    }

    /// Drops a packet that cannot leave by `port`, and tells whoever waits for it. The answer
    /// takes over its place in the buffer, so there is always room for one.
    #[cold]
    fn refuse(&mut self, now: Instant, ticket: Ticket, port: PortId) {
        let Held { packet, since, .. } = &mut self.store[ticket as usize];
        match packet.body {
            Body::Transport(Signal::Data(data)) => {
                let nack = Body::Transport(data.refusal());
                (*packet, *since) = (Packet::message(packet.to, packet.sender(), nack), now);
                self.launch(now, ticket);
            }
            Body::Broadcast { ticket: original, .. } => {
                self.release(ticket);
                self.count_verdict(now, original, port, false);
            }
            _ => drop(self.release(ticket)),
        }
    }

    /// Sends a probe from one of its endpoints, unless that has no room for one just now.
    pub fn trace(
        &mut self,
        now: Instant,
        from: Endpoint,
        to: Endpoint,
        lane: Lane,
        probe: u32,
    ) -> bool {
        let packet = Packet::message(from, Party { endpoint: to, lane }, Body::Probe(probe));
        let is_open = self.terminal(from).open().has(packet.class());
        if is_open {
            self.admit(now, from, packet);
        }
        is_open
    }

    /// The next report of `probe` that has come back.
    pub fn take_hop(&mut self, probe: u32) -> Option<Hop> {
        self.hops.remove(self.hops.iter().position(|hop| hop.probe == probe)?)
    }
}
