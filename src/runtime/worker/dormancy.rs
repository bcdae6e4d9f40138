//! Leaving quiet inputs out of the passes, so that an idle port costs a busy worker nothing.
//!
//! An input that has been quiet for one period has its interrupt armed, and after a second it is no
//! longer polled. Its interrupt wakes it. The period between covers a peer that was writing a frame
//! just as it was armed.

use std::time::Duration;

use control::{Instant, PortId, PortSet};
use dpdk::Poller;

use super::Worker;

const PERIOD: Duration = Duration::from_millis(4);
/// Asking for interrupts is a system call, so a worker that has traffic asks only this often, and just
/// after it has sent, when a frame is least likely to be waiting. The first frame of a quiet port can
/// wait twice this long.
const LISTENING_GAP: Duration = Duration::from_micros(50);

#[derive(Default)]
pub(super) struct Dormancy {
    /// The places of the inputs whose interrupt is armed, dormant or not.
    armed: PortSet,
    sweep_at: Instant,
    listen_at: Instant,
    /// Until then, the worker counts as having traffic.
    busy_until: Instant,
    /// The armed input that was last polled anyway.
    checked: PortId,
}

impl Worker {
    /// Call it after each pass. Says whether it has forwarded anything.
    #[inline]
    pub(super) fn watch_quiet_inputs(&mut self, poller: &Poller, now: Instant) -> bool {
        let dormancy = &mut self.dormancy;
        if self.engine.was_busy() {
            dormancy.busy_until = now + LISTENING_GAP;
        }
        if now < dormancy.busy_until && (now < dormancy.listen_at || !self.engine.was_busy()) {
            return false;
        }
        dormancy.listen_at = now + LISTENING_GAP;
        // A worker that is about to sleep hears its interrupts then.
        let has_armed = !dormancy.armed.is_empty();
        let will_sleep = has_armed
            && self.is_armed
            && self.may_sleep
            && !self.engine.was_busy()
            && self.is_empty();
        if has_armed && !will_sleep {
            self.listen(Duration::ZERO);
        }
        now >= self.dormancy.sweep_at && self.sweep(poller, now)
    }

    /// Waits up to `longest` for interrupts, and wakes their inputs. Says whether any came.
    pub(super) fn listen(&mut self, longest: Duration) -> bool {
        let mut places = PortSet::EMPTY;
        let has_heard = self.idler.wait(longest, |place| places.insert(place));
        (places & self.dormancy.armed).into_iter().for_each(|place| self.wake(place.index()));
        has_heard
    }

    /// Has the input at `place` polled again, for two periods at least.
    pub(super) fn wake(&mut self, place: usize) {
        let input = &mut self.engine.inputs[place];
        input
            .receiver
            .as_mut()
            .and_then(|it| it.if_interruptible())
            .map(|reader| reader.arm(false));
        input.has_received = true;
        self.dormancy.armed.remove(PortId::new(place));
        self.engine.set_dormant(place, false);
    }

    #[cold]
    fn sweep(&mut self, mut poller: &Poller, now: Instant) -> bool {
        self.dormancy.sweep_at = now + PERIOD;
        for place in
            self.engine.polled().iter().map(|&place| PortId::new(place.into())).collect::<PortSet>()
        {
            let (input, was_armed) =
                (&mut self.engine.inputs[place.index()], self.dormancy.armed.contains(place));
            let is_quiet = !std::mem::take(&mut input.has_received) && input.is_empty();
            match input.receiver.as_mut().map(|receiver| receiver.if_interruptible()) {
                None => self.engine.set_dormant(place.index(), is_quiet),
                Some(Some(reader)) if is_quiet || was_armed => {
                    if is_quiet && reader.arm(true) {
                        self.dormancy.armed.insert(place);
                        self.engine.set_dormant(place.index(), was_armed);
                    } else {
                        self.wake(place.index());
                    }
                }
                Some(_) => {}
            }
        }
        // A peer may ignore the request for interrupts, so one armed input is polled in each period.
        let next = self.dormancy.armed.starting_at(self.dormancy.checked.successor()).next();
        let Some(place) = next.filter(|_| self.engine.is_receiving) else { return false };
        self.dormancy.checked = place;
        let has_frames = self.engine.poll(place.index(), &mut poller, now) > 0;
        if has_frames || !self.engine.inputs[place.index()].is_empty() {
            self.wake(place.index());
        }
        has_frames
    }
}
