//! How many cells a stream may have in a network that others use too.
//!
//! The window grows and shrinks as that of TCP's CUBIC does on a short path (RFC 9438), so the two
//! get like shares of a bottleneck. But a fabric must stay fast on a network that merely loses
//! frames. So a loss counts only while the round trip shows a queue, or while very many are lost.

use std::time::Duration;

use control::Instant;

/// What is left of the window after congestion, and the datagrams that it gains in a round trip.
const DECREASE: f32 = 0.7;
const INCREASE: f32 = 0.53;
/// In datagrams.
const FIRST_WINDOW: f32 = 32.0;
const LEAST_WINDOW: f32 = 4.0;
/// A round trip shows a queue if it exceeds the least by this and an eighth. Less than that comes from
/// the hosts' own scheduling.
const QUEUE_DELAY: Duration = Duration::from_micros(500);
/// A loss of more than this share, over about this many cells, is taken for a policer or a shallow queue.
const HEAVY_LOSS: (f32, f32) = (0.15, 4096.0);

/// What one acknowledgement has shown.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Feedback {
    /// The latest stamp that has arrived, and the round trip if that stamp is news.
    pub echo: Instant,
    pub round_trip: Option<Duration>,
    /// Cells that were in flight before, and those of them that have arrived or are lost.
    pub in_flight: usize,
    pub arrived: usize,
    pub lost: usize,
    /// When the last of those that are lost had left.
    pub lost_stamp: Instant,
    pub marks: u8,
}

#[derive(Debug)]
pub(super) struct Congestion {
    /// All three are in cells.
    datagram: f32,
    window: f32,
    threshold: f32,
    /// What left before this belongs to congestion that has been answered.
    reduced_at: Instant,
    least_round_trip: Duration,
    /// The least of this round trip's samples and of the last one's, and when this one began.
    recent: [Duration; 2],
    round_began: Instant,
    loss: f32,
    marks: u8,
}

impl Congestion {
    pub fn new(cells_per_datagram: u32) -> Self {
        let (datagram, (reduced_at, round_began, loss, marks)) =
            (cells_per_datagram as f32, Default::default());
        let (window, threshold, least_round_trip) =
            (FIRST_WINDOW * datagram, f32::MAX, Duration::MAX);
        let recent = [Duration::MAX, Duration::ZERO];
        Self {
            datagram,
            window,
            threshold,
            reduced_at,
            least_round_trip,
            recent,
            round_began,
            loss,
            marks,
        }
    }

    #[inline]
    pub fn window(&self) -> usize {
        self.window as usize
    }

    /// Says whether the window has shrunk.
    pub fn handle_feedback(&mut self, now: Instant, feedback: Feedback) -> bool {
        let Feedback { echo, round_trip, in_flight, arrived, lost, lost_stamp, marks } = feedback;
        if let Some(sample) = round_trip {
            self.least_round_trip = self.least_round_trip.min(sample);
            self.recent[0] = self.recent[0].min(sample);
            if echo >= self.round_began {
                (self.recent, self.round_began) = ([Duration::MAX, self.recent[0]], now);
            }
        }
        let known = (arrived + lost) as f32;
        self.loss += (lost as f32 - self.loss * known) / HEAVY_LOSS.1.max(known);
        let least = self.least_round_trip;
        let has_queue =
            self.recent[0].min(self.recent[1]).saturating_sub(least) > QUEUE_DELAY + least / 8;
        let is_marked = round_trip.is_some() && std::mem::replace(&mut self.marks, marks) != marks;
        let is_congested = (is_marked && echo > self.reduced_at)
            || (lost > 0
                && lost_stamp > self.reduced_at
                && (has_queue || self.loss > HEAVY_LOSS.0));
        if is_congested {
            self.reduce(now);
        } else if 2 * in_flight >= self.window() && echo > self.reduced_at {
            let gain = if self.window < self.threshold {
                1.0
            } else {
                INCREASE * self.datagram / self.window
            };
            self.window += gain * arrived as f32;
        }
        is_congested
    }

    pub fn reduce(&mut self, now: Instant) {
        self.window = (DECREASE * self.window).max(LEAST_WINDOW * self.datagram);
        (self.threshold, self.reduced_at) = (self.window, now);
    }
}
