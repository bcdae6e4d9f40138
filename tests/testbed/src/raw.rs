//! A port that sends and reads any bytes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use dpdk::{Device, Poller, Port, PortConfig, Queues};
use memif::{Endpoint, Pushed, Rings};

use crate::memif::{DPDK, endpoint, unused_number};
use crate::wait_for;

/// Not for a thread that has a [`Tester`](osmosis::traffic::Tester).
pub struct RawPort(Kind);

enum Kind {
    Dpdk { queues: Queues, port: Port, poller: Rc<Poller> },
    Memif(Endpoint, Option<Rings>),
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
    /// Starts a device of `driver`. `net_memif` is our own, as it is to the switch.
    pub fn open(driver: &str, arguments: &str) -> Self {
        Self::with_queues(driver, arguments, 1)
    }

    /// The same with several receive queues, of which only the first is read.
    pub fn with_queues(driver: &str, arguments: &str, rx_queues: u16) -> Self {
        match driver {
            "net_memif" => Self(Kind::Memif(endpoint(arguments, rx_queues), None)),
            _ => Self::of_dpdk(driver, arguments, rx_queues),
        }
    }

    /// A device of DPDK's own driver. DPDK's memif crashes if it is polled or closed just as its peer leaves.
    pub fn of_dpdk(driver: &str, arguments: &str, queues: u16) -> Self {
        let (eal, pool) = *DPDK;
        let device =
            Device::open(eal, &format!("{driver}{},{arguments}", unused_number())).unwrap();
        let config = PortConfig { rx_queues: queues, tx_queues: queues, ..PortConfig::plain(pool) };
        let mut port = device.configure(config).unwrap();
        Self(Kind::Dpdk { queues: port.start().unwrap(), port, poller: poller() })
    }

    fn rings(&mut self) -> Option<&mut Rings> {
        let Kind::Memif(endpoint, rings) = &mut self.0 else { return None };
        // Frames that a departed peer has left can still be read.
        endpoint.take_change().flatten().into_iter().for_each(|new| *rings = Some(new));
        endpoint.welcome();
        rings.as_mut()
    }

    /// Whether it has a peer.
    pub fn has_link(&mut self) -> bool {
        match &self.0 {
            Kind::Dpdk { port, .. } => port.link().is_some(),
            Kind::Memif(..) => self.rings().is_some_and(|rings| rings.transmit.is_open()),
        }
    }

    /// Waits for its link.
    #[must_use]
    pub fn connected(mut self) -> Self {
        wait_for("a link", || self.has_link().then_some(()));
        // DPDK's memif client offers the switch no room until it has polled once.
        self.take(0);
        self
    }

    /// Returns how many of them the device took. The rest are dropped.
    pub fn offer(&mut self, frames: &[Vec<u8>]) -> usize {
        self.offer_on(0, frames)
    }

    /// The same on one of several queues.
    pub fn offer_on(&mut self, queue: usize, frames: &[Vec<u8>]) -> usize {
        let Kind::Dpdk { queues, poller, .. } = &mut self.0 else {
            let Some(Rings { transmit, .. }) = self.rings() else { return 0 };
            transmit.prepare(frames.len());
            let taken = frames
                .iter()
                .take_while(|frame| transmit.push(frame, frame.len()) == Pushed::Yes)
                .count();
            transmit.flush();
            return taken;
        };
        let copy = |bytes: &Vec<u8>| {
            DPDK.1.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes)).unwrap()
        };
        let queue = std::iter::once(&mut queues.tx).chain(&mut queues.more_tx).nth(queue).unwrap();
        queue.transmit(poller, &mut frames.iter().map(copy).collect::<VecDeque<_>>(), u16::MAX)
    }

    /// Waits until the device takes it.
    pub fn send(&mut self, frame: Vec<u8>) {
        let frames = [frame];
        wait_for("room for a frame", || (self.offer(&frames) == 1).then_some(()));
    }

    /// Up to `most` frames that have come.
    pub fn take(&mut self, most: usize) -> Vec<Vec<u8>> {
        self.take_on(0, most)
    }

    /// The same on one of several queues.
    pub fn take_on(&mut self, queue: usize, most: usize) -> Vec<Vec<u8>> {
        let Kind::Dpdk { queues, poller, .. } = &mut self.0 else {
            let Some(ring) = self.rings().map(|rings| &mut rings.receive[queue]) else {
                return Vec::new();
            };
            let count = ring.peek(most);
            let mut frames: Vec<_> =
                (0..count).map(|index| vec![0; ring.frame_len(index).unwrap()]).collect();
            frames.iter_mut().enumerate().for_each(|(index, frame)| ring.copy(index, frame));
            ring.release(count);
            return frames;
        };
        let mut burst = Vec::with_capacity(most);
        queues.rx[queue].receive(poller, &mut burst, most);
        burst.iter().map(|frame| frame.as_ref().to_vec()).collect()
    }

    /// Waits for the next frame.
    pub fn receive(&mut self) -> Vec<u8> {
        wait_for("a frame", || self.take(1).pop())
    }
}
