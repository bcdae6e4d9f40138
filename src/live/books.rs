//! What a worker writes down: its ledger, and frames for whoever is capturing them.

use std::ops::Range;

use control::{Instant, PortId};
use dataplane::{Depot, DropReason, Ledger};
use dpdk::Mbuf;

use super::Latency;
use super::tap::{Event, Tap};

#[derive(Default)]
pub struct Books {
    pub ledger: Ledger,
    pub latency: Latency,
    pub taps: Vec<Tap>,
    /// The time of this pass.
    pub now: Instant,
}

impl Books {
    #[inline]
    pub fn witness(&mut self, port: PortId, event: Event, frame: &[u8]) {
        self.taps.iter_mut().for_each(|tap| tap.record(self.now, port, event, frame));
    }

    /// Counts what arrived with `len` bytes and never reached the bridge. `start` is some of them.
    #[cold]
    pub fn reject(&mut self, port: PortId, reason: DropReason, len: usize, start: &[u8]) {
        self.ledger[port].record_arrival(len);
        self.discard(port, reason, start);
    }
}

impl Depot for Books {
    type Frame = Mbuf;

    #[inline]
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    #[inline]
    fn share(&self, frame: &Mbuf) -> Mbuf {
        frame.share()
    }

    #[inline]
    fn splice(&self, frame: Mbuf, range: Range<usize>, bytes: &[u8]) -> Result<Mbuf, Mbuf> {
        frame.splice(range, bytes)
    }

    fn discard(&mut self, port: PortId, reason: DropReason, frame: &[u8]) {
        self.ledger[port].record_drops(reason, 1);
        self.witness(port, Event::Dropped(reason), frame);
    }
}
