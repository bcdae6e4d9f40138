//! A network's router, on its links.

use std::sync::Arc;

use control::topology::{SwitchId, Topology};
use control::{Instant, PerPort64, PortId};
use dataplane::bridge::Memory;
use dataplane::carrier::routed::wire::{self, Unread};
use dataplane::carrier::routed::{Counters, LinkState, LinkStatus, Router};
use dataplane::carrier::seal::{Key, Tunnel, Unsealed};
use dataplane::crossbar::{Account, AdapterConfig, BURST};
use dataplane::engine::{Gateway, RemoteInputs};
use dpdk::{Mbuf, Poller, Pool};

use super::cable::Cable;
use crate::config::NetworkMembership;
use crate::telemetry::Recorder;

/// Frames that wait for a link's device. With more, packets would wait where they have no priority.
pub const LINK_QUEUE: usize = BURST;
/// Frames that are read from one link in a pass.
const MAX_ARRIVALS: usize = 4 * BURST;
/// Packets that an endpoint sends, or is sent, in one pass.
const MAX_PACKETS: usize = 8 * BURST;

/// Why frames that come by a link are not believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// They are from this switch and this link.
    Miscabled(SwitchId, PortId),
    OtherTerms,
    OtherVersion(u8),
    /// Only one of the two ends has a key.
    Sealing,
    WrongKey,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkReport {
    pub status: LinkStatus,
    /// Unless the last frame was believed.
    pub trouble: Option<Trouble>,
    pub damaged_frames: u64,
    pub unauthentic_frames: u64,
    pub replayed_frames: u64,
}

#[derive(Clone, Debug, Default)]
pub struct NetworkReport {
    pub counters: Counters,
    pub links: PerPort64<LinkReport>,
    /// Frames that wait for an acknowledgement, and frames that wait for the crossbar.
    pub leaving: usize,
    pub landed: usize,
    pub unreachable_switches: usize,
}

impl NetworkReport {
    /// What the ledger has not been told of the frames that left by the network or never came out.
    pub fn account(&self) -> Account {
        let mut account = self.counters.transport.account();
        account.flood_copies = self.counters.missed_copies;
        account
            .record_drops(dataplane::frame::DropReason::Unreachable, account.flood_copies as usize);
        account
    }
}

/// One end of a link.
pub struct LiveLink {
    pub cable: Cable,
    /// This end, and the other.
    ends: [wire::Origin; 2],
    tunnel: Option<Tunnel>,
    report: LinkReport,
}

impl LinkReport {
    /// Anybody on the cable can send what is not believed, so that is no trouble while the link works.
    #[cold]
    fn note(&mut self, why: Unread, expected: wire::Origin, is_up: bool) {
        let count = |counter: &mut u64, trouble| {
            *counter += 1;
            trouble
        };
        let trouble = match why {
            Unread::Foreign => None,
            Unread::Damaged => count(&mut self.damaged_frames, None),
            Unread::Version(version) => Some(Trouble::OtherVersion(version)),
            Unread::Unexpected(origin) if origin.terms != expected.terms => {
                Some(Trouble::OtherTerms)
            }
            Unread::Unexpected(origin) => Some(Trouble::Miscabled(origin.switch, origin.port)),
            Unread::Sealing => count(&mut self.unauthentic_frames, Some(Trouble::Sealing)),
            Unread::Unsealed(Unsealed::WrongKey) => {
                count(&mut self.unauthentic_frames, Some(Trouble::WrongKey))
            }
            Unread::Unsealed(Unsealed::Unauthentic) => count(&mut self.unauthentic_frames, None),
            Unread::Unsealed(Unsealed::Replayed) => count(&mut self.replayed_frames, None),
        };
        self.trouble = trouble.filter(|_| !is_up).or(self.trouble);
    }
}

pub struct LiveRouter {
    pub gateway: Gateway<Mbuf, Router<Mbuf>>,
    pub links: Vec<LiveLink>,
    topology: Arc<Topology>,
    mtu: usize,
    frame: Vec<u8>,
}

impl LiveRouter {
    /// `pools` has each link's.
    pub fn new(
        member: &NetworkMembership,
        memory: Arc<Memory>,
        local: &AdapterConfig,
        pools: impl Iterator<Item = Pool>,
    ) -> Self {
        let &NetworkMembership { ref topology, me, config, terms, mtu, ref key, .. } = member;
        let (start, seed) = (Instant::default(), fastrand::u64(..));
        let mut router = Router::new(topology.clone(), me, config, start, seed, Mbuf::share);
        router.reserve();
        let links = topology.links(me).iter().zip(pools).enumerate().map(|(port, (far, pool))| {
            let ends = [(me, PortId::new(port)), (far.switch, far.port)]
                .map(|(switch, port)| wire::Origin { terms, switch, port });
            let seal = |key| {
                Tunnel::new(
                    key,
                    ends.map(wire::Origin::identity),
                    config.link.dead_after / 4,
                    fastrand::u64(..),
                )
            };
            LiveLink {
                cable: Cable::new(pool, LINK_QUEUE),
                ends,
                tunnel: key.clone().map(seal),
                report: LinkReport::default(),
            }
        });
        Self {
            gateway: Gateway::new(router, memory, local),
            links: links.collect(),
            topology: topology.clone(),
            mtu,
            frame: Vec::with_capacity(dataplane::frame::ethernet::MAX_FRAME),
        }
    }

    pub fn change_key(&mut self, now: Instant, key: &Key) {
        self.links
            .iter_mut()
            .flat_map(|link| &mut link.tunnel)
            .for_each(|tunnel| tunnel.change_key(now, key));
    }

    /// Reads the cables, and forwards the frames that are complete. Says whether any packet has moved.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, remote: RemoteInputs<Recorder>) -> bool {
        let (now, router, mut has_moved) = (remote.now, &mut self.gateway.carrier, false);
        for LiveLink { cable, ends: [own, far], tunnel, report } in &mut self.links {
            let pool = cable.pool;
            let copy =
                |bytes: &&[u8]| pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
            cable.receive(poller, MAX_ARRIVALS, |mut buffer| {
                let Some(frame) = buffer.resize(buffer.frame_len()) else { return };
                match wire::open(now, frame, *far, tunnel.as_mut())
                    .and_then(|body| body.map(wire::parse).transpose())
                {
                    Ok(Some((status, packets))) => {
                        (report.trouble, has_moved) = (None, has_moved || status.packets() > 0);
                        router.handle_frame(
                            now,
                            own.port,
                            &status,
                            packets.map_while(|packet| packet.try_map(copy)),
                        );
                    }
                    Ok(None) => {}
                    Err(why) => {
                        let is_up = router
                            .links()
                            .nth(own.port.index())
                            .is_some_and(|link| link.state == LinkState::Up);
                        report.note(why, *far, is_up);
                    }
                }
            });
        }
        router.handle_time(now);
        for endpoint in router.endpoints() {
            has_moved |=
                std::iter::from_fn(|| router.eject(now, endpoint)).take(MAX_PACKETS).count() > 0;
        }
        self.gateway.unload(remote) | has_moved
    }

    /// Says whether any packet has moved.
    #[inline]
    pub fn transmit(&mut self, poller: &Poller, now: Instant) -> bool {
        let (router, frame, mut has_moved) = (&mut self.gateway.carrier, &mut self.frame, false);
        for endpoint in router.endpoints() {
            has_moved |=
                std::iter::from_fn(|| router.inject(now, endpoint)).take(MAX_PACKETS).count() > 0;
        }
        for LiveLink { cable, ends: [own, _], tunnel, .. } in &mut self.links {
            while cable.queued() < LINK_QUEUE
                && let Some(packets) =
                    wire::poll_frame(router, now, *own, self.mtu, tunnel.as_mut(), frame)
            {
                cable.send(frame);
                has_moved |= packets > 0;
            }
            cable.flush(poller);
        }
        has_moved
    }

    pub fn is_empty(&self) -> bool {
        let router = &self.gateway.carrier;
        router.is_clear() && self.gateway.queued() + router.leaving() + router.landed() == 0
    }

    pub fn report(&self) -> NetworkReport {
        let (router, mut links) = (&self.gateway.carrier, PerPort64::default());
        for (link, status) in self.links.iter().zip(router.links()) {
            links[link.ends[0].port] = LinkReport { status, ..link.report };
        }
        let unreachable_switches =
            self.topology.switches().filter(|&switch| !router.reaches(switch)).count();
        let (counters, leaving, landed) =
            (router.counters(), self.gateway.queued() + router.leaving(), router.landed());
        NetworkReport { counters, links, leaving, landed, unreachable_switches }
    }
}
