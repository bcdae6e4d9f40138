//! What `osmosis show` shows, as rows.

use control::{Lane, Lanes, PortId, PortSet};
use dataplane::bridge::{AddressTable, Location};
use dataplane::crossbar::Mode;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::{Address, Vlan};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::config::ArbiterCore;
use crate::error::{Result, usage};
use crate::host::Placement;
use crate::runtime::{PortStatus, Status};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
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
    /// The nodes of a fabric
    Fabric,
    /// The links of a switch in a network
    Links,
    /// The bytes that its ports have sent to each other switch, as the rows of a jobs file
    Traffic,
}

fn state(status: &Status, port: &PortStatus) -> &'static str {
    let report = &status.report;
    let states = [
        (!port.is_enabled, "down"),
        (!port.has_link(), "no link"),
        (port.blocked_by.is_some(), "loop"),
        (port.is_stalled, "stalled"),
        (report.paused.contains(port.id), "holding"),
    ];
    states.into_iter().find(|(holds, _)| *holds).map_or("up", |(_, state)| state)
}

pub(super) fn ports(status: &Status) -> impl Iterator<Item = Value> {
    status.ports.iter().map(|port| {
        let (account, settings, facts) =
            (status.report.ledger[port.id], &port.settings, &port.facts);
        let [received, sent] = status.report.outputs[port.id].pauses;
        let cable = settings.cable(port.speed(), status.config.bridge.high());
        json!({
            "port": port.name(),
            "state": state(status, port),
            "device": (status.links.is_empty() || !status.is_uplink(port.id)).then_some(&settings.device),
            "driver": facts.driver,
            "speed_mbps": port.speed().map(|speed| speed.0 / 1_000_000),
            "mtu": settings.mtu(),
            "vlans": settings.vlans(),
            "when_full": settings.when_full,
            "flow_control": settings.pausing(),
            "headroom_frames": settings.has_pauses().then(|| cable.headroom()),
            "queues": settings.queues(),
            "descriptors": facts.descriptors,
            "rss": facts.rss,
            "interrupts": facts.interrupts,
            "numa_node": facts.numa_node,
            "link_changes": port.link_changes,
            "rx_frames": account.rx_frames,
            "rx_bytes": account.rx_bytes,
            "tx_frames": account.tx_frames,
            "tx_bytes": account.tx_bytes,
            "dropped": account.all_dropped(),
            "missed": port.missed(),
            "queued": status.report.queued[port.id],
            "ecn_marks": account.ecn_marks,
            "rx_pause_frames": received.frames,
            "tx_pause_frames": sent.frames,
            "held_seconds": status.held_for(port.id).as_secs_f64(),
            "holds_by": port.holds_by,
            "held_by": status.held_by(port.id),
            "when_slow": settings.when_slow,
            "window_bytes": (!status.is_uplink(port.id)).then(|| status.report.outputs[port.id].window.bytes()),
        })
    })
}

/// There may be millions, so it is not a [`Value`].
#[derive(Serialize)]
pub(super) struct AddressRow<'a> {
    #[serde(serialize_with = "as_text")]
    address: Address,
    vlan: Option<u16>,
    port: &'a str,
    node: Option<&'a str>,
    endpoint: Option<u32>,
    kind: &'static str,
    silent_seconds: Option<u64>,
}

fn as_text<S: Serializer>(address: &Address, to: S) -> std::result::Result<S::Ok, S::Error> {
    to.collect_str(address)
}

pub(super) fn addresses<'a>(
    status: &'a Status,
    table: &'a AddressTable,
) -> impl Iterator<Item = AddressRow<'a>> {
    table.stations().map(|(station, silence)| {
        let (port, node, endpoint) = match station.location {
            Location::Port(port) => (status.port_name(port), None, None),
            Location::Node(node) => ("uplink", Some(status.node_name(node)), None),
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
    })
}

/// Why frames in `lanes` wait for `output`.
fn obstacle(status: &Status, output: &PortStatus, lanes: &[Lane]) -> &'static str {
    let paused = status.report.outputs[output.id].paused;
    match state(status, output) {
        "no link" => "the output to get a link",
        _ if paused != Lanes::NONE && lanes.iter().any(|&lane| paused.contains(lane)) => {
            "the output's reader to end its pause"
        }
        _ if status.is_uplink(output.id) => "another switch to grant or acknowledge them",
        _ => "the output's reader to take earlier frames",
    }
}

pub(super) fn queues(status: &Status) -> Vec<Value> {
    let (report, mut rows) = (&status.report, Vec::new());
    for output in &status.ports {
        let mut row = |input: Option<PortId>, lanes: &[Lane], frames: usize| {
            rows.extend((frames > 0).then(|| {
                json!({
                    "queue": if input.is_some() { "voq" } else { "egress" },
                    "input": input.map(|input| status.port_name(input)),
                    "output": output.name(),
                    "lane": input.map(|_| lanes[0].name()),
                    "frames": frames,
                    "waiting_for": obstacle(status, output, lanes),
                })
            }));
        };
        row(None, &Lane::ALL, report.outputs[output.id].frames);
        for (input, lane) in itertools::iproduct!(
            PortSet::first(control::MAX_PORTS).into_iter().collect::<Vec<_>>(),
            Lane::ALL
        ) {
            row(Some(input), &[lane], report.voqs[input][output.id][lane.index()] as usize);
        }
    }
    rows
}

pub(super) fn drops(status: &Status) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut row = |port: &str, reason: &str, frames: u64, meaning: &str| {
        rows.extend((frames > 0).then(
            || json!({ "port": port, "reason": reason, "frames": frames, "meaning": meaning }),
        ));
    };
    for (name, account) in status.accounts() {
        DropReason::ALL
            .into_iter()
            .for_each(|why| row(name, why.name(), account.dropped(why), why.explanation()));
    }
    for port in &status.ports {
        port.device_losses()
            .into_iter()
            .for_each(|(reason, frames, meaning)| row(port.name(), reason, frames, meaning));
    }
    rows
}

pub(super) fn arbiter(status: &Status, placement: &Placement) -> Value {
    let settings = &status.config.arbiter;
    json!({
        "algorithm": settings.algorithm,
        "slot_cells": settings.slot_cells,
        "speculation": settings.speculation,
        "core": match placement.arbiter {
            ArbiterCore::Inline => "inline".into(),
            ArbiterCore::Pinned(cpu) => cpu.to_string(),
        },
        "workers": placement.workers,
        "idle": status.config.idle,
        "slots": status.slots.0,
        "granted_cells": status.report.cells[Mode::Granted as usize],
        "speculative_cells": status.report.cells[Mode::Speculative as usize],
        "hung_threads": status.hung_threads().collect::<Vec<_>>(),
    })
}

pub(super) fn fabric(status: &Status) -> Result<Vec<Value>> {
    let (Some(counters), Some(member)) = (&status.report.fabric, &status.config.membership) else {
        return Err(usage!("this switch is not a node of a fabric"));
    };
    let row = |node: PortId| {
        let peer = counters.peers[node];
        json!({
            "node": status.node_name(node),
            "state": match (peer.is_up, peer.is_unreachable) {
                _ if node == member.me => "this node",
                (true, _) => "up",
                _ if peer.is_refused => "refused",
                (false, true) => "unreachable",
                (false, false) => "awaited",
            },
            "arbiter": node == counters.arbiter,
            "round_trip_us": peer.round_trip.map(|time| time.as_micros() as u64),
            "sessions_ended": peer.sessions_ended,
            "last_trouble": match peer.is_refused {
                true => Some("it is refused, because its file differs. The log says how"),
                false => peer.session_end.map(|why| why.explanation()),
            },
        })
    };
    Ok(PortSet::first(status.config.nodes.len()).into_iter().map(row).collect())
}
