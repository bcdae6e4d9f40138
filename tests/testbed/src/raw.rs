//! A DPDK port that sends and reads any bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use dpdk::{Device, Poller, Port, PortConfig, Queues};

use crate::memif::{DPDK, unused_number};
use crate::wait_for;

/// Not for a thread that has a [`Tester`](osmosis::traffic::Tester).
pub struct RawPort {
    queues: Queues,
    port: Port,
    poller: Rc<Poller>,
}

/// One for all ports of this thread.
fn poller() -> Rc<Poller> {
    thread_local!(static SHARED: RefCell<Weak<Poller>> = RefCell::default());
    let poller =
        SHARED.with_borrow(Weak::upgrade).unwrap_or_else(|| Rc::new(DPDK.0.enter().unwrap()));
    SHARED.set(Rc::downgrade(&poller));
    poller
}

/// A frame of `len` bytes between two [addresses](osmosis::traffic::address), or to all.
pub fn frame(from: usize, to: Option<usize>, rest: &[u8], len: usize) -> Vec<u8> {
    let address = osmosis::traffic::address;
    let mut frame = [&to.map_or([0xff; 6], address)[..], &address(from), rest].concat();
    frame.resize(len, 0);
    frame
}

impl RawPort {
    /// Starts a device of `driver`, such as `net_memif`.
    pub fn open(driver: &str, arguments: &str) -> Self {
        Self::with_queues(driver, arguments, 1)
    }

    /// The same with several receive queues, of which only the first is read.
    pub fn with_queues(driver: &str, arguments: &str, rx_queues: u16) -> Self {
        let (eal, pool) = *DPDK;
        let device =
            Device::open(eal, &format!("{driver}{},{arguments}", unused_number())).unwrap();
        let mut port =
            device.configure(PortConfig { rx_queues, ..PortConfig::plain(pool) }).unwrap();
        Self { queues: port.start().unwrap(), port, poller: poller() }
    }

    /// Waits for its link.
    #[must_use]
    pub fn connected(mut self) -> Self {
        wait_for("a link", || {
            self.poller.between_bursts();
            self.port.link()
        });
        // A memif client offers the switch no room until it has polled once.
        self.take(0);
        self
    }

    /// Returns how many of them the device took. The rest are dropped.
    pub fn offer(&mut self, frames: &[Vec<u8>]) -> usize {
        let pool = DPDK.1;
        let copy = |bytes: &Vec<u8>| {
            pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes)).unwrap()
        };
        self.queues.tx.transmit(
            &self.poller,
            &mut frames.iter().map(copy).collect::<VecDeque<_>>(),
            u16::MAX,
        )
    }

    /// Waits until the device takes it.
    pub fn send(&mut self, frame: Vec<u8>) {
        let frames = [frame];
        wait_for("room for a frame", || (self.offer(&frames) == 1).then_some(()));
    }

    /// Up to `most` frames that have come.
    pub fn take(&mut self, most: usize) -> Vec<Vec<u8>> {
        let mut burst = Vec::with_capacity(most);
        self.poller.between_bursts();
        self.queues.rx[0].receive(&self.poller, &mut burst, most);
        burst.iter().map(|frame| frame.as_ref().to_vec()).collect()
    }

    /// Waits for the next frame.
    pub fn receive(&mut self) -> Vec<u8> {
        wait_for("a frame", || self.take(1).pop())
    }
}
