//! Rings that are small, or that wrap.

use std::time::Duration;

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::Load;
use testbed::{MemifRig, RawRig, frame, wait_for};

use crate::{OSMOSIS, PATIENT, threads};

#[test]
fn a_burst_from_three_ports_into_one_small_ring_arrives_whole() {
    const EACH: usize = 3334;
    // The senders' rings hold their whole burst, and the reader's has 16 slots.
    let ports = [("", "rsize=4"), ("", "rsize=12"), ("", "rsize=12"), ("", "rsize=12")];
    let mut rig = RawRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(1, true)), &ports);
    rig.ports[0].send(frame(0, None, &[], 60));
    let burst = |from| {
        (0..EACH)
            .map(|number| frame(from, Some(0), &number.to_be_bytes(), 64 + number % 1000))
            .collect::<Vec<_>>()
    };
    (1..4).for_each(|from| _ = rig.ports[from].receive());
    (1..4).for_each(|from| assert_eq!(rig.ports[from].offer(&burst(from)), EACH));
    let mut arrived = Vec::new();
    wait_for("the whole burst", || {
        arrived.extend(rig.ports[0].take(32));
        (arrived.len() == 3 * EACH).then_some(())
    });
    for from in 1..4 {
        assert!(arrived.iter().filter(|frame| usize::from(frame[11]) == from).eq(&burst(from)));
    }
    assert_eq!(rig.finish().drops(), []);
}

#[test]
fn frames_that_a_held_sender_leaves_in_its_ring_are_counted_as_missed() {
    let config = format!("{PATIENT}{}", threads(1, true));
    let mut rig = RawRig::start(OSMOSIS, &config, &[("", "rsize=4"), ("", "rsize=12")]);
    let offered = rig.ports[1].offer(&vec![frame(1, Some(0), &[], 1500); 4000]) as u64;
    let count = |name| rig.switch.metrics().sum(name, &["p1"]);
    wait_for("the sender to be held", || (count("rx_frames_total") > 0).then_some(()));
    rig.ports.pop();
    wait_for("the rest to be counted", || (count("missed_frames_total") > 0).then_some(()));
    assert_eq!(count("rx_frames_total") + count("missed_frames_total"), offered);
}

#[test]
fn frames_around_a_slots_size_survive_many_wraps_and_one_too_long_is_only_counted() {
    let config = format!("{PATIENT}{}", threads(1, true));
    let mut rig =
        MemifRig::start(OSMOSIS, &config, &["mtu = 9000", "mtu = 9000", "mtu = 9000", ""]);
    let (mut too_long, mut arrived) = (0, 0);
    // A ring has 1,024 slots.
    while arrived < 8 * 1024 {
        for len in [2047, 64, 2048, 2049, 64, 9000, 60] {
            let load = Load::default()
                .send(0, [Station(1), Broadcast, Station(1), Station(3)], len)
                .window(too_long + 64);
            let mut tally = rig.tester.run(&load, Duration::from_micros(200));
            wait_for("the frames to arrive or be counted", || {
                tally += rig.tester.drain(Duration::from_millis(1));
                too_long = rig.switch.metrics().sum("dropped_frames_total", &["p3", "output_mtu"]);
                (rig.tester.in_flight() == too_long).then_some(())
            });
            assert_eq!((tally.corrupt, tally.reordered, tally.strays), (0, 0, 0));
            assert_eq!(tally.frames[0][3] == 0, len > 1522 || tally.sent == 0);
            arrived += tally.frames[0][1];
        }
    }
    assert_eq!(rig.finish_after_drain().drops(), [("p3", "output_mtu", too_long)]);
}
