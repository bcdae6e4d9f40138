//! How long traffic stops when a cable to another maker's switch fails. Run it with `scripts/bench`.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use testbed::{CABLES, Cable, DualHomed, Exclusive, Neighbour, Process, median};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
const BOND: &str = "[[bond]]\nname = 'uplink'\nports = ['left', 'right']";
const TREE: &str = "[bridge]\nspanning_tree = 'rstp'\nmax_age = '6s'\nforward_delay = '4s'";
const ROUNDS: usize = 5;

/// The longest time without an answer in the output of `ping -D`, in milliseconds.
fn longest_gap(output: &str) -> f64 {
    assert!(!output.contains("DUP"), "a frame came twice");
    let answers = output.lines().filter(|line| line.contains("bytes from"));
    let times: Vec<f64> =
        answers.map(|line| line[1..].split(']').next().unwrap().parse().unwrap()).collect();
    times.windows(2).map(|pair| 1e3 * (pair[1] - pair[0])).fold(0.0, f64::max)
}

/// Breaks `cable` under load, and returns the longest gap of any flow.
fn outage(rig: &DualHomed, cable: usize, fault: Cable) -> f64 {
    rig.wait_for_answers();
    // Linux reports the links that change within one second together.
    sleep(Duration::from_millis(1500 + fastrand::u64(..1000)));
    let pings: Vec<_> =
        rig.pings("-D -n -i 0.01 -s 1400").map(|mut ping| Process::spawn(&mut ping)).collect();
    sleep(Duration::from_millis(300));
    rig.change(cable, Cable::Whole, fault);
    rig.wait_for_answers();
    sleep(Duration::from_millis(300));
    pings.iter().for_each(|ping| ping.signal(libc::SIGINT));
    let stop = |mut ping: Process| {
        ping.wait_for_output("packets transmitted");
        longest_gap(&ping.stdout())
    };
    let gap = pings.into_iter().map(stop).fold(0.0, f64::max);
    rig.change(cable, fault, Cable::Whole);
    gap
}

fn main() -> ExitCode {
    let (_turn, mut is_met) = (Exclusive::acquire(), true);
    let as_root = format!("{TREE}\npriority = 0");
    let bond = [(Cable::Cut, 100.0), (Cable::Silent, 3000.0)];
    println!(
        "| neighbour | cable | longest gap in ms, median (worst) | target |\n|---|---|---|---|"
    );
    for (what, neighbour, head, faults) in [
        ("Open vSwitch, LACP", Neighbour::OvsBond, BOND, &bond[..]),
        ("Linux in a guest, LACP", Neighbour::LinuxBond, BOND, &bond),
        ("Open vSwitch, RSTP", Neighbour::OvsRing, TREE, &[(Cable::Cut, 1000.0)]),
        (
            "The same, with osmosis as the root",
            Neighbour::OvsRing,
            &as_root,
            &[(Cable::Cut, 1000.0)],
        ),
        ("Linux bridges, STP", Neighbour::LinuxRing, TREE, &[(Cable::Cut, f64::INFINITY)]),
    ] {
        if !neighbour.is_possible() {
            return ExitCode::FAILURE;
        }
        let is_bond = head == BOND;
        let rig = DualHomed::start(
            OSMOSIS,
            neighbour,
            head,
            if is_bond { "" } else { "path_cost = 200000" },
        );
        for &(fault, target) in faults {
            let round = |round: usize| {
                // Only the left cable of a ring carries the pings.
                let (view, state, ports) = if is_bond {
                    ("bonds", "active", &CABLES[..])
                } else {
                    ("spanning-tree", "forwarding", &CABLES[..1])
                };
                ports.iter().for_each(|port| {
                    rig.switch.wait_for_row(view, &[("port", port), ("state", state)])
                });
                outage(&rig, round % ports.len(), fault)
            };
            let gaps: Vec<_> = (0..ROUNDS).map(round).collect();
            let worst = gaps.iter().copied().fold(0.0, f64::max);
            is_met &= worst < target;
            println!("| {what} | {fault:?} | {:.0} ({worst:.0}) | {target} |", median(gaps));
        }
        rig.switch.stop();
    }
    ExitCode::from(u8::from(!is_met))
}
