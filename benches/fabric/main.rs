//! A fabric's speed over memif, and its behaviour on a Linux bridge. Run it with `scripts/bench`.

mod bridged;
mod pair;

use std::process::ExitCode;

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const ROUNDS: usize = 5;

/// Prints a row, and says whether `is_met`.
fn row(what: &str, measured: String, target: &str, is_met: bool) -> bool {
    println!("| {what} | {measured} | {target}{} |", if is_met { "" } else { ", missed" });
    is_met
}

fn main() -> ExitCode {
    println!("| what | measured | target |\n|---|---|---|");
    let met = [
        pair::rate(),
        pair::payload(),
        pair::latency(),
        bridged::shallow_link(),
        bridged::failover(),
    ];
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
