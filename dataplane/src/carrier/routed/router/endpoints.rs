//! A switch's own endpoints: what they send into it, and what it delivers to them.

use control::topology::{Endpoint, Level, Span};
use control::{Instant, Lane, PortId, PortSet64};

use super::{MAX_HOPS, Router};
use crate::carrier::routed::broadcaster::Broadcaster;
use crate::carrier::routed::packet::Body;
use crate::carrier::routed::{Channel, Channels, Class, NetworkConfig, Packet};
use crate::carrier::{Carrier, RemotePort};
use crate::crossbar::Mode;
use crate::transport::{Contents, Delivery, FlowId, Party, Signal, Sink, Source};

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
        self.source.reserve(&config.transport());
        self.sink.reserve(endpoints, &config.transport());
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

    /// Its own endpoints.
    pub fn endpoints(&self) -> impl Iterator<Item = Endpoint> + use<P> {
        self.topology.endpoints_of(self.me).map(Endpoint)
    }

    /// While it is closed its endpoints take no more cargo, so that it can empty.
    pub fn set_closed(&mut self, is_closed: bool) {
        self.is_closed = is_closed;
    }

    /// How many more packets one of its endpoints may be offered in `lane`.
    #[inline]
    pub fn room(&self, from: Endpoint, lane: Lane) -> usize {
        self.config.endpoint_packets.saturating_sub(self.terminal(from).source.held(lane))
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
        self.load(now, self.place(from), Party { endpoint: to, lane }, cargo, len, Contents::Frame);
    }

    #[inline]
    fn load(
        &mut self,
        now: Instant,
        place: usize,
        to: Party,
        cargo: P,
        len: u16,
        contents: Contents,
    ) {
        if let Some(bytes) = self.traffic.get_mut(self.topology.home(to.endpoint).index()) {
            *bytes += if contents == Contents::Copy { 0 } else { u64::from(len) };
        }
        self.terminals[place].source.offer(now, to, cargo, len, contents, &self.transport);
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

    /// The packets that its endpoints keep until they are acknowledged.
    pub fn leaving(&self) -> usize {
        let held = |Terminal { source, broadcaster, .. }: &Terminal<P>| {
            broadcaster.len() + Lane::ALL.into_iter().map(|lane| source.held(lane)).sum::<usize>()
        };
        self.terminals.iter().map(held).sum()
    }

    /// The packets that its endpoints have acknowledged, and that their hosts have not taken.
    pub fn landed(&self) -> usize {
        self.terminals.iter().map(|terminal| terminal.sink.frames()).sum()
    }

    /// Moves one packet from an endpoint into the switch, and returns the length of its cargo.
    #[inline]
    pub fn inject(&mut self, now: Instant, from: Endpoint) -> Option<usize> {
        let place = self.place(from);
        let missed = if self.terminals[place].broadcaster.len() > 0 {
            self.unreachable_endpoints()
        } else {
            0
        };
        let (terminal, config, counters) =
            (&mut self.terminals[place], &self.transport, &mut self.counters);
        let open = terminal.open();
        terminal.source.handle_time(now, config);
        let mut packet = None;
        if open.has(Class::Control) {
            packet = terminal
                .sink
                .poll_answer(now, config)
                .or_else(|| terminal.source.poll_reservation(counters))
                .map(Packet::from);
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
                    let is_open = Mode::ALL.map(|mode| open.has(Class::Data(lane, mode)));
                    terminal
                        .source
                        .poll_data(now, lane, is_open, self.share, config, counters)
                        .map(Packet::from)
                }
                None if open.has(Class::Broadcast) => {
                    terminal.broadcaster.poll(now, self.share, missed, counters)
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
        // Without reservations, a full endpoint can only leave its packets in the network.
        let (config, sink) = (&self.transport, &self.terminals[place].sink);
        let full = Lane::ALL
            .into_iter()
            .filter(|&lane| !config.srp && sink.ready(lane) >= config.sink_packets);
        let open =
            full.fold(waiting, |open, lane| open - Class::Data(lane, Mode::Granted).channels());
        let channel = self.queues.choose(port, open)?;
        let ticket = self.dequeue(now, port, channel);
        let (Terminal { source, sink, .. }, packet) =
            (&mut self.terminals[place], &mut self.store[ticket as usize].packet);
        let (len, config, counters) = (packet.cargo_len(), &self.transport, &mut self.counters);
        let from = packet.sender();
        let cargo =
            packet.cargo.take().filter(|_| !self.is_closed).map(|cargo| (cargo, packet.len));
        match packet.body {
            Body::Transport(Signal::Data(data)) => {
                let is_refused = cargo
                    .is_some_and(|it| !sink.handle_data(now, from, data, it, config, counters));
                if is_refused {
                    self.refuse(now, ticket, port);
                    return Some(len);
                }
            }
            Body::Broadcast { ticket: original, place, .. } => {
                let patience = self.config.flood_patience;
                let is_good = cargo.is_none_or(|cargo| {
                    sink.handle_broadcast(now, from, place, cargo, patience, config, counters)
                });
                self.count_verdict(now, original, port, is_good);
            }
            Body::Transport(Signal::Reserve { place, len, is_repeat }) => {
                sink.handle_reservation(from, place, len, is_repeat)
            }
            Body::Transport(answer) => {
                source.handle_answer(now, from, answer, packet.age, config, counters)
            }
            Body::Report(hop) => {
                self.hops.drain(..self.hops.len() / MAX_HOPS);
                self.hops.push_back(hop);
            }
            _ => {}
        }
        self.release(ticket);
        Some(len)
    }

    /// The next packet for an endpoint's host. Each flow's come once, and in order.
    #[inline]
    pub fn take(&mut self, to: Endpoint) -> Option<Delivery<P>> {
        let place = self.place(to);
        self.terminals[place].sink.take(|_| true)
    }
}

/// Each port of the bridge is one of the switch's endpoints, in order.
impl<F: AsRef<[u8]>> Carrier<F> for Router<F> {
    const HAS_TREE: bool = true;
    const TAKES_TRAINS: bool = false;

    fn is_own(&self, endpoint: Endpoint) -> bool {
        self.topology.endpoints_of(self.me).contains(&endpoint.0)
    }

    #[inline]
    fn room(&self, port: PortId, to: Party) -> usize {
        self.terminals[port.index()].source.room(to, &self.transport)
    }

    #[inline]
    fn send(&mut self, now: Instant, port: PortId, to: Party, cargo: F, contents: Contents) {
        let len = cargo.as_ref().len() as u16;
        self.load(now, port.index(), to, cargo, len, contents);
    }

    fn send_to_all(&mut self, now: Instant, port: PortId, lane: Lane, frame: F) -> Result<(), F> {
        let everyone =
            Span { first: Endpoint(0), last: Endpoint(self.topology.endpoints() as u32 - 1) };
        let (broadcaster, len) =
            (&mut self.terminals[port.index()].broadcaster, frame.as_ref().len());
        if broadcaster.room(everyone, &self.config) == 0 {
            return Err(frame);
        }
        broadcaster.offer(now, everyone, lane, frame, len as u16);
        Ok(())
    }

    #[inline]
    fn landed_ports(&self) -> PortSet64 {
        let ports = PortSet64::first(self.terminals.len()).into_iter();
        ports.filter(|port| !self.terminals[port.index()].sink.is_empty()).collect()
    }

    #[inline]
    fn receive(
        &mut self,
        _: Instant,
        port: PortId,
        accepts: impl FnMut(Party) -> bool,
    ) -> Option<Delivery<F>> {
        self.terminals[port.index()].sink.take(accepts)
    }

    fn flush_stations(&mut self, now: Instant, port: PortId) {
        self.flushes ^= 1 << port.index();
        self.announce(now);
    }

    #[inline]
    fn poll_remote_ports(&mut self, mut report: impl FnMut(Endpoint, RemotePort)) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        for switch in self.topology.switches().filter(|&switch| switch != self.me) {
            let (flushes, is_unreachable) =
                (self.navigator.bulletin(switch).flushes, !self.reaches(switch));
            for (nth, endpoint) in self.topology.endpoints_of(switch).map(Endpoint).enumerate() {
                let flushes = (flushes >> nth & 1) as u8;
                report(endpoint, RemotePort { flushes, is_unreachable, ..RemotePort::OPEN });
            }
        }
    }
}
