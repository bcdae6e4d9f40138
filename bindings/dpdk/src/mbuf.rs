//! One reference to a packet buffer.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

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

    /// The first segment with `bytes` in place of `range`, and with its stamp. What comes before
    /// the range is moved, unless the buffer is shared and must be copied. It gives the frame back
    /// if there is no buffer for that.
    #[inline]
    pub fn splice(self, range: Range<usize>, bytes: &[u8]) -> Result<Self, Self> {
        let (old, end) = (self.as_ref()[range.clone()].len(), range.start + bytes.len());
        let growth = i16::try_from(bytes.len() as isize - old as isize).ok();
        // SAFETY: the buffer is live, and nothing borrows its bytes.
        let grow = |bytes: i16| unsafe { sys::shim_mbuf_grow(self.0.as_ptr(), bytes.into()) };
        if !growth.is_some_and(grow) {
            return self.copy_spliced(range, bytes).ok_or(self);
        }
        // SAFETY: growing has shown that this is the only reference. The old start is within the
        // buffer, whichever way the frame's start has moved.
        let frame = unsafe {
            let start = self.segment().cast::<u8>();
            start.copy_from(start.add(bytes.len()).sub(old), range.start);
            &mut *self.segment()
        };
        frame[range.start..end].copy_from_slice(bytes);
        Ok(self)
    }

    /// Gathers a frame that its driver spread over several buffers into the first. Says whether
    /// that had room.
    pub fn linearize(&mut self) -> bool {
        // SAFETY: the buffer is live, and nothing borrows its bytes.
        unsafe { sys::shim_mbuf_linearize(self.0.as_ptr()) }
    }

    /// A copy with `padding` at its end, if there is a buffer for one.
    pub fn padded(&self, padding: &[u8]) -> Option<Self> {
        self.copy_spliced(self.as_ref().len()..self.as_ref().len(), padding)
    }

    fn copy_spliced(&self, range: Range<usize>, bytes: &[u8]) -> Option<Self> {
        let parts = [&self.as_ref()[..range.start], bytes, &self.as_ref()[range.end..]];
        // SAFETY: the buffer is live.
        let pool = Pool(unsafe { sys::shim_mbuf_pool(self.0.as_ptr()) });
        let copy = pool.alloc(parts.iter().map(|part| part.len()).sum(), |mut rest| {
            for part in parts {
                rest.split_off_mut(..part.len())
                    .expect("it is as long as the parts")
                    .copy_from_slice(part);
            }
        })?;
        copy.set_stamp(self.stamp());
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
