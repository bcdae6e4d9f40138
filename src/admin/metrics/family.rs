//! The shapes that metrics come in.

use std::time::Duration;

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::telemetry::Latency;

/// A count, a truth or a time in seconds.
pub struct Reading(f64);

impl From<u64> for Reading {
    fn from(count: u64) -> Self {
        Self(count as f64)
    }
}

impl From<bool> for Reading {
    fn from(is_so: bool) -> Self {
        Self(is_so.into())
    }
}

impl From<Duration> for Reading {
    fn from(time: Duration) -> Self {
        Self(time.as_secs_f64())
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn family(name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) -> MetricFamily {
    let mut family = MetricFamily::default();
    family.set_name(format!("osmosis_{name}"));
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(metrics);
    family
}

/// A counter if its name ends in `_total`, and otherwise a gauge.
pub fn series<'a, R: Into<Reading>>(
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels<'a>, R)>,
) -> MetricFamily {
    let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
    let label = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    let metric = |(labels, value): (Labels, R)| {
        let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
        if kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value.into().0);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.into().0);
            metric.set_gauge(gauge);
        }
        metric
    };
    family(name, help, kind, samples.into_iter().map(metric).collect())
}

pub fn histogram(name: &str, help: &str, latency: &Latency) -> MetricFamily {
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

pub fn single(name: &str, help: &str, value: u64) -> MetricFamily {
    series(name, help, [(Vec::new(), value)])
}
