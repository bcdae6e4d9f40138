//! `osmosis sim crossbar`: running the scenarios, and their results.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Map, Value, json};
use tracing::warn;

use super::commands;
use super::results::{columns, counted, curve, if_settled, wait_against_load, words};
use super::scenarios::{Flags, Requests, Variant};
use super::sweep::{LISTS_HELP, run_all};
use crate::commands::forms::{Forms, name, row};
use crate::error::Result;
use crate::output::plot::Plot;
use crate::output::table::Table;
use crate::sim::crossbar::{Delays, MAX_BACKLOG, Outcome, Pattern, Scenario};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = LISTS_HELP)]
pub struct Arguments {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    forms: Forms,
    /// Write each slot's fibre and colour for the 128 optical modules to a CSV file, and check them
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    commands: Option<PathBuf>,
}

struct Run {
    variant: Variant,
    scenario: Scenario,
    outcome: Outcome,
}

pub fn simulate(arguments: &Arguments) -> Result<()> {
    let (flags, mut scenarios) = (&arguments.flags, arguments.flags.scenarios()?);
    let variants: Vec<_> = scenarios.iter().map(|(variant, _)| *variant).dedup().collect();
    let outlets = arguments.forms.check(variants.len())?;
    let prepare = |path| commands::prepare(path, &mut scenarios, &outlets);
    let commands_file = arguments.commands.as_deref().map(prepare).transpose()?;

    let slots = (scenarios.len() * flags.slots.0) as u64;
    let runs = run_all(&scenarios, slots, usize::MAX, |&(variant, scenario), progress| Run {
        variant,
        scenario,
        outcome: scenario.run(progress),
    });
    if runs.iter().any(|run| run.outcome.slots < run.scenario.slots) {
        warn!("overloaded runs were shortened, to keep their queues within {MAX_BACKLOG} cells");
    }

    let rows: Vec<_> = runs.iter().map(|run| fields(run, flags)).collect();
    outlets.write(&rows, table(&runs, &variants, flags), || plot(&runs, &variants, flags).svg())?;
    let optics = commands_file.zip(runs[0].outcome.optics.as_ref());
    optics.map_or(Ok(()), |(file, optics)| commands::write(&file, optics))
}

/// Words for what a variant is run under, as against what it is.
fn conditions(Variant { traffic, delays, .. }: &Variant) -> [Option<String>; 2] {
    let Delays { control_up, control_down, data_up, data_down, .. } = delays;
    let text = format!("control {control_up}+{control_down}, data {data_up}+{data_down}");
    [Some(format!("{} traffic", name(*traffic))), (delays.total().0 > 0).then_some(text)]
}

fn label(variant: &Variant, all: &[Variant]) -> String {
    let settings = [
        Some(name(variant.algorithm)),
        variant.stages.map(|stages| counted(stages.0, "stage")),
        variant.iterations.map(|iterations| counted(iterations.0, "iteration")),
        variant.filter.map(name),
        (variant.requests == Requests::Absolute).then(|| "absolute requests".into()),
        variant.receivers.map(|count| format!("speculation, {}", counted(count.0, "receiver"))),
    ];
    settings.into_iter().flatten().chain(words(variant, all, conditions, false)).join(", ")
}

fn title(variants: &[Variant], flags: &Flags) -> String {
    let cells = counted(flags.crossbar.slot_cells.0, "cell");
    let size = format!("{} ports, {} slots of {cells}", flags.ports, flags.slots);
    std::iter::once(size).chain(words(&variants[0], variants, conditions, true)).join(", ")
}

fn fields(Run { variant, scenario, outcome }: &Run, flags: &Flags) -> Map<String, Value> {
    let (measured, delays) = (&outcome.measured, scenario.delays);
    let (wait, traffic) = (measured.wait.map(|wait| wait.mean), scenario.traffic);
    let only_for = |pattern, value| (traffic.pattern == pattern).then_some(value);
    row(json!({
        "ports": scenario.arbiter.ports,
        "algorithm": name(variant.algorithm),
        "stages": variant.stages,
        "stage_algorithm": variant.stages.map(|_| flags.arbiter.stage_algorithm),
        "iterations": variant.iterations,
        "filter": variant.filter,
        "age_limit": scenario.arbiter.age_limit.map(|limit| limit.0),
        "requests": name(variant.requests),
        "control_up_slots": delays.control_up.0,
        "control_down_slots": delays.control_down.0,
        "data_up_slots": delays.data_up.0,
        "data_down_slots": delays.data_down.0,
        "command_slots": delays.command.0,
        "slot_ns": flags.slot_ns(),
        "speculation": scenario.speculation,
        "receivers": variant.receivers,
        "slot_cells": scenario.arbiter.slot_cells.0,
        "traffic": name(variant.traffic),
        "hotspot": only_for(Pattern::Hotspot, traffic.hotspot),
        "burst": only_for(Pattern::Bursty, traffic.burst),
        "fanout": only_for(Pattern::Multicast, traffic.fanout),
        "load": traffic.load,
        "slots": outcome.slots.0,
        "seed": scenario.seed,
        "offered": measured.offered,
        "throughput": measured.throughput.mean,
        "throughput_ci95": measured.throughput.margin,
        "mean_wait_slots": wait,
        "mean_wait_ci95": measured.wait.and_then(|wait| wait.margin),
        "mean_wait_ns": wait.zip(flags.slot_ns()).map(|(slots, nanos)| slots * nanos),
        "p99_wait_slots": measured.p99_wait.map(|wait| wait.0),
        "max_wait_slots": measured.max_wait.map(|wait| wait.0),
        "settled": measured.is_settled,
        "cells": outcome.cells,
        "speculative_cells": outcome.speculative_cells,
        "optical_cells": outcome.optics.as_ref().map(|optics| optics.delivered),
    }))
}

fn table(runs: &[Run], variants: &[Variant], flags: &Flags) -> String {
    let mut heading = vec!["arbiter", "load", "throughput", "wait, slots", "p99"];
    heading.extend(flags.slot_ns().map(|_| "wait, ns"));
    let mut table = Table::new(&heading);
    for Run { variant, scenario, outcome: Outcome { measured, .. } } in runs {
        let nanos = flags.slot_ns().map(|nanos| {
            if_settled(measured, measured.wait.map(|wait| format!("{:.1}", wait.mean * nanos)))
        });
        let first = [label(variant, variants), scenario.traffic.load.to_string()];
        table.row(first.into_iter().chain(columns(measured)).chain(nanos));
    }
    format!("{}. Intervals are at 95% confidence.\n\n{table}", title(variants, flags))
}

fn plot(runs: &[Run], variants: &[Variant], flags: &Flags) -> Plot {
    let series = runs.chunk_by(|a, b| a.variant == b.variant).map(|runs| {
        let points = runs.iter().map(|run| (run.scenario.traffic.load, &run.outcome.measured));
        curve(label(&runs[0].variant, variants), points)
    });
    wait_against_load(title(variants, flags), series.collect())
}
