//! Switch processes, namespaces and memif peers for the tests and benchmarks.
//! Everything here panics when it fails, and cleans up when it is dropped.

mod fabric;
mod guest;
mod machine;
mod memif;
mod metrics;
mod namespace;
mod process;
mod switch;

pub use fabric::{Edge, Fabric, ShallowLink};
pub use guest::Guest;
pub use machine::{Exclusive, assert_refused, cpus, has, run, wait_for};
pub use memif::{MemifRig, PATIENCE, run_until};
pub use metrics::{Metrics, http};
pub use namespace::Namespace;
pub use process::Process;
pub use switch::{Switch, Totals};
pub use tempfile::{TempDir, tempdir};

/// The middle one of an odd number of measurements.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
