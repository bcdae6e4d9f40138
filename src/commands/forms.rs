//! The four forms of results: a table or JSON, and CSV and SVG files.

use std::path::PathBuf;

use clap::ValueEnum;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::destination::Destination;
use super::print;
use crate::error::{Result, usage};
use crate::output::plot::Plot;
use crate::output::table::csv;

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
        if self.plot.is_some() && curves > Plot::MAX_SERIES {
            let most = Plot::MAX_SERIES;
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
