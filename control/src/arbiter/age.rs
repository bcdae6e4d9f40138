//! The age rule: whatever the matcher does, no request waits for ever.
//!
//! A hand sweeps the diagonals of the request matrix. The edges of a diagonal share no port,
//! so all that have gone unserved since the hand's last visit can be booked at once.

use crate::{Matching, PortArray, PortBits, PortId, Requests, Slots};

#[derive(Debug)]
pub(crate) struct AgeRule<const WORDS: usize> {
    ports: usize,
    /// Slots from one diagonal to the next.
    stride: u64,
    countdown: u64,
    diagonal: usize,
    /// For each input, the outputs it was asking for at the last visit and has not had since.
    unserved: PortArray<PortBits<WORDS>, WORDS>,
}

impl<const WORDS: usize> AgeRule<WORDS> {
    /// An edge is seen on one sweep and booked on the next, so two sweeps must fit in `limit`.
    pub fn new(ports: usize, limit: Option<Slots>) -> Self {
        let stride = limit.map_or(u64::MAX, |limit| limit.0 / (2 * ports as u64));
        assert!(stride > 0, "the age limit is at least twice the ports");
        Self { ports, stride, countdown: stride, diagonal: 0, unserved: PortArray::default() }
    }

    /// Call once a slot, with the matching that is just starting and so is empty.
    #[inline]
    pub fn rescue(
        &mut self,
        requests: &Requests<WORDS>,
        held: PortBits<WORDS>,
        open: PortBits<WORDS>,
        matching: &mut Matching<WORDS>,
    ) {
        self.countdown -= 1;
        if self.countdown > 0 {
            return;
        }
        self.countdown = self.stride;
        self.diagonal = (self.diagonal + 1) % self.ports;
        for input in requests.inputs - held {
            let output = PortId::new((input.index() + self.diagonal) % self.ports);
            if !requests.contains(input, output) {
                continue;
            }
            if self.unserved[input].contains(output) && open.contains(output) {
                matching.insert(input, output);
            }
            self.unserved[input].insert(output);
        }
    }

    #[inline]
    pub fn note_served(&mut self, input: PortId, output: PortId) {
        self.unserved[input].remove(output);
    }
}
