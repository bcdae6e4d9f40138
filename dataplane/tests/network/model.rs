//! Routers that speak the real wire format, with a checker on every endpoint.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use control::routing::Routing;
use control::topology::{Endpoint, Span, SwitchId, Topology};
use control::{Instant, Lane, PortId};
use dataplane::carrier::routed::{
    Arbitration, FlowControl, LinkConfig, NetworkConfig, Router, wire,
};

/// Its kind, and its number among those of that kind from its source to its endpoint or span.
type Cargo = [u8; 5];

pub const TICK: Duration = Duration::from_micros(1);
pub const DEAD_TICKS: u64 = 400;
const MTU: usize = wire::mtu_for(400, false);
const BROADCAST: u8 = 2;

pub struct Model {
    pub topology: Arc<Topology>,
    pub config: NetworkConfig,
    /// Unless it is dead.
    pub routers: Vec<Option<Router<Cargo>>>,
    /// By the switch and the link that they lead to.
    wires: Vec<VecDeque<(u64, Vec<u8>)>>,
    pub cut: Vec<[SwitchId; 2]>,
    /// The chance that a frame is lost, and the same again that it is damaged.
    pub loss: f64,
    pub longest_frame: usize,
    /// Those whose hosts take nothing.
    pub stopped: Vec<Endpoint>,
    /// By source, endpoint and kind: how many were sent, and how many have come.
    pub flows: HashMap<(Endpoint, Endpoint, u8), [u32; 2]>,
    /// By the routers, while they handle packets.
    pub allocations: u64,
    pub rng: fastrand::Rng,
    tick: u64,
}

impl Model {
    pub fn new(shape: &str, seed: u64, change: impl FnOnce(&mut NetworkConfig)) -> Self {
        let topology = Arc::new(Topology::new(shape.parse().unwrap()));
        let mut config = NetworkConfig {
            routing: Routing::all_for(topology.shape())[0],
            arbitration: Arbitration::Oldest,
            link: LinkConfig {
                flow_control: FlowControl::Auto,
                credits: 4,
                buffer: 16,
                packet_time: TICK,
                dead_after: TICK * DEAD_TICKS as u32,
            },
            srp: true,
            time_to_wait: 10 * TICK,
            resend_after: 300 * TICK,
            flood_patience: Duration::MAX,
            bits_per_second: 40_000_000,
            chunk_bytes: 40,
            endpoint_packets: 32,
        };
        change(&mut config);
        let (cut, stopped, flows, allocations, tick) = Default::default();
        let wires = vec![VecDeque::new(); 2 * topology.cables().count()];
        let (routers, rng) =
            (topology.switches().map(|_| None).collect(), fastrand::Rng::with_seed(seed));
        let mut model = Self {
            topology,
            config,
            routers,
            wires,
            cut,
            loss: 0.0,
            longest_frame: usize::MAX,
            stopped,
            flows,
            allocations,
            rng,
            tick,
        };
        model.topology.switches().for_each(|switch| model.start(switch));
        model
    }

    pub fn now(&self) -> Instant {
        Instant::default() + TICK * self.tick as u32
    }

    /// With no memory of any earlier life.
    pub fn start(&mut self, switch: SwitchId) {
        let mut router = Router::new(
            self.topology.clone(),
            switch,
            self.config,
            self.now(),
            self.rng.u64(..),
            Cargo::clone,
        );
        router.reserve();
        self.routers[switch.index()] = Some(router);
    }

    pub fn router(&mut self, endpoint: u32) -> &mut Router<Cargo> {
        self.routers[self.topology.home(Endpoint(endpoint)).index()].as_mut().unwrap()
    }

    fn number(&mut self, from: u32, to: u32, kind: u8) -> Cargo {
        let [sent, _] = self.flows.entry((Endpoint(from), Endpoint(to), kind)).or_default();
        let [a, b, c, d] = std::mem::replace(sent, *sent + 1).to_be_bytes();
        [kind, a, b, c, d]
    }

    /// If there is room.
    pub fn send(&mut self, from: u32, to: u32, lane: Lane) {
        if self.router(from).room(Endpoint(from), lane) > 0 {
            let (now, cargo) = (self.now(), self.number(from, to, lane.index() as u8));
            let router = self.router(from);
            self.allocations += allocation_counter::measure(|| {
                router.offer(now, Endpoint(from), Endpoint(to), lane, cargo, 5)
            })
            .count_total;
        }
    }

    /// A source keeps to one span.
    pub fn broadcast(&mut self, from: u32, first: u32, last: u32) {
        let (span, now) = (Span { first: Endpoint(first), last: Endpoint(last) }, self.now());
        if self.router(from).broadcast_room(Endpoint(from), span) > 0 {
            let cargoes: Vec<_> = (first..=last)
                .filter(|&to| to != from)
                .map(|to| self.number(from, to, BROADCAST))
                .collect();
            self.router(from).broadcast(now, Endpoint(from), span, Lane::Low, cargoes[0], 5);
        }
    }

    pub fn run(&mut self, ticks: u64) {
        for _ in 0..ticks {
            self.tick += 1;
            self.topology.switches().for_each(|switch| self.turn(switch));
        }
    }

    fn turn(&mut self, me: SwitchId) {
        let (now, topology, mut frame) = (self.now(), &self.topology, Vec::with_capacity(2 * MTU));
        let Some(router) = &mut self.routers[me.index()] else { return };
        let mut watched = |work: &mut dyn FnMut()| {
            self.allocations += allocation_counter::measure(work).count_total
        };
        let ports = || (0..topology.links(me).len()).map(PortId::new);
        for (port, far) in ports().zip(topology.links(me)) {
            while let Some((_, mut frame)) =
                self.wires[topology.place_of(me, port)].pop_front_if(|frame| frame.0 <= self.tick)
            {
                watched(&mut || {
                    let origin = wire::Origin { terms: 0, switch: far.switch, port: far.port };
                    let Ok(Some(body)) = wire::open(now, &mut frame, origin, None) else { return };
                    let (status, packets) = wire::parse(body).unwrap();
                    let packets = packets
                        .map(|packet| packet.try_map(|&bytes| bytes.try_into().ok()).unwrap());
                    router.handle_frame(now, port, &status, packets);
                });
            }
        }
        watched(&mut || router.handle_time(now));
        for endpoint in topology.endpoints_of(me).map(Endpoint) {
            watched(&mut || {
                (0..2).for_each(|_| _ = (router.inject(now, endpoint), router.eject(now, endpoint)))
            });
            if let Some(delivery) =
                (!self.stopped.contains(&endpoint)).then(|| router.take(endpoint)).flatten()
            {
                let [kind, number @ ..] = delivery.cargo;
                let [_, come] =
                    self.flows.get_mut(&(delivery.from, endpoint, kind)).expect("it was sent here");
                assert_eq!(
                    (u32::from_be_bytes(number), delivery.is_broadcast),
                    (*come, kind == BROADCAST),
                    "once, and in order"
                );
                *come += 1;
            }
        }
        for (port, far) in ports().zip(topology.links(me)) {
            let (origin, mut made) = (wire::Origin { terms: 0, switch: me, port }, None);
            watched(&mut || made = wire::poll_frame(router, now, origin, MTU, None, &mut frame));
            let is_cut =
                self.cut.contains(&[me, far.switch]) || self.cut.contains(&[far.switch, me]);
            if made.is_some()
                && !is_cut
                && frame.len() <= self.longest_frame
                && self.rng.f64() >= self.loss
            {
                let place = self.rng.usize(..frame.len());
                frame[place] ^= u8::from(self.rng.f64() < self.loss);
                self.wires[topology.place_of(far.switch, far.port)]
                    .push_back((self.tick + 1 + u64::from(me.0 % 3), frame.clone()));
            }
        }
    }

    pub fn undelivered(&self) -> u32 {
        self.flows.values().map(|[sent, come]| sent - come).sum()
    }

    /// Runs until all that was sent has come, and no router holds anything.
    #[track_caller]
    pub fn drain(&mut self) {
        for _ in 0..400 {
            self.run(50);
            let is_empty = |router: &Router<_>| router.is_clear() && router.leaving() == 0;
            if self.undelivered() == 0 && self.routers.iter().flatten().all(is_empty) {
                return;
            }
        }
        panic!("{} packets are stuck in {}", self.undelivered(), self.topology.shape());
    }
}
