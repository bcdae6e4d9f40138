//! The command line: what it prints, and how it refuses.

mod check;
mod doctor;
mod run;
mod topology;

use std::process::Command;

use testbed::assert_refused;

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");

fn osmosis(line: &str) -> Command {
    let mut command = Command::new(OSMOSIS);
    command.args(line.split_whitespace());
    command
}
