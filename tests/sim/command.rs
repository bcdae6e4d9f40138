//! Sweeps, their files, and what is refused.

use std::fs;

use testbed::{run, tempdir};

use crate::{command, runs};

const SWEEP: &str =
    "--ports 8 --algorithm islip,fifo --iterations 1,3 --load 0.2:0.8:0.3 --slots 4000";

#[test]
fn a_seed_gives_the_same_run_alone_in_a_sweep_and_on_any_number_of_threads() {
    let sweep = runs(SWEEP);
    let on_one_thread = run(command(SWEEP).env("RAYON_NUM_THREADS", "1"));
    assert_eq!((sweep.len(), on_one_thread), (9, run(&mut command(SWEEP))));
    let alone =
        |seed| runs(&format!("--ports 8 --algorithm fifo --load 0.5 --slots 4000 --seed {seed}"));
    assert_eq!(alone(1), [sweep[7].clone()]);
    assert_ne!(alone(2)[0]["mean_wait_slots"], sweep[7]["mean_wait_slots"]);
}

#[test]
fn the_confidence_interval_usually_covers_the_true_wait() {
    let theory = 7.0 / 8.0 * 0.5;
    let covers = |seed: &u32| {
        let flags = "--ports 8 --algorithm output-queued --load 0.5 --slots 4000";
        let run = &runs(&format!("{flags} --seed {seed}"))[0];
        (run["mean_wait_slots"].as_f64().unwrap() - theory).abs()
            <= run["mean_wait_ci95"].as_f64().unwrap()
    };
    assert!((180..198).contains(&(0..200).filter(covers).count()));
}

#[test]
fn the_csv_has_the_json_fields_and_the_plot_has_the_settled_runs() {
    let directory = tempdir().unwrap();
    let table = run(command(&format!("{SWEEP} --csv a.csv --plot a.svg")).current_dir(&directory));
    assert_eq!(table.matches("growing").count(), 2, "{table}");

    let mut csv = csv::Reader::from_path(directory.path().join("a.csv")).unwrap();
    let (heading, json) = (csv.headers().unwrap().clone(), runs(SWEEP));
    let rows: Vec<_> = csv.records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), heading.len()), (9, json[0].as_object().unwrap().len()));
    for (row, object) in rows.iter().zip(&json) {
        for (key, field) in heading.iter().zip(row) {
            let value = serde_json::from_str(if field.is_empty() { "null" } else { field });
            assert_eq!(value.unwrap_or_else(|_| serde_json::json!(field)), object[key], "{key}");
        }
    }

    let svg = fs::read_to_string(directory.path().join("a.svg")).unwrap();
    assert!(
        ["islip, 1 iteration", "islip, 3 iterations", "fifo"].iter().all(|name| svg.contains(name))
    );
    assert_eq!(svg.matches("<circle").count(), 8);
}

#[test]
fn a_plot_may_have_no_point_at_all() {
    let directory = tempdir().unwrap();
    run(command("--algorithm fifo --load 1 --slots 1000 --plot a.svg").current_dir(&directory));
    let svg = fs::read_to_string(directory.path().join("a.svg")).unwrap();
    assert!(svg.contains("fifo") && !svg.contains("<circle"));
}

#[test]
fn a_wrong_flag_is_refused_before_anything_runs_or_is_written() {
    let directory = tempdir().unwrap();
    let kept = directory.path().join("kept.csv");
    fs::write(&kept, "precious").unwrap();
    for (flags, words) in [
        ("--ports 65", "from 2 to 64"),
        ("--ports -1", "from 2 to 64"),
        ("--load 1.01", "from 0.000001 to 1"),
        ("--load NaN", "from 0.000001 to 1"),
        ("--iterations 0", "from 1 to 64"),
        ("--stages 17", "from 1 to 16"),
        ("--receivers 3", "from 1 to 2"),
        ("--slot-cells 0", "from 1 to 256"),
        ("--control-delay 1+251", "from 0 to 250"),
        ("--preset demonstrator --slot-ns 1", "limit of 250 slots"),
        ("--age-limit 5", "from 128 to 1000000, or `off`"),
        ("--seed -1", "from 0 to 18446744073709551615"),
        ("--ports 4 --fanout 5", "from 1 to 4"),
        ("--algorithm slip", "islip"),
        ("--requests absolute", "needs --algorithm islip or drrm"),
        ("--algorithm fifo --speculation", "fifo is a baseline"),
        ("--load 0.001:1:0.001 --stages 1,2,3,4 --iterations 1,2,3", "limit of 10000 runs"),
        ("--stages 1,2,3,4 --iterations 1,2,3,4 --plot a.svg", "the limit is 14"),
        ("--plot no/such.svg", "cannot write no/such.svg"),
        ("--plot ./kept.csv", "name one file"),
    ] {
        let mut command = command(&format!("--slots 1000000000 --csv kept.csv {flags}"));
        testbed::assert_refused(command.current_dir(&directory), 2, words);
    }
    assert_eq!(fs::read_to_string(kept).unwrap(), "precious");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}
