//! The ends of a port that workers hold, of any kind.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use control::{Cells, PortId};
use dataplane::bridge::FrameStore;
use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller, Pool, RxQueue, TxQueue};

use super::interface::{InterfaceReader, InterfaceWriter};
use super::recording::{PcapReader, PcapWriter};
use crate::runtime::capture::Event;
use crate::runtime::recorder::Recorder;

/// Frames offered in one call. Each costs a look, so a port that was full gets fewer.
const OFFER: usize = 64;
const CAUTIOUS_OFFER: usize = 8;

/// Those of a device that is started.
pub struct Ends {
    pub receivers: Vec<Receiver>,
    pub transmitter: Transmitter,
}

pub enum Receiver {
    Dpdk {
        queue: RxQueue,
        /// Whether frames can wait for a sleeping worker. A NIC's ring would overflow.
        can_wait: bool,
    },
    Interface(Box<InterfaceReader>),
    Pcap(Box<PcapReader>),
}

impl Receiver {
    /// Fills the empty `burst`. `reject` gets what cannot be made a frame: why, its length, and
    /// its start.
    #[inline]
    pub fn receive(
        &mut self,
        poller: &Poller,
        burst: &mut Vec<Mbuf>,
        reject: impl FnMut(DropReason, usize, &[u8]),
    ) {
        match self {
            Self::Dpdk { queue, .. } => queue.receive(poller, burst, BURST),
            Self::Interface(reader) => reader.receive(burst, reject),
            Self::Pcap(reader) => reader.receive(burst, reject),
        }
    }

    /// What tells a sleeper that a frame has come, once it is armed.
    pub fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Dpdk { queue, .. } => queue.interrupt(),
            Self::Interface(reader) => Some(reader.interrupt()),
            Self::Pcap(_) => None,
        }
    }

    /// Says whether its worker may sleep, once it is armed.
    pub fn arm(&mut self, is_armed: bool) -> bool {
        match self {
            Self::Dpdk { queue, can_wait } => queue.arm(is_armed) || *can_wait,
            Self::Interface(_) | Self::Pcap(_) => true,
        }
    }
}

/// What a port that takes frames one at a time has done with one.
pub enum Sent {
    Yes,
    NotNow,
    Never,
}

pub enum Transmitter {
    Dpdk(DpdkWriter),
    Interface(InterfaceWriter),
    Pcap(Box<PcapWriter>),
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
            _ => self.transmit_copies(poller, port, queue, recorder),
        }
    }

    #[inline(never)]
    fn transmit_copies(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        recorder: &mut Recorder,
    ) {
        while let Some(first) = queue.front() {
            let (taken, next) = match self {
                Self::Pcap(writer) => writer.write(queue.iter().map(Mbuf::as_ref)),
                _ => match self.send(poller, first.as_ref()) {
                    Sent::Yes => (1, Sent::Yes),
                    refusal => (0, refusal),
                },
            };
            for frame in queue.drain(..taken) {
                let first = recorder.note_offer(std::slice::from_ref(&frame));
                recorder.count_sent(port, first, 1);
                recorder.witness(port, Event::Sent, frame.as_ref());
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

    /// As [`transmit`](Self::transmit), for frames that are in no ledger and are not short.
    #[inline]
    pub fn transmit_unbooked(&mut self, poller: &Poller, queue: &mut VecDeque<Mbuf>) {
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
                if frame.is_some_and(|frame| queue.send(poller, frame)) {
                    Sent::Yes
                } else {
                    Sent::NotNow
                }
            }
            Self::Interface(writer) => writer.send(bytes),
            Self::Pcap(writer) => writer.write(std::iter::once(bytes)).1,
        }
    }

    /// Has a queue in the kernel follow the egress window too.
    #[inline]
    pub fn follow(&mut self, window: Cells) {
        if let Self::Interface(writer) = self {
            writer.follow(window);
        }
    }

    /// The only source address that its device is sure to carry, unless it carries all.
    pub fn own_address(&self) -> Option<[u8; 6]> {
        match self {
            Self::Dpdk(writer) => writer.own_address,
            Self::Interface(_) | Self::Pcap(_) => None,
        }
    }
}

pub struct DpdkWriter {
    queue: TxQueue,
    urgent: Option<TxQueue>,
    pool: Pool,
    min_frame: usize,
    own_address: Option<[u8; 6]>,
    was_full: bool,
}

impl DpdkWriter {
    pub fn new(
        queue: TxQueue,
        urgent: Option<TxQueue>,
        pool: Pool,
        min_frame: usize,
        own_address: Option<[u8; 6]>,
    ) -> Self {
        Self { queue, urgent, pool, min_frame, own_address, was_full: false }
    }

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
                transmit_tapped(&mut self.queue, poller, port, queue, offer, recorder)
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
fn transmit_tapped(
    device: &mut TxQueue,
    poller: &Poller,
    port: PortId,
    queue: &mut VecDeque<Mbuf>,
    offer: usize,
    recorder: &mut Recorder,
) -> usize {
    let kept: [_; OFFER] = std::array::from_fn(|index| queue.get(index).map(Mbuf::share));
    let taken = device.transmit(poller, queue, offer as u16);
    kept[..taken]
        .iter()
        .flatten()
        .for_each(|frame| recorder.witness(port, Event::Sent, frame.as_ref()));
    taken
}
