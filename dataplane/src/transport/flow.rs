//! One endpoint's packets for another, from the oldest that is not acknowledged: a linked list in
//! the source's pool, and how far along it the reservations, the grants and the sending have come.

use control::Instant;
use slab::Slab;

use super::{Contents, Counters, FlowId, Party, Place, Sequence};
use crate::crossbar::Mode;

/// The longest message that goes without a reservation, in packets.
const SHORT_MESSAGE: usize = 2;
/// The most packets that go ahead of a grant, and the most between two acknowledgements.
const STRIDE: usize = 16;

type Link = u32;

#[derive(Debug)]
pub(super) struct Entry<P> {
    pub cargo: P,
    pub born: Instant,
    pub len: u16,
    pub contents: Contents,
    /// Stale at the tail.
    next: Link,
    is_refused: bool,
    /// How it last left.
    mode: Mode,
}

pub(super) type Pool<P> = Slab<Entry<P>>;

#[derive(Debug)]
pub(super) struct Flow {
    pub id: FlowId,
    pub to: Party,
    head: Link,
    tail: Link,
    /// The entry at `sent`, if that is not the end.
    cursor: Link,
    base: Sequence,
    sent: Sequence,
    /// As far as `sent` has ever been.
    furthest: Sequence,
    end: Sequence,
    reserved: Sequence,
    /// Those before this have been granted, and their time has come.
    cleared: Sequence,
    pub bytes: u32,
    refused: u32,
    /// Whether it has met congestion, and so waits for grants.
    pub is_wary: bool,
    is_repeating: bool,
    pub progress_at: Instant,
}

/// A packet that is leaving.
pub(super) struct Departure<'a, P> {
    pub entry: &'a Entry<P>,
    pub place: Place,
    pub wants_ack: bool,
    pub is_repeat: bool,
}

impl Flow {
    pub fn new(id: FlowId, to: Party, now: Instant) -> Self {
        let (head, tail, cursor, bytes, refused) = Default::default();
        let [base, sent, furthest, end, reserved, cleared] = Default::default();
        let (is_wary, is_repeating, progress_at) = (false, false, now);
        Self {
            id,
            to,
            head,
            tail,
            cursor,
            base,
            sent,
            furthest,
            end,
            reserved,
            cleared,
            bytes,
            refused,
            is_wary,
            is_repeating,
            progress_at,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.end.since(self.base)
    }

    #[inline]
    pub fn push<P>(
        &mut self,
        pool: &mut Pool<P>,
        cargo: P,
        len: u16,
        contents: Contents,
        born: Instant,
    ) {
        let entry =
            Entry { cargo, born, len, contents, next: 0, is_refused: false, mode: Mode::Granted };
        let link = pool.insert(entry) as Link;
        match self.len() {
            0 => self.head = link,
            _ => pool[self.tail as usize].next = link,
        }
        if self.sent == self.end {
            self.cursor = link;
        }
        (self.tail, self.end, self.bytes) = (link, self.end.plus(1), self.bytes + u32::from(len));
    }

    /// Those that have been sent, each with its place.
    fn in_flight<P>(&self, pool: &Pool<P>) -> impl Iterator<Item = (Sequence, Link)> {
        let links =
            std::iter::successors(Some(self.head), |&link| Some(pool.get(link as usize)?.next));
        (0..self.sent.since(self.base)).map(|offset| self.base.plus(offset)).zip(links)
    }

    /// The packet that is next to leave.
    #[inline]
    fn due<P>(&self, pool: &Pool<P>) -> Option<(Sequence, Link)> {
        match self.refused {
            0 => (self.sent != self.end).then_some((self.sent, self.cursor)),
            _ => self.in_flight(pool).find(|&(_, link)| pool[link as usize].is_refused),
        }
    }

    #[inline]
    pub fn may_send<P>(&self, pool: &Pool<P>, srp: bool) -> bool {
        self.due(pool).is_some_and(|(sequence, _)| !srp || sequence.is_before(self.cleared))
    }

    #[inline]
    pub fn may_speculate(&self) -> bool {
        let has_next = self.sent != self.end && !self.sent.is_before(self.cleared);
        has_next && !self.is_wary && self.refused == 0 && self.sent.since(self.base) < STRIDE
    }

    #[inline]
    pub fn needs_reservation(&self) -> bool {
        self.reserved != self.end
            && (self.is_wary || self.refused > 0 || self.len() > SHORT_MESSAGE)
    }

    #[inline]
    fn place(&self, sequence: Sequence) -> Place {
        Place { flow: self.id, base: self.base, sequence }
    }

    /// Returns the end of what it reserves, the mean length, and whether this is a repeat.
    #[inline]
    pub fn reserve(&mut self) -> (Place, u16, bool) {
        self.reserved = self.end;
        let mean = self.bytes / self.len() as u32;
        (self.place(self.end), mean as u16, std::mem::take(&mut self.is_repeating))
    }

    #[inline]
    pub fn clear(&mut self, end: Sequence) {
        if self.cleared.is_before(end) && !self.end.is_before(end) {
            self.cleared = end;
        }
    }

    /// Whether its oldest packet does.
    #[inline]
    pub fn awaits_grant(&self) -> bool {
        !self.base.is_before(self.cleared)
    }

    #[inline]
    pub fn is_reserved_to(&self, end: Sequence) -> bool {
        self.reserved == end
    }

    /// Sends the packet that is due.
    #[inline]
    pub fn depart<'a, P>(&mut self, pool: &'a mut Pool<P>, mode: Mode) -> Option<Departure<'a, P>> {
        let (sequence, link) = self.due(pool)?;
        let (entry, after) = (&mut pool[link as usize], sequence.plus(1));
        entry.mode = mode;
        if std::mem::take(&mut entry.is_refused) {
            self.refused -= 1;
        } else {
            (self.sent, self.cursor) = (after, entry.next);
        }
        let is_repeat = sequence.is_before(self.furthest);
        self.furthest = if is_repeat { self.furthest } else { after };
        let wants_ack = after == self.end || (after.0 as usize).is_multiple_of(STRIDE);
        Some(Departure { entry, place: self.place(sequence), wants_ack, is_repeat })
    }

    pub fn refuse<P>(&mut self, pool: &mut Pool<P>, sequence: Sequence) {
        let Some((_, link)) = self.in_flight(pool).find(|(other, _)| *other == sequence) else {
            return;
        };
        self.refused += u32::from(!std::mem::replace(&mut pool[link as usize].is_refused, true));
        self.is_wary = true;
    }

    /// Lets go of those before `end`, counts them as acknowledged, and returns how many they were.
    #[inline]
    pub fn release<P>(
        &mut self,
        pool: &mut Pool<P>,
        end: Sequence,
        counters: &mut Counters,
    ) -> usize {
        let packets = end.since(self.base);
        if packets > self.len() {
            return 0;
        }
        for _ in 0..packets {
            let entry = pool.remove(self.head as usize);
            (self.head, self.bytes) = (entry.next, self.bytes - u32::from(entry.len));
            self.refused -= u32::from(entry.is_refused);
            counters.acknowledged += entry.contents.frames() as u64;
            counters.acknowledged_bytes += entry.contents.payload(entry.len);
            counters.accepted += u64::from(entry.mode == Mode::Speculative);
        }
        if self.sent.is_before(end) {
            (self.sent, self.cursor) = (end, self.head);
        }
        // Or else one that is never needed would be left half a turn behind, and so ahead.
        for mark in [&mut self.reserved, &mut self.cleared] {
            *mark = if mark.is_before(end) { end } else { *mark };
        }
        self.base = end;
        packets
    }

    /// Lets go of all its packets, and returns how many frames they had.
    pub fn abandon<P>(&mut self, pool: &mut Pool<P>) -> u64 {
        let mut released = Counters::default();
        self.release(pool, self.end, &mut released);
        released.acknowledged
    }

    /// Takes all that it has sent, reserved or been granted for lost.
    pub fn go_back<P>(&mut self, pool: &mut Pool<P>) {
        let mut link = self.head;
        for _ in 0..self.sent.since(self.base) {
            let entry = &mut pool[link as usize];
            (entry.is_refused, link) = (false, entry.next);
        }
        (self.sent, self.reserved, self.cleared) = (self.base, self.base, self.base);
        (self.cursor, self.refused, self.is_wary, self.is_repeating) = (self.head, 0, true, true);
    }
}
