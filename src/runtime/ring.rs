//! Messages from one core to another, published in batches.

use std::collections::VecDeque;

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

/// Each publication moves a cache line to the other core, so messages share one.
const BATCH: usize = 256;
/// A longer ring would not stay in the cache.
const MAX_SLOTS: usize = 8192;

/// `capacity` is the most messages that the protocol can have on their way. Those that find the
/// ring full wait with their sender, in memory that is not touched until then.
pub fn ring<T>(capacity: usize) -> (Outbox<T>, Inbox<T>) {
    let (producer, consumer) = HeapRb::new(capacity.min(MAX_SLOTS)).split();
    (Outbox { unsent: VecDeque::with_capacity(capacity), producer }, Inbox(consumer))
}

pub struct Outbox<T> {
    unsent: VecDeque<T>,
    producer: HeapProd<T>,
}

impl<T> Outbox<T> {
    /// The message is on its way after a [`flush`](Self::flush) that leaves it [empty](Self::is_empty).
    #[inline]
    pub fn send(&mut self, message: T) {
        self.unsent.push_back(message);
        if self.unsent.len().is_multiple_of(BATCH) {
            self.flush();
        }
    }

    #[inline]
    pub fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let count =
                ringbuf::traits::Observer::vacant_len(&self.producer).min(self.unsent.len());
            self.producer.push_iter(self.unsent.drain(..count));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unsent.is_empty()
    }
}

pub struct Inbox<T>(HeapCons<T>);

impl<T> Inbox<T> {
    /// Hands over the messages that have arrived, and says whether there were any.
    #[inline]
    pub fn receive(&mut self, handle: impl FnMut(T)) -> bool {
        // Bounded, however fast the sender is.
        let arrived = ringbuf::traits::Observer::occupied_len(&self.0);
        if arrived > 0 {
            self.0.pop_iter().take(arrived).for_each(handle);
        }
        arrived > 0
    }
}
