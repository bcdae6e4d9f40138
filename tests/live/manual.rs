//! The commands on the manual's task pages.

use std::process::Command;

use testbed::{Exclusive, has, run, tempdir};

use crate::OSMOSIS;

const NEEDS: [&str; 9] = [
    "root",
    "ip",
    "ping",
    "jq",
    "curl",
    "iperf3",
    "unshare",
    "mpirun",
    "/usr/lib/python3/dist-packages/mpi4py",
];

fn try_manual() -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/try-manual"));
    command.arg(OSMOSIS);
    command
}

#[test]
fn the_task_pages_work_as_they_are_written() {
    if has(&NEEDS) {
        let _turn = Exclusive::acquire();
        run(&mut try_manual());
    }
}

#[test]
fn a_page_with_a_command_that_fails_is_caught() {
    if has(&NEEDS) {
        let directory = tempdir().unwrap();
        let page = directory.path().join("page.md");
        std::fs::write(&page, "```sh\nosmosis nonsense\ntrue\n```\n").unwrap();
        assert_eq!(try_manual().arg(page).output().unwrap().status.code(), Some(1));
    }
}
