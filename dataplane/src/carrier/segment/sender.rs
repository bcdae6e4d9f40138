//! The sending end of a stream: cuts records into cells, and keeps each until it has arrived.
//!
//! A cell is lost when one that left after it has arrived. If nothing comes back at all, a timer
//! sends the oldest cells again, and the answer to those reveals the rest.
//!
//! A stream begins with a full frame of padding, which proves that the network carries one.

use std::collections::VecDeque;

use control::{Cells, Instant, PortId, RoundTrip};

use super::config::Tuning;
use super::record::Record;
use super::wire::{Ack, CELL};
use super::{Counters, Retransmission};
use crate::frame::DropReason;
use crate::transport::{Rdq, Sequence};

/// Timeouts in a row after which a stream is given up, provided that they have taken twice
/// `dead_after`. By then a peer or an arbiter that is dead has been noticed by its silence, and
/// one that was paused has answered. A peer with a slow reader answers all along.
const RETRY_LIMIT: u32 = 32;

#[derive(Debug)]
pub(super) struct Cell {
    bytes: [u8; CELL],
    /// Of the frame in which it last left.
    stamp: Instant,
    is_resent: bool,
}

impl Cell {
    const PADDING: Self =
        Self { bytes: [0; CELL], stamp: Instant::from_nanos(0), is_resent: false };
}

/// Frames that have arrived once every cell before `end` has.
#[derive(Debug)]
struct Receipt {
    end: Sequence,
    frames: usize,
    bytes: usize,
}

#[derive(Debug)]
pub(super) struct Sender {
    tuning: Tuning,
    unsent: VecDeque<Cell>,
    /// Bytes left in the last unsent cell.
    room: usize,
    rdq: Rdq<Cell>,
    receipts: VecDeque<Receipt>,
    last_stamp: Instant,
    last_echo: Instant,
    round_trip: RoundTrip,
    timer: Option<Instant>,
    timeouts: u32,
    first_timeout: Instant,
    /// Cells of that first frame that are not acknowledged.
    unproven: usize,
}

impl Sender {
    pub fn new(tuning: Tuning) -> Self {
        let window = tuning.window.0 as usize;
        let mut sender = Self {
            tuning,
            unsent: VecDeque::with_capacity(2 * tuning.max_unsent),
            room: 0,
            rdq: Rdq::new(window),
            receipts: VecDeque::with_capacity(window + 2 * tuning.max_unsent),
            last_stamp: Instant::default(),
            last_echo: Instant::default(),
            round_trip: RoundTrip::default(),
            timer: None,
            timeouts: 0,
            first_timeout: Instant::default(),
            unproven: 0,
        };
        sender.reset(&mut Counters::default());
        sender
    }

    /// Starts a new stream. The frames that were not known to have arrived are dropped.
    pub fn reset(&mut self, counters: &mut Counters) {
        let frames = self.receipts.drain(..).map(|receipt| receipt.frames).sum();
        counters.frames_leaving -= frames;
        counters.account.record_drops(DropReason::Unreachable, frames);
        self.unsent.clear();
        self.rdq.reset();
        (self.room, self.timer, self.timeouts, self.last_echo) = (0, None, 0, self.last_stamp);
        self.unproven = self.tuning.line.cells_per_frame as usize;
        self.unsent.extend((0..self.unproven).map(|_| Cell::PADDING));
    }

    #[inline]
    pub fn is_proven(&self) -> bool {
        self.unproven == 0
    }

    pub fn round_trip(&self) -> RoundTrip {
        self.round_trip
    }

    /// Cells that have never left.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.unsent.len()
    }

    /// Whether records that can wait should.
    #[inline]
    pub fn is_choked(&self) -> bool {
        self.backlog() >= self.tuning.max_unsent
    }

    /// Cells that could leave now.
    #[inline]
    pub fn ready(&self) -> Cells {
        let fresh = self.backlog().min(self.tuning.window.0 as usize - self.rdq.span());
        Cells((self.rdq.lost() + fresh) as u32)
    }

    #[inline(always)]
    pub fn write(&mut self, port: PortId, record: Record) {
        record.emit(port, |bytes| match self.unsent.back_mut() {
            Some(cell) if bytes.len() <= self.room => {
                cell.bytes[CELL - self.room..][..bytes.len()].copy_from_slice(bytes);
                self.room -= bytes.len();
            }
            _ => self.write_across(bytes),
        });
    }

    #[inline(never)]
    fn write_across(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.room == 0 {
                self.unsent.push_back(Cell::PADDING);
                self.room = CELL;
            }
            let part = bytes.split_off(..self.room.min(bytes.len())).expect("it is this long");
            let cell = self.unsent.back_mut().expect("the room is in a cell");
            cell.bytes[CELL - self.room..][..part.len()].copy_from_slice(part);
            self.room -= part.len();
        }
    }

    /// Counts these frames as sent when all that has been written so far has arrived.
    #[inline]
    pub fn expect_receipt(&mut self, frames: usize, bytes: usize) {
        let end = self.rdq.end().plus(self.backlog());
        match self.receipts.back_mut().filter(|last| last.end == end) {
            Some(last) => (last.frames, last.bytes) = (last.frames + frames, last.bytes + bytes),
            None => self.receipts.push_back(Receipt { end, frames, bytes }),
        }
    }

    /// Puts consecutive cells in `cells`, lost ones before new, and returns the first one's place
    /// and the frame's stamp. `most` is from one to [`ready`](Self::ready).
    #[inline]
    pub fn fill(
        &mut self,
        now: Instant,
        most: Cells,
        cells: &mut Vec<u8>,
        counters: &mut Counters,
    ) -> (Sequence, Instant) {
        let stamp = now.max(Instant::from_nanos(self.last_stamp.as_nanos() + 1));
        let first = self.rdq.oldest_lost().unwrap_or(self.rdq.end());
        cells.clear();
        for sequence in (0..most.0 as usize).map(|cell| first.plus(cell)) {
            if self.rdq.oldest_lost() == Some(sequence) {
                self.rdq.take_lost();
                self.rdq.get_mut(sequence).expect("a lost cell is held").is_resent = true;
                counters.retransmitted_cells += 1;
            } else if sequence == self.rdq.end() {
                self.rdq.push(self.unsent.pop_front().expect("a cell is ready"));
            } else {
                break;
            }
            let cell = self.rdq.get_mut(sequence).expect("it is not acknowledged");
            cell.stamp = stamp;
            cells.extend_from_slice(&cell.bytes);
        }
        if self.unsent.is_empty() {
            // The next cells start at the front of the ring again, which is in the cache.
            self.unsent.clear();
            self.room = 0;
        }
        self.last_stamp = stamp;
        self.timer.get_or_insert(self.timeout_from(now));
        (first, stamp)
    }

    #[inline]
    fn timeout_from(&self, now: Instant) -> Instant {
        // An acknowledgement may be held back at the receiver, and again at the arbiter.
        now + self.round_trip.timeout(2 * self.tuning.batching, self.timeouts)
    }

    #[inline]
    pub fn handle_ack(&mut self, now: Instant, ack: Ack, counters: &mut Counters) {
        let first = self.rdq.first();
        // One that has been overtaken, or that is for cells never sent.
        if ack.next.since(first) + usize::from(ack.span) > self.rdq.span()
            || ack.echo > self.last_stamp
        {
            return;
        }
        let arrived = ack.next.since(first);
        if arrived > 0 {
            self.rdq.acknowledge_first(arrived);
            (self.timeouts, self.unproven) = (0, self.unproven.saturating_sub(arrived));
            while let Some(receipt) =
                self.receipts.pop_front_if(|receipt| receipt.end.since(first) <= arrived)
            {
                counters.frames_leaving -= receipt.frames;
                counters.account.tx_frames += receipt.frames as u64;
                counters.account.tx_bytes += receipt.bytes as u64;
            }
        }
        self.note_arrivals(ack);
        self.find_losses(ack);
        if ack.echo > self.last_echo {
            self.last_echo = ack.echo;
            self.round_trip.record(now.since(ack.echo));
            self.timer = Some(self.timeout_from(now));
        }
        self.timer = self.timer.filter(|_| self.rdq.span() > 0);
    }

    /// Gives up the cells between the holes. The first cell is a hole, whatever a peer says.
    fn note_arrivals(&mut self, ack: Ack) {
        let (span, mut from) = (usize::from(ack.span), 1);
        for hole in ack.holes().chain(std::iter::once(span..span)) {
            (from..hole.start.min(span))
                .for_each(|cell| _ = self.rdq.acknowledge(ack.next.plus(cell)));
            from = from.max(hole.end);
        }
    }

    #[inline]
    fn find_losses(&mut self, ack: Ack) {
        let known = if ack.is_whole { self.rdq.span() } else { ack.span.into() };
        let mut is_going_back = false;
        for sequence in (0..known).map(|cell| ack.next.plus(cell)) {
            let Some(cell) = self.rdq.get_mut(sequence) else { continue };
            if cell.stamp < ack.echo || is_going_back {
                self.rdq.mark_lost(sequence);
                is_going_back = self.tuning.retransmission == Retransmission::GoBackN;
            } else if !cell.is_resent {
                // All that follow left later still.
                return;
            }
        }
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.timer
    }

    /// Says whether the stream is still worth keeping.
    #[inline]
    pub fn poll_timer(&mut self, now: Instant, counters: &mut Counters) -> bool {
        // Cells that wait for a grant will start the timer again when they leave.
        if self.timer.take_if(|timer| *timer <= now).is_some() && self.rdq.lost() == 0 {
            // A whole frame, so that a network that passes only short ones reaches the limit.
            let probe = self.rdq.span().min(self.tuning.line.cells_per_frame as usize);
            (0..probe).for_each(|cell| self.rdq.mark_lost(self.rdq.first().plus(cell)));
            self.first_timeout = if self.timeouts == 0 { now } else { self.first_timeout };
            self.timeouts = self.timeouts.saturating_add(1);
            counters.timeouts += 1;
        }
        self.timeouts < RETRY_LIMIT || now.since(self.first_timeout) < 2 * self.tuning.dead_after
    }
}
