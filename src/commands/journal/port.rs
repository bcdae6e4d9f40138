//! What is logged about one port.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use dataplane::crossbar::WhenFull;
use dataplane::frame::DropReason;
use dataplane::protocols::Loop;
use tracing::{info, warn};

use super::in_vlan;
use crate::config::MAX_MTU;
use crate::drivers::HoldsBy;
use crate::runtime::{PortStatus, Status};

/// A sender is logged as held once it has been for this long in all, with no calm in between.
const NOTABLE_HOLD: Duration = Duration::from_millis(100);
const CALM_AFTER_HOLD: Duration = Duration::from_secs(5);
/// Drops for one reason are logged again after this long without any.
const CALM_AFTER_DROPS: Duration = Duration::from_secs(60);
/// The reasons that an operator can do something about, and that no other line explains.
const NOTABLE_DROPS: [DropReason; 7] = [
    DropReason::Oversized,
    DropReason::OutputMtu,
    DropReason::Malformed,
    DropReason::Refused,
    DropReason::QueueFull,
    DropReason::SlowReader,
    DropReason::FloodBacklog,
];

/// A time in which a port's sender is held again and again.
struct Hold {
    /// The port's time held in all, when it began.
    held_before: Duration,
    last_seen: Instant,
    is_logged: bool,
}

#[derive(Default)]
pub struct PortJournal {
    hold: Option<Hold>,
    last_drops: HashMap<&'static str, Instant>,
}

impl PortJournal {
    pub fn log_traffic(&mut self, before: &Status, now: &Status, port: &PortStatus) {
        self.log_hold(before, now, port);
        let dropped = |status: &Status, why| status.report.ledger[port.id].dropped(why);
        for why in NOTABLE_DROPS.into_iter().filter(|&why| dropped(now, why) > dropped(before, why))
        {
            let last = self.last_drops.insert(why.name(), Instant::now());
            if last.is_none_or(|last| last.elapsed() >= CALM_AFTER_DROPS) {
                let outputs = now.backlogged_outputs(port.id).join(" and port ");
                let is_known = why == DropReason::QueueFull && !outputs.is_empty();
                let whose = if is_known { format!(" for port {outputs}") } else { String::new() };
                let (name, reason, meaning) = (port.name(), why.name(), why.explanation());
                warn!("port {name}: dropping frames{whose} as {reason}: {meaning}");
            }
        }
    }

    fn log_hold(&mut self, before: &Status, now: &Status, port: &PortStatus) {
        let (name, held_before, held) =
            (port.name(), before.held_for(port.id), now.held_for(port.id));
        let is_over = |hold: &mut Hold| hold.last_seen.elapsed() >= CALM_AFTER_HOLD;
        if held > held_before && port.is_lossless() {
            let (last_seen, holders) = (Instant::now(), now.held_by(port.id));
            let hold = self.hold.get_or_insert(Hold { held_before, last_seen, is_logged: false });
            hold.last_seen = last_seen;
            let is_notable = held.saturating_sub(hold.held_before) >= NOTABLE_HOLD;
            if !hold.is_logged && is_notable && !holders.is_empty() {
                hold.is_logged = true;
                info!("port {name}: its sender is held by port {}", holders.join(" and port "));
            }
        } else if self.hold.take_if(is_over).is_some_and(|hold| hold.is_logged) {
            info!("port {name}: its sender is no longer held");
        }
    }
}

fn log_holding(port: &PortStatus) {
    let name = port.name();
    let means = match port.holds_by {
        _ if port.settings.when_full == WhenFull::Drop => Err("it has `when_full = \"drop\"`"),
        HoldsBy::Ring => Ok("leaving its ring unread"),
        HoldsBy::Backpressure => Ok("backpressure"),
        HoldsBy::Pause => Ok("PAUSE"),
        HoldsBy::Pfc => Ok("PFC"),
        HoldsBy::NicPause => Ok("the NIC's own PAUSE, which stops every priority"),
        HoldsBy::Nothing if port.ignores_pauses => Err("its sender does not obey pauses"),
        HoldsBy::Nothing if port.settings.has_pauses() => {
            Err("no pause is known to reach its sender and be obeyed")
        }
        HoldsBy::Nothing => Err("nothing holds its sender"),
    };
    match means {
        Ok(means) => info!("port {name}: lossless, and holds its sender by {means}"),
        Err(why) => info!(
            "port {name}: not lossless, because {why}. What it sends to a slow output may be dropped"
        ),
    }
}

fn log_mtu(was: Option<&PortStatus>, port: &PortStatus) {
    let (name, mtu) = (port.name(), port.settings.mtu());
    if was.is_some_and(|was| was.settings.mtu() != mtu) {
        info!("port {name}: its MTU is now {mtu}");
    }
    let is_news = was.is_none_or(|was| was.interface_mtu != port.interface_mtu);
    let Some(theirs) = port.interface_mtu.filter(|&theirs| is_news && theirs != mtu) else {
        return;
    };
    let (why, cure) = match port.settings.requested_mtu() {
        // An uplink's frames are as long as its protocol makes them.
        Some(_) if theirs > mtu && port.settings.is_inner() => return,
        Some(_) => ("its `mtu` is", "Make them equal".into()),
        None if theirs > MAX_MTU => {
            ("the switch's limit is", format!("Lower the interface's to {MAX_MTU}"))
        }
        None => {
            ("the buffers that were made at start allow", "Restart the switch to follow it".into())
        }
    };
    warn!(
        "port {name}: its interface has MTU {theirs}, but {why} {mtu}, so frames of a length between the two are dropped. {cure}"
    );
}

fn log_link_advice(status: &Status, port: &PortStatus) {
    let (name, config) = (port.name(), &status.config);
    let least = port.settings.cable(port.speed(), config.bridge.high()).min_queue_frames();
    if !port.has_link() && port.settings.device.is_memif_client() {
        info!("port {name}: waiting for its server. To be the server, give it `role=server`");
    } else if port.has_link() && port.settings.has_pauses() && least > config.queue_frames.0 {
        warn!(
            "port {name}: at this speed its sender may not be paused in time. Make `queue_frames` at least {least}"
        );
    }
}

/// A port that is new was nothing before.
pub fn log_port(was: Option<&PortStatus>, now: &Status, port: &PortStatus) {
    let name = port.name();
    if was.map_or(0, |was| was.link_changes) != port.link_changes {
        let speed = port.speed().map_or(String::new(), |speed| format!(" at {speed}"));
        info!("port {name}: link {}{speed}", if port.has_link() { "up" } else { "down" });
    }
    if let Some(why) =
        port.trouble.as_ref().filter(|_| port.is_absent && was.is_none_or(|was| !was.is_absent))
    {
        warn!("{}: absent, because {why}", port.settings);
    }
    if was.is_none_or(|was| was.link_changes != port.link_changes) {
        log_link_advice(now, port);
    }
    let holding = |port: &PortStatus| (port.holds_by, port.settings.when_full);
    if port.trouble.is_none()
        && was.is_none_or(|was| holding(was) != holding(port) || was.trouble.is_some())
    {
        log_holding(port);
    }
    log_mtu(was, port);
    match [was.is_some_and(|was| was.is_stalled), port.is_stalled] {
        [false, true] if !port.has_link() => {
            warn!("port {name}: stalled, because it has no link. Frames for it are dropped")
        }
        [false, true] => {
            warn!("port {name}: stalled. Frames for it are dropped until it takes one")
        }
        [true, false] => info!("port {name}: moving again"),
        _ => {}
    }
    match (was.and_then(|was| was.blocked_by), port.blocked_by) {
        (None, Some(Loop { partner, vlan })) => {
            let (other, vlan) = (format!("port {}", now.port_name(partner)), in_vlan(vlan));
            let end = if partner == port.id { "itself" } else { &other };
            let until = "It opens when the loop is gone";
            warn!("port {name}: blocked, because of a loop to {end}{vlan}. {until}");
        }
        (Some(_), None) => info!("port {name}: no longer blocked"),
        _ => {}
    }
}
