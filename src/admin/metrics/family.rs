//! The shapes that metrics come in.

use std::time::Duration;

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::telemetry::Latency;

/// Lists metrics by name. Each doc comment is the help text, and each value holds the samples.
macro_rules! families {
    ($(#[doc = $help:literal] $name:ident: $samples:expr,)*) => {
        vec![$(super::family::series(stringify!($name), $help.trim_start(), $samples)),*]
    };
}
pub(super) use families;

/// A count, a truth or a time in seconds.
#[derive(derive_more::From)]
pub enum Reading {
    Count(u64),
    Truth(bool),
    Time(Duration),
}

impl Reading {
    fn value(self) -> f64 {
        match self {
            Self::Count(count) => count as f64,
            Self::Truth(is_so) => is_so.into(),
            Self::Time(time) => time.as_secs_f64(),
        }
    }
}

pub type Labels<'a> = Vec<(&'static str, &'a str)>;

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
            counter.set_value(value.into().value());
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value.into().value());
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

/// The one sample of a metric that has no labels.
pub fn single(value: u64) -> [(Labels<'static>, u64); 1] {
    [(Vec::new(), value)]
}

/// A sample for each value of one label.
pub fn by<'a, R>(
    label: &'static str,
    samples: impl IntoIterator<Item = (&'a str, R)>,
) -> Vec<(Labels<'a>, R)> {
    samples.into_iter().map(|(value, reading)| (vec![(label, value)], reading)).collect()
}
