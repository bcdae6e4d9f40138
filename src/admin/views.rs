//! What `osmosis show` shows, as rows.

use control::{Lane, Lanes, PortId, PortSet};
use dataplane::bridge::{AddressTable, Location};
use dataplane::carrier::segment;
use dataplane::crossbar::Mode;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::Vlan;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use super::rows::*;
use crate::config::ArbiterCore;
use crate::drivers::endpoint::{self, Tenant};
use crate::error::{Result, usage};
use crate::host::{Megabytes, Placement};
use crate::runtime::{PortStatus, Status, Switch};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    /// Each port's state, settings and counters
    Ports,
    /// The bridge's table
    Addresses,
    /// Each queue that holds frames, and what they wait for
    Queues,
    /// Frames that went missing, and why
    Drops,
    /// The arbiter's settings and work
    Arbiter,
    /// The members of each bond, and their partners
    Bonds,
    /// Each port's role and state in the spanning tree
    SpanningTree,
    /// What LLDP hears on each port
    Neighbours,
    /// The ports that get each multicast group
    Groups,
    /// What each analyser is sent
    Mirrors,
    /// The nodes of a fabric
    Fabric,
    /// The links of a switch in a network
    Links,
    /// The bytes that its ports have sent to each other switch, as the rows of a jobs file
    Traffic,
    /// The processes that are attached for messages, by job
    Jobs,
    /// The settings in force, as a file that `run` accepts
    Config,
}

fn state(status: &Status, port: &PortStatus) -> PortState {
    let states = [
        (!port.is_enabled, PortState::Down),
        (port.is_absent, PortState::Absent),
        (!port.has_link(), PortState::NoLink),
        (port.blocked_by.is_some(), PortState::Loop),
        (status.protocols.closed.contains(port.id), PortState::Discarding),
        (port.is_stalled, PortState::Stalled),
        (status.report.paused.contains(port.id), PortState::Holding),
    ];
    states.into_iter().find(|(holds, _)| *holds).map_or(PortState::Up, |(_, state)| state)
}

pub(super) fn ports(status: &Status) -> impl Iterator<Item = PortRow> {
    status.ports.iter().map(|port| {
        let (PortStatus { settings, facts, .. }, is_uplink) = (port, status.is_uplink(port.id));
        let (account, output) = (status.report.ledger[port.id], status.report.outputs[port.id]);
        let [received, sent] = output.pauses;
        let cable = settings.cable(port.speed(), status.config.bridge.high());
        PortRow {
            port: port.name().into(),
            state: state(status, port),
            device: (status.links.is_empty() || !is_uplink).then(|| settings.device.clone()),
            driver: facts.driver.clone(),
            speed_mbps: port.speed().map(|speed| speed.0 / 1_000_000),
            mtu: settings.mtu(),
            vlans: settings.vlans(),
            when_full: settings.when_full,
            flow_control: settings.flow_control(),
            headroom_frames: settings.has_pauses().then(|| cable.headroom()),
            queues: settings.queues(),
            descriptors: facts.descriptors,
            rss: facts.rss,
            interrupts: facts.interrupts,
            numa_node: facts.numa_node.map(|node| node.0),
            link_changes: port.link_changes,
            rx_frames: account.rx_frames,
            rx_bytes: account.rx_bytes,
            tx_frames: account.tx_frames,
            tx_bytes: account.tx_bytes,
            dropped: account.all_dropped(),
            missed: port.missed(),
            queued: status.report.queued[port.id],
            ecn_marks: account.ecn_marks,
            rx_pause_frames: received.frames,
            tx_pause_frames: sent.frames,
            held_seconds: status.held_for(port.id).as_secs_f64(),
            holds_by: port.holds_by,
            held_by: status.held_by(port.id).into_iter().map(Into::into).collect(),
            when_slow: settings.when_slow(),
            window_bytes: (!is_uplink).then(|| output.window.bytes()),
            trouble: port.trouble.clone(),
        }
    })
}

pub(super) fn addresses<'a>(
    status: &'a Status,
    table: &'a AddressTable,
) -> impl Iterator<Item = AddressRow<'a>> {
    let is_of_endpoint = |vlan| vlan == Vlan::OF_ENDPOINTS && status.config.messages.is_some();
    table.stations().filter(move |(station, _)| !is_of_endpoint(station.vlan)).map(
        |(station, silence)| {
            let (port, node, endpoint) = match station.location {
                Location::Port(port) => (status.logical_name(port), None, None),
                Location::Endpoint(far) if status.config.is_fabric() => {
                    ("uplink", Some(status.node_name(segment::home(far).0)), None)
                }
                Location::Endpoint(endpoint) => ("network", None, Some(endpoint.0)),
            };
            AddressRow {
                address: station.address,
                vlan: (station.vlan != Vlan::NONE).then_some(station.vlan.number()),
                port,
                node,
                endpoint,
                kind: if silence.is_some() { "learnt" } else { "static" },
                silent_seconds: silence.map(|silence| silence.as_secs()),
            }
        },
    )
}

/// Why frames in `lanes` wait for `output`.
fn obstacle(status: &Status, output: &PortStatus, lanes: &[Lane]) -> &'static str {
    let paused = status.report.outputs[output.id].paused;
    match state(status, output) {
        PortState::NoLink | PortState::Absent => "the output to get a link",
        _ if paused != Lanes::NONE && lanes.iter().any(|&lane| paused.contains(lane)) => {
            "the output's reader to end its pause"
        }
        _ if status.is_uplink(output.id) => "another switch to grant or acknowledge them",
        _ => "the output's reader to take earlier frames",
    }
}

pub(super) fn queues(status: &Status) -> Vec<QueueRow> {
    let (report, mut rows) = (&status.report, Vec::new());
    for output in &status.ports {
        let mut row = |input: Option<PortId>, lanes: &[Lane], frames: usize| {
            rows.extend((frames > 0).then(|| QueueRow {
                queue: if input.is_some() { "voq" } else { "egress" }.into(),
                input: input.map(|input| status.port_name(input).into()),
                output: output.name().into(),
                lane: input.map(|_| lanes[0].name().into()),
                frames,
                waiting_for: obstacle(status, output, lanes).into(),
            }));
        };
        row(None, &Lane::ALL, report.outputs[output.id].frames);
        for (input, lane) in iproduct!(PortSet::first(control::MAX_PORTS), Lane::ALL) {
            row(Some(input), &[lane], report.voq(input, output.id)[lane.index()]);
        }
    }
    rows
}

pub(super) fn drops(status: &Status) -> impl Iterator<Item = DropRow<'_>> {
    let dropped =
        iproduct!(status.accounts(), DropReason::ALL).map(|((port, account), why)| DropRow {
            port,
            reason: why.name(),
            frames: account.dropped(why),
            meaning: why.explanation(),
        });
    let lost = status.ports.iter().flat_map(|port| {
        let row =
            |(reason, frames, meaning)| DropRow { port: port.name(), reason, frames, meaning };
        port.device_losses().map(row)
    });
    dropped.chain(lost).filter(|row| row.frames > 0)
}

pub(super) fn arbiter<'a>(status: &'a Status, placement: &'a Placement) -> ArbiterRow<'a> {
    let settings = &status.config.arbiter;
    ArbiterRow {
        algorithm: settings.algorithm,
        slot_cells: settings.slot_cells.0,
        speculation: settings.speculation,
        core: match placement.arbiter {
            ArbiterCore::Inline => "inline".into(),
            ArbiterCore::Pinned(cpu) => cpu.to_string(),
        },
        workers: &placement.workers,
        idle: status.config.idle,
        slots: status.slots.0,
        granted_cells: status.report.cells[Mode::Granted as usize],
        speculative_cells: status.report.cells[Mode::Speculative as usize],
        hung_threads: status.hung_threads().collect(),
    }
}

pub(super) fn fabric(status: &Status) -> Result<Vec<NodeRow<'_>>> {
    let (Some(counters), Some(member)) = (&status.report.fabric, &status.config.membership) else {
        return Err(usage!("this switch is not a node of a fabric"));
    };
    let row = |(name, node)| {
        let (peer, is_own) = (counters.peers[node], node == member.fabric.me);
        let refusal = status.refusals().find(|(other, _)| *other == name).map(|(_, why)| why);
        NodeRow {
            node: name,
            state: match (peer.is_up, peer.is_unreachable) {
                _ if is_own => "this node",
                (true, _) => "up",
                _ if refusal.is_some() => "refused",
                (false, true) => "unreachable",
                (false, false) => "awaited",
            },
            arbiter: node == counters.arbiter,
            round_trip_us: peer.round_trip.map(|time| time.as_micros() as u64),
            paths: (!is_own).then(|| format!("{} of {}", peer.paths[1], peer.paths[0])),
            sessions_ended: peer.sessions_ended,
            last_trouble: refusal.or(peer.session_end.map(|why| why.explanation())),
            differences: status.differences(name),
        }
    };
    Ok(status.nodes().map(row).collect())
}

pub(super) fn links(status: &Status) -> Result<Vec<LinkRow<'_>>> {
    if status.config.network_membership.is_none() {
        return Err(usage!("this switch is not in a network"));
    }
    let rows = status.links().map(|link| {
        let (end, counters) = (link.report.status, link.report.status.counters);
        LinkRow {
            link: link.port.name(),
            device: link.port.settings.device.name(),
            switch: link.far.switch.0,
            state: if link.port.has_link() { end.state.to_string() } else { "no link".into() },
            round_trip_us: end.round_trip.map(|time| time.as_micros() as u64),
            flow_control: if end.xoff_at.is_some() { "xon-xoff" } else { "credits" },
            xoff_at: end.xoff_at,
            tx_packets: counters.sent,
            rx_packets: counters.received,
            repeated: counters.repeated,
            failures: counters.failures,
            slow: end.is_slow,
            trouble: link.trouble(),
        }
    });
    Ok(rows.collect())
}

pub(super) fn jobs(status: &Status) -> Result<Vec<JobRow<'_>>> {
    if status.config.messages.is_none() {
        return Err(usage!("this switch has no [messages] table"));
    }
    let rows = status.ports.iter().filter_map(|port| {
        let (Tenant { identity, user, process, refusals, combined_steps }, account) =
            (port.facts.tenant?, status.report.ledger[port.id]);
        Some(JobRow {
            job: hex::encode(&identity.job.0[..4]),
            port: port.name(),
            user,
            process,
            address: identity.terms.name.address.to_string(),
            megabytes: Megabytes::covering(endpoint::bytes(&identity.terms)).0,
            rx_frames: account.rx_frames,
            tx_frames: account.tx_frames,
            refusals,
            combined_steps,
        })
    });
    Ok(rows.sorted_by(|a, b| a.job.cmp(&b.job)).collect())
}

pub(super) fn traffic(switch: &mut Switch) -> Result<Vec<TrafficRow>> {
    let sent = switch.with_router(|router, _| router.traffic().to_vec())?.into_iter().enumerate();
    let from = switch.config().network_membership.as_ref().expect("it has a router").me.0;
    let rows = sent.map(|(to, ratio)| TrafficRow { job: "measured", from, to, ratio });
    Ok(rows.filter(|row| row.ratio > 0).collect())
}
