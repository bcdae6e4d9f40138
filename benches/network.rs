//! The network simulator's speed and memory, and how soon a live network recovers from a failure.
//! Run it with `scripts/bench`.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use osmosis::traffic::Load;
use testbed::{Edge, Exclusive, Network, Process, median};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
/// Frames each second. Nothing pushes a light flow on after a loss.
const RATES: [f64; 3] = [200.0, 20_000.0, 1e9];
const MIN_PACKETS_PER_SECOND: f64 = 250_000.0;
const MAX_MEGABYTES: u64 = 16_000;
const LONGEST_OUTAGE: Duration = Duration::from_secs(1);
/// With their slots. The large one takes minutes, so it is run once, between runs of the small.
const SMALL: (&str, &str) = ("dragonfly:4,8,4", "8000");
const LARGE: (&str, &str) = ("dragonfly:13,26,13", "600");

/// A topology, its endpoints, and what breaks it.
type Failure = (&'static str, usize, fn(&mut Network));

/// Delivered packets each second, and the most memory, with the whole process on one core.
fn simulate((topology, slots): (&str, &str)) -> (f64, u64) {
    let mut command = Command::new(OSMOSIS);
    command.args(["sim", "network", "--json", "--topology", topology, "--slots", slots]);
    let (start, mut process, mut megabytes) =
        (Instant::now(), Process::spawn(command.env("RAYON_NUM_THREADS", "1")), 0);
    while process.stdout().is_empty() {
        assert!(process.exit().is_none_or(|exit| exit.success()), "{}", process.stderr());
        megabytes = process.peak_megabytes().unwrap_or(megabytes);
        std::thread::sleep(Duration::from_millis(20));
    }
    let result: serde_json::Value = serde_json::from_str(&process.stdout()).unwrap();
    (result["delivered_packets"].as_f64().unwrap() / start.elapsed().as_secs_f64(), megabytes)
}

/// The longest that any frame took across a failure, with every pair sending and default settings.
fn outage((topology, stations, fail): Failure, rate: f64) -> Duration {
    let mut network = Network::build(OSMOSIS, topology, ("", ""), Edge::Memif).started(1);
    let (mut tester, load) =
        (network.tester(), Load::all_to_all(stations, 200).window(600).at(rate));
    tester.run(&load, Duration::from_secs(1));
    fail(&mut network);
    let tally = tester.run(&load, Duration::from_secs(3));
    network.finish_without_loss(tester);
    tally.latency(1.0)
}

fn main() -> ExitCode {
    let failures: [(_, Failure); 3] = [
        ("a spine is killed", ("fat-tree:4,2,2", 4, |network| network.kill(2))),
        (
            "a link is cut",
            ("fat-tree:4,2,2", 4, |network| {
                _ = network.namespaces[0].run("ip link set link0 down")
            }),
        ),
        (
            "a link is cut",
            ("dragonfly:1,2,1", 6, |network| {
                _ = network.namespaces[0].run("ip link set link1 down")
            }),
        ),
    ];
    let mut is_met = true;
    println!(
        "| network | failure | longest delay of a frame, worst of three rates |\n|---|---|---|"
    );
    for (what, case) in failures {
        let worst = RATES.into_iter().map(|rate| outage(case, rate)).max().unwrap();
        println!("| {} | {what} | {} ms |", case.0, worst.as_millis());
        is_met &= worst <= LONGEST_OUTAGE;
    }

    let _turn = Exclusive::acquire();
    let [a, b, large, c] = [SMALL, SMALL, LARGE, SMALL].map(simulate);
    let small = (median([a.0, b.0, c.0]), a.1);
    println!("\n| topology | packets a second | us a packet | memory, MB |\n|---|---|---|---|");
    for ((topology, _), (rate, megabytes)) in [(SMALL, small), (LARGE, large)] {
        println!("| {topology} | {rate:.0} | {:.2} | {megabytes} |", 1e6 / rate);
    }
    is_met &= small.0 >= MIN_PACKETS_PER_SECOND && large.1 <= MAX_MEGABYTES;
    if !is_met {
        eprintln!(
            "Missed: {LONGEST_OUTAGE:?}, {MIN_PACKETS_PER_SECOND} packets a second, or {MAX_MEGABYTES} MB."
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
