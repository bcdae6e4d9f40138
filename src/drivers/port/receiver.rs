//! One receive queue of a port.

use std::os::fd::BorrowedFd;

use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dpdk::{Mbuf, Poller, RxQueue};

/// Gets what cannot be made a frame: why, its length, and its start.
pub type Reject<'a> = &'a mut dyn FnMut(DropReason, usize, &[u8]);

/// A receive queue of one of our own drivers. A worker calls it, so it must not block.
pub trait Reader: Send {
    /// Fills the empty `burst` with up to [`BURST`] frames. Only the last may be a large send.
    fn receive(&mut self, burst: &mut Vec<Mbuf>, reject: Reject);

    /// What signals each new frame while the reader is armed. Without it the reader is polled in
    /// every pass, and its frames wait for a timer while its worker sleeps.
    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Whether it has taken frames from its device that it has not passed on yet.
    fn has_leftovers(&self) -> bool {
        false
    }

    /// Switches its interrupt on or off. Says whether it has nothing left that it would not signal.
    fn arm(&mut self, _is_armed: bool) -> bool {
        true
    }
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
            Self::Own(reader) => {
                reader.arm(is_armed);
                true
            }
        }
    }

    /// Its reader, if passes can leave that out while it is quiet. A NIC's ring could overflow before
    /// a busy worker heard of its first frame.
    pub fn if_interruptible(&mut self) -> Option<&mut dyn Reader> {
        match self {
            Self::Own(reader) if reader.interrupt().is_some() => Some(&mut **reader),
            _ => None,
        }
    }
}
