//! One reference to a packet buffer.

use std::collections::VecDeque;
use std::num::NonZeroU16;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize, Ordering};

use dpdk_sys as sys;

use crate::Pool;

/// Where the stamp is in a buffer. It is set before there is an [`Eal`](crate::Eal), and so a buffer.
pub(crate) static STAMP_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// A frame. It is one word, moves and is never cloned; dropping it gives the buffer back.
/// Its bytes change only while no other reference shares them.
#[derive(Debug)]
#[repr(transparent)]
pub struct Mbuf(pub(crate) NonNull<sys::rte_mbuf>);

// SAFETY: the reference count is atomic, any thread may free to a pool, and of what references
// share only the stamp is written, atomically.
unsafe impl Send for Mbuf {}

impl Mbuf {
    /// # Safety
    /// `offset` is that of a field of type `T`.
    #[inline]
    unsafe fn field<T>(&self, offset: sys::shim_layout) -> &T {
        // SAFETY: the header lives while this reference does; the rest is the caller's promise.
        unsafe { self.0.byte_add(offset as usize).cast().as_ref() }
    }

    /// # Safety
    /// As for [`field`](Self::field), and this must be the only reference.
    #[inline(always)]
    unsafe fn set_field<T>(&mut self, offset: sys::shim_layout, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.0.byte_add(offset as usize).cast().write(value) }
    }

    #[inline(always)]
    fn flags(&self) -> u64 {
        // SAFETY: the shim asserts the field's size.
        unsafe { *self.field(sys::SHIM_MBUF_OL_FLAGS) }
    }

    /// It must not be kept beyond this frame's life.
    #[inline(always)]
    fn pool(&self) -> Pool {
        // SAFETY: the shim asserts the field's size.
        Pool(unsafe { *self.field(sys::SHIM_MBUF_POOL) })
    }

    /// Whether its buffer is one of `pool`'s.
    #[inline(always)]
    pub fn is_from(&self, pool: Pool) -> bool {
        self.pool() == pool
    }

    /// Whether its buffer was made [on demand](crate::Buffers::on_demand).
    pub fn is_on_demand(&self) -> bool {
        // SAFETY: a pool outlives its buffers.
        unsafe { sys::shim_pool_is_stack(self.pool().0) }
    }

    /// Whether no other reference shares its bytes.
    #[inline(always)]
    pub fn is_exclusive(&self) -> bool {
        // SAFETY: the shim asserts the field's size, and DPDK changes it atomically.
        let references = unsafe { self.field::<AtomicU16>(sys::SHIM_MBUF_REFCNT) };
        references.load(Ordering::Acquire) == 1 && self.flags() & sys::SHIM_MBUF_IS_ATTACHED == 0
    }

    /// The bytes of its buffer that come before the frame.
    #[inline(always)]
    fn headroom(&self) -> usize {
        // SAFETY: the shim asserts the field's size.
        unsafe { (*self.field::<u16>(sys::SHIM_MBUF_DATA_OFF)).into() }
    }

    /// Moves the frame's two ends within its buffer, and returns its bytes. `None`, and nothing
    /// changes, if it is shared or a chain, or if the buffer is too short.
    #[inline(always)]
    fn reshape(&mut self, headroom: usize, len: usize) -> Option<&mut [u8]> {
        // SAFETY: the shim asserts each field's size. They are written only through the one reference,
        // and keep the frame within its buffer.
        unsafe {
            let room = usize::from(*self.field::<u16>(sys::SHIM_MBUF_BUF_LEN));
            if headroom.checked_add(len)? > room || !self.is_exclusive() || !self.is_whole() {
                return None;
            }
            self.set_field(sys::SHIM_MBUF_DATA_OFF, headroom as u16);
            self.set_field(sys::SHIM_MBUF_DATA_LEN, len as u16);
            self.set_field(sys::SHIM_MBUF_PKT_LEN, len as u32);
            Some(&mut *self.segment())
        }
    }

    /// Makes it `len` bytes long, and returns them to be written. `None` if it is shared or a chain, or
    /// if its buffer is too short.
    #[inline(always)]
    pub fn resize(&mut self, len: usize) -> Option<&mut [u8]> {
        self.reshape(self.headroom(), len)
    }

    /// If it stands for several frames, the payload of each.
    #[inline(always)]
    pub fn segment_size(&self) -> Option<NonZeroU16> {
        if self.flags() & sys::SHIM_MBUF_HAS_SEGMENTS == 0 {
            return None;
        }
        // SAFETY: the buffer is live.
        NonZeroU16::new(unsafe { sys::shim_mbuf_segment_size(self.0.as_ptr()) })
    }

    /// Says that it stands for several frames, or for one. This forgets what its driver had said.
    ///
    /// # Panics
    /// If it is shared.
    pub fn set_segment_size(&mut self, size: Option<NonZeroU16>) {
        assert!(self.is_exclusive());
        // SAFETY: the buffer is live, and this is the only reference.
        unsafe { sys::shim_mbuf_set_segment_size(self.0.as_ptr(), size.map_or(0, NonZeroU16::get)) }
    }

    /// Whether its driver says that its TCP, UDP or SCTP checksum has been left to the receiver.
    #[inline(always)]
    pub fn has_unfinished_checksum(&self) -> bool {
        self.flags() & sys::SHIM_MBUF_CHECKSUM_STATE == sys::SHIM_MBUF_CHECKSUM_UNFINISHED
    }

    /// Copies as much of its start as fits, from all the buffers of a chain.
    pub fn gather(&self, into: &mut [u8]) {
        // SAFETY: the buffer is live, and both it and `into` have that many bytes.
        unsafe {
            sys::shim_mbuf_gather(
                self.0.as_ptr(),
                into.as_mut_ptr().cast(),
                into.len().min(self.frame_len()) as u32,
            )
        }
    }

    /// Drops the first `count` frames of `queue`, which is quicker than dropping each.
    #[inline]
    pub fn free_front(queue: &mut VecDeque<Self>, count: usize) {
        assert!(count <= queue.len());
        let (front, back) = queue.as_mut_slices();
        let first = count.min(front.len());
        for frames in [&mut front[..first], &mut back[..count - first]]
            .into_iter()
            .filter(|it| !it.is_empty())
        {
            // SAFETY: an `Mbuf` is a pointer, and these are forgotten below.
            unsafe { sys::shim_mbuf_free_bulk(frames.as_mut_ptr().cast(), frames.len() as _) }
        }
        queue.drain(..count).for_each(std::mem::forget);
    }

    /// Drops `frames` a burst at a time, which is quicker than dropping each.
    #[inline]
    pub fn free_all(frames: impl Iterator<Item = Self>) {
        let (mut burst, mut count) = ([std::ptr::null_mut(); 32], 0);
        // SAFETY: each pointer is a reference that has been forgotten, and is given up once.
        let free = |burst: &mut [*mut sys::rte_mbuf]| unsafe {
            sys::shim_mbuf_free_bulk(burst.as_mut_ptr(), burst.len() as _)
        };
        for frame in frames {
            burst[count] = std::mem::ManuallyDrop::new(frame).0.as_ptr();
            count = (count + 1) % burst.len();
            if count == 0 {
                free(&mut burst);
            }
        }
        free(&mut burst[..count]);
    }

    /// The first segment.
    #[inline]
    pub(crate) fn segment(&self) -> *mut [u8] {
        // SAFETY: the shim asserts each field's size, and DPDK keeps the data within the buffer.
        unsafe {
            let buffer = *self.field::<*mut u8>(sys::SHIM_MBUF_BUF_ADDR);
            let data = buffer.add((*self.field::<u16>(sys::SHIM_MBUF_DATA_OFF)).into());
            std::ptr::slice_from_raw_parts_mut(
                data,
                (*self.field::<u16>(sys::SHIM_MBUF_DATA_LEN)).into(),
            )
        }
    }

    /// The frame's length. It exceeds that of [`as_ref`](AsRef::as_ref) if the driver chained
    /// several buffers to hold it.
    #[inline]
    pub fn frame_len(&self) -> usize {
        // SAFETY: the shim asserts the field's size.
        unsafe { *self.field::<u32>(sys::SHIM_MBUF_PKT_LEN) as usize }
    }

    /// Whether all of it is in one buffer.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.frame_len() == self.as_ref().len()
    }

    /// What [`set_stamp`](Self::set_stamp) last stored in this buffer.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp_field().get(self)
    }

    /// Stores a number that goes with the buffer, for all references to it.
    #[inline]
    pub fn set_stamp(&self, stamp: u64) {
        self.stamp_field().set(self, stamp);
    }

    /// Where every buffer has its stamp. A loop is quicker if it asks once.
    #[inline]
    pub fn stamp_field(&self) -> StampField {
        StampField(STAMP_OFFSET.load(Ordering::Relaxed) as _)
    }

    /// Another reference to the same buffer.
    ///
    /// # Panics
    /// If there are 32,767 already.
    #[inline]
    #[must_use]
    pub fn share(&self) -> Self {
        // SAFETY: the buffer is live, and `Mbuf` is not `Sync`, so a count of one is ours alone.
        let is_counted = unsafe { sys::shim_mbuf_share(self.0.as_ptr()) };
        assert!(is_counted, "too many references to one buffer");
        Self(self.0)
    }

    /// Puts `bytes` in place of `range`. What comes before the range is moved, unless the buffer is
    /// shared and must be copied. Returns false, and changes nothing, if there is no buffer for that.
    #[inline(always)]
    pub fn splice(&mut self, range: Range<usize>, bytes: &[u8]) -> bool {
        let (frame, old) = (self.segment(), self.as_ref()[range.clone()].len());
        let headroom = (self.headroom() + old).checked_sub(bytes.len());
        if headroom
            .and_then(|headroom| self.reshape(headroom, frame.len() - old + bytes.len()))
            .is_none()
        {
            return self.copy_spliced(self.pool(), range, bytes).map(|copy| *self = copy).is_some();
        }
        // SAFETY: reshaping has shown that this is the only reference, and that the frame's new start is
        // within the buffer. Its end has not moved.
        unsafe {
            let start = frame.cast::<u8>().add(old).sub(bytes.len());
            start.copy_from(frame.cast(), range.start);
            start.add(range.start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
        true
    }

    /// Has the CPU fetch the bytes just before the frame, which a [`splice`](Self::splice) that makes it
    /// longer will write.
    #[inline(always)]
    pub fn prefetch_headroom(&self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch(self.segment().cast::<i8>().wrapping_sub(1), _MM_HINT_T0)
        }
    }

    /// Gathers a frame that its driver spread over several buffers into the first. Says whether
    /// that had room.
    pub fn linearize(&mut self) -> bool {
        // SAFETY: the buffer is live, and nothing borrows its bytes.
        unsafe { sys::shim_mbuf_linearize(self.0.as_ptr()) }
    }

    /// A copy in `pool` with `padding` at its end, if there is a buffer for one.
    pub fn copy_to(&self, pool: Pool, padding: &[u8]) -> Option<Self> {
        self.copy_spliced(pool, self.as_ref().len()..self.as_ref().len(), padding)
    }

    #[inline(never)]
    fn copy_spliced(&self, pool: Pool, range: Range<usize>, bytes: &[u8]) -> Option<Self> {
        let parts = [&self.as_ref()[..range.start], bytes, &self.as_ref()[range.end..]];
        let mut copy = pool.alloc(parts.iter().map(|part| part.len()).sum(), |mut rest| {
            for part in parts {
                rest.split_off_mut(..part.len())
                    .expect("it is as long as the parts")
                    .copy_from_slice(part);
            }
        })?;
        copy.set_stamp(self.stamp());
        copy.set_segment_size(self.segment_size());
        Some(copy)
    }
}

impl AsRef<[u8]> for Mbuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes live while this reference does, and nobody writes to them.
        unsafe { &*self.segment() }
    }
}

impl Drop for Mbuf {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference that `self` is.
        unsafe { sys::shim_mbuf_free(self.0.as_ptr()) }
    }
}

/// The place of the stamp. It comes from a buffer, and so DPDK has started.
#[derive(Clone, Copy, Debug)]
pub struct StampField(sys::shim_layout);

impl StampField {
    #[inline]
    fn of(self, frame: &Mbuf) -> &AtomicU64 {
        // SAFETY: `Eal::init` claimed these eight aligned bytes in every buffer.
        unsafe { frame.field(self.0) }
    }

    /// As [`Mbuf::stamp`].
    #[inline]
    pub fn get(self, frame: &Mbuf) -> u64 {
        self.of(frame).load(Ordering::Relaxed)
    }

    /// As [`Mbuf::set_stamp`].
    #[inline]
    pub fn set(self, frame: &Mbuf, stamp: u64) {
        self.of(frame).store(stamp, Ordering::Relaxed);
    }
}
