//! Giving a running switch's ports to another process, and taking them from one.
//!
//! Both processes have each device's descriptors for a while. The new one builds its ports on them,
//! and uses none of them until the old one has stopped for good.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use control::PortId;
use dataplane::bridge::{Location, Station};
use dataplane::crossbar::Account;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::Vlan;
use dpdk::Losses;
use serde::{Deserialize, Serialize};

use super::{LINGER, Switch};
use crate::config::{Config, Device, PortSettings};
use crate::drivers::link::Handover;
use crate::drivers::{Port, inherit};
use crate::error::{Result, failure};
use crate::runtime::threads::Frozen;
use crate::runtime::worker::Worker;
use crate::runtime::{PortStatus, Report};

/// How long all ports may wait for the slowest reader, before the old switch gives up and carries on.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// One device that goes from process to process. Its descriptors travel beside it.
#[derive(Deserialize, Serialize)]
pub struct Offer {
    device: Device,
    mtu: Option<usize>,
    state: serde_json::Value,
    descriptors: usize,
}

impl Offer {
    /// A device that must be started differently is closed and opened again, as on a reload.
    pub fn serves(&self, port: &PortSettings) -> bool {
        self.device == port.device && self.mtu == port.requested_mtu()
    }

    /// Its device, if none of these ports would have that.
    pub fn orphan(&self, config: &Config) -> Option<&Device> {
        Some(&self.device)
            .filter(|device| !config.devices().any(|port| port.device.is_same_as(device)))
    }
}

/// What a port has come to, under its name.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct PortHistory {
    is_down: bool,
    is_guarded: bool,
    link_changes: u64,
    /// They go by name, so that a later release can have others.
    counters: BTreeMap<String, u64>,
}

/// The counters of a switch that has stopped. The empty name stands for the ports that were removed.
#[derive(Deserialize, Serialize)]
pub struct History(BTreeMap<String, PortHistory>);

/// By port's name, the addresses that were learnt there with their VLANs.
#[derive(Deserialize, Serialize)]
pub struct Learnt(BTreeMap<String, Vec<(String, u16)>>);

fn counters<'a>(
    account: &'a mut Account,
    losses: &'a mut Losses,
) -> [(&'static str, &'a mut u64); 12] {
    let Account {
        rx_frames,
        rx_bytes,
        flood_copies,
        tx_frames,
        tx_bytes,
        ecn_marks,
        address_moves,
        ..
    } = account;
    let Losses { ring_full, rx_errors, no_buffer, tx_errors, link_down } = losses;
    [
        ("rx_frames", rx_frames),
        ("rx_bytes", rx_bytes),
        ("flood_copies", flood_copies),
        ("tx_frames", tx_frames),
        ("tx_bytes", tx_bytes),
        ("ecn_marks", ecn_marks),
        ("address_moves", address_moves),
        ("device_ring_full", ring_full),
        ("device_rx_error", rx_errors),
        ("device_no_buffer", no_buffer),
        ("device_tx_error", tx_errors),
        ("device_link_down", link_down),
    ]
}

impl PortHistory {
    fn of(mut account: Account, mut losses: Losses) -> Self {
        let drops = DropReason::ALL.map(|why| (why.name(), account.dropped(why)));
        let all = counters(&mut account, &mut losses)
            .map(|(name, count)| (name, *count))
            .into_iter()
            .chain(drops);
        Self {
            counters: all
                .filter(|(_, count)| *count > 0)
                .map(|(name, count)| (name.into(), count))
                .collect(),
            ..Self::default()
        }
    }

    fn read(&self) -> (Account, Losses) {
        let ((mut account, mut losses), count) =
            (Default::default(), |name: &str| self.counters.get(name).copied().unwrap_or(0));
        counters(&mut account, &mut losses)
            .into_iter()
            .for_each(|(name, counter)| *counter = count(name));
        DropReason::ALL
            .into_iter()
            .for_each(|why| account.record_drops(why, count(why.name()) as usize));
        (account, losses)
    }
}

/// Ports that are built on another process's descriptors. Closing one would disturb that process, so
/// they are never dropped.
pub struct Inherited(ManuallyDrop<Vec<(PortId, Port)>>);

impl Switch {
    /// Each device that can change hands, and all their descriptors in that order.
    pub fn offer_ports(&mut self) -> Result<(Vec<Offer>, Vec<OwnedFd>, Learnt)> {
        self.watch_links()?;
        let (mut offers, mut all, mut learnt) =
            (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (_, entry) in self.entries() {
            let handover = entry.link.as_ref().map(|link| link.hand_over()).transpose();
            let handover = handover
                .map_err(|error| failure!("{}: cannot hand it over: {error}", entry.settings))?;
            if let Some(Handover { state, descriptors }) = handover.flatten() {
                let (device, mtu) = (entry.settings.device.clone(), entry.settings.requested_mtu());
                offers.push(Offer { device, mtu, state, descriptors: descriptors.len() });
                all.extend(descriptors);
            }
        }
        for (Station { address, vlan, location }, _) in
            self.shared.memory.table.stations().filter(|it| it.1.is_some())
        {
            if let Location::Port(port) = location
                && let Some(entry) = &self.entries[port]
            {
                learnt
                    .entry(entry.settings.name().into())
                    .or_default()
                    .push((address.to_string(), vlan.number()));
            }
        }
        Ok((offers, all, Learnt(learnt)))
    }

    /// Stops reading, sends all that it holds, and then stops its workers until the result is dropped.
    /// Unless it hands its ports over, call [`resume`](Self::resume) next, whatever this returns.
    pub fn pause(&mut self) -> Result<(Frozen, History)> {
        let deadline = Instant::now() + DRAIN_LIMIT;
        let mut report = self.threads.report();
        loop {
            // Frames for a port that has no link go only when it stalls, and the other ports need not wait for that.
            let status = self.status_with(report);
            if status
                .ports
                .iter()
                .all(|port| port.has_link() || status.report.outputs[port.id].frames == 0)
            {
                self.threads.ask(|_| Worker::pause_inputs)?;
            } else {
                std::thread::sleep(Duration::from_millis(1));
            }
            report = self.threads.report();
            // Another switch's frames may still land, so only a report of stopped workers is final.
            if self.is_drained(&report)
                && let (frozen, report) = self.threads.freeze()?
                && self.is_drained(&report)
            {
                return Ok((frozen, self.history(report)));
            } else if Instant::now() > deadline {
                let status = self.status_with(report);
                let slow =
                    status.ports.iter().max_by_key(|port| status.report.outputs[port.id].frames);
                return Err(failure!(
                    "after {} s, frames were still waiting for port {}. Try again when it reads faster",
                    DRAIN_LIMIT.as_secs(),
                    slow.map_or("", PortStatus::name)
                ));
            }
        }
    }

    fn history(&self, report: Report) -> History {
        let status = self.status_with(report);
        let port = |port: &PortStatus| {
            let counters = PortHistory::of(status.report.ledger[port.id], port.losses);
            (
                port.name().into(),
                PortHistory {
                    is_down: !port.is_enabled,
                    is_guarded: status.protocols.guarded.contains(port.id),
                    link_changes: port.link_changes,
                    ..counters
                },
            )
        };
        // A removed port's frames may have been counted after its account was closed.
        let strays =
            self.shared.layout.outputs().into_iter().filter(|&port| self.entries[port].is_none());
        let removed = strays.fold(self.removed, |mut sum, port| {
            sum += status.report.ledger[port];
            sum
        });
        History(
            status
                .ports
                .iter()
                .map(port)
                .chain([(String::new(), PortHistory::of(removed, Losses::default()))])
                .collect(),
        )
    }

    pub fn resume(&mut self) -> Result<()> {
        self.threads.ask(|_| Worker::resume_inputs).map(drop)
    }

    /// Ends the switch after a handover, and leaves each device as it is. The process must exit next.
    pub fn abandon(self, frozen: Frozen) {
        let links = self.entries().filter_map(|(_, entry)| entry.link.as_deref());
        if links.filter(|link| !link.is_gone()).any(|link| !matches!(link.hand_over(), Ok(Some(_))))
        {
            std::thread::sleep(LINGER);
        }
        std::mem::forget((self, frozen));
    }

    /// Builds each of its closed ports for which there is an offer, and learns the addresses.
    pub fn inherit(
        &mut self,
        offers: Vec<Offer>,
        descriptors: Vec<OwnedFd>,
        Learnt(learnt): Learnt,
    ) -> Result<Inherited> {
        let (mut ports, mut descriptors) = (ManuallyDrop::new(Vec::new()), descriptors.into_iter());
        for offer in offers {
            let descriptors = descriptors.by_ref().take(offer.descriptors).collect();
            if let Some((port, entry)) =
                self.entries().find(|(_, entry)| offer.serves(&entry.settings))
            {
                ports.push((
                    port,
                    inherit(
                        &entry.settings,
                        &self.pools,
                        Handover { state: offer.state, descriptors },
                    )?,
                ));
            }
        }
        for (port, entry) in self.entries() {
            let stations = learnt.get(entry.settings.name()).into_iter().flatten();
            for (address, vlan) in
                stations.filter_map(|(address, vlan)| Some((address.parse().ok()?, *vlan)))
            {
                let station =
                    Station { address, vlan: Vlan::new(vlan), location: Location::Port(port) };
                self.shared.memory.table.restore(station);
            }
        }
        Ok(Inherited(ports))
    }

    /// Starts to use the ports, once the old process has stopped.
    pub fn succeed(
        &mut self,
        Inherited(ports): Inherited,
        History(history): History,
    ) -> Result<()> {
        let (mut accounts, mut changes) = (Vec::new(), Vec::new());
        for (name, past) in history {
            let ((account, losses), port) = (past.read(), self.find_port(&name).ok());
            match port {
                Some(port) => accounts.push((port, account)),
                None => self.removed += account,
            }
            if let Some((port, entry)) =
                port.and_then(|port| Some((port, self.entries[port].as_mut()?)))
            {
                (entry.is_enabled, entry.past_losses) = (!past.is_down, losses);
                changes.push((port, past));
            }
        }
        self.threads.ask(|_| {
            let accounts = std::mem::take(&mut accounts);
            move |worker: &mut Worker| {
                accounts.iter().for_each(|&(port, account)| {
                    worker.engine.driver.recorder.ledger[port] += account
                })
            }
        })?;
        let mut installed = Vec::new();
        for (port, mut device) in ManuallyDrop::into_inner(ports) {
            let ends = device.link.take_ends().flatten();
            installed.push((port, self.install(port, device).or(ends)));
        }
        self.commission(installed)?;
        for (port, past) in changes {
            self.entry(port).link_changes = past.link_changes;
            if past.is_guarded {
                self.stack.guard(port);
            }
        }
        Ok(())
    }
}
