//! What is logged about the other switches of a fabric or a network.

use dataplane::carrier::routed::LinkState;
use dataplane::carrier::segment::Rejection;
use tracing::{info, warn};

use crate::runtime::Status;

pub fn log_fabric_changes(before: &Status, now: &Status) {
    for ((_, was), (name, peer)) in before.peers().zip(now.peers()) {
        let has_ended = peer.sessions_ended > was.sessions_ended;
        let is_news = (has_ended && was.is_up) || peer.session_end != was.session_end;
        if peer.is_refused {
            // That has been logged with the differences, and explains all else.
        } else if let Some(session_end) = peer.session_end.filter(|_| is_news) {
            warn!("node {name}: lost, because {}", session_end.explanation());
        } else if peer.is_unreachable && !was.is_unreachable {
            warn!(
                "node {name}: not met yet. If it is running, check the fabric's `name`, its VLANs and the cabling"
            );
        }
        if peer.is_up && (has_ended || !was.is_up) {
            info!("node {name}: joined");
        }
    }
    // At the first, and ever more seldom.
    let has_doubled = |why: Rejection| {
        let [before, now] = [before, now].map(|status| {
            status.report.fabric.as_ref().map_or(0, |fabric| fabric.rejected[why as usize])
        });
        now.leading_zeros() < before.leading_zeros()
    };
    if has_doubled(Rejection::Version) {
        warn!("a node is refused, because it speaks another version. Run one release on all");
    }
    if has_doubled(Rejection::Twin) {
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

pub fn log_network_changes(before: &Status, now: &Status) {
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
