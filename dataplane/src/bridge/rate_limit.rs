//! A limit on how often something may happen, which several workers can share.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use control::Instant;

/// The generic cell rate algorithm. It holds the time until which the allowance is spent.
#[derive(Default)]
pub(super) struct RateLimit(AtomicU64);

impl RateLimit {
    /// Allows one event in each `gap` on average. Up to `burst` of that time may be used at once.
    pub fn allows(&self, now: Instant, gap: Duration, burst: Duration) -> bool {
        let spend = |until| {
            let until = Instant::from_nanos(until).max(now);
            (until.since(now) < burst).then(|| (until + gap).as_nanos())
        };
        self.0.fetch_update(Relaxed, Relaxed, spend).is_ok()
    }
}
