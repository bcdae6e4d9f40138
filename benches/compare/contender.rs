//! The switches that forward between DPDK devices.

use std::fmt;
use std::process::Command;

use testbed::{Switch, cpus};

use crate::peers::{OpenVswitch, Testpmd, Vpp};

pub const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Inline,
    OwnArbiter,
    TwoWorkers,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    OpenVswitch,
    Testpmd,
    Vpp,
    Osmosis { threads: Threads, speculation: bool },
}

pub enum Running {
    OpenVswitch(OpenVswitch),
    Testpmd(Testpmd),
    Vpp(Vpp),
    Osmosis(Switch),
}

/// The head of a file that places the threads.
pub fn placement(threads: Threads, speculation: bool) -> String {
    let [spare, polling] = cpus();
    let (workers, core) = match threads {
        Threads::Inline => (vec![polling], "'inline'".into()),
        Threads::OwnArbiter => (vec![polling], spare.to_string()),
        Threads::TwoWorkers => (vec![polling, spare], "'inline'".into()),
    };
    format!("workers = {workers:?}\n[arbiter]\ncore = {core}\nspeculation = {speculation}\n")
}

pub fn osmosis(devices: &[String], threads: Threads, speculation: bool) -> Switch {
    Switch::start(
        Command::new(OSMOSIS),
        &placement(threads, speculation),
        &devices.iter().map(String::as_str).collect::<Vec<_>>(),
    )
}

impl Contender {
    pub const OURS: Self = Self::Osmosis { threads: Threads::Inline, speculation: true };

    pub fn start(self, devices: &[String]) -> Running {
        match self {
            Self::OpenVswitch => Running::OpenVswitch(OpenVswitch::start(devices)),
            Self::Testpmd => Running::Testpmd(Testpmd::start(devices)),
            Self::Vpp => Running::Vpp(Vpp::on_dpdk(devices)),
            Self::Osmosis { threads, speculation } => {
                Running::Osmosis(osmosis(devices, threads, speculation))
            }
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::OpenVswitch => f.write_str("Open vSwitch"),
            Self::Testpmd => f.write_str("testpmd"),
            Self::Vpp => f.write_str("VPP"),
            Self::Osmosis { threads, speculation } => {
                let threads = match threads {
                    Threads::Inline => "",
                    Threads::OwnArbiter => ", arbiter on its own core",
                    Threads::TwoWorkers => ", two workers",
                };
                write!(f, "osmosis{threads}{}", if speculation { "" } else { ", no speculation" })
            }
        }
    }
}

impl Running {
    /// Frames, counted at the outputs.
    pub fn sent(&mut self) -> u64 {
        match self {
            Self::OpenVswitch(switch) => switch.sent(),
            Self::Testpmd(testpmd) => testpmd.sent(),
            Self::Vpp(vpp) => vpp.sent(),
            Self::Osmosis(switch) => switch.metrics().sum("tx_frames_total", &[]),
        }
    }

    /// Returns the memory that it had. osmosis must have dropped nothing.
    pub fn stop(self) -> u64 {
        match self {
            Self::OpenVswitch(switch) => switch.0.daemon.megabytes(),
            Self::Testpmd(testpmd) => testpmd.0.megabytes(),
            Self::Vpp(vpp) => vpp.process.megabytes(),
            Self::Osmosis(switch) => {
                let megabytes = switch.process.megabytes();
                assert_eq!(switch.stop().drops(), []);
                megabytes
            }
        }
    }
}
