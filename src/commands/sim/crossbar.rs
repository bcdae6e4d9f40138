//! `osmosis sim crossbar`: running the scenarios, and the four forms of their results.

use std::path::PathBuf;

use clap::ValueEnum;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::scenarios::{Flags, Requests, Variant};
use super::sweep::{Destination, csv, run_all};
use crate::commands::print;
use crate::error::{Result, usage};
use crate::sim::crossbar::{MOST_BACKLOG, Outcome, Scenario};
use crate::sim::{Estimate, Plot, Series};
use crate::table::Table;

#[derive(clap::Args)]
#[command(
    allow_negative_numbers = true,
    after_help = "A flag that shows `,...` takes a list, and every combination is run."
)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Print one JSON object for each run, in place of the table
    #[arg(long, help_heading = "Results")]
    json: bool,
    /// Write the same fields to a CSV file
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    csv: Option<PathBuf>,
    /// Draw wait against load in an SVG file
    #[arg(long, alias = "svg", value_name = "FILE", help_heading = "Results")]
    plot: Option<PathBuf>,
}

struct Run {
    variant: Variant,
    scenario: Scenario,
    outcome: Outcome,
}

pub fn simulate(arguments: &Arguments) -> Result<()> {
    let (flags, scenarios) = (&arguments.flags, arguments.flags.scenarios()?);
    let variants: Vec<_> = scenarios.iter().map(|(variant, _)| *variant).dedup().collect();
    if arguments.plot.is_some() && variants.len() > Plot::MOST_SERIES {
        let (curves, most) = (variants.len(), Plot::MOST_SERIES);
        return Err(usage!("{curves} curves are too many for one plot; the limit is {most}"));
    }
    let csv_file = arguments.csv.as_deref().map(Destination::check).transpose()?;
    let plot_file = arguments.plot.as_deref().map(Destination::check).transpose()?;
    if plot_file.is_some() && plot_file == csv_file {
        return Err(usage!("--csv and --plot name one file. Give each its own"));
    }

    let slots = (scenarios.len() * flags.slots.0) as u64;
    let runs = run_all(&scenarios, slots, |&(variant, scenario), progress| Run {
        variant,
        scenario,
        outcome: scenario.run(progress),
    });
    if runs.iter().any(|run| run.outcome.refused_cells > 0) {
        tracing::warn!(
            "an overloaded switch held {MOST_BACKLOG} cells, and refused further arrivals"
        );
    }

    let rows: Vec<_> = runs.iter().map(|run| fields(run, flags.slot_ns())).collect();
    if arguments.json {
        print(rows.iter().map(|row| json!(row)).join("\n"))?;
    } else {
        print(table(&runs, &variants, flags))?;
    }
    csv_file.map_or(Ok(()), |file| file.write(&csv(&rows)))?;
    plot_file.map_or(Ok(()), |file| file.write(plot(&runs, &variants, flags).svg().as_bytes()))
}

fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

/// The words for each of a variant's settings, where it has one.
fn settings(variant: &Variant) -> [Option<String>; 6] {
    let counted =
        |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let receivers = variant.receivers.map(|receivers| counted(receivers.0, "receiver"));
    [
        variant.stages.map(|stages| counted(stages.0, "stage")),
        variant.iterations.map(|iterations| counted(iterations.0, "iteration")),
        variant.filter.map(name),
        (variant.requests == Requests::Absolute).then(|| "absolute requests".into()),
        receivers.map(|receivers| format!("speculation, {receivers}")),
        Some(name(variant.traffic)),
    ]
}

/// Its algorithm and settings. The traffic is left out if `all` have the same.
fn label(variant: &Variant, all: &[Variant]) -> String {
    let [own @ .., traffic] = settings(variant);
    let traffic = traffic.filter(|_| common_traffic(all).is_none());
    [Some(name(variant.algorithm))].into_iter().chain(own).chain([traffic]).flatten().join(", ")
}

fn common_traffic(variants: &[Variant]) -> Option<String> {
    variants.iter().map(|variant| variant.traffic).all_equal_value().ok().map(name)
}

fn title(variants: &[Variant], flags: &Flags) -> String {
    let traffic =
        common_traffic(variants).map_or(String::new(), |name| format!(", {name} traffic"));
    format!("{} ports{traffic}, {} slots", flags.ports, flags.slots)
}

fn fields(Run { variant, scenario, outcome }: &Run, slot_ns: Option<f64>) -> Map<String, Value> {
    let (measured, delays) = (&outcome.measured, scenario.delays);
    let wait = measured.wait.map(|wait| wait.mean);
    let Value::Object(fields) = json!({
        "ports": scenario.arbiter.ports,
        "algorithm": name(variant.algorithm),
        "stages": variant.stages,
        "iterations": variant.iterations,
        "filter": variant.filter,
        "age_limit": scenario.arbiter.age_limit.map(|limit| limit.0),
        "requests": name(variant.requests),
        "control_round_trip_slots": (delays.control_up + delays.control_down).0,
        "data_path_slots": (delays.data_up + delays.data_down).0,
        "speculation": scenario.speculation,
        "receivers": variant.receivers,
        "slot_cells": scenario.arbiter.slot_cells.0,
        "traffic": name(variant.traffic),
        "load": scenario.traffic.load,
        "slots": scenario.slots.0,
        "seed": scenario.seed,
        "offered": measured.offered,
        "throughput": measured.throughput.mean,
        "throughput_ci95": measured.throughput.margin,
        "mean_wait_slots": wait,
        "mean_wait_ci95": measured.wait.and_then(|wait| wait.margin),
        "mean_wait_ns": wait.zip(slot_ns).map(|(slots, nanos)| slots * nanos),
        "p99_wait_slots": measured.p99_wait.map(|wait| wait.0),
        "settled": measured.is_settled,
        "cells": outcome.cells,
        "speculative_cells": outcome.speculative_cells,
        "refused_cells": outcome.refused_cells,
    }) else {
        unreachable!("braces make an object")
    };
    fields
}

fn interval(Estimate { mean, margin }: Estimate, digits: usize) -> String {
    margin
        .map_or(format!("{mean:.digits$}"), |margin| format!("{mean:.digits$} ± {margin:.digits$}"))
}

fn table(runs: &[Run], variants: &[Variant], flags: &Flags) -> String {
    let mut heading = vec!["arbiter", "load", "throughput", "wait, slots", "p99"];
    heading.extend(flags.slot_ns().map(|_| "wait, ns"));
    let mut table = Table::new(&heading);
    for Run { variant, scenario, outcome: Outcome { measured, .. } } in runs {
        let shown = |text: Option<String>| match text {
            _ if !measured.is_settled => "growing".into(),
            text => text.unwrap_or_else(|| "no cells".into()),
        };
        let nanos = flags
            .slot_ns()
            .map(|nanos| shown(measured.wait.map(|wait| format!("{:.1}", wait.mean * nanos))));
        let cells = [
            label(variant, variants),
            scenario.traffic.load.to_string(),
            interval(measured.throughput, 4),
            shown(measured.wait.map(|wait| interval(wait, 2))),
            shown(measured.p99_wait.map(|wait| wait.0.to_string())),
        ];
        table.row(cells.into_iter().chain(nanos));
    }
    format!("{}. Intervals are at 95% confidence.\n\n{table}", title(variants, flags))
}

fn plot(runs: &[Run], variants: &[Variant], flags: &Flags) -> Plot {
    let point = |run: &Run| {
        let measured = &run.outcome.measured;
        Some((run.scenario.traffic.load, measured.wait.filter(|_| measured.is_settled)?))
    };
    let series = runs.chunk_by(|a, b| a.variant == b.variant).map(|runs| Series {
        name: label(&runs[0].variant, variants),
        points: runs.iter().filter_map(point).collect(),
    });
    Plot {
        title: title(variants, flags),
        x_label: "load (a curve ends where the queues keep growing)",
        y_label: "mean wait, slots",
        series: series.collect(),
    }
}
