//! A jobs file: CSV with the columns `job,from,to,ratio`, as a program or a spreadsheet saves it.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use control::plan::Demand;
use control::topology::{SwitchId, Topology};
use csv::StringRecord;
use itertools::Itertools;

use super::file::{quote, read_bytes};
use crate::error::{Result, usage};

const COLUMNS: [&str; 4] = ["job", "from", "to", "ratio"];
const MAX_MEBIBYTES: usize = 64;
/// Titles and notes may come before the header.
const MAX_PREAMBLE_LINES: usize = 50;
const MAX_PAIRS: usize = 1_000_000;
/// So that no sum of them, and no power of one over another, leaves the range of a float.
const MAX_RATIO: f64 = 1e30;

/// The traffic of some jobs, with the ratios of each pair of switches added up.
#[derive(Default)]
pub struct Jobs {
    names: HashSet<String>,
    ratios: BTreeMap<[SwitchId; 2], f64>,
}

/// A file's rows, and the places of [`COLUMNS`] in them.
struct Sheet {
    delimiter: u8,
    places: [usize; 4],
    width: usize,
    /// Each with its line.
    rows: Vec<(u64, StringRecord)>,
}

fn reader(text: &str, delimiter: u8) -> csv::StringRecordsIntoIter<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

fn places(header: &StringRecord) -> Option<[usize; 4]> {
    let place = |column: &str| {
        header
            .iter()
            .position(|name| name.trim_start_matches('#').trim().eq_ignore_ascii_case(column))
    };
    COLUMNS.iter().map(|column| place(column)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Sheet {
    fn parse(text: &str) -> Result<Self> {
        let lines = text.split_inclusive('\n').take(MAX_PREAMBLE_LINES).enumerate();
        let header = lines.cartesian_product(*b",;\t|").find_map(|((index, line), delimiter)| {
            let header = reader(line, delimiter).next()?.ok()?;
            Some((index, delimiter, places(&header)?, header))
        });
        let Some((index, delimiter, places, header)) = header else {
            return Err(usage!(
                "no line of the first {MAX_PREAMBLE_LINES} names the columns {}",
                COLUMNS.join(",")
            ));
        };
        if let Some(name) = header
            .iter()
            .map(str::to_lowercase)
            .filter(|name| COLUMNS.contains(&&**name))
            .duplicates()
            .next()
        {
            return Err(usage!("line {}: two columns are named `{name}`. Remove one", index + 1));
        }
        let body = &text[text.split_inclusive('\n').take(index + 1).map(str::len).sum()..];
        let (mut rows, mut skipped, mut counted) = (Vec::new(), Vec::new(), (0, index as u64 + 2));
        for row in reader(body, delimiter) {
            let row = row.map_err(|error| usage!("{error}"))?;
            // The reader's own count leaves out the empty lines before a row.
            let start = row.position().map_or(0, |position| position.byte() as usize);
            let start = body.len() - body[start..].trim_start_matches('\n').len();
            counted = (start, counted.1 + body[counted.0..start].matches('\n').count() as u64);
            let line = counted.1;
            let is_a_row =
                |text: &str| text.matches(char::from(delimiter)).count() >= COLUMNS.len() - 1;
            if row.iter().any(|field| field.lines().skip(1).any(is_a_row)) {
                return Err(usage!(
                    "line {line}: a quote is not closed, and takes in the rows after it"
                ));
            }
            let is_number =
                |&place: &usize| row.get(place).is_some_and(|text| number(text, '.').is_ok());
            if row[0].starts_with('#') {
                skipped.extend(places[1..3].iter().all(is_number).then_some(line));
            // A file may be several joined end to end.
            } else if !row.iter().all(str::is_empty) && self::places(&row) != Some(places) {
                rows.push((line, row));
            }
        }
        if let Some(first) = skipped.first() {
            tracing::warn!(
                "{} rows begin with `#` and are left out, from line {first} on",
                skipped.len()
            );
        }
        let width = header.len() - header.iter().rev().take_while(|name| name.is_empty()).count();
        Ok(Self { delimiter, places, width, rows })
    }

    /// The one that the ratios show beyond doubt, or else the one that goes with the delimiter.
    fn decimal_mark(&self) -> char {
        let ratios = self.rows.iter().filter_map(|(_, row)| row.get(self.places[3]));
        let shown = ratios
            .filter(|text| !may_be_thousands(text))
            .find_map(|text| text.chars().find(|mark| ".,".contains(*mark)));
        shown.unwrap_or(if self.delimiter == b';' { ',' } else { '.' })
    }
}

/// As 1,234 and 12.500 may.
fn may_be_thousands(text: &str) -> bool {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(['.', ',']).is_some_and(|(high, low)| {
        (1..=3).contains(&high.len())
            && !high.starts_with('0')
            && low.len() == 3
            && is_digits(high)
            && is_digits(low)
    })
}

fn number(text: &str, decimal_mark: char) -> Result<f64> {
    if may_be_thousands(text) && !text.contains(decimal_mark) {
        return Err(usage!(
            "`{text}` could have decimals or thousands. Write it with the decimal mark `{decimal_mark}` only"
        ));
    }
    let (digits, scale) =
        text.strip_suffix('%').map_or((text, 1.0), |digits| (digits.trim(), 100.0));
    let number = digits
        .replace(',', ".")
        .replace('\u{2212}', "-")
        .parse::<f64>()
        .ok()
        .filter(|number| number.is_finite());
    number.map(|number| number / scale).ok_or_else(|| {
        usage!(
            "`{}` is not a number. Write one such as 0.25, with no separator of thousands",
            quote(text)
        )
    })
}

impl Jobs {
    pub fn read(paths: &[PathBuf], topology: &Topology) -> Result<Self> {
        let mut jobs = Self::default();
        paths.iter().unique().try_for_each(|path| jobs.read_file(path, topology))?;
        Ok(jobs)
    }

    fn read_file(&mut self, path: &Path, topology: &Topology) -> Result<()> {
        let in_file = |error: crate::error::Error| error.about(path.display());
        let bytes = read_bytes(path, MAX_MEBIBYTES).map_err(in_file)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let sheet = Sheet::parse(&text).map_err(in_file)?;
        let mark = sheet.decimal_mark();
        sheet.rows.iter().try_for_each(|(line, row)| {
            let field = |column: usize| match row.get(sheet.places[column]).unwrap_or_default() {
                "" => Err(usage!("`{}` is empty", COLUMNS[column])),
                text => number(text, mark).map_err(|error| error.about(COLUMNS[column])),
            };
            let mut add = || match row.iter().skip(sheet.width).all(str::is_empty) {
                true => self.add(row.get(sheet.places[0]).unwrap_or_default(), [field(1)?, field(2)?], field(3)?, topology),
                false => Err(usage!("it has more fields than the header. A decimal comma needs quotes, or semicolons between the fields")),
            };
            add().map_err(|error| error.about(format_args!("{}, line {line}", path.display())))
        })
    }

    /// Traffic within a switch crosses no link, and is left out.
    pub fn add(
        &mut self,
        job: &str,
        pair: [f64; 2],
        ratio: f64,
        topology: &Topology,
    ) -> Result<()> {
        let switch = |number: f64| match topology
            .switches()
            .nth(number as usize)
            .filter(|switch| f64::from(switch.0) == number)
        {
            Some(switch) if topology.endpoints_of(switch).is_empty() => {
                Err(usage!("switch {switch} has no endpoints, so no job runs on it"))
            }
            Some(switch) => Ok(switch),
            None => Err(usage!(
                "there is no switch {number}. The switches are 0 to {}",
                topology.switches().len() - 1
            )),
        };
        let pair = [switch(pair[0])?, switch(pair[1])?];
        if ratio < 0.0 {
            return Err(usage!("the ratio {ratio} is negative. Give 0 or more"));
        } else if ratio != 0.0 && !(1.0 / MAX_RATIO..=MAX_RATIO).contains(&ratio) {
            return Err(usage!("a ratio is 0, or from {:e} to {MAX_RATIO:e}", 1e-30));
        }
        self.names.insert(job.to_lowercase());
        if ratio > 0.0 && pair[0] != pair[1] {
            *self.ratios.entry(pair).or_default() += ratio;
        }
        match self.ratios.len() {
            ..=MAX_PAIRS => Ok(()),
            _ => Err(usage!("there are over {MAX_PAIRS} pairs of switches, which is the limit")),
        }
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// In the order of their pairs.
    pub fn demands(&self) -> Vec<Demand> {
        self.ratios.iter().map(|(&pair, &ratio)| Demand { pair, ratio }).collect()
    }
}
