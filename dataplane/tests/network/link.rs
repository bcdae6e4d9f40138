//! One link, with a fast sender and a reader that comes and goes.

use std::collections::VecDeque;
use std::time::Duration;

use control::topology::Level;
use control::{Instant, Lane};
use dataplane::carrier::routed::{
    Channel, Class, FlowControl, Link, LinkConfig, LinkState, Status,
};
use dataplane::crossbar::Mode;

const CHANNELS: [Channel; 2] =
    [Class::Data(Lane::Low, Mode::Granted).at(Level(1)), Class::Control.at(Level(0))];
const BUFFER: u16 = 128;

/// A packet is its channel's place and its number there. One takes a tick.
type Packet = (usize, u32);

struct Pair {
    ends: [Link<Packet>; 2],
    /// Towards each end.
    wires: [VecDeque<(u64, Status, Option<Packet>)>; 2],
    delay: u64,
    tick: u64,
    sent: [u32; 2],
    held: [u32; 2],
    read: [u32; 2],
}

fn config(flow_control: FlowControl) -> LinkConfig {
    let packet_time = Duration::from_nanos(1);
    LinkConfig {
        flow_control,
        credits: 16,
        buffer: BUFFER,
        packet_time,
        dead_after: 2000 * packet_time,
    }
}

impl Pair {
    fn new(flow_control: FlowControl, delay: u64) -> Self {
        let (wires, tick, sent, held, read) = Default::default();
        Self {
            ends: [1, 2].map(|seed| Link::new(config(flow_control), seed)),
            wires,
            delay,
            tick,
            sent,
            held,
            read,
        }
    }

    /// `reads` is by channel, and `is_lost` is asked of each frame with the end that it is for.
    fn run(&mut self, ticks: u64, reads: [bool; 2], mut is_lost: impl FnMut(usize) -> bool) {
        for _ in 0..ticks {
            self.tick += 1;
            let now = Instant::from_nanos(self.tick);
            for (end, wire) in self.ends.iter_mut().zip(&mut self.wires) {
                if let Some((_, status, packet)) = wire.pop_front_if(|frame| frame.0 <= self.tick)
                    && end.handle_status(now, &status, drop)
                {
                    if let Some((place, number)) =
                        packet.filter(|packet| end.accept(CHANNELS[packet.0]))
                    {
                        assert_eq!(
                            number,
                            self.read[place] + self.held[place],
                            "once, and in order"
                        );
                        self.held[place] += 1;
                    }
                    end.end_frame(&status);
                }
                end.handle_timeout(now, drop);
            }
            for place in
                (0..2).filter(|&place| reads[place] && self.held[place] > 0).collect::<Vec<_>>()
            {
                (self.held[place], self.read[place]) = (self.held[place] - 1, self.read[place] + 1);
                self.ends[1].free(CHANNELS[place]);
            }
            let sender = &mut self.ends[0];
            let packet = sender.repeat(|_| true).copied().or_else(|| {
                let turns = [0, 1].map(|turn| (turn + self.tick as usize) % 2);
                let place = turns.into_iter().find(|&place| sender.is_open(CHANNELS[place]))?;
                let packet = (place, self.sent[place]);
                self.sent[place] += 1;
                sender.send(CHANNELS[place], packet);
                Some(packet)
            });
            for (from, packet) in [(0, packet), (1, None)] {
                if let Some(status) =
                    self.ends[from].poll_status(now, from == 0).filter(|_| !is_lost(1 - from))
                {
                    self.wires[1 - from].push_back((self.tick + self.delay, status, packet));
                }
            }
        }
    }

    /// The share of the line that gets through in the next while, with nothing lost.
    fn rate(&mut self, reads: [bool; 2]) -> f64 {
        self.run(1000, reads, |_| false);
        let before: u32 = self.read.iter().sum();
        self.run(2000, reads, |_| false);
        f64::from(self.read.iter().sum::<u32>() - before) / 2000.0
    }
}

#[test]
fn credits_fill_a_short_link_and_xon_xoff_a_long_one() {
    let rate = |flow_control, delay| Pair::new(flow_control, delay).rate([true, false]);
    assert_eq!([rate(FlowControl::Credits, 4), rate(FlowControl::XonXoff, 25)], [1.0; 2]);
    // 16 credits in a round trip of 50.
    assert!((rate(FlowControl::Credits, 25) - 0.32).abs() < 0.01);
}

#[test]
fn the_flow_control_and_its_threshold_follow_the_measured_round_trip() {
    let tuned = |delay| {
        let mut pair = Pair::new(FlowControl::Auto, delay);
        assert_eq!(pair.rate([true; 2]), 1.0);
        let status = pair.ends[1].status();
        (status.round_trip.unwrap().as_nanos(), status.xoff_at)
    };
    assert_eq!([4, 12, 24].map(tuned), [(8, None), (24, Some(34)), (48, Some(65))]);
}

#[test]
fn a_lost_xoff_overflows_nothing_and_a_lost_xon_or_credit_hangs_nothing() {
    for flow_control in [FlowControl::Credits, FlowControl::XonXoff] {
        let mut pair = Pair::new(flow_control, 20);
        pair.rate([true; 2]);
        // The reader stops, and the sender hears nothing more from some moment on.
        for heard in 0..200 {
            pair.run(heard, [false; 2], |_| false);
            pair.run(300, [false; 2], |to| to == 0);
            pair.run(200, [true; 2], |to| to == 0);
            let before = pair.read;
            pair.run(400, [true; 2], |_| false);
            assert!(pair.read[0] > before[0] && pair.read[1] > before[1], "{flow_control:?}");
        }
        let counters = pair.ends[1].status().counters;
        assert_eq!((counters.overflows, counters.failures), (0, 0));
        assert_eq!(counters.xoffs > 0, flow_control == FlowControl::XonXoff);
    }
}

#[test]
fn any_loss_and_any_reader_leave_order_and_the_buffers_whole() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let flow_control =
            [FlowControl::Auto, FlowControl::Credits, FlowControl::XonXoff][seed as usize % 3];
        let mut pair = Pair::new(flow_control, rng.u64(1..100));
        for _ in 0..100 {
            let (ticks, reads, loss) = (rng.u64(1..200), [rng.bool(), rng.bool()], rng.f64() * 0.3);
            pair.run(ticks, reads, |_| rng.f64() < loss);
        }
        assert!(pair.rate([true; 2]) > 0.1, "seed {seed}");
        let [sender, receiver] = pair.ends.map(|end| end.status().counters);
        assert!(sender.repeated > 0 && receiver.overflows == 0, "seed {seed}");
    }
}

#[test]
fn nothing_is_sent_before_the_handshake_and_silence_ends_it() {
    let mut pair = Pair::new(FlowControl::Auto, 5);
    let states = |pair: &Pair| pair.ends.each_ref().map(|end| end.status().state);
    pair.run(5000, [true; 2], |to| to == 0);
    assert_eq!((states(&pair), pair.sent), ([LinkState::Calling; 2], [0; 2]));
    pair.run(500, [true; 2], |_| false);
    assert_eq!(states(&pair), [LinkState::Up; 2]);
    pair.run(2100, [true; 2], |_| true);
    assert_eq!(states(&pair), [LinkState::Calling; 2]);
}
