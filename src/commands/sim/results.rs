//! A sweep's throughputs and waits, in tables and curves.

use itertools::Itertools;

use crate::output::plot::{Axis, Plot, Series};
use crate::sim::{Estimate, Measurement};

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Of the words that `describe` has for `variant`, those that `all` share or those that they do not.
pub fn words<V, const N: usize>(
    variant: &V,
    all: &[V],
    describe: fn(&V) -> [Option<String>; N],
    are_shared: bool,
) -> Vec<String> {
    let is_shared =
        |place: usize| all.iter().map(|other| describe(other)[place].take()).all_equal();
    let chosen = (0..N).filter(|&place| is_shared(place) == are_shared);
    chosen.filter_map(|place| describe(variant)[place].take()).collect()
}

fn interval(Estimate { mean, margin }: Estimate, digits: usize) -> String {
    let margin = margin.map(|margin| format!(" ± {margin:.digits$}")).unwrap_or_default();
    format!("{mean:.digits$}{margin}")
}

/// A wait, unless it would depend on the length of the run.
pub fn if_settled(measured: &Measurement, text: Option<String>) -> String {
    if measured.is_settled { text.unwrap_or_else(|| "no cells".into()) } else { "growing".into() }
}

/// The throughput, the mean wait and its 99th percentile.
pub fn columns(measured: &Measurement) -> [String; 3] {
    [
        interval(measured.throughput, 4),
        if_settled(measured, measured.wait.map(|wait| interval(wait, 2))),
        if_settled(measured, measured.p99_wait.map(|wait| wait.0.to_string())),
    ]
}

/// A curve of wait against load, from each run's load and measurement.
pub fn curve<'a>(name: String, runs: impl Iterator<Item = (f64, &'a Measurement)>) -> Series {
    let settled = runs.filter(|(_, measured)| measured.is_settled);
    Series { name, points: settled.filter_map(|(load, run)| Some((load, run.wait?))).collect() }
}

pub fn wait_against_load(title: String, series: Vec<Series>) -> Plot {
    let x = ("load (a curve ends where the queues keep growing)", Axis::Share);
    Plot { title, x, y: ("mean wait, slots", Axis::Decades(0.01)), series }
}
