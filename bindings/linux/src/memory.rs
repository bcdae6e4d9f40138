//! Advice to the kernel and the C library about this process's memory.

use std::io;

use crate::check;

/// Asks for `memory`, which begins at a page, to be moved into transparent hugepages. Linux does
/// that at once from 6.1 on, and before that in its own time.
pub fn prefer_hugepages<T>(memory: &[T]) -> io::Result<()> {
    let advise = |advice| {
        // SAFETY: neither advice changes what the memory holds.
        check(unsafe {
            libc::madvise(memory.as_ptr().cast_mut().cast(), size_of_val(memory), advice)
        })
    };
    advise(libc::MADV_HUGEPAGE)?;
    advise(libc::MADV_COLLAPSE).map(drop)
}

/// Has each large allocation mapped by itself, so that it takes memory only as it is touched, and
/// gives all of that back when it is freed. Left alone, glibc stops doing so after the first is freed.
pub fn map_large_allocations() -> io::Result<()> {
    const LARGE: i32 = 32 << 10;
    // SAFETY: this changes only where later allocations are placed.
    let is_set = unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE) } == 1;
    is_set.then_some(()).ok_or(io::ErrorKind::Unsupported.into())
}

/// Gives the kernel back the pages of small allocations that have been freed.
pub fn trim_heap() {
    // SAFETY: it touches only memory that is free. Its result says only whether there was any.
    unsafe { libc::malloc_trim(0) };
}
