//! What each test finds, as fields, tables and curves.

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{Arguments, Size, Test};
use crate::commands::forms::{Outlets, name, row};
use crate::error::Result;
use crate::output::plot::{Axis, Plot, Series};
use crate::output::table::Table;

use crate::sim::Estimate;
use crate::traffic::{Bench, Limit, Load, Trial};

pub struct Finding {
    test: Test,
    size: Size,
    fields: Map<String, Value>,
}

/// To four figures, which is more than a trial is worth.
fn figure(value: f64) -> f64 {
    format!("{value:.3e}").parse().unwrap_or(value)
}

fn micros(trial: &Trial, quantile: f64) -> Option<f64> {
    trial.during.is_timed().then(|| figure(trial.during.latency(quantile).as_secs_f64() * 1e6))
}

fn mpps(trial: &Trial, from: usize, to: usize) -> f64 {
    figure(trial.rate(from, to) / 1e6)
}

fn throughput(bench: &mut Bench, load: Load, size: Size) -> Result<(Value, Value)> {
    let found = bench.throughput(&load)?;
    let best = found.best();
    let rate = if best.lost == 0 { best.during.mpps() } else { 0.0 };
    let fields = json!({
        "mpps": figure(rate),
        "gbps": figure(rate * size.mean() * 8.0 / 1e3),
        "limit": found.flat_out.limit(),
        "flat_out_mpps": figure(found.flat_out.during.mpps()),
        "median_us": micros(best, 0.5),
        "p99_us": micros(best, 0.99),
    });
    Ok((fields, counts(best)))
}

fn counts(Trial { all, lost, .. }: &Trial) -> Value {
    json!({
        "sent": all.sent,
        "lost": lost,
        "reordered": all.reordered,
        "strays": all.strays,
        "foreign": all.corrupt,
    })
}

fn congestion(bench: &mut Bench) -> Result<(Value, Value)> {
    let trial = bench.congestion()?;
    // Its sender takes the two in turn, so each was sent half of its frames.
    let (made, delivered) = (trial.all.made[0], &trial.all.frames);
    let free_lost = (made / 2).saturating_sub(delivered[0][1]);
    let fields = json!({
        "congested_mpps": figure(mpps(&trial, 0, 3) + mpps(&trial, 2, 3)),
        "congested_lost": trial.lost.saturating_sub(free_lost),
        "uncongested_mpps": mpps(&trial, 0, 1),
        "uncongested_lost": free_lost,
        "limit": trial.limit(),
    });
    Ok((fields, counts(&trial)))
}

fn bystander(bench: &mut Bench) -> Result<(Value, Value)> {
    let (quiet, busy) = (bench.stream(Load::default())?, bench.stream(bench.overload())?);
    let timed = bench.latency(bench.overload())?;
    let lost = busy.all.made[0].saturating_sub(busy.all.frames[0][1]);
    let fields = json!({
        "median_us": micros(&timed, 0.5),
        "p99_us": micros(&timed, 0.99),
        "mpps": mpps(&busy, 0, 1),
        "quiet_mpps": mpps(&quiet, 0, 1),
        "bystander_lost": lost,
        "limit": if lost > 0 { Limit::Loss } else { quiet.limit() },
    });
    Ok((fields, counts(&busy)))
}

impl Finding {
    pub fn measure(bench: &mut Bench, test: Test, size: Size, flags: &Arguments) -> Result<Self> {
        let (fields, counts) = match test {
            Test::Throughput => throughput(bench, bench.pairs(), size)?,
            Test::Mesh => throughput(bench, bench.mesh(), size)?,
            Test::Congestion => congestion(bench)?,
            Test::Bystander => bystander(bench)?,
            Test::Latency => {
                let trial = bench.latency(Load::default())?;
                let [median, p99, most] = [0.5, 0.99, 1.0].map(|quantile| micros(&trial, quantile));
                (json!({ "median_us": median, "p99_us": p99, "max_us": most }), counts(&trial))
            }
            Test::BackToBack => {
                let (most, (frames, trial)) =
                    (flags.burst.0 as u64, bench.back_to_back(flags.burst.0 as u64)?);
                let limit = if frames == most { trial.limit() } else { Limit::Loss };
                (json!({ "burst_frames": frames, "limit": limit }), counts(&trial))
            }
            Test::Learning => {
                let found = bench.learning(flags.addresses.0 as u32)?;
                let fields = json!({
                    "addresses": flags.addresses.0,
                    "learnt": found.learnt,
                    "addresses_per_second": figure(found.rate) as u64,
                    "learnt_at_that_rate": found.learnt_at_rate,
                });
                (fields, json!({}))
            }
        };
        let head = json!({ "test": name(test), "size": size.to_string() });
        Ok(Self { test, size, fields: [head, fields, counts].into_iter().flat_map(row).collect() })
    }
}

fn tables(findings: &[Finding]) -> String {
    let table = |group: &[Finding]| {
        let keys = group[0].fields.keys().skip(1).map(String::as_str).collect_vec();
        let rows = group.iter().map(|finding| json!(finding.fields)).collect_vec();
        format!("{}\n{}", name(group[0].test), Table::of_objects(&keys, &rows))
    };
    let is_generator =
        |finding: &Finding| finding.fields.get("limit") == Some(&json!(Limit::Generator));
    let remark = findings.iter().any(is_generator).then(|| {
        "Where the limit is `generator`, this tester could go no faster, and the switch may do more.".into()
    });
    findings.chunk_by(|a, b| a.test == b.test).map(table).chain(remark).join("\n")
}

fn plot(
    findings: &[Finding],
    title: &str,
    y: (&'static str, Axis),
    curves: &[(Test, &str, &str)],
) -> Plot {
    let series = |(&(test, field, label), is_imix): (&(Test, &str, &str), bool)| {
        let is_own = |found: &&Finding| found.test == test && (found.size == Size::Imix) == is_imix;
        let point = |found: &Finding| {
            let mean = found.fields[field].as_f64()?;
            Some((found.size.mean(), Estimate { mean, margin: None }))
        };
        let points = findings.iter().filter(is_own).filter_map(point).collect_vec();
        let name = format!("{label}{}", if is_imix { ", IMIX" } else { "" });
        (!points.is_empty()).then_some(Series { name, points })
    };
    let series = curves.iter().cartesian_product([false, true]).filter_map(series).collect();
    Plot { title: title.into(), x: ("frame size, bytes", Axis::Linear), y, series }
}

fn svg(findings: &[Finding]) -> String {
    let beside_overload = "to a port that shares a sender with an overloaded one";
    let rates = [
        (Test::Throughput, "mpps", "between pairs, with no loss"),
        (Test::Mesh, "mpps", "full mesh, with no loss"),
        (Test::Congestion, "uncongested_mpps", beside_overload),
        (Test::Bystander, "mpps", "one way, beside an overloaded port"),
    ];
    let latencies = [
        (Test::Latency, "median_us", "one frame in flight, median"),
        (Test::Latency, "p99_us", "99th percentile"),
        (Test::Bystander, "p99_us", "beside an overloaded port, 99th percentile"),
        (Test::Throughput, "median_us", "at full throughput, median"),
    ];
    let bursts = [(Test::BackToBack, "burst_frames", "with no loss")];
    let table = [(Test::Learning, "learnt", "learnt")];
    let plots = [
        plot(findings, "Throughput", ("Mpps", Axis::Linear), &rates),
        plot(findings, "Latency", ("microseconds", Axis::Decades(0.1)), &latencies),
        plot(findings, "The longest burst", ("frames", Axis::Decades(1.0)), &bursts),
        plot(findings, "Addresses", ("addresses", Axis::Linear), &table),
    ];
    // A table of addresses has one point, and is drawn only by itself.
    let mut plots = plots.into_iter().filter(|plot| !plot.series.is_empty()).collect_vec();
    plots.pop_if(|plot| plot.y.0 == "addresses" && findings.len() > 1);
    Plot::stack(&plots)
}

pub fn write(outlets: Outlets, findings: &[Finding]) -> Result<()> {
    let rows = findings.iter().map(|finding| finding.fields.clone()).collect_vec();
    outlets.write(&rows, tables(findings), || svg(findings))
}
