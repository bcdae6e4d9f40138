//! A switch's own endpoints: what they send into it, and what it delivers to them.

use control::topology::{Endpoint, Level, Span};
use control::{Instant, Lane, PortId};

use super::{MAX_HOPS, Router};
use crate::carrier::routed::broadcaster::Broadcaster;
use crate::carrier::routed::packet::{Body, FlowId, Party};
use crate::carrier::routed::sink::Sink;
use crate::carrier::routed::source::Source;
use crate::carrier::routed::{Channel, Channels, Class, Delivery, NetworkConfig, Packet};

/// Packets in a row that the high lane, or unicast, may send while the rest waits.
const RUN: u8 = 15;

#[derive(Debug)]
pub(super) struct Terminal<P> {
    /// The channels in which it has as many packets in the switch as a link has credits.
    full: Channels,
    injected: [u8; Channel::PLACES],
    turn: u8,
    pub source: Source<P>,
    pub sink: Sink<P>,
    pub broadcaster: Broadcaster<P>,
}

impl<P> Terminal<P> {
    pub fn new(me: Endpoint, rng: &mut fastrand::Rng) -> Self {
        let (full, injected, turn) = Default::default();
        let source = Source::new(me, FlowId(rng.u64(..)));
        let broadcaster = Broadcaster::new(me, FlowId(rng.u64(..)));
        Self { full, injected, turn, source, sink: Sink::new(me), broadcaster }
    }

    pub fn reserve(&mut self, endpoints: usize, config: &NetworkConfig) {
        self.source.reserve(config);
        self.sink.reserve(endpoints, config);
        self.broadcaster.reserve(config);
    }

    #[inline]
    pub fn open(&self) -> Channels {
        Class::first_levels() - self.full
    }

    #[inline]
    pub fn refund(&mut self, channel: Channel) {
        self.injected[channel.index()] -= 1;
        self.full.set(channel, false);
    }
}

impl<P> Router<P> {
    #[inline]
    fn place(&self, endpoint: Endpoint) -> usize {
        endpoint.index() - self.first_endpoint.index()
    }

    #[inline]
    pub(super) fn terminal(&self, endpoint: Endpoint) -> &Terminal<P> {
        &self.terminals[self.place(endpoint)]
    }

    /// The numbers of its own endpoints, and how many the network has.
    pub(crate) fn endpoints(&self) -> (std::ops::Range<u32>, usize) {
        (self.topology.endpoints_of(self.me), self.topology.endpoints())
    }

    /// From now on its endpoints take no more cargo, so that it can empty.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// How many more packets one of its endpoints may be offered in `lane`.
    #[inline]
    pub fn room(&self, from: Endpoint, lane: Lane) -> usize {
        self.config.endpoint_packets - self.terminal(from).source.held(lane)
    }

    /// Has an endpoint that has [`room`](Self::room) send `cargo`, which is `len` bytes long.
    #[inline]
    pub fn offer(
        &mut self,
        now: Instant,
        from: Endpoint,
        to: Endpoint,
        lane: Lane,
        cargo: P,
        len: u16,
    ) {
        let place = self.place(from);
        if let Some(bytes) = self.traffic.get_mut(self.topology.home(to).index()) {
            *bytes += u64::from(len);
        }
        self.terminals[place].source.offer(
            now,
            Party { endpoint: to, lane },
            cargo,
            len,
            &self.config,
        );
    }

    /// How many more broadcasts to `span` it may be offered. Another span waits until all are done.
    pub fn broadcast_room(&self, from: Endpoint, span: Span) -> usize {
        self.terminal(from).broadcaster.room(span, &self.config)
    }

    /// Has an endpoint send `cargo` to all in `span` but itself.
    pub fn broadcast(
        &mut self,
        now: Instant,
        from: Endpoint,
        span: Span,
        lane: Lane,
        cargo: P,
        len: u16,
    ) {
        let place = self.place(from);
        self.terminals[place].broadcaster.offer(now, span, lane, cargo, len);
    }

    /// What an endpoint has been offered for one other, and keeps until it is acknowledged.
    pub(crate) fn unicasts(&self, from: Endpoint) -> impl Iterator<Item = &P> {
        self.terminal(from).source.cargoes()
    }

    #[inline]
    pub(crate) fn broadcasts(&self, from: Endpoint) -> impl Iterator<Item = &P> {
        self.terminal(from).broadcaster.cargoes()
    }

    /// The packets that its endpoints keep until they are acknowledged.
    pub fn leaving(&self) -> usize {
        let held = |Terminal { source, broadcaster, .. }: &Terminal<P>| {
            broadcaster.cargoes().len()
                + Lane::ALL.into_iter().map(|lane| source.held(lane)).sum::<usize>()
        };
        self.terminals.iter().map(held).sum()
    }

    /// The packets that its endpoints have acknowledged, and that their hosts have not taken.
    pub fn landed(&self) -> usize {
        self.terminals.iter().map(|terminal| terminal.sink.ready()).sum()
    }

    /// Moves one packet from an endpoint into the switch, and returns the length of its cargo.
    #[inline]
    pub fn inject(&mut self, now: Instant, from: Endpoint) -> Option<usize> {
        let place = self.place(from);
        let (terminal, config, counters) =
            (&mut self.terminals[place], &self.config, &mut self.counters);
        let open = terminal.open();
        terminal.source.handle_time(now, config);
        let mut packet = None;
        if open.has(Class::Control) {
            packet = terminal
                .sink
                .poll_answer(now, config)
                .or_else(|| terminal.source.poll_reservation(counters));
        }
        // The high lane, the low one and broadcast, which each come first now and then.
        let first = [0, 1, 2][usize::from(terminal.turn.saturating_sub(RUN - 1))];
        for kind in (0..3).map(|step| (first + step) % 3) {
            if packet.is_some() {
                break;
            }
            packet = match [Lane::High, Lane::Low].get(kind) {
                Some(&lane) if terminal.source.held(lane) == 0 => None,
                Some(&lane) => {
                    terminal.source.poll_data(now, lane, open, self.share, config, counters)
                }
                None if open.has(Class::Broadcast) => {
                    terminal.broadcaster.poll(now, self.share, counters)
                }
                None => None,
            };
        }
        let len = packet.as_ref()?.cargo_len();
        terminal.turn = (terminal.turn + u8::from(len > 0)) % (RUN + 2);
        self.admit(now, from, packet?);
        Some(len)
    }

    #[inline]
    pub(super) fn admit(&mut self, now: Instant, from: Endpoint, packet: Packet<P>) {
        let (place, class) = (self.place(from), packet.class());
        let (terminal, channel) = (&mut self.terminals[place], class.at(Level(0)));
        terminal.injected[channel.index()] += 1;
        terminal.full.set(channel, terminal.injected[channel.index()] >= self.config.link.credits);
        let port = PortId::new(self.trunks.len() + place);
        let ticket = self.keep(now, packet, Some((port, channel)));
        if class == Class::Broadcast {
            self.fan_out(now, ticket, port);
        } else if let Some(Packet { to: endpoint, lane, .. }) = self.launch(now, ticket) {
            self.terminals[place].source.abandon(Party { endpoint, lane }, &mut self.counters);
        }
    }

    /// Moves one packet from the switch to an endpoint, and returns the length of its cargo.
    #[inline]
    pub fn eject(&mut self, now: Instant, to: Endpoint) -> Option<usize> {
        let place = self.place(to);
        let port = PortId::new(self.trunks.len() + place);
        let waiting = Some(self.queues.waiting(port)).filter(|waiting| !waiting.is_empty())?;
        let channel =
            self.queues.choose(port, waiting & self.terminals[place].sink.open(&self.config))?;
        let ticket = self.dequeue(now, port, channel);
        let (Terminal { source, sink, .. }, packet) =
            (&mut self.terminals[place], &mut self.store[ticket as usize].packet);
        let (len, config, counters) = (packet.cargo_len(), &self.config, &mut self.counters);
        match packet.body {
            Body::Data { .. } if self.is_closed => {}
            Body::Data { .. } => {
                if !sink.handle_data(now, packet, config, counters) {
                    self.refuse(now, ticket, port);
                    return Some(len);
                }
            }
            Body::Broadcast { ticket: original, .. } => {
                let is_good =
                    self.is_closed || sink.handle_broadcast(now, packet, config, counters);
                self.count_verdict(now, original, port, is_good);
            }
            Body::Reserve { place, len, is_repeat } => {
                sink.handle_reservation(packet.sender(), place, len, is_repeat)
            }
            Body::Report(hop) => {
                self.hops.drain(..self.hops.len() / MAX_HOPS);
                self.hops.push_back(hop);
            }
            _ => source.handle_answer(now, packet, config, counters),
        }
        self.release(ticket);
        Some(len)
    }

    /// The next packet for an endpoint's host. Each flow's come once, and in order.
    #[inline]
    pub fn take(&mut self, to: Endpoint) -> Option<Delivery<P>> {
        let place = self.place(to);
        self.terminals[place].sink.take()
    }
}
