//! `osmosis sim fabric`.

use std::path::PathBuf;
use std::time::Duration;

use dataplane::carrier::segment::Counters;
use dataplane::frame::ethernet::{MAX_FRAME, MIN_FRAME};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::sweep::{self, Loads, run_all};
use crate::commands::print;
use crate::config::{BitRate, Bounded, Config, Period, PortSettings};
use crate::error::{Result, failure, usage};
use crate::output::table::Table;
use crate::sim::fabric::{Faults, Noise, Outcome, Pattern, Sabotage, Scenario, Traffic, Wiring};

const LONGEST_RUN: Duration = Duration::from_secs(600);
/// What each port offers under `--faults`. Those runs last seconds, and need few frames.
const FAULT_BITS_PER_SECOND: f64 = 8e6;

fn chance(text: &str) -> std::result::Result<f64, &'static str> {
    sweep::number_in(0.0..=0.5, text).ok_or("expected a probability from 0 to 0.5")
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// The file that `osmosis run` takes. Its devices need not exist
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The same seed gives the same run
    #[arg(long, value_name = "N", default_value = "1", value_parser = sweep::seed)]
    seed: u64,
    /// Runs with consecutive seeds, 1 to 100,000
    #[arg(long, value_name = "N", default_value = "1")]
    runs: Bounded<1, 100_000>,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,

    /// Virtual time in which frames are offered, 1ms to 10m. The last half of it is measured
    #[arg(long, value_name = "TIME", default_value = "40ms", help_heading = "Traffic")]
    duration: Period<1>,
    /// Where frames go
    #[arg(long, value_name = "PATTERN", default_value = "uniform", help_heading = "Traffic")]
    traffic: Pattern,
    /// What each port offers, as a fraction of its rate
    #[arg(long, value_name = "LOAD", default_value = "1", help_heading = "Traffic")]
    load: Loads,
    /// The rate of every port [default: the fabric's link_rate]
    #[arg(long, value_name = "RATE", help_heading = "Traffic")]
    port_rate: Option<BitRate>,
    /// The length of a frame, or with mixed traffic the longest, 60 to 9,216
    #[arg(long, value_name = "N", default_value = "1500", help_heading = "Traffic")]
    frame_bytes: Bounded<MIN_FRAME, MAX_FRAME>,

    /// From node to node, up to 1ms
    #[arg(long, value_name = "TIME", default_value = "5us", help_heading = "Network")]
    delay: Period<0>,
    /// The network's queue towards each node, 10,000 to 1,000,000,000
    #[arg(long, value_name = "N", default_value = "1000000", help_heading = "Network")]
    queue_bytes: Bounded<10_000, 1_000_000_000>,
    /// The chance that a frame is lost, 0 to 0.5
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, help_heading = "Network")]
    loss: f64,
    /// That it arrives twice
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, help_heading = "Network")]
    duplication: f64,
    /// That it is up to 200 us late
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, help_heading = "Network")]
    reordering: f64,
    /// That a byte of it is changed, or it is cut short
    #[arg(long, value_name = "P", default_value = "0", value_parser = chance, help_heading = "Network")]
    corruption: f64,
    /// Draw all of those from the seed, and pauses, partitions, restarts, joins and leaves, under mixed traffic
    #[arg(long, help_heading = "Network", conflicts_with_all =
        ["duration", "traffic", "load", "frame_bytes", "delay", "loss", "duplication", "reordering", "corruption"])]
    faults: bool,
    /// Defeat a mechanism, to see the checks fail
    #[arg(long = "break", value_name = "WHAT", help_heading = "Network")]
    sabotage: Option<Sabotage>,
}

impl Arguments {
    fn nodes(&self) -> Result<Vec<Config>> {
        let (config, path) = (Config::load_settled(&self.config)?, self.config.display());
        if !config.is_fabric() {
            return Err(usage!("{path}: it has no [[node]] tables, so there is no fabric"));
        }
        config.all_nodes()
    }

    fn check(&self, nodes: &[Config]) -> Result<()> {
        let longest = longest_frame(nodes);
        if !self.faults && self.frame_bytes.0 > longest {
            Err(usage!("--frame-bytes must be at most {longest}, which every port's `mtu` allows"))
        } else if self.duration.0 > LONGEST_RUN {
            Err(usage!("--duration must be from 1ms to 10m"))
        } else if self.delay.0 > Duration::from_millis(1) {
            Err(usage!("--delay must be from 0s to 1ms"))
        } else if self.sabotage.is_some() && !self.faults && self.loss + self.corruption == 0.0 {
            Err(usage!("--break shows nothing unless frames are lost. Add --loss or --faults"))
        } else if self.load.0.len() > 1 {
            Err(usage!("--load must be one number, from 0.000001 to 1"))
        } else {
            Ok(())
        }
    }

    fn scenario<'a>(&self, nodes: &'a [Config], seed: u64) -> Scenario<'a> {
        let fabric = &nodes[0].membership.as_ref().expect("it is a node").fabric;
        let Self { loss, duplication, reordering, corruption, sabotage, .. } = *self;
        let shortest = if self.traffic == Pattern::Mixed { MIN_FRAME } else { self.frame_bytes.0 };
        let mut scenario = Scenario {
            nodes,
            wiring: Wiring {
                bits_per_second: fabric.bits_per_second,
                delay: self.delay.0,
                queue_bytes: self.queue_bytes.0,
                sabotage,
            },
            traffic: Traffic {
                pattern: self.traffic,
                bits_per_second: self.port_rate.map_or(fabric.bits_per_second, |rate| rate.0),
                load: self.load.0[0],
                frame_bytes: shortest..=self.frame_bytes.0,
            },
            faults: Faults::only(Noise { loss, duplication, reordering, corruption }),
            duration: self.duration.0,
            seed,
        };
        if self.faults {
            let (mut rng, traffic) = (Rng::with_seed(!seed), &mut scenario.traffic);
            traffic.pattern = Pattern::Mixed;
            traffic.load = (FAULT_BITS_PER_SECOND / traffic.bits_per_second as f64).min(0.1);
            traffic.frame_bytes = MIN_FRAME..=longest_frame(nodes);
            if rng.u8(..3) == 0 {
                // Slow ports fill the queues, which is when short messages are refused.
                (traffic.bits_per_second, traffic.load) = (2 * FAULT_BITS_PER_SECOND as u64, 0.9);
            }
            scenario.wiring.delay = Duration::from_micros(1 << rng.u32(..9));
            scenario.faults = Faults::draw(&mut rng, nodes, fabric.dead_after);
            scenario.duration = Faults::SCHEDULE_LENGTH * fabric.dead_after;
        }
        scenario
    }
}

fn longest_frame(nodes: &[Config]) -> usize {
    let ports = nodes.iter().flat_map(|node| &node.ports);
    ports.map(PortSettings::max_frame).min().unwrap_or(MAX_FRAME)
}

pub fn simulate(arguments: &Arguments) -> Result<()> {
    let nodes = arguments.nodes()?;
    arguments.check(&nodes)?;
    let seeds: Vec<_> =
        (0..arguments.runs.0 as u64).map(|run| arguments.seed.wrapping_add(run)).collect();
    let outcomes = run_all(&seeds, seeds.len() as u64, usize::MAX, |&seed, progress| {
        let outcome = arguments.scenario(&nodes, seed).run();
        progress(1);
        (seed, outcome)
    });
    let runs = outcomes.iter().map(|(seed, outcome)| fields(*seed, outcome)).collect_vec();
    let failed =
        outcomes.iter().filter(|(_, run)| !run.verdict.violations.is_empty()).collect_vec();
    print(if arguments.json { runs.iter().join("\n") } else { summary(&runs, failed.len()) })?;
    let Some((seed, first)) = failed.first() else { return Ok(()) };
    let (failed, all, what) = (failed.len(), runs.len(), first.verdict.violations.join("; "));
    Err(failure!("{failed} of {all} runs broke a promise. With --seed {seed}: {what}"))
}

fn fields(seed: u64, outcome: &Outcome) -> Value {
    let Outcome { verdict, counters, overflows, longest_queue_bytes, changes } = outcome;
    let sum = |count: fn(&Counters) -> u64| counters.iter().map(count).sum::<u64>();
    let [median, p99] = verdict.latency.map(|time| time.as_nanos() as f64 / 1e3);
    json!({
           "seed": seed,
           "sent_frames": verdict.sent,
           "delivered_frames": verdict.delivered,
           "lost_frames": verdict.sent - verdict.delivered,
           "goodput_gbps": verdict.goodput_bits_per_second / 1e9,
           "fairness": verdict.fairness,
           "median_latency_us": median,
           "p99_latency_us": p99,
           "cells": sum(|node| node.cells.iter().sum()),
           "retransmitted_cells": sum(|node| node.retransmitted_cells),
           "timeouts": sum(|node| node.timeouts),
           "census_corrections": sum(|node| node.census_corrections),
           "reservations": sum(|node| node.transport.reservations),
           "messages_accepted": sum(|node| node.transport.accepted),
           "messages_refused": sum(|node| node.transport.refused),
           "egress_offs": sum(|node| node.egress_offs),
           "rejected_frames": sum(|node| node.uplinks.rejected.iter().sum()),
           "sessions_ended": sum(|node| node.peers.iter().map(|peer| peer.sessions_ended).sum()),
           "membership_changes": changes,
    "control_bytes": sum(|node| node.uplinks.control_bytes),
           "data_bytes": sum(|node| node.uplinks.data_bytes),
           "network_overflows": overflows,
           "longest_network_queue_bytes": longest_queue_bytes,
           "violations": verdict.violations,
       })
}

/// Each figure, or over several runs its least, median and greatest.
fn summary(runs: &[Value], failed: usize) -> String {
    let heading: &[_] =
        if runs.len() == 1 { &["figure", "value"] } else { &["figure", "least", "median", "most"] };
    let mut table = Table::new(heading);
    let keys = runs[0].as_object().into_iter().flat_map(|fields| fields.keys());
    for key in keys.filter(|key| !matches!(key.as_str(), "seed" | "violations")) {
        let values: Vec<_> =
            runs.iter().filter_map(|run| run[key].as_f64()).sorted_by(f64::total_cmp).collect();
        let digits = if runs[0][key].is_u64() { 0 } else { 3 };
        let places = [0, values.len() / 2, values.len().saturating_sub(1)];
        let shown = places.map(|place| {
            values.get(place).map_or("none".into(), |value| format!("{value:.digits$}"))
        });
        table.row([key.replace('_', " ")].into_iter().chain(shown).take(heading.len()));
    }
    let kept = runs.len() - failed;
    format!("{table}\nRuns that kept every promise and drained: {kept} of {}.", runs.len())
}
