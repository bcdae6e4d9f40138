//! Changing traffic for an hour, or for the duration given. No frame may be lost, the ledger must
//! balance, and memory must stay flat.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use osmosis::traffic::{Destination, Load, Pace};
use testbed::{MemifRig, cpus};

const PORTS: usize = 6;
const REPORTS: u32 = 12;
const MAX_GROWTH_MEGABYTES: u64 = 2;

/// Any stations send any size to any others or to all, and one may read slowly.
fn load(rng: &mut fastrand::Rng) -> Load {
    let slow = rng.bool().then(|| rng.usize(..PORTS));
    let load = slow.into_iter().fold(Load::default(), |load, reader| {
        load.read(reader, Pace::BytesPerSecond(rng.u64(20_000_000..500_000_000)))
    });
    let senders = rng.usize(..=PORTS);
    rng.choose_multiple(0..PORTS, senders).into_iter().fold(load, |load, sender| {
        let others = (0..PORTS).filter(|&other| other != sender).map(Destination::Station);
        let count = rng.usize(1..PORTS);
        let mut destinations = rng.choose_multiple(others, count);
        // A reader that falls behind the others with flooded frames is meant to lose them.
        destinations.extend((slow.is_none() && rng.u8(..4) == 0).then_some(Destination::Broadcast));
        let len = if rng.bool() { 60 } else { rng.usize(60..=1514) };
        load.send(sender, destinations, len)
    })
}

fn main() -> ExitCode {
    let length = std::env::args().skip(1).find(|word| word != "--bench");
    let length = humantime::parse_duration(length.as_deref().unwrap_or("1h")).expect("a duration");
    // The tester is also a reader, so a pause of its own must not count as a stall.
    let config = format!(
        "workers = [{}]\nstall_timeout = '20s'\nflood_patience = '20s'\narbiter.core = 'inline'",
        cpus()[1]
    );
    let mut rig = MemifRig::start(env!("CARGO_BIN_EXE_osmosis"), &config, &[""; PORTS]);
    let (mut rng, start, mut loads, mut memory) =
        (fastrand::Rng::with_seed(1), Instant::now(), 0, Vec::new());
    println!("| minutes | loads | frames sent | MB | open files |\n|---|---|---|---|---|");
    for report in 1..=REPORTS {
        while start.elapsed() < length * report / REPORTS {
            let end = Instant::now() + Duration::from_millis(rng.u64(..1500));
            rig.run_until(&load(&mut rng), |_, _| Instant::now() >= end);
            assert_eq!(rig.switch.metrics().sum("dropped_frames_total", &[]), 0);
            loads += 1;
        }
        let (process, sent) =
            (&rig.switch.process, rig.switch.metrics().sum("tx_frames_total", &[]));
        memory.push(process.megabytes());
        let minutes = start.elapsed().as_secs_f64() / 60.0;
        println!(
            "| {minutes:.0} | {loads} | {sent} | {} | {} |",
            process.megabytes(),
            process.descriptors()
        );
    }
    let totals = rig.finish_without_loss();
    let [received, copies, sent] =
        ["rx_frames", "flood_copies", "tx_frames"].map(|name| totals.sum(name));
    println!(
        "\n{received} frames received + {copies} flooded copies = {sent} sent. Every buffer is back."
    );
    if memory[memory.len() - 1] > memory[0] + MAX_GROWTH_MEGABYTES {
        eprintln!("Missed: memory grew by more than {MAX_GROWTH_MEGABYTES} MB.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
