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

    #[inline]
    pub fn receive(&mut self, now: Slots) -> Option<T> {
        Some(self.messages.pop_front_if(|(due, _)| *due <= now)?.1)
    }
}
