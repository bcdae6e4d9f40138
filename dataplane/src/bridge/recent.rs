//! The ways that one port's frames have taken in this pass. Most bursts are of a few flows, and
//! this spares all but the first of each the table. Nothing is kept long enough to go stale.

use control::{Instant, Lane, PortId};

use crate::ethernet::{HEADER, TAG};

const PLACES: usize = 16;

/// Where a frame goes that needs nothing learnt or rewritten.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Way {
    pub output: PortId,
    pub lane: Lane,
    /// The longest that both ports take.
    pub max_frame: u16,
}

/// A frame's addresses, and its tag if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Key(u128);

impl Key {
    #[inline(always)]
    pub fn of(frame: &[u8]) -> Option<Self> {
        let start = frame.first_chunk::<{ HEADER + TAG }>()?;
        Some(Self(u128::from_le_bytes(*start.first_chunk()?)))
    }

    #[inline(always)]
    fn place(self) -> usize {
        ((self.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACES.ilog2()))
            as usize
    }
}

#[derive(Debug, Default)]
pub(super) struct Recent {
    pass: (Instant, PortId),
    /// A bit for each place that is filled.
    filled: u32,
    places: [(Key, Way); PLACES],
}

impl Recent {
    #[inline(always)]
    pub fn get(&mut self, now: Instant, input: PortId, key: Key) -> Option<Way> {
        if self.pass != (now, input) {
            (self.pass, self.filled) = ((now, input), 0);
        }
        let (known, way) = self.places[key.place()];
        (known == key && self.filled >> key.place() & 1 == 1).then_some(way)
    }

    /// Call it after [`get`](Self::get) has found nothing.
    #[inline(always)]
    pub fn put(&mut self, key: Key, way: Way) {
        self.places[key.place()] = (key, way);
        self.filled |= 1 << key.place();
    }

    /// A station may have moved.
    pub fn clear(&mut self) {
        self.filled = 0;
    }
}
