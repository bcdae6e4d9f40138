//! `osmosis sim network`. Every run checks order and its buffers itself, and fails if they break.

use std::process::Command;

use serde_json::Value;
use testbed::{assert_refused, run, tempdir};

use crate::{objects, osmosis};

fn command(flags: &str) -> Command {
    osmosis(&format!("sim network {flags}"))
}

fn runs<const RUNS: usize>(flags: &str) -> [Value; RUNS] {
    objects(&mut command(flags)).try_into().unwrap()
}

fn figures<const RUNS: usize>(field: &str, flags: &str) -> [f64; RUNS] {
    runs(flags).map(|run| run[field].as_f64().unwrap())
}

const DRAGONFLY: &str = "--topology dragonfly:4,8,4";

#[test]
fn the_large_dragonfly_carries_uniform_traffic() {
    let flags = format!("{DRAGONFLY} --routing min,par --load 1 --slots 1600");
    let throughputs: [_; 2] = figures("throughput", &flags);
    assert!(throughputs.iter().all(|&throughput| throughput >= 0.85), "{throughputs:?}");
}

#[test]
fn only_indirect_routes_carry_traffic_for_the_next_group() {
    let flags = format!("{DRAGONFLY} --routing min,val,par --traffic next-group --slots 1200");
    let [min, val, par] = figures("throughput", &flags);
    assert!((min - 1.0 / 32.0).abs() < 0.001 && val >= 0.40 && par >= 0.40, "{min}, {val}, {par}");
}

#[test]
fn reservations_keep_a_hotspot_from_its_bystanders() {
    let flags = "--topology dragonfly:3,6,3 --traffic hotspot --load 0.3 --slots 3000";
    let [quiet] = figures("mean_wait_slots", &format!("{flags} --sources 0"));
    let [with, without] = runs(&format!("{flags} --sources 40 --srp on,off"));
    let wait = |run: &Value| run["mean_wait_slots"].as_f64().unwrap();
    assert!(
        wait(&with) < 1.5 * quiet && wait(&without) > 5.0 * quiet,
        "{quiet}, {with}, {without}"
    );
    assert!(
        with["hot_throughput"].as_f64().unwrap() > 0.9 && with["expired_packets"] != 0,
        "{with}"
    );
}

#[test]
fn oldest_first_gives_near_and_far_sources_equal_shares() {
    let flags = "--topology torus:16 --traffic hotspot --sources 15 --srp off --arbitration oldest,arrival --slots 40000";
    let [oldest, arrival] = figures("hot_fairness", flags);
    assert!(oldest > 0.99 && arrival < 0.6, "{oldest}, {arrival}");
}

#[test]
fn the_high_priority_passes_the_queues() {
    let [run] = runs("--topology fat-tree:8,2 --load 0.85 --high 0.1 --slots 8000");
    assert!(
        run["high_mean_wait_slots"].as_f64().unwrap()
            < run["mean_wait_slots"].as_f64().unwrap() / 2.0,
        "{run}"
    );
}

#[test]
fn climbing_by_the_shortest_queue_beats_fixed_routes() {
    let [adaptive, fixed] = figures(
        "throughput",
        "--topology fat-tree:8,3 --routing adaptive,source --traffic permutation --load 1 --slots 2000",
    );
    assert!(adaptive > 0.85 && fixed < 0.7, "{adaptive}, {fixed}");
}

/// The simulator has no stall watchdog, and while nothing fails no source sends again unasked.
#[test]
fn saturated_networks_drain() {
    let shapes = [
        ("dragonfly:2,3,1", "min,val,ugal,par"),
        ("fat-tree:4,3", "adaptive,source"),
        ("torus:5,4", "min"),
    ];
    for (shape, routings) in shapes {
        let patterns = "uniform,next-group,permutation,all-to-all,hotspot,broadcast";
        let flags = format!(
            "--topology {shape} --routing {routings} --traffic {patterns} --srp on,off --load 1 --credits 2 --buffer 4 --slots 400 --endpoint-packets 64 --drain --json"
        );
        for line in run(&mut command(&flags)).lines() {
            let run: Value = serde_json::from_str(line).unwrap();
            assert!(
                run["drained"] == true && run["sent_packets"] == run["delivered_packets"],
                "{run}"
            );
        }
    }
}

#[test]
fn nothing_is_lost_with_lossy_links_a_cut_and_a_dead_spine() {
    for run in runs::<2>(
        "--topology fat-tree:8,2 --srp on,off --loss 0.02 --fail 11@500,0-8@900:2500 --drain",
    ) {
        assert_eq!(run["sent_packets"], run["delivered_packets"]);
        assert!(run["link_repeats"] != 0 && run["resent_packets"] != 0, "{run}");
    }
}

#[test]
fn a_light_flow_sends_again_what_a_cut_has_lost_as_soon_as_it_would_without_reservations() {
    let flags = "--topology fat-tree:4,2,2 --traffic permutation --message 1 --load 0.01,0.05";
    let [light, heavier, without, _] =
        figures("max_wait_slots", &format!("{flags} --slots 40000 --fail 0-2@21000 --srp on,off"));
    assert!(without > 256.0 && light.max(heavier) < 2.0 * without, "{light}, {heavier}, {without}");
}

#[test]
fn a_sweep_is_repeatable_and_is_written_in_each_form() {
    let directory = tempdir().unwrap();
    let flags = "--topology torus:3,3 --srp on,off --load 0.1:0.3:0.1 --slots 1000 --csv a.csv --plot a.svg";
    let table = run(command(flags).current_dir(&directory));
    assert_eq!(table, run(command(flags).current_dir(&directory)));
    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert_eq!((table.matches("min, SRP o").count(), read("a.csv").lines().count()), (6, 7));
    assert!(
        read("a.csv").contains("\n\"torus:3,3\",9,9,min,true,")
            && read("a.svg").contains("min, SRP off")
    );
}

#[test]
fn what_cannot_be_run_is_refused_with_the_nearest_that_can() {
    let cases = [
        (
            "dragonfly:42,127,84",
            "252 ports on a switch, and the limit is 64. The nearest that would work is dragonfly:",
        ),
        (
            "dragonfly:16,32,16 --endpoint-packets 65536",
            "MB are free. The nearest that would work is dragonfly:",
        ),
        (
            "torus:40,40",
            "40 links on a route, and the limit is 32. The nearest that would work is torus:33,33",
        ),
        ("torus:4,4 --routing par", "has no `par` routing. It has min, source"),
        ("torus:4,4 --fail 0-5", "no link to 5. It has links to 1, 3, 4, 12"),
        ("torus:4,4 --message 300", "Raise --endpoint-packets"),
        ("torus:4,4 --sources 16", "only 15 endpoints besides"),
    ];
    for (flags, words) in cases {
        assert_refused(&mut command(&format!("--topology {flags}")), 2, words);
    }
}
