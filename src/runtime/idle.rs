//! What a polling thread does when a pass finds nothing: it spins, then yields, and once the
//! whole switch has been idle for a while it sleeps.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use control::{Instant, PortId};
use crossbeam::utils::CachePadded;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use crate::host::take_cpu_offer;

/// Longer than the gaps in steady traffic, and far shorter than the kernel's time slice.
const SPIN: Duration = Duration::from_micros(20);
/// The same beside the processes of a job, which may be on any CPU. It is a few times what one takes to answer.
const SPIN_BESIDE_JOBS: Duration = Duration::from_micros(5);
/// All threads stay awake for between half of this and all of it after any has had work.
const LINGER: Duration = Duration::from_millis(10);

/// What an interrupt carries if it is no input's.
const NO_PLACE: u64 = u64::MAX;

/// Wakes every thread when one finds work, so that none waits for a sleeper's answer.
pub struct Wakeup {
    event: OwnedFd,
    awake_until: CachePadded<AtomicU64>,
}

impl Wakeup {
    pub fn new() -> io::Result<Arc<Self>> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Arc::new(Self { event, awake_until: CachePadded::default() }))
    }

    #[inline]
    fn awake_until(&self) -> Instant {
        Instant::from_nanos(self.awake_until.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn ring(&self, now: Instant) {
        if self.awake_until() < now + LINGER / 2
            && self.awake_until.swap((now + LINGER).as_nanos(), Ordering::Relaxed) <= now.as_nanos()
        {
            self.nudge();
        }
    }

    /// Has each sleeper make a pass, and keeps none awake.
    pub fn nudge(&self) {
        _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
    }
}

pub struct Idler {
    spin: Duration,
    last_busy: Instant,
    /// Unless it never sleeps.
    wakeup: Option<Arc<Wakeup>>,
    interrupts: OwnedFd,
}

impl Idler {
    /// On a shared CPU, the thread that would end the wait cannot run while this one spins.
    pub fn new(shares_cpu: bool, has_jobs: bool, wakeup: Option<&Arc<Wakeup>>) -> io::Result<Self> {
        let spin = match (shares_cpu, has_jobs) {
            (true, _) => Duration::ZERO,
            (false, true) => SPIN_BESIDE_JOBS,
            (false, false) => SPIN,
        };
        let interrupts = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let idler =
            Self { spin, last_busy: Instant::default(), wakeup: wakeup.cloned(), interrupts };
        wakeup
            .iter()
            .try_for_each(|wakeup| idler.wake_on(std::os::fd::AsFd::as_fd(&wakeup.event), None))?;
        Ok(idler)
    }

    /// Each new event on `interrupt` ends a [`wait`](Self::wait), so nobody needs to read it. `place`
    /// is that of its input, if it has one.
    pub fn wake_on(&self, interrupt: BorrowedFd, place: Option<usize>) -> io::Result<()> {
        let (data, flags) = (
            place.map_or(NO_PLACE, |place| place as u64),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        );
        Ok(epoll::add(&self.interrupts, interrupt, epoll::EventData::new_u64(data), flags)?)
    }

    pub fn forget(&self, interrupt: BorrowedFd) {
        _ = epoll::delete(&self.interrupts, interrupt);
    }

    /// Says whether it is time to sleep.
    #[inline]
    pub fn after_pass(&mut self, was_busy: bool, now: Instant) -> bool {
        if was_busy {
            self.last_busy = now;
            self.wakeup.iter().for_each(|wakeup| wakeup.ring(now));
        } else if self.wakeup.as_ref().is_some_and(|wakeup| wakeup.awake_until() <= now) {
            return true;
        } else if take_cpu_offer() || now.since(self.last_busy) >= self.spin {
            std::thread::yield_now();
        }
        false
    }

    /// Sleeps until an interrupt comes, and says whether one did. `heard` gets the places of inputs.
    pub fn wait(&self, longest: Duration, heard: impl FnMut(PortId)) -> bool {
        let mut events = [MaybeUninit::uninit(); 64];
        let Ok((events, _)) =
            epoll::wait(&self.interrupts, &mut events, Timespec::try_from(longest).ok().as_ref())
        else {
            return false;
        };
        let places = events.iter().map(|event| event.data.u64()).filter(|&place| place != NO_PLACE);
        places.map(|place| PortId::new(place as usize)).for_each(heard);
        !events.is_empty()
    }
}
