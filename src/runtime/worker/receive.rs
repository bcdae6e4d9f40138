//! From the ports into the VOQs.

use control::{Instant, Lanes, PortId, PortSet};
use dataplane::bridge::Origin;
use dataplane::crossbar::{BURST, Ingress};
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller};

use super::{Inlet, Worker};
use crate::runtime::capture::Event;
use crate::runtime::recorder::Recorder;

/// What a busy port may bring in each pass: several bursts of short frames, so that trains are
/// long. Counting bytes keeps shares fair when the worker itself is the bottleneck.
const BYTES_PER_PASS: isize = 8192;
/// Once a pass has this many frames, the remaining ports wait for the next. More would not fit
/// the CPU's cache, or the pool's.
const FRAMES_PER_PASS: usize = 256;
/// Polls in an idle pass of a worker that has only its ports to hear from. The rest of a pass
/// takes as long as several, and a frame that comes then has to wait.
const IDLE_POLLS: usize = 32;

/// Notes when the frames came, rejects any that is not whole, and returns their bytes on a wire.
#[inline]
fn stamp(burst: &mut Vec<Mbuf>, port: PortId, recorder: &mut Recorder) -> usize {
    let (now, mut bytes, mut has_chained) = (recorder.now.as_nanos(), 0, false);
    let Some(field) = burst.first().map(Mbuf::stamp_field) else { return 0 };
    for frame in &*burst {
        bytes += frame.frame_len().max(MIN_FRAME);
        has_chained |= !frame.is_whole();
        field.set(frame, now);
    }
    if has_chained {
        // Some drivers use less of a buffer than it has. One that fits no buffer is over every MTU.
        for frame in burst.extract_if(.., |frame| !frame.is_whole() && !frame.linearize()) {
            recorder.reject(port, DropReason::Oversized, frame.frame_len(), frame.as_ref());
        }
    }
    bytes
}

impl Worker {
    #[inline]
    pub(super) fn receive(&mut self, poller: &Poller, now: Instant) -> bool {
        let (places, mut frames) = (self.inlets.len(), 0);
        // After an idle pass, the first frame does not wait for the other ports to be polled.
        let enough = if self.was_busy { FRAMES_PER_PASS } else { 1 };
        let is_waiting = !self.was_busy && self.far.is_none() && self.wiring.is_alone();
        for _ in 0..if is_waiting { places.max(IDLE_POLLS) } else { places } {
            let place = self.next_inlet;
            self.next_inlet = if place + 1 < places { place + 1 } else { 0 };
            let Some(inlet) = self.inlets.get_mut(place) else { break };
            if !inlet.is_silent(poller, &mut self.burst, &mut self.recorder) {
                frames += self.receive_at(place, poller, now);
            }
            if frames >= enough {
                break;
            }
        }
        if frames == 0 {
            // Nobody else wants the time.
            self.inlets.iter_mut().for_each(|inlet| inlet.allowance = 0);
        }
        frames > 0
    }

    /// `burst` may have the first frames already.
    #[inline(never)]
    fn receive_at(&mut self, place: usize, poller: &Poller, now: Instant) -> usize {
        let inlet = &mut self.inlets[place];
        let Inlet { port, receiver: Some(receiver), ingress, remote, allowance, .. } = inlet else {
            return 0;
        };
        let (port, recorder, stalled) =
            (*port, &mut self.recorder, self.wiring.signals.stalled.get());
        let unreachable = self.far.as_ref().map_or(PortSet::EMPTY, |far| far.unreachable.get());
        let (mut frames, mut is_held) =
            (0, inlet.pressure == Lanes::ALL && inlet.headroom.is_none());
        *allowance = (*allowance).min(0) + BYTES_PER_PASS;
        while *allowance > 0 {
            is_held = !ingress.is_ready(now, stalled)
                || remote.as_mut().is_some_and(|remote| !remote.is_ready(now, unreachable));
            if is_held && self.burst.is_empty() {
                break;
            }
            if self.burst.is_empty() {
                receiver.receive(poller, &mut self.burst, |reason, len, start| {
                    recorder.reject(port, reason, len, start)
                });
            }
            if !recorder.captures.is_empty() {
                self.burst
                    .iter()
                    .for_each(|frame| recorder.witness(port, Event::Received, frame.as_ref()));
            }
            let received = self.burst.len();
            frames += received;
            if received == 0 {
                break;
            }
            *allowance -= stamp(&mut self.burst, port, recorder) as isize;
            // What is not IP has no hash, so pauses come by the first queue, whose place is the outlet's.
            let obey = |pause| {
                let outlet = self.outlets.get_mut(place);
                if let Some(pauses) = outlet.and_then(|outlet| outlet.pauses.as_mut()) {
                    pauses.handle_frame(now, pause);
                    self.pausing.insert(port);
                }
            };
            let origin = Origin::Port(port, remote.as_mut());
            self.bridge.forward_burst(now, &mut self.burst, origin, (ingress, recorder), obey);
            if received < BURST {
                break;
            }
        }
        ingress.announce(&mut self.wiring);
        if let (Some(remote), Some(far)) = (&mut *remote, &mut self.far) {
            remote.announce(far);
        }
        self.has_overflowed |=
            ingress.has_overflowed() || remote.as_ref().is_some_and(Ingress::has_overflowed);
        let pressure = if is_held { Lanes::ALL } else { inlet.pressure_of_queues() };
        if std::mem::replace(&mut inlet.pressure, pressure) != pressure {
            self.wiring.signals.set_pressure(inlet.ingress.port(), pressure);
        }
        frames
    }
}

impl Worker {
    /// Moves frames from the overflow buffers into the VOQs, whether or not their ports are still read.
    #[cold]
    pub(super) fn refill(&mut self) {
        let restore = |len, arrival: Instant, fill: &mut dyn FnMut(&mut [u8])| {
            self.pool.alloc(len, fill).inspect(|frame| frame.set_stamp(arrival.as_nanos()))
        };
        self.has_overflowed = false;
        for Inlet { ingress, remote, .. } in &mut self.inlets {
            ingress.refill(restore);
            ingress.announce(&mut self.wiring);
            self.has_overflowed |= ingress.has_overflowed();
            if let (Some(remote), Some(far)) = (remote, &mut self.far) {
                remote.refill(restore);
                remote.announce(far);
                self.has_overflowed |= remote.has_overflowed();
            }
        }
    }
}

impl Inlet {
    /// Whether there is nothing to do. One that is empty and in credit is polled to find out.
    #[inline(always)]
    fn is_silent(
        &mut self,
        poller: &Poller,
        burst: &mut Vec<Mbuf>,
        recorder: &mut Recorder,
    ) -> bool {
        let Some(receiver) = &mut self.receiver else { return true };
        let queued = self.ingress.queued() + self.remote.as_ref().map_or(0, Ingress::queued);
        if queued > 0 || self.pressure != Lanes::NONE || self.allowance < 0 {
            return false;
        }
        receiver.receive(poller, burst, |reason, len, start| {
            recorder.reject(self.port, reason, len, start)
        });
        burst.is_empty()
    }

    /// Both lanes share one queue for other nodes.
    #[inline]
    fn pressure_of_queues(&self) -> Lanes {
        let Some(headroom) = self.headroom else { return Lanes::NONE };
        let before = if self.pressure == Lanes::ALL { Lanes::ALL } else { Lanes::NONE };
        match &self.remote {
            Some(remote) if remote.pressure(headroom, before) != Lanes::NONE => Lanes::ALL,
            _ => self.ingress.pressure(headroom, self.pressure),
        }
    }
}
