//! One transmit queue of a port. This is where a large send is cut, if the port cannot take it.

use std::collections::VecDeque;

use control::{Cells, PortId};
use dataplane::crossbar::FrameStore;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MAX_FRAME;
use dataplane::frame::offload::LargeSend;
use dpdk::{Mbuf, Poller};

use super::DpdkWriter;
use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

/// Frames offered in one call.
pub(super) const OFFER: usize = 64;
/// Each worker can be part of the way through one packet, and so can a paused lane.
const MAX_CUTS: usize = 64;

/// What a port has done with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    Yes,
    /// The device is full, so the frame will be offered again.
    NotNow,
    /// The device will never take this frame, so it is dropped as `refused`.
    Never,
}

/// The way out of one of our own drivers, which copies frames. A worker calls it, so it must not block.
pub trait Writer: Send {
    /// Sends a copy of one finished frame.
    fn send(&mut self, frame: &[u8]) -> Sent;

    /// Returns how many of these finished frames it took, and what it says to the next.
    fn send_burst(&mut self, frames: &[Mbuf]) -> (usize, Sent) {
        for (taken, frame) in frames.iter().enumerate() {
            match self.send(frame.as_ref()) {
                Sent::Yes => {}
                refusal => return (taken, refusal),
            }
        }
        (frames.len(), Sent::Yes)
    }

    /// Sends a copy of a large send. With `None`, the packet is cut and comes as frames.
    fn send_large(&mut self, _packet: &[u8], _headers: LargeSend) -> Option<Sent> {
        None
    }

    /// Has a queue behind it follow the egress window too.
    fn follow(&mut self, _window: Cells) {}
}

/// DPDK's queues are the fast path, so they are called directly.
enum Queue {
    Dpdk(DpdkWriter),
    Own(Box<dyn Writer>),
}

pub struct Transmitter {
    queue: Queue,
    /// The large sends that the port has taken part of, each with the number of its frames taken.
    cuts: Vec<(Mbuf, usize)>,
    /// Whether it has taken part of one since this was last cleared.
    pub has_moved: bool,
}

impl Transmitter {
    pub fn dpdk(writer: DpdkWriter) -> Self {
        Self::new(Queue::Dpdk(writer))
    }

    pub fn own(writer: impl Writer + 'static) -> Self {
        Self::new(Queue::Own(Box::new(writer)))
    }

    fn new(queue: Queue) -> Self {
        Self { queue, cuts: Vec::with_capacity(MAX_CUTS), has_moved: false }
    }

    /// Offers the first `count` frames of `queue`. Removes and accounts for those that the port takes
    /// or will never take, and says whether that was all of them.
    #[inline]
    pub fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        count: usize,
        recorder: &mut Recorder,
    ) -> bool {
        let rest = queue.len() - count;
        while queue.len() > rest {
            recorder.make_room(OFFER);
            let offer = (queue.len() - rest).min(queue.as_slices().0.len()).min(OFFER);
            let next = match &mut self.queue {
                _ if queue[0].segment_size().is_some() => {
                    self.transmit_large(poller, port, queue, recorder)
                }
                Queue::Dpdk(writer) => writer.transmit(poller, port, queue, offer, recorder),
                Queue::Own(writer) => transmit_copies(&mut **writer, port, queue, offer, recorder),
            };
            match next {
                Sent::Yes => {}
                Sent::NotNow => return false,
                Sent::Never => queue
                    .drain(..1)
                    .for_each(|frame| recorder.discard(port, DropReason::Refused, frame.as_ref())),
            }
        }
        true
    }

    /// Offers the large send at the front of `queue`, and removes it if the port has all of it.
    #[inline(never)]
    fn transmit_large(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        recorder: &mut Recorder,
    ) -> Sent {
        let packet = &queue[0];
        let Some(headers) =
            packet.segment_size().and_then(|size| LargeSend::of(packet.as_ref(), size))
        else {
            return Sent::Never;
        };
        // A packet that only this list still has was dropped from its queue.
        self.cuts.retain(|(other, _)| !other.is_exclusive());
        let begun =
            self.cuts.iter().position(|(other, _)| std::ptr::eq(other.as_ref(), packet.as_ref()));
        let first = begun.map_or(0, |index| self.cuts.swap_remove(index).1);
        let whole = match &mut self.queue {
            Queue::Own(writer) if first == 0 => writer.send_large(packet.as_ref(), headers),
            _ => None,
        };
        let sent = whole.unwrap_or_else(|| self.cut(poller, packet, headers, first));
        if sent == Sent::Yes {
            count_and_free(port, queue, 1, recorder);
        }
        sent
    }

    /// Sends the packet's frames from the `first`, as far as the port takes them.
    fn cut(&mut self, poller: &Poller, packet: &Mbuf, headers: LargeSend, first: usize) -> Sent {
        let (bytes, finisher, mut buffer) = (packet.as_ref(), headers.finisher(), [0; MAX_FRAME]);
        for index in first..finisher.frames(bytes) {
            let (len, write) = (finisher.frame_len(bytes, index), |frame: &mut [u8]| {
                finisher.write(bytes, index, frame)
            });
            let sent = match (&mut self.queue, buffer.get_mut(..len)) {
                (_, None) => Sent::Never,
                (Queue::Dpdk(writer), _) => writer.send_in_order(poller, len, write),
                (Queue::Own(writer), Some(frame)) => {
                    write(frame);
                    writer.send(frame)
                }
            };
            if sent == Sent::NotNow && index > 0 && self.cuts.len() < MAX_CUTS {
                self.cuts.push((packet.share(), index));
                self.has_moved |= index > first;
            }
            if sent != Sent::Yes {
                return sent;
            }
        }
        Sent::Yes
    }

    /// As [`transmit`](Self::transmit), for finished frames that are in no ledger and are not short.
    #[inline]
    pub fn transmit_uncounted(&mut self, poller: &Poller, queue: &mut VecDeque<Mbuf>) {
        match &mut self.queue {
            Queue::Dpdk(writer) => {
                while writer.queue.transmit(poller, queue, OFFER as u16) == OFFER {}
            }
            Queue::Own(writer) => {
                while !queue.is_empty() {
                    let (taken, next) = writer.send_burst(queue.as_slices().0);
                    Mbuf::free_front(queue, taken + usize::from(next == Sent::Never));
                    if next == Sent::NotNow {
                        return;
                    }
                }
            }
        }
    }

    /// Sends a copy of a frame, ahead of all that it can.
    pub fn send(&mut self, poller: &Poller, frame: &[u8]) -> Sent {
        match &mut self.queue {
            Queue::Dpdk(writer) => writer.send_ahead(poller, frame),
            Queue::Own(writer) => writer.send(frame),
        }
    }

    /// Has a queue in the kernel follow the egress window too.
    #[inline]
    pub fn follow(&mut self, window: Cells) {
        if let Queue::Own(writer) = &mut self.queue {
            writer.follow(window);
        }
    }

    /// The only source address that its device is sure to carry, unless it carries all.
    pub fn own_address(&self) -> Option<[u8; 6]> {
        match &self.queue {
            Queue::Dpdk(writer) => writer.own_address,
            Queue::Own(_) => None,
        }
    }
}

/// Offers up to `offer` frames, as far as the first large send. Returns what is said to the next.
#[inline(never)]
fn transmit_copies(
    writer: &mut dyn Writer,
    port: PortId,
    queue: &mut VecDeque<Mbuf>,
    offer: usize,
    recorder: &mut Recorder,
) -> Sent {
    let frames = &queue.as_slices().0[..offer];
    let finished = frames.iter().take_while(|frame| frame.segment_size().is_none()).count();
    let (taken, next) = writer.send_burst(&frames[..finished]);
    count_and_free(port, queue, taken, recorder);
    next
}

/// The port has taken copies of the first `taken` frames.
#[inline]
fn count_and_free(port: PortId, queue: &mut VecDeque<Mbuf>, taken: usize, recorder: &mut Recorder) {
    let frames = &queue.as_slices().0[..taken];
    recorder.count_sent(port, frames, |_| true);
    if !recorder.captures.is_empty() {
        frames.iter().for_each(|frame| recorder.capture(port, Event::Sent, frame.as_ref()));
    }
    Mbuf::free_front(queue, taken);
}
