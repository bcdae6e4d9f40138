//! Nothing is lost, reordered or corrupted, however the threads are laid out.

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Pace, fairness};
use testbed::MemifRig;

use crate::{OSMOSIS, PATIENT, threads};

fn all_to_all_then_incast(config: &str) -> testbed::Totals {
    let mut rig = MemifRig::start(OSMOSIS, &format!("{PATIENT}{config}"), &[""; 4]);
    for len in [64, 1514] {
        rig.run_until(&Load::all_to_all(4, len), |tally, _| tally.delivered() > 100_000);
    }
    rig.tester.drain(testbed::PATIENCE);
    let incast = Load::incast(4, 64, Pace::BytesPerSecond(20_000_000));
    rig.run_until(&incast, |tally, _| tally.delivered() > 20_000);
    let shares =
        rig.run_until(&incast, |tally, _| tally.delivered() > 100_000).shares(1..4, Some(0));
    assert!(fairness(&shares) >= 0.99, "{shares:?} with {config}");
    rig.finish_without_loss()
}

fn with_and_without_speculation(workers: usize, is_inline: bool) {
    for speculation in [true, false] {
        let totals = all_to_all_then_incast(&format!(
            "{}speculation = {speculation}",
            threads(workers, is_inline)
        ));
        assert!(totals.cells("granted") > 0);
        assert_eq!(totals.cells("speculative") > 0, speculation);
    }
}

#[test]
fn one_worker_with_the_arbiter_inline() {
    with_and_without_speculation(1, true);
}

#[test]
fn one_worker_with_the_arbiter_on_its_own_core() {
    with_and_without_speculation(1, false);
}

#[test]
fn two_workers_with_the_arbiter_inline() {
    with_and_without_speculation(2, true);
}

#[test]
fn two_workers_with_the_arbiter_on_its_own_core() {
    with_and_without_speculation(2, false);
}

#[test]
fn more_workers_than_ports() {
    all_to_all_then_incast(&threads(5, true));
}

#[test]
fn every_algorithm() {
    for keys in [
        "algorithm = 'islip'",
        "algorithm = 'drrm'",
        "algorithm = 'hybrid'",
        "stage_algorithm = 'islip'",
        "filter = 'cancel'",
        "filter = 'keep'",
        "filter = 'length'",
    ] {
        all_to_all_then_incast(&format!("{}{keys}", threads(1, true)));
    }
}

#[test]
fn jumbo_frames_cross_one_cell_at_a_time() {
    for workers in [1, 2] {
        let config = format!("{PATIENT}{}slot_cells = 1", threads(workers, true));
        let mut rig = MemifRig::start(OSMOSIS, &config, &["mtu = 9202"; 3]);
        let load = Load::all_to_all(3, 9216).send(2, [Station(0), Station(1)], 64);
        rig.run_until(&load, |tally, _| tally.frames[0][1] > 2000 && tally.frames[2][1] > 2000);
        rig.finish_without_loss();
    }
}

#[test]
fn broadcasts_at_full_speed_reach_everyone() {
    let mut rig = MemifRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(2, true)), &[""; 4]);
    let load =
        Load::all_to_all(4, 200).send(0, [Broadcast], 64).send(1, [Broadcast, Station(2)], 1000);
    rig.run_until(&load, |tally, _| tally.frames[0][3] > 50_000 && tally.frames[1][3] > 5000);
    assert!(rig.finish_without_loss().sum("flood_copies") > 100_000);
}

#[test]
fn thirty_two_ports() {
    let mut rig = crate::rig(PATIENT, 32);
    rig.run_until(&Load::all_to_all(32, 64), |tally, _| tally.frames[31][30] > 500);
    rig.finish_without_loss();
}
