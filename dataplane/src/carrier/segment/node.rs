//! One host's place in a fabric.

mod members;
mod ports;
mod receive;
mod transmit;

use std::time::Duration;

use control::{Instant, PacedArbiter, Pacer, Petitioner, PortSet64};
use rustc_hash::FxHashMap;

use self::ports::Ports;
pub use self::transmit::Outlet;
use super::config::Tuning;
use super::peer::Peer;
use super::record::NOTICES;
use super::wire::NodeKey;
use super::{Counters, FabricConfig, MAX_NODE_PORTS, NodeId, SessionEnd};
use crate::carrier::RemotePort;
use crate::crossbar::CargoStore;
use crate::transport::session::Session;

/// A node's end of every stream, and an arbiter for whoever asks it to be one.
///
/// In each pass, with a time that never goes back, a driver calls:
///
/// 1. [`handle_datagram`](Self::handle_datagram) for what the uplinks have brought;
/// 2. the methods of a [`Carrier`](crate::carrier::Carrier), which move frames from and to its ports;
/// 3. [`poll_transmit`](Self::poll_transmit).
pub struct Node<S: CargoStore> {
    me: NodeId,
    tuning: Tuning,
    rng: fastrand::Rng,
    ports: Ports<S::Frame>,
    /// What it tells the others.
    own_ports: [RemotePort; MAX_NODE_PORTS],
    notices: [Vec<u8>; NOTICES],
    /// The peers whose notices have changed since they were last taken.
    noticed: PortSet64,

    /// By place.
    peers: Vec<Peer<S::Frame>>,
    places: FxHashMap<NodeKey, NodeId>,
    /// All nodes, in the order in which they take over as the arbiter.
    succession: Vec<NodeId>,
    others: PortSet64,
    /// The peers with an open session.
    reachable: PortSet64,
    /// Those of them to and from which a full datagram of cells has got through.
    proven: PortSet64,
    /// Those not met since the start. Until `meet_by`, frames for them wait and are not dropped.
    awaited: PortSet64,
    meet_by: Instant,
    /// Those whose ports have changed since the gateway last asked.
    changed: PortSet64,
    /// Whose grants this node follows.
    leader: NodeId,
    petitioner: Petitioner,
    arbiter: PacedArbiter,

    uplinks: Vec<Pacer>,
    send_turn: NodeId,
    /// Datagrams of cells since the last pass, and whether those of that pass were too many.
    arrivals: usize,
    is_off: bool,
    has_worked: bool,
    counters: Counters,
    scratch: Vec<u8>,
}

/// Time for as many timeouts as a stream is allowed.
const MIN_GRACE: Duration = Duration::from_millis(1500);

impl<S: CargoStore> Node<S> {
    /// The most datagrams that a driver hands in before it polls. A node that gets so many is
    /// behind its uplinks, and switches its egress off until it has caught up.
    pub const MAX_ARRIVALS: usize = 256;

    /// `seed` must differ from one start to the next, since epochs are drawn from it.
    pub fn new(config: &FabricConfig, now: Instant, seed: u64) -> Self {
        let (me, tuning, mut rng) = (config.me, config.tuning(), fastrand::Rng::with_seed(seed));
        let (own_ports, notices, peers, places, succession) = Default::default();
        let [others, reachable, proven, awaited, changed, noticed] = Default::default();
        let mut node = Self {
            me,
            tuning,
            ports: Ports::new(config, &mut rng),
            rng,
            own_ports,
            notices,
            noticed,
            peers,
            places,
            succession,
            others,
            reachable,
            proven,
            awaited,
            changed,
            meet_by: now + config.dead_after,
            leader: me,
            petitioner: Petitioner::new(2 * tuning.batching),
            arbiter: PacedArbiter::new(config.arbiter, tuning.line, tuning.slack),
            // Grants come in batches, and all of one must be usable at once.
            uplinks: vec![Pacer::new(tuning.slack + tuning.batching); config.own().uplinks],
            send_turn: me,
            arrivals: 0,
            is_off: false,
            has_worked: false,
            counters: Counters::default(),
            scratch: Vec::with_capacity(1 << 14),
        };
        node.reconfigure(config);
        node.await_all(config);
        node
    }

    /// The other nodes that this one has given up on, or has never met. Frames for them are dropped.
    #[inline]
    pub fn unreachable(&self) -> PortSet64 {
        self.others - self.proven - self.awaited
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
            let (peer, status) = (&self.peers[node.index()], &mut counters.peers[node]);
            (status.is_up, status.is_unreachable) =
                (self.proven.contains(node), self.unreachable().contains(node));
            status.round_trip = peer.sender.round_trip().mean();
            status.paths = [peer.paths.len() as u8, peer.paths.working().count_ones() as u8];
            status.narrowed_to =
                peer.paths.narrowest().filter(|&cells| cells < self.tuning.line.cells_per_frame);
        }
        (counters.frames_leaving, counters.frames_landed) = self.ports.frames();
        counters.census_corrections = self.petitioner.corrections();
        Counters {
            arbiter: self.leader,
            slots: self.arbiter.slots(),
            transport: self.ports.counters,
            ..counters
        }
    }

    /// When a pass will next have something to do, unless a datagram or a frame comes first or the
    /// local crossbar makes room. It may be in the past.
    pub fn deadline(&self) -> Instant {
        let of_peer = |node: NodeId| {
            let Peer { session, sender, paths, .. } = &self.peers[node.index()];
            let silence = session.heard_at().map(|heard| heard + self.tuning.dead_after);
            [silence, sender.deadline(), paths.deadline(&self.tuning)]
        };
        let meeting = self.awaited.into_iter().map(|node| self.awaited_until(node)).min();
        let own = [meeting, self.ports.deadline(), self.arbiter.deadline()];
        self.reachable
            .into_iter()
            .flat_map(of_peer)
            .chain(own)
            .flatten()
            .fold(self.transmit_deadline(), Instant::min)
    }

    /// One that has been heard gets about as long as a stream does before it is given up.
    fn awaited_until(&self, node: NodeId) -> Instant {
        let grace = (2 * self.tuning.dead_after).max(MIN_GRACE);
        self.meet_by + if self.reachable.contains(node) { grace } else { Duration::ZERO }
    }

    #[inline]
    fn poll_timers(&mut self, now: Instant) {
        for node in self.reachable {
            let peer = &mut self.peers[node.index()];
            if peer.session.heard_at().is_some_and(|heard| heard + self.tuning.dead_after <= now) {
                self.end_session(node, SessionEnd::Silent);
            } else if !peer.sender.poll_timer(now, &self.tuning, &mut self.counters) {
                self.end_session(node, SessionEnd::RetryLimit);
            } else if self.proven.contains(node) {
                // It stays so until its session ends.
            } else if peer.has_listed_ports && peer.paths.usable().next().is_some() {
                self.proven.insert(node);
                self.awaited.remove(node);
                self.changed.insert(node);
            } else if now.since(peer.opened_at) >= 2 * self.tuning.dead_after {
                // A session that has carried nothing holds nobody, and may go on trying.
                self.counters.peers[node].session_end = Some(SessionEnd::RetryLimit);
            }
        }
        for node in self.awaited {
            if self.awaited_until(node) <= now {
                self.awaited.remove(node);
                self.start_afresh(node);
            }
        }
    }

    fn end_session(&mut self, node: NodeId, why: SessionEnd) {
        self.counters.peers[node].sessions_ended +=
            u64::from(self.proven.contains(node) || why != SessionEnd::RetryLimit);
        self.counters.peers[node].session_end = Some(why);
        self.start_afresh(node);
    }

    fn start_afresh(&mut self, node: NodeId) {
        self.peers[node.index()].reset(Session::new(&mut self.rng), &self.tuning);
        self.ports.abandon(node);
        self.arbiter.forget(node);
        self.counters.peers[node].terms = 0;
        self.noticed.insert(node);
        self.reachable.remove(node);
        self.proven.remove(node);
        self.changed.insert(node);
        self.choose_leader();
    }

    /// Each node chooses for itself. Nodes that choose differently may overload a link, but order
    /// is kept by their streams and owes nothing to any arbiter.
    fn choose_leader(&mut self) {
        let is_alive = |node: &NodeId| *node == self.me || self.reachable.contains(*node);
        let leader = self.succession.iter().copied().find(is_alive).unwrap_or(self.me);
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.petitioner.change_arbiter();
            self.peers.iter_mut().for_each(|peer| peer.session.has_news = true);
        }
    }
}
