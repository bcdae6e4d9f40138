//! Nodes that share a key.

use std::time::Duration;

use dataplane::carrier::seal::{KEY_GRACE, Key};
use dataplane::carrier::segment::wire::Kind;
use dataplane::carrier::segment::{FabricConfig, NodeId, Objection, Rejection};
use fastrand::Rng;

use crate::model::{Host, Model, PASS};
use crate::{ALL_TO_ALL, DEAD_AFTER, kind, millis, rejected, sessions_ended};

const FLOWS: (&[(usize, usize)], f64) = (ALL_TO_ALL, 0.05);

fn sealed(dead_after: Duration) -> Model {
    Model::new(1, dead_after, Some(Key([1; 32])))
}

/// Runs it, and returns what was on the wire, with the node that each frame was for.
fn record(model: &mut Model, time: Duration) -> Vec<(usize, Vec<u8>)> {
    let mut frames = Vec::new();
    model.run(time, FLOWS, &mut |to, frame: &mut Vec<u8>| frames.push((to, frame.clone())));
    frames
}

fn change_key(model: &mut Model, node: usize) {
    let Host { config, uplink, .. } = &mut model.hosts[node];
    config.key = Some(Key([2; 32]));
    uplink.reconfigure(model.now, config);
}

#[test]
fn only_an_open_wire_shows_what_frames_hold() {
    let is_shown = [Model::new(1, DEAD_AFTER, None), sealed(DEAD_AFTER)].map(|mut model| {
        let frames = record(&mut model, millis(50));
        model.assert_nothing_lost();
        frames.iter().any(|(_, frame)| frame.windows(16).any(|bytes| bytes == [7; 16]))
    });
    assert_eq!(is_shown, [true, false]);
}

#[test]
fn replayed_and_altered_frames_are_counted_and_change_nothing() {
    let (mut model, mut rng) = (sealed(DEAD_AFTER), Rng::with_seed(1));
    let frames = record(&mut model, millis(50));
    let is_sealed = |frame: &[u8]| !matches!(kind(frame), Kind::Announcement | Kind::Handshake);
    let counts = |model: &Model| {
        [Rejection::Replayed, Rejection::Unauthentic].map(|why| rejected(model, why))
    };
    for (to, frame) in &frames {
        let before = counts(&model);
        model.hosts[*to].arrive(frame);
        // This leaves the headers alone, so that only the seal can tell.
        let mut altered = frame.clone();
        altered[rng.usize(34..frame.len())] ^= 1 << rng.u8(..8);
        model.hosts[*to].arrive(&altered);
        model.run(PASS, FLOWS, &mut ());
        assert!(!is_sealed(frame) || counts(&model) == before.map(|count| count + 1));
    }
    assert!(frames.len() > 1000 && sessions_ended(&model) == 0);
    model.assert_nothing_lost();
}

#[test]
fn nothing_of_an_earlier_run_is_believed() {
    let frames = record(&mut sealed(DEAD_AFTER), millis(50));
    // It has the same key and even the same seeds, and only node 2 runs.
    let mut model = sealed(DEAD_AFTER);
    (model.hosts[0].is_running, model.hosts[1].is_running) = (false, false);
    for (_, frame) in frames.iter().filter(|(to, _)| *to == 2) {
        model.hosts[2].arrive(frame);
        model.run(PASS, (&[], 0.0), &mut ());
    }
    let host = &model.hosts[2];
    assert!(host.delivered == [0; 3] && host.counters().peers.iter().all(|peer| !peer.is_up));
    assert!(rejected(&model, Rejection::Unauthentic) > 300);
}

#[test]
fn a_node_with_another_key_or_none_is_refused_by_both_sides() {
    let cases = [
        (Some(Key([2; 32])), [Objection::WrongKey; 2]),
        (None, [false, true].map(Objection::Sealing)),
    ];
    for (key, objections) in cases {
        let mut model = sealed(DEAD_AFTER);
        model.hosts[2] =
            Host::new(FabricConfig { key, ..model.hosts[2].config.clone() }, model.now, 2);
        model.run(millis(50), FLOWS, &mut ());
        assert_eq!(
            [0, 2].map(|node| model.hosts[node].uplink.take_refusal().unwrap().objection),
            objections
        );
        assert_eq!(
            model.hosts.each_ref().map(|host| host.delivered.map(|frames| frames > 0)),
            [[false, true, false], [true, false, false], [false; 3]]
        );
    }
}

#[test]
fn the_key_changes_one_node_at_a_time_without_loss() {
    let (mut model, mut rng) = (sealed(DEAD_AFTER), Rng::with_seed(1));
    let mut lossy =
        |_, frame: &mut Vec<u8>| frame.truncate(if rng.u8(..20) == 0 { 0 } else { usize::MAX });
    for node in [1, 0, 2] {
        model.run(millis(700), FLOWS, &mut lossy);
        change_key(&mut model, node);
    }
    model.run(millis(3000), FLOWS, &mut lossy);
    assert_eq!(sessions_ended(&model), 0);
    model.assert_nothing_lost();
}

#[test]
fn the_old_key_stops_working_after_its_grace() {
    let mut model = sealed(millis(5000));
    model.run(millis(50), FLOWS, &mut ());
    [0, 1].into_iter().for_each(|node| change_key(&mut model, node));
    let reach_after = [KEY_GRACE - millis(10_000), millis(20_000)].map(|time| {
        for _ in 0..time.as_millis() / 50 {
            model.now = model.now + millis(50) - 2 * PASS;
            model.run(2 * PASS, (&[], 0.0), &mut ());
        }
        [1, 2].map(|node| model.hosts[0].counters().peers[NodeId::new(node)].is_up)
    });
    assert_eq!(reach_after, [[true, true], [true, false]]);
}
