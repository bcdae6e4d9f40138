//! Cells that the simulator moves in a second, on one core. Run it with `scripts/bench`.

use std::process::{Command, ExitCode};
use std::time::Instant;

use testbed::{Exclusive, median, run};

const ROUNDS: usize = 7;
const MIN_MILLIONS: f64 = 10.0;
const ALGORITHMS: [&str; 3] = ["flppr", "islip", "hybrid"];

fn millions_per_second(algorithm: &str) -> f64 {
    let mut command = Command::new(env!("CARGO_BIN_EXE_osmosis"));
    command
        .args(["sim", "crossbar", "--json", "--algorithm", algorithm])
        .env("RAYON_NUM_THREADS", "1");
    let start = Instant::now();
    let result: serde_json::Value = serde_json::from_str(&run(&mut command)).unwrap();
    result["cells"].as_f64().unwrap() / start.elapsed().as_secs_f64() / 1e6
}

fn main() -> ExitCode {
    let _turn = Exclusive::acquire();
    let rounds = [(); ROUNDS].map(|()| ALGORITHMS.map(millions_per_second));
    println!("| algorithm | million cells a second |\n|---|---|");
    let mut is_met = true;
    for (place, algorithm) in ALGORITHMS.iter().enumerate() {
        let rate = median(rounds.map(|round| round[place]));
        println!("| {algorithm} | {rate:.1} |");
        is_met &= rate >= MIN_MILLIONS;
    }
    if !is_met {
        eprintln!("Missed: {MIN_MILLIONS} million cells a second.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
