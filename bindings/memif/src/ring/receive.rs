//! The ring that this end reads.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::Ordering;

use super::{Descriptor, MASK_INTERRUPT, NEXT, Ring, prefetch};

/// The most frames of one [`RxRing::peek`], and the most buffers that they have together.
const MAX_FRAMES: usize = 64;
const MAX_BUFFERS: usize = 256;

/// A frame whose descriptors have been checked.
struct Frame {
    /// Among those that have been peeked at.
    buffers: Range<u16>,
    /// `None` if any of its buffers is outside the regions.
    len: Option<usize>,
}

/// Frames are [peeked](Self::peek) at, [copied](Self::copy) out and then [released](Self::release).
pub struct RxRing {
    pub(crate) ring: Ring,
    interrupt: OwnedFd,
    /// The first slot that has not been released.
    next: u16,
    frames: Vec<Frame>,
    /// For each slot from `next`, the start and length of its bytes.
    buffers: Vec<(NonNull<u8>, usize)>,
}

// SAFETY: its pointers are into regions that its ring keeps mapped.
unsafe impl Send for RxRing {}

impl RxRing {
    pub(super) fn new(ring: Ring, interrupt: OwnedFd) -> Self {
        let (frames, buffers) = (Vec::with_capacity(MAX_FRAMES), Vec::with_capacity(MAX_BUFFERS));
        let mut ring = Self { ring, interrupt, next: 0, frames, buffers };
        ring.arm(false);
        ring
    }

    /// What the peer signals for new frames while the ring is armed. It is never read, so wait for
    /// it with an edge-triggered epoll.
    pub fn interrupt(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }

    /// Asks the peer for interrupts, or tells it that none are needed. A peer can miss the change
    /// for a frame that it is just writing, so poll for a little longer after arming.
    pub fn arm(&mut self, is_armed: bool) {
        self.ring.header().flags.store(if is_armed { 0 } else { MASK_INTERRUPT }, Ordering::SeqCst);
    }

    /// How many frames are waiting, if the peer has kept to the protocol.
    pub fn waiting(&self) -> usize {
        let filled = self.ring.counters()[1].load(Ordering::Acquire).wrapping_sub(self.next);
        let slots = (0..filled.min(self.ring.slots())).map(|nth| self.next.wrapping_add(nth));
        slots.filter(|&slot| self.ring.read(slot).flags & NEXT == 0).count()
    }

    /// Checks up to `most` of the frames that are waiting, and returns how many there are.
    #[inline]
    pub fn peek(&mut self, most: usize) -> usize {
        self.frames.clear();
        match self.ring.counters()[1].load(Ordering::Acquire).wrapping_sub(self.next) {
            0 => {}
            filled if filled <= self.ring.slots() => self.check(filled, most.min(MAX_FRAMES)),
            _ => self.ring.connection.refuse("A ring has more frames than slots"),
        }
        self.frames.len()
    }

    #[inline(never)]
    fn check(&mut self, filled: u16, most: usize) {
        self.buffers.clear();
        let (mut first, mut len) = (0, Some(0));
        for nth in 0..filled.min(MAX_BUFFERS as u16) {
            if self.frames.len() == most {
                return;
            }
            let descriptor = self.ring.read(self.next.wrapping_add(nth));
            let (start, length) = (self.ring.buffer(descriptor), descriptor.length as usize);
            len = start.and(len).map(|len| len + length);
            let start = start.unwrap_or(NonNull::dangling());
            prefetch::<false>(start.as_ptr());
            self.buffers.push((start, length));
            if descriptor.flags & NEXT == 0 {
                self.frames.push(Frame { buffers: first..nth + 1, len });
                (first, len) = (nth + 1, Some(0));
            }
        }
        if self.frames.is_empty() && filled >= self.ring.slots().min(MAX_BUFFERS as u16) {
            self.ring.connection.refuse("A frame has too many buffers");
        }
    }

    /// The length of a frame of the last peek, or `None` if its descriptors point outside the regions.
    #[inline(always)]
    pub fn frame_len(&self, index: usize) -> Option<usize> {
        self.frames[index].len
    }

    /// Copies as much of that frame's start as fits.
    #[inline(always)]
    pub fn copy(&self, index: usize, mut into: &mut [u8]) {
        let Frame { ref buffers, len: Some(_) } = self.frames[index] else { return };
        for &(start, len) in &self.buffers[buffers.start.into()..buffers.end.into()] {
            let part;
            (part, into) = into.split_at_mut(len.min(into.len()));
            // SAFETY: the source has been checked to be in a region, which stays mapped. If the peer
            // writes to it meanwhile, the copy has other bytes, and nothing has been read from them yet.
            unsafe { part.as_mut_ptr().copy_from_nonoverlapping(start.as_ptr(), part.len()) };
        }
    }

    /// Gives the peer back the slots of the first `frames` of the last peek.
    #[inline]
    pub fn release(&mut self, frames: usize) {
        let Some(last) = self.frames[..frames].last() else { return };
        let slots = (0..last.buffers.end).map(|nth| self.next.wrapping_add(nth));
        if self.ring.own.is_some() {
            slots.for_each(|slot| {
                self.ring.write(slot, self.ring.own_descriptor(slot).expect("it is a client's"))
            });
        } else if usize::from(last.buffers.end) > frames {
            // DPDK 22.11 never clears this flag, and would join two later frames with it.
            slots.for_each(|slot| {
                self.ring.write(slot, Descriptor { flags: 0, ..self.ring.read(slot) })
            });
        }
        self.next = self.next.wrapping_add(last.buffers.end);
        self.frames.clear();
        self.publish();
    }

    /// By how much its counter is ahead of the first slot that has not been released.
    #[inline]
    fn lead(&self) -> u16 {
        if self.ring.own.is_some() { self.ring.slots() } else { 0 }
    }

    pub(super) fn resume(&mut self) {
        self.next = self.ring.counters()[0].load(Ordering::Acquire).wrapping_sub(self.lead());
    }

    #[inline]
    pub(super) fn publish(&mut self) {
        self.ring.counters()[0].store(self.next.wrapping_add(self.lead()), Ordering::Release);
    }
}
