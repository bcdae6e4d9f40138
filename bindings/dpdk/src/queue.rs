//! A started device's queues. Each has one user at a time.

use std::collections::VecDeque;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, PoisonError};

use dpdk_sys as sys;

use crate::{Device, Mbuf, Poller};

/// The one handle to a receive queue.
#[derive(Debug)]
pub struct RxQueue {
    id: u16,
    queue: u16,
    interrupt: Option<RawFd>,
    device: Arc<Device>,
}

impl RxQueue {
    pub(crate) fn new(device: Arc<Device>, queue: u16, interrupt: Option<RawFd>) -> Self {
        Self { id: device.id, queue, interrupt, device }
    }

    /// What becomes readable when a frame comes while the queue is armed, if it has interrupts.
    pub fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the driver keeps it open until the device stops, which waits for this queue to go.
        self.interrupt.map(|interrupt| unsafe { BorrowedFd::borrow_raw(interrupt) })
    }

    /// Switches its interrupt on or off. Says whether it has one, and the driver has done that.
    pub fn arm(&mut self, is_armed: bool) -> bool {
        self.interrupt.is_some() && {
            let _mask = self.device.interrupt_mask.lock().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the queue is started, and no other of the device's is being armed.
            unsafe { sys::shim_rx_arm(self.id, self.queue, is_armed) == 0 }
        }
    }

    /// Appends up to `most` frames to `burst`, within its capacity. Some drivers return none
    /// unless asked for 8.
    #[inline]
    pub fn receive(&mut self, _: &Poller, burst: &mut Vec<Mbuf>, most: usize) {
        let spare = burst.spare_capacity_mut();
        let room = u16::try_from(spare.len().min(most)).unwrap_or(u16::MAX);
        // SAFETY: the queue is started and ours alone. An `Mbuf` is a pointer, and the driver
        // writes as many as it returns, `room` at most, each a reference that it gives up.
        unsafe {
            let received = sys::shim_rx_burst(self.id, self.queue, spare.as_mut_ptr().cast(), room);
            burst.set_len(burst.len() + usize::from(received));
        }
    }
}

/// The one handle to a transmit queue.
#[derive(Debug)]
pub struct TxQueue {
    id: u16,
    queue: u16,
    _device: Arc<Device>,
}

impl TxQueue {
    pub(crate) fn new(device: Arc<Device>, queue: u16) -> Self {
        Self { id: device.id, queue, _device: device }
    }

    /// Says whether the device took the frame.
    pub fn send(&mut self, _: &Poller, mut frame: Mbuf) -> bool {
        // SAFETY: the queue is started and ours alone, and an `Mbuf` is a pointer.
        let is_taken =
            unsafe { sys::shim_tx_burst(self.id, self.queue, (&raw mut frame).cast(), 1) } == 1;
        if is_taken {
            std::mem::forget(frame);
        }
        is_taken
    }

    /// Offers the first `count` frames of `queue`, and removes those that the device takes.
    /// Returns how many that is; the rest stay in order.
    #[inline]
    pub fn transmit(&mut self, _: &Poller, queue: &mut VecDeque<Mbuf>, count: u16) -> usize {
        let (front, back) = queue.as_mut_slices();
        let mut taken = 0;
        for frames in [front, back] {
            let offered = frames.len().min((count - taken).into()) as u16;
            if offered == 0 {
                break;
            }
            // SAFETY: the queue is started and ours alone, and `frames` holds `offered` pointers.
            let sent = unsafe {
                sys::shim_tx_burst(self.id, self.queue, frames.as_mut_ptr().cast(), offered)
            };
            taken += sent;
            if sent < offered {
                break;
            }
        }
        // The driver frees what it took.
        queue.drain(..usize::from(taken)).for_each(std::mem::forget);
        taken.into()
    }
}
