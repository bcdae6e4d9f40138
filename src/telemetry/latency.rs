//! How long frames spend in the switch.

use std::time::Duration;

use control::Counts;

/// The first bucket ends at 256 ns, and each later one at twice the one before, up to 1.07 s.
const FIRST_BOUND_LOG2: u32 = 8;
const BOUNDS: usize = 23;

/// A histogram that is cheap to fill and to copy.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Latency {
    frames: Counts<{ BOUNDS + 1 }>,
    nanos: u128,
}

impl Latency {
    #[inline]
    pub fn record(&mut self, nanos: u64, frames: u64) {
        let log2 = u64::BITS - nanos.saturating_sub(1).leading_zeros();
        self.frames[(log2.saturating_sub(FIRST_BOUND_LOG2) as usize).min(BOUNDS)] += frames;
        self.nanos += u128::from(nanos) * u128::from(frames);
    }

    /// Each bound, with the number of frames that took no longer.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bound = |bucket: usize| Duration::from_nanos(1 << (FIRST_BOUND_LOG2 as usize + bucket));
        (0..BOUNDS).map(move |bucket| (bound(bucket), self.frames[..=bucket].iter().sum()))
    }

    pub fn frames(&self) -> u64 {
        self.frames.iter().sum()
    }

    pub fn total_seconds(&self) -> f64 {
        self.nanos as f64 / 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        let mut latency = Latency::default();
        [0, 256, 257, 512, 513, u64::MAX].into_iter().for_each(|nanos| latency.record(nanos, 1));
        let buckets: Vec<_> =
            latency.cumulative().map(|(bound, n)| (bound.as_nanos(), n)).collect();
        assert_eq!(buckets[..3], [(256, 2), (512, 4), (1024, 5)]);
        assert_eq!((buckets[BOUNDS - 1], latency.frames()), ((1 << 30, 5), 6));
    }
}
