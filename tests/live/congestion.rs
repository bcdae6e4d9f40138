//! Readers that are slow, that stop, and that trickle.

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Pace};
use testbed::MemifRig;

use crate::{OSMOSIS, PATIENT, rig, threads};

const STOPPED: Pace = Pace::BytesPerSecond(0);

#[test]
fn a_congested_output_does_not_hold_other_ports() {
    let mut rig = rig(PATIENT, 5);
    let load = Load::incast(3, 64, Pace::BytesPerSecond(64_000)).send(3, [Station(4)], 64);
    rig.run_until(&load, |_, switch| switch.metrics().sum("port_paused", &["p1"]) == 1);
    let tally = rig.run_until(&load, |tally, _| tally.frames[3][4] > 500_000);
    assert!(tally.frames[3][4] > 10 * (tally.frames[1][0] + tally.frames[2][0]));
    rig.finish_without_loss();
}

#[test]
fn a_stopped_reader_holds_its_sender_and_loses_nothing_before_the_timeout() {
    let mut rig = rig(PATIENT, 3);
    let load = Load::default().send(0, [Station(1), Station(2)], 64).read(1, STOPPED);
    rig.run_until(&load, |_, switch| switch.metrics().sum("port_paused", &["p0"]) == 1);
    assert!(rig.switch.metrics().sum("queued_frames", &[]) > 1000);
    rig.finish_without_loss();
}

#[test]
fn a_stopped_reader_is_passed_over_after_the_timeout_and_recovers() {
    let mut rig = rig("stall_timeout = '2s'", 3);
    let load = Load::default().send(0, [Station(1), Station(2)], 64);
    // Far more than all queues hold, so these came after the sender was let go.
    let tally =
        rig.run_until(&load.clone().read(1, STOPPED), |tally, _| tally.frames[0][2] > 100_000);
    assert!(tally.elapsed.as_secs_f64() > 1.0);
    assert_eq!(rig.switch.metrics().sum("port_stalled", &["p1"]), 1);
    rig.switch.process.wait_for_output("port p1: stalled");

    rig.run_until(&load, |tally, _| tally.frames[0][1] > 10_000);
    let dropped = rig.switch.metrics().sum("dropped_frames_total", &[]);
    rig.run_until(&load, |tally, _| tally.frames[0][1] > 100_000);

    assert_eq!(rig.finish_after_drain().drops(), [("p1", "stalled", dropped)]);
}

#[test]
fn a_trickling_reader_does_not_hold_a_broadcaster() {
    let mut rig = rig("stall_timeout = '60s'\nflood_patience = '1s'", 4);
    let load = Load::default().send(0, [Broadcast], 64).read(1, Pace::BytesPerSecond(6400));
    let tally = rig.run_until(&load, |tally, _| tally.frames[0][2] > 300_000);
    assert!((1..30_000).contains(&tally.frames[0][1]));
    let totals = rig.finish_after_drain();
    assert!(matches!(totals.drops()[..], [("p1", "flood_backlog", _)]), "{:?}", totals.drops());
}

#[test]
fn a_port_that_drops_counts_what_it_drops_and_spares_the_others() {
    let config = format!("{PATIENT}{}", threads(1, true));
    let mut rig = MemifRig::start(OSMOSIS, &config, &["", "when_full = 'drop'", ""]);
    let load = Load::incast(3, 64, Pace::BytesPerSecond(1_000_000));
    rig.run_until(&load, |tally, _| tally.sent > 200_000);
    let totals = rig.finish_after_drain();
    assert!(
        matches!(totals.drops()[..], [("p1", "queue_full", 100_000..)]),
        "{:?}",
        totals.drops()
    );
}
