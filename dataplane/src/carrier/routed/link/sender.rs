//! A link's way out: go-back-N, within what the latest receipt allows.

use super::Receipt;
use super::receiver::XON;
use crate::carrier::routed::{Channel, Channels};
use crate::transport::{Rdq, Sequence};

/// How far a sender has come. A link keeps order, so whatever is missing before this was lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::carrier::routed) struct Progress {
    /// The place after the last packet of this frame.
    pub end: Sequence,
    /// In this frame.
    pub packets: u16,
    /// Counts the times that it has gone back, so that it does so once for each loss.
    pub round: u8,
}

#[derive(Debug)]
pub(super) struct Sender<T> {
    rdq: Rdq<(Channel, T)>,
    progress: Progress,
    window: u16,
    room: [u8; Channel::PLACES],
    unacknowledged: [u16; Channel::PLACES],
}

impl<T> Sender<T> {
    pub fn new() -> Self {
        let (progress, room, unacknowledged) = Default::default();
        Self { rdq: Rdq::new(0), progress, window: 0, room, unacknowledged }
    }

    pub fn reserve(&mut self, window: u16) {
        self.rdq = Rdq::new(window.into());
    }

    pub fn reset(&mut self, done: impl FnMut(T)) {
        self.acknowledge(self.rdq.span(), done);
        self.rdq.reset();
        (self.progress, self.window) = Default::default();
    }

    #[inline]
    fn acknowledge(&mut self, packets: usize, mut done: impl FnMut(T)) {
        for (channel, item) in self.rdq.take_first(packets) {
            self.unacknowledged[channel.index()] -= 1;
            done(item);
        }
    }

    #[inline]
    pub fn handle_receipt(&mut self, receipt: &Receipt, max_window: u16, done: impl FnMut(T)) {
        let arrived = receipt.expected.since(self.rdq.first());
        if arrived > self.rdq.span() {
            return;
        }
        if arrived > 0 {
            self.acknowledge(arrived, done);
        }
        (self.window, self.room) = (receipt.window.min(max_window), receipt.room);
        let is_missed = receipt.missed_in == Some(self.progress.round);
        if is_missed || self.progress.end.is_before(receipt.expected) {
            self.progress.end = receipt.expected;
            self.progress.round = self.progress.round.wrapping_add(is_missed.into());
        }
    }

    #[inline]
    pub fn repeat(&mut self, fits: impl FnOnce(&T) -> bool) -> Option<&T> {
        let (_, item) = self.rdq.get_mut(self.progress.end).filter(|(_, item)| fits(item))?;
        self.progress.end = self.progress.end.plus(1);
        self.progress.packets += 1;
        Some(item)
    }

    #[inline]
    pub fn open(&self, mut channels: Channels) -> Channels {
        if self.rdq.span() >= self.window.into() || self.progress.end != self.rdq.end() {
            return Channels::default();
        }
        for channel in channels.iter() {
            let room = self.room[channel.index()];
            channels
                .set(channel, room == XON || self.unacknowledged[channel.index()] < room.into());
        }
        channels
    }

    #[inline]
    pub fn send(&mut self, channel: Channel, item: T) {
        self.unacknowledged[channel.index()] += 1;
        self.progress.end = self.rdq.push((channel, item)).plus(1);
        self.progress.packets += 1;
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.rdq.span() > 0
    }

    /// The first packet that is not acknowledged, and how many times it has gone back.
    #[inline]
    pub fn position(&self) -> (Sequence, u8) {
        (self.rdq.first(), self.progress.round)
    }

    #[inline]
    pub fn has_packets(&self) -> bool {
        self.progress.packets > 0
    }

    #[inline]
    pub fn end_frame(&mut self) -> Progress {
        Progress { packets: std::mem::take(&mut self.progress.packets), ..self.progress }
    }
}
