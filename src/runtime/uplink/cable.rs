//! A device that carries the switch's own protocol: a fabric's uplink, or a network's link.

use std::collections::VecDeque;

use dataplane::crossbar::BURST;
use dpdk::{Mbuf, Poller, Pool};

use crate::drivers::port::{Receiver, Transmitter};

pub struct Cable {
    /// None, until a device is plugged in.
    pub receiver: Option<Receiver>,
    pub transmitter: Option<Transmitter>,
    pub pool: Pool,
    /// What replaces the source address of its frames, if anything.
    pub source: Option<[u8; 6]>,
    burst: Vec<Mbuf>,
    queue: VecDeque<Mbuf>,
    max_queued: usize,
}

impl Cable {
    pub fn new(pool: Pool, max_queued: usize) -> Self {
        let (burst, queue) = (Vec::with_capacity(BURST), VecDeque::with_capacity(max_queued));
        Self { receiver: None, transmitter: None, pool, source: None, burst, queue, max_queued }
    }

    /// Frames that wait for the device.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Reads about `most` frames.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, most: usize, mut handle: impl FnMut(Mbuf)) {
        let Some(receiver) = &mut self.receiver else { return };
        for _ in 0..most / BURST {
            // What cannot be made a frame is not the protocol's, and is in no ledger.
            receiver.receive(poller, &mut self.burst, |_, _, _| {});
            let received = self.burst.len();
            for mut frame in self.burst.drain(..) {
                if frame.is_whole() || frame.linearize() {
                    handle(frame);
                }
            }
            if received < BURST {
                break;
            }
        }
    }

    /// A frame that there is no room for is lost, as on any wire.
    #[inline]
    pub fn send(&mut self, bytes: &[u8]) {
        if self.queue.len() < self.max_queued {
            self.queue.extend(self.pool.alloc(bytes.len(), |frame| {
                frame.copy_from_slice(bytes);
                self.source.iter().for_each(|source| frame[6..12].copy_from_slice(source));
            }));
        }
    }

    /// Queues a finished frame. The caller has seen to it that there is room.
    #[inline]
    pub fn push(&mut self, frame: Mbuf) {
        self.queue.push_back(frame);
    }

    #[inline]
    pub fn flush(&mut self, poller: &Poller) {
        if let Some(transmitter) = self.transmitter.as_mut().filter(|_| !self.queue.is_empty()) {
            transmitter.transmit_uncounted(poller, &mut self.queue);
        }
    }
}
