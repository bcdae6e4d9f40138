//! Broadcast to a range of endpoints, as in Quadrics' QsNet.
//!
//! A switch sends a copy along each branch of the tree that leads to the range, and keeps the
//! original until every branch has answered. It then sends one verdict back, which is good only
//! if all were. The original holds its buffer meanwhile, so buffers bound the verdicts awaited.

use control::topology::{Endpoint, Span};
use control::{Instant, PortId};

use super::{Held, Router};
use crate::carrier::routed::Packet;
use crate::carrier::routed::packet::{Body, Ticket};

impl<P> Router<P> {
    pub(super) fn fan_out(&mut self, now: Instant, ticket: Ticket, input: PortId) {
        let Held { packet, awaited, has_failed, .. } = &mut self.store[ticket as usize];
        let Body::Broadcast { place, last, view, .. } = packet.body else { return };
        let (span, links) = (Span { first: packet.to, last }, self.trunks.len());
        let own_view = self.navigator.view();
        *has_failed = input.index() < links && view != own_view;
        let endpoints = (0..self.terminals.len())
            .filter(|&terminal| span.contains(Endpoint(self.first_endpoint.0 + terminal as u32)))
            .map(|terminal| PortId::new(links + terminal));
        if !*has_failed {
            *awaited = (self.navigator.branches(span) | endpoints.collect()).without(input);
        }
        let (ports, cargo) = (*awaited, packet.cargo.take());
        let copy = Packet {
            body: Body::Broadcast { place, last, view: own_view, ticket },
            ..packet.carrying(None::<()>)
        };
        for port in ports {
            let copy = self.keep(now, copy.carrying(cargo.as_ref().map(self.share)), None);
            self.enqueue(now, port, copy);
        }
        if ports.is_empty() {
            self.answer(now, ticket);
        }
    }

    /// The ticket in a neighbour's verdict may since have gone to another packet.
    pub(super) fn handle_verdict(&mut self, now: Instant, port: PortId, verdict: &Packet<P>) {
        let Body::Verdict { ticket, sequence, is_good } = verdict.body else { return };
        let is_meant = |Held { packet, .. }: &Held<P>| {
            matches!(packet.body, Body::Broadcast { place, .. } if place.sequence == sequence)
                && packet.from == verdict.to
        };
        if self.store.get(ticket as usize).is_some_and(is_meant) {
            self.count_verdict(now, ticket, port, is_good);
        }
    }

    pub(super) fn count_verdict(
        &mut self,
        now: Instant,
        ticket: Ticket,
        port: PortId,
        is_good: bool,
    ) {
        let held = self.store.get_mut(ticket as usize).filter(|held| held.awaited.contains(port));
        let Some(Held { awaited, has_failed, .. }) = held else { return };
        awaited.remove(port);
        *has_failed |= !is_good;
        if awaited.is_empty() {
            self.answer(now, ticket);
        }
    }

    /// No verdict will come from the link at `port`.
    pub(super) fn give_up_verdicts(&mut self, now: Instant, port: PortId) {
        let end = self.store.iter().next_back().map_or(0, |(last, _)| last + 1);
        (0..end).for_each(|ticket| self.count_verdict(now, ticket as Ticket, port, false));
    }

    fn answer(&mut self, now: Instant, ticket: Ticket) {
        let Held { packet, charge, has_failed, since, .. } = &mut self.store[ticket as usize];
        let (Body::Broadcast { place, ticket: theirs, .. }, Some((input, _))) =
            (packet.body, *charge)
        else {
            return;
        };
        let (sequence, is_good) = (place.sequence, !*has_failed);
        if let Some(terminal) = input.index().checked_sub(self.trunks.len()) {
            let broadcaster = &mut self.terminals[terminal].broadcaster;
            broadcaster.handle_verdict(now, sequence, is_good, &self.config, &mut self.counters);
            self.release(ticket);
        } else if self.down.contains(input) {
            self.release(ticket);
        } else {
            let verdict = Body::Verdict { ticket: theirs, sequence, is_good };
            (*packet, *since) = (Packet::message(packet.to, packet.sender(), verdict), now);
            self.enqueue(now, input, ticket);
        }
    }
}
