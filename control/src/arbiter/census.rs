//! An adapter's side of ΔRGP over a channel that loses messages, and the census that mends it.
//!
//! A lost request and a lost grant both leave the adapter waiting for cells that the arbiter does
//! not owe it. So while a VOQ waits, the adapter sends a marker now and then, noting how many
//! cells it has pending and taking off each grant that comes before the answer. The answer is
//! what the arbiter owed when the marker reached it. The difference is the drift, exactly,
//! provided that neither direction reorders.

use std::time::Duration;

use crate::{Cells, Instant, PerPort64, PortId, PortSet64, RoundTrip};

/// Adapter to arbiter, about the VOQ for one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Petition {
    /// This many more cells wait.
    Request(Cells),
    /// A census marker, with its number.
    Census(u16),
    /// A census has found the arbiter's count short by this many cells.
    Adjust(i32),
}

/// Arbiter to adapter, about the VOQ for one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Send this many cells.
    Grant(Cells),
    /// What was owed when the marker with this number came.
    Count(u16, Cells),
}

#[derive(Clone, Copy, Debug)]
struct Marker {
    number: u16,
    sent_at: Instant,
    /// Pending when it left, less the grants since.
    expected: i64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Queue {
    /// Requested and not granted.
    pending: Cells,
    marker: Option<Marker>,
    /// When to send a marker, or another in place of one that is unanswered.
    census_at: Instant,
    unanswered: u32,
    drift: i32,
}

/// What one adapter has asked the arbiter for.
#[derive(Debug)]
pub struct Petitioner {
    queues: PerPort64<Queue>,
    /// The outputs with cells pending or a drift to report.
    active: PortSet64,
    next_number: u16,
    round_trip: RoundTrip,
    batching: Duration,
    corrections: u64,
}

impl Petitioner {
    /// The arbiter may hold an answer back for `batching`.
    pub fn new(batching: Duration) -> Self {
        let (queues, active, round_trip) = Default::default();
        Self { queues, active, next_number: 0, round_trip, batching, corrections: 0 }
    }

    /// Censuses that have found a drift.
    pub fn corrections(&self) -> u64 {
        self.corrections
    }

    /// Whether `cells` for `output` are more than have been requested.
    #[inline]
    pub fn lacks(&self, output: PortId, cells: Cells) -> bool {
        cells > self.queues[output].pending
    }

    /// The request, if any, that brings what is pending for `output` up to `cells`.
    #[inline]
    pub fn request(&mut self, now: Instant, output: PortId, cells: Cells) -> Option<Petition> {
        if !self.lacks(output, cells) {
            return None;
        }
        let queue = &mut self.queues[output];
        if queue.pending == Cells::ZERO && queue.marker.is_none() {
            queue.census_at = now + self.round_trip.timeout(self.batching, 0);
        }
        self.active.insert(output);
        Some(Petition::Request(cells - std::mem::replace(&mut queue.pending, cells)))
    }

    /// Takes the arbiter's next message about `output`.
    #[inline]
    pub fn handle_answer(&mut self, now: Instant, output: PortId, answer: Answer) {
        let queue = &mut self.queues[output];
        match answer {
            Answer::Grant(cells) => {
                // A surplus grant wastes a slot, and puts the arbiter's count right.
                queue.pending -= cells.min(queue.pending);
                queue.marker.iter_mut().for_each(|marker| marker.expected -= i64::from(cells.0));
            }
            Answer::Count(number, owed) => {
                let Some(marker) = queue.marker.take_if(|marker| marker.number == number) else {
                    return;
                };
                self.round_trip.record(now.since(marker.sent_at));
                queue.drift = (marker.expected - i64::from(owed.0)).try_into().unwrap_or(i32::MIN);
                queue.unanswered = 0;
                queue.census_at = now + self.round_trip.timeout(self.batching, 0);
                self.corrections += u64::from(queue.drift != 0);
            }
        }
        self.active.set(output, queue.pending > Cells::ZERO || queue.drift != 0);
    }

    /// Drops what it has asked for a node that has left.
    pub fn forget(&mut self, output: PortId) {
        self.queues[output] = Queue::default();
        self.active.remove(output);
    }

    /// Another arbiter has taken over. It knows nothing, and a census of each VOQ tells it.
    pub fn change_arbiter(&mut self) {
        for output in PortSet64::first(crate::MAX_RADIX) {
            let pending = self.queues[output].pending;
            self.queues[output] = Queue { pending, ..Queue::default() };
            self.active.set(output, pending > Cells::ZERO);
        }
        self.round_trip = RoundTrip::default();
    }

    /// When [`poll`](Self::poll) will next have something to send.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        let due =
            |queue: &Queue| if queue.drift == 0 { queue.census_at } else { Instant::default() };
        self.active.into_iter().map(|output| due(&self.queues[output])).min()
    }

    /// Sends adjustments, and the markers that are due.
    #[inline]
    pub fn poll(&mut self, now: Instant, mut send: impl FnMut(PortId, Petition)) {
        for output in self.active {
            let queue = &mut self.queues[output];
            // Before the next marker, or that would find the same drift again.
            if queue.drift != 0 {
                send(output, Petition::Adjust(std::mem::take(&mut queue.drift)));
            }
            if queue.pending == Cells::ZERO {
                self.active.remove(output);
            } else if queue.census_at <= now {
                let (number, expected) = (self.next_number, queue.pending.0.into());
                self.next_number = number.wrapping_add(1);
                let unanswered = queue.marker.replace(Marker { number, sent_at: now, expected });
                queue.unanswered += u32::from(unanswered.is_some());
                queue.census_at = now + self.round_trip.timeout(self.batching, queue.unanswered);
                send(output, Petition::Census(number));
            }
        }
    }
}
