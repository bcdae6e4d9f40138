//! The planner's time on the sDNA paper's machine, and what its plans are worth in `sim network`.

use std::fs;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use serde_json::Value;
use testbed::{Exclusive, TempDir, run, scattered_jobs, tempdir};

const METHODS: [&str; 3] = ["distance", "efi", "e-efi"];
const SMALL: &str = "torus:8,8:4";
const LARGE: &str = "torus:8,8,6,3,2,2";
const SEEDS: u64 = 20;
const LONGEST: Duration = Duration::from_secs(60);

fn with_jobs(switches: usize, jobs: usize, seed: u64) -> TempDir {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("jobs.csv"), scattered_jobs(switches, jobs, seed)).unwrap();
    directory
}

fn osmosis(directory: &TempDir, words: &str) -> Vec<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_osmosis"));
    command.args(words.split(' ')).args(["--jobs", "jobs.csv", "--json"]).current_dir(directory);
    run(&mut command).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The greatest load as a share of that with no circuit.
fn plan(directory: &TempDir, topology: &str, links: usize, method: &str) -> f64 {
    let flags = format!("--topology {topology} --links {links} --method {method}");
    let plan = osmosis(directory, &format!("plan {flags} --write plan.toml")).remove(0);
    plan["max_load_after"].as_f64().unwrap() / plan["max_load_before"].as_f64().unwrap()
}

/// By seed: the greatest load, the throughput at load 1, and the wait at load 0.3.
fn small(links: usize, method: &str) -> Vec<[f64; 3]> {
    let one = |seed| {
        let directory = with_jobs(64, 8, seed);
        let load = plan(&directory, SMALL, links, method);
        let runs = osmosis(&directory, "sim network --topology plan.toml --load 0.3,1");
        let [throughput, wait] = [&runs[1]["throughput"], &runs[0]["mean_wait_slots"]];
        [load, throughput.as_f64().unwrap(), wait.as_f64().unwrap()]
    };
    (0..SEEDS).map(one).collect()
}

fn main() -> ExitCode {
    let _turn = Exclusive::acquire();
    println!(
        "| {SMALL} | greatest load | throughput | wait, slots | seeds in which e-efi is better at each |"
    );
    println!("|---|---|---|---|---|");
    let ours = small(12, "e-efi");
    for (links, method) in [(0, "e-efi"), (12, "distance"), (12, "efi"), (12, "e-efi")] {
        let theirs = small(links, method);
        let [load, throughput, wait] =
            [0, 1, 2].map(|nth| theirs.iter().map(|seed| seed[nth]).sum::<f64>() / SEEDS as f64);
        let wins = [(0, 1.0), (1, -1.0), (2, 1.0)].map(|(nth, sign)| {
            ours.iter().zip(&theirs).filter(|(a, b)| sign * a[nth] < sign * b[nth]).count()
        });
        println!(
            "| {method}, {links} links | {load:.3} | {throughput:.3} | {wait:.1} | {wins:?} |"
        );
    }

    println!("\n| {LARGE} | greatest load | seconds |\n|---|---|---|");
    let directory = with_jobs(4608, 200, 1);
    let times = METHODS.map(|method| {
        let (start, load) = (Instant::now(), plan(&directory, LARGE, 160, method));
        println!("| {method} | {load:.3} | {:.1} |", start.elapsed().as_secs_f64());
        start.elapsed()
    });
    if times.iter().any(|&time| time > LONGEST) {
        eprintln!("Missed: a plan in {LONGEST:?}.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
