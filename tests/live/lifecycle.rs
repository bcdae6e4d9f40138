//! Stopping, peers that come and go, and the demo.

use std::process::Command;
use std::time::Duration;

use osmosis::traffic::{Load, Pace};
use serde_json::Value;
use testbed::{Exclusive, wait_for};

use crate::{OSMOSIS, PATIENT, rig};

/// A switch whose senders are all held by a reader that has stopped.
fn full_switch() -> testbed::MemifRig {
    let mut rig = rig(PATIENT, 3);
    let load = Load::incast(3, 64, Pace::BytesPerSecond(0));
    rig.run_until(&load, |_, switch| switch.metrics().sum("port_paused", &[]) == 2);
    rig
}

#[test]
fn an_interrupted_switch_sends_what_it_holds() {
    let mut rig = full_switch();
    rig.switch.process.signal(libc::SIGINT);
    rig.switch.process.wait_for_output("draining");
    wait_for("the switch to exit", || {
        rig.tester.run(&Load::default(), Duration::from_millis(20));
        rig.switch.process.exit()
    });
    let totals = rig.switch.totals();
    assert!(totals.drops().is_empty() && totals.0["ports"][0]["tx_frames"].as_u64() > Some(3000));
}

#[test]
fn what_cannot_be_sent_in_time_is_counted() {
    let totals = full_switch().finish();
    assert!(
        totals.drops().len() == 3
            && totals.drops().iter().all(|(_, reason, _)| *reason == "shutdown")
    );
}

#[test]
fn peers_may_vanish_under_load_and_come_back() {
    let mut rig = rig("stall_timeout = '50ms'", 4);
    for _ in 0..15 {
        rig.run_until(&Load::all_to_all(4, 1500), |tally, _| tally.delivered() > 10_000);
        rig = rig.reconnect();
    }
    rig.finish();
}

#[test]
fn the_demo_loses_frames_only_when_told_to_drop() {
    let _turn = Exclusive::acquire();
    let output = testbed::run(Command::new(OSMOSIS).args(["demo", "--json"]));
    let cases: Vec<Value> =
        output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |field| cases.iter().map(move |case| case[field].as_u64().unwrap());
    assert_eq!(count("lost").map(|lost| lost > 0).collect::<Vec<_>>(), [false, false, true]);
    assert!(
        count("delivered").all(|frames| frames > 0) && count("damaged").all(|frames| frames == 0)
    );
}
