//! Three nodes with one port each, on a wire that a test may tamper with. Apart from frames and
//! handshakes, it allocates nothing once it is built.

use std::num::NonZeroU16;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use control::{ArbiterConfig, Cells, Discipline, Instant, Lane, Matcher, PortId};
use dataplane::carrier::Carrier;
use dataplane::carrier::seal::Key;
use dataplane::carrier::segment::{
    Counters, Envelope, FabricConfig, Margins, Member, Node, NodeId, Outlet, Retransmission,
    Underlay, Uplink, endpoint, home,
};
use dataplane::crossbar::{Annotations, CargoStore, FrameStore, Ledger};
use dataplane::frame::ethernet::Vlan;
use dataplane::transport::{Contents, Party};

pub const NODES: usize = 3;
pub const PASS: Duration = Duration::from_micros(20);
const RING_BYTES: usize = 4 << 20;
const PORT: PortId = PortId::new(0);

type Frame = Rc<[u8]>;

/// Its buffers do not count as allocations, just as those from a pool would not.
#[derive(Default)]
pub struct Store(Ledger);

impl FrameStore for Store {
    type Frame = Frame;

    fn ledger(&mut self) -> &mut Ledger {
        &mut self.0
    }

    fn allocate(
        &self,
        len: usize,
        notes: Annotations,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Frame> {
        let mut frame = None;
        allocation_counter::opt_out(|| frame = self.0.allocate(len, notes, fill));
        frame
    }

    fn share(&self, frame: &Frame) -> Frame {
        frame.clone()
    }

    fn splice(&self, frame: &mut Frame, range: Range<usize>, bytes: &[u8]) -> bool {
        self.0.splice(frame, range, bytes)
    }
}

impl CargoStore for Store {
    fn allocate_cargo(
        &self,
        _: Option<PortId>,
        len: usize,
        _: Option<NonZeroU16>,
    ) -> Option<Frame> {
        self.allocate(len, Annotations::default(), |_| {})
    }

    fn bytes_mut(cargo: &mut Frame) -> &mut [u8] {
        Ledger::bytes_mut(cargo)
    }

    fn share_cargo(cargo: &Frame) -> Frame {
        cargo.clone()
    }

    fn allocate_frames(&self, port: PortId, frames: &[&[u8]], burst: &mut Vec<Frame>) -> bool {
        self.0.allocate_frames(port, frames, burst)
    }
}

pub struct Host {
    pub config: FabricConfig,
    pub node: Node<Store>,
    pub uplink: Uplink,
    /// Frames from the uplink, each behind its length.
    ring: Vec<u8>,
    /// Whether it runs. Its ring fills either way.
    pub is_running: bool,
    /// By the node that they were for, and by the one that they came from.
    pub sent: [usize; NODES],
    pub delivered: [usize; NODES],
    /// Frames that were not the next that their sender had sent.
    pub unexpected: usize,
}

/// What a test does to the datagrams that the nodes send.
pub trait Wire {
    /// Sees a body before its uplink does, so a change has a right checksum or seal.
    fn forge(&mut self, _: &mut Envelope, _body: &mut Vec<u8>) {}

    /// Sees a frame on its way to the node `to`.
    fn tamper(&mut self, _to: usize, _frame: &mut Vec<u8>) {}
}

impl Wire for () {}

impl<F: FnMut(usize, &mut Vec<u8>)> Wire for F {
    fn tamper(&mut self, to: usize, frame: &mut Vec<u8>) {
        self(to, frame);
    }
}

pub struct Model {
    pub now: Instant,
    pub hosts: [Host; NODES],
    store: Box<Store>,
    rng: fastrand::Rng,
    body: Vec<u8>,
    frame: Vec<u8>,
}

fn config(me: usize, dead_after: Duration, key: Option<Key>) -> FabricConfig {
    let member = |place| Member {
        place: NodeId::new(place),
        name: format!("n{place}"),
        ports: 1,
        uplinks: 1,
        addresses: Vec::new(),
    };
    FabricConfig {
        name: "model".into(),
        terms: "terms".into(),
        nodes: (0..NODES).map(member).collect(),
        me: NodeId::new(me),
        arbiter: ArbiterConfig {
            ports: NODES,
            matcher: Matcher::plain(Discipline::Islip),
            iterations: 2,
            slot_cells: Cells(32),
            egress_cells: Cells(32),
            age_limit: None,
        },
        underlay: Underlay::Ethernet { control_vlan: 1, data_vlan: 2 },
        key,
        mtu: 1500,
        bits_per_second: 1_000_000_000,
        retransmission: Retransmission::Selective,
        window: Cells(2048),
        speculation: true,
        time_to_wait: Duration::from_micros(100),
        dead_after,
    }
}

impl Host {
    pub fn new(config: FabricConfig, now: Instant, seed: u64) -> Self {
        let (mut node, uplink) = (Node::new(&config, now, seed), Uplink::new(&config, 0, seed));
        // A port takes its memory when it is first opened.
        node.set_ports(|_| Some(Vlan::NONE));
        node.set_ports(|port| (port == PORT).then_some(Vlan::NONE));
        let (ring, (sent, delivered, unexpected)) =
            (Vec::with_capacity(RING_BYTES), Default::default());
        Self { config, node, uplink, ring, is_running: true, sent, delivered, unexpected }
    }

    pub fn counters(&self) -> Counters {
        let mut counters = self.node.counters();
        counters.uplinks += self.uplink.counters;
        counters
    }

    pub fn arrive(&mut self, frame: &[u8]) {
        if self.ring.len() + size_of::<usize>() + frame.len() <= RING_BYTES {
            self.ring.extend(frame.len().to_ne_bytes());
            self.ring.extend(frame);
        }
    }

    /// A frame is its number among those for its reader, over and over.
    fn offer(&mut self, now: Instant, to: usize, len: usize, store: &Store) {
        let party = Party { endpoint: endpoint(NodeId::new(to), PORT), lane: Lane::Low };
        if self.node.room(PORT, party) > 0 {
            let frame = store
                .allocate(len, Annotations::default(), |bytes| bytes.fill(self.sent[to] as u8));
            self.node.send(now, PORT, party, frame.unwrap(), Contents::Frame);
            self.sent[to] += 1;
        }
    }

    fn receive(&mut self, now: Instant, store: &Store) {
        let mut rest = &mut self.ring[..];
        while let Some((len, frames)) = rest.split_first_chunk_mut() {
            let (frame, mut opened);
            ((frame, rest), opened) = (frames.split_at_mut(usize::from_ne_bytes(*len)), None);
            self.uplink.unwrap(now, frame, |envelope, body| opened = Some((envelope, body)));
            opened.into_iter().for_each(|(envelope, body)| {
                self.node.handle_datagram(now, envelope, &frame[body], store)
            });
        }
        self.ring.clear();
        self.node.poll_remote_ports(|_, _| {});
        while let Some(delivery) = self.node.receive(now, PORT, |_| true) {
            let count = &mut self.delivered[home(delivery.from).0.index()];
            self.unexpected += usize::from(delivery.cargo.iter().any(|&byte| byte != *count as u8));
            *count += 1;
        }
    }
}

/// The other nodes, as one node's uplink reaches them.
struct Segment<'a, W> {
    uplink: &'a mut Uplink,
    margins: Margins,
    others: [&'a mut [Host]; 2],
    wire: &'a mut W,
    body: &'a mut Vec<u8>,
    frame: &'a mut Vec<u8>,
}

impl<W: Wire> Outlet for Segment<'_, W> {
    fn has_room(&self, _: usize) -> bool {
        true
    }

    fn send(
        &mut self,
        _: usize,
        mut envelope: Envelope,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    ) {
        self.body.resize(len, 0);
        write(self.body);
        self.wire.forge(&mut envelope, self.body);
        self.frame.resize(self.margins.frame_len(self.body.len()), 0);
        self.frame[self.margins.before..][..self.body.len()].copy_from_slice(self.body);
        if self.uplink.wrap(envelope, self.body.len(), self.frame) {
            let mut others = self.others.iter_mut().flat_map(|hosts| hosts.iter_mut());
            self.wire.tamper(envelope.node.index(), self.frame);
            others.find(|host| host.config.me == envelope.node).unwrap().arrive(self.frame);
        }
    }
}

impl Model {
    pub fn new(seed: u64, dead_after: Duration, key: Option<Key>) -> Self {
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), Instant::default());
        let hosts = std::array::from_fn(|me| {
            Host::new(config(me, dead_after, key.clone()), now, rng.u64(..))
        });
        let [body, frame] = [(); 2].map(|()| Vec::with_capacity(1 << 16));
        Self { now, hosts, store: Box::default(), rng, body, frame }
    }

    /// Each of `flows` sends about `frames` in a pass, short and long.
    pub fn run(
        &mut self,
        duration: Duration,
        (flows, frames): (&[(usize, usize)], f64),
        wire: &mut impl Wire,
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
                        host.offer(
                            self.now,
                            to,
                            [60, 300, 1500, 9000][self.rng.usize(..4)],
                            &self.store,
                        );
                    }
                }
                host.receive(self.now, &self.store);
                host.uplink.poll(self.now, |frame| {
                    for other in before.iter_mut().chain(&mut *after) {
                        frame.clone_into(&mut self.frame);
                        wire.tamper(other.config.me.index(), &mut self.frame);
                        other.arrive(&self.frame);
                    }
                });
                let (uplink, margins, body, frame) =
                    (&mut host.uplink, host.config.margins(), &mut self.body, &mut self.frame);
                host.node.poll_transmit(
                    self.now,
                    &mut Segment { uplink, margins, others: [before, after], wire, body, frame },
                );
            }
        }
    }

    /// Lets it empty. All that was sent must have come once, whole and in order.
    #[track_caller]
    pub fn assert_nothing_lost(&mut self) {
        self.run(Duration::from_millis(200), (&[], 0.0), &mut ());
        for (to, host) in self.hosts.iter().enumerate() {
            assert_eq!(
                (host.delivered, host.unexpected),
                (self.hosts.each_ref().map(|from| from.sent[to]), 0)
            );
        }
    }
}
