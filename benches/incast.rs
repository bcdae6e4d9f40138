//! Three saturating senders and one slow reader over memif: how busy the reader is kept, and how
//! fairly. Run it with `scripts/bench`.

use std::process::ExitCode;
use std::time::Duration;

use osmosis::traffic::Destination::Station;
use osmosis::traffic::{Load, Pace, fairness};
use testbed::{MemifRig, cpus, median};

const ROUNDS: usize = 5;
const MIN_BUSY: f64 = 0.9;
const MIN_FAIRNESS: f64 = 0.99;

/// Prints a row, and says whether the targets were met.
fn measure(rig: &mut MemifRig, lens: [usize; 3], megabytes_per_second: u64) -> bool {
    let rate = megabytes_per_second * 1_000_000;
    let reader = Load::default().read(0, Pace::BytesPerSecond(rate));
    let load = (1..).zip(lens).fold(reader, |load, (from, len)| load.send(from, [Station(0)], len));
    rig.tester.run(&load, Duration::from_secs(1));
    let rounds = [(); ROUNDS].map(|()| {
        let tally = rig.tester.run(&load, Duration::from_millis(500));
        let shares = tally.shares(1..4, Some(0));
        let capacity = rate as f64 * tally.elapsed.as_secs_f64();
        (shares.iter().sum::<u64>() as f64 / capacity, fairness(&shares))
    });
    let (busy, fair) = (median(rounds.map(|round| round.0)), median(rounds.map(|round| round.1)));
    println!("| {lens:?} | {megabytes_per_second} | {:.1}% | {fair:.4} |", 100.0 * busy);
    busy >= MIN_BUSY && fair >= MIN_FAIRNESS
}

fn main() -> ExitCode {
    let [spare, polling] = cpus();
    let config = format!("workers = [{polling}]\n[arbiter]\ncore = 'inline'");
    let mut rig = MemifRig::start(env!("CARGO_BIN_EXE_osmosis"), &config, &[""; 4]);
    assert!(core_affinity::set_for_current(core_affinity::CoreId { id: spare }));

    println!(
        "| senders' frames, bytes | reader, MB/s | reader busy | fairness |\n|---|---|---|---|"
    );
    let mut is_met = true;
    for lens in [[64, 64, 64], [64, 300, 1500]] {
        for megabytes_per_second in [8, 64, 256] {
            is_met &= measure(&mut rig, lens, megabytes_per_second);
        }
    }
    println!("\n{} frames, none lost", rig.finish_without_loss().sum("rx_frames"));
    if !is_met {
        eprintln!("Missed: a reader {MIN_BUSY} busy, with fairness {MIN_FAIRNESS}.");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
