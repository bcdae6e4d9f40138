//! Shared memory that its other owner may shrink.
//!
//! Touching a page that has gone raises SIGBUS. The handler here puts zeroed private memory in the
//! place of the whole region, so that the access can finish, and ends the connection.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::channel::{Channel, End};

/// Over all peers of the process.
const MAX_REGIONS: usize = 4096;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// What the handler knows of a region. `start` is written last and cleared first.
struct Entry {
    is_taken: AtomicBool,
    start: AtomicUsize,
    len: AtomicUsize,
    socket: AtomicI32,
    has_shrunk: AtomicBool,
}

static ENTRIES: [Entry; MAX_REGIONS] = [const {
    Entry {
        is_taken: AtomicBool::new(false),
        start: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        socket: AtomicI32::new(-1),
        has_shrunk: AtomicBool::new(false),
    }
}; MAX_REGIONS];
static FORMER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

extern "C" fn handle_bus_error(_: c_int, information: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes valid information to a handler that has `SA_SIGINFO`.
    let address = unsafe { (*information).si_addr() }.addr();
    for entry in &ENTRIES {
        let (start, len) = (entry.start.load(SeqCst), entry.len.load(SeqCst));
        if start == 0
            || !(start..start + len).contains(&address)
            || entry.start.load(SeqCst) != start
        {
            continue;
        }
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the faulting thread is using this region, so it stays mapped and its socket stays
        // open. Nothing relies on what the region holds. Both calls are bare system calls.
        unsafe {
            if mmap_anonymous(ptr::with_exposed_provenance_mut(start), len, READ_WRITE, flags)
                .is_ok()
            {
                entry.has_shrunk.store(true, SeqCst);
                let socket = BorrowedFd::borrow_raw(entry.socket.load(SeqCst));
                _ = rustix::net::shutdown(socket, rustix::net::Shutdown::Read);
                return;
            }
        }
    }
    // The fault is somebody else's. It comes again, to whoever handled it before.
    // SAFETY: the pointer is to an action that the kernel gave, or is null.
    unsafe {
        libc::sigaction(
            libc::SIGBUS,
            FORMER_HANDLER.get().map_or(ptr::null(), ptr::from_ref),
            ptr::null_mut(),
        )
    };
}

fn install_handler() {
    FORMER_HANDLER.get_or_init(|| {
        // SAFETY: all zeroes is a valid action, and the handler makes only calls that are safe in one.
        unsafe {
            let [mut ours, mut former]: [libc::sigaction; 2] = std::mem::zeroed();
            ours.sa_sigaction = handle_bus_error as *const () as usize;
            ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            assert_eq!(
                libc::sigaction(libc::SIGBUS, &ours, &mut former),
                0,
                "SIGBUS can be handled"
            );
            former
        }
    });
}

/// One mapping. Its bytes can change at any time, so it lends no references to them.
pub struct Region {
    start: NonNull<u8>,
    /// What the peer may use. The mapping goes on to the end of a page.
    size: usize,
    entry: &'static Entry,
    _channel: Arc<Channel>,
}

// SAFETY: a region is only an address and a length, and another process writes to it anyway.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub fn map(file: BorrowedFd, size: usize, channel: &Arc<Channel>) -> Result<Self, End> {
        // Only files in memory know of seals. A page of any other file could take for ever to come.
        rustix::fs::fcntl_get_seals(file)
            .map_err(|_| End::refused("A region is not shared memory"))?;
        let len = size.next_multiple_of(rustix::fs::fstat(file)?.st_blksize as usize);
        install_handler();
        let entry = ENTRIES.iter().find(|entry| !entry.is_taken.swap(true, SeqCst));
        let entry = entry.ok_or_else(|| End::refused("Too many regions"))?;
        // SAFETY: the kernel chooses the address, so nothing else is replaced.
        let start = unsafe {
            mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED | MapFlags::NORESERVE, file, 0)
        };
        let start = start.inspect_err(|_| entry.is_taken.store(false, SeqCst))?;
        entry.has_shrunk.store(false, SeqCst);
        entry.socket.store(channel.0.as_raw_fd(), SeqCst);
        entry.len.store(len, SeqCst);
        entry.start.store(start.expose_provenance(), SeqCst);
        let start = NonNull::new(start.cast()).expect("the kernel does not choose address zero");
        Ok(Self { start, size, entry, _channel: channel.clone() })
    }

    /// The address of `len` bytes at `offset`, if they are all in the region.
    #[inline(always)]
    pub fn span(&self, offset: u32, len: u32) -> Option<NonNull<u8>> {
        let is_inside = u64::from(offset) + u64::from(len) <= self.size as u64;
        // SAFETY: the offset is within the mapping, or at its end.
        is_inside.then(|| unsafe { self.start.add(offset as usize) })
    }

    pub fn has_shrunk(&self) -> bool {
        self.entry.has_shrunk.load(SeqCst)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.entry.start.store(0, SeqCst);
        // SAFETY: this is the whole mapping, and every ring in it has gone.
        let outcome = unsafe { munmap(self.start.as_ptr().cast(), self.entry.len.load(SeqCst)) };
        if let Err(error) = outcome {
            tracing::warn!("cannot unmap a memif region: {error}");
        }
        self.entry.is_taken.store(false, SeqCst);
    }
}
