//! What a running switch logs: each change, once.

use std::collections::HashSet;

use dataplane::fabric::{Farewell, Rejection};
use itertools::Itertools;
use tracing::{info, warn};

use crate::config::Config;
use crate::live::Status;

/// Past this many different disagreements, new ones are only counted.
const MOST_DISSENTS: usize = 256;

pub fn log_changes(before: &Status, now: &Status) {
    for line in dpdk::take_log() {
        info!("DPDK: {line}");
    }
    for (was, port) in before.ports.iter().zip(&now.ports) {
        if was.is_up != port.is_up {
            info!("port {}: link {}", port.name, if port.is_up { "up" } else { "down" });
        }
        match [before, now].map(|status| status.report.stalled.contains(port.id)) {
            [false, true] => {
                warn!("port {}: stalled. Frames for it are dropped until it takes one", port.name)
            }
            [true, false] => info!("port {}: moving again", port.name),
            _ => {}
        }
    }
    log_fabric_changes(before, now);
}

fn log_fabric_changes(before: &Status, now: &Status) {
    for ((_, was), (name, peer)) in before.peers().zip(now.peers()) {
        let has_ended = peer.sessions_ended > was.sessions_ended;
        if let Some(farewell) =
            peer.farewell.filter(|_| (has_ended && was.is_up) || peer.farewell != was.farewell)
        {
            let why = match farewell {
                Farewell::Silent => "nothing has come from it for `dead_after`",
                Farewell::Restarted => "it has started afresh",
                Farewell::RetryLimit => {
                    "it is heard, but cells do not get through. Check that the network carries the data VLAN and the fabric's `mtu`"
                }
                Farewell::Violation => "its stream broke the protocol",
            };
            warn!("node {name}: lost, because {why}");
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
        info!("node {}: now the fabric's arbiter", now.nodes[arbiter.index()]);
    }
}

/// The disagreements that have been logged.
#[derive(Default)]
pub struct Dissents(HashSet<String>);

impl Dissents {
    /// `announcement` came from the network, so none of it is printed raw.
    pub fn log(&mut self, config: &Config, announcement: String) {
        let Some(member) = &config.membership else { return };
        if self.0.len() == MOST_DISSENTS || !self.0.insert(announcement.clone()) {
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
