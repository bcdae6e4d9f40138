//! What a running switch logs: each change, once.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use dataplane::bridge::{Flap, Loop};
use dataplane::ethernet::Vlan;
use dataplane::fabric::Rejection;
use dataplane::network::LinkState;
use itertools::Itertools;
use tracing::{info, warn};

use crate::live::{PortStatus, Status};

/// Past this many different disagreements, new ones are only counted.
const MOST_DISSENTS: usize = 256;
const FLAP_LOG_GAP: Duration = Duration::from_secs(10);

pub struct Journal {
    before: Status,
    /// The flap that was last logged, and when.
    flap: Option<(Flap, Instant)>,
    dissents: HashSet<String>,
}

fn in_vlan(vlan: Vlan) -> String {
    if vlan == Vlan::NONE { String::new() } else { format!(" in VLAN {}", vlan.number()) }
}

impl Journal {
    pub fn new(first: Status) -> Self {
        first.ports.iter().for_each(|port| log_port(None, &first, port));
        Self { before: first.without_peers(), flap: None, dissents: HashSet::new() }
    }

    pub fn log(&mut self, now: Status) {
        for line in dpdk::take_log() {
            info!("DPDK: {line}");
        }
        for port in &now.ports {
            let is_same = |was: &&PortStatus| {
                was.id == port.id && was.settings.device == port.settings.device
            };
            log_port(self.before.ports.iter().find(is_same), &now, port);
        }
        for thread in
            now.hung_threads().filter(|thread| !self.before.hung_threads().contains(thread))
        {
            warn!("{thread} has stopped polling. Check what else runs on its CPU");
        }
        self.log_flap(&now);
        log_fabric_changes(&self.before, &now);
        log_network_changes(&self.before, &now);
        self.before = now;
    }

    fn log_flap(&mut self, now: &Status) {
        let is_due = |flap: &Flap| {
            self.flap.is_none_or(|(last, at)| last != *flap && at.elapsed() >= FLAP_LOG_GAP)
        };
        let Some(flap @ Flap { station, from, .. }) = now.report.flap.filter(is_due) else {
            return;
        };
        self.flap = Some((flap, Instant::now()));
        warn!(
            "address {}{} flaps between {} and {}. Look for a loop, or two hosts with one address",
            station.address,
            in_vlan(station.vlan),
            now.describe(from),
            now.describe(station.location)
        );
    }

    /// `announcement` came from the network, so none of it is printed raw.
    pub fn log_dissent(&mut self, announcement: String) {
        let Some(member) = &self.before.config.membership else { return };
        if self.dissents.len() == MOST_DISSENTS || !self.dissents.insert(announcement.clone()) {
            return;
        }
        let mut theirs = announcement.lines();
        let name = theirs.next().unwrap_or_default();
        let differing =
            member.fabric.terms.lines().zip(theirs).filter(|(ours, theirs)| ours != theirs);
        let differences = differing
            .map(|(ours, theirs)| format!("it has `{theirs}`, and this node `{ours}`"))
            .join("; ");
        let message = format!("node {name}: refused, because its file differs: {differences}");
        warn!("{}. Give all nodes the same file", message.replace(char::is_control, " "));
    }
}

fn log_link_advice(status: &Status, port: &PortStatus) {
    let (name, least) = (
        port.name(),
        port.settings.cable(port.speed(), status.config.bridge.high()).least_queue_frames(),
    );
    if !port.has_link() && port.settings.device.is_memif_client() {
        info!("port {name}: waiting for its server. To be the server, give it `role=server`");
    } else if port.has_link() && port.settings.has_pauses() && least > status.config.queue_frames.0
    {
        warn!(
            "port {name}: at this speed its sender may not be paused in time. Make `queue_frames` at least {least}"
        );
    }
}

/// A port that is new was nothing before.
fn log_port(was: Option<&PortStatus>, now: &Status, port: &PortStatus) {
    let name = port.name();
    if was.map_or(0, |was| was.link_changes) != port.link_changes {
        let speed = port.speed().map_or(String::new(), |speed| format!(" at {speed}"));
        info!("port {name}: link {}{speed}", if port.has_link() { "up" } else { "down" });
    }
    if was.is_none_or(|was| was.link_changes != port.link_changes) {
        log_link_advice(now, port);
    }
    match [was.is_some_and(|was| was.is_stalled), port.is_stalled] {
        [false, true] => {
            warn!("port {name}: stalled. Frames for it are dropped until it takes one")
        }
        [true, false] => info!("port {name}: moving again"),
        _ => {}
    }
    match (was.and_then(|was| was.blocked_by), port.blocked_by) {
        (None, Some(Loop { partner, vlan })) => {
            let end = if partner == port.id {
                "itself".into()
            } else {
                format!("port {}", now.port_name(partner))
            };
            warn!(
                "port {name}: blocked, because of a loop to {end}{}. It opens when the loop is gone",
                in_vlan(vlan)
            );
        }
        (Some(_), None) => info!("port {name}: no longer blocked"),
        _ => {}
    }
}

fn log_fabric_changes(before: &Status, now: &Status) {
    for ((_, was), (name, peer)) in before.peers().zip(now.peers()) {
        let has_ended = peer.sessions_ended > was.sessions_ended;
        if let Some(farewell) =
            peer.farewell.filter(|_| (has_ended && was.is_up) || peer.farewell != was.farewell)
        {
            warn!("node {name}: lost, because {}", farewell.explanation());
        } else if peer.is_unreachable && !was.is_unreachable {
            warn!(
                "node {name}: not met yet. If it is running, check the fabric's `name`, its VLANs and the cabling"
            );
        }
        if peer.is_up && (has_ended || !was.is_up) {
            info!("node {name}: joined");
        }
    }
    let twins = |status: &Status| {
        status.report.fabric.as_ref().map_or(0, |fabric| fabric.rejected[Rejection::Twin as usize])
    };
    // At the first, and ever more seldom.
    if twins(now).leading_zeros() < twins(before).leading_zeros() {
        warn!(
            "another host runs as this node, or the network has a loop. Give each host its own --node"
        );
    }
    let [was, arbiter] =
        [before, now].map(|status| status.report.fabric.as_ref().map(|fabric| fabric.arbiter));
    if let Some(arbiter) = arbiter.filter(|_| arbiter != was) {
        info!("node {}: now the fabric's arbiter", now.node_name(arbiter));
    }
}

fn log_network_changes(before: &Status, now: &Status) {
    for (was, link) in before.links().zip(now.links()) {
        let (name, far) = (link.port.name(), link.far.switch);
        let (old, new) = (was.report.status, link.report.status);
        let has_failed = new.counters.failures > old.counters.failures;
        if has_failed {
            warn!("{name}: down, because switch {far} fell silent or restarted");
        }
        if let Some(trouble) = link.trouble().filter(|_| link.trouble() != was.trouble()) {
            warn!("{name}: refused, because {trouble}");
        }
        if new.state == LinkState::Up && (has_failed || old.state != LinkState::Up) {
            info!("{name}: up, to switch {far}");
        }
    }
    let [was, lost] = [before, now]
        .map(|status| status.report.network.as_ref().map(|network| network.unreachable_switches));
    match lost.filter(|_| lost != was) {
        Some(0) => info!("every switch can be reached"),
        Some(lost) => warn!(
            "{lost} of the switches cannot be reached. Frames for their endpoints are dropped"
        ),
        None => {}
    }
}
