//! How much an egress queue may hold. It follows the reader's rate, as Linux's byte queue limits do.
//!
//! Frames in an egress queue can no longer be scheduled, so a newcomer waits behind all of them.
//! The queue keeps room from the arbiter until what is left drains in about a millisecond.

use std::time::Duration;

use control::{Cells, Instant};

use super::AdapterConfig;

const DRAIN_TIME: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(crate) struct Window {
    size: Cells,
    /// One train, without which the arbiter could grant nothing.
    min: Cells,
    max: Cells,
    /// Room that is free and that the arbiter has not been told of.
    withheld: Cells,
    /// Since the last measurement: the cells that left, and for how long the reader refused more.
    drained: Cells,
    refused_for: Duration,
    refused_at: Option<Instant>,
}

impl Window {
    pub fn new(config: &AdapterConfig) -> Self {
        let (max, min) = (config.egress_cells, config.slot_cells.min(config.egress_cells));
        let (withheld, drained, refused_for, refused_at) = Default::default();
        Self { size: max, min, max, withheld, drained, refused_for, refused_at }
    }

    /// Forgets the reader. The room comes back with the next train.
    pub fn reset(&mut self) {
        (self.size, self.drained) = (self.max, Cells::ZERO);
        (self.refused_for, self.refused_at) = (Duration::ZERO, None);
    }

    #[inline]
    pub fn size(&self) -> Cells {
        self.size
    }

    /// Call it after each offer to the reader.
    #[inline]
    pub fn note_offer(&mut self, now: Instant, is_any_left: bool) {
        if let Some(then) = std::mem::replace(&mut self.refused_at, is_any_left.then_some(now)) {
            self.refused_for += now.since(then);
        }
    }

    /// Takes the cells that have `drained`, of which the arbiter had granted those `freed`.
    /// Returns the room that it is to get back now.
    #[inline]
    pub fn settle(&mut self, drained: Cells, freed: Cells) -> Cells {
        self.drained += drained;
        if self.drained >= self.max || self.refused_for >= DRAIN_TIME {
            self.measure();
        }
        let free = self.withheld + freed;
        self.withheld = free.min(self.max - self.size);
        free - self.withheld
    }

    fn measure(&mut self) {
        let (cells, time) =
            (std::mem::take(&mut self.drained), std::mem::take(&mut self.refused_for));
        let size =
            u64::from(cells.0) * DRAIN_TIME.as_nanos() as u64 / (time.as_nanos() as u64).max(1);
        self.size = Cells(size.clamp(self.min.0.into(), self.max.0.into()) as u32);
    }
}
