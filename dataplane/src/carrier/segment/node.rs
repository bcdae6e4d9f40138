//! One host's place in a fabric.

mod receive;
mod reserve;
mod transmit;

use std::time::Duration;

use control::{Instant, PacedArbiter, Pacer, Petitioner, PortSet64, Request};

use super::addresses::Addresses;
use super::config::Tuning;
use super::peer::Peer;
use super::source::Outlets;
use super::wire::{self, Header};
use super::{Counters, FabricConfig, NodeId, SessionEnd};
use crate::crossbar::{Crossbar, Permit, Train};
use crate::frame::ethernet::MAX_FRAME;
use crate::transport::session::Session;

/// A node's end of the uplink, and an arbiter for whoever asks it to be one.
///
/// In each pass, with a time that never goes back, a driver calls:
///
/// 1. [`handle_frame`](Self::handle_frame) for what the uplink has brought;
/// 2. [`unload`](Self::unload), which puts other nodes' frames into the local crossbar;
/// 3. [`poll_permits`](Self::poll_permits), and passes those to the adapters that hold frames for
///    other nodes. For them this is the [`Crossbar`], at any time and with any delay;
/// 4. [`poll_transmit`](Self::poll_transmit).
#[derive(Debug)]
pub struct Node<F> {
    me: NodeId,
    tuning: Tuning,
    /// That of a control frame, but for its receiver and epochs.
    header: Header,
    data_vlan: u16,
    addresses: Addresses,
    entry_bytes_per_frame: usize,
    announcement: Vec<u8>,
    announce_at: Instant,
    rng: fastrand::Rng,

    /// By node, this one included.
    peers: Vec<Peer<F>>,
    others: PortSet64,
    /// The peers with an open session.
    reachable: PortSet64,
    /// Those of them to and from which a full frame of cells has got through.
    proven: PortSet64,
    /// Those not met since the start. Until `meet_by`, frames for them wait and are not dropped.
    awaited: PortSet64,
    meet_by: Instant,
    first_arbiter: NodeId,
    /// Whose grants this node follows.
    leader: NodeId,
    petitioner: Petitioner,
    arbiter: PacedArbiter,

    uplink: Pacer,
    send_turn: NodeId,
    /// SRP's one variable: until when the link to this node has been granted.
    next_free: Pacer,
    /// Until when the link to this node counts as full, going by what has arrived.
    full_until: Instant,
    /// The remote ports that are next for a grant, and next to unload, by node and port.
    grant_turn: (NodeId, control::PortId),
    unload_turn: NodeId,
    is_granting: bool,
    /// Data frames since the last pass, and whether those of that pass were too many.
    arrivals: usize,
    is_off: bool,
    has_worked: bool,

    permits: Vec<Permit>,
    counters: Counters,
    frame: Vec<u8>,
    scratch: Vec<u8>,
}

/// Time for as many timeouts as a stream is allowed.
const MIN_GRACE: Duration = Duration::from_millis(1500);
/// How often a node tells all others its terms.
const ANNOUNCE_PERIOD: Duration = Duration::from_secs(1);

impl<F: AsRef<[u8]>> Node<F> {
    /// The most frames that a driver hands in before it polls. A node that gets so many is
    /// behind its uplink, and switches its egress off until it has caught up.
    pub const MAX_ARRIVALS: usize = 256;

    /// `seed` must differ from one start to the next, since epochs are drawn from it.
    pub fn new(config: &FabricConfig, me: NodeId, now: Instant, seed: u64) -> Self {
        let (tuning, mut rng) = (config.tuning(me), fastrand::Rng::with_seed(seed));
        let nodes = PortSet64::first(config.nodes.len());
        let peers =
            nodes.into_iter().map(|node| Peer::new(config, me, node, Session::new(&mut rng)));
        let [fabric, terms] =
            [&config.name, &config.terms].map(|text| crc32fast::hash(text.as_bytes()));
        let (name, ports) = &config.nodes[me.index()];
        Self {
            me,
            tuning,
            header: Header {
                vlan: config.control_vlan,
                fabric,
                terms,
                from: me,
                to: None,
                epochs: Default::default(),
            },
            data_vlan: config.data_vlan,
            addresses: Addresses::default(),
            entry_bytes_per_frame: wire::entry_bytes_per_frame(config.mtu),
            announcement: format!("{name}\n{}", config.terms).into(),
            announce_at: Instant::default(),
            peers: peers.collect(),
            rng,
            others: nodes.without(me),
            reachable: PortSet64::EMPTY,
            proven: PortSet64::EMPTY,
            awaited: nodes.without(me),
            meet_by: now + config.dead_after,
            first_arbiter: config.first_arbiter,
            leader: me,
            petitioner: Petitioner::new(2 * tuning.batching),
            arbiter: PacedArbiter::new(config.arbiter, tuning.line, tuning.slack),
            // Grants come in batches, and all of one must be usable at once.
            uplink: Pacer::new(tuning.slack + tuning.batching),
            send_turn: me,
            next_free: Pacer::new(tuning.slack),
            full_until: Instant::default(),
            grant_turn: Default::default(),
            unload_turn: me,
            is_granting: true,
            arrivals: 0,
            is_off: false,
            has_worked: false,
            permits: Vec::with_capacity(Self::max_permits(config.nodes.len(), *ports)),
            counters: Counters::default(),
            frame: Vec::with_capacity(MAX_FRAME),
            scratch: Vec::with_capacity(4 * MAX_FRAME),
        }
    }

    /// The most permits that can be on their way to the adapters of `ports`.
    pub fn max_permits(nodes: usize, ports: usize) -> usize {
        nodes * ports * (1 + FabricConfig::SHORT_MESSAGE.0 as usize)
    }

    /// The other nodes that this one has given up on. Frames for them are dropped.
    #[inline]
    pub fn unreachable(&self) -> PortSet64 {
        self.others - self.proven - self.awaited
    }

    /// From now on it grants no reservation, so that it can empty.
    pub fn close(&mut self) {
        self.is_granting = false;
    }

    /// Whether it holds no frame, leaving or landed.
    pub fn is_empty(&self) -> bool {
        self.counters.frames_leaving == 0 && self.peers.iter().all(|peer| peer.busy.is_empty())
    }

    /// Whether more than hellos have come or gone since the last call.
    #[inline]
    pub fn take_activity(&mut self) -> bool {
        std::mem::take(&mut self.has_worked)
    }

    /// What it has done, and what it holds.
    pub fn counters(&self) -> Counters {
        let mut counters = self.counters.clone();
        for node in self.others {
            let peer = &self.peers[node.index()];
            counters.frames_landed += peer.sinks.iter().map(|sink| sink.frames()).sum::<usize>();
            counters.peers[node].is_up = self.proven.contains(node);
            counters.peers[node].is_unreachable = self.unreachable().contains(node);
            counters.peers[node].is_refused =
                peer.refused_at.is_some() && !self.reachable.contains(node);
            counters.peers[node].round_trip = peer.sender.round_trip().mean();
        }
        counters.census_corrections = self.petitioner.corrections();
        Counters { arbiter: self.leader, slots: self.arbiter.slots(), ..counters }
    }

    /// When a pass will next have something to do, unless a frame or a train comes first or the
    /// local crossbar makes room. It may be in the past.
    pub fn deadline(&self) -> Instant {
        let of_peer = |node: NodeId| {
            let Peer { session, sender, source, .. } = &self.peers[node.index()];
            let silence = session.heard_at().map(|heard| heard + self.tuning.dead_after);
            [
                silence,
                sender.deadline(),
                source.deadline(!self.unreachable().contains(node), sender),
            ]
        };
        let permits = (!self.permits.is_empty()).then(Instant::default);
        let meeting = self.awaited.into_iter().map(|node| self.awaited_until(node)).min();
        let own = [permits, meeting, self.reservation_deadline(), self.arbiter.deadline()];
        self.others
            .into_iter()
            .flat_map(of_peer)
            .chain(own)
            .flatten()
            .fold(self.transmit_deadline(), Instant::min)
    }

    /// Has it send from the uplink's own address, or with `None` from the usual one.
    pub fn set_address(&mut self, address: Option<[u8; 6]>) {
        self.addresses.set(self.me, address);
    }

    /// One that has been heard gets about as long as a stream does before it is given up.
    fn awaited_until(&self, node: NodeId) -> Instant {
        let grace = (2 * self.tuning.dead_after).max(MIN_GRACE);
        self.meet_by + if self.reachable.contains(node) { grace } else { Duration::ZERO }
    }

    fn end_session(&mut self, node: NodeId, why: SessionEnd) {
        self.counters.peers[node].sessions_ended += 1;
        self.counters.peers[node].session_end = Some(why);
        self.start_afresh(node);
    }

    fn start_afresh(&mut self, node: NodeId) {
        self.peers[node.index()].reset(
            Session::new(&mut self.rng),
            &mut self.permits,
            &mut self.counters,
        );
        self.arbiter.forget(node);
        self.reachable.remove(node);
        self.proven.remove(node);
        self.choose_leader();
    }

    /// Each node chooses for itself. Nodes that choose differently may overload a link, but order
    /// is kept by their streams and owes nothing to any arbiter.
    fn choose_leader(&mut self) {
        let mut candidates = self.reachable;
        candidates.insert(self.me);
        let leader = candidates.starting_at(self.first_arbiter).next().unwrap_or(self.me);
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.petitioner.change_arbiter();
            self.peers.iter_mut().for_each(|peer| peer.session.has_news = true);
        }
    }
}

impl<F: AsRef<[u8]>> Crossbar<F> for Node<F> {
    #[inline]
    fn request(&mut self, request: Request) {
        self.peers[request.output.index()].source.handle_request(request.input, request.cells);
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = F>) {
        let is_alive = !self.unreachable().contains(train.output);
        let Peer { source, sender, .. } = &mut self.peers[train.output.index()];
        let mut out = Outlets { sender, permits: &mut self.permits, counters: &mut self.counters };
        source.handle_train(is_alive, train, frames, &mut out);
    }
}
