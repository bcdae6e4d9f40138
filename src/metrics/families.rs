//! Every metric: its name, its meaning and where its value comes from.

use control::PortId;
use dataplane::fabric::{Counters, PeerStatus, Rejection};
use dataplane::{DropReason, Mode};
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::live::{Latency, Status};

/// The labels and value of one series.
type Sample<'a> = (Vec<(&'static str, &'a str)>, u64);

fn family(name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("osmosis_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics);
    family
}

/// A counter if its name ends in `_total`, and otherwise a gauge.
fn series<'a>(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = Sample<'a>>,
) -> MetricFamily {
    let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
    let label = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let metric = |(labels, value): Sample| {
        let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
        if kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value as f64);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value as f64);
            metric.set_gauge(gauge);
        }
        metric
    };
    family(name, help, kind, samples.into_iter().map(metric).collect())
}

fn histogram(name: &str, help: &str, latency: &Latency) -> MetricFamily {
    let buckets = latency.cumulative().map(|(bound, frames)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound.as_nanos() as f64 / 1e9);
        bucket.set_cumulative_count(frames);
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(latency.frames());
    histogram.set_sample_sum(latency.total_seconds());
    let mut metric = Metric::default();
    metric.set_histogram(histogram);
    family(name, help, MetricType::HISTOGRAM, vec![metric])
}

pub fn of(status: &Status) -> Vec<MetricFamily> {
    let Status { ports, report, slots, addresses, .. } = status;
    let ledger = &report.ledger;
    let per_port = |name, help, value: &dyn Fn(PortId) -> u64| {
        series(name, help, ports.iter().map(|port| (vec![("port", &*port.name)], value(port.id))))
    };
    let drops = ports.iter().flat_map(|port| {
        DropReason::ALL.map(|why| {
            (vec![("port", &*port.name), ("reason", why.name())], ledger[port.id].dropped(why))
        })
    });
    let cells = Mode::ALL.map(|mode| (vec![("mode", mode.name())], report.cells[mode as usize]));
    let fabric = report.fabric.clone().unwrap_or_default();
    let mut families = vec![
        per_port("rx_frames_total", "Frames taken from the port.", &|port| ledger[port].rx_frames),
        per_port("rx_bytes_total", "Bytes taken from the port.", &|port| ledger[port].rx_bytes),
        per_port("tx_frames_total", "Frames that the port accepted.", &|port| {
            ledger[port].tx_frames
        }),
        per_port("tx_bytes_total", "Bytes that the port accepted.", &|port| ledger[port].tx_bytes),
        per_port("flood_copies_total", "Extra copies made of the port's frames.", &|port| {
            ledger[port].flood_copies
        }),
        series("dropped_frames_total", "Frames that were not sent, by reason.", drops),
        per_port("missed_frames_total", "Frames lost before the switch saw them.", &|port| {
            ports[port.index()].missed
        }),
        per_port("queued_frames", "Frames in the port's VOQs and egress queue.", &|port| {
            report.queued[port] as u64
        }),
        per_port("port_up", "1 if the port has a link.", &|port| ports[port.index()].is_up.into()),
        per_port("port_paused", "1 if the port's sender is being held.", &|port| {
            report.paused.contains(port).into()
        }),
        per_port("port_stalled", "1 if the port's reader has stopped.", &|port| {
            report.stalled.contains(port).into()
        }),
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
        histogram(
            "latency_seconds",
            "Time from a frame's arrival until its output accepts it.",
            &report.latency,
        ),
    ];
    families.extend(report.fabric.iter().flat_map(|counters| of_fabric(status, counters)));
    families
}

fn single(name: &str, help: &str, value: u64) -> MetricFamily {
    series(name, help, [(Vec::new(), value)])
}

fn of_fabric(status: &Status, counters: &Counters) -> Vec<MetricFamily> {
    let per_peer = |name, help, value: fn(PeerStatus) -> u64| {
        series(name, help, status.peers().map(|(node, peer)| (vec![("node", node)], value(peer))))
    };
    let labelled = |name, help, label, samples: &[(&'static str, u64)]| {
        series(name, help, samples.iter().map(|&(value, count)| (vec![(label, value)], count)))
    };
    let arbiter = status.nodes.iter().enumerate().map(|(index, node)| {
        (vec![("node", &**node)], u64::from(index == counters.arbiter.index()))
    });
    let mut round_trips = per_peer(
        "fabric_round_trip_seconds",
        "From sending a cell to its acknowledgement.",
        |peer| peer.round_trip.unwrap_or_default().as_nanos() as u64,
    );
    for metric in round_trips.mut_metric() {
        let mut seconds = Gauge::default();
        seconds.set_value(metric.get_gauge().get_value() / 1e9);
        metric.set_gauge(seconds);
    }
    vec![
        per_peer("fabric_node_up", "1 if this node has a session with that one.", |peer| {
            peer.is_up.into()
        }),
        per_peer("fabric_sessions_ended_total", "Times that the node was lost.", |peer| {
            peer.sessions_ended
        }),
        round_trips,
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
