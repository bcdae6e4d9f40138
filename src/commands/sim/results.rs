//! The four forms of a sweep's results: a table or JSON, and CSV and SVG files.

use std::path::PathBuf;

use clap::ValueEnum;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::commands::destination::Destination;
use crate::commands::print;
use crate::error::{Result, usage};
use crate::sim::{Axis, Estimate, Measurement, Plot, Series};
use crate::table::csv;

#[derive(clap::Args)]
#[command(next_help_heading = "Results")]
pub struct Forms {
    /// Print one JSON object for each run, in place of the table
    #[arg(long)]
    json: bool,
    /// Write the same fields to a CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Draw the curves in an SVG file
    #[arg(long, alias = "svg", value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// Where results go, known to be writable before any time is spent on them.
pub struct Outlets {
    json: bool,
    csv: Option<Destination>,
    plot: Option<Destination>,
}

impl Forms {
    pub fn check(&self, curves: usize) -> Result<Outlets> {
        if self.plot.is_some() && curves > Plot::MOST_SERIES {
            let most = Plot::MOST_SERIES;
            return Err(usage!("{curves} curves are too many for one plot; the limit is {most}"));
        }
        let csv = self.csv.as_deref().map(Destination::check).transpose()?;
        let plot = self.plot.as_deref().map(Destination::check).transpose()?;
        if plot.is_some() && plot == csv {
            return Err(usage!("--csv and --plot name one file. Give each its own"));
        }
        Ok(Outlets { json: self.json, csv, plot })
    }
}

impl Outlets {
    pub fn has(&self, file: &Destination) -> bool {
        self.csv.iter().chain(&self.plot).any(|own| own == file)
    }

    pub fn write(
        self,
        rows: &[Map<String, Value>],
        table: String,
        plot: impl FnOnce() -> String,
    ) -> Result<()> {
        print(if self.json { rows.iter().map(|row| json!(row)).join("\n") } else { table })?;
        self.csv.map_or(Ok(()), |file| file.write(&csv(rows)))?;
        self.plot.map_or(Ok(()), |file| file.write(plot().as_bytes()))
    }
}

/// The fields of a `json!` object.
pub fn row(object: Value) -> Map<String, Value> {
    let Value::Object(fields) = object else { unreachable!("braces make an object") };
    fields
}

pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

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
