//! Pipelines, round trips and speculation.

use crate::{assert_near, figures, runs, throughputs, waits};

#[test]
fn an_idle_pipeline_makes_pmm_wait_and_not_flppr() {
    let idle = "--stages 1,4,8 --load 0.0005 --slots 40000";
    assert_near(waits(&format!("--algorithm pmm {idle}")), [0.0, 3.0, 7.0], |_| 0.1);
    for filter in ["cascade", "cancel", "keep", "length"] {
        assert_near(
            waits(&format!("--algorithm flppr --filter {filter} {idle}")),
            [0.0; 3],
            |_| 0.1,
        );
    }
}

#[test]
fn a_long_round_trip_costs_throughput_only_with_absolute_requests() {
    let flags =
        "--algorithm islip --requests incremental,absolute --traffic quasi-diagonal --load 1";
    let [near, far] =
        [0, 50].map(|delay| throughputs(&format!("{flags} --slots 20000 --control-delay {delay}")));
    assert_near([near[0], near[1], far[0]], [0.804; 3], |_| 0.01);
    assert!(matches!(far, [_, ..0.6]), "{far:?}");
}

#[test]
fn speculation_removes_most_of_the_control_path_and_more_with_two_receivers() {
    for load in [0.1, 0.3, 0.5] {
        let [granted, one, two] = waits(&format!(
            "--control-delay 10 --data-delay 10 --speculation off,on --receivers 1,2 --load {load} --slots 10000"
        ));
        let [one, two] = [one, two].map(|wait| (granted - wait) / 20.0);
        assert!(
            0.55 < one && one + 0.04 < two && (0.9..=1.01).contains(&two),
            "{one} and {two} at {load}"
        );
    }
}

#[test]
fn the_demonstrator_has_the_papers_idle_latency() {
    let measured = figures("mean_wait_ns", "--preset demonstrator --load 0.01 --slots 10000");
    assert_near(measured, [1224.0], |_| 2.0 * 51.2);
}

#[test]
fn an_idle_cell_takes_the_longest_of_its_paths() {
    let idle =
        "--control-delay 3+5 --data-delay 7+11 --speculation off,on --load 0.001 --slots 10000";
    for (command, expected) in [(0, [26.0, 18.0]), (10, [26.0, 24.0]), (20, [34.0, 34.0])] {
        assert_near(waits(&format!("{idle} --command-delay {command}")), expected, |_| 0.05);
    }
}

/// The simulator checks the order of each pair's cells as it goes.
#[test]
fn switches_of_any_shape_carry_a_load_that_they_have_room_for() {
    let mut rng = fastrand::Rng::with_seed(1);
    for seed in 0..25 {
        let [a, b, c, d, e] = [(); 5].map(|()| [0, 1, 2, 17][rng.usize(..4)]);
        let flags = format!(
            "--ports {} --slot-cells {} --control-delay {a}+{b} --data-delay {c}+{d} --command-delay {e} \
             --algorithm {} --traffic {} --seed {seed} --slots 4000 --speculation off,on --receivers 1,2",
            rng.usize(2..12),
            [1, 1, 3, 32][rng.usize(..4)],
            ["hybrid", "islip", "flppr", "flppr --filter keep", "flppr --filter length"]
                [rng.usize(..5)],
            ["uniform", "diagonal", "hotspot", "bursty", "multicast"][rng.usize(..5)],
        );
        for run in runs(&format!("{flags} --load 0.4,1")) {
            let [offered, carried] =
                ["offered", "throughput"].map(|field| run[field].as_f64().unwrap());
            let least = if run["load"] == 1.0 { 0.6 } else { offered - 0.02 };
            assert!((least..=1.0).contains(&carried), "{flags}: {run}");
            assert_eq!(run["speculation"], run["speculative_cells"] != 0, "{flags}: {run}");
        }
    }
}
