//! Which frames belong to the present life of two nodes, or of the two ends of a link.
//!
//! Each end draws a random epoch, and echoes the other's. An end that sees its own epoch echoed
//! knows that the frame is recent, and binds itself to the sender's epoch. It does that once for
//! each epoch of its own, so a stream's numbering never serves twice. No clock is needed, and
//! nothing has to be remembered over a restart.

use control::Instant;

/// Names one life of one end of a session. It is random, and zero stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It belongs to the session, which it may just have opened.
    Current,
    /// The peer has not heard our epoch yet.
    Greeting,
    /// The peer has another epoch now.
    Restarted,
    Stale,
}

#[derive(Debug)]
pub(crate) struct Session {
    mine: Epoch,
    theirs: Epoch,
    /// When the peer was last heard, if the session is open.
    heard_at: Option<Instant>,
    /// Whether the peer has yet to be told of a change.
    pub has_news: bool,
}

impl Session {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        Self { mine: Epoch(rng.u32(1..)), theirs: Epoch::default(), heard_at: None, has_news: true }
    }

    /// Ours, and the peer's.
    #[inline]
    pub fn epochs(&self) -> [Epoch; 2] {
        [self.mine, self.theirs]
    }

    #[inline]
    pub fn heard_at(&self) -> Option<Instant> {
        self.heard_at
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.heard_at.is_some()
    }

    #[inline]
    pub fn judge(&mut self, now: Instant, [theirs, echo]: [Epoch; 2]) -> Verdict {
        let verdict = match (self.is_open(), echo == self.mine) {
            (true, false) => return Verdict::Stale,
            (true, true) if theirs != self.theirs => return Verdict::Restarted,
            (false, false) => Verdict::Greeting,
            (_, true) => Verdict::Current,
        };
        self.has_news |= theirs != self.theirs || (verdict == Verdict::Current && !self.is_open());
        self.theirs = theirs;
        self.heard_at = (verdict == Verdict::Current).then_some(now);
        verdict
    }
}
