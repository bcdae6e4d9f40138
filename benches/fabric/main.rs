//! A fabric's speed over memif, and its behaviour on a Linux bridge or a router. Run it with
//! `scripts/bench`. Arguments choose parts, and `BASELINE` may name an older build for `tcp`.

mod bridged;
mod pair;
mod tcp;

use std::process::ExitCode;

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const ROUNDS: usize = 5;

/// Each says whether its target is met.
type Part = (&'static str, fn() -> bool);
const PARTS: [Part; 7] = [
    ("rate", pair::rate),
    ("payload", pair::payload),
    ("latency", pair::latency),
    ("shallow", bridged::shallow_link),
    ("failover", bridged::failover),
    ("tcp", tcp::beside_vxlan),
    ("share", tcp::share_of_a_bottleneck),
];

/// Prints a row, and says whether `is_met`.
fn row(what: &str, measured: String, target: &str, is_met: bool) -> bool {
    println!("| {what} | {measured} | {target}{} |", if is_met { "" } else { ", missed" });
    is_met
}

fn main() -> ExitCode {
    println!("| what | measured | target |\n|---|---|---|");
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts = PARTS
        .into_iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name));
    let met: Vec<_> = parts.map(|(_, measure)| measure()).collect();
    assert!(!met.is_empty(), "the parts are {:?}", PARTS.map(|part| part.0));
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
