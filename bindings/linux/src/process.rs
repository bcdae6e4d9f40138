//! Starting another program.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::check;

/// Lets `command` inherit only the three standard descriptors. DPDK leaves its own open across an `exec`.
pub fn close_other_descriptors(command: &mut Command) {
    let mark = || {
        // SAFETY: this only sets a flag on descriptors.
        check(unsafe {
            libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
        })
        .map(drop)
    };
    // SAFETY: it makes one system call and allocates nothing, so it may run between `fork` and `exec`.
    unsafe { command.pre_exec(mark) };
}
