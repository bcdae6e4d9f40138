//! Who moves the frames, and how a caller waits.
//!
//! Processes and the switch may share CPUs. So whoever finds nothing to do gives its CPU up at once, and
//! sleeps soon after if its call may block.

use std::ffi::c_int;
use std::io;
use std::sync::{Arc, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::attached::Attached;
use crate::domain::{Domain, State};
use crate::ffi::{Result, ensure};
use crate::sys::*;

/// A blocking call yields for this long before it sleeps.
const YIELDING: Duration = Duration::from_micros(200);
/// A sleeper looks this often, for what another thread has done and for timers.
const LONGEST_SLEEP: Duration = Duration::from_millis(2);
/// The same while its frames wait for room in the switch, which wakes nobody.
const HELD_SLEEP: Duration = Duration::from_micros(50);
/// The domain's thread takes over when the program has not called for this long.
const NEGLECT: Duration = Duration::from_millis(10);

/// There is no descriptor to wait on, so a program must wait in the provider's own calls.
pub fn check_wait_object(kind: fi_wait_obj) -> Result<()> {
    ensure([FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD].contains(&kind), FI_ENOSYS)
}

impl State {
    /// Starts each operation whose counter has reached its threshold.
    pub fn fire_triggers(&mut self, now: Duration) {
        while let Some(trigger) =
            self.resources.counters.iter_mut().find_map(|(_, counter)| counter.take_due())
        {
            let attached = &mut self.endpoints[trigger.endpoint];
            attached.endpoint.post(trigger.to, (trigger.request)(), trigger.context);
            attached.transmit(now, &mut self.resources);
        }
    }

    fn turn(&mut self, now: Duration) {
        for (_, attached) in &mut self.endpoints {
            attached.receive(now, &self.resources);
            attached.transmit(now, &mut self.resources);
        }
        self.fire_triggers(now);
    }
}

impl Domain {
    /// Does all that can be done, for the program, and keeps the lock.
    #[inline]
    pub fn progress(&self) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        state.is_attended = true;
        state.turn(self.start.elapsed());
        state
    }

    /// Sleeps until the switch has a frame for any endpoint, or for `longest`.
    fn sleep(&self, mut longest: Duration) {
        let mut sockets = Vec::new();
        for (_, Attached { channel, is_held, .. }) in
            self.lock().endpoints.iter_mut().filter(|(_, it)| it.is_connected)
        {
            longest = match channel.consumer.arm(true) {
                false => Duration::ZERO,
                true if *is_held => longest.min(HELD_SLEEP),
                true => longest,
            };
            sockets.push(channel.socket.clone());
        }
        let mut events: Vec<_> =
            sockets.iter().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        // A wait that is interrupted only costs one more look.
        _ = poll(&mut events, Timespec::try_from(longest).ok().as_ref());
        events
            .iter()
            .zip(&sockets)
            .filter(|(event, _)| !event.revents().is_empty())
            .for_each(|(_, socket)| _ = socket.listen(false));
        self.lock()
            .endpoints
            .iter_mut()
            .for_each(|(_, attached)| _ = attached.channel.consumer.arm(false));
    }
}

/// Tries until `attempt` yields, for `timeout` milliseconds or without end if that is negative.
pub fn wait<T>(
    domain: Option<&Domain>,
    timeout: c_int,
    mut attempt: impl FnMut() -> Option<T>,
) -> Option<T> {
    let (start, limit) =
        (Instant::now(), timeout.try_into().map_or(Duration::MAX, Duration::from_millis));
    loop {
        let (found, waited) = (attempt(), start.elapsed());
        match domain {
            _ if found.is_some() || waited >= limit => return found,
            _ if waited < YIELDING => thread::yield_now(),
            Some(domain) => domain.sleep(LONGEST_SLEEP.min(limit - waited)),
            None => thread::sleep(LONGEST_SLEEP),
        }
    }
}

/// Starts the thread that serves peers while the program computes. It ends when the domain is closed.
pub fn start_thread(domain: Arc<Domain>) -> io::Result<JoinHandle<()>> {
    let attend = move || {
        loop {
            let mut state = domain.lock();
            if state.is_closed {
                return;
            } else if std::mem::take(&mut state.is_attended) {
                drop(state);
                thread::sleep(NEGLECT);
            } else {
                state.turn(domain.start.elapsed());
                drop(state);
                domain.sleep(NEGLECT);
            }
        }
    };
    // The program's signals must go to its own threads, and a new thread has its parent's mask.
    // SAFETY: all zeroes is a valid set, and each call gets whole sets.
    unsafe {
        let [mut all, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let started = thread::Builder::new().name("osmosis".into()).spawn(attend);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}
