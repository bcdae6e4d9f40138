//! A sender with two classes that obeys PFC, and a reader for each. It shares no code with the
//! switch's flow control.

use std::time::{Duration, Instant};

use crate::{RawPort, RawRig, frame};

/// Of the low and of the high class. Class `n` goes to port `n + 1`.
const PRIORITIES: [u8; 2] = [1, 5];

/// The sender is on port 0.
pub struct PfcRig {
    /// The switch and the three stations.
    pub rig: RawRig,
    seconds_per_quantum: f64,
    paused_until: [Instant; 2],
    /// By class.
    pub sent: [u64; 2],
    /// By class, in order.
    pub arrived: [u64; 2],
    /// PFC frames that have paused each class.
    pub pauses: [u64; 2],
}

fn tag(class: usize) -> [u8; 6] {
    [0x81, 0, PRIORITIES[class] << 5, 1, 0x88, 0xb5]
}

impl PfcRig {
    /// The sender's ring has 2^`ring_log2` slots.
    pub fn start(binary: &str, config: &str, megabits: u32, ring_log2: u32) -> Self {
        let keys = format!("flow_control = 'pfc'\nspeed = '{megabits}Mb/s'");
        let mut rig = RawRig::start(
            binary,
            config,
            &[(&keys, &format!("rsize={ring_log2}")), ("", ""), ("", "")],
        );
        for class in 0..2 {
            rig.ports[class + 1].send(frame(class + 1, None, &tag(class), 64));
            _ = [0, 2 - class].map(|port| rig.ports[port].receive());
        }
        let (sent, arrived, pauses) = Default::default();
        Self {
            rig,
            seconds_per_quantum: 512e-6 / f64::from(megabits),
            paused_until: [Instant::now(); 2],
            sent,
            arrived,
            pauses,
        }
    }

    fn obey(&mut self) {
        for frame in self.rig.ports[0].take(32) {
            assert_eq!(
                [&frame[..6], &frame[12..17]].concat(),
                [1, 0x80, 0xc2, 0, 0, 1, 0x88, 8, 1, 1, 0]
            );
            for (class, priority) in PRIORITIES
                .into_iter()
                .enumerate()
                .filter(|(_, priority)| frame[17] >> priority & 1 == 1)
            {
                let quanta = u16::from_be_bytes(
                    [0, 1].map(|byte| frame[18 + 2 * usize::from(priority) + byte]),
                );
                self.paused_until[class] = Instant::now()
                    + Duration::from_secs_f64(f64::from(quanta) * self.seconds_per_quantum);
                self.pauses[class] += u64::from(quanta > 0);
            }
        }
    }

    /// Sends up to `count` frames of `len` bytes, unless `class` is paused. Returns how many
    /// found the ring full, and would have been lost on a wire.
    pub fn send(&mut self, class: usize, count: u64, len: usize) -> u64 {
        self.obey();
        if Instant::now() < self.paused_until[class] {
            return 0;
        }
        let numbered = |number: u64| {
            frame(0, Some(class + 1), &[&tag(class)[..], &number.to_be_bytes()].concat(), len)
        };
        let frames: Vec<_> = (self.sent[class]..).take(count as usize).map(numbered).collect();
        let taken = self.rig.ports[0].offer(&frames) as u64;
        self.sent[class] += taken;
        count - taken
    }

    /// Reads up to `most` frames of `class`, which must be the next in order.
    pub fn read(&mut self, class: usize, most: usize) {
        for frame in RawPort::take(&mut self.rig.ports[class + 1], most) {
            assert_eq!(frame[18..26], self.arrived[class].to_be_bytes());
            self.arrived[class] += 1;
        }
    }

    /// Reads the rest, and stops the switch. Nothing may have been dropped.
    pub fn finish(mut self) {
        crate::wait_for("every frame", || {
            (0..2).for_each(|class| self.read(class, 512));
            (self.arrived == self.sent).then_some(())
        });
        assert_eq!(self.rig.finish().drops(), []);
    }
}
