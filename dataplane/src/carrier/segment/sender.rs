//! The sending end of a stream: cuts bytes into cells, and keeps each until it has arrived.
//!
//! A cell is lost when one that left after it by the same path has arrived, or one that left long
//! after it by any. If nothing comes back at all, a timer sends the oldest cells again, and the
//! answer to those reveals the rest.

use std::collections::VecDeque;

use control::{Instant, RoundTrip};

use super::config::Tuning;
use super::congestion::{Congestion, Feedback};
use super::record::{MAX_CARGO, PADDING};
use super::wire::{Ack, CELL};
use super::{Counters, Retransmission};
use crate::transport::{Rdq, Sequence};

/// Timeouts in a row after which a stream is given up, provided that they have taken twice
/// `dead_after`. By then a peer or an arbiter that is dead has been noticed by its silence, and
/// one that was paused has answered. A peer with a slow reader answers all along.
const RETRY_LIMIT: u32 = 32;
/// A path is in doubt once it has lost a cell that had been sent this many times before.
const SUSPECT_REPEATS: u8 = 3;

/// How a cell last left.
#[derive(Clone, Copy, Debug)]
struct Departure {
    stamp: Instant,
    path: u8,
    repeats: u8,
}

#[derive(Debug)]
pub(super) struct Sender {
    /// The cells of the RDQ's span, and then the bytes that have never left.
    bytes: VecDeque<u8>,
    rdq: Rdq<Departure>,
    last_stamp: Instant,
    last_echo: Instant,
    round_trip: RoundTrip,
    timer: Option<Instant>,
    timeouts: u32,
    first_timeout: Instant,
    /// Only in a network that others use too.
    congestion: Option<Congestion>,
    /// Whether the timer has let a datagram go, however full the congestion window is.
    is_overdue: bool,
    /// A bit for each path that is to be probed again.
    pub suspects: u8,
}

impl Sender {
    pub fn new(tuning: &Tuning) -> Self {
        let (
            last_stamp,
            last_echo,
            round_trip,
            timer,
            timeouts,
            first_timeout,
            congestion,
            is_overdue,
            suspects,
        ) = Default::default();
        let bytes = VecDeque::with_capacity(tuning.window.bytes() as usize + 3 * MAX_CARGO);
        let rdq = Rdq::new(tuning.window.0 as usize);
        let mut sender = Self {
            bytes,
            rdq,
            last_stamp,
            last_echo,
            round_trip,
            timer,
            timeouts,
            first_timeout,
            congestion,

            is_overdue,
            suspects,
        };
        sender.reset(tuning);
        sender
    }

    /// Starts a new stream.
    pub fn reset(&mut self, tuning: &Tuning) {
        self.bytes.clear();
        self.rdq.reset();

        (self.timer, self.timeouts, self.last_echo) = (None, 0, self.last_stamp);
        self.congestion = tuning.is_shared.then(|| Congestion::new(tuning.line.cells_per_frame));
    }

    pub fn round_trip(&self) -> RoundTrip {
        self.round_trip
    }

    /// Bytes that have never left.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.bytes.len() - self.rdq.span() * CELL
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    #[inline]
    fn congestion_room(&self) -> Option<usize> {
        Some(self.congestion.as_ref()?.window().saturating_sub(self.rdq.in_flight()))
    }

    /// Whether the congestion window lets a datagram go.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.is_overdue || self.congestion_room() != Some(0)
    }

    /// The cells to ask the arbiter for, if `more` bytes are still to be written. Some are asked for
    /// ahead of the congestion window, so that their grants are there when it opens.
    #[inline]
    pub fn ready(&self, more: usize, tuning: &Tuning) -> usize {
        let fresh =
            (self.unsent() + more).div_ceil(CELL).min(tuning.window.0 as usize - self.rdq.span());
        let ready = self.rdq.lost() + fresh;
        self.congestion_room()
            .map_or(ready, |room| ready.min(room + tuning.max_allowance.0 as usize))
    }

    /// Sends up to `most` consecutive cells by `path`, lost ones before new. Returns the first one's
    /// place, how many they are, and their stamp.
    #[inline]
    pub fn depart(
        &mut self,
        now: Instant,
        most: usize,
        path: u8,
        tuning: &Tuning,
        counters: &mut Counters,
    ) -> (Sequence, usize, Instant) {
        let stamp = now.max(Instant::from_nanos(self.last_stamp.as_nanos() + 1));
        let (first, mut cells) = (self.rdq.oldest_lost().unwrap_or(self.rdq.end()), 0);
        while cells < most && self.rdq.oldest_lost() == Some(first.plus(cells)) {
            self.rdq.take_lost();
            let last = self.rdq.get_mut(first.plus(cells)).expect("a lost cell is held");
            self.suspects |= u8::from(last.repeats >= SUSPECT_REPEATS) << last.path;
            *last = Departure { stamp, path, repeats: last.repeats.saturating_add(1) };
            cells += 1;
        }
        counters.retransmitted_cells += cells as u64;
        if first.plus(cells) == self.rdq.end() {
            let room = (most - cells).min(tuning.window.0 as usize - self.rdq.span());
            let fresh = room.min(self.unsent().div_ceil(CELL));
            self.bytes.resize(self.bytes.len().max((self.rdq.span() + fresh) * CELL), PADDING);
            (0..fresh).for_each(|_| _ = self.rdq.push(Departure { stamp, path, repeats: 0 }));
            cells += fresh;
        }
        (self.last_stamp, self.is_overdue) = (stamp, false);
        if self.timer.is_none() {
            self.timer = Some(self.timeout_from(now, tuning));
        }
        (first, cells, stamp)
    }

    /// Fills `out` with the cells from `first` on.
    #[inline]
    pub fn copy(&self, first: Sequence, out: &mut [u8]) {
        let (start, (front, back)) = (first.since(self.rdq.first()) * CELL, self.bytes.as_slices());
        let (early, late) = out.split_at_mut(front.len().saturating_sub(start).min(out.len()));
        early.copy_from_slice(&front[start.min(front.len())..][..early.len()]);
        late.copy_from_slice(&back[start.saturating_sub(front.len())..][..late.len()]);
    }

    #[inline]
    fn timeout_from(&self, now: Instant, tuning: &Tuning) -> Instant {
        // An acknowledgement may be held back at the receiver, and again at the arbiter.
        now + self.round_trip.timeout(2 * tuning.batching, self.timeouts)
    }

    #[inline]
    pub fn handle_ack(&mut self, now: Instant, ack: Ack, tuning: &Tuning, counters: &mut Counters) {
        let (first, in_flight) = (self.rdq.first(), self.rdq.in_flight());
        let echo = ack.echoes.into_iter().max().unwrap_or_default();
        // One that has been overtaken, or that is for cells never sent.
        if ack.next.since(first) + usize::from(ack.span) > self.rdq.span() || echo > self.last_stamp
        {
            return;
        }
        if ack.next != first {
            self.rdq.acknowledge_first(ack.next.since(first));
            self.timeouts = 0;
        }
        self.note_arrivals(ack);
        self.bytes.drain(..self.rdq.first().since(first) * CELL);
        let arrived = in_flight - self.rdq.in_flight();
        let lost_stamp = self.find_losses(ack, echo, tuning);
        let round_trip = (echo > self.last_echo).then(|| now.since(echo));
        if let Some(sample) = round_trip {
            self.last_echo = echo;
            self.round_trip.record(sample);
            self.timer = Some(self.timeout_from(now, tuning));
        }
        self.timer = self.timer.filter(|_| self.rdq.span() > 0);
        if let Some(congestion) = &mut self.congestion {
            let (lost, marks) = (in_flight - arrived - self.rdq.in_flight(), ack.marks);
            let feedback =
                Feedback { echo, round_trip, in_flight, arrived, lost, lost_stamp, marks };
            counters.backoffs += u64::from(congestion.handle_feedback(now, feedback));
        }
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

    /// Returns when the last of the cells that it finds had left.
    #[inline]
    fn find_losses(&mut self, ack: Ack, echo: Instant, tuning: &Tuning) -> Instant {
        let known = if ack.is_whole { self.rdq.span() } else { ack.span.into() };
        let long_before = echo - self.round_trip.timeout(2 * tuning.batching, 1);
        let (mut is_going_back, mut lost_stamp) = (false, Instant::default());
        for sequence in (0..known).map(|cell| ack.next.plus(cell)) {
            let Some(&mut Departure { stamp, path, repeats }) = self.rdq.get_mut(sequence) else {
                continue;
            };
            let is_overtaken = stamp < ack.echoes[usize::from(path)];
            if is_overtaken || stamp < long_before || is_going_back {
                self.rdq.mark_lost(sequence);
                self.suspects |= u8::from(!is_overtaken && !is_going_back) << path;
                is_going_back = tuning.retransmission == Retransmission::GoBackN;
                lost_stamp = lost_stamp.max(stamp);
            } else if repeats == 0 && stamp >= echo {
                // All that follow left later still.
                break;
            }
        }
        lost_stamp
    }

    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.timer
    }

    /// Says whether the stream is still worth keeping.
    #[inline]
    pub fn poll_timer(&mut self, now: Instant, tuning: &Tuning, counters: &mut Counters) -> bool {
        let has_expired = self.timer.take_if(|timer| *timer <= now).is_some();
        self.is_overdue |= has_expired;
        // Cells that wait for a grant will start the timer again when they leave.
        if has_expired && self.rdq.lost() == 0 {
            // A whole datagram, so that a path that passes only short ones comes into doubt.
            let probe = self.rdq.span().min(tuning.line.cells_per_frame as usize);
            (0..probe).for_each(|cell| self.rdq.mark_lost(self.rdq.first().plus(cell)));
            self.first_timeout = if self.timeouts == 0 { now } else { self.first_timeout };
            self.timeouts = self.timeouts.saturating_add(1);
            counters.timeouts += 1;
        }
        self.timeouts < RETRY_LIMIT || now.since(self.first_timeout) < 2 * tuning.dead_after
    }
}
