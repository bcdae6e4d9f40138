//! The ends of a port that workers hold, of any kind.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use control::{Cells, PortId};
use dataplane::bridge::FrameStore;
use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller, Pool, RxQueue, TxQueue};

use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

/// Frames offered in one call. Each costs a look, so a port that was full gets fewer.
const OFFER: usize = 64;
const CAUTIOUS_OFFER: usize = 8;

/// Those of a device that is started.
pub struct Ends {
    pub receivers: Vec<Receiver>,
    pub transmitter: Transmitter,
}

/// Gets what cannot be made a frame: why, its length, and its start.
pub type Reject<'a> = &'a mut dyn FnMut(DropReason, usize, &[u8]);

/// A receive queue of one of our own drivers. A worker calls it, so it must not block.
pub trait Reader: Send {
    /// Fills the empty `burst` with up to [`BURST`] frames.
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject);

    /// What wakes a sleeping worker when a frame comes. Without it, frames wait for a timer.
    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// The way out of one of our own drivers, which copies frames. A worker calls it, so it must not block.
pub trait Writer: Send {
    /// Sends a copy of one frame.
    fn send(&mut self, frame: &[u8]) -> Sent;

    /// Returns how many frames it took from the front of `queue`, and what it says to the next.
    fn send_burst(&mut self, queue: &VecDeque<Mbuf>) -> (usize, Sent) {
        for (taken, frame) in queue.iter().enumerate() {
            match self.send(frame.as_ref()) {
                Sent::Yes => {}
                refusal => return (taken, refusal),
            }
        }
        (queue.len(), Sent::Yes)
    }

    /// Has a queue behind it follow the egress window too.
    fn follow(&mut self, _window: Cells) {}
}

/// DPDK's queues are the fast path, so they are called directly.
pub enum Receiver {
    Dpdk {
        queue: RxQueue,
        /// Whether frames can wait for a sleeping worker. A NIC's ring would overflow.
        can_wait: bool,
    },
    Own(Box<dyn Reader>),
}

impl Receiver {
    /// Fills the empty `burst`.
    #[inline]
    pub fn receive(
        &mut self,
        poller: &Poller,
        burst: &mut Vec<Mbuf>,
        mut reject: impl FnMut(DropReason, usize, &[u8]),
    ) {
        match self {
            Self::Dpdk { queue, .. } => queue.receive(poller, burst, BURST),
            Self::Own(reader) => reader.receive(burst, &mut reject),
        }
    }

    /// What tells a sleeper that a frame has come, once it is armed.
    pub fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Dpdk { queue, .. } => queue.interrupt(),
            Self::Own(reader) => reader.interrupt(),
        }
    }

    /// Says whether its worker may sleep, once it is armed.
    pub fn arm(&mut self, is_armed: bool) -> bool {
        match self {
            Self::Dpdk { queue, can_wait } => queue.arm(is_armed) || *can_wait,
            Self::Own(_) => true,
        }
    }
}

/// What a port that takes frames one at a time has done with one.
pub enum Sent {
    Yes,
    /// The device is full, so the frame will be offered again.
    NotNow,
    /// The device will never take this frame, so it is dropped as `refused`.
    Never,
}

pub enum Transmitter {
    Dpdk(DpdkWriter),
    Own(Box<dyn Writer>),
}

impl Transmitter {
    /// Removes from the front of `queue` what the port takes, and accounts for it.
    #[inline]
    pub fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        recorder: &mut Recorder,
    ) {
        match self {
            Self::Dpdk(writer) => writer.transmit(poller, port, queue, recorder),
            Self::Own(writer) => transmit_copies(&mut **writer, port, queue, recorder),
        }
    }

    /// As [`transmit`](Self::transmit), for frames that are in no ledger and are not short.
    #[inline]
    pub fn transmit_uncounted(&mut self, poller: &Poller, queue: &mut VecDeque<Mbuf>) {
        if let Self::Dpdk(writer) = self {
            while writer.queue.transmit(poller, queue, OFFER as u16) == OFFER {}
        } else {
            let mut is_gone =
                |frame: &mut Mbuf| !matches!(self.send(poller, frame.as_ref()), Sent::NotNow);
            while queue.pop_front_if(&mut is_gone).is_some() {}
        }
    }

    /// Sends a copy of a frame, ahead of all that it can.
    pub fn send(&mut self, poller: &Poller, bytes: &[u8]) -> Sent {
        match self {
            Self::Dpdk(DpdkWriter { queue, urgent, pool, .. }) => {
                let frame = pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
                let queue = urgent.as_mut().unwrap_or(queue);
                let is_sent = frame.is_some_and(|frame| queue.send(poller, frame));
                if is_sent { Sent::Yes } else { Sent::NotNow }
            }
            Self::Own(writer) => writer.send(bytes),
        }
    }

    /// Has a queue in the kernel follow the egress window too.
    #[inline]
    pub fn follow(&mut self, window: Cells) {
        if let Self::Own(writer) = self {
            writer.follow(window);
        }
    }

    /// The only source address that its device is sure to carry, unless it carries all.
    pub fn own_address(&self) -> Option<[u8; 6]> {
        match self {
            Self::Dpdk(writer) => writer.own_address,
            Self::Own(_) => None,
        }
    }
}

#[inline(never)]
fn transmit_copies(
    writer: &mut dyn Writer,
    port: PortId,
    queue: &mut VecDeque<Mbuf>,
    recorder: &mut Recorder,
) {
    while !queue.is_empty() {
        let (taken, next) = writer.send_burst(queue);
        for frame in queue.drain(..taken) {
            let first = recorder.note_offer(std::slice::from_ref(&frame));
            recorder.count_sent(port, first, 1);
            recorder.capture(port, Event::Sent, frame.as_ref());
        }
        match next {
            Sent::Yes => {}
            Sent::NotNow => return,
            Sent::Never => queue
                .drain(..1)
                .for_each(|frame| recorder.discard(port, DropReason::Refused, frame.as_ref())),
        }
    }
}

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
    #[inline]
    fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        recorder: &mut Recorder,
    ) {
        loop {
            let mut offer =
                queue.as_slices().0.len().min(if self.was_full { CAUTIOUS_OFFER } else { OFFER });
            if self.min_frame > 0 {
                offer = pad(&mut queue.as_mut_slices().0[..offer], self.min_frame);
            }
            let first = recorder.note_offer(&queue.as_slices().0[..offer]);
            let taken = if recorder.captures.is_empty() {
                self.queue.transmit(poller, queue, offer as u16)
            } else {
                transmit_captured(&mut self.queue, poller, port, queue, offer, recorder)
            };
            recorder.count_sent(port, first, taken);
            self.was_full = taken < offer.max(1);
            if self.was_full || queue.is_empty() {
                return;
            }
        }
    }
}

/// Returns how many of them, from the first, are now long enough. That is all, unless buffers ran out.
#[inline(never)]
fn pad(frames: &mut [Mbuf], min_frame: usize) -> usize {
    let lengthen = |frame: &mut Mbuf| match min_frame.saturating_sub(frame.frame_len()) {
        0 => Some(()),
        missing => frame.padded(&[0; MIN_FRAME][..missing]).map(|padded| *frame = padded),
    };
    frames.iter_mut().map_while(lengthen).count()
}

#[cold]
fn transmit_captured(
    device: &mut TxQueue,
    poller: &Poller,
    port: PortId,
    queue: &mut VecDeque<Mbuf>,
    offer: usize,
    recorder: &mut Recorder,
) -> usize {
    let kept: [_; OFFER] = std::array::from_fn(|index| queue.get(index).map(Mbuf::share));
    let taken = device.transmit(poller, queue, offer as u16);
    for frame in kept[..taken].iter().flatten() {
        recorder.capture(port, Event::Sent, frame.as_ref());
    }
    taken
}
