//! The operations in the stream between two endpoints: sending them, and carrying out the peer's.

use super::matching::Content;
use super::peer::{Awaiting, Outgoing, Outlet, Peer};
use super::{Access, Buffer, Confirmation, Endpoint, Event, PeerId, Received, Regions, Request};
use crate::terms::OVERHEAD;
use crate::wire::{Body, Message};
use crate::{Arithmetic, Failure, MAX_ATOMIC_BYTES, Operator, Target};

/// A peer that has this much under way here is not keeping to its own limits.
const MAX_BACKLOG: usize = 1 << 20;

/// Carries out an atomic operation, and returns what was there.
fn compute<B: Buffer>(
    arithmetic: Arithmetic,
    target: Target,
    len: usize,
    fetches: bool,
    operands: &[u8],
    regions: &impl Regions<B>,
) -> Result<Vec<u8>, Failure> {
    let writes = arithmetic.operator != Operator::Read;
    let vectors = usize::from(writes) + usize::from(arithmetic.operator.compares());
    if len > MAX_ATOMIC_BYTES || operands.len() != vectors * len || !arithmetic.is_defined() {
        return Err(Failure::Malformed);
    }
    let (buffer, range) = regions.locate(target, len, fetches, writes)?;
    let before = if fetches { buffer.bytes()[range.clone()].to_vec() } else { Vec::new() };
    if writes {
        arithmetic.apply(&mut buffer.bytes_mut()[range], &operands[..len], &operands[len..]);
    }
    Ok(before)
}

impl<B: Buffer, C: Copy> Endpoint<B, C> {
    /// Sends a peer all that it has credit for. Says whether the switch had room for that.
    pub(super) fn flush(
        &mut self,
        id: PeerId,
        regions: &impl Regions<B>,
        send: &mut impl Outlet,
    ) -> bool {
        let peer = &mut self.peers[id.0];
        if let Some(why) = peer.failure {
            peer.owes_farewell = peer.owes_farewell && !send(peer.address, Message::Gone(why), &[]);
            return !peer.owes_farewell;
        }
        peer.owes_probe =
            peer.owes_probe && !send(peer.address, Message::Probe { sent: peer.stream.sent }, &[]);
        let Some(window) = peer.window.filter(|_| !peer.owes_probe) else {
            return !peer.owes_probe;
        };
        if !self.matching.withholds_credit(peer.address) {
            peer.stream.released = peer.stream.consumed;
        }
        if !(self.flush_outbox(id, window, send) && self.serve(id, regions, send)) {
            return false;
        }
        // No frame takes more than half of a window, so a peer that waits is always owed this much.
        let stream = &mut self.peers[id.0].stream;
        (stream.released.wrapping_sub(stream.announced) as usize) < self.terms.window / 4
            || stream.send(&self.terms, Body::Credit, &[], send)
    }

    fn flush_outbox(&mut self, id: PeerId, window: usize, send: &mut impl Outlet) -> bool {
        let Peer { outbox, stream, awaiting, .. } = &mut self.peers[id.0];
        let longest = self.terms.max_payload.min(window / 2 - OVERHEAD);
        while let Some(next) = outbox.front() {
            // The number of its frame serves as the operation's own.
            let id = stream.sent;
            let mut offer = |body, payload: &[u8]| {
                stream
                    .has_credit(window, payload.len())
                    .then(|| stream.send(&self.terms, body, payload, send))
            };
            let mut offer_bytes = |body, buffer: &B, is_pulled| {
                if is_pulled { offer(body, &[]) } else { offer(body, &buffer.bytes()) }
            };
            // With each, whether it then waits for an answer.
            let (outcome, waits) = match next {
                Outgoing::Control(body, payload) => (offer(*body, payload), false),
                &Outgoing::Request(Request::Send { ref buffer, tag, data, confirmation }, _) => {
                    let len = buffer.bytes().len();
                    let is_pulled = len > longest || confirmation == Confirmation::Matched;
                    let id = (is_pulled || confirmation == Confirmation::Arrived).then_some(id);
                    (
                        offer_bytes(
                            Body::Send { id, len, tag, data, is_pulled },
                            buffer,
                            is_pulled,
                        ),
                        id.is_some(),
                    )
                }
                &Outgoing::Request(Request::Write { ref buffer, target, data }, _) => {
                    let len = buffer.bytes().len();
                    (
                        offer_bytes(Body::Write { id, len, target, data }, buffer, len > longest),
                        true,
                    )
                }
                &Outgoing::Request(
                    Request::Atomic { ref operands, len, target, data, arithmetic, ref result },
                    _,
                ) => (
                    offer(
                        Body::Atomic {
                            id,
                            len,
                            target,
                            data,
                            arithmetic,
                            fetches: result.is_some(),
                        },
                        operands,
                    ),
                    true,
                ),
                Outgoing::Request(Request::Read { .. }, _) => unreachable!("a read is a transfer"),
            };
            if outcome != Some(true) {
                return outcome.is_none();
            }
            let (source, result, context) = match outbox.pop_front() {
                Some(Outgoing::Request(
                    Request::Send { buffer, .. } | Request::Write { buffer, .. },
                    context,
                )) => (Some(buffer), None, context),
                Some(Outgoing::Request(Request::Atomic { result, .. }, context)) => {
                    (None, result, context)
                }
                _ => continue,
            };
            match waits {
                true => _ = awaiting.insert(id, Awaiting { context, source, result }),
                false => self.events.push_back(Event::done(context, Ok(()))),
            }
        }
        true
    }

    /// Tells a peer what has become of its operation.
    pub(super) fn answer(&mut self, peer: PeerId, id: u32, outcome: Result<Vec<u8>, Failure>) {
        if self.peers[peer.0].failure.is_none() {
            let done = Body::Done { id, outcome: outcome.as_ref().map(drop).map_err(|why| *why) };
            self.wake(peer).outbox.push_back(Outgoing::Control(done, outcome.unwrap_or_default()));
        }
    }

    /// Answers a write or an atomic operation, and tells the program if it was carried out.
    pub(super) fn finish_access(
        &mut self,
        peer: PeerId,
        id: u32,
        access: Access,
        outcome: Result<Vec<u8>, Failure>,
    ) {
        self.events.extend(outcome.is_ok().then_some(Event::Accessed(access)));
        self.answer(peer, id, outcome);
    }

    /// An error means that the peer has broken the protocol.
    pub(super) fn handle_body(
        &mut self,
        peer: PeerId,
        body: Body,
        payload: &[u8],
        regions: &impl Regions<B>,
    ) -> Result<(), Failure> {
        let Peer { address: from, ref serving, .. } = self.peers[peer.0];
        if self.peers[peer.0].queued() + serving.len() > MAX_BACKLOG {
            return Err(Failure::Malformed);
        }
        match body {
            Body::Send { id: Some(id), len, tag, data, is_pulled: true } => self.handle_message(
                peer,
                Received { from, tag, data, len, ..Received::default() },
                Content::Announced(id),
            ),
            Body::Send { id, tag, data, .. } => {
                id.into_iter().for_each(|id| self.answer(peer, id, Ok(Vec::new())));
                self.handle_message(
                    peer,
                    Received { from, tag, data, len: payload.len(), ..Received::default() },
                    Content::Whole(payload),
                );
            }
            Body::Write { id, len, target, data } => {
                let access =
                    Access { from, key: target.key, len, is_read: false, is_atomic: false, data };
                match regions.locate(target, len, false, true) {
                    Ok(_) if payload.len() != len => self.start_write(peer, id, target, access),
                    found => {
                        let written = found.map(|(buffer, range)| {
                            buffer.bytes_mut()[range].copy_from_slice(payload)
                        });
                        self.finish_access(peer, id, access, written.map(|()| Vec::new()));
                    }
                }
            }
            Body::Atomic { id, len, target, data, arithmetic, fetches } => {
                let access =
                    Access { from, key: target.key, len, is_read: fetches, is_atomic: true, data };
                self.finish_access(
                    peer,
                    id,
                    access,
                    compute(arithmetic, target, len, fetches, payload, regions),
                );
            }
            Body::Done { id, outcome } => {
                let Awaiting { context, result, .. } =
                    self.peers[peer.0].awaiting.remove(&id).ok_or(Failure::Malformed)?;
                let outcome = outcome.and_then(|()| match result {
                    Some(result) if result.bytes().len() != payload.len() => {
                        Err(Failure::Malformed)
                    }
                    result => {
                        result
                            .iter()
                            .for_each(|result| result.bytes_mut().copy_from_slice(payload));
                        Ok(())
                    }
                });
                self.events.push_back(Event::done(context, outcome));
            }
            Body::Pull { source, offset, len } => {
                return self.handle_pull(peer, source, offset, len);
            }
            Body::Data => return self.handle_data(peer, payload.len(), Ok(payload), regions),
            Body::Denied { len, why, .. } => return self.handle_data(peer, len, Err(why), regions),
            Body::Abort { group } => self.handle_abort(group),
            Body::Credit => {}
        }
        Ok(())
    }
}
