//! The learning bridge, which decides from a frame's Ethernet header which ports it is for.

mod bonding;
mod burst;
mod flaps;
mod groups;
mod mail;
mod marking;
mod mirroring;
mod policy;
mod queueing;
mod rate_limit;
mod remote;
mod rewrite;
mod slow_path;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use control::topology::Endpoint;
use control::{Instant, PerPort, PortId, PortSet};
use crossbeam_queue::ArrayQueue;

pub use self::bonding::MAX_MEMBERS;
pub use self::flaps::Flap;
use self::flaps::Flaps;
pub(crate) use self::groups::REPORTS;
pub use self::groups::{GroupTable, Listeners};
pub(crate) use self::mail::{
    BPDUS, Inbox, Letter, Mail, NEAREST_BRIDGE, OUTBOX_FRAMES, Refused, SLOW_PROTOCOLS,
};
pub use self::mirroring::Mirror;
use self::policy::Members;
pub use self::policy::{Policy, PortRules, Tagging};
use self::queueing::Target;
use self::rate_limit::RateLimit;
pub(crate) use self::remote::RemotePorts;
pub(crate) use self::slow_path::{Punt, SlowPath};
use self::table::Learning;
pub use self::table::{AddressTable, Location, Station};
use crate::crossbar::flow_control::PauseFrame;
use crate::crossbar::{FrameStore, Ingress, SharedPorts};
use crate::frame::ethernet::{Address, Header, Vlan};
use crate::frame::offload::LargeSend;
use crate::frame::{DropReason, Metadata};

const MAX_MOVES: usize = 256;

/// What the bridges of one switch share. None of it takes a lock.
pub struct Memory {
    /// Where stations are.
    pub table: AddressTable,
    /// The ports that carry only the slow path's frames, because they are part of a loop.
    pub blocked: SharedPorts,
    /// The ports that the spanning tree has closed, and those of them that learn addresses.
    pub(crate) discarding: SharedPorts,
    learning: SharedPorts,
    /// The members of bonds whose frames are not taken.
    pub(crate) deaf: SharedPorts,
    pub(crate) groups: ArcSwap<GroupTable>,
    pub(crate) mail: Mail,
    pub(crate) slow_path: SlowPath,
    pub(crate) remote: RemotePorts,
    /// The source of the frames that the switch itself sends.
    pub(crate) address: Address,
    storm_limits: PerPort<RateLimit>,
    /// The moves that nobody has taken, and how many more there was no room for.
    moves: ArrayQueue<Flap>,
    missed_moves: AtomicU64,
}

impl Memory {
    /// `seed` should be random, so that no sender can choose addresses that collide in the table.
    pub fn new(addresses: usize, ageing: Duration, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let table = AddressTable::new(addresses, ageing, rng.u64(..));
        let (blocked, discarding, learning, deaf, groups, mail, storm_limits) = Default::default();
        Self {
            table,
            blocked,
            discarding,
            learning,
            deaf,
            groups,
            mail,
            slow_path: SlowPath::new(),
            remote: RemotePorts::new(),
            address: Address::local(rng.u64(..)),
            storm_limits,
            moves: ArrayQueue::new(MAX_MOVES),
            missed_moves: 0.into(),
        }
    }

    /// Hands `report` each address that has moved since the last call. Returns how many it has left out.
    pub fn take_moves(&self, report: impl FnMut(Flap)) -> u64 {
        std::iter::from_fn(|| self.moves.pop()).take(MAX_MOVES).for_each(report);
        self.missed_moves.swap(0, Ordering::Relaxed)
    }

    /// Whether the slow path has work for the [protocols](crate::protocols).
    #[inline]
    pub fn has_punts(&self) -> bool {
        !self.slow_path.punts.is_empty()
    }

    /// Whether frames have come for the [`Stack`](crate::protocols::Stack) since the last call.
    #[inline]
    pub fn take_mail_notice(&self) -> bool {
        let flag = &self.mail.is_unannounced;
        flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Relaxed)
    }

    /// No port is opened before all that are to close have closed.
    pub(crate) fn set_tree(&self, discarding: PortSet, learning: PortSet) {
        self.discarding.replace(self.discarding.get() | discarding);
        self.discarding.replace(discarding);
        self.learning.replace(learning);
    }

    /// The ports that neither forward frames nor are sent any.
    #[inline]
    fn closed(&self, policy: &Policy) -> PortSet {
        let closed = self.blocked.get() | self.discarding.get();
        if closed.is_empty() { closed } else { policy.with_whole_bonds(closed) }
    }
}

/// Sends frames to where their destination was last seen, or else to the rest of their VLAN.
/// Each worker has one.
pub struct Bridge {
    /// It may be replaced between bursts.
    pub policy: Arc<Policy>,
    memory: Arc<Memory>,
    flaps: Flaps,
    scratch: burst::Scratch,
}

/// Where a frame came from.
pub enum Origin<'a, F> {
    /// One of this switch's ports, with its adapter for other switches if there are any.
    Port(PortId, Option<&'a mut Ingress<F>>),
    /// A port of another switch. A flooded frame arrives once for each port here, and names that port.
    Endpoint(Endpoint, Option<PortId>),
}

impl<F> Origin<'_, F> {
    /// The port that its frames are counted under, and where their senders are.
    #[inline]
    fn entrance(&self, policy: &Policy) -> (PortId, Location) {
        match *self {
            Self::Port(port, _) => (port, Location::Port(policy.logical(port))),
            Self::Endpoint(from, _) => (policy.uplink, Location::Endpoint(from)),
        }
    }

    #[inline]
    fn reborrow(&mut self) -> Origin<'_, F> {
        match self {
            Self::Port(port, remote) => Origin::Port(*port, remote.as_deref_mut()),

            Self::Endpoint(from, only) => Origin::Endpoint(*from, *only),
        }
    }
}

/// A frame's header and metadata, with the ports of its VLAN that are not closed.
#[derive(Clone, Copy)]
struct Parsed {
    metadata: Metadata,
    header: Header,
    members: Members,
}

/// The length that MTUs apply to. For a large send, that is the length of its first frame.
#[inline]
fn longest_frame<D: FrameStore>(frame: &D::Frame) -> usize {
    let large = D::segment_size(frame).and_then(|size| LargeSend::of(frame.as_ref(), size));
    large.map_or(frame.as_ref().len(), LargeSend::longest_frame)
}

impl Bridge {
    /// Bridges that have one `memory` act as one.
    pub fn new(memory: Arc<Memory>, policy: Arc<Policy>) -> Self {
        Self { policy, memory, flaps: Flaps::new(), scratch: Default::default() }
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

    /// The endpoint that a frame on its way to another switch is for, if that is known.
    #[inline]
    pub(crate) fn endpoint_of(&self, frame: &[u8]) -> Option<Endpoint> {
        let Header { destination, tag, .. } = Header::parse(frame).ok()?;
        match self.locate(destination, tag.map_or(Vlan::NONE, Vlan::new))? {
            Location::Endpoint(endpoint) => Some(endpoint),
            Location::Port(_) => None,
        }
    }

    #[inline]
    fn locate(&self, destination: Address, vlan: Vlan) -> Option<Location> {
        self.memory.table.reader().locate(Some(destination).filter(|to| to.is_individual())?, vlan)
    }

    /// Queues or drops a frame, and enters it in the ledger. Two kinds of frame are in no ledger:
    /// one that goes to the slow path, and a pause that its port obeys, which is returned.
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
        let (input, location) = origin.entrance(&self.policy);
        let (remote, only) = match origin {
            Origin::Port(_, remote) => (remote, None),

            Origin::Endpoint(_, only) => (None, only),
        };
        let bytes = frame.as_ref();
        let parsed = match longest_frame::<D>(&frame) > self.policy.rules[input].max_frame {
            true => Err(DropReason::Oversized),
            false => self.parse(now, input, bytes),
        };
        if self.policy.mirrored_inputs.contains(input) {
            parsed.iter().for_each(|parsed| self.mirror_received(&frame, parsed, ingress, store));
        }
        if !parsed.is_ok_and(|parsed| !parsed.header.destination.is_group()) {
            let pause = PauseFrame::parse(bytes).filter(|_| self.policy.rules[input].obeys_pauses);
            // A blocked port still hears probes. One that is down, or not in the VLAN, closes no loop.
            let is_punted = |parsed @ Parsed { metadata, .. }| {
                let hears_probes = (self.policy.members(metadata.vlan).all
                    - self.memory.deaf.get())
                .contains(input);
                self.deliver_to_protocols(&parsed, bytes)
                    || (hears_probes && self.memory.slow_path.offer(&metadata, bytes))
            };
            if pause.is_some() || parsed.is_ok_and(is_punted) {
                return pause;
            }
        }
        store.ledger()[input].record_arrival(bytes.len());
        let routed = parsed.and_then(|parsed| Ok((self.route(&parsed, location, store)?, parsed)));
        match (routed, only, remote) {
            (Err(reason), ..) => store.discard(input, reason, bytes),
            (Ok((_, parsed)), Some(port), _) if parsed.members.all.contains(port) => {
                let target = Target::port(self.policy.queue_for(port, bytes));
                self.send(frame, &parsed, target, ingress, store)
            }
            (Ok(_), Some(_), _) => store.discard(input, DropReason::SamePort, bytes),
            (Ok((Some(Location::Port(port)), parsed)), None, _) => {
                let target = Target::port(self.policy.queue_for(port, bytes));
                self.send(frame, &parsed, target, ingress, store)
            }
            (Ok((Some(Location::Endpoint(_)), _)), None, None) => {
                store.discard(input, DropReason::SamePort, bytes)
            }
            (Ok((Some(Location::Endpoint(far)), parsed)), None, Some(remote)) => {
                match self.memory.remote.output_of(far) {
                    Some(output) => {
                        self.send(frame, &parsed, Target { port: uplink, output }, remote, store)
                    }
                    None => self.flood(&frame, &parsed, ingress, Some(remote), store),
                }
            }
            (Ok((None, parsed)), None, remote) => {
                self.flood(&frame, &parsed, ingress, remote, store)
            }
        }
        None
    }

    #[inline(always)]
    fn parse(&self, arrival: Instant, input: PortId, frame: &[u8]) -> Result<Parsed, DropReason> {
        let header = Header::parse(frame)?;
        let named = header.tag.map(Vlan::new).filter(|&vlan| vlan != Vlan::NONE);
        let vlan = named.unwrap_or(self.policy.untagged[input]);
        let metadata =
            Metadata { arrival, input, vlan, lane: self.policy.high.lane(header.priority) };
        let mut members = *self.policy.members(vlan);
        members.all = members.all - self.memory.closed(&self.policy) - self.policy.followers;
        Ok(Parsed { metadata, header, members })
    }

    /// Learns the source, and finds the destination if it is known.
    #[inline]
    fn route(
        &mut self,
        parsed: &Parsed,
        location: Location,
        store: &mut impl FrameStore,
    ) -> Result<Option<Location>, DropReason> {
        let Parsed { metadata, header: Header { source, destination, .. }, members } = *parsed;
        let Metadata { arrival, input, vlan, .. } = metadata;
        let (station, logical) =
            (Station { address: source, vlan, location }, self.policy.logical(input));
        let is_deaf = self.memory.deaf.contains(input);
        if is_deaf || !members.all.contains(logical) {
            return Err(match () {
                () if !self.policy.ports.contains(input) => DropReason::PortDown,
                () if destination.is_link_local() => DropReason::LinkLocal,
                () if !self.policy.members(vlan).all.contains(input) => DropReason::Vlan,
                () if is_deaf => DropReason::Discarding,
                () if !self.memory.discarding.contains(input) => DropReason::Loop,
                () => {
                    _ = self
                        .memory
                        .learning
                        .contains(input)
                        .then(|| self.memory.table.learn(station));
                    DropReason::Discarding
                }
            });
        }
        let learning = self.memory.table.learn(station);
        let route = match self.locate(destination, vlan) {
            None if destination.is_link_local() => Err(DropReason::LinkLocal),
            Some(Location::Port(output))
                if output == logical && !self.policy.is_of_endpoints(vlan) =>
            {
                Err(DropReason::SamePort)
            }
            Some(Location::Port(output)) if !self.policy.ports.contains(output) => {
                Err(DropReason::PortDown)
            }
            // The port has left the VLAN, or is blocked.
            Some(Location::Port(output)) if !members.all.contains(output) => Ok(None),
            found => Ok(found),
        };
        let may_be_looping = match learning {
            Learning::MovedFrom(from) => {
                store.ledger()[input].address_moves += 1;
                let moved = Flap { station, from, at: arrival };
                self.flaps.note_move(moved);
                if self.memory.moves.push(moved).is_err() {
                    self.memory.missed_moves.fetch_add(1, Ordering::Relaxed);
                }
                true
            }
            // A source that is pinned, or does not fit the table, is never seen to move.
            _ => learning == Learning::Refused && route == Ok(None),
        };
        if may_be_looping && self.policy.loop_detection && input != self.policy.uplink {
            self.memory.slow_path.report_move(&metadata);
        }
        route
    }
}
