//! Two ends of the product's own link, joined by a coded line. A tick is what a packet takes.

use std::collections::VecDeque;
use std::time::Duration;

use control::topology::Level;
use control::{Instant, Lane};
use dataplane::carrier::routed::{
    Channel, Class, FlowControl, Link, LinkConfig, LinkCounters, Status,
};
use dataplane::crossbar::Mode;

use super::code::{Coder, Fate};
use super::noise::Noise;

const CHANNEL: Channel = Class::Data(Lane::Low, Mode::Granted).at(Level(0));
/// Only counts of ticks matter to the link.
const TICK: Duration = Duration::from_nanos(1);

/// A link's status goes with its packet, as a header would, and shares its fate.
struct Frame {
    arrival: u64,
    status: Status,
    /// Its packet's number.
    packet: Option<u64>,
    fate: Fate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    /// Packets put on the line, repeats too, and those of them that the decoder refused.
    pub sent: u64,
    pub refused: u64,
    /// Packets that the reader has had or has done without: whole, wrong, or given up.
    pub whole: u64,
    pub wrong: u64,
    pub lost: u64,
}

pub struct Line {
    ends: [Link<u64>; 2],
    /// Towards each end.
    wires: [(VecDeque<Frame>, Box<dyn Coder>); 2],
    delay: u64,
    tick: u64,
    /// After this many failures of one packet, the receiver does without it.
    tries: Option<u32>,
    failures: u32,
    /// The numbers of the next packet to be sent, and of the next to be received.
    next: [u64; 2],
    held: u64,
    noise: Noise,
    rng: fastrand::Rng,
    pub counts: Counts,
}

impl Line {
    pub fn new(
        flow_control: FlowControl,
        buffer: u16,
        delay: u64,
        tries: Option<u32>,
        coder: impl Fn() -> Box<dyn Coder>,
        error_rate: f64,
        seed: u64,
    ) -> Self {
        let credits = buffer.min(LinkConfig::MAX_CREDITS.into()) as u8;
        let config = LinkConfig {
            flow_control,
            credits,
            buffer,
            packet_time: TICK,
            dead_after: TICK * 64 * (delay as u32 + 16),
        };
        let (mut rng, (tick, failures, next, held, counts)) =
            (fastrand::Rng::with_seed(seed), Default::default());
        Self {
            ends: [(); 2].map(|()| Link::new(config, rng.u64(..))),
            wires: [(); 2].map(|()| (VecDeque::new(), coder())),
            noise: Noise::new(error_rate, rng.fork()),
            delay,
            tick,
            tries,
            failures,
            next,
            held,
            rng,
            counts,
        }
    }

    /// Of the receiving end.
    pub fn counters(&self) -> LinkCounters {
        self.ends[1].status().counters
    }

    /// Time for the handshake and the self-test, even if some of their frames are lost.
    pub fn start_up(&mut self) {
        self.run(32 * (self.delay + 16), true);
        self.counts = Counts::default();
    }

    /// The sender always has more. The reader takes a packet in each tick, or none.
    pub fn run(&mut self, ticks: u64, is_reading: bool) {
        for _ in 0..ticks {
            self.tick += 1;
            (0..2).for_each(|end| self.receive(end));
            if is_reading && self.held > 0 {
                self.held -= 1;
                self.ends[1].free(CHANNEL);
            }
            let sender = &mut self.ends[0];
            let packet = sender.repeat(|_| true).copied().or_else(|| {
                sender.is_open(CHANNEL).then(|| sender.send(CHANNEL, self.next[0]))?;
                self.next[0] += 1;
                Some(self.next[0] - 1)
            });
            self.transmit(0, packet);
            self.transmit(1, None);
        }
    }

    fn transmit(&mut self, from: usize, packet: Option<u64>) {
        let Some(status) = self.ends[from].poll_status(Instant::from_nanos(self.tick), from == 0)
        else {
            return;
        };
        let (wire, coder) = &mut self.wires[1 - from];
        let fate = coder.carry(packet.is_some(), &mut self.rng, &mut self.noise);
        self.counts.sent += u64::from(packet.is_some());
        self.counts.refused += u64::from(packet.is_some() && fate == Fate::Refused);
        wire.push_back(Frame { arrival: self.tick + self.delay, status, packet, fate });
    }

    fn receive(&mut self, end: usize) {
        let due = self.wires[end].0.pop_front_if(|frame| frame.arrival <= self.tick);
        let Some(Frame { status, packet, fate, .. }) = due else { return };
        if fate == Fate::Refused {
            self.failures += u32::from(packet == Some(self.next[1]));
            if packet != Some(self.next[1]) || self.tries.is_none_or(|tries| self.failures < tries)
            {
                return;
            }
        }
        let link = &mut self.ends[end];
        if !link.handle_status(Instant::from_nanos(self.tick), &status, drop) {
            return;
        }
        if packet.is_some() && link.accept(CHANNEL) {
            assert_eq!(packet, Some(self.next[1]), "a link delivers once, and in order");
            (self.next[1], self.held, self.failures) = (self.next[1] + 1, self.held + 1, 0);
            *match fate {
                Fate::Whole => &mut self.counts.whole,
                Fate::Wrong => &mut self.counts.wrong,
                Fate::Refused => &mut self.counts.lost,
            } += 1;
        }
        link.end_frame(&status);
    }
}
