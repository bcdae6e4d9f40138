//! The learning bridge: the only part of a frame's way that knows Ethernet.

mod burst;
mod flaps;
mod loops;
mod marking;
mod policy;
mod rewrite;
mod store;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, Lane, PerPort, PortId, PortSet};

pub use self::flaps::Flap;
use self::flaps::Flaps;
pub use self::loops::{Loop, Loops};
pub use self::marking::TimedGrant;
use self::policy::Members;
pub use self::policy::{Policy, PortRules, Tagging};
pub use self::store::FrameStore;
use self::table::Lesson;
pub use self::table::{AddressTable, Location, Station};
use crate::crossbar::Ingress;
use crate::crossbar::flow_control::PauseFrame;
use crate::frame::DropReason;
use crate::frame::ethernet::{Header, Vlan};

/// How much of a port's allowance for flooded frames it may use at once.
const STORM_BURST: Duration = Duration::from_millis(100);

/// What all of a bridge's clones have in common.
#[derive(Debug)]
pub struct Memory {
    /// Where stations are.
    pub table: AddressTable,
    /// Which ports are blocked.
    pub loops: Loops,
    /// Until when each port has spent its allowance for flooded frames.
    flooded_until: PerPort<AtomicU64>,
}

impl Memory {
    /// `seed` should be random, so that no sender can guess what follows from it.
    pub fn new(addresses: usize, ageing: Duration, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let table = AddressTable::new(addresses, ageing, rng.u64(..));
        Self { table, loops: Loops::new(&mut rng), flooded_until: PerPort::default() }
    }

    fn may_flood(&self, now: Instant, port: PortId, gap: Duration) -> bool {
        let spend = |until| {
            let until = Instant::from_nanos(until).max(now);
            (until.since(now) < STORM_BURST).then(|| (until + gap).as_nanos())
        };
        self.flooded_until[port].fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok()
    }
}

/// Sends frames to where their destination was last seen, or else to the rest of their VLAN.
/// Each worker has one.
#[derive(Debug)]
pub struct Bridge {
    /// It may be replaced between bursts.
    pub policy: Arc<Policy>,
    memory: Arc<Memory>,
    flaps: Flaps,
}

/// Where a frame came from.
pub enum Origin<'a, F> {
    /// One of this node's ports. In a fabric, that has an adapter for other nodes as well.
    Port(PortId, Option<&'a mut Ingress<F>>),
    /// Another node, which has sent it to any others that should have it.
    Node(PortId),
    /// Another switch of the network. Of a broadcast each port gets a copy, and this is that port's.
    Endpoint(Endpoint, Option<PortId>),
}

impl<F> Origin<'_, F> {
    /// The port that its frames are counted under, and where their senders are.
    #[inline]
    fn entrance(&self, uplink: PortId) -> (PortId, Location) {
        match *self {
            Self::Port(port, _) => (port, Location::Port(port)),
            Self::Node(node) => (uplink, Location::Node(node)),
            Self::Endpoint(from, _) => (uplink, Location::Endpoint(from)),
        }
    }

    #[inline]
    fn reborrow(&mut self) -> Origin<'_, F> {
        match self {
            Self::Port(port, remote) => Origin::Port(*port, remote.as_deref_mut()),
            Self::Node(node) => Origin::Node(*node),
            Self::Endpoint(from, only) => Origin::Endpoint(*from, *only),
        }
    }
}

/// What has been made out about a frame.
#[derive(Clone, Copy)]
struct Arrival {
    now: Instant,
    input: PortId,
    header: Header,
    vlan: Vlan,
    /// Less those that are blocked.
    members: Members,
}

/// A frame that its VOQ had no room for.
struct Excess {
    now: Instant,
    input: PortId,
    /// The port that it is for, and the VOQ that leads there.
    port: PortId,
    output: PortId,
    lane: Lane,
    is_flooded: bool,
}

impl Excess {
    #[cold]
    fn keep_or_discard<D: FrameStore>(
        self,
        frame: &[u8],
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let Self { now, input, port, output, lane, is_flooded } = self;
        if adapter.is_lossy(output) {
            store.discard(port, DropReason::SlowReader, frame);
        } else if is_flooded && !adapter.can_overflow() {
            store.discard(port, DropReason::FloodBacklog, frame);
        } else {
            let mut discard = |lost: &[u8]| store.discard(input, DropReason::QueueFull, lost);
            if !adapter.overflow(output, lane, frame, now, &mut discard) {
                discard(frame);
            }
        }
    }
}

impl Bridge {
    /// Bridges that have one `memory` act as one.
    pub fn new(memory: Arc<Memory>, policy: Arc<Policy>) -> Self {
        Self { policy, memory, flaps: Flaps::new() }
    }

    /// What it has learnt.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The last time that it saw an address flap.
    pub fn latest_flap(&self) -> Option<Flap> {
        self.flaps.latest
    }

    /// The frame that a port in [`Loops::to_probe`] is to send, ahead of its queue.
    pub fn take_probe(&self, port: PortId) -> impl AsRef<[u8]> + use<> {
        self.memory.loops.take_probe(port, &self.policy)
    }

    /// For a frame that it has sent towards the network: its endpoint if that is known, and its lane.
    #[inline]
    pub(crate) fn far_way(&self, frame: &[u8]) -> (Option<Endpoint>, Lane) {
        let Ok(Arrival { header, vlan, .. }) =
            self.examine(Instant::default(), self.policy.uplink, frame)
        else {
            return Default::default();
        };
        let station = Some(header.destination).filter(|address| !address.is_group());
        let endpoint =
            match station.and_then(|address| self.memory.table.reader().locate(address, vlan)) {
                Some(Location::Endpoint(endpoint)) => Some(endpoint),
                _ => None,
            };
        (endpoint, self.policy.high.lane(header.priority))
    }

    /// Queues or drops a frame that arrived at `ingress`, and enters it in the ledger. A pause
    /// that its port obeys is returned, and like a returning probe is in no ledger.
    #[inline(never)]
    pub fn forward<D: FrameStore>(
        &mut self,
        now: Instant,
        frame: D::Frame,
        origin: Origin<D::Frame>,
        ingress: &mut Ingress<D::Frame>,
        store: &mut D,
    ) -> Option<PauseFrame> {
        let uplink = self.policy.uplink;
        let (input, location) = origin.entrance(uplink);
        let (remote, only) = match origin {
            Origin::Port(_, remote) => (remote, None),
            Origin::Node(_) => (None, None),
            Origin::Endpoint(_, only) => (None, only),
        };
        let bytes = frame.as_ref();
        let mut arrival = self.examine(now, input, bytes);
        if let (Ok(Arrival { members, .. }), Some(port)) = (&mut arrival, only) {
            members.all = members.all & PortSet::from_iter([uplink, port]);
        }
        if !arrival.is_ok_and(|arrival| !arrival.header.destination.is_group()) {
            if let Some(pause) =
                PauseFrame::parse(bytes).filter(|_| self.policy.rules[input].obeys_pauses)
            {
                return Some(pause);
            }
            let is_probe = |seen: Arrival| {
                self.memory.loops.hear(now, input, seen.vlan, &seen.header, bytes, &self.policy)
            };
            if arrival.is_ok_and(is_probe) {
                return None;
            }
        }
        store.ledger()[input].record_arrival(bytes.len());
        match arrival.and_then(|arrival| Ok((self.route(&arrival, location, store)?, arrival))) {
            Ok((Some(Location::Port(output)), arrival)) => {
                let lane = self.policy.high.lane(arrival.header.priority);
                self.send(frame, &arrival, output, (ingress, output, lane), store);
            }
            Ok((Some(far), arrival)) => match remote {
                Some(remote) => {
                    self.send(frame, &arrival, uplink, (remote, far.output(), Lane::Low), store)
                }
                None => store.discard(input, DropReason::SamePort, bytes),
            },
            Ok((None, arrival)) => self.flood(&frame, &arrival, ingress, remote, store),
            Err(reason) => store.discard(input, reason, bytes),
        }
        None
    }

    #[inline(always)]
    fn examine(&self, now: Instant, input: PortId, frame: &[u8]) -> Result<Arrival, DropReason> {
        if frame.len() > self.policy.rules[input].max_frame {
            return Err(DropReason::Oversized);
        }
        let header = Header::parse(frame)?;
        let named = header.tag.map(Vlan::new).filter(|&vlan| vlan != Vlan::NONE);
        let vlan = named.unwrap_or(self.policy.untagged[input]);
        let mut members = self.policy.members(vlan);
        members.all = members.all - self.memory.loops.blocked();
        Ok(Arrival { now, input, header, vlan, members })
    }

    /// Learns the source, and finds the destination if it is known.
    #[inline]
    fn route(
        &mut self,
        arrival: &Arrival,
        location: Location,
        store: &mut impl FrameStore,
    ) -> Result<Option<Location>, DropReason> {
        let Arrival { input, header: Header { source, destination, .. }, vlan, members, .. } =
            *arrival;
        if !members.all.contains(input) {
            return Err(match () {
                () if !self.policy.ports.contains(input) => DropReason::PortDown,
                () if destination.is_link_local() => DropReason::LinkLocal,
                () if self.policy.members(vlan).all.contains(input) => DropReason::Loop,
                () => DropReason::Vlan,
            });
        }
        let station = Station { address: source, vlan, location };
        let lesson = self.memory.table.learn(station);
        if let Lesson::MovedFrom(from) = lesson {
            store.ledger()[input].address_moves += 1;
            self.note_move(Flap { station, from, at: arrival.now });
        }
        let known = if destination.is_group() {
            None
        } else {
            self.memory.table.reader().locate(destination, vlan)
        };
        let route = match known {
            None if destination.is_link_local() => Err(DropReason::LinkLocal),
            Some(Location::Port(output)) if output == input => Err(DropReason::SamePort),
            Some(Location::Port(output)) if !self.policy.ports.contains(output) => {
                Err(DropReason::PortDown)
            }
            // The port has left the VLAN, or is blocked.
            Some(Location::Port(output)) if !members.all.contains(output) => Ok(None),
            found => Ok(found),
        };
        // In a loop, this source would never be seen to move.
        if lesson == Lesson::Unheeded && route == Ok(None) {
            self.suspect_loop(arrival.now, station);
        }
        route
    }

    #[cold]
    fn note_move(&mut self, moved: Flap) {
        self.flaps.note_move(moved);
        self.suspect_loop(moved.at, moved.station);
    }

    fn suspect_loop(&self, now: Instant, station: Station) {
        if let (Location::Port(port), true) = (station.location, self.policy.loop_detection) {
            self.memory.loops.suspect(now, port, station.vlan);
        }
    }

    /// Without its own tag, a frame with a second one would join that VLAN beyond a trunk.
    #[inline]
    fn tagged(&self, arrival: &Arrival) -> PortSet {
        arrival.members.tagged
            | if arrival.header.is_stacked { self.policy.trunks } else { PortSet::EMPTY }
    }

    /// `queue` is the VOQ that leads to `port`.
    #[inline]
    fn send<D: FrameStore>(
        &self,
        frame: D::Frame,
        arrival: &Arrival,
        port: PortId,
        queue: (&mut Ingress<D::Frame>, PortId, Lane),
        store: &mut D,
    ) {
        let is_tagged = self.tagged(arrival).contains(port);
        match rewrite::retag(store, frame, &arrival.header, arrival.vlan, is_tagged) {
            Ok(frame) if frame.as_ref().len() <= self.policy.rules[port].max_frame => {
                self.admit(arrival.now, frame, [arrival.input, port], queue, store)
            }
            Ok(frame) | Err(frame) => store.discard(port, DropReason::OutputMtu, frame.as_ref()),
        }
    }

    /// Queues a frame that is fit to leave by the second of `ports`.
    #[inline(always)]
    fn admit<D: FrameStore>(
        &self,
        now: Instant,
        frame: D::Frame,
        ports: [PortId; 2],
        (adapter, output, lane): (&mut Ingress<D::Frame>, PortId, Lane),
        store: &mut D,
    ) {
        let len = frame.as_ref().len();
        if let Err(frame) = adapter.join_express(output, lane, frame, len) {
            self.queue(now, frame, ports, adapter, (output, lane), store);
        }
    }

    /// With a mark, if its sender should slow down.
    #[inline(never)]
    fn queue<D: FrameStore>(
        &self,
        now: Instant,
        mut frame: D::Frame,
        [input, port]: [PortId; 2],
        adapter: &mut Ingress<D::Frame>,
        (output, lane): (PortId, Lane),
        store: &mut D,
    ) {
        if adapter.is_congested(output, lane) && self.policy.ecn {
            frame = rewrite::mark(store, frame, port);
        }
        let len = frame.as_ref().len();
        if let Err(frame) = adapter.enqueue(output, lane, frame, len) {
            let excess = Excess { now, input, port, output, lane, is_flooded: false };
            excess.keep_or_discard(frame.as_ref(), adapter, store);
        }
    }

    #[inline(never)]
    fn flood<D: FrameStore>(
        &self,
        frame: &D::Frame,
        arrival: &Arrival,
        ingress: &mut Ingress<D::Frame>,
        remote: Option<&mut Ingress<D::Frame>>,
        store: &mut D,
    ) {
        let (&Arrival { now, input, .. }, uplink) = (arrival, self.policy.uplink);
        let ports = arrival.members.all.without(input).without(uplink);
        let nodes = remote.as_ref().map_or(PortSet::EMPTY, |remote| remote.outputs());
        let Some(extra) = (ports.len() + nodes.len()).checked_sub(1) else {
            return store.discard(input, DropReason::SamePort, frame.as_ref());
        };
        if self.policy.rules[input]
            .storm_gap
            .is_some_and(|gap| !self.memory.may_flood(now, input, gap))
        {
            return store.discard(input, DropReason::Storm, frame.as_ref());
        }
        store.ledger()[input].flood_copies += extra as u64;

        // Without a tag and with one. Each is made when a port first needs it.
        let (mut forms, tagged) = ([None, None], self.tagged(arrival));
        let mut copy = |port, adapter: &mut Ingress<D::Frame>, output, lane| {
            let is_tagged = tagged.contains(port);
            let make = || {
                rewrite::retag(store, store.share(frame), &arrival.header, arrival.vlan, is_tagged)
            };
            match forms[usize::from(is_tagged)].get_or_insert_with(make) {
                Ok(form) if form.as_ref().len() <= self.policy.rules[port].max_frame => {
                    if let Err(copy) =
                        adapter.enqueue_copy(output, lane, store.share(form), form.as_ref().len())
                    {
                        let excess = Excess { now, input, port, output, lane, is_flooded: true };
                        excess.keep_or_discard(copy.as_ref(), adapter, store);
                    }
                }
                Ok(form) | Err(form) => store.discard(port, DropReason::OutputMtu, form.as_ref()),
            }
        };
        ingress.begin_flood(ports);
        let lane = self.policy.high.lane(arrival.header.priority);
        ports.into_iter().for_each(|port| copy(port, ingress, port, lane));
        if let Some(remote) = remote {
            remote.begin_flood(nodes);
            nodes.into_iter().for_each(|node| copy(uplink, remote, node, Lane::Low));
        }
    }
}
