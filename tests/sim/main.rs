//! `osmosis sim`, against published figures and as a command. Every run has seed 1 unless it says.

mod collective;
mod command;
mod control_path;
mod fabric;
mod link;
mod matchers;
mod network;
mod optics;

use std::process::Command;

use serde_json::Value;

fn osmosis(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_osmosis"));
    command.args(words.split_whitespace());
    command
}

fn objects(command: &mut Command) -> Vec<Value> {
    let lines = testbed::run(command.arg("--json"));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn number(run: &Value, field: &str) -> f64 {
    run[field].as_f64().unwrap_or_else(|| panic!("{run} has no {field}"))
}

fn command(flags: &str) -> Command {
    osmosis(&format!("sim crossbar {flags}"))
}

fn runs(flags: &str) -> Vec<Value> {
    objects(&mut command(flags))
}

/// One field of each run of a sweep.
fn figures<const RUNS: usize>(field: &str, flags: &str) -> [f64; RUNS] {
    let figures: Vec<_> = runs(flags).iter().map(|run| run[field].as_f64().unwrap()).collect();
    figures.try_into().unwrap()
}

fn throughputs<const RUNS: usize>(flags: &str) -> [f64; RUNS] {
    figures("throughput", flags)
}

fn waits<const RUNS: usize>(flags: &str) -> [f64; RUNS] {
    figures("mean_wait_slots", flags)
}

#[track_caller]
fn assert_near<const RUNS: usize>(
    measured: [f64; RUNS],
    expected: [f64; RUNS],
    tolerance: impl Fn(f64) -> f64,
) {
    let is_near = |(a, b): (&f64, f64)| (a - b).abs() <= tolerance(b);
    assert!(measured.iter().zip(expected).all(is_near), "{measured:?} is not {expected:?}");
}
