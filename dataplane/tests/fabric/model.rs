//! Three nodes with one port each, on a wire that a test may tamper with. It allocates nothing
//! once it is built.

use std::time::Duration;

use control::{ArbiterConfig, Cells, Discipline, Instant, Lane, Matcher, PortId, PortSet};
use dataplane::carrier::segment::{FabricConfig, Node, NodeId, Retransmission, wire};
use dataplane::crossbar::{AdapterConfig, Ingress, Permit, WhenFull};

pub const NODES: usize = 3;
const PASS: Duration = Duration::from_micros(20);
const RING_BYTES: usize = 4 << 20;

type Frame = &'static [u8];

pub struct Host {
    pub node: Node<Frame>,
    adapter: Ingress<Frame>,
    remote_inputs: Vec<Ingress<Frame>>,
    permits: Vec<Permit>,
    /// Frames from the uplink, each behind its length.
    ring: Vec<u8>,
    /// Whether it runs. Its ring fills either way.
    pub is_running: bool,
    /// By the node that they came from.
    pub delivered: [usize; NODES],
}

pub struct Model {
    pub now: Instant,
    pub hosts: [Host; NODES],
    rng: fastrand::Rng,
    frame: Vec<u8>,
}

fn host(me: usize, dead_after: Duration, seed: u64) -> Host {
    let (me, slot_cells) = (NodeId::new(me), Cells(32));
    let fabric = FabricConfig {
        name: "model".into(),
        terms: String::new(),
        nodes: vec![(String::new(), 1); NODES],
        first_arbiter: NodeId::new(0),
        arbiter: ArbiterConfig {
            ports: NODES,
            matcher: Matcher::plain(Discipline::Islip),
            iterations: 2,
            slot_cells,
            egress_cells: slot_cells,
            age_limit: None,
        },
        control_vlan: 1,
        data_vlan: 2,
        mtu: 1500,
        bits_per_second: 1_000_000_000,
        retransmission: Retransmission::Selective,
        window: Cells(2048),
        speculation: true,
        time_to_wait: Duration::from_micros(100),
        dead_after,
    };
    let local = AdapterConfig {
        ports: NODES,
        outputs: 1,
        remote_inputs: NODES - 1,
        queue_frames: 256,
        lossy_frames: 0,
        egress_cells: Cells(256),
        slot_cells: Cells(32),
        speculation: true,
        stall_timeout: Duration::MAX,
        flood_patience: Duration::MAX,
    };
    Host {
        node: Node::new(&fabric, me, Instant::default(), seed),
        adapter: fabric.adapter(me, PortId::new(0), WhenFull::Drop, &local),
        remote_inputs: Ingress::remote_inputs(&local),
        permits: Vec::with_capacity(Node::<Frame>::max_permits(NODES, 1)),
        ring: Vec::with_capacity(RING_BYTES),
        is_running: true,
        delivered: [0; NODES],
    }
}

impl Host {
    fn arrive(&mut self, frame: &[u8]) {
        if self.ring.len() + size_of::<usize>() + frame.len() <= RING_BYTES {
            self.ring.extend(frame.len().to_ne_bytes());
            self.ring.extend(frame);
        }
    }

    fn receive(&mut self, now: Instant) {
        let mut rest = &self.ring[..];
        while let Some((len, frames)) = rest.split_first_chunk() {
            let frame;
            (frame, rest) = frames.split_at(usize::from_ne_bytes(*len));
            self.node.handle_frame(now, frame);
        }
        self.ring.clear();
        while self.node.unload(now, &mut self.remote_inputs, PortSet::EMPTY, |from, frames, _| {
            self.delivered[from.index()] += frames.count()
        }) {}
        self.node.poll_permits(now, &mut self.permits);
        self.permits.drain(..).for_each(|permit| permit.apply(&mut self.adapter, &mut self.node));
    }
}

impl Model {
    pub fn new(seed: u64, dead_after: Duration) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let hosts = std::array::from_fn(|me| host(me, dead_after, rng.u64(..)));
        Self { now: Instant::default(), hosts, rng, frame: Vec::with_capacity(1 << 16) }
    }

    /// Each of `flows` sends about `frames` in a pass, short and long. `tamper` may change what is on the wire.
    pub fn run(
        &mut self,
        duration: Duration,
        (flows, frames): (&[(usize, usize)], f64),
        mut tamper: impl FnMut(&mut Vec<u8>),
    ) {
        for _ in 0..duration.as_nanos() / PASS.as_nanos() {
            self.now = self.now + PASS;
            for me in 0..NODES {
                let (before, rest) = self.hosts.split_at_mut(me);
                let Some((host, after)) =
                    rest.split_first_mut().filter(|(host, _)| host.is_running)
                else {
                    continue;
                };
                for &(_, to) in flows.iter().filter(|(from, _)| *from == me) {
                    for _ in 0..(frames + self.rng.f64()) as usize {
                        let len = [60, 300, 1500, 9000][self.rng.usize(..4)];
                        _ = host.adapter.enqueue(
                            NodeId::new(to),
                            Lane::Low,
                            &[1; 9000][..len],
                            len,
                        );
                    }
                }
                host.adapter.announce(&mut host.node);
                host.receive(self.now);
                host.node.poll_transmit(self.now, usize::MAX, |frame| {
                    self.frame.clear();
                    self.frame.extend(frame);
                    tamper(&mut self.frame);
                    let others = (0..me).zip(&mut *before).chain((me + 1..).zip(&mut *after));
                    others
                        .filter(|(node, _)| {
                            wire::addressee(frame).is_none_or(|to| to.index() == *node)
                        })
                        .for_each(|(_, other)| other.arrive(&self.frame));
                });
            }
        }
    }
}
