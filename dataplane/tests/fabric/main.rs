//! Nodes by themselves, where a test can reach what `osmosis sim fabric` cannot.

mod model;
mod sealed;

use std::time::Duration;

use dataplane::carrier::segment::wire::{Header, Kind};
use dataplane::carrier::segment::{Counters, Envelope, NodeId, Rejection};
use dataplane::frame::ethernet::{HEADER, TAG};
use fastrand::Rng;

use self::model::{Model, PASS, Wire};

const ALL_TO_ALL: &[(usize, usize)] = &[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)];

const DEAD_AFTER: Duration = Duration::from_millis(400);

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn total(model: &Model, count: impl Fn(Counters) -> u64) -> u64 {
    model.hosts.iter().map(|host| count(host.counters())).sum()
}

fn rejected(model: &Model, why: Rejection) -> u64 {
    total(model, |node| node.uplinks.rejected[why as usize])
}

fn sessions_ended(model: &Model) -> u64 {
    total(model, |node| node.peers.iter().map(|peer| peer.sessions_ended).sum())
}

fn kind(frame: &[u8]) -> Kind {
    Header::parse(&frame[HEADER + TAG..]).unwrap().kind
}

fn scramble(bytes: &mut [u8], rng: &mut Rng) {
    for _ in 0..rng.usize(..4).min(bytes.len()) {
        // Headers and records are dense at the front.
        let reach = bytes.len().min([usize::MAX, 24, 48][rng.usize(..3)]);
        bytes[rng.usize(..reach)] = [0, 0xff, rng.u8(..9), rng.u8(..)][rng.usize(..4)];
    }
}

/// Damages about one datagram in this many, in each of several ways.
struct Vandal(u32, Rng);

impl Wire for Vandal {
    fn forge(&mut self, envelope: &mut Envelope, body: &mut Vec<u8>) {
        let Self(rarity, rng) = self;
        if rng.u32(..*rarity) < 3 {
            match rng.u8(..32) {
                0 => envelope.kind = Kind::from_repr(rng.u8(..5)).unwrap(),
                1..5 => body.resize_with(rng.usize(..1300), || rng.u8(..9)),
                _ => {}
            }
            scramble(body, rng);
        }
    }

    fn tamper(&mut self, _: usize, frame: &mut Vec<u8>) {
        match self.1.u32(..self.0) {
            0 => scramble(&mut frame[12..], &mut self.1),
            1 => frame.truncate(self.1.usize(..frame.len())),
            _ => {}
        }
    }
}

#[test]
fn no_frame_makes_a_node_panic_or_grow() {
    use Rejection::{Corrupt, Disagrees, Foreign, Malformed, Stale, Truncated, Version};
    let mut counts =
        [Foreign, Version, Truncated, Corrupt, Malformed, Disagrees, Stale].map(|why| (why, 0));
    for seed in 0..60 {
        let mut model = Model::new(seed, DEAD_AFTER, None);
        let (rarity, frames) = ([8, 60, 500][seed as usize % 3], [0.02, 0.5][seed as usize % 2]);
        let allocations = allocation_counter::measure(|| {
            model.run(millis(200), (ALL_TO_ALL, frames), &mut Vandal(rarity, Rng::with_seed(seed)));
        });
        assert_eq!(allocations.count_total, 0, "seed {seed}");
        counts.iter_mut().for_each(|(why, count)| *count += rejected(&model, *why));
    }
    assert!(counts.iter().all(|&(_, frames)| frames > 0), "{counts:?}");
}

/// What node 2 is brought in that time.
fn delivered_in(model: &mut Model, work: impl FnOnce(&mut Model)) -> usize {
    let before: usize = model.hosts[2].delivered.iter().sum();
    work(model);
    model.hosts[2].delivered.iter().sum::<usize>() - before
}

#[test]
fn the_rest_forward_within_half_a_second_of_the_arbiters_death() {
    let (mut model, flow) = (Model::new(1, DEAD_AFTER, None), (&[(1, 2)][..], 0.5));
    model.run(millis(10), flow, &mut ());
    model.hosts[0].is_running = false;
    let [_, without_arbiter, _, after] = [10, 300, 140, 50]
        .map(|time| delivered_in(&mut model, |model| model.run(millis(time), flow, &mut ())));
    assert!(without_arbiter == 0 && after > 1000, "{without_arbiter} and {after}");
}

#[test]
fn a_node_that_is_behind_its_uplink_switches_its_egress_off() {
    let (mut model, flows) = (Model::new(1, DEAD_AFTER, None), (&[(0, 2), (1, 2)][..], 1.0));
    model.run(millis(10), flows, &mut ());
    assert_eq!(total(&model, |node| node.egress_offs), 0);
    // Every frame arrives many times over, as none would from a fabric that keeps to its rate.
    let mut last = Vec::new();
    model.run(millis(1), flows, &mut |to, frame: &mut Vec<u8>| {
        if to == 2 && kind(frame) == Kind::Data {
            last.clone_from(frame);
        }
    });
    let [_, off, on] = [256, 256, 0].map(|repeats| {
        delivered_in(&mut model, |model| {
            for _ in 0..250 {
                (0..repeats).for_each(|_| model.hosts[2].arrive(&last));
                model.run(PASS, flows, &mut ());
            }
        })
    });
    assert!(off == 0 && on > 100, "{off} and {on}");
    assert_eq!(total(&model, |node| node.egress_offs), 1);
}

#[test]
fn a_pause_shorter_than_dead_after_ends_no_session_however_long_it_is() {
    for paused in [0, 2] {
        let (mut model, flow) = (Model::new(1, millis(5000), None), (&[(1, 2)][..], 0.01));
        for (is_running, time) in [(true, 10), (false, 4500), (true, 100)] {
            model.hosts[paused].is_running = is_running;
            model.run(millis(time), flow, &mut ());
        }
        assert_eq!(sessions_ended(&model), 0);
    }
}

/// A network that drops the frames for node 2 that are longer than this.
fn narrow(longest: usize) -> impl Wire {
    move |to, frame: &mut Vec<u8>| {
        if frame.len() > longest && to == 2 {
            frame.clear();
        }
    }
}

#[test]
fn a_node_that_cells_do_not_reach_is_unreachable_from_both_sides_until_they_do() {
    let (mut model, flows) = (Model::new(1, DEAD_AFTER, None), (&[(1, 2), (2, 1)][..], 0.01));
    let is_cut = |model: &Model| {
        [(1, 2), (2, 1)]
            .map(|(from, to)| model.hosts[from].node.unreachable().contains(NodeId::new(to)))
    };
    model.run(millis(10), flows, &mut ());
    model.run(millis(3500), flows, &mut narrow(1000));
    for _ in 0..40 {
        model.run(millis(100), flows, &mut narrow(1000));
        assert_eq!(is_cut(&model), [true; 2]);
    }
    model.run(millis(100), flows, &mut ());
    assert_eq!((is_cut(&model), sessions_ended(&model)), ([false; 2], 2));
}

#[test]
fn a_path_whose_mtu_falls_and_rises_again_loses_nothing() {
    let (mut model, flows) = (Model::new(1, DEAD_AFTER, None), (ALL_TO_ALL, 0.1));
    let cells = |model: &Model| model.hosts[1].counters().peers[NodeId::new(2)].narrowed_to;
    model.run(millis(10), flows, &mut ());
    model.run(millis(200), flows, &mut narrow(1200));
    assert_eq!(cells(&model), Some(4));
    assert!(
        delivered_in(&mut model, |model| model.run(millis(20), flows, &mut narrow(1200))) > 100
    );
    model.run(millis(1100), flows, &mut ());
    assert_eq!((cells(&model), sessions_ended(&model)), (None, 0));
    model.assert_nothing_lost();
}
