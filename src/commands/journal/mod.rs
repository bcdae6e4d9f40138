//! What a running switch logs: each change, once.

mod port;
mod protocols;
mod switches;

use std::time::{Duration, Instant};

use control::PerPort;
use dataplane::bridge::Flap;
use dataplane::frame::ethernet::Vlan;
use itertools::Itertools;
use tracing::{info, warn};

use self::port::{PortJournal, log_port};
use self::protocols::log_protocol_changes;
use self::switches::{log_fabric_changes, log_network_changes};
use crate::runtime::{PortStatus, Status};

const FLAP_LOG_GAP: Duration = Duration::from_secs(10);

pub struct Journal {
    before: Status,
    ports: PerPort<PortJournal>,
    is_table_full: bool,
    /// The flap that was last logged, and when.
    flap: Option<(Flap, Instant)>,
}

fn in_vlan(vlan: Vlan) -> String {
    if vlan == Vlan::NONE { String::new() } else { format!(" in VLAN {}", vlan.number()) }
}

impl Journal {
    pub fn new(first: Status) -> Self {
        first.ports.iter().for_each(|port| log_port(None, &first, port));
        let (ports, is_table_full, flap) = Default::default();
        Self { before: first.without_peers(), ports, is_table_full, flap }
    }

    /// What it was last shown.
    pub fn latest(&self) -> &Status {
        &self.before
    }

    pub fn log(&mut self, now: Status) {
        for line in dpdk::take_log() {
            // The shim's own warnings have DPDK's first type for applications.
            match line.strip_prefix("USER1: ") {
                Some(warning) => warn!("{warning}"),
                None => info!("DPDK: {line}"),
            }
        }
        for port in &now.ports {
            let is_same = |was: &&PortStatus| {
                was.id == port.id && was.settings.device == port.settings.device
            };
            let was = self.before.ports.iter().find(is_same);
            log_port(was, &now, port);
            match was {
                Some(_) => self.ports[port.id].log_traffic(&self.before, &now, port),
                None => self.ports[port.id] = PortJournal::default(),
            }
        }
        for thread in now.hung_threads().filter(|it| !self.before.hung_threads().contains(it)) {
            warn!("{thread} has stopped polling. Check what else runs on its CPU");
        }
        self.log_flap(&now);
        self.log_table(&now);
        log_protocol_changes(&self.before, &now);
        log_fabric_changes(&self.before, &now);
        log_network_changes(&self.before, &now);
        self.before = now;
    }

    /// A table that hovers at its limit is logged once.
    fn log_table(&mut self, now: &Status) {
        let capacity = now.config.bridge.addresses.0;
        if !self.is_table_full && now.addresses >= capacity {
            self.is_table_full = true;
            warn!(
                "the address table is full, with {capacity}. Frames for new addresses are flooded. Raise `bridge.addresses`"
            );
        } else if self.is_table_full && now.addresses < capacity - capacity / 8 {
            self.is_table_full = false;
            info!("the address table has room again");
        }
    }

    fn log_flap(&mut self, now: &Status) {
        let is_due = |flap: &Flap| {
            self.flap.is_none_or(|(last, at)| last != *flap && at.elapsed() >= FLAP_LOG_GAP)
        };
        let Some(flap @ Flap { station, from, .. }) = now.report.flap.filter(is_due) else {
            return;
        };
        self.flap = Some((flap, Instant::now()));
        let (address, vlan) = (station.address, in_vlan(station.vlan));
        let [from, to] = [from, station.location].map(|location| now.describe(location));
        let cure = "Look for a loop, or two hosts with one address";
        warn!("address {address}{vlan} flaps between {from} and {to}. {cure}");
    }
}
