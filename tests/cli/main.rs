//! The command line: what it prints, and how it refuses.

mod check;
mod run;

use std::process::{Command, Output};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");

fn osmosis(line: &str) -> Command {
    let mut command = Command::new(OSMOSIS);
    command.args(line.split_whitespace());
    command
}

/// It must exit with `status`, print no result, and say `words` in one short error.
#[track_caller]
fn assert_refused(command: &mut Command, status: i32, words: &str) {
    let Output { status: exit, stdout, stderr } = command.output().unwrap();
    let said = String::from_utf8_lossy(&stderr);
    assert!(
        said.contains(words) && said.matches("error: ").count() == 1,
        "{command:?} said: {said}"
    );
    assert!(said.len() < 1000, "{command:?} said: {said}");
    assert_eq!((exit.code(), stdout.len()), (Some(status), 0), "{command:?} said: {said}");
}
