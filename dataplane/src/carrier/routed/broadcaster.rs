//! An endpoint's broadcasts. Each gets one verdict, which the switches combine on the way back.
//!
//! An endpoint takes a source's broadcasts only in order, so a good verdict covers the earlier
//! ones too. After a bad one the source waits for the rest, pauses, and goes back.

use std::collections::VecDeque;

use control::topology::{Endpoint, Span};
use control::{Instant, Lane};

use super::packet::Body;
use super::{Counters, NetworkConfig, Packet};
use crate::transport::{FlowId, Party, Place, Sequence, Wait};

/// In one `resend_after`, so that a full reader is not asked without rest.
const TRIES: u32 = 64;

#[derive(Debug)]
struct Entry<P> {
    cargo: P,
    len: u16,
    lane: Lane,
    born: Instant,
    /// The endpoints that there was no route to when it last left.
    missed: u32,
}

#[derive(Debug)]
pub(super) struct Broadcaster<P> {
    me: Endpoint,
    queue: VecDeque<Entry<P>>,
    /// Of all in the queue. With two, an endpoint could not tell a gap from what is not for it.
    span: Span,
    flow: FlowId,
    base: Sequence,
    sent: usize,
    /// How many at the front have been sent before.
    tried: usize,
    unanswered: usize,
    has_failed: bool,
    resume_at: Instant,
}

impl<P> Broadcaster<P> {
    pub fn new(me: Endpoint, flow: FlowId) -> Self {
        let (queue, base, sent, tried, unanswered, has_failed, resume_at) = Default::default();
        let span = Span { first: me, last: me };
        Self { me, queue, span, flow, base, sent, tried, unanswered, has_failed, resume_at }
    }

    pub fn reserve(&mut self, config: &NetworkConfig) {
        self.queue.reserve_exact(config.transport().broadcasts());
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn room(&self, span: Span, config: &NetworkConfig) -> usize {
        let is_free = span == self.span || (self.queue.is_empty() && self.unanswered == 0);
        if is_free { config.transport().broadcasts() - self.queue.len() } else { 0 }
    }

    pub fn offer(&mut self, now: Instant, span: Span, lane: Lane, cargo: P, len: u16) {
        self.span = span;
        self.queue.push_back(Entry { cargo, len, lane, born: now, missed: 0 });
    }

    #[inline]
    pub fn poll(
        &mut self,
        now: Instant,
        share: fn(&P) -> P,
        missed: u32,
        counters: &mut Counters,
    ) -> Option<Packet<P>> {
        let entry =
            self.queue.get_mut(self.sent).filter(|_| !self.has_failed && now >= self.resume_at)?;
        entry.missed = missed;
        let place = Place { flow: self.flow, base: self.base, sequence: self.base.plus(self.sent) };
        counters.resent += u64::from(self.sent < self.tried);
        (self.sent, self.unanswered) = (self.sent + 1, self.unanswered + 1);
        self.tried = self.tried.max(self.sent);
        let body = Body::Broadcast { place, last: self.span.last, view: 0, ticket: 0 };
        Some(Packet {
            age: Wait::between(entry.born, now),
            len: entry.len,
            cargo: Some(share(&entry.cargo)),
            ..Packet::message(self.me, Party { endpoint: self.span.first, lane: entry.lane }, body)
        })
    }

    pub fn handle_verdict(
        &mut self,
        now: Instant,
        sequence: Sequence,
        is_good: bool,
        config: &NetworkConfig,
        counters: &mut Counters,
    ) {
        self.unanswered -= 1;
        self.has_failed |= !is_good;
        if is_good && !sequence.is_before(self.base) {
            let packets = sequence.since(self.base) + 1;
            counters.acknowledged += packets as u64;
            for entry in self.queue.drain(..packets) {
                counters.acknowledged_bytes += u64::from(entry.len);
                counters.missed_copies += u64::from(entry.missed);
            }
            (self.base, self.sent, self.tried) =
                (sequence.plus(1), self.sent - packets, self.tried - packets);
        }
        if self.unanswered == 0 && std::mem::take(&mut self.has_failed) {
            (self.sent, self.resume_at) = (0, now + config.resend_after / TRIES);
        }
        // So an endpoint never compares places that are far apart.
        if self.unanswered == 0 && self.queue.is_empty() {
            self.flow.take_next();
        }
    }
}
