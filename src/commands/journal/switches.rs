//! What is logged about the other switches of a fabric or a network.

use dataplane::carrier::routed::LinkState;
use dataplane::carrier::segment::{PeerStatus, Rejection};
use tracing::{info, warn};

use crate::runtime::Status;

/// A few replays are only retries of a handshake, and a node of version 1 is named within a few frames.
const MANY: u64 = 256;

fn log_peer(name: &str, was: PeerStatus, peer: PeerStatus, is_refused: bool) {
    let has_ended = peer.sessions_ended > was.sessions_ended;
    let is_news = (has_ended && was.is_up) || peer.session_end != was.session_end;
    if is_refused && !was.is_up {
        // That has been logged, and explains all else.
    } else if let Some(session_end) = peer.session_end.filter(|_| is_news) {
        warn!("node {name}: lost, because {}", session_end.explanation());
    } else if peer.is_unreachable && !was.is_unreachable {
        warn!(
            "node {name}: not met yet. If it is running, check the fabric's `name`, its VLANs or addresses, and the cabling"
        );
    }
    if peer.is_up && (has_ended || !was.is_up) {
        info!("node {name}: joined");
    }
    let [all, working] = peer.paths;
    if peer.is_up && all > 1 && was.paths != peer.paths && (was.is_up || working < all) {
        info!("node {name}: {working} of {all} paths work");
    }
    match peer.narrowed_to.filter(|_| peer.narrowed_to != was.narrowed_to) {
        Some(cells) => warn!(
            "node {name}: the way there carries less than the fabric's `mtu`, so a datagram holds only {cells} cells"
        ),
        None if was.narrowed_to.is_some() && peer.narrowed_to.is_none() && peer.is_up => {
            info!("node {name}: the way there carries the fabric's `mtu` again")
        }
        None => {}
    }
}

pub fn log_fabric_changes(before: &Status, now: &Status) {
    for (name, why) in
        now.refusals().filter(|refusal| before.refusals().all(|earlier| earlier != *refusal))
    {
        match now.peers().any(|(other, peer)| other == name && peer.is_up) {
            true => warn!("node {name}: its next session will be refused, because {why}"),
            false => warn!("node {name}: refused, because {why}"),
        }
    }
    for (name, peer) in now.peers() {
        let was = before
            .peers()
            .find(|(other, _)| *other == name)
            .map(|(_, was)| was)
            .unwrap_or_default();
        log_peer(name, was, peer, now.refusals().any(|(other, _)| other == name));
        match now.differences(name) {
            same if same == before.differences(name) => {}
            Some(differences) => {
                warn!("node {name}: its file differs: {differences}. Traffic goes on")
            }
            None if peer.is_up && peer.terms != 0 => info!("node {name}: its file agrees again"),
            None => {}
        }
    }
    // At the first, and ever more seldom.
    let has_doubled = |why: Rejection| {
        let [before, now] =
            [before, now].map(|status| status.report.uplinks.rejected[why as usize]);
        now.leading_zeros() < before.leading_zeros()
    };
    let is_frequent =
        |why: Rejection| has_doubled(why) && now.report.uplinks.rejected[why as usize] >= MANY;
    if is_frequent(Rejection::Version) && now.refusals().next().is_none() {
        warn!("a node is refused, because it speaks another version. Run one release on all");
    }
    if is_frequent(Rejection::Replayed) {
        warn!(
            "sealed frames keep arriving twice, and are refused. The network repeats them, or somebody replays them"
        );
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
            warn!(
                "{name}: down, because switch {far} fell silent or restarted, or packets stopped getting through"
            );
        }
        if new.is_slow && !old.is_slow {
            warn!(
                "{name}: far slower than this switch's other links, so routes avoid it for a while"
            );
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
