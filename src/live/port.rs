//! The ends of a port that workers hold, of either kind.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use control::PortId;
use dataplane::{BURST, Depot, DropReason};
use dpdk::{Mbuf, Poller, Pool, RxQueue, TxQueue};

use super::books::Books;
use super::interface::{Attachment, InterfaceReader, Sent};
use super::tap::Event;

/// Frames offered in one call. Each costs a look, so a port that was full gets fewer.
const OFFER: usize = 64;
const CAUTIOUS_OFFER: usize = 8;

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
    Dpdk { queue: TxQueue, urgent: Option<TxQueue>, pool: Pool, was_full: bool },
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
        books: &mut Books,
    ) {
        match self {
            Self::Dpdk { queue: device, was_full, .. } => loop {
                let offer =
                    queue.as_slices().0.len().min(if *was_full { CAUTIOUS_OFFER } else { OFFER });
                let first = books.note_offer(&queue.as_slices().0[..offer]);
                let taken = if books.taps.is_empty() {
                    device.transmit(poller, queue, offer as u16)
                } else {
                    transmit_tapped(device, poller, port, (queue, offer), books)
                };
                books.count_sent(port, first, taken);
                *was_full = taken < offer;
                if *was_full || queue.is_empty() {
                    return;
                }
            },
            Self::Interface(attachment) => {
                while let Some(frame) = queue.front() {
                    match attachment.send(frame.as_ref()) {
                        Sent::Yes => {
                            let first = books.note_offer(std::slice::from_ref(frame));
                            books.count_sent(port, first, 1);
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

    /// As [`transmit`](Self::transmit), for frames that are in no ledger.
    #[inline]
    pub fn transmit_unbooked(&mut self, poller: &Poller, queue: &mut VecDeque<Mbuf>) {
        match self {
            Self::Dpdk { queue: device, .. } => {
                while device.transmit(poller, queue, OFFER as u16) == OFFER {}
            }
            Self::Interface(attachment) => {
                let is_gone =
                    |frame: &mut Mbuf| !matches!(attachment.send(frame.as_ref()), Sent::NotNow);
                while queue.pop_front_if(is_gone).is_some() {}
            }
        }
    }

    /// Sends a frame of the switch's own, ahead of all that it can. Says whether the port took it.
    pub fn send_own(&mut self, poller: &Poller, bytes: &[u8]) -> bool {
        match self {
            Self::Dpdk { queue, urgent, pool, .. } => {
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
    (queue, offer): (&mut VecDeque<Mbuf>, usize),
    books: &mut Books,
) -> usize {
    let kept: [_; OFFER] = std::array::from_fn(|index| queue.get(index).map(Mbuf::share));
    let taken = device.transmit(poller, queue, offer as u16);
    kept[..taken]
        .iter()
        .flatten()
        .for_each(|frame| books.witness(port, Event::Sent, frame.as_ref()));
    taken
}
