//! A transmit queue of one of DPDK's drivers. It takes the buffers themselves, so they must be
//! finished, long enough, and in memory that a device can reach.

use std::collections::VecDeque;

use control::PortId;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller, Pool, TxQueue};

use super::Sent;
use super::transmitter::OFFER;
use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

/// Each frame that is offered costs a look, so a port that was full gets fewer.
const CAUTIOUS_OFFER: usize = 8;

pub struct DpdkWriter {
    pub queue: TxQueue,
    /// A second queue, for the switch's own frames.
    pub urgent: Option<TxQueue>,
    pub pool: Pool,
    pub min_frame: usize,
    pub own_address: Option<[u8; 6]>,
    pub was_full: bool,
}

impl DpdkWriter {
    /// Offers up to `offer` frames, as far as the first large send. Returns what is said to the next.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        offer: usize,
        recorder: &mut Recorder,
    ) -> Sent {
        let mut offer = if self.was_full { offer.min(CAUTIOUS_OFFER) } else { offer };
        let (frames, pool, min_frame) =
            (&mut queue.as_mut_slices().0[..offer], self.pool, self.min_frame);
        // Large sends have a pool of their own, so this finds those too.
        let fit = recorder.count_sent(port, frames, |frame| {
            frame.is_from(pool) && frame.frame_len() >= min_frame
        });
        if fit < offer {
            let mended = self.make_fit(&mut frames[fit..]);
            offer = fit + recorder.count_sent(port, &frames[fit..][..mended], |_| true);
        }
        let taken = match recorder.captures.is_empty() {
            true => self.queue.transmit(poller, queue, offer as u16),
            false => self.transmit_captured(poller, port, queue, offer, recorder),
        };
        if taken < offer {
            recorder.uncount(port, queue.range(..offer - taken));
        }
        self.was_full = taken < offer.max(1);
        if self.was_full { Sent::NotNow } else { Sent::Yes }
    }

    /// Replaces frames with copies where it must. Returns how many, from the first, are now fit.
    #[inline(never)]
    fn make_fit(&self, frames: &mut [Mbuf]) -> usize {
        let fit = |frame: &mut Mbuf| match self.min_frame.saturating_sub(frame.frame_len()) {
            _ if frame.segment_size().is_some() => None,
            0 if !frame.is_on_demand() => Some(()),
            missing => {
                frame.copy_to(self.pool, &[0; MIN_FRAME][..missing]).map(|copy| *frame = copy)
            }
        };
        frames.iter_mut().map_while(fit).count()
    }

    #[cold]
    fn transmit_captured(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        offer: usize,
        recorder: &mut Recorder,
    ) -> usize {
        let kept: [_; OFFER] = std::array::from_fn(|index| queue.get(index).map(Mbuf::share));
        let taken = self.queue.transmit(poller, queue, offer as u16);
        for frame in kept[..taken].iter().flatten() {
            recorder.capture(port, Event::Sent, frame.as_ref());
        }
        taken
    }

    /// Sends a frame of `len` bytes, which `write` writes, behind those that it has been given.
    pub(super) fn send_in_order(
        &mut self,
        poller: &Poller,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> Sent {
        let frame = self.pool.alloc(len.max(self.min_frame), |frame| {
            frame[len..].fill(0);
            write(&mut frame[..len]);
        });
        send(&mut self.queue, poller, frame)
    }

    pub(super) fn send_ahead(&mut self, poller: &Poller, bytes: &[u8]) -> Sent {
        let frame = self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
        send(self.urgent.as_mut().unwrap_or(&mut self.queue), poller, frame)
    }
}

fn send(queue: &mut TxQueue, poller: &Poller, frame: Option<Mbuf>) -> Sent {
    if frame.is_some_and(|frame| queue.send(poller, frame)) { Sent::Yes } else { Sent::NotNow }
}
