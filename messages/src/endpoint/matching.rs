//! Pairing messages with receives, each in the order in which they came.

use std::collections::VecDeque;
use std::sync::Arc;

use fnv::FnvHashMap;

use super::{Buffer, Completion, Endpoint, Event, PeerId, Receive, Received, Selector};
use crate::terms::OVERHEAD;
use crate::{Address, Failure};

/// While it keeps this much that no receive has asked for, an endpoint gives credit only to the peers that it
/// waits for. What it wants from those may be behind any amount that it does not.
const MAX_UNEXPECTED_BYTES: usize = 64 << 20;

pub(super) enum Content<T> {
    Whole(T),
    /// It is to be pulled from the sender's operation of this number.
    Announced(u32),
}

struct Unexpected {
    peer: PeerId,
    received: Received,
    content: Content<Box<[u8]>>,
}

impl Unexpected {
    fn bytes(&self) -> usize {
        OVERHEAD + if let Content::Whole(bytes) = &self.content { bytes.len() } else { 0 }
    }
}

struct Posted<B, C> {
    receive: Receive<B>,
    context: C,
    used: usize,
    /// For a receive that takes several messages. Each has a clone, so the last to end knows that it is the last.
    users: Option<Arc<()>>,
}

/// A message that has found its place.
pub(super) struct Delivery<B, C> {
    pub buffer: B,
    pub received: Received,
    context: C,
    users: Option<Arc<()>>,
}

fn is_last(users: Option<Arc<()>>) -> bool {
    users.is_none_or(|users| Arc::into_inner(users).is_some())
}

impl<B, C> Delivery<B, C> {
    pub fn complete(self, outcome: Result<(), Failure>) -> Event<C> {
        Event::Completed(Completion {
            context: self.context,
            outcome,
            received: Some(self.received),
            is_last: is_last(self.users),
        })
    }
}

impl<B: Buffer, C: Copy> Posted<B, C> {
    /// Gives a message its part of the buffer, and says whether there is room for another.
    fn take(&mut self, message: Received) -> (Delivery<B, C>, bool) {
        let free = self.receive.buffer.bytes().len() - self.used;
        let len = message.len.min(free);
        let (received, stays) = (
            Received { offset: self.used, len, excess: message.len - len, ..message },
            self.receive.min_free.is_some_and(|least| free - len >= least.max(1)),
        );
        self.used += len;
        let users = if stays { self.users.clone() } else { self.users.take() };
        (
            Delivery {
                buffer: self.receive.buffer.clone(),
                received,
                context: self.context,
                users,
            },
            stays,
        )
    }
}

impl Selector {
    fn takes(&self, message: &Received) -> bool {
        let masked = |tag: Option<u64>| tag.map(|tag| tag & !self.ignore);
        masked(self.tag) == masked(message.tag) && self.from.is_none_or(|from| from == message.from)
    }
}

pub(super) struct Matching<B, C> {
    posted: VecDeque<Posted<B, C>>,
    unexpected: VecDeque<Unexpected>,
    claimed: FnvHashMap<usize, Unexpected>,
    unexpected_bytes: usize,
}

impl<B, C> Matching<B, C> {
    pub fn new() -> Self {
        let (posted, unexpected, claimed, unexpected_bytes) = Default::default();
        Self { posted, unexpected, claimed, unexpected_bytes }
    }

    fn is_full(&self) -> bool {
        self.unexpected_bytes > MAX_UNEXPECTED_BYTES
    }

    pub fn withholds_credit(&self, peer: Address) -> bool {
        let is_waiting =
            |posted: &Posted<B, C>| posted.receive.selector.from.is_none_or(|from| from == peer);
        self.is_full() && !self.posted.iter().any(is_waiting)
    }

    /// The peers that receives name.
    pub fn awaited(&self) -> impl Iterator<Item = Address> {
        self.posted.iter().filter_map(|posted| posted.receive.selector.from)
    }
}

impl<B: Buffer, C: Copy> Endpoint<B, C> {
    pub(super) fn handle_message(
        &mut self,
        peer: PeerId,
        received: Received,
        content: Content<&[u8]>,
    ) {
        let Matching { posted, unexpected, unexpected_bytes, .. } = &mut self.matching;
        let Some(place) = posted.iter().position(|posted| posted.receive.selector.takes(&received))
        else {
            let content = match content {
                Content::Whole(bytes) => Content::Whole(bytes.into()),
                Content::Announced(id) => Content::Announced(id),
            };
            let message = Unexpected { peer, received, content };
            *unexpected_bytes += message.bytes();
            return unexpected.push_back(message);
        };
        let (delivery, stays) = posted[place].take(received);
        if !stays {
            posted.remove(place);
        }
        self.deliver(peer, content, delivery);
    }

    fn deliver(
        &mut self,
        peer: PeerId,
        content: Content<impl AsRef<[u8]>>,
        delivery: Delivery<B, C>,
    ) {
        match content {
            Content::Announced(id) => self.start_message(peer, id, delivery),
            Content::Whole(bytes) => {
                let Received { offset, len, .. } = delivery.received;
                delivery.buffer.bytes_mut()[offset..][..len]
                    .copy_from_slice(&bytes.as_ref()[..len]);
                self.events.push_back(delivery.complete(Ok(())));
            }
        }
    }

    /// Gives the peers that could have the message any credit that has been withheld.
    fn seek(&mut self, selector: &Selector) {
        for id in 0..if self.matching.is_full() { self.peers.len() } else { 0 } {
            if selector.from.is_none_or(|from| from == self.peers[id].address) {
                let stream = &mut self.wake(PeerId(id)).stream;
                stream.released = stream.consumed;
            }
        }
    }

    fn take_unexpected(&mut self, selector: &Selector) -> Option<Unexpected> {
        let (was_full, Matching { unexpected, unexpected_bytes, .. }) =
            (self.matching.is_full(), &mut self.matching);
        let message = unexpected
            .remove(unexpected.iter().position(|message| selector.takes(&message.received))?)?;
        *unexpected_bytes -= message.bytes();
        if was_full && !self.matching.is_full() {
            (0..self.peers.len()).for_each(|id| _ = self.wake(PeerId(id)));
        }
        Some(message)
    }

    /// Gives a receive the messages that have waited for it, and keeps it if it has room for more.
    pub fn receive(&mut self, receive: Receive<B>, context: C) {
        let (selector, users) = (receive.selector, receive.min_free.map(|_| Arc::default()));
        let mut posted = Posted { receive, context, used: 0, users };
        while let Some(Unexpected { peer, received, content }) = self.take_unexpected(&selector) {
            let (delivery, stays) = posted.take(received);
            self.deliver(peer, content, delivery);
            if !stays {
                return;
            }
        }
        self.seek(&selector);
        match selector.from.map_or(self.failure, |from| self.failure_of(from)) {
            Some(why) => self.end_receive(posted, why),
            None => self.matching.posted.push_back(posted),
        }
    }

    fn end_receive(&mut self, Posted { context, users, .. }: Posted<B, C>, why: Failure) {
        self.events.push_back(Event::Completed(Completion {
            context,
            outcome: Err(why),
            received: None,
            is_last: is_last(users),
        }));
    }

    /// Ends the waiting receives that `is_meant` chooses, and says whether there were any.
    pub fn cancel_where(
        &mut self,
        why: Failure,
        mut is_meant: impl FnMut(&Selector, &C) -> bool,
    ) -> bool {
        let (posted, before) = (std::mem::take(&mut self.matching.posted), self.events.len());
        for posted in posted {
            match is_meant(&posted.receive.selector, &posted.context) {
                true => self.end_receive(posted, why),
                false => self.matching.posted.push_back(posted),
            }
        }
        self.events.len() > before
    }

    /// Looks at the message that a receive would get. With `claim`, it is kept under that number, out of the way of receives.
    pub fn peek(&mut self, selector: &Selector, claim: Option<usize>) -> Option<Received> {
        let found = self
            .matching
            .unexpected
            .iter()
            .map(|message| message.received)
            .find(|message| selector.takes(message));
        if found.is_none() {
            self.seek(selector);
        }
        let Some(claim) = claim else { return found };
        let message = self.take_unexpected(selector)?;
        Some(self.matching.claimed.entry(claim).insert_entry(message).get().received)
    }

    /// Receives a message that was claimed, and says whether one was.
    pub fn receive_claimed(&mut self, claim: usize, buffer: B, context: C) -> bool {
        let Some(Unexpected { peer, received, content }) = self.matching.claimed.remove(&claim)
        else {
            return false;
        };
        let receive = Receive { selector: Selector::default(), buffer, min_free: None };
        self.deliver(
            peer,
            content,
            Posted { receive, context, used: 0, users: None }.take(received).0,
        );
        true
    }
}
