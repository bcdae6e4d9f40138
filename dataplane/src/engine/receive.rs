//! From the ports into the VOQs.

use control::{Instant, Lanes, PortSet};

use super::{Driver, Engine, Input, Output, Wiring};
use crate::bridge::Origin;
use crate::crossbar::flow_control::PauseFrame;
use crate::crossbar::{BURST, FrameStore, Ingress};

/// What a busy port may bring in each pass: several bursts of short frames, so that trains are
/// long. Counting bytes keeps shares fair when the worker itself is the bottleneck.
const BYTES_PER_PASS: isize = 8192;
/// Polls in an idle pass of an engine that has only its ports to hear from. The rest of a pass
/// takes as long as several, and a frame that comes then has to wait.
const IDLE_POLLS: usize = 32;

fn obey<D: Driver>(
    output: Option<&mut Output<D>>,
    pausing: &mut PortSet,
    now: Instant,
    pause: PauseFrame,
) {
    if let Some(Output { port, pauses: Some(pauses), .. }) = output {
        pauses.handle_frame(now, pause);
        pausing.insert(*port);
    }
}

impl<D: Driver> Engine<D> {
    #[inline]
    pub(super) fn receive(&mut self, context: &mut D::Context<'_>, now: Instant) -> bool {
        let (places, mut frames) = (self.polled.len(), 0);
        let enough = if self.was_busy { D::FRAMES_PER_PASS } else { D::FRAMES_AFTER_IDLE };
        let is_waiting = !self.was_busy && self.uplink.is_none() && self.wiring.is_alone();
        for _ in 0..if is_waiting { places.max(IDLE_POLLS) } else { places } {
            let turn = if self.next_input < places { self.next_input } else { 0 };
            self.next_input = turn + 1;
            let Some(place) = self.polled.get(turn).map(|&place| usize::from(place)) else { break };
            let input = &mut self.inputs[place];
            if !input.is_silent(context, &mut self.burst, &mut self.driver) {
                frames += self.poll(place, context, now);
            }
            if frames >= enough {
                break;
            }
        }
        if frames == 0 {
            // Nobody else wants the time. An input that has not passed its frames on yet gains nothing
            // by reading more, which would only push them out of the CPU's cache.
            for &place in &self.polled {
                let input = &mut self.inputs[usize::from(place)];
                if input.is_empty() {
                    input.allowance = 0;
                }
            }
        }
        frames > 0
    }

    /// Forwards what the input at `place` has, as far as it has room, and returns how many frames that was.
    /// The engine may have read the first of them already.
    #[inline(never)]
    pub fn poll(&mut self, place: usize, context: &mut D::Context<'_>, now: Instant) -> usize {
        let input = &mut self.inputs[place];
        let Input { port, receiver: Some(receiver), ingress, remote, allowance, .. } = input else {
            return 0;
        };
        let port = *port;
        let (mut frames, mut is_held) =
            (0, input.pressure == Lanes::ALL && input.headroom.is_none());
        *allowance = (*allowance).min(0) + BYTES_PER_PASS;
        while *allowance > 0 {
            let unreachable = || self.bridge.memory().remote.unreachable.get();
            is_held = !(ingress.is_plainly_ready()
                || ingress.is_ready(now, self.signals.stalled.get()))
                || remote
                    .as_mut()
                    .is_some_and(|it| !(it.is_plainly_ready() || it.is_ready(now, unreachable())));
            if is_held && self.burst.is_empty() {
                break;
            }
            if self.burst.is_empty() {
                self.driver.receive(context, port, receiver, &mut self.burst);
            }
            let received = self.burst.len();
            frames += received;
            if received == 0 {
                break;
            }
            *allowance -= self.driver.admit(port, &mut self.burst) as isize;
            // What is not IP has no hash, so pauses come by the first queue, whose place is the output's.
            let obey = |pause| obey(self.outputs.get_mut(place), &mut self.pausing, now, pause);
            let (origin, store) = (Origin::Port(port, remote.as_mut()), self.driver.store());
            self.bridge.forward_burst(now, &mut self.burst, origin, ingress, store, obey);
            if received < BURST {
                break;
            }
        }
        input.has_received |= frames > 0;
        ingress.announce(&mut self.wiring);
        if let (Some(remote), Some(uplink)) = (&mut *remote, &mut self.uplink) {
            remote.announce(uplink);
        }
        self.has_overflowed |=
            ingress.has_overflowed() || remote.as_ref().is_some_and(Ingress::has_overflowed);
        let pressure = if is_held { Lanes::ALL } else { input.pressure_of_queues() };
        if std::mem::replace(&mut input.pressure, pressure) != pressure {
            self.signals.set_pressure(input.ingress.port(), pressure);
        }
        frames
    }

    /// Has the output at `place` obey a pause, as if it had just been received.
    pub fn handle_pause(&mut self, place: usize, now: Instant, pause: PauseFrame) {
        obey(self.outputs.get_mut(place), &mut self.pausing, now, pause);
    }

    /// Moves frames from the overflow buffers into the VOQs, whether or not their ports are still read.
    #[cold]
    pub(super) fn refill(&mut self) {
        let store = self.driver.store();
        let mut restore = |len, annotations, fill: &mut dyn FnMut(&mut [u8])| {
            store.allocate(len, annotations, fill)
        };
        self.has_overflowed = false;
        for &place in &self.polled {
            let Input { ingress, remote, .. } = &mut self.inputs[usize::from(place)];
            ingress.refill(&mut restore);
            ingress.announce(&mut self.wiring);
            self.has_overflowed |= ingress.has_overflowed();
            if let (Some(remote), Some(uplink)) = (remote, &mut self.uplink) {
                remote.refill(&mut restore);
                remote.announce(uplink);
                self.has_overflowed |= remote.has_overflowed();
            }
        }
    }
}

impl<D: Driver> Input<D> {
    /// Whether there is nothing to do. One that is empty and in credit is polled to find out.
    #[inline(always)]
    fn is_silent(
        &mut self,
        context: &mut D::Context<'_>,
        burst: &mut Vec<D::Frame>,
        driver: &mut D,
    ) -> bool {
        let has_work = !self.is_empty() || self.allowance < 0;
        let Some(receiver) = &mut self.receiver else { return true };
        if has_work {
            return false;
        }
        driver.receive(context, self.port, receiver, burst);
        burst.is_empty()
    }

    #[inline]
    fn pressure_of_queues(&self) -> Lanes {
        let Some(headroom) = self.headroom else { return Lanes::NONE };
        let adapters = self.remote.iter().chain([&self.ingress]);
        Lanes::from_fn(|lane| {
            adapters.clone().any(|it| it.pressure(headroom, self.pressure).contains(lane))
        })
    }
}
