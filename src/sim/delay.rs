//! A path that takes a fixed number of slots.

use std::collections::VecDeque;

use control::Slots;

pub struct Delay<T> {
    length: Slots,
    /// Each with the slot in which it arrives.
    messages: VecDeque<(Slots, T)>,
}

impl<T> Delay<T> {
    pub fn new(length: Slots) -> Self {
        Self { length, messages: VecDeque::new() }
    }

    #[inline]
    pub fn send(&mut self, now: Slots, message: T) {
        self.messages.push_back((now + self.length, message));
    }

    /// What [`receive`](Self::receive) would give.
    pub fn arriving(&self, now: Slots) -> impl Iterator<Item = &T> {
        self.messages.iter().take_while(move |(due, _)| *due <= now).map(|(_, message)| message)
    }

    #[inline]
    pub fn receive(&mut self, now: Slots) -> Option<T> {
        Some(self.messages.pop_front_if(|(due, _)| *due <= now)?.1)
    }
}
