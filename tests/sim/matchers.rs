//! The textbook switch of 64 ports. The figures for iSLIP are from an independent model.

use crate::{assert_near, runs, throughputs, waits};

const SATURATED: &str = "--load 1 --traffic uniform,quasi-diagonal,log-diagonal,diagonal";

#[test]
fn pim_and_fifo_saturate_where_theory_says() {
    let measured = throughputs("--algorithm pim,fifo --iterations 1 --load 1 --slots 10000");
    assert_near(measured, [0.635, 0.59], |_| 0.01);
    assert_near(throughputs("--algorithm fifo --ports 2 --load 1"), [0.75], |_| 0.01);
}

#[test]
fn output_queueing_waits_as_theory_says() {
    let theory = [0.5, 0.8].map(|load| 63.0 / 64.0 * load / (2.0 * (1.0 - load)));
    let measured = waits("--algorithm output-queued --load 0.5,0.8 --slots 20000");
    assert_near(measured, theory, |wait| 0.03 * wait);
}

#[test]
fn islip_with_one_iteration() {
    let islip = "--algorithm islip --iterations 1";
    assert_near(throughputs(&format!("{islip} {SATURATED}")), [0.989, 0.639, 0.726, 0.812], |_| {
        0.01
    });
    assert_near(waits(&format!("{islip} --load 0.5,0.8,0.95")), [1.56, 171.0, 917.0], |wait| {
        0.1 * wait
    });
}

#[test]
fn islip_with_six_iterations() {
    let islip = "--algorithm islip --iterations 6 --slots 40000";
    assert_near(throughputs(&format!("{islip} {SATURATED}")), [0.996, 0.804, 0.832, 0.830], |_| {
        0.01
    });
    assert_near(waits(&format!("{islip} --load 0.5,0.8,0.95")), [0.76, 3.86, 22.1], |wait| {
        0.1 * wait
    });
}

#[test]
fn hybrid_carries_every_matrix() {
    let measured: [_; 4] = throughputs(&format!("--algorithm hybrid {SATURATED} --slots 100000"));
    assert!(measured.iter().all(|&throughput| throughput >= 0.98), "{measured:?}");
}

#[test]
fn hybrid_does_so_with_trains_too() {
    let flags = "--algorithm hybrid --ports 16 --slot-cells 32 --slots 10000";
    let measured: [_; 4] = throughputs(&format!("{flags} {SATURATED}"));
    assert!(measured.iter().all(|&throughput| throughput >= 0.97), "{measured:?}");
}

#[test]
fn a_run_that_would_outgrow_the_memory_is_shortened_and_still_right() {
    let flags =
        "--algorithm islip --ports 8 --slot-cells 256 --traffic hotspot --hotspot 1000 --load 1";
    let [short, long] =
        [2000, 1_000_000].map(|slots| runs(&format!("{flags} --slots {slots}")).remove(0));
    assert!(long["slots"].as_u64().unwrap() < 10_000);
    let [short, long] = [short, long].map(|run| run["throughput"].as_f64().unwrap());
    assert_near([long], [short], |_| 0.002);
}

#[test]
fn hybrid_waits_no_longer_than_islip() {
    let [hybrid, islip]: [[_; 2]; 2] = ["hybrid", "islip --iterations 6"]
        .map(|algorithm| waits(&format!("--algorithm {algorithm} --load 0.5,0.8 --slots 40000")));
    assert!(hybrid[0] <= islip[0] && hybrid[1] <= islip[1], "{hybrid:?} against {islip:?}");
}

#[test]
fn the_length_filter_carries_most_and_keeping_surplus_edges_waits_longest() {
    let filters = "--filter cascade,cancel,keep,length --traffic log-diagonal --slots 10000";
    let [cascade, cancel, keep, length] = throughputs(&format!("{filters} --load 1"));
    assert!(length > 0.94 && cascade.max(cancel).max(keep) < 0.88);
    let [cascade, cancel, keep, length] = waits(&format!("{filters} --load 0.8"));
    assert!(keep > 1.5 * cascade.max(cancel).max(length));
}

#[test]
fn an_overloaded_switch_is_not_settled_and_a_stable_one_is() {
    for (flags, expected) in [
        ("--algorithm fifo --load 0.55,0.62", [true, false]),
        // Only one output of 64 is overloaded.
        ("--traffic hotspot --load 0.45,0.55", [true, false]),
        ("--traffic bursty,multicast --load 0.8", [true, true]),
    ] {
        let runs = runs(&format!("{flags} --slots 20000"));
        assert_eq!([&runs[0]["settled"], &runs[1]["settled"]], expected.each_ref(), "{flags}");
    }
}
