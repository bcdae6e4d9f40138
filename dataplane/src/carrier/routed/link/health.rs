//! Noticing a link that is neither healthy nor dead: one that answers, and carries little or nothing.

use std::time::Duration;

use control::Instant;

use super::Progress;
use crate::transport::Sequence;

/// A link is stuck only if it has gone back this often for one packet. A neighbour that has merely
/// lost its CPU asks for no repeats.
const MAX_REPEATS: u32 = 8;
/// As in CoDel (RFC 8289), a delay is standing if it stays above a target for a whole interval.
const TARGET: Duration = Duration::from_millis(5);
const INTERVAL: Duration = Duration::from_millis(100);

/// Consecutive packets that have each taken too long.
#[derive(Clone, Copy, Debug)]
struct LateRun {
    since: Instant,
    packets: u32,
    least: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    /// As the sender's position last was.
    position: (Sequence, u8),
    /// Times that it has gone back since anything was acknowledged, and when it first did.
    repeats: u32,
    repeating_since: Instant,
    least_round_trip: Option<Duration>,
    /// The end of the one frame that is being timed, and when that left.
    timed: Option<(Sequence, Instant)>,
    late: Option<LateRun>,
}

impl Health {
    pub fn note_round_trip(&mut self, sample: Duration) {
        self.least_round_trip = Some(self.least_round_trip.map_or(sample, |it| it.min(sample)));
    }

    #[inline]
    pub fn note_sent(&mut self, now: Instant, progress: Progress) {
        if progress.packets > 0 && self.timed.is_none() {
            self.timed = Some((progress.end, now));
        }
    }

    #[inline]
    pub fn note_receipt(&mut self, now: Instant, (first, round): (Sequence, u8)) {
        let (first_before, round_before) = std::mem::replace(&mut self.position, (first, round));
        if first != first_before {
            self.repeats = 0;
        } else if round != round_before {
            self.repeating_since = if self.repeats == 0 { now } else { self.repeating_since };
            self.repeats = self.repeats.saturating_add(1);
        }
        if let Some((_, sent_at)) = self.timed.take_if(|(end, _)| !first.is_before(*end)) {
            let delay = now.since(sent_at);
            let run = self.late.unwrap_or(LateRun { since: sent_at, packets: 0, least: delay });
            self.late = (delay > TARGET + 2 * self.least_round_trip.unwrap_or_default())
                .then(|| LateRun { packets: run.packets + 1, least: run.least.min(delay), ..run });
        }
    }

    pub fn is_stuck(&self, now: Instant, patience: Duration) -> bool {
        self.repeats >= MAX_REPEATS && now.since(self.repeating_since) >= patience
    }

    /// One late packet may only have met a pause of either end.
    pub fn take_standing_delay(&mut self, now: Instant) -> Option<Duration> {
        let is_standing = |run: &mut LateRun| run.packets >= 3 && now.since(run.since) >= INTERVAL;
        self.late.take_if(is_standing).map(|run| run.least)
    }
}
