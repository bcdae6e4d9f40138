//! What a polling thread does when a pass finds nothing.

use std::time::Duration;

use control::Instant;

/// Longer than the gaps in steady traffic, and far shorter than the kernel's time slice.
const SPIN: Duration = Duration::from_micros(20);

pub struct Idler {
    spin: Duration,
    last_busy: Instant,
}

impl Idler {
    /// On a shared CPU, the thread that would end the wait cannot run while this one spins.
    pub fn new(shares_cpu: bool) -> Self {
        Self { spin: if shares_cpu { Duration::ZERO } else { SPIN }, last_busy: Instant::default() }
    }

    #[inline]
    pub fn after_pass(&mut self, was_busy: bool, now: Instant) {
        if was_busy {
            self.last_busy = now;
        } else if now.since(self.last_busy) >= self.spin {
            std::thread::yield_now();
        }
    }
}
