//! What is plugged into a port: it sends numbered frames, waits when it is held, and reads.

use std::ops::RangeInclusive;
use std::time::Duration;

use control::{Instant, Line, Pacer};
use dataplane::frame::ethernet::MIN_FRAME;
use fastrand::Rng;

use super::{Frame, Scenario};
use crate::traffic::{Destination, Probe};

const INTRODUCTION: Duration = Duration::from_millis(5);
/// A station's own queue, as time on its port.
const SLACK: Duration = Duration::from_micros(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Pattern {
    /// Every port sends to all others alike
    Uniform,
    /// Every other port sends to the first node's first
    Incast,
    /// Bursts of any length, of frames of any length, some broadcast, to readers that take breaks
    Mixed,
}

#[derive(Clone, Debug)]
pub struct Traffic {
    pub pattern: Pattern,
    /// Of each port, both ways.
    pub bits_per_second: u64,
    /// What a station offers, as a fraction of that.
    pub load: f64,
    pub frame_bytes: RangeInclusive<usize>,
}

pub(super) struct Station {
    pub number: usize,
    stations: usize,
    traffic: Traffic,
    line: Line,
    rng: Rng,
    /// The pause after its first frame.
    introduction: Duration,
    stops_at: Instant,
    sending: Pacer,
    reading: Pacer,
    sequence: u64,
    /// Where the present burst goes, the frames left in it, and the time that it has taken.
    burst: (Destination, u32, Duration),
}

impl Station {
    pub fn new(number: usize, stations: usize, scenario: &Scenario, rng: Rng) -> Self {
        let traffic = scenario.traffic.clone();
        Self {
            number,
            stations,
            line: Line {
                bits_per_second: traffic.bits_per_second,
                cells_per_frame: 1,
                frame_overhead: 0,
            },
            traffic,
            rng,
            introduction: (scenario.duration / 4).min(INTRODUCTION),
            stops_at: Instant::default() + scenario.duration,
            sending: Pacer::new(SLACK),
            reading: Pacer::new(SLACK),
            sequence: 0,
            // So that the bridges learn it.
            burst: (Destination::Broadcast, 1, Duration::ZERO),
        }
    }

    /// When it next has a frame to send.
    pub fn sends_at(&self, now: Instant) -> Option<Instant> {
        let is_silent =
            self.traffic.pattern == Pattern::Incast && self.number == 0 && self.sequence > 0;
        Some(self.sending.free_at())
            .filter(|&time| time.max(now) < self.stops_at && !is_silent && self.stations > 1)
    }

    pub fn send(&mut self, now: Instant) -> Option<(Probe, Frame)> {
        self.sends_at(now).filter(|&time| time <= now)?;
        let len = if self.sequence == 0 {
            MIN_FRAME
        } else {
            self.rng.usize(self.traffic.frame_bytes.clone())
        };
        let probe = Probe {
            source: self.number,
            destination: self.burst.0,
            sequence: self.sequence,
            sent_at: now,
        };
        let (mut bytes, time) = (vec![0; len], self.line.time_for_bytes(len));
        probe.emit(&mut bytes);
        self.sequence += 1;
        self.sending.spend(now, time);
        (self.burst.1, self.burst.2) = (self.burst.1 - 1, self.burst.2 + time);
        if self.burst.1 == 0 {
            let mean_gap = 1.0 / self.traffic.load - 1.0;
            self.sending.spend(now, self.burst.2.mul_f64(2.0 * mean_gap * self.rng.f64()));
            // Until it is learnt, every frame for a station is flooded to all.
            self.sending.spend(now, std::mem::take(&mut self.introduction));
            self.burst = self.draw_burst();
        }
        Some((probe, bytes.into()))
    }

    fn draw_burst(&mut self) -> (Destination, u32, Duration) {
        let other =
            Destination::Station((self.number + self.rng.usize(1..self.stations)) % self.stations);
        let (destination, frames) = match self.traffic.pattern {
            Pattern::Uniform => (other, 1),
            Pattern::Incast => (Destination::Station(0), 1),
            Pattern::Mixed if self.rng.u8(..32) == 0 => {
                (Destination::Broadcast, self.rng.u32(1..4))
            }
            Pattern::Mixed if self.rng.u8(..200) == 0 => (other, self.rng.u32(1..1500)),
            Pattern::Mixed => (other, 1 << self.rng.u32(..4)),
        };
        (destination, frames, Duration::ZERO)
    }

    pub fn reads_at(&self) -> Instant {
        self.reading.free_at()
    }

    pub fn note_read(&mut self, now: Instant, len: usize) {
        let takes_break = self.traffic.pattern == Pattern::Mixed && self.rng.u16(..500) == 0;
        let rest = Duration::from_micros(if takes_break { self.rng.u64(..50_000) } else { 0 });
        self.reading.spend(now, self.line.time_for_bytes(len) + rest);
    }
}
