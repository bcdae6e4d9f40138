//! `osmosis sim network`: running the scenarios, and their results.

use control::topology::Course;
use itertools::{Itertools, chain};
use serde_json::{Map, Value, json};

use super::network_flags::{Flags, Variant};
use super::results::{columns, counted, curve, wait_against_load, words};
use super::sweep::{LISTS_HELP, run_all};
use crate::commands::forms::{Forms, name, row};
use crate::error::{Result, failure};
use crate::output::plot::Plot;
use crate::output::table::{Table, plain};
use crate::sim::network::{Cabling, Outcome, Pattern, SLOT, Scenario};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = LISTS_HELP)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    forms: Forms,
}

struct Run<'a> {
    variant: Variant,
    scenario: &'a Scenario,
    outcome: Outcome,
}

pub fn simulate(Arguments { flags, forms }: &Arguments) -> Result<()> {
    let (scenarios, at_once) = flags.scenarios()?;
    let variants: Vec<_> = scenarios.iter().map(|(variant, _)| *variant).dedup().collect();
    let outlets = forms.check(variants.len())?;
    let slots = scenarios.iter().map(|(_, scenario)| u64::from(scenario.slots)).sum();
    let runs = run_all(&scenarios, slots, at_once, |(variant, scenario), progress| Run {
        variant: *variant,
        scenario,
        outcome: scenario.run(progress),
    });
    let rows: Vec<_> = runs.iter().map(|run| fields(run, flags)).collect();
    outlets.write(&rows, table(&runs, &rows, &variants), || plot(&runs, &variants).svg())?;
    let is_broken = |Run { outcome, .. }: &&Run| {
        outcome.disordered + outcome.overflows > 0 || outcome.is_drained == Some(false)
    };
    let Some(Run { variant, scenario, .. }) = runs.iter().find(is_broken) else { return Ok(()) };
    let (settings, load) =
        (settings(variant).into_iter().flatten().join(", "), scenario.traffic.load);
    Err(failure!(
        "{}, {settings} at load {load}: packets were out of order, overflowed a buffer or were never delivered. --json says which",
        variant.routing
    ))
}

fn settings(&Variant { srp, arbitration, traffic, .. }: &Variant) -> [Option<String>; 3] {
    let (srp, arbitration, traffic) = (name(srp), name(arbitration), name(traffic));
    [format!("SRP {srp}"), format!("{arbitration} first"), format!("{traffic} traffic")].map(Some)
}

fn label(variant: &Variant, all: &[Variant]) -> String {
    chain([variant.routing.to_string()], words(variant, all, settings, false)).join(", ")
}

fn title(runs: &[Run], variants: &[Variant]) -> String {
    let Scenario { cabling: Cabling { topology, .. }, slots, .. } = runs[0].scenario;
    let (endpoints, circuits) =
        (counted(topology.endpoints(), "endpoint"), topology.circuits().len());
    let size = format!("{}, {endpoints}, {slots} slots", topology.shape());
    let circuits = (circuits > 0).then(|| counted(circuits, "circuit"));
    chain!([size], circuits, words(&variants[0], variants, settings, true)).join(", ")
}

fn fields(Run { variant, scenario, outcome }: &Run, flags: &Flags) -> Map<String, Value> {
    let (
        Scenario { cabling: Cabling { topology, config, .. }, traffic, .. },
        Outcome { measured, counters, hotspot, .. },
    ) = (scenario, outcome);
    let only_for = |pattern, value: Value| (traffic.pattern == pattern).then_some(value);
    let hops: u64 = counters.hops.iter().sum();
    let share = |course: Course| counters.hops[course as usize] as f64 / hops.max(1) as f64;
    let settings = json!({
        "topology": flags.links.topology,
        "endpoints": topology.endpoints(),
        "switches": topology.switches().len(),
        "routing": variant.routing.to_string(),
        "srp": config.srp,
        "arbitration": name(variant.arbitration),
        "time_to_wait_slots": config.time_to_wait.div_duration_f64(SLOT).round() as u64,
        "traffic": name(variant.traffic),
        "message_packets": traffic.message,
        "sources": only_for(Pattern::Hotspot, traffic.hot_sources.into()),
        "hot_load": only_for(Pattern::Hotspot, traffic.hot_load.into()),
        "fanout": only_for(Pattern::Broadcast, traffic.fanout.into()),
        "loss": scenario.loss,
        "load": traffic.load,
        "slots": scenario.slots,
        "seed": scenario.seed,
    });
    let results = json!({
        "offered": measured.offered,
        "throughput": measured.throughput.mean,
        "throughput_ci95": measured.throughput.margin,
        "mean_wait_slots": measured.wait.map(|wait| wait.mean),
        "mean_wait_ci95": measured.wait.and_then(|wait| wait.margin),
        "p99_wait_slots": measured.p99_wait.map(|wait| wait.0),
        "max_wait_slots": measured.max_wait.map(|wait| wait.0),
        "high_mean_wait_slots": outcome.high_wait,
        "settled": measured.is_settled,
        "hot_throughput": hotspot.map(|hot| hot.throughput),
        "hot_least_share": hotspot.map(|hot| hot.least_share),
        "hot_greatest_share": hotspot.map(|hot| hot.greatest_share),
        "hot_fairness": hotspot.map(|hot| hot.fairness),
        "sent_packets": outcome.sent,
        "delivered_packets": outcome.delivered,
        "unreachable_packets": counters.unreachable,
        "out_of_order_packets": outcome.disordered,
        "resequenced_packets": counters.resequenced,
        "speculative_packets": counters.speculated,
        "expired_packets": counters.expired,
        "resent_packets": counters.resent,
        "links_per_packet": hops as f64 / outcome.delivered.max(1) as f64,
        "nonminimal_share": share(Course::Nonminimal),
        "detour_share": share(Course::Detour),
        "optical_share": share(Course::Optical),
        "switch_time_slots": scenario.switch_time,
        "throughput_while_switching": outcome.while_switching,
        "link_repeats": outcome.link_repeats,
        "xoffs": outcome.xoffs,
        "overflows": outcome.overflows,
        "fullest_buffer": outcome.fullest_buffer,
        "drained": outcome.is_drained,
        "drain_slots": outcome.is_drained.map(|_| outcome.slots.0 - u64::from(scenario.slots)),
    });
    row(settings).into_iter().chain(row(results)).collect()
}

fn table(runs: &[Run], rows: &[Map<String, Value>], variants: &[Variant]) -> String {
    let extras = [
        ("offered", "offered"),
        ("links_per_packet", "links"),
        ("optical_share", "optical"),
        ("throughput_while_switching", "while switching"),
        ("high_mean_wait_slots", "high lane's wait"),
        ("hot_throughput", "hotspot"),
        ("hot_fairness", "its fairness"),
        ("unreachable_packets", "unreachable"),
        ("drained", "drained"),
    ];
    let is_telling = |(key, _): &(&str, _)| {
        rows.iter().any(|row| !row[*key].is_null() && row[*key].as_f64() != Some(0.0))
    };
    let (keys, headings): (Vec<_>, Vec<_>) = extras.into_iter().filter(is_telling).unzip();
    let usual = ["routing", "load", "throughput", "wait, slots", "p99"];
    let mut table = Table::new(&[&usual, &headings[..]].concat());
    for (Run { variant, scenario, outcome }, row) in runs.iter().zip(rows) {
        let extra = |key: &&str| match &row[*key] {
            number if number.is_f64() => format!("{:.3}", number.as_f64().unwrap_or_default()),
            other => plain(other),
        };
        let first = [label(variant, variants), scenario.traffic.load.to_string()];
        table.row(chain!(first, columns(&outcome.measured), keys.iter().map(extra)));
    }
    let has_hotspot = variants.iter().any(|variant| variant.traffic == Pattern::Hotspot);
    let note =
        if has_hotspot { " At a hotspot, throughput and wait are the bystanders'." } else { "" };
    format!("{}. Intervals are at 95% confidence.{note}\n\n{table}", title(runs, variants))
}

fn plot(runs: &[Run], variants: &[Variant]) -> Plot {
    let series = runs.chunk_by(|a, b| a.variant == b.variant).map(|runs| {
        let points = runs.iter().map(|run| (run.scenario.traffic.load, &run.outcome.measured));
        curve(label(&runs[0].variant, variants), points)
    });
    wait_against_load(title(runs, variants), series.collect())
}
