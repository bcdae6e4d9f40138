//! DPDK's buffers and real ports, as the engine's driver.

use std::collections::VecDeque;

use control::{Cells, PortId};
use dataplane::engine::Driver;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller};

use crate::drivers::port::{Receiver, Sent};
use crate::runtime::outlet::Outlet;
use crate::runtime::uplink::UplinkHandle;
use crate::runtime::wiring::Mesh;
use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

pub struct Live {
    pub recorder: Recorder,
}

impl Driver for Live {
    type Frame = Mbuf;
    type Store = Recorder;
    type Receiver = Receiver;
    type Transmitter = Outlet;
    type Wiring = Mesh;
    type Uplink = UplinkHandle;
    type Context<'a> = &'a Poller;

    #[inline]
    fn store(&mut self) -> &mut Recorder {
        &mut self.recorder
    }

    #[inline(always)]
    fn receive(
        &mut self,
        poller: &mut &Poller,
        port: PortId,
        receiver: &mut Receiver,
        burst: &mut Vec<Mbuf>,
    ) {
        receiver.receive(poller, burst, |reason, len, start| {
            self.recorder.reject(port, reason, len, start)
        });
    }

    /// Notes when the frames came, and rejects any that is not whole.
    #[inline]
    fn admit(&mut self, port: PortId, burst: &mut Vec<Mbuf>) -> usize {
        let recorder = &mut self.recorder;
        if !recorder.captures.is_empty() {
            burst.iter().for_each(|frame| recorder.capture(port, Event::Received, frame.as_ref()));
        }
        let (now, mut bytes, mut differences) = (recorder.stamp(recorder.now), 0, 0);
        let Some(field) = burst.first().map(Mbuf::stamp_field) else { return 0 };
        for frame in &*burst {
            bytes += frame.frame_len();
            differences |= frame.frame_len() ^ frame.as_ref().len();
            field.set(frame, now);
        }
        if differences != 0 {
            // Some drivers use less of a buffer than it has. One that fits no buffer is over every MTU.
            for frame in burst.extract_if(.., |frame| !frame.is_whole() && !frame.linearize()) {
                recorder.reject(port, DropReason::Oversized, frame.frame_len(), frame.as_ref());
            }
        }
        bytes.max(burst.len() * MIN_FRAME)
    }

    #[inline]
    fn transmit(
        &mut self,
        poller: &mut &Poller,
        port: PortId,
        outlet: &mut Outlet,
        window: Cells,
        queue: &mut VecDeque<Mbuf>,
    ) -> bool {
        outlet.transmit(poller, port, window, queue, &mut self.recorder)
    }

    fn send(
        &mut self,
        poller: &mut &Poller,
        port: PortId,
        outlet: &mut Outlet,
        frame: &[u8],
    ) -> bool {
        let is_sent = outlet.send(poller, frame) == Sent::Yes;
        if is_sent {
            self.recorder.capture(port, Event::Sent, frame);
        }
        is_sent
    }
}
