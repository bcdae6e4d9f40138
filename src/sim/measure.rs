//! Throughput and wait, with confidence intervals by the method of batch means.
//!
//! The first half of a run lets the queues settle. The second is cut into batches, each long
//! enough that their means are nearly independent.

use control::Slots;
use hdrhistogram::Histogram;

const BATCHES: usize = 10;
/// Student's t for 95%, by degrees of freedom from 1.
const STUDENT: [f64; BATCHES - 1] =
    [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];
/// A backlog that ends this many times its start, and falls from one batch to the next at most
/// once on the way, is growing.
const GROWTH: f64 = 1.2;
/// So is one that keeps this share of the arrivals, beyond what chance explains.
const SHORTFALL: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// Half the width of the 95% confidence interval, if there were batches enough.
    pub margin: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct Measurement {
    /// Cells that arrived and cells that left, as fractions of the line rate.
    pub offered: f64,
    pub throughput: Estimate,
    /// In slots. `None` if no cell left.
    pub wait: Option<Estimate>,
    pub p99_wait: Option<Slots>,
    pub max_wait: Option<Slots>,
    /// If not, the queues were still growing, and the wait depends on the length of the run.
    pub is_settled: bool,
}

#[derive(Clone, Copy, Default)]
struct Batch {
    slots: u64,
    arrived: u64,
    left: u64,
    waited: u64,
    backlog: u64,
}

pub struct Meter {
    run: Slots,
    /// The first is the warm-up.
    batches: Vec<Batch>,
    current: Batch,
    ends_at: Slots,
    waits: Histogram<u64>,
}

impl Meter {
    /// `run` is at least twice the batches.
    pub fn new(run: Slots) -> Self {
        let waits = Histogram::new_with_max(run.0, 3).expect("the bounds are valid");
        let (batches, current) = Default::default();
        Self { run, batches, current, ends_at: Slots(run.0 / 2), waits }
    }

    #[inline]
    pub fn record_departure(&mut self, wait: Slots) {
        self.current.left += 1;
        self.current.waited += wait.0;
        // The warm-up is not counted.
        if !self.batches.is_empty() {
            self.waits.saturating_record(wait.0);
        }
    }

    #[inline]
    pub fn end_slot(&mut self, now: Slots, arrived: u64, backlog: u64) {
        self.current.slots += 1;
        self.current.arrived += arrived;
        self.current.backlog += backlog;
        if now + Slots(1) == self.ends_at {
            self.batches.push(std::mem::take(&mut self.current));
            let halves = (BATCHES + self.batches.len()) as u64;
            self.ends_at = Slots(self.run.0 * halves / (2 * BATCHES as u64));
        }
    }

    /// `line_rate` is the cells that all outputs together can send in a slot.
    pub fn finish(self, line_rate: u64) -> Measurement {
        let batches = &self.batches[1..];
        let ratio = |terms: fn(&Batch, u64) -> (u64, u64)| {
            estimate(batches.iter().map(|batch| terms(batch, batch.slots * line_rate)))
        };
        let whole = "every batch has a slot";
        let backlogs: Vec<_> =
            batches.iter().map(|batch| batch.backlog as f64 / batch.slots as f64).collect();
        let falls = backlogs.windows(2).filter(|pair| pair[1] <= pair[0]).count();
        let total = |count: fn(&Batch) -> u64| batches.iter().map(count).sum::<u64>() as f64;
        let (arrived, left) = (total(|batch| batch.arrived), total(|batch| batch.left));
        let keeps_up = arrived - left <= SHORTFALL * arrived + 3.0 * arrived.sqrt();
        Measurement {
            offered: ratio(|batch, capacity| (batch.arrived, capacity)).expect(whole).mean,
            throughput: ratio(|batch, capacity| (batch.left, capacity)).expect(whole),
            wait: ratio(|batch, _| (batch.waited, batch.left)),
            p99_wait: (!self.waits.is_empty()).then(|| Slots(self.waits.value_at_quantile(0.99))),
            max_wait: (!self.waits.is_empty()).then(|| Slots(self.waits.max())),
            is_settled: keeps_up && (falls > 1 || backlogs[BATCHES - 1] <= GROWTH * backlogs[0]),
        }
    }
}

/// The ratio of two sums, from each batch's numerator and denominator.
fn estimate(batches: impl Iterator<Item = (u64, u64)>) -> Option<Estimate> {
    let terms: Vec<_> =
        batches.filter(|terms| terms.1 > 0).map(|(a, b)| (a as f64, b as f64)).collect();
    let (above, below) = terms.iter().copied().reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    let (mean, count) = (above / below, terms.len() as f64);
    let squares: f64 = terms.iter().map(|(above, below)| (above / below - mean).powi(2)).sum();
    let factor = terms.len().checked_sub(2).map(|index| STUDENT[index]);
    let margin = factor.map(|factor| factor * (squares / (count - 1.0) / count).sqrt());
    Some(Estimate { mean, margin })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_second_half_counts_and_the_interval_is_students() {
        let mut meter = Meter::new(Slots(20));
        for now in 0..20 {
            meter.record_departure(Slots(if now < 10 { 19 } else { now - 10 }));
            meter.end_slot(Slots(now), 2, now);
        }
        let Measurement { offered, throughput, wait, p99_wait, is_settled, .. } = meter.finish(4);
        assert_eq!((offered, throughput.mean, throughput.margin), (0.5, 0.25, Some(0.0)));
        // The standard error of 0 to 9 is 0.9574.
        assert!((wait.unwrap().margin.unwrap() - 2.262 * 0.9574).abs() < 0.001);
        assert_eq!((wait.unwrap().mean, p99_wait, is_settled), (4.5, Some(Slots(9)), false));
    }
}
