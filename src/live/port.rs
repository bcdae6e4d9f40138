//! A started port of either kind, in three parts: two for its worker, and one for onlookers.

use std::collections::VecDeque;
use std::sync::Arc;

use control::Instant;
use dataplane::{Account, BURST, DropReason};
use dpdk::{Mbuf, Poller, Pool, PortConfig, RxQueue, TxQueue};

use super::Latency;
use super::interface::{Attachment, InterfaceReader, Sent};

/// In each of a NIC's rings.
pub const DESCRIPTORS: u16 = 1024;
/// Frames offered in one call. A port that takes none costs a look at this many.
const OFFER: usize = 64;

pub struct Port {
    pub receiver: Receiver,
    pub transmitter: Transmitter,
    pub link: Link,
}

impl Port {
    pub fn from_device(device: dpdk::Device, pool: Pool, mtu: u16) -> Result<Self, dpdk::Error> {
        let (port, mut rx, tx) =
            device.start(PortConfig { pool, mtu, rx_queues: 1, descriptors: DESCRIPTORS })?;
        Ok(Self {
            receiver: Receiver::Dpdk(rx.remove(0)),
            transmitter: Transmitter::Dpdk(tx),
            link: Link::Dpdk(port),
        })
    }

    pub fn from_interface(attachment: Attachment, pool: Pool, max_frame: usize) -> Self {
        let attachment = Arc::new(attachment);
        Self {
            receiver: Receiver::Interface(Box::new(InterfaceReader::new(
                attachment.clone(),
                pool,
                max_frame,
            ))),
            transmitter: Transmitter::Interface(attachment.clone()),
            link: Link::Interface(attachment),
        }
    }
}

pub enum Receiver {
    Dpdk(RxQueue),
    Interface(Box<InterfaceReader>),
}

impl Receiver {
    /// Fills the empty `burst`. What arrives and cannot be made a frame goes in `account`.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, burst: &mut Vec<Mbuf>, account: &mut Account) {
        match self {
            Self::Dpdk(queue) => queue.receive(poller, burst, BURST),
            Self::Interface(reader) => reader.receive(burst, account),
        }
    }
}

pub enum Transmitter {
    Dpdk(TxQueue),
    Interface(Arc<Attachment>),
}

impl Transmitter {
    /// Removes from the front of `queue` what the port takes, and accounts for it.
    #[inline]
    pub fn transmit(
        &mut self,
        poller: &Poller,
        queue: &mut VecDeque<Mbuf>,
        now: Instant,
        account: &mut Account,
        latency: &mut Latency,
    ) {
        let mut count = |(stamp, frames, bytes): Run, account: &mut Account| {
            account.tx_frames += frames;
            account.tx_bytes += bytes;
            latency.record(now.as_nanos().saturating_sub(stamp), frames);
        };
        match self {
            Self::Dpdk(device) => loop {
                // A frame that is taken may be freed at once, so it is read beforehand.
                let mut notes = [(0, 0); OFFER];
                for (note, frame) in notes.iter_mut().zip(&*queue) {
                    *note = (frame.stamp(), frame.frame_len() as u64);
                }
                let taken = device.transmit(poller, queue, OFFER as u16);
                for run in notes[..taken].chunk_by(|a, b| a.0 == b.0) {
                    count(
                        (run[0].0, run.len() as u64, run.iter().map(|note| note.1).sum()),
                        account,
                    );
                }
                if taken < OFFER || queue.is_empty() {
                    return;
                }
            },
            Self::Interface(attachment) => {
                while let Some(frame) = queue.front() {
                    match attachment.send(frame.as_ref()) {
                        Sent::Yes => count((frame.stamp(), 1, frame.frame_len() as u64), account),
                        Sent::Never => account.record_drops(DropReason::Refused, 1),
                        Sent::NotNow => return,
                    }
                    queue.pop_front();
                }
            }
        }
    }
}

/// Frames that arrived together: their stamp, their number and their bytes.
type Run = (u64, u64, u64);

pub enum Link {
    Dpdk(dpdk::Port),
    Interface(Arc<Attachment>),
}

impl Link {
    pub fn is_up(&self) -> bool {
        match self {
            Self::Dpdk(port) => port.link_up(),
            Self::Interface(attachment) => attachment.is_running(),
        }
    }

    /// Call it when the port will not be read again.
    pub fn abandon_backlog(&self) {
        if let Self::Interface(attachment) = self {
            attachment.abandon_backlog();
        }
    }

    /// Frames lost before the switch saw them.
    pub fn missed(&self) -> u64 {
        match self {
            Self::Dpdk(port) => port.missed(),
            Self::Interface(attachment) => attachment.missed(),
        }
    }
}
