//! The real binary, on real ports. Each switch that a test stops must exit with 0, a balanced
//! ledger and every buffer back.

mod api;
mod bad_frames;
mod bench;
mod bonds;
mod bridge;
mod bystanders;
mod captures;
mod changes;
mod cni;
mod congestion;
mod fabric;
mod fabric_faults;
mod fairness;
mod flow_control;
mod handover;
mod interfaces;
mod large_sends;
mod lasting_ports;
mod lifecycle;
mod lldp;
mod lossless;
mod manual;
mod many_ports;
mod membership;
mod messages;
mod metrics;
mod mirrors;
mod monitoring;
mod multicast;
mod network;
mod network_faults;
mod nics;
mod outside;
mod package;
mod pci;
mod peers;
mod rings;
mod spanning_tree;
mod taps;
mod tools;
mod underlay;

use testbed::{MemifRig, RawRig};

const OSMOSIS: &str = env!("CARGO_BIN_EXE_osmosis");
/// So that a reader that the kernel pauses is not taken for one that has stopped.
const PATIENT: &str = "stall_timeout = '60s'\nflood_patience = '60s'\n";

/// The keys for `workers` workers, and an arbiter that is inline or has its own thread.
fn threads(workers: usize, is_inline: bool) -> String {
    let [first, last] = testbed::cpus();
    let workers: Vec<_> = [last, first].into_iter().cycle().take(workers).collect();
    let core = if is_inline { "'inline'".into() } else { first.to_string() };
    format!("workers = {workers:?}\n[arbiter]\ncore = {core}\n")
}

/// `ports` memif ports with default settings, on one worker.
fn rig(config: &str, ports: usize) -> MemifRig {
    MemifRig::start(OSMOSIS, &format!("{config}\n{}", threads(1, true)), &vec![""; ports])
}

/// Patient memif ports with these keys, on one worker.
fn raw_rig(config: &str, ports: &[&str]) -> RawRig {
    let ports: Vec<_> = ports.iter().map(|&keys| (keys, "")).collect();
    let threads = threads(1, true).replace("[arbiter]", &format!("{config}\n[arbiter]"));
    RawRig::start(OSMOSIS, &format!("{PATIENT}{threads}"), &ports)
}
