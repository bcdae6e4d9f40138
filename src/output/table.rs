//! Results in columns, for a terminal or a spreadsheet.

use std::fmt;

use itertools::Itertools;
use serde_json::{Map, Value};

/// Rows under a heading. Text is set to the left, and figures to the right.
pub struct Table {
    rows: Vec<Vec<String>>,
    is_text: Vec<bool>,
}

/// A value as a person would write it.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Array(values) if values.is_empty() => "none".into(),
        Value::Array(values) => values.iter().map(plain).join(", "),
        _ => value.to_string(),
    }
}

impl Table {
    /// The first column is names, and the others are figures.
    pub fn new(heading: &[&str]) -> Self {
        let is_text = (0..heading.len()).map(|column| column == 0).collect();
        Self { rows: vec![heading.iter().map(ToString::to_string).collect()], is_text }
    }

    /// A column for each of `keys`.
    pub fn of_objects(keys: &[&str], objects: &[Value]) -> Self {
        let is_text =
            keys.iter().map(|&key| !objects.iter().any(|object| object[key].is_number())).collect();
        let mut table = Self { rows: Vec::new(), is_text };
        table.row(keys.iter().map(|key| key.replace('_', " ")));
        objects.iter().for_each(|object| table.row(keys.iter().map(|&key| plain(&object[key]))));
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl fmt::Display>) {
        self.rows.push(cells.into_iter().map(|cell| cell.to_string()).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.is_text.len()).filter_map(widest).collect();
        for row in &self.rows {
            let set = |((cell, width), &is_text)| {
                if is_text { format!("{cell:<0$}", width) } else { format!("{cell:>0$}", width) }
            };
            let cells = row.iter().zip(widths.iter().copied()).zip(&self.is_text);
            writeln!(f, "{}", cells.map(set).join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// A column for each key that any row has.
pub fn csv(rows: &[Map<String, Value>]) -> Vec<u8> {
    let field = |value: &Value| match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{text}")
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let (mut writer, fits) = (csv::Writer::from_writer(Vec::new()), "the rows are alike");
    let keys = rows.iter().flat_map(Map::keys).unique().collect_vec();
    rows.iter().take(1).for_each(|_| writer.write_record(&keys).expect(fits));
    for row in rows {
        let fields = keys.iter().map(|&key| row.get(key).map(field).unwrap_or_default());
        writer.write_record(fields).expect(fits);
    }
    writer.into_inner().expect("memory takes any text")
}
