//! From the egress queues to the ports.

use control::{Instant, Lane, Lanes};

use super::{Driver, Engine, Output, Wiring, input};
use crate::bridge::FrameStore;
use crate::frame::DropReason;

impl<D: Driver> Engine<D> {
    /// Sends pauses, and the frames that the slow path has injected.
    #[inline]
    pub(super) fn send_own_frames(&mut self, context: &mut D::Context<'_>, now: Instant) {
        let pressure = Lane::ALL.map(|lane| self.signals.pressure(lane));
        let injected = self.bridge.memory().slow_path.pending();
        let wanted = pressure.into_iter().fold(self.pausing | injected, |all, inputs| all | inputs);
        if wanted.is_empty() {
            return;
        }
        for Output { port, queues, transmitter, pauses, .. } in &mut self.outputs {
            let mut send = |frame: &[u8]| {
                transmitter.as_mut().is_some_and(|it| self.driver.send(context, *port, it, frame))
            };
            if injected.contains(*port) {
                self.bridge.take_injected(*port, |frame| _ = send(frame));
            }
            let lanes = Lanes::from_fn(|lane| !(pressure[lane.index()] & *queues).is_empty());
            if lanes != Lanes::NONE || self.pausing.contains(*port) {
                let is_pausing = pauses.as_mut().is_some_and(|it| it.poll(now, lanes, send));
                self.pausing.set(*port, is_pausing);
            }
        }
    }

    #[inline]
    pub(super) fn transmit(&mut self, context: &mut D::Context<'_>, now: Instant) -> bool {
        let mut was_busy = false;
        for (place, output) in self.outputs.iter_mut().enumerate() {
            let Output { port, ref mut transmitter, ref plan, ref pauses, .. } = *output;
            let (egress, driver) = (&mut self.wiring.outputs_mut()[place], &mut self.driver);
            if egress.is_idle() {
                continue;
            }
            let (queued, window) = (egress.queued(), egress.window());
            let pauses = pauses.as_ref().filter(|_| self.pausing.contains(port) && plan.is_some());
            let paused = pauses.map_or(Lanes::NONE, |pauses| pauses.paused(now));
            egress.transmit(now, paused, |queue| match (plan, &mut *transmitter) {
                (None, _) => queue.drain(..).for_each(|frame| {
                    driver.store().discard(port, DropReason::PortDown, frame.as_ref())
                }),
                (Some(_), Some(device)) => driver.transmit(context, port, device, window, queue),
                (Some(_), None) => {}
            });
            let has_link = plan.is_some_and(|plan| plan.has_link);
            let reason = if has_link { DropReason::Stalled } else { DropReason::PortDown };
            egress.take_stalled(|frame| driver.store().discard(port, reason, frame.as_ref()));
            self.signals.stalled.set(port, egress.is_stalled());
            was_busy |= egress.queued() < queued;
            self.wiring.return_room(place, |place, credit| {
                input(&mut self.inputs, &mut self.remote_inputs, place).handle_credit(credit)
            });
        }
        was_busy
    }
}
