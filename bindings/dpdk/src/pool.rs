//! A fixed number of packet buffers.

use std::ptr::{self, NonNull};

use dpdk_sys as sys;

use crate::error::check;
use crate::{Eal, Error, Mbuf};

/// A handle to a pool, which lives until the process ends.
#[derive(Clone, Copy, Debug)]
pub struct Pool(pub(crate) *mut sys::rte_mempool);

// SAFETY: a pool is a multi-producer, multi-consumer queue behind per-thread caches.
unsafe impl Send for Pool {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    /// The most free buffers that one [`Poller`](crate::Poller) keeps from the others.
    pub const CACHED: usize = 2 * sys::SHIM_POOL_CACHE as usize;

    /// The memory that one buffer takes, with its header, the pool's own and their padding.
    pub const fn bytes_per_buffer(room: u16) -> usize {
        (sys::SHIM_MBUF_OVERHEAD as usize + room as usize).next_multiple_of(64) + 256
    }

    /// Makes `buffers` buffers that hold `room` bytes each, on a NUMA node or anywhere.
    pub fn new(eal: Eal, buffers: u32, room: u16, node: Option<u16>) -> Result<Self, Error> {
        let (name, mut pool) = (eal.unique_name("pool")?, ptr::null_mut());
        // SAFETY: the EAL is running, and both pointers are valid for the call.
        check(|| unsafe {
            sys::shim_pool_create(
                name.as_ptr(),
                buffers,
                room,
                node.map_or(-1, Into::into),
                &mut pool,
            )
        })?;
        Ok(Self(pool))
    }

    /// Buffers that are neither in the pool nor in a cache. Exact while no thread polls.
    pub fn in_use(self) -> usize {
        // SAFETY: pools are never freed.
        unsafe { sys::shim_pool_in_use(self.0) as usize }
    }

    /// A frame of `len` bytes, which `fill` writes. `None` if there is no buffer, or none so long.
    #[inline]
    pub fn alloc(self, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Mbuf> {
        // SAFETY: pools are never freed.
        let mbuf =
            Mbuf(NonNull::new(unsafe { sys::shim_mbuf_alloc(self.0, len.try_into().ok()?) })?);
        // SAFETY: nothing shares a new buffer, and mapped memory is always initialised.
        fill(unsafe { &mut *mbuf.segment() });
        Some(mbuf)
    }
}
