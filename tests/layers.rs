//! Who may import whom. A module may name only those that come before it in its crate's list.

use std::fs;
use std::path::{Path, PathBuf};

/// The source of `module`, which is a file or a directory, without its comments.
fn code(module: &Path) -> String {
    if module.is_dir() {
        return entries(module).iter().map(|path| code(path)).collect();
    }
    let text = fs::read_to_string(module).unwrap();
    text.lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Whether `code` has a path from the crate's root to `module`, alone or in a list of imports.
fn names(code: &str, module: &str) -> bool {
    code.split("crate::").skip(1).any(|rest| {
        let is_list = rest.starts_with('{');
        let path = rest.split(';').next().unwrap();
        let mut words = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        if is_list { words.any(|word| word == module) } else { words.next() == Some(module) }
    })
}

/// Every directory of `source` must be in `layers`. No pair in `apart` may name each other.
fn assert_layered(source: &str, layers: &[&str], apart: &[[&str; 2]]) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    for directory in entries(&source).iter().filter(|path| path.is_dir()) {
        let name = directory.file_name().unwrap().to_str().unwrap();
        let place = layers.iter().position(|&layer| layer == name);
        let place = place.unwrap_or_else(|| panic!("{name} has no place in the list"));
        let others = apart.iter().filter(|pair| pair.contains(&name)).flatten();
        let code = code(directory);
        for forbidden in layers[place..].iter().chain(others).filter(|&&other| other != name) {
            assert!(!names(&code, forbidden), "{name} imports {forbidden}");
        }
    }
}

#[test]
fn the_dataplane_is_layered_and_its_carriers_know_nothing_of_the_bridge() {
    let layers = ["frame", "crossbar", "bridge", "protocols", "transport", "carrier", "engine"];
    assert_layered("dataplane/src", &layers, &[["bridge", "carrier"], ["bridge", "transport"]]);
}

#[test]
fn the_control_crate_is_layered_and_its_arbiter_knows_nothing_of_networks() {
    let layers = ["arbiter", "topology", "routing", "plan"];
    let apart = ["topology", "routing", "plan"].map(|other| ["arbiter", other]);
    assert_layered("control/src", &layers, &apart);
}

#[test]
fn the_program_is_layered_and_its_simulators_know_nothing_of_the_live_switch() {
    let layers = [
        "config",
        "host",
        "telemetry",
        "traffic",
        "drivers",
        "runtime",
        "admin",
        "sim",
        "output",
        "commands",
        "bin",
    ];
    let apart = ["telemetry", "drivers", "runtime", "admin"].map(|other| ["sim", other]);
    assert_layered("src", &layers, &apart);
}

#[test]
fn an_import_is_found_in_each_way_that_it_can_be_written() {
    for code in
        ["use crate::bridge::Table;", "use crate::{frame, bridge::Table};", "crate::bridge::f()"]
    {
        assert!(names(code, "bridge"), "{code}");
    }
    assert!(!names("use crate::bridges; use crate::frame::bridge;", "bridge"));
}
