//! Every metric: its name, its meaning and where its value comes from.

use control::Lane;
use dataplane::carrier::segment::{Counters, PeerStatus, Rejection};
use dataplane::crossbar::{Account, Mode, WhenFull};
use dataplane::frame::DropReason;
use itertools::{chain, iproduct};
use prometheus::proto::MetricFamily;

use super::family::{Reading, by, families, histogram, single};

use crate::runtime::{PortStatus, Status};

const DIRECTIONS: [(usize, &str); 2] = [(0, "rx"), (1, "tx")];

/// A switch with more leaves out its empty VOQs, since their number is the square of the ports.
const MAX_PORTS_WITH_ALL_VOQS: usize = 33;

pub fn of(status: &Status) -> Vec<MetricFamily> {
    let fabric = status.report.fabric.iter().flat_map(|counters| of_fabric(status, counters));
    let network =
        status.report.network.iter().flat_map(|report| super::network::of(status, report));
    let messages = status.config.messages.iter().flat_map(|_| super::messages::of(status));
    let help = "Time from a frame's arrival until its output accepts it.";
    let latency = histogram("latency_seconds", help, &status.report.latency);
    let all = chain!(
        of_ports(status),
        of_switch(status),
        [latency],
        super::protocols::of(status),
        fabric,
        network,
        messages
    );
    // The encoder refuses a family without series.
    all.filter(|family| !family.get_metric().is_empty()).collect()
}

fn of_ports(Status { ports, report, .. }: &Status) -> Vec<MetricFamily> {
    let per_port = |value: &dyn Fn(&PortStatus) -> Reading| {
        by("port", ports.iter().map(|port| (port.name(), value(port))))
    };
    let count =
        |value: fn(&Account) -> u64| per_port(&|port| value(&report.ledger[port.id]).into());
    let flag = |value: &dyn Fn(&PortStatus) -> bool| per_port(&|port| value(port).into());
    let drops = iproduct!(ports, DropReason::ALL).map(|(port, why)| {
        (vec![("port", port.name()), ("reason", why.name())], report.ledger[port.id].dropped(why))
    });
    let losses = ports.iter().flat_map(|port| {
        port.device_losses()
            .map(|(kind, count, _)| (vec![("port", port.name()), ("reason", kind)], count))
    });
    let is_to_pause = |port: &PortStatus| {
        port.settings.has_pauses() && port.settings.when_full == WhenFull::Pause
    };
    let pairs = iproduct!(ports, ports).filter(|(input, output)| input.id != output.id);
    let voqs = pairs.filter_map(|(input, output)| {
        let frames: usize = report.voq(input.id, output.id).iter().sum();
        let series = || (vec![("port", input.name()), ("output", output.name())], frames as u64);
        (frames > 0 || ports.len() <= MAX_PORTS_WITH_ALL_VOQS).then(series)
    });
    let pauses = |port: &PortStatus, direction: usize| report.outputs[port.id].pauses[direction];
    let pause_frames = iproduct!(ports, DIRECTIONS).map(|(port, (index, direction))| {
        (vec![("port", port.name()), ("direction", direction)], pauses(port, index).frames)
    });
    let times = iproduct!(ports, DIRECTIONS, Lane::ALL).map(|(port, (index, direction), lane)| {
        let labels = vec![("port", port.name()), ("direction", direction), ("lane", lane.name())];
        (labels, pauses(port, index).time[lane.index()])
    });
    families! {
        /// Frames taken from the port.
        rx_frames_total: count(|account| account.rx_frames),
        /// Bytes taken from the port.
        rx_bytes_total: count(|account| account.rx_bytes),
        /// Frames that the port accepted.
        tx_frames_total: count(|account| account.tx_frames),
        /// Bytes that the port accepted.
        tx_bytes_total: count(|account| account.tx_bytes),
        /// Extra copies made of the port's frames.
        flood_copies_total: count(|account| account.flood_copies),
        /// Frames that were not sent, by reason.
        dropped_frames_total: drops,
        /// Frames for the port that were marked as congested.
        ecn_marks_total: count(|account| account.ecn_marks),
        /// Times that an address moved to the port.
        address_moves_total: count(|account| account.address_moves),
        /// Frames lost before the switch saw them.
        missed_frames_total: per_port(&|port| port.missed().into()),
        /// The device's own counters of what it lost.
        device_losses_total: losses,
        /// 1 if the port has a link.
        port_up: flag(&PortStatus::has_link),
        /// 1 unless the port was taken down.
        port_enabled: flag(&|port| port.is_enabled),
        /// Times that the link came or went.
        port_link_changes_total: per_port(&|port| port.link_changes.into()),
        /// 1 if the port is blocked because of a loop.
        port_blocked: flag(&|port| port.blocked_by.is_some()),
        /// 1 if the port's sender is being held.
        port_paused: flag(&|port| report.paused.contains(port.id)),
        /// 1 if the port can hold its sender, and is to.
        port_lossless: flag(&PortStatus::is_lossless),
        /// 1 if it is lossless, or has flow control to make it so.
        port_lossless_expected: flag(&|port| port.is_lossless() || is_to_pause(port)),
        /// 1 if the port's reader has stopped.
        port_stalled: flag(&|port| port.is_stalled),
        /// Frames in the port's VOQs and egress queue.
        queued_frames: per_port(&|port| (report.queued[port.id] as u64).into()),
        /// Frames that wait at the port for one output.
        voq_frames: voqs,
        /// PAUSE and PFC frames.
        pause_frames_total: pause_frames,
        /// Time paused by the reader (rx), or holding the sender (tx).
        pause_seconds_total: times,
    }
}

fn of_switch(status: &Status) -> Vec<MetricFamily> {
    let Status { report, slots, addresses, threads, config, .. } = status;
    let cells = Mode::ALL.map(|mode| (mode.name(), report.cells[mode as usize]));
    let fabric = report.fabric.clone().unwrap_or_default();
    families! {
        /// Cells of 256 bytes that have crossed.
        crossbar_cells_total: by("mode", cells),
        /// Time slots that the arbiter has run.
        arbiter_slots_total: single(slots.0),
        /// Cells that were sent again.
        retransmitted_cells_total: single(fabric.retransmitted_cells),
        /// Counters of the arbiter that were put right.
        census_corrections_total: single(fabric.census_corrections),
        /// Addresses in the bridge's table.
        learnt_addresses: single(*addresses as u64),
        /// Addresses that it has room for.
        address_capacity: single(config.bridge.addresses.0 as u64),
        /// 1 if the polling thread has made a pass in the last two seconds.
        thread_alive: by("thread", threads.iter().map(|(name, is_alive)| (&**name, *is_alive))),
    }
}

fn of_fabric(status: &Status, counters: &Counters) -> Vec<MetricFamily> {
    let per_peer = |value: fn(PeerStatus) -> Reading| {
        by("node", status.peers().map(|(node, peer)| (node, value(peer))))
    };
    let (arbiter, uplinks) = (
        status.nodes().map(|(name, node)| (name, node == counters.arbiter)),
        status.report.uplinks,
    );
    let cells = Mode::ALL.map(|mode| (mode.name(), counters.cells[mode as usize]));
    let bytes = [("control", uplinks.control_bytes), ("data", uplinks.data_bytes)];
    let rejected = Rejection::ALL.map(|why| (why.into(), uplinks.rejected[why as usize]));
    let messages =
        [("accepted", counters.transport.accepted), ("refused", counters.transport.refused)];
    families! {
        /// 1 if this node has a session with that one.
        fabric_node_up: per_peer(|peer| peer.is_up.into()),
        /// Times that the node was lost.
        fabric_sessions_ended_total: per_peer(|peer| peer.sessions_ended.into()),
        /// From sending a cell to its acknowledgement.
        fabric_round_trip_seconds: per_peer(|peer| peer.round_trip.unwrap_or_default().into()),
        /// The ways to that node, one for each uplink.
        fabric_paths: per_peer(|peer| u64::from(peer.paths[0]).into()),
        /// Those of them that work.
        fabric_paths_up: per_peer(|peer| u64::from(peer.paths[1]).into()),
        /// 1 if that node's file differs from this node's.
        fabric_file_differs: by("node", status.peers().map(|(node, _)| (node, status.differences(node).is_some()))),
        /// 1 if the fabric has a key.
        fabric_sealed: single(status.config.key().is_some().into()),
        /// Times that a stream slowed down because the network was congested.
        fabric_backoffs_total: single(counters.backoffs),
        /// 1 for the node whose grants this one follows.
        fabric_arbiter: by("node", arbiter),
        /// Time slots run as the fabric's arbiter.
        fabric_slots_total: single(counters.slots),
        /// Cells sent on the uplink.
        fabric_cells_total: by("mode", cells),
        /// Bytes sent on the uplink.
        fabric_tx_bytes_total: by("vlan", bytes),
        /// Frames from the uplink that were not used.
        fabric_rejected_frames_total: by("reason", rejected),
        /// Times that no acknowledgement came in time.
        fabric_timeouts_total: single(counters.timeouts),
        /// Times that this node fell behind its uplink.
        fabric_egress_offs_total: single(counters.egress_offs),
        /// Reservations sent.
        fabric_reservations_total: single(counters.transport.reservations),
        /// Messages sent without a reservation.
        fabric_speculative_messages_total: by("outcome", messages),
        /// Frames from other nodes that wait for the crossbar.
        fabric_landed_frames: single(counters.frames_landed as u64),
    }
}
