//! Every metric: its name, its meaning and where its value comes from.

use control::PortId;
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
    let Status { ports, report, slots, addresses } = status;
    let ledger = &report.ledger;
    let per_port = |name, help, value: &dyn Fn(PortId) -> u64| {
        series(name, help, ports.iter().map(|port| (vec![("port", &*port.name)], value(port.id))))
    };
    let single = |name, help, value| series(name, help, [(Vec::new(), value)]);
    let drops = ports.iter().flat_map(|port| {
        DropReason::ALL.map(|why| {
            (vec![("port", &*port.name), ("reason", why.name())], ledger[port.id].dropped(why))
        })
    });
    let cells = Mode::ALL.map(|mode| (vec![("mode", mode.name())], report.cells[mode as usize]));
    vec![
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
        // Within a host, cells and messages go through rings, which lose nothing.
        single("retransmitted_cells_total", "Cells that were sent again.", 0),
        single("census_corrections_total", "Counters of the arbiter that were put right.", 0),
        single("learnt_addresses", "Addresses in the bridge's table.", *addresses as u64),
        histogram(
            "latency_seconds",
            "Time from a frame's arrival until its output accepts it.",
            &report.latency,
        ),
    ]
}
