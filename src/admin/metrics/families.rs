//! Every metric: its name, its meaning and where its value comes from.

use control::Lane;
use dataplane::carrier::segment::{Counters, PeerStatus, Rejection};
use dataplane::crossbar::{Account, Mode};
use dataplane::frame::DropReason;
use itertools::iproduct;
use prometheus::proto::MetricFamily;

use super::family::{Reading, histogram, series, single};
use crate::config::Overflow;
use crate::runtime::{PortStatus, Status};

const DIRECTIONS: [(usize, &str); 2] = [(0, "rx"), (1, "tx")];

pub fn of(status: &Status) -> Vec<MetricFamily> {
    let fabric = status.report.fabric.iter().flat_map(|counters| of_fabric(status, counters));
    let network =
        status.report.network.iter().flat_map(|report| super::network::of(status, report));
    let all = [of_ledger(status), of_ports(status), of_queues(status), of_switch(status)]
        .into_iter()
        .flatten();
    // The encoder refuses a family without series.
    all.chain(fabric).chain(network).filter(|family| !family.get_metric().is_empty()).collect()
}

fn per_port<R: Into<Reading>>(
    status: &Status,
    name: &str,
    help: &str,
    value: impl Fn(&PortStatus) -> R,
) -> MetricFamily {
    series(name, help, status.ports.iter().map(|port| (vec![("port", port.name())], value(port))))
}

fn of_ledger(status: &Status) -> Vec<MetricFamily> {
    let ledger = &status.report.ledger;
    let counted = |name, help, value: fn(&Account) -> u64| {
        per_port(status, name, help, |port| value(&ledger[port.id]))
    };
    let drops = iproduct!(&status.ports, DropReason::ALL).map(|(port, why)| {
        (vec![("port", port.name()), ("reason", why.name())], ledger[port.id].dropped(why))
    });
    vec![
        counted("rx_frames_total", "Frames taken from the port.", |account| account.rx_frames),
        counted("rx_bytes_total", "Bytes taken from the port.", |account| account.rx_bytes),
        counted("tx_frames_total", "Frames that the port accepted.", |account| account.tx_frames),
        counted("tx_bytes_total", "Bytes that the port accepted.", |account| account.tx_bytes),
        counted("flood_copies_total", "Extra copies made of the port's frames.", |account| {
            account.flood_copies
        }),
        series("dropped_frames_total", "Frames that were not sent, by reason.", drops),
        counted(
            "ecn_marks_total",
            "Frames for the port that were marked as congested.",
            |account| account.ecn_marks,
        ),
        counted("address_moves_total", "Times that an address moved to the port.", |account| {
            account.address_moves
        }),
    ]
}

fn of_ports(status: &Status) -> Vec<MetricFamily> {
    let report = &status.report;
    let losses = status.ports.iter().flat_map(|port| {
        port.device_losses()
            .map(|(kind, count, _)| (vec![("port", port.name()), ("reason", kind)], count))
    });
    vec![
        per_port(
            status,
            "missed_frames_total",
            "Frames lost before the switch saw them.",
            PortStatus::missed,
        ),
        series("device_losses_total", "The device's own counters of what it lost.", losses),
        per_port(status, "port_up", "1 if the port has a link.", PortStatus::has_link),
        per_port(status, "port_enabled", "1 unless the port was taken down.", |port| {
            port.is_enabled
        }),
        per_port(status, "port_link_changes_total", "Times that the link came or went.", |port| {
            port.link_changes
        }),
        per_port(status, "port_blocked", "1 if the port is blocked because of a loop.", |port| {
            port.blocked_by.is_some()
        }),
        per_port(status, "port_paused", "1 if the port's sender is being held.", |port| {
            report.paused.contains(port.id)
        }),
        per_port(
            status,
            "port_lossless",
            "1 if the port can hold its sender, and is to.",
            PortStatus::is_lossless,
        ),
        per_port(
            status,
            "port_lossless_expected",
            "1 if it is lossless, or has flow control to make it so.",
            |port| {
                port.is_lossless()
                    || (port.settings.has_pauses() && port.settings.when_full == Overflow::Pause)
            },
        ),
        per_port(status, "port_stalled", "1 if the port's reader has stopped.", |port| {
            port.is_stalled
        }),
    ]
}

fn of_queues(status: &Status) -> Vec<MetricFamily> {
    let (report, ports) = (&status.report, &status.ports);
    let voqs = iproduct!(ports, ports).filter(|(input, output)| input.id != output.id).map(
        |(input, output)| {
            (
                vec![("port", input.name()), ("output", output.name())],
                u64::from(report.voqs[input.id][output.id].iter().sum::<u32>()),
            )
        },
    );
    let pauses = |port: &PortStatus, direction: usize| report.outputs[port.id].pauses[direction];
    let frames = iproduct!(ports, DIRECTIONS).map(|(port, (index, direction))| {
        (vec![("port", port.name()), ("direction", direction)], pauses(port, index).frames)
    });
    let times = iproduct!(ports, DIRECTIONS, Lane::ALL).map(|(port, (index, direction), lane)| {
        (
            vec![("port", port.name()), ("direction", direction), ("lane", lane.name())],
            pauses(port, index).time[lane.index()],
        )
    });
    vec![
        per_port(status, "queued_frames", "Frames in the port's VOQs and egress queue.", |port| {
            report.queued[port.id] as u64
        }),
        series("voq_frames", "Frames that wait at the port for one output.", voqs),
        series("pause_frames_total", "PAUSE and PFC frames.", frames),
        series(
            "pause_seconds_total",
            "Time paused by the reader (rx), or holding the sender (tx).",
            times,
        ),
    ]
}

fn of_switch(
    Status { report, slots, addresses, threads, config, .. }: &Status,
) -> Vec<MetricFamily> {
    let cells = Mode::ALL.map(|mode| (vec![("mode", mode.name())], report.cells[mode as usize]));
    let fabric = report.fabric.clone().unwrap_or_default();
    let threads = threads.iter().map(|(name, is_alive)| (vec![("thread", &**name)], *is_alive));
    vec![
        series("crossbar_cells_total", "Cells of 256 bytes that have crossed.", cells),
        single("arbiter_slots_total", "Time slots that the arbiter has run.", slots.0),
        single(
            "retransmitted_cells_total",
            "Cells that were sent again.",
            fabric.retransmitted_cells,
        ),
        single(
            "census_corrections_total",
            "Counters of the arbiter that were put right.",
            fabric.census_corrections,
        ),
        single("learnt_addresses", "Addresses in the bridge's table.", *addresses as u64),
        single(
            "address_capacity",
            "Addresses that it has room for.",
            config.bridge.addresses.0 as u64,
        ),
        series(
            "thread_alive",
            "1 if the polling thread has made a pass in the last two seconds.",
            threads,
        ),
        histogram(
            "latency_seconds",
            "Time from a frame's arrival until its output accepts it.",
            &report.latency,
        ),
    ]
}

fn of_fabric(status: &Status, counters: &Counters) -> Vec<MetricFamily> {
    let per_peer = |name, help, value: fn(PeerStatus) -> Reading| {
        series(name, help, status.peers().map(|(node, peer)| (vec![("node", node)], value(peer))))
    };
    let labelled = |name, help, label, samples: &[(&'static str, u64)]| {
        series(name, help, samples.iter().map(|&(value, count)| (vec![(label, value)], count)))
    };
    let arbiter =
        status.config.nodes.iter().enumerate().map(|(index, node)| {
            (vec![("node", &*node.name.0)], index == counters.arbiter.index())
        });
    vec![
        per_peer("fabric_node_up", "1 if this node has a session with that one.", |peer| {
            peer.is_up.into()
        }),
        per_peer("fabric_sessions_ended_total", "Times that the node was lost.", |peer| {
            peer.sessions_ended.into()
        }),
        per_peer(
            "fabric_round_trip_seconds",
            "From sending a cell to its acknowledgement.",
            |peer| peer.round_trip.unwrap_or_default().into(),
        ),
        series("fabric_arbiter", "1 for the node whose grants this one follows.", arbiter),
        single("fabric_slots_total", "Time slots run as the fabric's arbiter.", counters.slots),
        labelled(
            "fabric_cells_total",
            "Cells sent on the uplink.",
            "mode",
            &Mode::ALL.map(|mode| (mode.name(), counters.cells[mode as usize])),
        ),
        labelled(
            "fabric_tx_bytes_total",
            "Bytes sent on the uplink.",
            "vlan",
            &[("control", counters.control_bytes), ("data", counters.data_bytes)],
        ),
        labelled(
            "fabric_rejected_frames_total",
            "Frames from the uplink that were not used.",
            "reason",
            &Rejection::ALL.map(|why| (why.name(), counters.rejected[why as usize])),
        ),
        single(
            "fabric_timeouts_total",
            "Times that no acknowledgement came in time.",
            counters.timeouts,
        ),
        single(
            "fabric_egress_offs_total",
            "Times that this node fell behind its uplink.",
            counters.egress_offs,
        ),
        single("fabric_reservations_total", "Reservations sent.", counters.reservations),
        labelled(
            "fabric_speculative_messages_total",
            "Messages sent without a reservation.",
            "outcome",
            &[("accepted", counters.messages_accepted), ("refused", counters.messages_refused)],
        ),
        single(
            "fabric_landed_frames",
            "Frames from other nodes that wait for the crossbar.",
            counters.frames_landed as u64,
        ),
    ]
}
