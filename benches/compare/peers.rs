//! Open vSwitch, testpmd and VPP, each forwarding on one CPU.

use std::path::{Path, PathBuf};
use std::process::Command;

use testbed::{Namespace, Ovs, Process, TempDir, cpus, run, tempdir, wait_for};

const DEBIAN_OVS: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";
const VPP_PREFIX: &str = "osmosis-bench";

/// The sum of the numbers that follow `label` in `text`.
fn sum_after(label: &str, text: &str) -> u64 {
    let number = |rest: &str| {
        rest.trim_start().split(|char: char| !char.is_ascii_digit()).next()?.parse::<u64>().ok()
    };
    text.split(label).skip(1).filter_map(number).sum()
}

/// A bridge with the `NORMAL` action.
pub struct OpenVswitch(pub Ovs);

impl OpenVswitch {
    pub fn start(devices: &[String]) -> Self {
        Self::with(devices.iter().map(|device| ("dpdk", format!("dpdk-devargs={device}"))), false)
    }

    /// It connects to these vhost-user sockets, and carries large sends whole.
    pub fn on_vhost(sockets: &[PathBuf]) -> Self {
        Self::with(
            sockets.iter().map(|path| {
                ("dpdkvhostuserclient", format!("vhost-server-path={}", path.display()))
            }),
            true,
        )
    }

    /// Each port has a type and an option.
    fn with(ports: impl Iterator<Item = (&'static str, String)>, has_tso: bool) -> Self {
        let binary = std::env::var("OVS_VSWITCHD").unwrap_or(DEBIAN_OVS.into());
        let [spare, polling] = cpus();
        let mask = format!("{:x}{}", 1 << (polling % 4), "0".repeat(polling / 4));
        let settings = [
            "dpdk-init=true".into(),
            format!("userspace-tso-enable={has_tso}"),
            format!("pmd-cpu-mask={mask}"),
            format!("dpdk-extra=-l {spare} --in-memory --no-pci --no-telemetry"),
        ];
        let ovs = Ovs::start(Namespace::create(), &binary, &settings);
        let mut add = ovs.command("ovs-vsctl");
        add.args("--timeout=60 add-br br0 -- set bridge br0 datapath_type=netdev".split(' '));
        for (port, (kind, option)) in ports.enumerate() {
            add.args(
                format!("-- add-port br0 p{port} -- set Interface p{port} type={kind}").split(' '),
            );
            add.arg(format!("options:{option}"));
        }
        run(&mut add);
        Self(ovs)
    }

    pub fn sent(&self) -> u64 {
        let mut dump = self.0.command("ovs-ofctl");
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
        command.args("-- -i -a --forward-mode=io --no-flush-rx --total-num-mbufs=81920".split(' '));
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

/// A bridge domain, with a worker that polls its ports.
pub struct Vpp {
    pub process: Process,
    directory: TempDir,
}

impl Vpp {
    fn binary() -> Option<PathBuf> {
        let on_path = || {
            let directories = std::env::var_os("PATH")?;
            std::env::split_paths(&directories)
                .map(|path| path.join("vpp"))
                .find(|path| path.exists())
        };
        std::env::var_os("VPP").map(PathBuf::from).or_else(on_path)
    }

    /// Whether it can be run. If not, this says that it is left out.
    pub fn is_there() -> bool {
        let is_there = Self::binary().is_some();
        if !is_there {
            eprintln!("VPP is left out, since `vpp` is not installed and VPP names no binary.");
        }
        is_there
    }

    /// With servers of its own memif driver.
    pub fn on_memif(socket: &Path, ports: usize) -> Self {
        let create =
            (0..ports).map(|id| format!("create interface memif id {id} socket-id 1 master\n"));
        let setup = format!(
            "create memif socket id 1 filename {}\n{}",
            socket.display(),
            create.collect::<String>()
        );
        Self::start(&setup, (0..ports).map(|id| format!("memif1/{id}")), "", "")
    }

    /// With DPDK's virtual devices, through its DPDK plugin.
    pub fn on_dpdk(devices: &[String]) -> Self {
        let vdevs: String = devices.iter().map(|device| format!("vdev {device} ")).collect();
        let config = format!(
            "dpdk {{ no-pci no-multi-seg dev default {{ num-tx-queues 1 }} {vdevs} }} buffers {{ buffers-per-numa 65536 }}"
        );
        Self::start(
            "",
            (0..devices.len()).map(|port| format!("Ethernet{port}")),
            "plugin dpdk_plugin.so { enable }",
            &config,
        )
    }

    fn start(setup: &str, ports: impl Iterator<Item = String>, plugin: &str, config: &str) -> Self {
        let (directory, [spare, polling]) = (tempdir().unwrap(), cpus());
        let (home, ready) = (directory.path().display(), directory.path().join("ready"));
        let join: String = ports
            .map(|port| {
                format!("set interface state {port} up\nset interface l2 bridge {port} 1\n")
            })
            .collect();
        // It says nothing when its script has run, so that ends by making another socket.
        let setup = format!(
            "{setup}{join}create memif socket id 2 filename {}\ncreate interface memif id 0 socket-id 2 master\n",
            ready.display()
        );
        std::fs::write(directory.path().join("setup"), setup).unwrap();
        let config = format!(
            "unix {{ nodaemon runtime-dir {home} cli-listen {home}/cli exec {home}/setup }} \
        api-segment {{ prefix {VPP_PREFIX} }} cpu {{ main-core {spare} corelist-workers {polling} }} \
        plugins {{ plugin default {{ disable }} plugin memif_plugin.so {{ enable }} {plugin} }} {config}"
        );
        let mut process =
            Process::spawn(Command::new(Self::binary().unwrap()).args(config.split_whitespace()));
        wait_for("VPP's sockets", || {
            assert_eq!(process.exit(), None, "VPP has ended");
            ready.exists().then_some(())
        });
        Self { process, directory }
    }

    /// It asks with the `vppctl` that is beside the binary.
    pub fn sent(&self) -> u64 {
        let mut ask = Command::new(Self::binary().unwrap().with_file_name("vppctl"));
        sum_after(
            "tx packets",
            &run(ask.arg("-s").arg(self.directory.path().join("cli")).args(["show", "interface"])),
        )
    }
}

/// It may ignore SIGTERM, and when killed it leaves its shared memory behind.
impl Drop for Vpp {
    fn drop(&mut self) {
        if self.process.exit().is_none() {
            self.process.signal(libc::SIGKILL);
        }
        for region in ["global_vm", "vpe-api"] {
            _ = std::fs::remove_file(format!("/dev/shm/{VPP_PREFIX}-{region}"));
        }
    }
}
