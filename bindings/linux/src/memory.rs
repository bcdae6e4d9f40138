//! Advice to the kernel about this process's memory.

use std::io;

use crate::check;

/// Asks for `memory`, which begins at a page, to be moved into transparent hugepages. Linux does
/// that at once from 6.1 on, and before that in its own time.
pub fn prefer_hugepages<T>(memory: &[T]) -> io::Result<()> {
    // SAFETY: neither advice changes what the memory holds.
    let advise = |advice| {
        check(unsafe {
            libc::madvise(memory.as_ptr().cast_mut().cast(), size_of_val(memory), advice)
        })
    };
    advise(libc::MADV_HUGEPAGE)?;
    advise(libc::MADV_COLLAPSE).map(drop)
}
