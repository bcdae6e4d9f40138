//! Nodes by themselves, where a test can reach what `osmosis sim fabric` cannot.

mod model;

use std::time::Duration;

use dataplane::carrier::segment::wire::{self, Body};
use dataplane::carrier::segment::{Counters, NodeId, Rejection};
use fastrand::Rng;

use self::model::Model;

const ALL_TO_ALL: &[(usize, usize)] = &[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)];

const DEAD_AFTER: Duration = Duration::from_millis(400);

fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn total(model: &Model, count: impl Fn(Counters) -> u64) -> u64 {
    model.hosts.iter().map(|host| count(host.node.counters())).sum()
}

fn scramble(bytes: &mut [u8], rng: &mut Rng) {
    for _ in 0..rng.usize(..4).min(bytes.len()) {
        // Headers and records are dense at the front.
        let reach = if rng.bool() { bytes.len() } else { bytes.len().min(16) };
        bytes[rng.usize(..reach)] = [0, 0xff, rng.u8(..9), rng.u8(..)][rng.usize(..4)];
    }
}

/// Changes a frame and gives it a right checksum, so that it reaches the parser behind.
fn forge(frame: &mut Vec<u8>, (copy, body): &mut (Vec<u8>, Vec<u8>), rng: &mut Rng) {
    copy.clone_from(frame);
    let (mut header, parsed) = wire::parse(copy).unwrap();
    match rng.u8(..32) {
        0 => header.terms ^= 1,
        1 => header.from = NodeId::new(rng.usize(..5)),
        2 => header.epochs[rng.usize(..2)].0 ^= 1,
        _ => {}
    }
    let (Body::Announcement(bytes)
    | Body::Control { entries: bytes, .. }
    | Body::Data { cells: bytes, .. }) = parsed;
    body.clear();
    body.extend(bytes);
    if rng.u8(..8) == 0 {
        body.resize_with(rng.usize(..1300), || rng.u8(..9));
    }
    scramble(body, rng);
    let forged = match parsed {
        Body::Announcement(_) => Body::Announcement(body),
        Body::Control { serial, arbiter, .. } => {
            Body::Control { serial, arbiter, is_off: rng.bool(), entries: body }
        }
        Body::Data { first, stamp, .. } => Body::Data {
            first: first.plus([0, 0, 1, rng.usize(..1 << 32)][rng.usize(..4)]),
            stamp,
            cells: body,
        },
    };
    wire::emit(&header, forged, frame);
}

#[test]
fn no_frame_makes_a_node_panic_or_grow() {
    let mut rejected = [0; Rejection::ALL.len()];
    for seed in 0..60 {
        let (mut model, mut rng) = (Model::new(seed, DEAD_AFTER), Rng::with_seed(seed));
        let mut scratch = (Vec::with_capacity(1 << 16), Vec::with_capacity(1 << 16));
        let (rarity, frames) = ([8, 60, 500][seed as usize % 3], [0.02, 0.5][seed as usize % 2]);
        let allocations = allocation_counter::measure(|| {
            model.run(millis(200), (ALL_TO_ALL, frames), |frame| match rng.u32(..rarity) {
                0 => scramble(&mut frame[12..], &mut rng),
                1 => frame.truncate(rng.usize(..frame.len())),
                2..5 => forge(frame, &mut scratch, &mut rng),
                _ => {}
            });
        });
        assert_eq!(allocations.count_total, 0, "seed {seed}");
        for (why, sum) in rejected.iter_mut().enumerate() {
            *sum += total(&model, |node| node.rejected[why]);
        }
    }
    assert!(rejected.iter().all(|&frames| frames > 0), "{rejected:?}");
}

#[test]
fn the_rest_forward_within_half_a_second_of_the_arbiters_death() {
    let (mut model, flow) = (Model::new(1, DEAD_AFTER), (&[(1, 2)][..], 0.5));
    model.run(millis(10), flow, |_| {});
    model.hosts[0].is_running = false;
    let mut delivered_in = |duration| {
        model.run(duration, flow, |_| {});
        std::mem::take(&mut model.hosts[2].delivered[1])
    };
    let [_, without_arbiter, _, after] = [10, 300, 140, 50].map(|time| delivered_in(millis(time)));
    assert!(without_arbiter == 0 && after > 1000, "{without_arbiter} and {after}");
}

#[test]
fn a_node_that_is_behind_its_uplink_switches_its_egress_off() {
    let (mut model, flows) = (Model::new(1, DEAD_AFTER), (&[(0, 2), (1, 2)][..], 1.0));
    model.run(millis(10), flows, |_| {});
    assert_eq!(total(&model, |node| node.egress_offs), 0);
    // Every frame arrives many times over, as none would from a fabric that keeps to its rate.
    let mut last = Vec::new();
    model.run(millis(1), flows, |frame| {
        if matches!(wire::parse(frame), Ok((header, Body::Data { .. })) if header.from.index() < 2)
        {
            last.clone_from(frame);
        }
    });
    let mut delivered_in_5_ms = |is_swamped| {
        for _ in 0..250 {
            for _ in 0..if is_swamped { 256 } else { 0 } {
                model.hosts[2].node.handle_frame(model.now, &last);
            }
            model.run(Duration::from_micros(20), flows, |_| {});
        }
        std::mem::take(&mut model.hosts[2].delivered).iter().sum::<usize>()
    };
    let [_, off, on] = [true, true, false].map(&mut delivered_in_5_ms);
    assert!(off == 0 && on > 100, "{off} and {on}");
    assert_eq!(total(&model, |node| node.egress_offs), 1);
}

fn sessions_ended(model: &Model) -> u64 {
    total(model, |node| node.peers.iter().map(|peer| peer.sessions_ended).sum())
}

#[test]
fn a_pause_shorter_than_dead_after_ends_no_session_however_long_it_is() {
    for paused in [0, 2] {
        let (mut model, flow) = (Model::new(1, millis(5000)), (&[(1, 2)][..], 0.01));
        for (is_running, time) in [(true, 10), (false, 4500), (true, 100)] {
            model.hosts[paused].is_running = is_running;
            model.run(millis(time), flow, |_| {});
        }
        assert_eq!(sessions_ended(&model), 0);
    }
}

#[test]
fn a_node_that_cells_do_not_reach_is_unreachable_from_both_sides_until_they_do() {
    let (mut model, flows) = (Model::new(1, DEAD_AFTER), (&[(1, 2), (2, 1)][..], 0.01));
    let narrow = |frame: &mut Vec<u8>| {
        if frame.len() > 1000 && wire::addressee(frame) == Some(NodeId::new(2)) {
            frame.clear();
        }
    };
    let is_cut = |model: &Model| {
        [(1, 2), (2, 1)]
            .map(|(from, to)| model.hosts[from].node.unreachable().contains(NodeId::new(to)))
    };
    model.run(millis(10), flows, |_| {});
    model.run(millis(2000), flows, narrow);
    for _ in 0..40 {
        model.run(millis(100), flows, narrow);
        assert_eq!(is_cut(&model), [true; 2]);
    }
    model.run(millis(100), flows, |_| {});
    assert_eq!((is_cut(&model), sessions_ended(&model)), ([false; 2], 2));
}
