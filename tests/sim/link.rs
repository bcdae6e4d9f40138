//! `osmosis sim link`. Every run checks that the link delivers once and in order.

use serde_json::Value;
use testbed::{assert_refused, run, tempdir};

use crate::{number, objects, osmosis};

fn runs(flags: &str) -> Vec<Value> {
    objects(&mut osmosis(&format!("sim link {flags}")))
}

#[test]
fn sampled_error_rates_agree_with_the_formula() {
    let cases = [
        "--code cell --ber 1e-3,2e-3 --slots 300000",
        "--code ds-link --ber 3e-3,1e-2 --slots 1000000",
        "--code fibre --ber 1e-4,1e-3 --slots 1000000",
    ];
    for run in cases.iter().flat_map(|flags| runs(&format!("{flags} --distance 1m"))) {
        for rate in ["refused_rate", "residual_rate"] {
            let [sampled, calculated] =
                ["sampled", "calculated"].map(|how| number(&run, &format!("{rate}_{how}")));
            assert!((sampled / calculated - 1.0).abs() < 0.12, "{rate}: {run}");
        }
    }
}

#[test]
fn a_rate_too_small_to_sample_is_calculated_and_says_so() {
    let flags = "--code cell --ber 1e-10 --distance 10m --slots 1000";
    let cell = &runs(flags)[0];
    assert!(cell["residual_rate_sampled"].is_null());
    // A wrong bit stays wrong if any of the other 215 of its block is wrong too.
    assert!((number(cell, "ber_after_fec_calculated") / 215e-20 - 1.0).abs() < 1e-6, "{cell}");
    assert!(number(cell, "ber_after_retries_calculated") < 1e-21, "{cell}");
    let table = run(&mut osmosis(&format!("sim link {flags}")));
    assert_eq!(["calculated", "sampled"].map(|word| table.matches(word).count()), [2, 0]);
}

#[test]
fn eight_credits_collapse_over_two_kilometres_and_xon_xoff_holds_the_rate() {
    let flags = "--code fibre --ber 0 --slots 20000";
    let all = runs(&format!("{flags} --flow-control credits,xon-xoff --distance 10m,2km"));
    let rates: Vec<_> = all.iter().map(|run| number(run, "utilisation")).collect();
    // The round trip is 200 tokens.
    assert_eq!(rates, [1.0, 8.0 / 200.0, 1.0, 1.0]);

    let needed = number(&all[3], "buffer_needed_bytes");
    assert!((400.0..=512.0).contains(&needed), "{needed}");
    for (buffer, keeps_up) in [(needed, true), (needed - 8.0, false), (16.0, false)] {
        let run = &runs(&format!("{flags} --distance 2km --buffer {buffer}"))[0];
        assert_eq!(number(run, "utilisation") >= 0.999, keeps_up, "{run}");
        assert!(run["overflows"] == 0 && number(run, "fullest_bytes") <= buffer, "{run}");
    }
}

#[test]
fn no_buffer_overflows_on_a_line_that_damages_its_flow_control() {
    for run in runs("--flow-control credits,xon-xoff --ber 1e-3 --distance 100m,2km --slots 20000")
    {
        assert!(run["overflows"] == 0 && number(&run, "utilisation") > 0.0, "{run}");
    }
}

#[test]
fn a_sweep_is_plotted_and_wrong_values_are_refused() {
    let directory = tempdir().unwrap();
    let sweep = "sim link --distance 10m,1km --ber 1e-9,1e-6 --slots 1000 --plot link.svg";
    run(osmosis(sweep).current_dir(&directory));
    let svg = std::fs::read_to_string(directory.path().join("link.svg")).unwrap();
    assert!(
        ["Goodput", "least buffer", "Residual errors, calculated"]
            .iter()
            .all(|title| svg.contains(title))
    );
    let wrong = [
        ("--ber 0.5", "a rate from 1e-30 to 0.1"),
        ("--distance 101km", "a distance from 0.1m to 100km"),
        ("--code ds-link --buffer 255", "at most 254 credits"),
    ];
    for (flags, cause) in wrong {
        assert_refused(&mut osmosis(&format!("sim link {flags}")), 2, cause);
    }
}
