//! From the egress queues to the ports.

use control::{Instant, Lane, Lanes, PortId, PortSet};

use super::{Driver, Engine, Output, Wiring, input};
use crate::crossbar::FrameStore;
use crate::frame::DropReason;

impl<D: Driver> Engine<D> {
    /// Sends pauses, and the frames that the slow path has injected.
    #[inline]
    pub(super) fn send_own_frames(&mut self, context: &mut D::Context<'_>, now: Instant) {
        let pressure = Lane::ALL.map(|lane| self.signals.pressure(lane));
        let memory = self.bridge.memory();
        let injected = memory.slow_path.pending() | memory.mail.pending();
        let wanted = pressure.into_iter().fold(self.pausing | injected, |all, inputs| all | inputs);
        if wanted.is_empty() {
            return;
        }
        let places = wanted.into_iter().filter_map(|input| self.output_of[input]);
        for place in places.map(|place| PortId::new(place.into())).collect::<PortSet>() {
            let Output { port, queues, transmitter, pauses, refused, .. } =
                &mut self.outputs[place.index()];
            let mut send = |frame: &[u8]| {
                transmitter.as_mut().is_some_and(|it| self.driver.send(context, *port, it, frame))
            };
            if injected.contains(*port) {
                self.bridge.take_injected(*port, |frame| _ = send(frame));
                memory.mail.flush(now, *port, refused, &mut send);
            }
            let lanes = Lanes::from_fn(|lane| !(pressure[lane.index()] & *queues).is_empty());
            if lanes != Lanes::NONE || self.pausing.contains(*port) {
                let is_pausing = pauses.as_mut().is_some_and(|it| it.poll(now, lanes, send));
                self.pausing.set(*port, is_pausing);
                self.signals
                    .paused
                    .set(*port, pauses.as_ref().is_some_and(|it| it.paused(now) != Lanes::NONE));
            }
        }
    }

    #[inline]
    pub(super) fn transmit(&mut self, context: &mut D::Context<'_>, now: Instant) -> bool {
        let mut was_busy = false;
        let filled = self.wiring.take_filled() | std::mem::take(&mut self.unfinished);
        // Two queues may leave by one member of a bond, so they take turns to be first.
        if !self.signals.diverted.get().is_empty() {
            self.first_output =
                filled.starting_at(self.first_output.successor()).next().unwrap_or_default();
        }
        for busy in filled.starting_at(self.first_output) {
            let place = busy.index();
            let (egress, driver) = (&mut self.wiring.outputs_mut()[place], &mut self.driver);
            if egress.is_idle() {
                continue;
            }
            let (port, plan) = (
                self.outputs[place].port,
                self.outputs[place].plan.as_ref().map(|plan| (plan.has_link, plan.way)),
            );
            let way = plan.and_then(|(_, way)| Some(usize::from(self.output_of[way?]?)));
            let Output { port: exit, ref mut transmitter, ref pauses, .. } =
                self.outputs[way.unwrap_or(place)];
            let (queued, window) = (egress.queued(), egress.window());
            let pauses = pauses.as_ref().filter(|_| self.pausing.contains(exit) && way.is_some());
            let paused = pauses.map_or(Lanes::NONE, |pauses| pauses.paused(now));
            let mut has_moved = false;
            egress.transmit(now, paused, |queue| {
                match (plan, transmitter.as_mut().filter(|_| way.is_some())) {
                    (None, _) => queue.drain(..).for_each(|frame| {
                        driver.store().discard(port, DropReason::PortDown, frame.as_ref())
                    }),
                    (Some(_), Some(device)) => {
                        has_moved |= driver.transmit(context, exit, device, window, queue)
                    }
                    (Some(_), None) => {}
                }
            });
            if has_moved {
                egress.note_progress();
            }
            let has_link = plan.is_some_and(|(has_link, _)| has_link);
            let reason = if has_link { DropReason::Stalled } else { DropReason::PortDown };
            egress.take_stalled(|frame| driver.store().discard(port, reason, frame.as_ref()));
            self.signals.stalled.set(port, egress.is_stalled());
            was_busy |= has_moved || egress.queued() < queued;
            self.wiring.return_room(place, |place, credit| {
                input(&mut self.inputs, &mut self.remote_inputs, place).handle_credit(credit)
            });
            let is_idle = self.wiring.outputs()[place].is_idle();
            self.unfinished.set(busy, !is_idle);
            self.signals.backlogged.set(port, !is_idle);
        }
        was_busy
    }
}
