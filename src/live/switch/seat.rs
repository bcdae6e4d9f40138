//! A place on the crossbar that a port has, and the device in it.

use std::sync::Arc;
use std::time::Duration;

use control::{Instant, PortId};
use dataplane::bridge::Location;
use dpdk::Losses;

use super::Switch;
use crate::config::{Device, Idle, PortSettings};
use crate::error::Result;
use crate::live::plan::{Carrier, Plan};
use crate::live::port::Ends;
use crate::live::worker::{Share, Worker};
use crate::live::{CheckedPorts, Link, Port, PortStatus, Report};

/// Time for a handshake that is under way to end.
const RECONNECT_PERIOD: Duration = Duration::from_millis(250);

pub struct Seat {
    pub settings: Arc<PortSettings>,
    /// Unless its device was closed, and could not be opened again.
    pub link: Option<Link>,
    pub is_enabled: bool,
    carrier: Carrier,
    link_changes: u64,
    reconnect_at: Instant,
    /// Of the devices that it has had before.
    past_losses: Losses,
}

impl Seat {
    pub fn new(settings: &PortSettings) -> Self {
        let (link, link_changes, reconnect_at, past_losses) = Default::default();
        Self {
            settings: Arc::new(settings.clone()),
            link,
            is_enabled: true,
            carrier: Carrier::Down,
            link_changes,
            reconnect_at,
            past_losses,
        }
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
            carrier: seat.carrier,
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
            open.map(|(port, seat)| (port, &*seat.settings, seat.carrier)),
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
        let seat = self.seat(port);
        (seat.carrier, seat.reconnect_at) = (device.link.carrier(), reconnect_at);
        seat.link = Some(device.link);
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

    pub(super) fn watch_links(&mut self) -> Result<()> {
        let carrier = |seat: &Seat| seat.link.as_ref().map_or(Carrier::Down, Link::carrier);
        let seen = self.seats().map(|(port, seat)| (port, seat.carrier, carrier(seat)));
        let changes: Vec<_> = seen.filter(|(_, before, now)| before != now).collect();
        for &(port, _, carrier) in &changes {
            let seat = self.seat(port);
            (seat.carrier, seat.link_changes) = (carrier, seat.link_changes + 1);
            if carrier == Carrier::Down {
                self.forget_learnt(port);
            }
        }
        if changes.is_empty() { Ok(()) } else { self.publish() }
    }

    /// Starts again each memif client that has no server, and attaches to each interface that has
    /// been made anew, as when a container restarts.
    pub(super) fn reconnect(&mut self) -> Result<()> {
        let now = self.commons.clock.now();
        let due = self
            .seats()
            .filter(|(_, seat)| seat.carrier == Carrier::Down && seat.reconnect_at <= now);
        for port in due.map(|(port, _)| port).collect::<Vec<_>>() {
            let seat = self.seat(port);
            seat.reconnect_at = now + RECONNECT_PERIOD;
            if matches!(seat.settings.device, Device::Interface(_))
                && seat.link.as_ref().is_none_or(Link::is_gone)
            {
                if seat.link.is_some() {
                    self.close(port)?;
                }
                if self.open_again(port).is_ok() {
                    self.seat(port).link_changes += 1;
                }
            } else if seat.settings.device.is_memif_client() {
                self.restart(port)?;
            }
        }
        Ok(())
    }

    fn restart(&mut self, port: PortId) -> Result<()> {
        if self.seat(port).link.as_ref().is_some_and(Link::is_in_use) {
            self.plug(port, None)?;
        }
        match self.seat(port).link.as_mut().map(Link::start) {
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
