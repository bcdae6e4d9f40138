//! Keeping to a link's rate, and knowing its round trip.

use std::time::Duration;

use crate::{Cells, Instant};

/// A link that carries cells in frames.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// What may be used of it.
    pub bits_per_second: u64,
    /// The most cells in one frame.
    pub cells_per_frame: u32,
    /// What a frame takes on the wire besides its cells.
    pub frame_overhead: u32,
}

impl Line {
    /// The time that `bytes` take.
    #[inline]
    pub fn time_for_bytes(&self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as u64 * 8_000_000_000).div_ceil(self.bits_per_second))
    }

    /// The time that a train takes, with its frames' overhead.
    #[inline]
    pub fn time_for(&self, cells: Cells) -> Duration {
        let overhead = cells.0.div_ceil(self.cells_per_frame) * self.frame_overhead;
        self.time_for_bytes((cells.bytes() + overhead) as usize)
    }

    /// About as many cells as pass in `time`.
    pub fn cells_in(&self, time: Duration) -> Cells {
        let cells = time.as_nanos() * u128::from(self.bits_per_second) / 8_000_000_000;
        Cells((cells / u128::from(Cells::BYTES)).try_into().unwrap_or(u32::MAX))
    }
}

/// The moment until which a link is spoken for.
#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    free_at: Instant,
    slack: Duration,
}

impl Pacer {
    /// A driver that polls late may catch up on `slack`, and no more.
    pub fn new(slack: Duration) -> Self {
        Self { free_at: Instant::default(), slack }
    }

    /// When the link is next free.
    #[inline]
    pub fn free_at(&self) -> Instant {
        self.free_at
    }

    /// Whether it is free.
    #[inline]
    pub fn is_free(&self, now: Instant) -> bool {
        self.free_at <= now
    }

    /// Takes the link for `time`, and returns the start of that time.
    #[inline]
    pub fn spend(&mut self, now: Instant, time: Duration) -> Instant {
        let start = self.free_at.max(now - self.slack);
        self.free_at = start + time;
        start
    }
}

/// A smoothed round trip and its variation, as in RFC 6298.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundTrip(Option<(u64, u64)>);

impl RoundTrip {
    /// Taken for the round trip until one has been measured.
    const GUESS: Duration = Duration::from_millis(1);
    /// Backing off stops here.
    pub const LONGEST_TIMEOUT: Duration = Duration::from_millis(50);

    /// Takes a measurement. One that spans a pause of either end says little of the path, and
    /// would make the next loss wait for as long, so it counts for only so much.
    #[inline]
    pub fn record(&mut self, sample: Duration) {
        let most = Self::LONGEST_TIMEOUT.max(4 * self.mean().unwrap_or_default());
        let sample = sample.min(most).as_nanos() as u64;
        let (mean, variation) = self.0.unwrap_or((sample, sample / 2));
        self.0 = Some(((7 * mean + sample) / 8, (3 * variation + mean.abs_diff(sample)) / 4));
    }

    /// The mean, if anything has been measured.
    pub fn mean(&self) -> Option<Duration> {
        self.0.map(|(mean, _)| Duration::from_nanos(mean))
    }

    /// How long to wait for an answer that may be held back for `batching`, when `failures`
    /// in a row have not come.
    #[inline]
    pub fn timeout(&self, batching: Duration, failures: u32) -> Duration {
        let measured = self.0.map(|(mean, variation)| Duration::from_nanos(mean + 4 * variation));
        let once = measured.unwrap_or(Self::GUESS) + batching;
        (once * (1 << failures.min(16))).min(Self::LONGEST_TIMEOUT.max(once))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_hardly_lengthens_the_timeout_and_a_long_path_does() {
        let mut round_trip = RoundTrip::default();
        round_trip.record(Duration::from_micros(100));
        round_trip.record(Duration::from_secs(1));
        assert!(round_trip.timeout(Duration::ZERO, 0) < Duration::from_millis(60));
        (0..50).for_each(|_| round_trip.record(Duration::from_secs(1)));
        assert!(round_trip.timeout(Duration::ZERO, 0) > Duration::from_secs(1));
    }
}
