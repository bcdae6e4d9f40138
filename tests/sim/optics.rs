//! Planned circuits in `sim network`, and the commands of `sim crossbar` for its optical modules.

use std::collections::HashSet;
use std::fs;

use serde_json::Value;
use testbed::{TempDir, assert_refused, scattered_jobs, tempdir};

use crate::{command, number, objects, osmosis};

/// With four endpoints on a switch, links fill before endpoints do.
const TORUS: &str = "torus:8,8:4";

fn in_directory(directory: &TempDir, words: &str) -> Vec<Value> {
    objects(osmosis(&format!("{words} --jobs jobs.csv")).current_dir(directory))
}

fn with_jobs(seed: u64) -> TempDir {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("jobs.csv"), scattered_jobs(64, 8, seed)).unwrap();
    directory
}

fn plan(directory: &TempDir, topology: &str, method: &str) -> Value {
    let flags = format!("--topology {topology} --links 12 --method {method} --write {method}.toml");
    in_directory(directory, &format!("plan {flags}")).remove(0)
}

#[test]
fn extended_efi_lowers_the_greatest_load_more_than_either_baseline() {
    let mut wins = 0;
    for seed in 0..20 {
        let directory = with_jobs(seed);
        let [ours, efi, distance] = ["e-efi", "efi", "distance"]
            .map(|method| number(&plan(&directory, TORUS, method), "max_load_after"));
        assert!(ours <= efi.min(distance), "seed {seed}: {ours}, {efi}, {distance}");
        wins += u32::from(ours < efi.min(distance));
    }
    assert!(wins >= 18, "{wins}");
}

#[test]
fn a_planned_network_carries_more_and_sooner_and_drains() {
    let directory = with_jobs(1);
    _ = ["e-efi", "efi", "distance"].map(|method| plan(&directory, TORUS, method));
    let [ours, others @ ..] = ["e-efi.toml", "efi.toml", "distance.toml", TORUS].map(|topology| {
        let flags = format!("sim network --topology {topology} --load 0.3,1 --drain");
        let runs = in_directory(&directory, &flags);
        [number(&runs[0], "mean_wait_slots"), number(&runs[1], "throughput")]
    });
    assert!(
        others.iter().all(|other| ours[0] < other[0] && ours[1] > other[1]),
        "{ours:?} {others:?}"
    );
}

#[test]
fn new_circuits_are_dark_while_the_circuit_switch_moves() {
    let directory = tempdir().unwrap();
    // Two pairs share the links of a ring, and then two others do.
    for (topology, pairs) in [("torus:16", "a,0,5,1\na,1,6,1"), ("plan.toml", "b,8,13,1\nb,9,14,1")]
    {
        fs::write(directory.path().join("jobs.csv"), format!("job,from,to,ratio\n{pairs}"))
            .unwrap();
        in_directory(
            &directory,
            &format!("plan --topology {topology} --links 1 --write plan.toml"),
        );
    }
    let run = &in_directory(&directory, "sim network --topology plan.toml --load 1 --drain")[0];
    assert_eq!(run["switch_time_slots"], 78_125, "20 ms");
    let gain = number(run, "throughput") / number(run, "throughput_while_switching");
    assert!((1.8..2.2).contains(&gain), "{run}");
    assert_eq!(run["delivered_packets"], run["sent_packets"]);
}

#[test]
fn the_commands_deliver_exactly_the_cells_that_crossed() {
    let cases = [
        "--load 0.9",
        "--ports 12 --algorithm islip --traffic diagonal --load 1 --control-delay 3 --data-delay 2",
        "--preset demonstrator --speculation on --load 0.7",
        "--preset demonstrator --speculation on --receivers 1 --load 0.4",
        "--ports 16 --slot-cells 4 --load 0.8",
    ];
    for flags in cases {
        let directory = tempdir().unwrap();
        // The run fails if any cell goes astray.
        let mut command = command(&format!("{flags} --slots 1000 --commands commands.csv"));
        let run = &objects(command.current_dir(&directory))[0];
        let mut file = csv::Reader::from_path(directory.path().join("commands.csv")).unwrap();
        let rows: Vec<[u32; 5]> = file.deserialize().map(Result::unwrap).collect();
        let is_real = |&[_, module, output, fibre, colour]: &[u32; 5]| {
            module < 128 && output == module / 2 && fibre < 8 && colour < 8
        };
        assert!(rows.iter().all(is_real) && rows.len() > 1000, "{flags}");
        let modules: HashSet<_> = rows.iter().map(|row| [row[0], row[1]]).collect();
        let lasers: HashSet<_> = rows.iter().map(|row| [row[0], row[3], row[4]]).collect();
        assert_eq!([modules.len(), lasers.len()], [rows.len(); 2], "{flags}");
        assert!(number(run, "optical_cells") >= number(run, "cells"), "{run}");
        if !flags.contains("--slot-cells") {
            assert_eq!(run["optical_cells"], rows.len(), "{flags}");
        }
    }
    assert_refused(&mut command("--load 0.1,0.2 --commands x.csv"), 2, "is for one run");
}
