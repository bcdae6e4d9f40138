//! A network's router, on its links.

use std::sync::Arc;

use control::topology::{SwitchId, Topology};
use control::{Instant, PerPort64, PortId};
use dataplane::bridge::Origin;
use dataplane::carrier::routed::wire::{self, Unread};
use dataplane::carrier::routed::{Counters, Delivery, LinkStatus, Router};
use dataplane::crossbar::{Account, BURST};
use dataplane::engine::{Gateway, RemoteInputs};
use dataplane::frame::DropReason;
use dpdk::{Mbuf, Poller, Pool};

use super::cable::Cable;
use crate::config::NetworkMembership;
use crate::runtime::layout::Layout;
use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

/// Frames that wait for a link's device. With more, packets would wait where they have no priority.
pub const LINK_QUEUE: usize = BURST;
/// Frames that are read from one link in a pass.
const MAX_ARRIVALS: usize = 4 * BURST;

/// Why frames that come by a link are not believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// They are from this switch and this link.
    Miscabled(SwitchId, PortId),
    OtherTerms,
    OtherVersion(u8),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LinkReport {
    pub status: LinkStatus,
    /// Unless the last frame was believed.
    pub trouble: Option<Trouble>,
    pub damaged_frames: u64,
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
        let Counters { acknowledged, acknowledged_bytes, unreachable, flood_backlog, .. } =
            self.counters;
        let mut account = Account::default();
        (account.tx_frames, account.tx_bytes, account.rx_frames) =
            (acknowledged, acknowledged_bytes, flood_backlog);
        account.record_drops(DropReason::Unreachable, unreachable as usize);
        account.record_drops(DropReason::FloodBacklog, flood_backlog as usize);
        account
    }
}

pub struct LiveRouter {
    pub gateway: Gateway<Mbuf>,
    pub cables: Vec<Cable>,
    topology: Arc<Topology>,
    me: SwitchId,
    terms: u32,
    mtu: usize,
    reports: PerPort64<LinkReport>,
    frame: Vec<u8>,
    has_worked: bool,
}

impl LiveRouter {
    /// `pools` has each link's.
    pub fn new(
        member: &NetworkMembership,
        layout: &Layout,
        pools: impl Iterator<Item = Pool>,
    ) -> Self {
        let &NetworkMembership { ref topology, me, config, terms, mtu, .. } = member;
        let (start, seed) = (Instant::default(), fastrand::u64(..));
        let mut router = Router::new(topology.clone(), me, config, start, seed, Mbuf::share);
        router.reserve();
        Self {
            gateway: Gateway::new(router, layout.inputs().map(|(_, port)| port), &layout.adapters),
            cables: pools.map(|pool| Cable::new(pool, LINK_QUEUE)).collect(),
            topology: topology.clone(),
            me,
            terms,
            mtu,
            reports: PerPort64::default(),
            frame: Vec::with_capacity(dataplane::frame::ethernet::MAX_FRAME),
            has_worked: false,
        }
    }

    /// Reads the cables, and puts the frames that are complete into the remote inputs' VOQs.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, remote: RemoteInputs<Recorder>) {
        let RemoteInputs { now, port, inputs, stalled, bridge, store: recorder } = remote;
        let ends = self.cables.iter_mut().zip(self.topology.links(self.me));
        for (port, (cable, far)) in ends.enumerate() {
            let (port, pool) = (PortId::new(port), cable.pool);
            let report = &mut self.reports[port];
            let copy =
                |bytes: &&[u8]| pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
            cable.receive(poller, MAX_ARRIVALS, |frame| match wire::parse(frame) {
                Ok((origin, ..)) if origin.terms != self.terms => {
                    report.trouble = Some(Trouble::OtherTerms)
                }
                Ok((origin, ..)) if (origin.switch, origin.port) != (far.switch, far.port) => {
                    report.trouble = Some(Trouble::Miscabled(origin.switch, origin.port));
                }
                Ok((_, status, packets)) => {
                    (report.trouble, self.has_worked) =
                        (None, self.has_worked || status.packets() > 0);
                    let packets = packets.map_while(|packet| packet.try_map(copy));
                    self.gateway.router.handle_frame(now, port, &status, packets);
                }
                Err(Unread::Version(version)) => {
                    report.trouble = Some(Trouble::OtherVersion(version))
                }
                Err(Unread::Damaged) => report.damaged_frames += 1,
                Err(Unread::Foreign) => {}
            });
        }
        self.has_worked |= self.gateway.exchange(now, bridge);
        self.gateway.unload(now, inputs, stalled, |delivery, own, input| {
            let Delivery { from, cargo, is_broadcast } = delivery;
            recorder.capture(port, Event::Received, cargo.as_ref());
            cargo.set_stamp(recorder.stamp(now));
            let origin = Origin::Endpoint(from, is_broadcast.then_some(own));
            bridge.forward(now, cargo, origin, input, recorder);
        });
    }

    /// Says whether any packet has moved in this pass.
    #[inline]
    pub fn transmit(&mut self, now: Instant) -> bool {
        let (router, frame) = (&mut self.gateway.router, &mut self.frame);
        for (port, cable) in self.cables.iter_mut().enumerate() {
            let origin =
                wire::Origin { terms: self.terms, switch: self.me, port: PortId::new(port) };
            while cable.queued() < LINK_QUEUE
                && let Some(packets) = wire::poll_frame(router, now, origin, self.mtu, frame)
            {
                cable.send(frame);
                self.has_worked |= packets > 0;
            }
        }
        std::mem::take(&mut self.has_worked)
    }

    pub fn is_empty(&self) -> bool {
        let router = &self.gateway.router;
        router.is_clear() && self.gateway.leaving() + router.landed() == 0
    }

    pub fn report(&self) -> NetworkReport {
        let (router, mut links) = (&self.gateway.router, self.reports.clone());
        for (port, status) in router.links().enumerate() {
            links[PortId::new(port)].status = status;
        }
        let unreachable = self.topology.switches().filter(|&switch| !router.reaches(switch));
        let (counters, leaving, landed) =
            (router.counters(), self.gateway.leaving(), router.landed());
        NetworkReport {
            counters,
            links,
            leaving,
            landed,
            unreachable_switches: unreachable.count(),
        }
    }
}
