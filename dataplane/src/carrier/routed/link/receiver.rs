//! A link's way in: its buffers, and the flow control that keeps them from overflowing.
//!
//! A receipt is a promise that stands by itself. Under XON and XOFF it allows one window of packets
//! past those that it acknowledges, and a channel is on only while it has room for that window. So
//! a sender that never hears XOFF runs out of window before the buffer runs out of room.

use std::time::Duration;

use super::Progress;
use crate::carrier::routed::{Channel, FlowControl, LinkConfig, LinkCounters};
use crate::transport::Sequence;

/// In place of a number of credits. XOFF is no credit.
pub(super) const XON: u8 = u8::MAX;
/// Added to a round trip's packets, for the time that each end takes to answer.
const SLACK: u128 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::carrier::routed) struct Receipt {
    /// All packets before this have arrived.
    pub expected: Sequence,
    /// The sender's round in which that one did not.
    pub missed_in: Option<u8>,
    /// The most packets that may be sent from there on: in all, and in each channel.
    pub window: u16,
    pub room: [u8; Channel::PLACES],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Credits(u8),
    /// A channel goes off when it holds more than the first, and on again at the second.
    Thresholds(u16, u16),
}

#[derive(Debug)]
pub(super) struct Receiver {
    receipt: Receipt,
    rule: Rule,
    /// The place of the next packet in the frame being read.
    reading: Sequence,
    held: [u16; Channel::PLACES],
    pub has_news: bool,
}

impl Receiver {
    pub fn new(config: &LinkConfig) -> Self {
        let (receipt, reading, held) = Default::default();
        let mut receiver = Self { receipt, rule: Rule::Credits(0), reading, held, has_news: false };
        receiver.tune(Duration::ZERO, config);
        receiver
    }

    /// What it holds from before still takes up room.
    pub fn reset(&mut self) {
        (self.receipt.expected, self.receipt.missed_in) = Default::default();
    }

    /// A channel that comes on must hold a round trip's packets, or it would run dry before more came.
    pub fn tune(&mut self, round_trip: Duration, config: &LinkConfig) {
        let on_the_way = round_trip.as_nanos() / config.packet_time.as_nanos().max(1);
        let has_credits = match config.flow_control {
            FlowControl::Auto => on_the_way <= config.credits.into(),
            chosen => chosen == FlowControl::Credits,
        };
        let window = (on_the_way + on_the_way / 8 + SLACK).min((config.buffer / 2).into()) as u16;
        let off = (window + window / 8).min(config.buffer - window);
        let tuned = match has_credits {
            true => (Rule::Credits(config.credits), config.buffer),
            false => (Rule::Thresholds(off, off - off / 8), window),
        };
        if (self.rule, self.receipt.window) != tuned {
            ((self.rule, self.receipt.window), self.has_news) = (tuned, true);
            self.receipt.room = [XON; _];
            (0..Channel::PLACES).for_each(|channel| _ = self.review(channel));
        }
    }

    pub fn xoff_at(&self) -> Option<u16> {
        match self.rule {
            Rule::Credits(_) => None,
            Rule::Thresholds(off, _) => Some(off),
        }
    }

    /// Returns the channel's room before, and now.
    #[inline]
    fn review(&mut self, channel: usize) -> [u8; 2] {
        let (held, before) = (self.held[channel], self.receipt.room[channel]);
        let room = match self.rule {
            Rule::Credits(credits) => u16::from(credits).saturating_sub(held) as u8,
            Rule::Thresholds(off, _) if held > off => 0,
            Rule::Thresholds(_, on) if held <= on => XON,
            Rule::Thresholds(..) => before,
        };
        self.receipt.room[channel] = room;
        [before, room]
    }

    #[inline]
    pub fn begin_frame(&mut self, progress: &Progress) {
        self.reading = Sequence(progress.end.0.wrapping_sub(progress.packets.into()));
    }

    #[inline]
    pub fn accept(&mut self, channel: Channel, buffer: u16, counters: &mut LinkCounters) -> bool {
        let (sequence, held) = (self.reading, &mut self.held[channel.index()]);
        (self.reading, self.has_news) = (sequence.plus(1), true);
        if sequence != self.receipt.expected {
            return false;
        } else if *held >= buffer {
            counters.overflows += 1;
            return false;
        }
        *held += 1;
        (counters.received, counters.fullest) =
            (counters.received + 1, counters.fullest.max(*held));
        self.receipt.expected = self.reading;
        counters.xoffs += u64::from(self.review(channel.index()) == [XON, 0]);
        true
    }

    #[inline]
    pub fn end_frame(&mut self, progress: &Progress) {
        let missed_in = self.receipt.expected.is_before(progress.end).then_some(progress.round);
        self.has_news |= missed_in.is_some();
        self.receipt.missed_in = missed_in;
    }

    #[inline]
    pub fn free(&mut self, channel: Channel) {
        self.held[channel.index()] -= 1;
        let [before, now] = self.review(channel.index());
        self.has_news |= before != now;
    }

    #[inline]
    pub fn receipt(&mut self) -> Receipt {
        self.has_news = false;
        self.receipt
    }
}
