//! `osmosis topology`, and the files that it reads and writes.

use std::fs;

use serde_json::{Value, json};
use testbed::{TempDir, assert_refused, run, tempdir};

use crate::osmosis_in;

fn facts(directory: &TempDir, words: &str) -> Value {
    serde_json::from_str(&run(&mut osmosis_in(directory, &format!("topology --json {words}"))))
        .unwrap()
}

#[test]
fn the_cost_is_that_of_the_parts_counted() {
    let directory = tempdir().unwrap();
    let tree = facts(&directory, "fat-tree:64,2");
    assert_eq!(tree["cost"], 2048.0 * (20.0 + 10.0 + 100.0) + 96.0 * 150.0);
    let prices = "--nic-cost 0 --endpoint-cable-cost 0 --link-cost 0 --switch-cost 42";
    assert_eq!(
        facts(&directory, &format!("dragonfly:42,127,84 {prices}"))["cost_per_endpoint"],
        1.0
    );
}

#[test]
fn a_graph_is_drawn_and_each_file_written_for_it_passes_the_check() {
    let directory = tempdir().unwrap();
    fs::write(
        directory.path().join("<net>.toml"),
        "endpoints = [2, 0, 1]\nlinks = [[0, 1], [2, 1], [0, 1]]",
    )
    .unwrap();
    let graph = facts(&directory, "<net>.toml --svg net.svg --write out");
    assert_eq!(
        json!([graph["endpoints"], graph["link_cables"], graph["max_hops"]]),
        json!([3, 3, 3])
    );
    let svg = fs::read_to_string(directory.path().join("net.svg")).unwrap();
    assert_eq!(["<circle", "<path", "<net>"].map(|tag| svg.matches(tag).count()), [3, 3, 0]);
    assert_eq!(facts(&directory, "out/topology.toml")["cost"], graph["cost"]);
    for switch in 0..3 {
        // What `check` prints is a file too.
        let settings = run(&mut osmosis_in(&directory, &format!("check out/switch{switch}.toml")));
        fs::write(directory.path().join("out/again.toml"), &settings).unwrap();
        assert_eq!(run(&mut osmosis_in(&directory, "check out/again.toml")), settings);
    }
    assert_refused(
        &mut osmosis_in(&directory, "topology torus:3 --write out"),
        2,
        "switch0.toml is there already",
    );
}

#[test]
fn a_wrong_topology_is_refused_with_its_cause() {
    let directory = tempdir().unwrap();
    let files = [
        ("links = [[0, 1], [2, 3]]", "not connected: 2 of its switches cannot be reached"),
        ("links = [[0, 1], [1, 1]]", "link [1, 1] joins a switch to itself"),
        ("links = [[0, 1, 2]]", "line 1: expected two switches"),
        ("endpoints = [1, 1]\nlinks = [[0, 2]]", "the switches are 0 to 1"),
        ("endpoints = 64\nlinks = [[0, 1]]", "switch 0 needs 65 ports"),
        ("endpoints = 0\nlinks = [[0, 1]]", "2 endpoints or more"),
        ("links = [\n[0, -1]]", "line 2: expected a whole number from 0 to"),
        ("link = []", "Did you mean `links`?"),
        ("version = 9\nlinks = [[0, 1]]", "of version 9"),
    ];
    for (text, words) in files {
        fs::write(directory.path().join("net.toml"), text).unwrap();
        assert_refused(&mut osmosis_in(&directory, "topology net.toml"), 2, words);
    }
    let calls = [
        ("missing.toml", "cannot read the file"),
        ("butterfly:2,2", "expected fat-tree:RADIX"),
        ("fat-tree:64,2 --write out", "at most 32. The nearest that would work is fat-tree:32,2"),
        ("dragonfly:13,26,13 --svg big.svg", "a drawing has at most"),
    ];
    for (words, problem) in calls {
        assert_refused(&mut osmosis_in(&directory, &format!("topology {words}")), 2, problem);
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1, "nothing was written");
}

#[test]
fn a_switch_must_fit_its_place_in_the_network() {
    let directory = tempdir().unwrap();
    let (head, link, port) = (
        "[network]\ntopology = 'torus:2'\n",
        "[[link]]\ndevice = 'a'\n",
        "[[port]]\ndevice = 'b'\n",
    );
    let files = [
        (format!("{head}{link}{port}"), "this `switch`'s number"),
        (format!("{head}switch = 2\n{link}{port}"), "are 0 to 1"),
        (
            format!("{head}switch = 0\n{port}"),
            "needs 1 [[link]] and 1 [[port]] tables, and has 0 and 1",
        ),
        (format!("{head}switch = 0\n{link}{port}mtu = 9000"), "raise that of [network]"),
        (
            format!("{head}switch = 0\n{link}{port}name = 'network'"),
            "stands for all other switches",
        ),
        (format!("{head}switch = 0\n{link}[[port]]\ndevice = 'a'"), "are one device"),
        (format!("{head}switch = 0\nrouting = 'val'\n{link}{port}"), "has no `val` routing"),
        (format!("{head}switch = 0\nbuffer = 8\n{link}{port}"), "at least 64"),
        (format!("{head}switch = 0\n{link}{port}[fabric]"), "not both"),
    ];
    for (text, words) in files {
        fs::write(directory.path().join("switch.toml"), text).unwrap();
        assert_refused(&mut osmosis_in(&directory, "check switch.toml"), 2, words);
    }
}
