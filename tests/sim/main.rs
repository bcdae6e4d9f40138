//! `osmosis sim`, against published figures and as a command. Every run has seed 1 unless it says.

mod command;
mod control_path;
mod fabric;
mod matchers;
mod network;

use std::process::Command;

use serde_json::Value;

fn command(flags: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_osmosis"));
    command.args(["sim", "crossbar"]).args(flags.split_whitespace());
    command
}

fn runs(flags: &str) -> Vec<Value> {
    let lines = testbed::run(command(flags).arg("--json"));
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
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
