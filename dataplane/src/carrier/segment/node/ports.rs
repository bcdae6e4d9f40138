//! The transport's source and sink for each of the node's ports.
//!
//! Streams lose nothing while their session lasts, so no flow needs a timer. When a session ends, the
//! flows that used it are given up at both ends.

use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane, PortId, PortSet64};

use super::Node;
use crate::carrier::segment::record::Packet;
use crate::carrier::segment::{FabricConfig, MAX_NODE_PORTS, NodeId, endpoint, home};
use crate::carrier::{Carrier, RemotePort};
use crate::crossbar::{CargoStore, Mode};
use crate::transport::{
    self, Contents, Delivery, FlowId, Message, Party, Signal, Sink, Source, Wait,
};

/// A sink takes its memory for this many remote ports when its own is opened.
const USUAL_ENDPOINTS: usize = 256;

struct Terminal<F> {
    source: Source<F>,
    sink: Sink<F>,
    is_reserved: bool,
    /// When it may have something to send, and when it may next send anything but data.
    due_at: Instant,
    signal_at: Instant,
    /// Since when its sink has had packets that the crossbar had no room for.
    behind_since: Option<Instant>,
}

pub(super) struct Ports<F> {
    terminals: Vec<Terminal<F>>,
    /// Those whose `due_at` counts, and those whose sink may have packets.
    active: PortSet64,
    landed: PortSet64,
    config: transport::Config,
    speculation: bool,
    time_to_wait: Duration,
    pub counters: transport::Counters,
}

impl<F: AsRef<[u8]>> Ports<F> {
    pub fn new(config: &FabricConfig, rng: &mut fastrand::Rng) -> Self {
        let terminal = |port| {
            let (me, (is_reserved, due_at, signal_at, behind_since)) =
                (endpoint(config.me, port), Default::default());
            let (source, sink) = (Source::new(me, FlowId(rng.u64(..))), Sink::new(me));
            Terminal { source, sink, is_reserved, due_at, signal_at, behind_since }
        };
        let terminals = PortSet64::first(MAX_NODE_PORTS).into_iter().map(terminal).collect();
        let (active, landed, counters) = Default::default();
        let FabricConfig { speculation, time_to_wait, .. } = *config;
        Self {
            terminals,
            active,
            landed,
            config: config.transport(),
            speculation,
            time_to_wait,
            counters,
        }
    }

    pub fn reserve(&mut self, port: PortId) {
        let terminal = &mut self.terminals[port.index()];
        if !std::mem::replace(&mut terminal.is_reserved, true) {
            terminal.source.reserve(&self.config);
            terminal.sink.reserve(USUAL_ENDPOINTS, &self.config);
        }
    }

    /// Those that are leaving, and those that have landed.
    pub fn frames(&self) -> (usize, usize) {
        let all = || self.terminals.iter();
        (all().map(|it| it.source.frames()).sum(), all().map(|it| it.sink.frames()).sum())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.active.into_iter().map(|port| self.terminals[port.index()].due_at).min()
    }

    #[inline]
    fn wake(&mut self, port: PortId) {
        self.terminals[port.index()].due_at = Instant::default();
        self.active.insert(port);
    }

    /// Gives up all flows to and from `node`. What has landed from it is still delivered.
    pub fn abandon(&mut self, node: NodeId) {
        for port in PortSet64::first(MAX_NODE_PORTS) {
            let Terminal { source, sink, .. } = &mut self.terminals[port.index()];
            for endpoint in
                PortSet64::first(MAX_NODE_PORTS).into_iter().map(|it| endpoint(node, it))
            {
                for lane in Lane::ALL {
                    source.abandon(Party { endpoint, lane }, &mut self.counters);
                    sink.abandon(Party { endpoint, lane });
                }
            }
            self.wake(port);
        }
    }

    /// Takes a packet from `node`, and returns the refusal if there is no room for it.
    #[inline]
    pub fn handle_packet(
        &mut self,
        now: Instant,
        node: NodeId,
        packet: Packet,
        cargo: Option<F>,
    ) -> Option<Packet> {
        let Packet { ports: [far, port], lane, signal, .. } = packet;
        self.wake(port);
        let Terminal { source, sink, behind_since, .. } = &mut self.terminals[port.index()];
        let (from, config, counters) =
            (Party { endpoint: endpoint(node, far), lane }, &self.config, &mut self.counters);
        match signal {
            Signal::Data(data) => {
                let is_behind =
                    behind_since.is_some_and(|since| now.since(since) >= self.time_to_wait);
                let is_welcome = data.mode == Mode::Granted || !(is_behind || sink.is_closed);
                let cargo = cargo.filter(|_| is_welcome).map(|cargo| (cargo, packet.len));
                if !cargo
                    .is_some_and(|cargo| sink.handle_data(now, from, data, cargo, config, counters))
                {
                    let (ports, signal) = ([port, far], data.refusal());
                    return Some(Packet {
                        ports,
                        lane,
                        signal,
                        len: 0,
                        segment_size: None,
                        is_repeated: false,
                    });
                }
                self.landed.insert(port);
            }
            Signal::Reserve { place, len, .. } => sink.handle_reservation(from, place, len, false),
            answer => source.handle_answer(now, from, answer, Wait(0), config, counters),
        }
        None
    }

    /// Hands `post` all that the sources and sinks may send now.
    #[inline]
    fn poll(
        &mut self,
        now: Instant,
        signal_gap: Duration,
        share: fn(&F) -> F,
        mut post: impl FnMut(Message<F>),
    ) {
        let (config, counters, is_open) =
            (&self.config, &mut self.counters, [true, self.speculation]);
        for port in self.active {
            let Terminal { source, sink, due_at, signal_at, .. } =
                &mut self.terminals[port.index()];
            if *due_at > now {
                continue;
            }
            source.handle_time(now, config);
            for lane in Lane::ALL.into_iter().rev() {
                std::iter::from_fn(|| {
                    source.poll_data(now, lane, is_open, share, config, counters)
                })
                .for_each(&mut post);
            }
            let postponed = (now < *signal_at).then_some(*signal_at);
            while postponed.is_none()
                && let Some(signal) =
                    sink.poll_answer(now, config).or_else(|| source.poll_reservation(counters))
            {
                *signal_at = now + signal_gap;
                post(signal);
            }
            let next = source.deadline().into_iter().chain(postponed).min();
            *due_at = next.unwrap_or_default();
            self.active.set(port, next.is_some());
        }
    }
}

impl<S: CargoStore> Node<S> {
    /// While it is closed it grants no reservation, so that it can empty.
    pub fn set_closed(&mut self, is_closed: bool) {
        for port in PortSet64::first(MAX_NODE_PORTS) {
            self.ports.terminals[port.index()].sink.is_closed = is_closed;
            self.ports.wake(port);
        }
    }

    /// Whether it holds no frame, leaving or landed.
    pub fn is_empty(&self) -> bool {
        self.ports.terminals.iter().all(|it| it.source.is_empty() && it.sink.is_empty())
    }

    /// Moves what the ports have to send into the outboxes of the nodes that it is for.
    #[inline]
    pub(super) fn poll_ports(&mut self, now: Instant) {
        let present = self.reachable | self.awaited;
        self.ports.poll(now, self.tuning.signal_gap, S::share_cargo, |message| {
            let Message { from, to: Party { endpoint: to, lane }, signal, len, cargo, .. } =
                message;
            let ((node, far), segment_size) = (home(to), cargo.as_ref().and_then(S::segment_size));
            if present.contains(node) {
                let packet = Packet {
                    ports: [home(from).1, far],
                    lane,
                    signal,
                    len,
                    segment_size,
                    is_repeated: false,
                };
                self.peers[node.index()].outbox.push(packet, cargo);
            }
        });
    }
}

impl<S: CargoStore> Carrier<S::Frame> for Node<S> {
    const HAS_TREE: bool = false;
    const TAKES_TRAINS: bool = true;

    fn is_own(&self, endpoint: Endpoint) -> bool {
        home(endpoint).0 == self.me
    }

    #[inline]
    fn room(&self, port: PortId, to: Party) -> usize {
        self.ports.terminals[port.index()].source.room(to, &self.ports.config)
    }

    #[inline]
    fn send(&mut self, now: Instant, port: PortId, to: Party, cargo: S::Frame, contents: Contents) {
        let Ports { terminals, config, counters, .. } = &mut self.ports;
        if !(self.proven | self.awaited).contains(home(to.endpoint).0) {
            return counters.unreachable += contents.frames() as u64;
        }
        let len = cargo.as_ref().len() as u16;
        terminals[port.index()].source.offer(now, to, cargo, len, contents, config);
        self.ports.wake(port);
    }

    #[inline]
    fn landed_ports(&self) -> PortSet64 {
        self.ports.landed
    }

    #[inline]
    fn receive(
        &mut self,
        now: Instant,
        port: PortId,
        accepts: impl FnMut(Party) -> bool,
    ) -> Option<Delivery<S::Frame>> {
        let Terminal { sink, behind_since, .. } = &mut self.ports.terminals[port.index()];
        let delivery = sink.take(accepts);
        if sink.is_empty() {
            *behind_since = None;
            self.ports.landed.remove(port);
        } else if delivery.is_none() {
            behind_since.get_or_insert(now);
        }
        delivery.inspect(|_| self.ports.wake(port))
    }

    fn flush_stations(&mut self, _: Instant, port: PortId) {
        let before = self.own_ports[port.index()];
        self.describe(port, RemotePort { flushes: before.flushes.wrapping_add(1), ..before });
    }

    #[inline]
    fn poll_remote_ports(&mut self, mut report: impl FnMut(Endpoint, RemotePort)) {
        for node in std::mem::take(&mut self.changed) {
            let is_unreachable = self.unreachable().contains(node);
            for (port, &state) in self.peers[node.index()].ports.iter().enumerate() {
                report(endpoint(node, PortId::new(port)), RemotePort { is_unreachable, ..state });
            }
        }
    }
}
