//! osmosis beside Open vSwitch, testpmd, VPP and the Linux bridge, each on one CPU. Run it with `scripts/compare`.

mod contender;
mod guests;
mod linux;
mod memif;
mod peers;
mod replay;
mod variants;

use std::process::ExitCode;

use testbed::{Exclusive, median};

/// `ROUNDS` asks for another number, as for a quick look.
fn rounds() -> usize {
    std::env::var("ROUNDS").map_or(9, |rounds| rounds.parse().expect("ROUNDS is a number"))
}

/// Measures each contender in turn, round after round, and returns each one's samples.
fn interleave<C: Copy, S>(case: &str, contenders: &[C], measure: impl Fn(C) -> S) -> Vec<Vec<S>> {
    let mut samples: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    let rounds = rounds();
    for round in 1..=rounds {
        eprintln!("{case}: round {round} of {rounds}");
        contenders.iter().zip(&mut samples).for_each(|(&one, own)| own.push(measure(one)));
    }
    samples
}

/// The median, and the range.
fn spread(samples: impl Iterator<Item = f64> + Clone, digits: usize) -> String {
    let (least, most) =
        (samples.clone().fold(f64::MAX, f64::min), samples.clone().fold(0.0, f64::max));
    format!("{:.digits$} ({least:.digits$} to {most:.digits$})", median(samples))
}

/// Runs `work` on a thread that has only the CPU of the load, as do the processes that it starts.
fn on_load_cpu<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let pinned = || {
        assert!(core_affinity::set_for_current(core_affinity::CoreId { id: testbed::cpus()[0] }));
        work()
    };
    std::thread::scope(|scope| scope.spawn(pinned).join().unwrap())
}

/// A ratio of medians, and the least that it should be. Missing an aim is no failure.
struct Target {
    what: String,
    ratio: f64,
    least: f64,
    is_aim: bool,
}

impl Target {
    fn new(what: String, ratio: f64, least: f64) -> Self {
        Self { what, ratio, least, is_aim: false }
    }

    fn aim(self) -> Self {
        Self { is_aim: true, ..self }
    }
}

type Part = fn() -> Vec<Target>;

fn main() -> ExitCode {
    let parts: [(_, Part); 7] = [
        ("replay", replay::rates),
        ("variants", variants::traffic),
        ("threads", variants::threads),
        ("memif", memif::compare),
        ("linux", linux::compare),
        ("ports", linux::many_ports),
        ("guests", guests::compare),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let Some(word) = wanted.iter().find(|word| parts.iter().all(|part| part.0 != *word)) {
        eprintln!(
            "There is no part `{word}`. The parts are {}.",
            parts.map(|part| part.0).join(", ")
        );
        return ExitCode::from(2);
    }
    let _turn = Exclusive::acquire();
    let is_wanted =
        |part: &(&str, _)| wanted.is_empty() || wanted.iter().any(|word| word == part.0);
    let targets: Vec<_> = parts.into_iter().filter(is_wanted).flat_map(|part| part.1()).collect();
    println!("| ratio | measured | target | |\n|---|---|---|---|");
    for Target { what, ratio, least, is_aim } in &targets {
        let verdict = if ratio >= least { "met" } else { "missed" };
        println!(
            "| {what} | {ratio:.3} | {least}{} | {verdict} |",
            if *is_aim { ", an aim" } else { "" }
        );
    }
    ExitCode::from(u8::from(
        !targets.iter().all(|target| target.is_aim || target.ratio >= target.least),
    ))
}
