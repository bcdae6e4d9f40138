//! A place on the crossbar that a port has, and the device in it.

use std::sync::Arc;
use std::time::Duration;

use control::{Instant, PortId};
use dataplane::bridge::Location;
use dataplane::crossbar::flow_control::FlowControl;
use dpdk::Losses;

use super::Switch;
use crate::config::{Device, Idle, PortSettings};
use crate::drivers::link::Condition;
use crate::drivers::port::Ends;
use crate::drivers::{CheckedPorts, HoldsBy, Link, Port};
use crate::error::Result;
use crate::runtime::plan::{Carrier, OpenPort, Plan};
use crate::runtime::worker::{Share, Worker};
use crate::runtime::{PortStatus, Report, Status};

/// Time for a handshake that is under way to end.
const RECONNECT_PERIOD: Duration = Duration::from_millis(250);
/// A sender does not obey pauses if its NIC has lost frames while it was held, in so many of
/// [`Switch::tend`]'s periods running. Fewer may only mean that the worker was late.
const OVERRUNS_OF_A_DEAF_SENDER: u32 = 5;

pub struct Seat {
    pub settings: Arc<PortSettings>,
    /// Unless its device was closed, and could not be opened again.
    pub link: Option<Link>,
    pub is_enabled: bool,
    condition: Condition,
    overruns: Overruns,
    link_changes: u64,
    reconnect_at: Instant,
    /// Of the devices that it has had before.
    past_losses: Losses,
}

/// Since its link last came up.
#[derive(Default)]
struct Overruns {
    periods: u32,
    ring_full: u64,
    held_for: Duration,
}

impl Seat {
    pub fn new(settings: &PortSettings) -> Self {
        let (link, link_changes, reconnect_at, past_losses) = Default::default();
        Self {
            settings: Arc::new(settings.clone()),
            link,
            is_enabled: true,
            condition: Condition {
                carrier: Carrier::Down,
                holds_by: HoldsBy::Nothing,
                interface_mtu: None,
            },
            overruns: Overruns::default(),
            link_changes,
            reconnect_at,
            past_losses,
        }
    }

    fn ignores_pauses(&self) -> bool {
        self.overruns.periods >= OVERRUNS_OF_A_DEAF_SENDER
    }

    /// Asks its device. Says whether the workers must be told.
    fn observe(&mut self, max_mtu: usize) -> bool {
        let mut now = match &mut self.link {
            Some(link) => link.condition(self.settings.flow_control()),
            None => Condition { carrier: Carrier::Down, ..self.condition },
        };
        if now.carrier != self.condition.carrier {
            self.overruns.periods = 0;
        }
        if self.settings.is_inner() {
            now.holds_by = HoldsBy::Backpressure;
        } else if self.ignores_pauses() {
            now.holds_by = HoldsBy::Nothing;
        }
        let followed = now.interface_mtu.map(|mtu| self.settings.following(mtu.min(max_mtu)));
        let followed = followed.filter(|followed| followed.mtu() != self.settings.mtu());
        let has_changed = std::mem::replace(&mut self.condition, now) != now || followed.is_some();
        followed.into_iter().for_each(|followed| self.settings = Arc::new(followed));
        has_changed
    }

    fn losses(&self) -> Losses {
        self.past_losses + self.link.as_ref().map(Link::losses).unwrap_or_default()
    }
}

impl Switch {
    pub(super) fn seats(&self) -> impl Iterator<Item = (PortId, &Seat)> {
        self.seats
            .iter()
            .enumerate()
            .filter_map(|(index, seat)| Some((PortId::new(index), seat.as_ref()?)))
    }

    pub(super) fn seat(&mut self, port: PortId) -> &mut Seat {
        self.seats[port].as_mut().expect("the port has a seat")
    }

    pub(super) fn port_status(&self, id: PortId, seat: &Seat, report: &Report) -> PortStatus {
        PortStatus {
            id,
            settings: seat.settings.clone(),
            facts: seat.link.as_ref().map(|link| link.facts.clone()).unwrap_or_default(),
            carrier: seat.condition.carrier,
            holds_by: seat.condition.holds_by,
            ignores_pauses: seat.ignores_pauses(),
            interface_mtu: seat.condition.interface_mtu,
            link_changes: seat.link_changes,
            is_enabled: seat.is_enabled,
            is_stalled: report.stalled.contains(id),
            blocked_by: self.commons.memory.loops.through(id),
            losses: seat.losses(),
        }
    }

    /// Tells the workers how things stand.
    pub(super) fn publish(&mut self) -> Result<()> {
        let open = self.seats().filter(|(port, seat)| {
            seat.is_enabled && self.commons.layout.outputs().contains(*port)
        });
        let plan = Plan::new(
            &self.config,
            &self.commons.layout,
            open.map(|(id, Seat { settings, link, condition, .. })| OpenPort {
                id,
                settings,
                carrier: condition.carrier,
                holds_by: condition.holds_by,
                flow_control: link.as_ref().map_or(FlowControl::Off, |link| {
                    link.capabilities.flow_control(settings.flow_control())
                }),
            }),
        );
        let plan = Arc::new(plan);
        let follow = |_| {
            let plan = plan.clone();
            move |worker: &mut Worker| worker.follow(&plan)
        };
        self.crew.ask(follow).map(drop)
    }

    /// Hands a port's ends to their workers, and drops those that they had.
    fn plug(&mut self, port: PortId, ends: Option<Ends>) -> Result<()> {
        let (layout, mut shares) = (&self.commons.layout, Vec::new());
        shares.resize_with(self.crew.workers(), Share::default);
        if let Some(Ends { receivers, transmitter }) = ends {
            // The uplink is no input of the crossbar, and is the first worker's.
            let workers = layout.queues[port].into_iter().map(|input| layout.homes[input].worker());
            let workers: Vec<_> = workers.chain([0]).collect();
            shares[workers[0]].transmitter = Some(transmitter);
            receivers
                .into_iter()
                .zip(workers)
                .for_each(|(receiver, worker)| shares[worker].receivers.push(receiver));
        }
        let cable = layout.cable(port);
        let plug = |index: usize| {
            let share = std::mem::take(&mut shares[index]);
            move |worker: &mut Worker| worker.plug(port, cable, share)
        };
        self.crew.ask(plug).map(drop)
    }

    /// Its link is looked at, and must be published.
    pub(super) fn install(&mut self, port: PortId, device: Port) -> Option<Ends> {
        let reconnect_at = self.commons.clock.now() + RECONNECT_PERIOD;
        let max_mtu = self.pools.size.max_mtu();
        let seat = self.seat(port);
        (seat.link, seat.reconnect_at) = (Some(device.link), reconnect_at);
        seat.observe(max_mtu);
        device.ends
    }

    /// Publishes, and only then lets frames in from the ports that have just been installed.
    pub(super) fn commission(&mut self, installed: Vec<(PortId, Option<Ends>)>) -> Result<()> {
        self.publish()?;
        installed.into_iter().try_for_each(|(port, ends)| self.plug(port, ends))
    }

    /// Closes a port's device. Frames for it wait as for any port without a link.
    pub(super) fn close(&mut self, port: PortId) -> Result<()> {
        self.plug(port, None)?;
        let seat = self.seat(port);
        seat.link.iter().for_each(Link::abandon_backlog);
        (seat.past_losses, seat.link) = (seat.losses(), None);
        Ok(())
    }

    pub(super) fn forget_learnt(&self, port: PortId) {
        self.commons
            .memory
            .table
            .forget(|station, is_pinned| !is_pinned && station.location == Location::Port(port));
    }

    /// Whether [`watch_links`](Self::watch_links) should be called more often than [`tend`](Self::tend).
    pub fn has_silent_links(&self) -> bool {
        self.seats().any(|(_, seat)| seat.link.as_ref().is_some_and(Link::needs_watching))
    }

    pub fn watch_links(&mut self) -> Result<()> {
        let (max_mtu, mut has_changed) = (self.pools.size.max_mtu(), false);
        for port in self.seats().map(|(port, _)| port).collect::<Vec<_>>() {
            let seat = self.seat(port);
            let before = seat.condition.carrier;
            has_changed |= seat.observe(max_mtu);
            if seat.condition.carrier != before {
                seat.link_changes += 1;
                if seat.condition.carrier == Carrier::Down {
                    self.forget_learnt(port);
                }
            }
        }
        if has_changed { self.publish() } else { Ok(()) }
    }

    /// Leaving a NIC unread saves nothing if its sender does not obey pauses.
    pub(super) fn watch_pauses(&mut self, status: &Status) {
        let is_paused = |port: &&PortStatus| {
            matches!(port.holds_by, HoldsBy::Pause | HoldsBy::Pfc | HoldsBy::NicPause)
        };
        for port in status.ports.iter().filter(is_paused) {
            let (ring_full, held_for) = (port.losses.ring_full, status.held_for(port.id));
            let overruns = &mut self.seat(port.id).overruns;
            let has_overrun = ring_full > overruns.ring_full && held_for > overruns.held_for;
            *overruns = Overruns {
                periods: if has_overrun { overruns.periods + 1 } else { 0 },
                ring_full,
                held_for,
            };
        }
    }

    /// Starts again each memif client that has no server. Opens again each NIC that has been reset,
    /// and each interface that has been made anew, as when a container restarts.
    pub(super) fn reconnect(&mut self) -> Result<()> {
        let now = self.commons.clock.now();
        let due = self.seats().filter(|(_, seat)| {
            seat.condition.carrier == Carrier::Down && seat.reconnect_at <= now
        });
        for port in due.map(|(port, _)| port).collect::<Vec<_>>() {
            let seat = self.seat(port);
            seat.reconnect_at = now + RECONNECT_PERIOD;
            let is_closed =
                seat.link.is_none() && !matches!(seat.settings.device, Device::Virtual(_));
            if is_closed || seat.link.as_ref().is_some_and(Link::is_gone) {
                self.revive(port)?;
            } else if seat.settings.device.is_memif_client() {
                self.restart(port)?;
            }
        }
        Ok(())
    }

    /// Probing a NIC again does what `rte_eth_dev_reset` would, which not every such driver has.
    fn revive(&mut self, port: PortId) -> Result<()> {
        let seat = self.seat(port);
        let (settings, is_open) = (seat.settings.clone(), seat.link.is_some());
        let is_nic = !matches!(settings.device, Device::Interface(_));
        if is_open {
            if is_nic {
                tracing::warn!("{settings}: its device has been reset, and is started again");
            }
            self.close(port)?;
        }
        match self.open_again(port) {
            Ok(()) => {
                let seat = self.seat(port);
                seat.link_changes += u64::from(seat.condition.carrier != Carrier::Down);
            }
            Err(error) if is_nic => tracing::warn!("{error}"),
            // An interface that is not there yet shows as a port without a link.
            Err(_) => {}
        }
        Ok(())
    }

    fn restart(&mut self, port: PortId) -> Result<()> {
        if self.seat(port).link.as_ref().is_some_and(Link::is_in_use) {
            self.plug(port, None)?;
        }
        let Seat { link, settings, .. } = self.seat(port);
        match link.as_mut().map(|link| link.start(settings)) {
            Some(Ok(ends)) => self.plug(port, ends),
            _ => Ok(()),
        }
    }

    pub(super) fn open<'a>(
        &self,
        ports: impl IntoIterator<Item = &'a PortSettings>,
    ) -> Result<Vec<Port>> {
        CheckedPorts::new(ports)?.start(&self.pools, self.config.idle == Idle::Sleep)
    }

    /// Opens a closed device with the settings that it had.
    pub(super) fn open_again(&mut self, port: PortId) -> Result<()> {
        let settings = self.seat(port).settings.clone();
        let device = self.open([&*settings])?.remove(0);
        let ends = self.install(port, device);
        self.commission(vec![(port, ends)])
    }
}
