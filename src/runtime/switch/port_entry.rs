//! A place on the crossbar that a port has, and the device in it.

use std::sync::Arc;
use std::time::Duration;

use control::{Instant, PortId, PortSet};

use dpdk::Losses;

use super::Switch;
use crate::config::{Device, Idle, PortSettings};
use crate::drivers::link::{Carrier, Condition};
use crate::drivers::port::Ends;
use crate::drivers::{CheckedPorts, HoldsBy, Link, Port, absence};
use crate::error::Result;
use crate::runtime::outlet::{Outlet, SharedQueues};
use crate::runtime::plan::{OpenPort, plan};
use crate::runtime::worker::{Worker, WorkerEnds};
use crate::runtime::{PortStatus, Report, Status};

/// How often a device that has gone is looked for.
const RECONNECT_PERIOD: Duration = Duration::from_millis(250);
/// A sender is taken to ignore pauses if its NIC has lost frames while it was paused, in this many
/// consecutive periods of [`Switch::tend`]. Fewer may only mean that the worker was late.
const OVERRUNS_OF_A_DEAF_SENDER: u32 = 5;

#[derive(Default)]
pub struct PortEntry {
    pub settings: Arc<PortSettings>,
    /// Unless its device was closed, and could not be opened again.
    pub link: Option<Box<dyn Link>>,
    pub is_enabled: bool,
    condition: Condition,
    overruns: Overruns,
    pub(super) link_changes: u64,
    /// Why its device could not be opened again, if it could not.
    trouble: Option<String>,
    /// When to try its device again, while it has no link. This is `None` for a Linux interface
    /// that is missing, until the kernel announces a change.
    reconnect_at: Option<Instant>,
    /// Of the devices that it has had before.
    pub(super) past_losses: Losses,
}

/// Since its link last came up.
#[derive(Default)]
struct Overruns {
    periods: u32,
    ring_full: u64,
    held_for: Duration,
}

impl PortEntry {
    pub fn new(settings: &PortSettings) -> Self {
        Self { settings: Arc::new(settings.clone()), is_enabled: true, ..Self::default() }
    }

    pub(super) fn absence(&self) -> Option<&str> {
        self.link.as_ref()?.absence()
    }

    /// Whether the switch keeps trying to open its device while that is closed. Opening one of DPDK's
    /// virtual devices can have side effects, such as emptying a capture file.
    pub(super) fn is_retried(&self) -> bool {
        !(self.settings.device.is_ethdev() && matches!(self.settings.device, Device::Virtual(_)))
    }

    pub(super) fn carrier(&self) -> Carrier {
        self.condition.carrier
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
        self.past_losses + self.link.as_deref().map(Link::losses).unwrap_or_default()
    }
}

impl Switch {
    pub(super) fn entries(&self) -> impl Iterator<Item = (PortId, &PortEntry)> {
        let places = self.entries.iter().enumerate();
        places.filter_map(|(index, entry)| Some((PortId::new(index), entry.as_ref()?)))
    }

    pub(super) fn entry(&mut self, port: PortId) -> &mut PortEntry {
        self.entries[port].as_mut().expect("the port has an entry")
    }

    pub(super) fn port_status(&self, id: PortId, entry: &PortEntry, report: &Report) -> PortStatus {
        PortStatus {
            id,
            settings: entry.settings.clone(),
            facts: entry.link.as_ref().map(|link| link.facts()).unwrap_or_default(),
            carrier: entry.condition.carrier,
            holds_by: entry.condition.holds_by,
            ignores_pauses: entry.ignores_pauses(),
            interface_mtu: entry.condition.interface_mtu,
            link_changes: entry.link_changes,
            is_enabled: entry.is_enabled,
            is_stalled: report.stalled.contains(id),
            blocked_by: self.shared.protocols().loop_through(id),
            losses: entry.losses(),
            is_absent: entry.absence().is_some(),
            trouble: entry.absence().or(entry.trouble.as_deref()).map(Into::into),
        }
    }

    /// Tells the workers how things stand.
    pub(super) fn publish(&mut self) -> Result<()> {
        self.configure_stack();
        self.turn_stack()?;
        self.publish_plan()
    }

    fn publish_plan(&mut self) -> Result<()> {
        let outputs = self.shared.layout.outputs();
        // A member that has been taken down keeps its queue, which leaves by another.
        let open = self.entries().filter(|(port, entry)| {
            (entry.is_enabled || entry.settings.is_bonded()) && outputs.contains(*port)
        });
        let open = open.map(|(id, PortEntry { settings, link, condition, .. })| {
            let sent =
                link.as_ref().map(|it| it.capabilities().flow_control(settings.flow_control()));
            let way = self
                .published
                .ways
                .iter()
                .find(|(member, _)| *member == id)
                .map_or(Some(id), |&(_, way)| way);
            OpenPort {
                id,
                settings,
                condition: *condition,
                flow_control: sent.unwrap_or_default(),
                way,
            }
        });
        let plan = Arc::new(plan(&self.config, &self.shared.layout, &open.collect::<Vec<_>>()));
        let devices = || {
            self.entries().filter(|(port, entry)| {
                outputs.contains(*port) && entry.settings.device.is_ethdev()
            })
        };
        let for_devices = devices().next().map(|(_, first)| {
            (
                self.pools.nearest(&first.settings).1.into(),
                devices().map(|(port, _)| port).collect(),
            )
        });
        let follow = |_| {
            let (plan, for_devices) = (plan.clone(), for_devices.clone());
            move |worker: &mut Worker| {
                worker.engine.driver.recorder.for_devices = for_devices;
                worker.engine.follow(&plan)
            }
        };
        self.threads.ask(follow).map(drop)
    }

    /// Hands a port's ends to their workers, and drops those that they had.
    fn plug(&mut self, port: PortId, ends: Option<Ends>) -> Result<()> {
        let (layout, mut dealt) = (&self.shared.layout, Vec::new());
        dealt.resize_with(layout.workers, WorkerEnds::default);
        let cable = layout.cable(port);
        if let Some(Ends { receivers, mut transmitters }) = ends {
            // An uplink or a link is no input of the crossbar, and one worker has all of it.

            let workers =
                layout.queues[port].into_iter().map(|input| layout.owners[input].worker());
            let sole = cable.map(|cable| layout.worker_of_cable(cable));
            let workers: Vec<_> = sole.map_or_else(|| workers.collect(), |worker| vec![worker]);
            if cable.is_some() || layout.workers == 1 {
                dealt[sole.unwrap_or(0)].outlet = Some(Outlet::Sole(transmitters.swap_remove(0)));
            } else {
                let queues = SharedQueues::new(transmitters);
                dealt
                    .iter_mut()
                    .for_each(|ends| ends.outlet = Some(Outlet::Shared(queues.clone())));
            }
            for (receiver, worker) in receivers.into_iter().zip(workers) {
                dealt[worker].receivers.push(receiver);
            }
        }
        let plug = |index: usize| {
            let ends = std::mem::take(&mut dealt[index]);
            move |worker: &mut Worker| worker.plug(port, cable, ends)
        };
        for error in self.threads.ask(plug)?.into_iter().filter_map(|(_, outcome)| outcome.err()) {
            let settings = &self.entry(port).settings;
            tracing::warn!(
                "{settings}: its interrupt cannot be heard, so after a pause its frames will be late: {error}"
            );
        }
        self.entry(port).link.iter().for_each(|link| link.note_plugged());
        Ok(())
    }

    /// Makes `device` the port's, and reads its state. Returns the ends that the workers are to get,
    /// through [`commission`](Self::commission).
    pub(super) fn install(&mut self, port: PortId, device: Port) -> Option<Ends> {
        let reconnect_at = self.shared.clock.now() + RECONNECT_PERIOD;
        let max_mtu = self.pools.size.max_mtu;
        let entry = self.entry(port);
        (entry.link, entry.reconnect_at, entry.trouble) =
            (Some(device.link), Some(reconnect_at), None);
        entry.observe(max_mtu);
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
        let entry = self.entry(port);
        entry.link.as_deref().into_iter().for_each(Link::abandon_backlog);
        (entry.past_losses, entry.link) = (entry.losses(), None);
        Ok(())
    }

    pub(super) fn forget_learnt(&self, port: PortId) {
        self.shared.memory.flush_ports(PortSet::from_iter([port]));
    }

    /// Whether [`watch_links`](Self::watch_links) should be called more often than [`tend`](Self::tend).
    pub fn has_silent_links(&self) -> bool {
        self.entries().any(|(_, entry)| {
            let is_bonded_interface =
                entry.settings.is_bonded() && entry.condition.interface_mtu.is_some();
            is_bonded_interface || entry.link.as_deref().is_some_and(Link::needs_watching)
        })
    }

    /// Finds the ports whose link has changed, turns the protocols, and tells the workers.
    pub fn watch_links(&mut self) -> Result<()> {
        let (max_mtu, mut has_changed) = (self.pools.size.max_mtu, false);
        let (changes, mut replugged): (Vec<_>, _) =
            (std::iter::from_fn(|| self.monitor.take()).collect(), Vec::new());
        for port in self.entries().map(|(port, _)| port).collect::<PortSet>() {
            let (is_root, entry) = (self.stack.is_root_port(port), self.entry(port));
            // Another port waits to take over from these.
            if is_root || entry.settings.is_bonded() {
                entry.link.iter_mut().for_each(|link| link.poll_carrier());
            }
            for &change in &changes {
                entry.reconnect_at.get_or_insert_default();
                entry.link.iter_mut().for_each(|link| link.handle_interface_change(change));
            }
            let (before, ends) =
                (entry.condition.carrier, entry.link.as_mut().and_then(|link| link.take_ends()));
            has_changed |= entry.observe(max_mtu);
            // A new peer may have taken the last one's place between two looks.
            let is_replaced = before != Carrier::Down && matches!(ends, Some(Some(_)));
            let has_flipped = entry.condition.carrier != before;
            entry.link_changes += if is_replaced { 2 } else { has_flipped.into() };
            // A bond's addresses stay for as long as any member does.
            if !entry.settings.is_bonded()
                && (is_replaced || (has_flipped && entry.condition.carrier == Carrier::Down))
            {
                self.forget_learnt(port);
            }
            replugged.extend(ends.map(|ends| (port, ends)));
        }
        if has_changed || !replugged.is_empty() {
            self.commission(replugged)
        } else if self.turn_stack()? {
            self.publish_plan()
        } else {
            Ok(())
        }
    }

    /// Leaving a NIC unread saves nothing if its sender does not obey pauses.
    pub(super) fn watch_pauses(&mut self, status: &Status) {
        let is_paused = |port: &&PortStatus| {
            matches!(port.holds_by, HoldsBy::Pause | HoldsBy::Pfc | HoldsBy::NicPause)
        };
        for port in status.ports.iter().filter(is_paused) {
            let (ring_full, held_for) = (port.losses.ring_full, status.held_for(port.id));
            let overruns = &mut self.entry(port.id).overruns;
            let has_overrun = ring_full > overruns.ring_full && held_for > overruns.held_for;
            let periods = if has_overrun { overruns.periods + 1 } else { 0 };
            *overruns = Overruns { periods, ring_full, held_for };
        }
    }

    /// Opens each device that has appeared, each NIC that has been reset, and each interface that has been
    /// made again, as when a container restarts. With `at_once`, it does not wait for their turns.
    pub(super) fn reconnect(&mut self, at_once: bool) -> Result<()> {
        let now = self.shared.clock.now();
        let due = self.entries().filter(|(_, entry)| {
            entry.condition.carrier == Carrier::Down
                && (at_once || entry.reconnect_at.is_some_and(|at| at <= now))
        });
        for port in due.map(|(port, _)| port).collect::<Vec<_>>() {
            let entry = self.entry(port);
            entry.reconnect_at = Some(now + RECONNECT_PERIOD);
            if entry.absence().is_some() && absence(&entry.settings.device).is_some() {
                entry
                    .reconnect_at
                    .take_if(|_| matches!(entry.settings.device, Device::Interface(_)));
            } else if entry.link.as_deref().map_or(entry.is_retried(), Link::is_gone) {
                self.revive(port)?;
            }
        }
        Ok(())
    }

    /// Probing a NIC again does what `rte_eth_dev_reset` would, which not every such driver has.
    fn revive(&mut self, port: PortId) -> Result<()> {
        let PortEntry { settings, link, .. } = self.entry(port);
        if let Some(link) = link {
            if settings.device.is_ethdev() && !link.facts().driver.is_empty() {
                tracing::warn!("{settings}: its device has been reset, and is started again");
            }
            self.close(port)?;
        }
        let (outcome, entry) = (self.open_again(port), self.entry(port));
        match outcome.map_err(|error| error.to_string()) {
            Ok(()) => entry.link_changes += u64::from(entry.condition.carrier != Carrier::Down),
            Err(error) if entry.trouble.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("{}", entry.trouble.insert(error)),
        }
        Ok(())
    }

    pub(super) fn open<'a>(
        &self,
        ports: impl IntoIterator<Item = &'a PortSettings>,
    ) -> Result<Vec<Port>> {
        CheckedPorts::or_absent(ports)?.start(&self.pools, self.config.idle == Idle::Sleep)
    }

    /// Opens a closed device with the settings that it had.
    pub(super) fn open_again(&mut self, port: PortId) -> Result<()> {
        let settings = self.entry(port).settings.clone();
        let device = self.open([&*settings])?.remove(0);
        let ends = self.install(port, device);
        self.commission(vec![(port, ends)])
    }
}
