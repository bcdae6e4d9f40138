//! Pausing a link, and being paused: 802.3x (IEEE 802.3, annex 31B) and 802.1Qbb (annex 31D).

use std::time::Duration;

use control::{Instant, Lane, Lanes};
use serde::{Deserialize, Serialize};

use super::BURST;
use crate::frame::ethernet::{Address, FRAMING, MIN_FRAME, Priorities};

const DESTINATION: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 1];
const MAC_CONTROL: u16 = 0x8808;
const PAUSE: u16 = 0x0001;
const PFC: u16 = 0x0101;
const PRIORITIES: usize = 8;
const BITS_PER_QUANTUM: u64 = 512;
/// Light in fibre, and about the same in copper.
const NANOS_PER_METRE: u64 = 5;
/// The standard gives a sender about 3 us to stop. The rest is for our NIC and one pass.
const RESPONSE: Duration = Duration::from_micros(8);
/// What a port may bring in one pass, after which its pressure is looked at, and the burst that
/// there must be room for.
const FRAMES_UNSEEN: usize = 5 * BURST;

/// What a port sends when its queues fill. Unless it is off, it obeys both kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FlowControl {
    /// Nothing. The port is only left unread.
    #[default]
    Off,
    /// PAUSE, which stops everything.
    Pause,
    /// PFC, which stops the priorities of one lane.
    Pfc,
}

/// A port's link, as flow control sees it.
#[derive(Clone, Copy, Debug)]
pub struct Cable {
    /// What is sent on it.
    pub flow_control: FlowControl,
    /// Its speed, in which pauses are measured.
    pub bits_per_second: u64,
    /// Its length.
    pub metres: u64,
    /// The longest frame on it.
    pub max_frame: usize,
    /// The priorities of the high lane.
    pub high: Priorities,
}

impl Cable {
    /// The shortest frames that can still arrive once a pause is due: for the round trip, the
    /// response, and a longest frame that is under way in each direction.
    pub fn headroom(&self) -> usize {
        let nanos = 2 * self.metres * NANOS_PER_METRE + RESPONSE.as_nanos() as u64;
        let bytes = (nanos * self.bits_per_second / 8_000_000_000) as usize + 2 * self.max_frame;
        bytes.div_ceil(MIN_FRAME + FRAMING) + FRAMES_UNSEEN
    }

    /// The least `queue_frames` that leaves that much when a lane is paused.
    pub fn min_queue_frames(&self) -> usize {
        (4 * self.headroom()).div_ceil(3)
    }

    fn time_for(&self, quanta: u16) -> Duration {
        let bits = u64::from(quanta) * BITS_PER_QUANTUM;
        Duration::from_nanos(bits * 1_000_000_000 / self.bits_per_second)
    }
}

/// For how many quanta each priority is to wait. One that is not named goes on as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseFrame([Option<u16>; PRIORITIES]);

impl PauseFrame {
    /// Reads a PAUSE or PFC frame, if that is what `frame` is.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let word =
            |index: usize| Some(u16::from_be_bytes(*frame.get(12 + 2 * index..)?.first_chunk()?));
        match (frame.starts_with(&DESTINATION), word(0)?, word(1)?) {
            (true, MAC_CONTROL, PAUSE) => Some(Self([Some(word(2)?); PRIORITIES])),
            (true, MAC_CONTROL, PFC) => {
                let (named, _last) = (word(2)?, word(2 + PRIORITIES)?);
                let quanta = |priority| word(3 + priority).filter(|_| named >> priority & 1 == 1);
                Some(Self(std::array::from_fn(quanta)))
            }
            _ => None,
        }
    }
}

/// Pauses in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub struct PauseCount {
    /// PAUSE and PFC frames.
    pub frames: u64,
    /// How long each lane has been stopped, by whatever means.
    pub time: [Duration; Lane::COUNT],
}

/// One port's pauses, both ways.
#[derive(Debug)]
pub struct Pauses {
    /// It may change at any time.
    pub cable: Cable,
    source: Address,
    /// By priority.
    obey_until: [Instant; PRIORITIES],
    /// The lanes whose sender is to be stopped, and those that it has been told of.
    holding: Lanes,
    told: Lanes,
    renew_at: Instant,
    counted_at: Instant,
    /// Asked of this port by its reader.
    pub received: PauseCount,
    /// Asked by this port of its sender.
    pub sent: PauseCount,
}

impl Pauses {
    /// `source` is the address that its frames come from.
    pub fn new(cable: Cable, source: Address) -> Self {
        let (obey_until, holding, told, renew_at, counted_at, received, sent) = Default::default();
        Self { cable, source, obey_until, holding, told, renew_at, counted_at, received, sent }
    }

    /// Takes a frame from the reader.
    pub fn handle_frame(&mut self, now: Instant, PauseFrame(quanta): PauseFrame) {
        self.count(now);
        self.received.frames += 1;
        for (until, quanta) in self.obey_until.iter_mut().zip(quanta) {
            *until = quanta.map_or(*until, |quanta| now + self.cable.time_for(quanta));
        }
    }

    fn obeys_until(&self, lane: Lane) -> Instant {
        let priorities = (0..PRIORITIES).filter(|&priority| self.cable.high.lane(priority) == lane);
        priorities.map(|priority| self.obey_until[priority]).max().unwrap_or_default()
    }

    /// The lanes that may not be sent. One waits while any of its priorities does.
    pub fn paused(&self, now: Instant) -> Lanes {
        Lanes::from_fn(|lane| now < self.obeys_until(lane))
    }

    fn count(&mut self, now: Instant) {
        let since = std::mem::replace(&mut self.counted_at, now);
        for lane in Lane::ALL {
            self.received.time[lane.index()] += self.obeys_until(lane).min(now).since(since);
            self.sent.time[lane.index()] += now.since(since) * self.holding.contains(lane).into();
        }
    }

    /// Stops the sender's lanes that are `full`, and lets the others go. `send` says
    /// whether the port took the frame. Returns whether it needs another call even if no lane is full.
    pub fn poll(&mut self, now: Instant, full: Lanes, send: impl FnOnce(&[u8]) -> bool) -> bool {
        self.count(now);
        let (holding, to_tell) = match self.cable.flow_control {
            FlowControl::Off => (full, Lanes::NONE),
            FlowControl::Pause if full != Lanes::NONE => (Lanes::ALL, Lanes::ALL),
            FlowControl::Pause | FlowControl::Pfc => (full, full),
        };
        self.holding = holding;
        let is_due = to_tell != self.told || (to_tell != Lanes::NONE && self.renew_at <= now);
        if is_due && send(&self.frame(to_tell)) {
            // Early enough that one may be lost, or a worker late.
            (self.told, self.renew_at) = (to_tell, now + self.cable.time_for(u16::MAX / 4));
            self.sent.frames += 1;
        }
        [self.holding, self.told, self.paused(now)] != [Lanes::NONE; 3]
    }

    fn frame(&self, lanes: Lanes) -> [u8; MIN_FRAME] {
        let quanta = |lane| if lanes.contains(lane) { u16::MAX } else { 0 };
        let mut words = [0; 3 + PRIORITIES];
        if self.cable.flow_control == FlowControl::Pfc {
            words[..3].copy_from_slice(&[MAC_CONTROL, PFC, 0xff]);
            (0..PRIORITIES)
                .for_each(|priority| words[3 + priority] = quanta(self.cable.high.lane(priority)));
        } else {
            words[..3].copy_from_slice(&[MAC_CONTROL, PAUSE, quanta(Lane::Low)]);
        }
        let words = words.into_iter().flat_map(u16::to_be_bytes);
        let mut bytes = DESTINATION.into_iter().chain(self.source.octets()).chain(words);
        std::array::from_fn(|_| bytes.next().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CABLE: Cable = Cable {
        flow_control: FlowControl::Pfc,
        bits_per_second: 10_000_000_000,
        metres: 100,
        max_frame: 1522,
        high: Priorities(0b1000),
    };

    fn at(micros: u64) -> Instant {
        Instant::from_nanos(1000 * micros)
    }

    #[test]
    fn headroom_follows_speed_and_length() {
        // 9 us at 10 Gb/s are 11,250 bytes. With two long frames that is 171 short ones.
        assert_eq!(CABLE.headroom(), 171 + 160);
        assert_eq!(Cable { metres: 10_000, ..CABLE }.headroom(), 1644 + 160);
        assert_eq!(Cable { bits_per_second: 100_000_000_000, ..CABLE }.headroom(), 1376 + 160);
    }

    #[test]
    fn a_pause_is_renewed_while_it_is_wanted_and_ends_by_itself_if_it_is_not() {
        let [mut near, mut far] = [(); 2].map(|()| Pauses::new(CABLE, Address::local(0)));
        let high = Lanes::from_fn(|lane| lane == Lane::High);
        for now in (0..10_000).map(at) {
            near.poll(now, high, |frame| {
                far.handle_frame(now, PauseFrame::parse(frame).unwrap());
                true
            });
            assert_eq!(far.paused(now), high);
        }
        assert_eq!((near.sent.frames, far.received.frames), (12, 12));
        // The frame that would end it is lost. The last came at 9,229 us, and lasts 3,355.392.
        assert!(!near.poll(at(10_000), Lanes::NONE, |_| true));
        assert_eq!([12_584, 12_585].map(|now| far.paused(at(now))), [high, Lanes::NONE]);
        far.poll(at(20_000), Lanes::NONE, |_| unreachable!());
        assert_eq!(
            [near.sent.time, far.received.time].map(|time| time.map(|time| time.as_micros())),
            [[0, 10_000], [0, 12_584]]
        );
    }
}
