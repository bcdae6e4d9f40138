//! The network simulator's speed and memory, a live fat tree's speed, and how soon a live network recovers
//! from a failure. Run it with `scripts/bench`. The argument `live` leaves the simulator out.

use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use osmosis::traffic::{Destination::Station, Load};
use testbed::{Edge, Exclusive, Network, Process, gigabits, median, new_key};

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

/// The Gb/s of one TCP stream from leaf to leaf, and a ping's mean round trip in milliseconds.
fn across_the_tree(keys: &str, fault: &str) -> [f64; 2] {
    let network = Network::build(OSMOSIS, "fat-tree:4,2,2", ("", keys), Edge::Hosts).started(1);
    let (from, to) = (&network.hosts[0], &network.hosts[2]);
    from.run("ping -c 1 -w 20 10.0.0.3");
    let pings = from.run("ping -q -c 100 -i 0.005 10.0.0.3");
    network.namespaces[0].run(fault);
    let mut server = Process::spawn(to.command("iperf3").args(["-s", "-1", "--forceflush"]));
    server.wait_for_output("listening");
    [
        gigabits(&from.run("iperf3 --json -c 10.0.0.3 -t 4 -O 1")),
        pings.split('/').nth(4).unwrap().parse().unwrap(),
    ]
}

fn short_frames_across_the_tree() -> f64 {
    let network = Network::build(OSMOSIS, "fat-tree:4,2,2", ("", ""), Edge::Memif).started(1);
    let (mut tester, load) = (network.tester(), Load::default().send(0, [Station(2)], 64));
    tester.run(&load, Duration::from_secs(1));
    let rate = tester.run(&load, Duration::from_secs(2)).mpps();
    network.finish_without_loss(tester);
    rate
}

/// Says whether a slow link costs no more than a cut one, within a factor of two.
fn live_tree() -> bool {
    let (_key, key) = new_key(OSMOSIS);
    let cases = [
        ("healthy", "", "true"),
        ("sealed", &key, "true"),
        ("one uplink cut", "", "ip link set link0 down"),
        (
            "one uplink at 10 Mb/s",
            "",
            "tc qdisc add dev link0 root tbf rate 10mbit burst 16k limit 1m",
        ),
    ];
    let rounds = [(); 3].map(|()| cases.map(|(_, keys, fault)| across_the_tree(keys, fault)));
    let figure = |case: usize, nth: usize| median(rounds.map(|round| round[case][nth]));
    println!("| fat-tree:4,2,2 | TCP, Gb/s | ping before any fault, ms |\n|---|---|---|");
    for (case, (name, ..)) in cases.into_iter().enumerate() {
        println!("| {name} | {:.2} | {:.3} |", figure(case, 0), figure(case, 1));
    }
    println!(
        "\n64-byte frames from leaf to leaf: {:.2} Mpps\n",
        median([(); 3].map(|()| short_frames_across_the_tree()))
    );
    figure(3, 0) >= figure(2, 0) / 2.0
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
    let mut is_met = live_tree();
    println!(
        "| network | failure | longest delay of a frame, worst of three rates |\n|---|---|---|"
    );
    for (what, case) in failures {
        let worst = RATES.into_iter().map(|rate| outage(case, rate)).max().unwrap();
        println!("| {} | {what} | {} ms |", case.0, worst.as_millis());
        is_met &= worst <= LONGEST_OUTAGE;
    }

    if std::env::args().any(|word| word == "live") {
        return ExitCode::from(u8::from(!is_met));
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
            "Missed: half of a cut link's rate beside a slow one, {LONGEST_OUTAGE:?}, {MIN_PACKETS_PER_SECOND} packets a second, or {MAX_MEGABYTES} MB."
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
