//! What a worker writes down: its ledger, and frames for whoever is capturing them.

use std::num::NonZeroU16;
use std::ops::Range;

use control::{Instant, PortId, PortSet};

use dataplane::crossbar::{Annotations, CargoStore, FrameStore, Ledger};
use dataplane::frame::DropReason;
use dpdk::{Buffers, Mbuf};

use super::Latency;
use super::capture::{CaptureWriter, Event};

/// A frame's stamp is the time of its arrival, with the number of the worker that received it in
/// place of the lowest nanoseconds.
const WORKERS: u64 = dpdk::MAX_PORTS.next_power_of_two() as u64;
const MAX_DEPARTURES: usize = 4096;

pub struct Recorder {
    worker: u64,
    /// Frames that leave an overflow buffer get their packet buffers from the first of these, and
    /// large sends from the second.
    restored: [Buffers; 2],
    /// Frames from other switches for these ports get their buffers from this pool, which their devices can reach.
    pub for_devices: Option<(Buffers, PortSet)>,
    pub ledger: Ledger,
    pub latency: Latency,
    pub captures: Vec<CaptureWriter>,
    /// The time of this pass.
    pub now: Instant,
    /// The stamp of each run of frames that has left in this pass, and its length. The next one's time ends
    /// their stay, so that a pass reads the clock once.
    departures: Vec<(u64, u64)>,
}

impl Recorder {
    pub fn new(worker: usize, restored: [Buffers; 2]) -> Self {
        let (ledger, latency, captures, now) = Default::default();
        Self {
            worker: worker as u64,
            restored,
            for_devices: None,
            ledger,
            latency,
            captures,
            now,
            departures: Vec::with_capacity(MAX_DEPARTURES),
        }
    }

    /// The stamp for a frame that this worker received at `arrival`.
    #[inline]
    pub fn stamp(&self, arrival: Instant) -> u64 {
        arrival.as_nanos() / WORKERS * WORKERS + self.worker
    }

    /// The number of the worker that received `frame`.
    #[inline]
    pub fn receiver_of(frame: &Mbuf) -> usize {
        (frame.stamp() % WORKERS) as usize
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        for (stamp, frames) in self.departures.drain(..) {
            self.latency.record(now.as_nanos().saturating_sub(stamp), frames);
        }
        self.now = now;
    }

    /// Makes room to count so many more frames without allocating.
    #[inline]
    pub fn make_room(&mut self, frames: usize) {
        if self.departures.len() + frames > MAX_DEPARTURES {
            self.set_time(self.now);
        }
    }

    /// Counts `frames` as sent, as far as the first that `is_fit` refuses, and returns how many that is.
    /// Call it before they are offered, since a port may free those that it takes at once.
    #[inline(always)]
    pub fn count_sent(
        &mut self,
        port: PortId,
        frames: &[Mbuf],
        is_fit: impl Fn(&Mbuf) -> bool,
    ) -> usize {
        let Some(field) = frames.first().map(Mbuf::stamp_field) else { return 0 };
        let (mut count, mut bytes, mut stamp, mut run_start) = (0, 0, field.get(&frames[0]), 0);
        for frame in frames.iter().take_while(|frame| is_fit(frame)) {
            if field.get(frame) != stamp {
                self.departures.push((stamp, count - run_start));
                (stamp, run_start) = (field.get(frame), count);
            }
            (count, bytes) = (count + 1, bytes + frame.frame_len() as u64);
        }
        self.departures.extend((count > 0).then_some((stamp, count - run_start)));
        self.ledger[port].tx_frames += count;
        self.ledger[port].tx_bytes += bytes;
        count as usize
    }

    /// Takes back the count of the last frames, which the port has refused.
    #[inline(never)]
    pub fn uncount<'a>(&mut self, port: PortId, refused: impl Iterator<Item = &'a Mbuf>) {
        for frame in refused {
            self.ledger[port].tx_frames -= 1;
            self.ledger[port].tx_bytes -= frame.frame_len() as u64;
            self.departures.pop_if(|(_, frames)| {
                *frames -= 1;
                *frames == 0
            });
        }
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

    #[inline]
    fn segment_size(frame: &Mbuf) -> Option<NonZeroU16> {
        frame.segment_size()
    }

    fn allocate(
        &self,
        len: usize,
        annotations: Annotations,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Mbuf> {
        let mut frame =
            self.restored[usize::from(annotations.segment_size.is_some())].alloc(len, fill)?;
        frame.set_stamp(self.stamp(annotations.arrival));
        frame.set_segment_size(annotations.segment_size);
        Some(frame)
    }

    #[inline]
    fn share(&self, frame: &Mbuf) -> Mbuf {
        frame.share()
    }

    #[inline(always)]
    fn splice(&self, frame: &mut Mbuf, range: Range<usize>, bytes: &[u8]) -> bool {
        frame.splice(range, bytes)
    }

    #[inline(always)]
    fn expect_growth(frame: &Mbuf) {
        frame.prefetch_headroom()
    }

    fn discard(&mut self, port: PortId, reason: DropReason, frame: &[u8]) {
        self.ledger[port].record_drops(reason, 1);
        self.capture(port, Event::Dropped(reason), frame);
    }
}

impl Recorder {
    /// The pools that a frame for `port` may come from, the best first.
    #[inline]
    fn pools_for(&self, port: Option<PortId>) -> impl Iterator<Item = &Buffers> {
        let shared = self
            .for_devices
            .iter()
            .filter(move |(_, ports)| port.is_some_and(|port| ports.contains(port)));
        shared.map(|(pool, _)| pool).chain(&self.restored)
    }
}

impl CargoStore for Recorder {
    #[inline]
    fn allocate_cargo(
        &self,
        port: Option<PortId>,
        len: usize,
        segment_size: Option<NonZeroU16>,
    ) -> Option<Mbuf> {
        if segment_size.is_some() {
            return self.allocate(len, Annotations { arrival: self.now, segment_size }, |_| {});
        }
        self.pools_for(port).find_map(|pool| pool.alloc(len, |_| {}))
    }

    #[inline]
    fn bytes_mut(cargo: &mut Mbuf) -> &mut [u8] {
        cargo.resize(cargo.frame_len()).expect("nothing shares a new buffer")
    }

    #[inline]
    fn share_cargo(cargo: &Mbuf) -> Mbuf {
        cargo.share()
    }

    #[inline]
    fn allocate_frames(&self, port: PortId, frames: &[&[u8]], burst: &mut Vec<Mbuf>) -> bool {
        let has_buffers =
            self.pools_for(Some(port)).any(|pool| pool.alloc_burst(burst, frames.len()));
        for (buffer, frame) in burst.iter_mut().zip(frames) {
            buffer.resize(frame.len()).expect("a short frame fits").copy_from_slice(frame);
        }
        has_buffers
    }

    #[inline]
    fn free_all(frames: impl Iterator<Item = Mbuf>) {
        Mbuf::free_all(frames);
    }

    #[inline]
    fn note_landed(&mut self, uplink: PortId, burst: &[Mbuf]) {
        let (Some(field), stamp) = (burst.first().map(Mbuf::stamp_field), self.stamp(self.now))
        else {
            return;
        };
        burst.iter().for_each(|frame| field.set(frame, stamp));
        if !self.captures.is_empty() {
            burst.iter().for_each(|frame| self.capture(uplink, Event::Received, frame.as_ref()));
        }
    }
}
