//! Running many scenarios at once, and writing down what came of them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use itertools::Itertools;
use rayon::prelude::*;

use crate::commands::progress_bar;
use crate::error::{self, usage};

pub const MAX_RUNS: usize = 10_000;
pub const LISTS_HELP: &str = "A flag that shows `,...` takes a list, and every combination is run.";

/// One load, or `FIRST:LAST:STEP`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loads(pub Vec<f64>);

impl FromStr for Loads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let load = |text| number_in(1e-6..=1.0, text);
        let expected = "expected a load from 0.000001 to 1, or a rising range such as 0.1:0.9:0.1";
        let (first, last, step) = match text.split(':').map(load).collect_vec()[..] {
            [Some(load)] => return Ok(Self(vec![load])),
            [Some(first), Some(last), Some(step)] if first <= last => (first, last, step),
            _ => return Err(expected.into()),
        };
        // Steps such as 0.1 are not exact in binary.
        let tidy = |number: f64| (number * 1e9).round() / 1e9;
        let steps = tidy((last - first) / step) as usize;
        if steps >= MAX_RUNS {
            return Err(format!("that is more than the limit of {MAX_RUNS} loads"));
        }
        Ok(Self((0..=steps).map(|index| tidy(first + index as f64 * step)).collect()))
    }
}

/// The numbers in rising order, each once.
pub fn rising<'a>(numbers: impl IntoIterator<Item = &'a f64>) -> Vec<f64> {
    numbers.into_iter().copied().sorted_by(f64::total_cmp).dedup().collect()
}

/// Collects the runs of a sweep, unless there are too many.
pub fn within_limit<T>(runs: impl Iterator<Item = T>) -> error::Result<Vec<T>> {
    let runs = Some(runs.take(MAX_RUNS + 1).collect_vec()).filter(|runs| runs.len() <= MAX_RUNS);
    runs.ok_or_else(|| usage!("the sweep is over the limit of {MAX_RUNS} runs. Give fewer values"))
}

pub fn number_in(range: RangeInclusive<f64>, text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number| range.contains(number))
}

pub fn fraction(text: &str) -> Result<f64, &'static str> {
    number_in(0.0..=1.0, text).ok_or("expected a number from 0 to 1")
}

pub fn seed(text: &str) -> Result<u64, String> {
    text.parse().map_err(|_| format!("expected a whole number from 0 to {}", u64::MAX))
}

/// Runs all `scenarios` on all CPUs, but `at_once` at most. Each reports its progress in units that add up to `work`.
pub fn run_all<'a, S: Sync, O: Send>(
    scenarios: &'a [S],
    work: u64,
    at_once: usize,
    run: impl Fn(&'a S, &dyn Fn(u64)) -> O + Sync,
) -> Vec<O> {
    let bar = progress_bar(work);
    let one = |scenario| run(scenario, &|done| bar.inc(done));
    let together = |some: &'a [S]| some.par_iter().with_max_len(1).map(one).collect::<Vec<_>>();
    let size = if at_once < rayon::current_num_threads() { at_once } else { usize::MAX };
    let outcomes = scenarios.chunks(size.max(1)).flat_map(together).collect();
    bar.finish_and_clear();
    outcomes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_of_loads_has_both_its_ends() {
        assert_eq!("0.1:0.3:0.1".parse(), Ok(Loads(vec![0.1, 0.2, 0.3])));
        assert_eq!("0.7:1:0.2".parse(), Ok(Loads(vec![0.7, 0.9])));
        for wrong in
            ["0", "1.1", "nan", "0.5:0.4:0.1", "0.1:0.9", "0.1:0.9:0", "0.1:0.9:0.00001", ""]
        {
            assert!(wrong.parse::<Loads>().is_err(), "{wrong}");
        }
    }
}
