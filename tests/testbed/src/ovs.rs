//! Open vSwitch in userspace, with a database of its own.

use std::process::Command;

use crate::{Namespace, Process, TempDir, run, tempdir, wait_for};

/// It makes tap devices, so it has a namespace of its own. The fields are dropped in order.
pub struct Ovs {
    /// `ovs-vswitchd`.
    pub daemon: Process,
    _database: Process,
    /// Where it runs.
    pub namespace: Namespace,
    directory: TempDir,
}

fn command(namespace: &Namespace, directory: &TempDir, program: &str) -> Command {
    let mut command = namespace.command(program);
    command.current_dir(directory);
    for variable in ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"] {
        command.env(variable, directory.path());
    }
    command
}

impl Ovs {
    /// Starts `binary` with these entries of `other_config`.
    pub fn start(namespace: Namespace, binary: &str, settings: &[String]) -> Self {
        let directory = tempdir().unwrap();
        let command = |program| command(&namespace, &directory, program);
        run(command("ovsdb-tool").arg("create"));
        let database = Process::spawn(command("ovsdb-server").arg("--remote=punix:db.sock"));
        wait_for("the database", || directory.path().join("db.sock").exists().then_some(()));
        for setting in settings {
            run(command("ovs-vsctl").args([
                "--no-wait",
                "set",
                "Open_vSwitch",
                ".",
                &format!("other_config:{setting}"),
            ]));
        }
        Self {
            daemon: Process::spawn(command(binary).args(["--pidfile", "-vconsole:warn"])),
            _database: database,
            namespace,
            directory,
        }
    }

    /// One of its tools, pointed at it.
    pub fn command(&self, program: &str) -> Command {
        command(&self.namespace, &self.directory, program)
    }

    /// Runs `ovs-vsctl` with these words.
    pub fn configure(&self, words: &str) -> String {
        run(self.command("ovs-vsctl").arg("--timeout=60").args(words.split_whitespace()))
    }
}
