//! Changing a running switch. Ports that a change does not concern lose nothing by it.

use std::collections::HashSet;
use std::sync::Arc;

use control::{PortId, PortSet};
use dataplane::bridge::{Location, Station};
use itertools::Itertools;

use super::Switch;
use super::assemble::Shared;
use super::port_entry::PortEntry;
use crate::config::{BondSettings, Config, PortSettings, no_such_port};
use crate::drivers::Port;
use crate::error::{Code, Result, usage};
use crate::runtime::arbiter::SizedArbiter;
use crate::runtime::footprint::check_room;
use crate::runtime::plan::members;
use crate::runtime::worker::Worker;

/// Where a port of the new settings goes, and what becomes of its device.
struct Move<'a> {
    settings: &'a PortSettings,
    port: PortId,
    queues: PortSet,
    device: Device,
}

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Kept,
    Reopened,
    New,
}

impl Switch {
    /// Takes `wanted` whole, or nothing of it. A port is known by its device, and keeps its
    /// queues and counters. Returns a line for each port or node that changed.
    pub fn change(&mut self, mut wanted: Config) -> Result<Vec<String>> {
        // A port that follows its interface's MTU has done so as far as it can.
        for settings in &mut wanted.ports {
            let running = self.entries().find(|(_, entry)| entry.settings.starts_like(settings));
            if let Some((_, entry)) = running {
                *settings = settings.following(entry.settings.mtu());
            }
        }
        self.config.check_change(&wanted)?;
        wanted
            .membership
            .iter_mut()
            .zip(&self.config.membership)
            .for_each(|(new, running)| new.keep_places_of(running));
        let moves = self.plan_moves(&wanted)?;
        self.check_bonds(&wanted, &moves)?;
        let shares_pool = |step: &&Move| {
            let link = self.entries[step.port].as_ref().and_then(|entry| entry.link.as_ref());
            step.settings.device.is_ethdev()
                || (step.device == Device::Kept
                    && link.is_some_and(|link| !link.facts().has_own_buffers))
        };
        let sharing = moves.iter().filter(shares_pool).map(|step| step.settings).collect();
        check_room(&self.pools.size, &wanted, sharing, &self.shared.layout.at_start)
            .map_err(|error| error.with_code(Code::NeedsRestart))?;
        let those = |device| moves.iter().filter(move |step| step.device == device);
        let new = self.open(those(Device::New).map(|step| step.settings))?;
        let reopened = self.reopen(&those(Device::Reopened).collect::<Vec<_>>())?;

        let staying: PortSet =
            moves.iter().filter(|step| step.device != Device::New).map(|step| step.port).collect();
        let mut news = Vec::new();
        for port in self.shared.layout.outputs() - staying {
            if let Some(entry) = &self.entries[port] {
                news.push(format!("{}: removed", entry.settings));
                self.remove(port)?;
            }
        }
        those(Device::New).for_each(|step| self.shared.layout.assign(step.port, step.queues));
        if !news.is_empty() || !new.is_empty() {
            self.publish_layout()?;
        }
        let mut retagged = PortSet::default();
        for &Move { settings, port, device, .. } in &moves {
            let entry = self.entries[port].get_or_insert_with(|| PortEntry::new(settings));
            let before = std::mem::replace(&mut entry.settings, Arc::new(settings.clone()));
            if before.tagging() != settings.tagging() {
                retagged.insert(port);
            }
            match device {
                Device::New => news.push(format!("{settings}: added")),
                Device::Reopened => news.push(format!("{settings}: restarted")),
                Device::Kept if *before != *settings => news.push(format!("{settings}: changed")),
                Device::Kept => {}
            }
        }
        let opened = those(Device::New).zip(new).chain(those(Device::Reopened).zip(reopened));
        let installed =
            opened.map(|(step, device)| (step.port, self.install(step.port, device))).collect();
        for Move { settings, port, .. } in moves.iter().filter(|step| step.device != Device::Kept) {
            news.extend(
                self.entry(*port).absence().map(|why| format!("{settings}: absent, because {why}")),
            );
        }
        news.extend(self.config.membership_changes(&wanted));
        self.config = Arc::new(wanted);
        self.publish_membership()?;
        self.pin_addresses();
        self.commission(installed)?;
        // Until the workers had the new plan, they could still learn in the old VLANs.
        retagged.into_iter().for_each(|port| self.forget_learnt(port));
        Ok(news)
    }

    fn plan_moves<'a>(&self, wanted: &'a Config) -> Result<Vec<Move<'a>>> {
        let layout = &self.shared.layout;
        let mut free = layout.outputs();
        let mut holder = |settings: &PortSettings| {
            let holds = |(port, entry): &(PortId, &PortEntry)| {
                free.contains(*port) && entry.settings.device.is_same_as(&settings.device)
            };
            self.entries().find(holds).inspect(|(port, _)| free = free - layout.queues[*port])
        };
        let held: Vec<_> =
            wanted.ports.iter().map(|settings| (settings, holder(settings))).collect();
        let place = |(settings, holder): (&'a PortSettings, Option<(PortId, &PortEntry)>)| {
            let serves = |entry: &PortEntry| {
                (entry.link.is_some() || entry.is_retried()) && entry.settings.starts_like(settings)
            };
            let (queues, device) = match holder {
                Some((port, entry)) => (
                    Some(layout.queues[port]),
                    if serves(entry) { Device::Kept } else { Device::Reopened },
                ),
                None => (layout.choose(free, settings.queues()), Device::New),
            };
            let queues = queues.filter(|queues| queues.len() == settings.queues()).ok_or_else(|| {
    usage!("{settings}: the number of its `queues` cannot change. Restart the switch, or remove the port and add it again").with_code(Code::NeedsRestart)
})?;
            free = free - queues;
            Ok(Move {
                settings,
                port: queues.into_iter().next().expect("a port has a queue"),
                queues,
                device,
            })
        };
        held.into_iter().map(place).collect()
    }

    fn check_bonds(&self, wanted: &Config, moves: &[Move]) -> Result<()> {
        let is_split = |bond: &&BondSettings| {
            let members = members(bond, moves.iter().map(|step| (step.port, step.settings)));
            !members.into_iter().map(|port| self.shared.layout.owners[port].worker()).all_equal()
        };
        wanted.bonds().find(is_split).map_or(Ok(()), |bond| {
            Err(usage!("{bond}: its members would have different workers. Restart the switch to give them one").with_code(Code::NeedsRestart))
        })
    }

    /// Tells the arbiter and the workers which numbers the ports have now. No frame uses a new one yet.
    fn publish_layout(&mut self) -> Result<()> {
        let Shared { layout, successor, wakeup, .. } = &self.shared;
        successor.force_push(SizedArbiter::new(&self.config.arbiter, layout));
        wakeup.nudge();
        while !successor.is_empty() {
            self.threads.check()?;
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
        let (config, layout) = (self.config.clone(), Arc::new(layout.clone()));
        let follow = |_| {
            let (config, layout) = (config.clone(), layout.clone());
            move |worker: &mut Worker| worker.follow_layout(&config, &layout)
        };
        self.threads.ask(follow).map(drop)
    }

    fn publish_membership(&mut self) -> Result<()> {
        let follow = |_| {
            let config = self.config.clone();
            move |worker: &mut Worker| worker.follow_membership(&config)
        };
        self.threads.ask(follow).map(drop)
    }

    /// A device cannot be open twice, so if the new settings fail the old ones are tried again.
    fn reopen(&mut self, moves: &[&Move]) -> Result<Vec<Port>> {
        moves.iter().try_for_each(|step| self.close(step.port))?;
        let opened = self.open(moves.iter().map(|step| step.settings));
        for port in moves.iter().map(|step| step.port).filter(|_| opened.is_err()) {
            if let Err(error) = self.open_again(port) {
                let until = if self.entry(port).is_retried() {
                    "it can be opened"
                } else {
                    "the next reload"
                };
                tracing::error!("{error}. It stays closed until {until}");
            }
        }
        opened
    }

    /// Frames that it has brought in still go out. Those for it are dropped, all of them before
    /// another port can have its place.
    fn remove(&mut self, port: PortId) -> Result<()> {
        self.close(port)?;
        self.entries[port] = None;
        self.publish()?;
        // The first round shows that no more will be sent, and the second that all have arrived.
        let holds_frames = move |worker: &mut Worker| worker.holds_frames_for(port);
        for _ in 0..2 {
            while self.threads.ask(|_| holds_frames)?.contains(&true) {}
        }
        let close = move |worker: &mut Worker| worker.close_account(port);
        self.threads.ask(|_| close)?.into_iter().for_each(|account| self.removed += account);
        self.forget_learnt(port);
        self.shared.protocols().release(port);
        self.shared.layout.release(port);
        linux::trim_heap();
        Ok(())
    }

    pub(super) fn pin_addresses(&mut self) {
        let local = self
            .entries()
            .flat_map(|(port, entry)| entry.settings.static_stations(Location::Port(port)));
        let remote =
            self.config.membership.iter().flat_map(|member| member.stations.iter().copied());
        let (pinned, table): (HashSet<Station>, _) = (
            local.chain(remote).chain(self.endpoint_stations()).collect(),
            &self.shared.memory.table,
        );
        pinned.iter().for_each(|&station| table.pin(station));
        if !self.pinned.is_subset(&pinned) {
            table.forget(|station, is_pinned| is_pinned && !pinned.contains(&station));
        }
        self.pinned = pinned;
    }

    /// The uplink, the network and its links are found too.
    pub fn find_port(&self, name: &str) -> Result<PortId> {
        let names = || self.entries().map(|(_, entry)| entry.settings.name());
        let found = self.entries().find(|(_, entry)| entry.settings.name() == name);
        let network = self.config.network_membership.iter().find(|it| it.gateway.name() == name);
        let port = found.map(|(port, _)| port).or(network.map(|_| self.shared.layout.uplink()));
        port.ok_or_else(|| {
            self.config
                .bond_for_port(name)
                .unwrap_or_else(|| no_such_port(name, names().collect_vec().into_iter()))
        })
    }

    /// A port that is down keeps its link, and drops all that comes from it or for it.
    pub fn enable(&mut self, name: &str, is_enabled: bool) -> Result<()> {
        let port = self.find_port(name)?;
        if !self.shared.layout.outputs().contains(port) {
            return Err(usage!(
                "{name} leads to other switches, and is up for as long as this one runs"
            ));
        }
        self.entry(port).is_enabled = is_enabled;
        self.publish()?;
        self.shared.protocols().release(port);
        if !is_enabled && !self.entry(port).settings.is_bonded() {
            self.forget_learnt(port);
        }
        Ok(())
    }
}
