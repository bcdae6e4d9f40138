//! A sweep's throughputs and waits, in tables and curves.

use crate::output::plot::{Axis, Plot, Series};
use crate::sim::{Estimate, Measurement};

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn interval(Estimate { mean, margin }: Estimate, digits: usize) -> String {
    margin
        .map_or(format!("{mean:.digits$}"), |margin| format!("{mean:.digits$} ± {margin:.digits$}"))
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

/// A point of the curve of wait against load.
pub fn point(load: f64, measured: &Measurement) -> Option<(f64, Estimate)> {
    Some((load, measured.wait.filter(|_| measured.is_settled)?))
}

pub fn wait_against_load(title: String, series: Vec<Series>) -> Plot {
    let x = ("load (a curve ends where the queues keep growing)", Axis::Share);
    Plot { title, x, y: ("mean wait, slots", Axis::Decades(0.01)), series }
}
