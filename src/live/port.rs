//! The ends of a port that workers hold, of either kind.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use control::{Instant, PortId};
use dataplane::{BURST, Depot, DropReason};
use dpdk::{Mbuf, Poller, Pool, RxQueue, TxQueue};

use super::books::Books;
use super::interface::{Attachment, InterfaceReader, Sent};
use super::tap::Event;

/// Frames offered in one call. A port that takes none costs a look at this many.
const OFFER: usize = 64;

/// Those of a device that is started.
pub struct Ends {
    pub receivers: Vec<Receiver>,
    pub transmitter: Transmitter,
}

pub enum Receiver {
    Dpdk(RxQueue),
    Interface(Box<InterfaceReader>),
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
            Self::Dpdk(queue) => queue.receive(poller, burst, BURST),
            Self::Interface(reader) => reader.receive(burst, reject),
        }
    }

    /// What tells a sleeper that a frame has come, once it is armed.
    pub fn alarm(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Dpdk(queue) => queue.alarm(),
            Self::Interface(reader) => Some(reader.alarm()),
        }
    }

    pub fn arm(&mut self, is_armed: bool) {
        if let Self::Dpdk(queue) = self {
            queue.arm(is_armed);
        }
    }
}

pub enum Transmitter {
    Dpdk { queue: TxQueue, urgent: Option<TxQueue>, pool: Pool },
    Interface(Arc<Attachment>),
}

impl Transmitter {
    /// Removes from the front of `queue` what the port takes, and accounts for it.
    #[inline]
    pub fn transmit(
        &mut self,
        poller: &Poller,
        port: PortId,
        queue: &mut VecDeque<Mbuf>,
        now: Instant,
        books: &mut Books,
    ) {
        let count = |books: &mut Books, stamp: u64, frames, bytes| {
            books.ledger[port].tx_frames += frames;
            books.ledger[port].tx_bytes += bytes;
            books.latency.record(now.as_nanos().saturating_sub(stamp), frames);
        };
        match self {
            Self::Dpdk { queue: device, .. } => loop {
                // A frame that is taken may be freed at once, so it is read beforehand.
                let mut notes = [(0, 0); OFFER];
                for (note, frame) in notes.iter_mut().zip(&*queue) {
                    *note = (frame.stamp(), frame.frame_len() as u64);
                }
                let taken = if books.taps.is_empty() {
                    device.transmit(poller, queue, OFFER as u16)
                } else {
                    transmit_tapped(device, poller, port, queue, books)
                };
                for run in notes[..taken].chunk_by(|a, b| a.0 == b.0) {
                    count(books, run[0].0, run.len() as u64, run.iter().map(|note| note.1).sum());
                }
                if taken < OFFER || queue.is_empty() {
                    return;
                }
            },
            Self::Interface(attachment) => {
                while let Some(frame) = queue.front() {
                    match attachment.send(frame.as_ref()) {
                        Sent::Yes => {
                            count(books, frame.stamp(), 1, frame.frame_len() as u64);
                            books.witness(port, Event::Sent, frame.as_ref());
                        }
                        Sent::Never => books.discard(port, DropReason::Refused, frame.as_ref()),
                        Sent::NotNow => return,
                    }
                    queue.pop_front();
                }
            }
        }
    }

    /// Sends a frame of the switch's own, ahead of all that it can. Says whether the port took it.
    pub fn send_own(&mut self, poller: &Poller, bytes: &[u8]) -> bool {
        match self {
            Self::Dpdk { queue, urgent, pool } => {
                let frame = pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
                frame.is_some_and(|frame| urgent.as_mut().unwrap_or(queue).send(poller, frame))
            }
            Self::Interface(attachment) => matches!(attachment.send(bytes), Sent::Yes),
        }
    }
}

#[cold]
fn transmit_tapped(
    device: &mut TxQueue,
    poller: &Poller,
    port: PortId,
    queue: &mut VecDeque<Mbuf>,
    books: &mut Books,
) -> usize {
    let kept: [_; OFFER] = std::array::from_fn(|index| queue.get(index).map(Mbuf::share));
    let taken = device.transmit(poller, queue, OFFER as u16);
    kept[..taken]
        .iter()
        .flatten()
        .for_each(|frame| books.witness(port, Event::Sent, frame.as_ref()));
    taken
}
