//! `osmosis plan`, and the files that it reads and writes.

use std::fs;

use serde_json::{Value, json};
use testbed::{TempDir, assert_refused, run, scattered_jobs, tempdir};

use crate::osmosis_in;

const PLAN: &str = "plan --topology torus:4,4,4 --jobs jobs.csv --links 3";
const CLEAN: &str = "job,from,to,ratio\na,0,42,2.5\na,1,43,1.25\nb,2,41,0.5\nb,16,58,3\n";

fn with_jobs(jobs: impl AsRef<[u8]>) -> TempDir {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("jobs.csv"), jobs).unwrap();
    directory
}

fn facts(directory: &TempDir, words: &str) -> Value {
    serde_json::from_str(&run(osmosis_in(directory, words).arg("--json"))).unwrap()
}

#[test]
fn a_spreadsheets_file_gives_the_same_plan_as_a_clean_one() {
    let clean = facts(&with_jobs(CLEAN), PLAN);
    assert_eq!(json!([clean["jobs"], clean["pairs"]]), json!([2, 4]));
    assert!(clean["total_load_after"].as_f64() < clean["total_load_before"].as_f64(), "{clean}");
    let european = "\u{feff}Jobs, week 3;;;\r\n;;;\r\nJob;FROM;To;Ratio\r\nA;0;42;2,5\r\n;;;\r\n\
                    a;1;43;1,25\r\n\r\nb;2;41;0,5\r\nb;16;58;3\r\n;;;\r\n";
    let utf16 = european.replace(';', "\t").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let quoted = "note,ratio,to,from,job\r\"x,\ny\",\"2,5\",42,0,a\r,\"1,25\",43,1,a\r\
                  ,50%,41,2,b\r,1,58.0,16,b\r,2, 58 ,16,b";
    for file in [european.into(), utf16, Vec::from(quoted)] {
        assert_eq!(facts(&with_jobs(&file), PLAN), clean, "{}", String::from_utf8_lossy(&file));
    }
}

#[test]
fn a_wrong_row_is_refused_with_its_line() {
    let rows = [
        ("c,64,1,1", "there is no switch 64. The switches are 0 to 63"),
        ("c,1,-2,1", "there is no switch -2"),
        ("c,1.5,2,1", "there is no switch 1.5"),
        ("c,1,2,-0.1", "the ratio -0.1 is negative"),
        ("c,1,2,nan", "ratio: `nan` is not a number"),
        ("c,1,2,\"1,234\"", "ratio: `1,234` could have decimals or thousands"),
        ("c,1,2,0,5", "it has more fields than the header"),
        ("c,1,2,\"3\nc,2,3,4", "a quote is not closed"),
        ("c,1,2", "`ratio` is empty"),
    ];
    for (row, cause) in rows {
        let directory = with_jobs(format!("Title\n{CLEAN}\n\n{row}\n").replace('\n', "\r\n"));
        assert_refused(&mut osmosis_in(&directory, PLAN), 2, &format!("line 9: {cause}"));
    }
    let directory = with_jobs("job,from,to,ratio,\na,0,42,2,5");
    assert_refused(&mut osmosis_in(&directory, PLAN), 2, "jobs.csv, line 2: it has more fields");
    let directory = with_jobs("a,0,42,1");
    assert_refused(&mut osmosis_in(&directory, PLAN), 2, "names the columns job,from,to,ratio");
    assert_refused(osmosis_in(&directory, PLAN).args(["--write", "jobs.csv"]), 2, "would replace");
}

#[test]
fn a_plan_is_drawn_and_written_and_the_next_starts_from_it() {
    let directory = with_jobs(scattered_jobs(64, 8, 1));
    let first = facts(&directory, &format!("{PLAN} --write plan.toml --svg plan.svg"));
    assert_eq!(first["added"].as_array().unwrap().len(), 3);
    let svg = fs::read_to_string(directory.path().join("plan.svg")).unwrap();
    assert_eq!(svg.matches("<path").count(), 3 * 64 + 3);
    let topology = facts(&directory, "topology plan.toml --write live");
    assert_eq!(json!([topology["circuits"], topology["routing"]]), json!([3, "source"]));
    run(&mut osmosis_in(&directory, &format!("check live/switch{}.toml", first["links"][0][0])));

    let again = facts(&directory, "plan --topology plan.toml --jobs jobs.csv --links 3");
    assert_eq!(
        json!([again["links"], again["added"], again["removed"]]),
        json!([first["links"], [], []])
    );
}

#[test]
fn the_circuits_that_follow_a_plan_with_none_are_new() {
    let directory = with_jobs(CLEAN);
    facts(&directory, "plan --topology torus:4,4,4 --jobs jobs.csv --links 0 --write plan.toml");
    facts(&directory, "plan --topology plan.toml --jobs jobs.csv --links 2 --write plan.toml");
    let file = fs::read_to_string(directory.path().join("plan.toml")).unwrap();
    assert_eq!(file.matches("new = true").count(), 2);
}

#[test]
fn a_wrong_circuit_is_refused_with_its_cause() {
    let circuits = [
        ("ends = [0, 16]", "there is no switch 16"),
        ("ends = [3, 3]", "it needs two switches"),
        ("ends = [0, 5]\nforward = [[0, 5], [0, 5]]", "is listed twice"),
        ("ends = [0, 5]\nforwards = []", "Did you mean `forward`?"),
    ];
    for (circuit, cause) in circuits {
        let (directory, file) = (tempdir().unwrap(), "shape = 'torus:4,4'\n[[circuit]]");
        fs::write(directory.path().join("plan.toml"), format!("{file}\n{circuit}")).unwrap();
        assert_refused(&mut osmosis_in(&directory, "topology plan.toml"), 2, cause);
    }
}

#[test]
fn the_examples_can_be_planned() {
    let directory = with_jobs(include_str!("../../examples/jobs.csv"));
    let plan = facts(&directory, PLAN);
    assert!(plan["max_load_after"].as_f64() < plan["max_load_before"].as_f64(), "{plan}");

    let directory = with_jobs("job,from,to,ratio\na,0,3,1");
    fs::write(directory.path().join("net.toml"), include_str!("../../examples/topology.toml"))
        .unwrap();
    let plan = facts(&directory, "plan --topology net.toml --jobs jobs.csv --links 1");
    assert_eq!(plan["links"], json!([[0, 3]]));
}
