//! Long data. Its receiver pulls it a chunk at a time, whether it is a message, a put or a get.
//! Pulls are served in order, so the data that comes is always for the oldest transfer.

use std::ops::Range;

use super::matching::Delivery;
use super::peer::{Outgoing, Outlet, Peer};
use super::{Access, Buffer, Endpoint, Event, PeerId, Regions};
use crate::terms::POOL_BYTES;
use crate::wire::{Body, Source};
use crate::{Failure, Target};

const CHUNK_BYTES: usize = 64 << 10;
/// So that one peer that stops in the middle leaves some of the pool to the others.
const MAX_PULLING: usize = POOL_BYTES / 2;

/// What a transfer is for.
enum Purpose<B, C> {
    Message(u32, Delivery<B, C>),
    Write(u32, Target, Access),
    Read(B, Target, C),
}

pub(super) struct Transfer<B, C> {
    purpose: Purpose<B, C>,
    len: usize,
    /// The bytes that have been asked for. Even an empty transfer asks once.
    asked: Option<usize>,
    answered: usize,
    failure: Option<Failure>,
}

/// One pull of a peer's, with what is still to be sent of it.
pub(super) struct Serving {
    source: Source,
    rest: Range<usize>,
}

impl<B: Buffer, C: Copy> Endpoint<B, C> {
    fn start(&mut self, id: PeerId, purpose: Purpose<B, C>, len: usize) {
        let transfer =
            Transfer { purpose, len, asked: None, answered: 0, failure: self.peers[id.0].failure };
        match transfer.failure {
            Some(_) => self.finish(id, transfer),
            None => self.wake(id).transfers.push_back(transfer),
        }
    }

    pub(super) fn start_message(&mut self, peer: PeerId, id: u32, delivery: Delivery<B, C>) {
        let len = delivery.received.len;
        self.start(peer, Purpose::Message(id, delivery), len);
    }

    pub(super) fn start_write(&mut self, peer: PeerId, id: u32, target: Target, access: Access) {
        self.start(peer, Purpose::Write(id, target, access), access.len);
    }

    pub(super) fn start_read(&mut self, peer: PeerId, buffer: B, target: Target, context: C) {
        let len = buffer.bytes().len();
        self.start(peer, Purpose::Read(buffer, target, context), len);
    }

    /// A peer's first window of pulls has room of its own, and the rest comes from the pool.
    fn set_pulling(&mut self, id: PeerId, bytes: usize) {
        let before = std::mem::replace(&mut self.peers[id.0].pulling, bytes);
        self.pooled = self.pooled + bytes.saturating_sub(self.terms.window)
            - before.saturating_sub(self.terms.window);
    }

    /// Asks a peer for as much as there is room for.
    pub(super) fn request_pulls(&mut self, id: PeerId) {
        let (Peer { transfers, outbox, pulling, .. }, terms) = (&mut self.peers[id.0], &self.terms);
        let (most, mut total) =
            (MAX_PULLING.min(terms.window.max(*pulling) + POOL_BYTES - self.pooled), *pulling);
        'all: for Transfer { purpose, len: whole, asked, .. } in transfers {
            while *asked != Some(*whole) {
                let offset = asked.unwrap_or(0);
                let len = match (*whole - offset).min(CHUNK_BYTES) {
                    len if total + terms.cost(len) <= most => len,
                    len if total == 0 => len.min(terms.window / 2),
                    _ => break 'all,
                };
                let source = match *purpose {
                    Purpose::Message(id, _) | Purpose::Write(id, ..) => Source::Operation(id),
                    Purpose::Read(_, target, _) => Source::Region { target, len: *whole },
                };
                outbox.push_back(Outgoing::Control(Body::Pull { source, offset, len }, Vec::new()));
                (*asked, total) = (Some(offset + len), total + terms.cost(len));
            }
        }
        self.set_pulling(id, total);
    }

    /// Takes the next `len` bytes of the oldest transfer, or the reason why they will not come.
    pub(super) fn handle_data(
        &mut self,
        id: PeerId,
        len: usize,
        data: Result<&[u8], Failure>,
        regions: &impl Regions<B>,
    ) -> Result<(), Failure> {
        let peer = &mut self.peers[id.0];
        let transfer = peer.transfers.front_mut().ok_or(Failure::Malformed)?;
        let (asked, at) = (
            transfer
                .asked
                .filter(|asked| len <= asked - transfer.answered)
                .ok_or(Failure::Malformed)?,
            transfer.answered,
        );
        let copy = |buffer: &B, start: usize, data| {
            buffer.bytes_mut()[start + at..][..len].copy_from_slice(data)
        };
        let outcome = transfer.failure.map_or(data, Err).and_then(|data| {
            match &transfer.purpose {
                Purpose::Message(_, delivery) => {
                    copy(&delivery.buffer, delivery.received.offset, data)
                }
                Purpose::Read(buffer, ..) => copy(buffer, 0, data),
                // The program may have taken the region away meanwhile.
                Purpose::Write(_, target, access) => regions
                    .locate(*target, access.len, false, true)
                    .map(|(buffer, range)| copy(&buffer, range.start, data))?,
            }
            Ok(())
        });
        if let Err(why) = outcome {
            (transfer.failure, transfer.len) = (Some(why), asked);
        }
        transfer.answered += len;
        let finished = peer.transfers.pop_front_if(|transfer| transfer.answered == transfer.len);
        let pulling = if peer.transfers.is_empty() {
            0
        } else {
            peer.pulling.saturating_sub(self.terms.cost(len))
        };
        self.set_pulling(id, pulling);
        finished.into_iter().for_each(|transfer| self.finish(id, transfer));
        Ok(())
    }

    fn finish(&mut self, peer: PeerId, transfer: Transfer<B, C>) {
        let outcome = transfer.failure.map_or(Ok(()), Err);
        match transfer.purpose {
            Purpose::Message(id, delivery) => {
                self.answer(peer, id, outcome.map(|()| Vec::new()));
                self.events.push_back(delivery.complete(outcome));
            }
            Purpose::Write(id, _, access) => {
                self.finish_access(peer, id, access, outcome.map(|()| Vec::new()))
            }
            Purpose::Read(.., context) => self.events.push_back(Event::done(context, outcome)),
        }
    }

    pub(super) fn fail_transfers(&mut self, id: PeerId, why: Failure) {
        self.set_pulling(id, 0);
        for transfer in std::mem::take(&mut self.peers[id.0].transfers) {
            self.finish(id, Transfer { failure: Some(why), ..transfer });
        }
    }

    pub(super) fn handle_pull(
        &mut self,
        id: PeerId,
        source: Source,
        offset: usize,
        len: usize,
    ) -> Result<(), Failure> {
        let end =
            offset.checked_add(len).filter(|_| len <= CHUNK_BYTES).ok_or(Failure::Malformed)?;
        self.peers[id.0].serving.push_back(Serving { source, rest: offset..end });
        Ok(())
    }

    /// Sends a peer what it has pulled. Says whether the switch had room for all of that.
    pub(super) fn serve(
        &mut self,
        id: PeerId,
        regions: &impl Regions<B>,
        send: &mut impl Outlet,
    ) -> bool {
        let Peer { address: from, serving, awaiting, stream, .. } = &mut self.peers[id.0];
        while let Some(Serving { source, rest }) = serving.front_mut() {
            let found = match *source {
                Source::Region { target, len } => regions.locate(target, len, true, false),
                Source::Operation(id) => awaiting
                    .get(&id)
                    .and_then(|it| it.source.as_ref())
                    .map(|it| (it.clone(), 0..it.bytes().len()))
                    .ok_or(Failure::Malformed),
            };
            match found.and_then(|found| {
                if rest.end <= found.1.len() { Ok(found) } else { Err(Failure::OutOfBounds) }
            }) {
                Err(why)
                    if stream.send(
                        &self.terms,
                        Body::Denied { len: rest.len(), why, is_first: rest.start == 0 },
                        &[],
                        send,
                    ) => {}
                Err(_) => return false,
                Ok((buffer, whole)) => {
                    let len = rest.len().min(self.terms.max_payload);
                    if !stream.send(
                        &self.terms,
                        Body::Data,
                        &buffer.bytes()[whole.start + rest.start..][..len],
                        send,
                    ) {
                        return false;
                    }
                    rest.start += len;
                    match *source {
                        _ if rest.start < rest.end => continue,
                        Source::Region { target, len } if rest.end == len => {
                            let access = Access {
                                from: *from,
                                key: target.key,
                                len,
                                is_read: true,
                                is_atomic: false,
                                data: None,
                            };
                            self.events.push_back(Event::Accessed(access));
                        }
                        _ => {}
                    }
                }
            }
            serving.pop_front();
        }
        true
    }
}
