//! Switch processes, namespaces and memif peers for the tests and benchmarks.
//! Everything here panics when it fails, and cleans up when it is dropped.

mod capture;
mod fabric;
mod fake_nic;
mod frontend;
mod guest;
mod handover;
mod jobs;
mod machine;
mod memif;
mod metrics;
mod namespace;
mod neighbours;
mod network;
mod ovs;
mod parallel;
mod pfc;
mod process;
mod raw;
mod replay;
mod switch;
mod taps;
mod underlay;

pub use capture::{Capture, dissect};
pub use fabric::{Edge, Fabric, ShallowLink};
pub use fake_nic::{FakeBus, FakeNic};
pub use frontend::{Frontend, large_send};
pub use guest::{Guest, Machine, Nic};
pub use handover::LoadedRig;
pub use jobs::scattered_jobs;
pub use machine::{Exclusive, assert_refused, cpus, has, run, wait_for};
pub use memif::{MemifRig, PATIENCE, RawRig, run_until};
pub use metrics::{Metrics, http};
pub use namespace::Namespace;
pub use neighbours::{CABLES, Cable, DualHomed, Neighbour};
pub use network::Network;
pub use ovs::Ovs;
pub use parallel::{Parallel, THROUGH_OSMOSIS};
pub use pfc::PfcRig;
pub use process::Process;
pub use raw::{RawPort, frame};
pub use replay::{Mix, Replay, write_pcap};
pub use switch::{Switch, Totals};
pub use taps::TapRig;
pub use tempfile::{TempDir, tempdir};
pub use underlay::{Underlay, new_key};

/// The Gb/s that arrived, in a report of `iperf3 --json`.
pub fn gigabits(report: &str) -> f64 {
    let report: serde_json::Value = serde_json::from_str(report).unwrap();
    report["end"]["sum_received"]["bits_per_second"].as_f64().unwrap() / 1e9
}

/// The middle one of an odd number of measurements.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// How fast `count` grows over `duration`, for each second.
pub fn rate(duration: std::time::Duration, mut count: impl FnMut() -> u64) -> f64 {
    let mut read = || {
        let (asked, value) = (std::time::Instant::now(), count());
        (asked + asked.elapsed() / 2, value)
    };
    let (start, before) = read();
    std::thread::sleep(duration);
    let (end, after) = read();
    assert!(after > before, "nothing was forwarded");
    (after - before) as f64 / (end - start).as_secs_f64()
}
