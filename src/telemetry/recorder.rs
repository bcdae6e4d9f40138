//! What a worker writes down: its ledger, and frames for whoever is capturing them.

use std::ops::Range;

use control::{Instant, PortId};
use dataplane::bridge::FrameStore;
use dataplane::crossbar::Ledger;
use dataplane::frame::DropReason;
use dpdk::{Mbuf, Pool};

use super::Latency;
use super::capture::{CaptureWriter, Event};

pub struct Recorder {
    /// Frames that leave an overflow buffer get their packet buffers from here.
    pool: Pool,
    pub ledger: Ledger,
    pub latency: Latency,
    pub captures: Vec<CaptureWriter>,
    /// The time of this pass.
    pub now: Instant,
    /// The stamp and length of each frame that has left in this pass. The next one's time ends
    /// their stay, so that a pass reads the clock once.
    pub departures: Vec<(u64, usize)>,
}

impl Recorder {
    pub fn new(pool: Pool, max_departures: usize) -> Self {
        let (ledger, latency, captures, now) = Default::default();
        Self {
            pool,
            ledger,
            latency,
            captures,
            now,
            departures: Vec::with_capacity(max_departures),
        }
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        for run in self.departures.chunk_by(|a, b| a.0 == b.0) {
            self.latency.record(now.as_nanos().saturating_sub(run[0].0), run.len() as u64);
        }
        self.departures.clear();
        self.now = now;
    }

    /// Notes frames that a port is about to be offered. One that it takes may be freed at once.
    #[inline]
    pub fn note_offer(&mut self, frames: &[Mbuf]) -> usize {
        let first = self.departures.len();
        if let Some(field) = frames.first().map(Mbuf::stamp_field) {
            self.departures
                .extend(frames.iter().map(|frame| (field.get(frame), frame.frame_len())));
        }
        first
    }

    /// Counts the frames that it `took` of the offer that began at `first`.
    #[inline]
    pub fn count_sent(&mut self, port: PortId, first: usize, took: usize) {
        self.departures.truncate(first + took);
        self.ledger[port].tx_frames += took as u64;
        self.ledger[port].tx_bytes +=
            self.departures[first..].iter().map(|note| note.1 as u64).sum::<u64>();
    }

    #[inline]
    pub fn capture(&mut self, port: PortId, event: Event, frame: &[u8]) {
        self.captures.iter_mut().for_each(|capture| capture.record(self.now, port, event, frame));
    }

    /// Counts what arrived with `len` bytes and never reached the bridge. `start` is some of them.
    #[cold]
    pub fn reject(&mut self, port: PortId, reason: DropReason, len: usize, start: &[u8]) {
        self.ledger[port].record_arrival(len);
        self.discard(port, reason, start);
    }
}

impl FrameStore for Recorder {
    type Frame = Mbuf;

    #[inline]
    fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    #[inline]
    fn arrival(frame: &Mbuf) -> Instant {
        Instant::from_nanos(frame.stamp())
    }

    fn allocate(&self, len: usize, arrival: Instant, fill: impl FnOnce(&mut [u8])) -> Option<Mbuf> {
        self.pool.alloc(len, fill).inspect(|frame| frame.set_stamp(arrival.as_nanos()))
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
        self.capture(port, Event::Dropped(reason), frame);
    }
}
