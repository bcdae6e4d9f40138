//! A fixed number of packet buffers.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use dpdk_sys as sys;

use crate::error::check;
use crate::{Eal, Error, Mbuf};

/// A handle to a pool, which lives until the process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool(pub(crate) *mut sys::rte_mempool);

// SAFETY: a pool is a multi-producer, multi-consumer queue behind per-thread caches.
unsafe impl Send for Pool {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pool {}

impl Pool {
    /// The most free buffers that one [`Poller`](crate::Poller) keeps from the others.
    pub const CACHED: usize = 2 * sys::SHIM_POOL_CACHE as usize;

    /// The most bytes that a buffer can hold.
    pub const MAX_ROOM: u16 = u16::MAX - sys::SHIM_MBUF_HEADROOM as u16;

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
        // SAFETY: a pool is freed only once nothing leads to it.
        unsafe { sys::shim_pool_in_use(self.0) as usize }
    }

    /// A frame of `len` bytes, which `fill` writes. `None` if there is no buffer, or none so long.
    #[inline]
    pub fn alloc(self, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Mbuf> {
        // SAFETY: a pool is freed only once nothing leads to it.
        let mbuf =
            Mbuf(NonNull::new(unsafe { sys::shim_mbuf_alloc(self.0, len.try_into().ok()?) })?);
        // SAFETY: nothing shares a new buffer, and mapped memory is always initialised.
        fill(unsafe { &mut *mbuf.segment() });
        Some(mbuf)
    }
}

/// The pools that were made on demand, each with whether it still has a handle.
static ON_DEMAND: Mutex<Vec<(Pool, Weak<()>)>> = Mutex::new(Vec::new());

fn on_demand() -> MutexGuard<'static, Vec<(Pool, Weak<()>)>> {
    ON_DEMAND.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn free_unused() {
    let is_unused =
        |(pool, handles): &mut (Pool, Weak<()>)| handles.strong_count() == 0 && pool.in_use() == 0;
    for (pool, _) in on_demand().extract_if(.., is_unused) {
        // SAFETY: only a handle or one of its buffers leads to such a pool, and there is neither.
        unsafe { sys::shim_stack_free(pool.0) }
    }
}

/// A source of buffers: a [`Pool`], or one that is freed when its last handle and buffer have gone.
#[derive(Clone, Debug)]
pub struct Buffers {
    pub(crate) pool: Pool,
    handle: Option<Arc<()>>,
}

impl From<Pool> for Buffers {
    fn from(pool: Pool) -> Self {
        Self { pool, handle: None }
    }
}

impl Buffers {
    /// Up to `buffers` buffers of `room` bytes, which take ordinary memory only as they are needed.
    /// A device cannot be given them, because it cannot reach that memory.
    pub fn on_demand(eal: Eal, buffers: u32, room: u16) -> Result<Self, Error> {
        assert!(room <= Pool::MAX_ROOM);
        let (name, mut pool, handle) = (eal.unique_name("pool")?, ptr::null_mut(), Arc::new(()));
        // SAFETY: the EAL is running, and both pointers are valid for the call.
        check(|| unsafe { sys::shim_stack_create(name.as_ptr(), buffers, room, &mut pool) })?;
        on_demand().push((Pool(pool), Arc::downgrade(&handle)));
        Ok(Self { pool: Pool(pool), handle: Some(handle) })
    }

    /// The buffers that are in use, over all pools that were made on demand.
    pub fn in_use_on_demand() -> usize {
        on_demand().iter().map(|(pool, _)| pool.in_use()).sum()
    }

    /// Whether it was made [on demand](Self::on_demand).
    pub fn is_on_demand(&self) -> bool {
        self.handle.is_some()
    }

    /// As [`Pool::in_use`].
    pub fn in_use(&self) -> usize {
        self.pool.in_use()
    }

    /// As [`Pool::alloc`].
    #[inline]
    pub fn alloc(&self, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Mbuf> {
        self.pool.alloc(len, fill)
    }

    /// Appends `count` empty frames to `burst`, within its capacity, or none if there are fewer buffers.
    #[inline]
    pub fn alloc_burst(&self, burst: &mut Vec<Mbuf>, count: usize) -> bool {
        let spare = &mut burst.spare_capacity_mut()[..count];
        // SAFETY: the pool lives while `self` does. An `Mbuf` is a pointer, and on success the call
        // has written `count` of them.
        unsafe {
            let is_done =
                sys::shim_mbuf_alloc_bulk(self.pool.0, spare.as_mut_ptr().cast(), count as _);
            burst.set_len(burst.len() + if is_done { count } else { 0 });
            is_done
        }
    }
}
