//! The command line: what it prints, and how it refuses.

mod bench;
mod check;
mod doctor;
mod plan;
mod released;
mod run;
mod topology;

use std::process::Command;

use testbed::{TempDir, assert_refused};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");

fn osmosis(line: &str) -> Command {
    let mut command = Command::new(OSMOSIS);
    command.args(line.split_whitespace());
    command
}

fn osmosis_in(directory: &TempDir, line: &str) -> Command {
    let mut command = osmosis(line);
    command.current_dir(directory);
    command
}
