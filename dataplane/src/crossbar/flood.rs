//! One input's budget for flooded copies.
//!
//! A burst of broadcasts must not be lost, so an output whose budget is spent holds the input.
//! But it would then set the pace for every other output. So one that does not catch up in time
//! is *lagging*: it holds nobody, and loses the copies it has no room for until it does catch up.

use std::time::Duration;

use control::{Instant, PerPort, PortId, PortSet};

use super::{AdapterConfig, BURST};

#[derive(Debug)]
pub(crate) struct FloodBudget {
    /// Where the latest flooded frame went.
    pub audience: PortSet,
    pub patience: Duration,
    pub limit: usize,
    copies: PerPort<usize>,
    /// No room for another burst.
    full: PortSet,
    /// Has been full, and has not had all its copies since.
    behind: PortSet,
    behind_since: PerPort<Instant>,
    lagging: PortSet,
}

impl FloodBudget {
    pub fn new(config: &AdapterConfig) -> Self {
        Self {
            audience: PortSet::EMPTY,
            limit: config.flood_frames(),
            patience: config.flood_patience,
            copies: PerPort::default(),
            full: PortSet::EMPTY,
            behind: PortSet::EMPTY,
            behind_since: PerPort::default(),
            lagging: PortSet::EMPTY,
        }
    }

    /// Charges one copy, if there is room for it.
    pub fn charge(&mut self, output: PortId) -> bool {
        if self.copies[output] >= self.limit {
            return false;
        }
        self.copies[output] += 1;
        if self.copies[output] + BURST > self.limit {
            self.full.insert(output);
        }
        true
    }

    pub fn refund(&mut self, output: PortId, copies: usize) {
        self.copies[output] -= copies;
        if self.copies[output] + BURST <= self.limit {
            self.full.remove(output);
        }
        if self.copies[output] == 0 {
            self.behind.remove(output);
            self.lagging.remove(output);
        }
    }

    #[inline]
    pub fn is_any_full(&self) -> bool {
        !self.full.is_empty()
    }

    /// Whether the input must wait before it takes another burst. It never waits for the `lossy`.
    #[inline]
    pub fn holds_input(&mut self, now: Instant, stalled: PortSet, lossy: PortSet) -> bool {
        for output in self.full - self.lagging - lossy {
            // While every output that moves is behind, none is keeping another waiting.
            if !self.behind.contains(output) || (self.audience - stalled - self.behind).is_empty() {
                self.behind.insert(output);
                self.behind_since[output] = now;
            } else if now.since(self.behind_since[output]) >= self.patience {
                self.lagging.insert(output);
            }
        }
        !(self.full - self.lagging - lossy).is_empty()
    }
}
