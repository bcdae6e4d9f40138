//! Three nodes on a Linux bridge, sharing two CPUs.

use std::time::{Duration, Instant};

use osmosis::traffic::{Load, Pace, fairness};
use testbed::{Edge, Fabric, wait_for};

use crate::{OSMOSIS, ROUNDS, row};

const MEGABITS: u32 = 100;

/// The shares that the link dropped and was busy, and the senders' fairness.
fn overload(start: fn(Fabric) -> Fabric) -> [f64; 3] {
    let head = format!("[fabric]\nlink_rate = '{MEGABITS}Mb/s'");
    let fabric = Fabric::build(OSMOSIS, &head, Edge::Memif, &[0, 1, 1, 2]);
    fabric.limit(MEGABITS);
    let (fabric, load) = (start(fabric), Load::incast(4, 1500, Pace::Unlimited));
    let mut tester = fabric.tester();
    tester.run(&load, Duration::from_secs(1));
    let (before, start) = (fabric.shallow_link(), Instant::now());
    let tally = tester.run(&load, Duration::from_secs(5));
    let (link, capacity) =
        (fabric.shallow_link(), f64::from(MEGABITS) * 1e6 / 8.0 * start.elapsed().as_secs_f64());
    [
        link.dropped,
        (link.bytes - before.bytes) as f64 / capacity,
        fairness(&tally.shares(1..4, Some(0))),
    ]
}

pub fn shallow_link() -> bool {
    let [fabric, bare] = [overload(|fabric| fabric.started(1)), overload(Fabric::started_bare)];
    let words = |[dropped, busy, fair]: [f64; 3]| {
        format!("{:.2}% dropped, {:.0}% busy, fairness {fair:.3}", 100.0 * dropped, 100.0 * busy)
    };
    let is_met = fabric[0] < 0.001 && fabric[1] > 0.85;
    row("Three senders into a shallow link", words(fabric), "0.1%, 85%", is_met);
    row("The same through the bare bridge", words(bare), "", true);
    is_met
}

/// The time until a ping that is too long to go without a grant is answered.
fn until_answered(fabric: &Fabric, from: usize, to: usize) -> Duration {
    let (start, address) = (Instant::now(), format!("10.0.0.{}", to + 1));
    let mut ping = fabric.hosts[from].command("ping");
    ping.args(["-c1", "-W0.05", "-s8000", &address]);
    wait_for("an answer", || ping.output().unwrap().status.success().then(|| start.elapsed()))
}

pub fn failover() -> bool {
    let mut fabric = Fabric::build(OSMOSIS, "", Edge::Hosts, &[0, 1, 2]).started(1);
    let mut longest = [Duration::ZERO; 3];
    for victim in (0..3).cycle().take(3 * ROUNDS) {
        let [next, other] = [1, 2].map(|step| (victim + step) % 3);
        until_answered(&fabric, next, other);
        let start = Instant::now();
        fabric.kill(victim);
        until_answered(&fabric, next, other);
        longest[victim] = longest[victim].max(start.elapsed());
        fabric.start(victim, 1);
        until_answered(&fabric, victim, other);
        fabric.wait_for_sessions();
    }
    let [arbiter, others] = [longest[0], longest[1].max(longest[2])].map(|time| time.as_millis());
    let measured = format!("{arbiter} ms for the arbiter's node, {others} ms for another");
    row(
        "From `kill -9` until the rest forward, at worst",
        measured,
        "1 s",
        arbiter.max(others) < 1000,
    )
}
