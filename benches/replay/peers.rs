//! Open vSwitch and testpmd, each forwarding on one CPU.

use std::process::Command;

use testbed::{Namespace, Process, TempDir, cpus, run, tempdir, wait_for};

/// The sum of the numbers that follow `label` in `text`.
fn sum_after(label: &str, text: &str) -> u64 {
    let number = |rest: &str| {
        rest.trim_start().split(|char: char| !char.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    text.split(label).skip(1).filter_map(number).sum()
}

/// A bridge with the `NORMAL` action. It makes tap devices, so it has a namespace of its own.
pub struct OpenVswitch {
    pub daemon: Process,
    _database: Process,
    namespace: Namespace,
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

impl OpenVswitch {
    pub fn start(binary: &str, devices: &[String]) -> Self {
        let (namespace, directory) = (Namespace::create(), tempdir().unwrap());
        let command = |program| command(&namespace, &directory, program);
        run(command("ovsdb-tool").arg("create"));
        let database = Process::spawn(command("ovsdb-server").arg("--remote=punix:db.sock"));
        wait_for("the database", || directory.path().join("db.sock").exists().then_some(()));

        let [spare, polling] = cpus();
        let mask = format!("{:x}{}", 1 << (polling % 4), "0".repeat(polling / 4));
        run(command("ovs-vsctl").args(["--no-wait", "set", "Open_vSwitch", "."]).args([
            "other_config:dpdk-init=true".into(),
            format!("other_config:pmd-cpu-mask={mask}"),
            format!("other_config:dpdk-extra=-l {spare} --in-memory --no-pci --no-telemetry"),
        ]));
        let daemon = Process::spawn(&mut command(binary));

        let mut add = command("ovs-vsctl");
        add.args("--timeout=60 add-br br0 -- set bridge br0 datapath_type=netdev".split(' '));
        for (port, device) in devices.iter().enumerate() {
            add.args(
                format!("-- add-port br0 p{port} -- set Interface p{port} type=dpdk").split(' '),
            );
            add.arg(format!("options:dpdk-devargs={device}"));
        }
        run(&mut add);
        Self { daemon, _database: database, namespace, directory }
    }

    pub fn sent(&self) -> u64 {
        let mut dump = command(&self.namespace, &self.directory, "ovs-ofctl");
        let ports = run(dump.args(["dump-ports", "br0"]));
        let numbered = ports.split("  port ").filter(|port| !port.starts_with("LOCAL"));
        numbered.map(|port| sum_after("tx pkts=", port)).sum()
    }
}

/// Passes frames between pairs of ports without looking at them: the ceiling for any switch.
pub struct Testpmd(pub Process);

impl Testpmd {
    pub fn start(devices: &[String]) -> Self {
        let [spare, polling] = cpus();
        let mut command = Command::new("stdbuf");
        command.args(["-oL", "dpdk-testpmd", "--in-memory", "--no-pci", "--no-telemetry"]);
        command.arg(format!("--lcores=0@{spare},1@{polling}"));
        command.args(devices.iter().map(|device| format!("--vdev={device}")));
        command.args("-- -i -a --forward-mode=io --no-flush-rx --total-num-mbufs=32768".split(' '));
        let mut process = Process::spawn(&mut command);
        process.wait_for_output("testpmd>");
        Self(process)
    }

    pub fn sent(&mut self) -> u64 {
        let seen = self.0.stdout().len();
        self.0.type_line("show port stats all\nshow fwd stats all");
        wait_for("testpmd's counters", || {
            // The second answer shows that the first is whole.
            Some(sum_after("TX-packets:", self.0.stdout()[seen..].split_once("Forward stat")?.0))
        })
    }
}
