//! A vhost-user socket, which serves one guest at a time.
//!
//! DPDK's vhost library speaks the protocol on a thread of its own, and tells this module when a
//! guest starts and stops. It is used directly because DPDK's vhost driver hides which offloads the
//! guest has accepted, and because a process can have few of that driver's ports.

mod events;
mod queues;

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dpdk_sys as sys;
use rustix::event::{EventfdFlags, epoll, eventfd};

pub use self::queues::{GuestReader, GuestWriter, LargePacket};
use crate::device::control;
use crate::error::{c_string, check, log_failure};
use crate::{Eal, Error};

/// The most rings that are served, which are half as many queues each way.
const RINGS: usize = u64::BITS as usize;

/// How to open a [`Socket`].
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether it connects, and does not listen.
    pub is_client: bool,
    /// Whether it offers to work behind the guest's IOMMU.
    pub has_iommu: bool,
    /// Whether it offers post-copy migration.
    pub has_postcopy: bool,
    /// Whether it offers to take large sends.
    pub has_tso: bool,
    /// How many readers share the guest's queues.
    pub readers: usize,
}

/// A guest that is running.
#[derive(Clone, Copy)]
struct Guest {
    vid: i32,
    features: u64,
}

/// Its lock is held over each use of the ring, so that the guest cannot stop meanwhile.
#[derive(Default)]
#[repr(align(128))]
struct Ring(Mutex<Option<Guest>>);

/// What wakes one reader: an epoll of its rings' kicks, and of an event for changes to those rings.
struct Interrupt {
    epoll: OwnedFd,
    change: OwnedFd,
}

impl Interrupt {
    fn new() -> rustix::io::Result<Self> {
        let change = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let interrupt = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, change };
        interrupt.watch(&interrupt.change).map(|()| interrupt)
    }

    fn watch(&self, event: impl std::os::fd::AsFd) -> rustix::io::Result<()> {
        epoll::add(
            &self.epoll,
            event,
            epoll::EventData::new_u64(0),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )
    }
}

struct Shared {
    path: CString,
    rings: [Ring; RINGS],
    /// A bit for each ring that the guest is using. There are none while no guest runs.
    enabled: AtomicU64,
    is_running: AtomicBool,
    interrupts: Box<[Interrupt]>,
    connections: Mutex<events::Connections>,
    on_change: fn(),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Dropping it disconnects its guest, and removes the socket's file if it made one.
pub struct Socket(Arc<Shared>);

impl Socket {
    /// Starts to listen or to connect. Another thread calls `on_change` when a guest starts or stops.
    pub fn open(_: Eal, path: &str, options: Options, on_change: fn()) -> Result<Self, Error> {
        let Options { is_client, has_iommu, has_postcopy, has_tso, readers } = options;
        let interrupts = (0..readers).map(|_| Interrupt::new()).collect::<Result<_, _>>();
        let shared = Arc::new(Shared {
            path: c_string(path)?,
            rings: std::array::from_fn(|_| Ring::default()),
            enabled: 0.into(),
            is_running: false.into(),
            interrupts: interrupts.map_err(std::io::Error::from)?,
            connections: Mutex::default(),
            on_change,
        });
        let options = sys::shim_vhost_options { is_client, has_iommu, has_postcopy, has_tso };
        let _control = control();
        events::subscribe(&shared)?;
        // SAFETY: the EAL is running, the lock is held, and the path is valid for the call.
        check(|| unsafe { sys::shim_vhost_open(shared.path.as_ptr(), options, events::HANDLERS) })
            .inspect_err(|_| events::unsubscribe(&shared))?;
        Ok(Self(shared))
    }

    /// Whether a guest's driver is running.
    pub fn is_running(&self) -> bool {
        self.0.is_running.load(Ordering::Relaxed)
    }

    /// One for each of [`Options::readers`]. The guest's queues are dealt out to them in turn.
    pub fn readers(&self) -> impl Iterator<Item = GuestReader> {
        (0..self.0.interrupts.len()).map(|nth| GuestReader::new(self.0.clone(), nth))
    }

    /// The writer of the guest's `nth` queue, going round as many as the guest is using.
    pub fn writer(&self, nth: usize) -> GuestWriter {
        GuestWriter::new(self.0.clone(), nth)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _control = control();
        // SAFETY: the lock is held, and the path is valid for the call. The library stops the guest
        // first, which takes it out of every ring.
        log_failure(
            "close a vhost-user socket",
            check(|| unsafe { sys::shim_vhost_close(self.0.path.as_ptr()) }),
        );
        events::unsubscribe(&self.0);
    }
}
