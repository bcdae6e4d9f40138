//! The ring that this end writes.

use std::sync::atomic::Ordering;

use super::{Descriptor, MASK_INTERRUPT, NEXT, Ring, prefetch};

/// What has become of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// The peer sees it after the next [`TxRing::flush`].
    Yes,
    /// There is no room for it now, or the connection has ended.
    Full,
    /// It is longer than all of the ring's buffers together.
    TooLong,
}

/// Frames are [pushed](Self::push), and then [flushed](Self::flush) together.
pub struct TxRing {
    pub(crate) ring: Ring,
    /// The first slot that is not filled, and that as the peer last saw it.
    next: u16,
    published: u16,
    /// The slots from `next` that are known to be free.
    free: u16,
}

impl TxRing {
    pub(super) fn new(ring: Ring) -> Self {
        Self { ring, next: 0, published: 0, free: 0 }
    }

    pub(super) fn resume(&mut self) {
        self.next = self.ring.counters()[0].load(Ordering::Acquire);
        (self.published, self.free) = (self.next, 0);
    }

    /// Whether the peer is still there.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.ring.connection.is_open()
    }

    fn count_free(&mut self) {
        let theirs = self.ring.counters()[1].load(Ordering::Acquire);
        let owned = if self.ring.own.is_some() { self.ring.slots() } else { 0 };
        self.free = theirs.wrapping_add(owned).wrapping_sub(self.next);
        if self.free > self.ring.slots() {
            self.free = 0;
            self.ring.connection.refuse("A ring has more room than slots");
        }
    }

    /// The empty buffer that is `nth` from the next.
    #[inline(always)]
    fn descriptor(&self, nth: u16) -> Descriptor {
        let slot = self.next.wrapping_add(nth);
        self.ring.own_descriptor(slot).unwrap_or_else(|| self.ring.read(slot))
    }

    /// Gets ready for about so many frames, and returns the number of slots that are free for them.
    #[inline]
    pub fn prepare(&mut self, frames: usize) -> usize {
        if usize::from(self.free) < frames {
            self.count_free();
        }
        if !self.is_open() {
            self.free = 0;
        }
        let slots = frames.min(self.free.into());
        for nth in 0..slots as u16 {
            self.ring
                .buffer(self.descriptor(nth))
                .iter()
                .for_each(|start| prefetch::<true>(start.as_ptr()));
        }
        slots
    }

    /// Adds a frame of `len` bytes that begins with `bytes`. The rest is whatever its buffers held.
    /// Call [`prepare`](Self::prepare) before each burst of these.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8], len: usize) -> Pushed {
        if self.free == 0 {
            return Pushed::Full;
        }
        let descriptor = self.descriptor(0);
        if len > descriptor.length as usize {
            return self.push_chain(bytes, len);
        }
        if !self.fill(0, Descriptor { flags: 0, length: len as u32, ..descriptor }, bytes) {
            return Pushed::Full;
        }
        (self.next, self.free) = (self.next.wrapping_add(1), self.free - 1);
        Pushed::Yes
    }

    /// Writes a descriptor, and as much of `bytes` as its length allows. Says whether it was valid.
    #[inline(always)]
    fn fill(&self, nth: u16, descriptor: Descriptor, bytes: &[u8]) -> bool {
        let Some(start) = self.ring.buffer(descriptor) else {
            self.ring.connection.refuse("A buffer is not within its region");
            return false;
        };
        // SAFETY: that length from `start` is in a region, which stays mapped, and to which no
        // reference exists.
        unsafe {
            start.as_ptr().copy_from_nonoverlapping(
                bytes.as_ptr(),
                bytes.len().min(descriptor.length as usize),
            )
        };
        self.ring.write(self.next.wrapping_add(nth), descriptor);
        true
    }

    #[inline(never)]
    fn push_chain(&mut self, mut bytes: &[u8], mut len: usize) -> Pushed {
        self.count_free();
        let mut sums = (0..self.free).scan(0, |sum, nth| {
            *sum += self.descriptor(nth).length as usize;
            Some(*sum)
        });
        let Some(last) = sums.position(|room| room >= len) else {
            return if self.free == self.ring.slots() { Pushed::TooLong } else { Pushed::Full };
        };
        for nth in 0..=last as u16 {
            let (descriptor, is_last) = (self.descriptor(nth), usize::from(nth) == last);
            let length = len.min(descriptor.length as usize);
            let flags = if is_last { 0 } else { NEXT };
            if !self.fill(nth, Descriptor { flags, length: length as u32, ..descriptor }, bytes) {
                return Pushed::Full;
            }
            (bytes, len) = (bytes.get(length..).unwrap_or_default(), len - length);
        }
        (self.next, self.free) =
            (self.next.wrapping_add(last as u16 + 1), self.free - (last as u16 + 1));
        Pushed::Yes
    }

    /// Lets the peer see the frames that have been pushed.
    #[inline]
    pub fn flush(&mut self) {
        if std::mem::replace(&mut self.published, self.next) != self.next {
            self.ring.counters()[0].store(self.next, Ordering::Release);
            if self.ring.header().flags.load(Ordering::Relaxed) & MASK_INTERRUPT == 0 {
                self.ring.connection.interrupt_peer();
            }
        }
    }
}
