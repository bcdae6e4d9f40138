//! osmosis beside itself on replayed frames: with other traffic, other threads, or another build.
//!
//! These differ by less than a shared machine's speed does from one second to the next. So all run
//! at once, and take short turns while the others are stopped.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use testbed::{Mix, Replay, Switch, median, rate, tempdir};

use crate::contender::{OSMOSIS, Threads, placement};
use crate::replay::{FEW, MANY, WIDE};
use crate::{Target, spread};

/// Each start gives a switch another key for its table, and other pages.
const STARTS: usize = 5;
const TURNS: usize = 9;
const SETTLING: Duration = Duration::from_millis(20);
const TURN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Variant<'a> {
    binary: &'a str,
    case: Replay,
    threads: Threads,
    speculation: bool,
}

const PLAIN: Variant =
    Variant { binary: OSMOSIS, case: MANY, threads: Threads::Inline, speculation: true };

/// Prints a row for each of `others`, and returns the median of its ratios to `base` in the same turn.
fn ratios<const N: usize>(base: Variant, others: [(&str, Variant); N]) -> [f64; N] {
    let mut turns: Vec<Vec<f64>> = Vec::new();
    for _ in 0..STARTS {
        let start = |Variant { binary, case, threads, speculation }| {
            let directory = tempdir().unwrap();
            let table =
                |(port, device)| format!("[[port]]\ndevice = '{device}'\n{}\n", case.keys(port));
            let ports: String =
                case.devices(directory.path()).into_iter().enumerate().map(table).collect();
            let switch = Switch::start(
                Command::new(binary),
                &(placement(threads, speculation)
                    + &ports
                    + if case.mix == Mix::Bonded { Replay::BOND } else { "" }),
                &[],
            );
            sleep(TURN);
            switch.process.signal(libc::SIGSTOP);
            switch
        };
        let switches: Vec<_> =
            std::iter::once(base).chain(others.map(|other| other.1)).map(start).collect();
        let turn = |switch: &Switch| {
            switch.process.signal(libc::SIGCONT);
            sleep(SETTLING);
            let mpps = rate(TURN, || switch.metrics().sum("tx_frames_total", &[])) / 1e6;
            switch.process.signal(libc::SIGSTOP);
            mpps
        };
        turns.extend((0..TURNS).map(|_| switches.iter().map(turn).collect()));
        for switch in switches {
            switch.process.signal(libc::SIGCONT);
            // A member's frames are dropped until its partner has been heard.
            assert!(switch.show("ports").iter().all(|port| port["state"] != "discarding"));
            assert!(
                switch
                    .stop()
                    .drops()
                    .iter()
                    .all(|(_, reason, _)| ["discarding", "port_down"].contains(reason))
            );
        }
    }
    println!("| {} | {} | |", base.case, spread(turns.iter().map(|turn| turn[0]), 1));
    std::array::from_fn(|nth| {
        let (rates, ratios) = (
            turns.iter().map(|turn| turn[nth + 1]),
            turns.iter().map(|turn| turn[nth + 1] / turn[0]),
        );
        println!("| {} | {} | {} |", others[nth].0, spread(rates, 1), spread(ratios.clone(), 2));
        median(ratios)
    })
}

fn heading() {
    println!("| osmosis | Mpps | to the first |\n|---|---|---|");
}

/// Tags, both versions of IP, a bond, no speculation, and the build that `BASELINE` names, if it names one.
pub fn traffic() -> Vec<Target> {
    heading();
    let mixed = |mix| Variant { case: Replay { mix, ..MANY }, ..PLAIN };
    let others = [
        ("access to trunk and back", mixed(Mix::AccessAndTrunks)),
        ("IPv4 and IPv6 mixed", mixed(Mix::BothVersions)),
        ("two of the ports in a bond", mixed(Mix::Bonded)),
        ("speculation off", Variant { speculation: false, ..PLAIN }),
    ];
    let target =
        |((what, _), (ratio, least))| Target::new(format!("{what}, to plain replay"), ratio, least);
    let mut targets: Vec<_> = others
        .into_iter()
        .zip(ratios(PLAIN, others).into_iter().zip([0.8, 0.8, 0.85, 0.85]))
        .map(target)
        .collect();
    for (binary, case) in std::env::var("BASELINE")
        .iter()
        .flat_map(|binary| [FEW, MANY, WIDE].map(|case| (binary, case)))
    {
        let [ratio] =
            ratios(Variant { binary, case, ..PLAIN }, [("this build", Variant { case, ..PLAIN })]);
        targets.push(Target::new(format!("{case}, ours to the baseline"), ratio, 1.0));
    }
    println!();
    targets
}

/// What a second CPU gives: as the arbiter's, or as another worker's.
pub fn threads() -> Vec<Target> {
    heading();
    let on = |threads, base| Variant { threads, ..base };
    let (granted, pairs) = (
        Variant { speculation: false, ..PLAIN },
        Variant { case: Replay { mix: Mix::Pairs, ..MANY }, ..PLAIN },
    );
    let [workers, arbiter] = ratios(
        PLAIN,
        [
            ("two workers", on(Threads::TwoWorkers, PLAIN)),
            ("the arbiter on its own core", on(Threads::OwnArbiter, PLAIN)),
        ],
    );
    let [granting] = ratios(
        granted,
        [(
            "the arbiter on its own core, both without speculation",
            on(Threads::OwnArbiter, granted),
        )],
    );
    let [disjoint] = ratios(pairs, [("two workers", on(Threads::TwoWorkers, pairs))]);
    println!();
    vec![
        Target::new("two workers to one, all to all".into(), workers, 1.5),
        Target::new("two workers to one, in disjoint pairs".into(), disjoint, 1.9),
        Target::new("the arbiter on its own core to inline, with speculation".into(), arbiter, 1.0)
            .aim(),
        Target::new("the arbiter on its own core to inline, without".into(), granting, 1.0).aim(),
    ]
}
