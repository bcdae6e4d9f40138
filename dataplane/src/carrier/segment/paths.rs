//! The ways to one other node: which of them work, and the longest datagram that each carries.
//!
//! Path `n` joins uplink `n` of each node, or starts again from the first where a node has fewer.
//! Its MTU is found with probes, as in RFC 8899, so nothing depends on ICMP.

use std::time::Duration;

use arrayvec::ArrayVec;
use control::Instant;

use super::MAX_UPLINKS;
use super::config::Tuning;
use crate::transport::Sequence;

/// After this many probes of one length have had no answer, shorter ones are tried too.
const PATIENT_PROBES: u32 = 3;
/// The wait for an answer doubles from the first of these up to the second.
const PROBE_GAP: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];
/// A path that carries less than the file allows is tried with more soon, because a long probe may
/// only have been lost, and in the end this often.
const RAISE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
struct Path {
    /// In the longest datagram that has got through, or zero.
    cells: u32,
    /// Whether it has lost cells again and again since then.
    is_suspect: bool,
    probe_at: Instant,
    unanswered: u32,
    heard_at: Option<Instant>,
    /// Of the last hello that came by it.
    serial: Sequence,
}

#[derive(Debug, Default)]
pub(super) struct Paths {
    all: ArrayVec<Path, MAX_UPLINKS>,
    /// A bit for each that the peer hears this node on, and for each that is the best there is.
    heard: u8,
    usable: u8,
    /// The one that was last chosen.
    turn: usize,
}

impl Paths {
    pub fn resize(&mut self, count: usize) {
        self.all.truncate(count);
        self.all.extend(std::iter::repeat_n(Path::default(), count - self.all.len()));
        self.review();
    }

    pub fn reset(&mut self) {
        self.all.fill(Path::default());
        (self.heard, self.usable) = (0, 0);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    fn select(&self, is_chosen: impl Fn(&Path) -> bool) -> u8 {
        self.all.iter().enumerate().map(|(index, path)| u8::from(is_chosen(path)) << index).sum()
    }

    /// A path that is in doubt is still used while there is no better.
    fn review(&mut self) {
        let proven = self.select(|path| path.cells > 0);
        let tiers = [self.working(), proven & self.heard, proven];
        self.usable = tiers.into_iter().find(|&paths| paths != 0).unwrap_or(0);
    }

    /// A bit for each that is in no doubt.
    pub fn working(&self) -> u8 {
        self.select(|path| path.cells > 0 && !path.is_suspect) & self.heard
    }

    /// Those that cells may take.
    #[inline]
    pub fn usable(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).filter(|path| self.usable >> path & 1 == 1)
    }

    /// The fewest cells that any of those carries in a datagram.
    pub fn narrowest(&self) -> Option<u32> {
        self.usable().map(|path| self.all[path].cells).min()
    }

    /// The one for control frames, which must stay in order.
    #[inline]
    pub fn first(&self) -> usize {
        self.usable()
            .next()
            .unwrap_or(self.heard.trailing_zeros() as usize % u8::BITS as usize % self.len())
    }

    /// The next usable path that `is_free` accepts, with the most cells in its datagrams.
    #[inline]
    pub fn choose(&mut self, is_free: impl Fn(usize) -> bool) -> Option<(usize, u32)> {
        let free = self.usable().filter(|&path| is_free(path));
        self.turn = free.min_by_key(|&path| (path <= self.turn, path))?;
        Some((self.turn, self.all[self.turn].cells))
    }

    /// Says whether a hello is newer than all that came by the same path, and if so notes what the
    /// peer `hears`.
    #[inline]
    pub fn admit(&mut self, now: Instant, path: usize, serial: Sequence, hears: u8) -> bool {
        let Some(path) = self.all.get_mut(path).filter(|it| it.serial.is_before(serial)) else {
            return false;
        };
        (path.serial, path.heard_at) = (serial, Some(now));
        if std::mem::replace(&mut self.heard, hears) != hears {
            self.review();
        }
        true
    }

    /// A bit for each that the peer has been heard on since `time`.
    #[inline]
    pub fn heard_since(&self, time: Instant) -> u8 {
        self.select(|path| path.heard_at.is_some_and(|heard| heard >= time))
    }

    /// Has the paths with a bit in `suspects` probed again.
    #[cold]
    pub fn doubt(&mut self, now: Instant, suspects: u8) {
        for (index, path) in self.all.iter_mut().enumerate() {
            if suspects >> index & 1 == 1 && !path.is_suspect {
                (path.is_suspect, path.probe_at, path.unanswered) = (true, now, 0);
            }
        }
        self.review();
    }

    /// Probes leave longest first, so the first answer gives the length.
    pub fn handle_probed(&mut self, now: Instant, path: usize, cells: u32, tuning: &Tuning) {
        let lengths = tuning.min_cells..=tuning.line.cells_per_frame;
        let Some(path) = self.all.get_mut(path).filter(|_| lengths.contains(&cells)) else {
            return;
        };
        path.cells = if path.is_suspect { cells } else { path.cells.max(cells) };
        (path.is_suspect, path.probe_at, path.unanswered) = (false, now + PROBE_GAP[0], 0);
        self.review();
    }

    #[inline]
    pub fn deadline(&self, tuning: &Tuning) -> Option<Instant> {
        let is_open = |path: &&Path| path.is_suspect || path.cells < tuning.line.cells_per_frame;
        self.all.iter().filter(is_open).map(|path| path.probe_at).min()
    }

    /// Hands `send` the path and the cells of each probe that is due.
    #[cold]
    pub fn probe(&mut self, now: Instant, tuning: &Tuning, mut send: impl FnMut(usize, u32)) {
        let most = tuning.line.cells_per_frame;
        for (index, path) in self.all.iter_mut().enumerate().filter(|(_, it)| it.probe_at <= now) {
            let is_sound = path.cells > 0 && !path.is_suspect;
            let lengths = match path.cells {
                cells if is_sound => cells + 1..=most,
                _ if path.unanswered >= PATIENT_PROBES => tuning.min_cells..=most,
                0 => most..=most,
                cells => cells..=most,
            };
            // Above the usual MTU it is enough to try a few.
            let ends = [*lengths.start(), *lengths.end()];
            let is_tried =
                |cells: &u32| *cells <= 5 || cells.is_power_of_two() || ends.contains(cells);
            lengths.rev().filter(is_tried).for_each(|cells| send(index, cells));
            let longest = if is_sound { RAISE_PERIOD } else { PROBE_GAP[1] };
            path.probe_at = now + (PROBE_GAP[0] * (1 << path.unanswered.min(16))).min(longest);
            path.unanswered = path.unanswered.saturating_add(1);
        }
    }
}
