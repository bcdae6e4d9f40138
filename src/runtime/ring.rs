//! Messages from one core to another, published in batches.

use ringbuf::traits::{Consumer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

/// Each publication moves a cache line to the other core, so messages share one.
const BATCH: usize = 256;

/// `capacity` is the most messages that the protocol can have on their way, so a sender never
/// finds the ring full.
pub fn ring<T>(capacity: usize) -> (Outbox<T>, Inbox<T>) {
    let (producer, consumer) = HeapRb::new(capacity).split();
    (Outbox { batch: Vec::with_capacity(BATCH), producer }, Inbox(consumer))
}

pub struct Outbox<T> {
    batch: Vec<T>,
    producer: HeapProd<T>,
}

impl<T> Outbox<T> {
    /// The message is on its way at the latest after the next [`flush`](Self::flush).
    #[inline]
    pub fn send(&mut self, message: T) {
        if self.batch.len() == BATCH {
            self.flush();
        }
        self.batch.push(message);
    }

    #[inline]
    pub fn flush(&mut self) {
        let messages = self.batch.len();
        if messages > 0 {
            let pushed = self.producer.push_iter(self.batch.drain(..));
            assert_eq!(pushed, messages, "a ring holds all that can be on its way");
        }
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
