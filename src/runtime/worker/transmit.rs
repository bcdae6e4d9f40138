//! From the egress queues to the ports.

use control::{Instant, Lane, Lanes, PortSet};
use dataplane::bridge::FrameStore;
use dataplane::frame::DropReason;
use dpdk::Poller;

use super::{Outlet, Worker, input};
use crate::drivers::port::Sent;
use crate::runtime::capture::Event;

impl Worker {
    /// Pauses, and probes for loops.
    #[inline]
    pub(super) fn send_own_frames(&mut self, poller: &Poller, now: Instant) {
        let pressure = Lane::ALL.map(|lane| self.wiring.signals.pressure(lane));
        let to_probe = self.bridge.memory().loops.to_probe();
        if pressure.into_iter().fold(self.pausing | to_probe, |all, inputs| all | inputs)
            == PortSet::EMPTY
        {
            return;
        }
        for Outlet { port, queues, transmitter, pauses, .. } in &mut self.outlets {
            let mut send = |frame: &[u8]| {
                let is_sent = transmitter.as_mut().is_some_and(|transmitter| {
                    matches!(transmitter.send(poller, frame), Sent::Yes)
                });
                if is_sent {
                    self.recorder.witness(*port, Event::Sent, frame);
                }
                is_sent
            };
            if to_probe.contains(*port) {
                send(self.bridge.take_probe(*port).as_ref());
            }
            let lanes = Lanes::from_fn(|lane| !(pressure[lane.index()] & *queues).is_empty());
            if lanes != Lanes::NONE || self.pausing.contains(*port) {
                self.pausing.set(
                    *port,
                    pauses.as_mut().is_some_and(|pauses| pauses.poll(now, lanes, send)),
                );
            }
        }
    }

    #[inline]
    pub(super) fn transmit(&mut self, poller: &Poller, now: Instant) -> bool {
        let mut was_busy = false;
        for (place, Outlet { port, transmitter, plan, pauses, .. }) in
            self.outlets.iter_mut().enumerate()
        {
            let (port, egress, recorder) =
                (*port, &mut self.wiring.outputs[place], &mut self.recorder);
            if egress.is_idle() {
                continue;
            }
            let (queued, window) = (egress.queued(), egress.window());
            let pauses = pauses.as_ref().filter(|_| self.pausing.contains(port) && plan.is_some());
            egress.transmit(
                now,
                pauses.map_or(Lanes::NONE, |pauses| pauses.paused(now)),
                |queue| match (&plan, &mut *transmitter) {
                    (None, _) => queue.drain(..).for_each(|frame| {
                        recorder.discard(port, DropReason::PortDown, frame.as_ref())
                    }),
                    (Some(_), Some(transmitter)) => {
                        transmitter.follow(window);
                        transmitter.transmit(poller, port, queue, recorder)
                    }
                    (Some(_), None) => {}
                },
            );
            let reason = if plan.is_some_and(|plan| plan.has_link) {
                DropReason::Stalled
            } else {
                DropReason::PortDown
            };
            egress.take_stalled(|frame| recorder.discard(port, reason, frame.as_ref()));
            self.wiring.signals.stalled.set(port, egress.is_stalled());
            was_busy |= egress.queued() < queued;
            self.wiring.return_room(place, |place, credit| {
                input(&mut self.inlets, &mut self.remote_inputs, place).handle_credit(credit)
            });
        }
        was_busy
    }
}
