//! What a tester has counted.

use std::time::Duration;

use hdrhistogram::Histogram;

/// Counts over some stretch of time. Matrices are indexed by sender, then by reader.
#[derive(Clone, Debug)]
pub struct Tally {
    /// Frames that readers should get. A broadcast counts once for each.
    pub sent: u64,
    /// By station, the frames that it made.
    pub(crate) made: Vec<u64>,
    /// Frames that their port did not take when they were first offered.
    pub(crate) held: u64,
    /// Frames that reached their reader intact.
    pub frames: Vec<Vec<u64>>,
    /// Their bytes.
    pub bytes: Vec<Vec<u64>>,
    /// Frames that came after a later one of their flow, or twice.
    pub reordered: u64,
    /// Frames that no station sent.
    pub corrupt: u64,
    /// Frames that reached a station that they were not for.
    pub strays: u64,
    /// How long the stations were sending.
    pub elapsed: Duration,
    pub(super) latency: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(stations: usize) -> Self {
        let matrix = vec![vec![0; stations]; stations];
        let minute = Duration::from_secs(60).as_nanos() as u64;
        Self {
            sent: 0,
            made: vec![0; stations],
            held: 0,
            frames: matrix.clone(),
            bytes: matrix,
            reordered: 0,
            corrupt: 0,
            strays: 0,
            elapsed: Duration::ZERO,
            latency: Histogram::new_with_max(minute, 2).expect("the bounds are valid"),
        }
    }

    #[inline]
    pub(super) fn time(&mut self, latency: Duration, frames: u64) {
        if frames > 0 {
            self.latency.saturating_record_n(latency.as_nanos() as u64, frames);
        }
    }

    pub(crate) fn is_timed(&self) -> bool {
        !self.latency.is_empty()
    }

    /// Frames that reached their reader intact, in all.
    pub fn delivered(&self) -> u64 {
        self.frames.iter().flatten().sum()
    }

    /// Millions of frames delivered each second.
    pub fn mpps(&self) -> f64 {
        self.delivered() as f64 / self.elapsed.as_secs_f64() / 1e6
    }

    /// The time from sender to reader that this fraction of frames stayed within.
    pub fn latency(&self, quantile: f64) -> Duration {
        Duration::from_nanos(self.latency.value_at_quantile(quantile))
    }

    /// The bytes that each sender got through to `reader`, or to anyone.
    pub fn shares(
        &self,
        senders: impl IntoIterator<Item = usize>,
        reader: Option<usize>,
    ) -> Vec<u64> {
        let share = |row: &Vec<u64>| reader.map_or_else(|| row.iter().sum(), |reader| row[reader]);
        senders.into_iter().map(|sender| share(&self.bytes[sender])).collect()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, later: Self) {
        for (mine, theirs) in [(&mut self.frames, later.frames), (&mut self.bytes, later.bytes)] {
            mine.iter_mut()
                .flatten()
                .zip(theirs.concat())
                .for_each(|(mine, theirs)| *mine += theirs);
        }
        self.made.iter_mut().zip(later.made).for_each(|(mine, theirs)| *mine += theirs);
        self.sent += later.sent;
        self.held += later.held;
        self.reordered += later.reordered;
        self.corrupt += later.corrupt;
        self.strays += later.strays;
        self.elapsed += later.elapsed;
        self.latency += later.latency;
    }
}

/// Jain's index: 1 if all shares are equal, and 1/n if one of n has everything.
pub fn fairness(shares: &[u64]) -> f64 {
    let (sum, squares) =
        shares.iter().map(|&share| share as f64).fold((0.0, 0.0), |(s, q), x| (s + x, q + x * x));
    sum * sum / (shares.len() as f64 * squares)
}

#[cfg(test)]
mod tests {
    #[test]
    fn fairness_runs_from_a_monopoly_to_equal_shares() {
        assert_eq!(
            [[9, 0, 0, 0], [1, 1, 0, 0], [5; 4]].map(|shares| super::fairness(&shares)),
            [0.25, 0.5, 1.0]
        );
    }
}
