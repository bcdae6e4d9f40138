//! The switch's settings: what a file may say, the defaults, and the limits.

mod arbiter;
mod device;
mod file;
mod port;
mod values;

use std::path::Path;
use std::time::Duration;

use dataplane::{AdapterConfig, BURST};
use serde::{Deserialize, Serialize};

pub use self::arbiter::{
    AgeLimit, Algorithm, ArbiterCore, ArbiterSettings, Iterations, StageAlgorithm, StageFilter,
    Stages,
};
pub use self::device::{Device, DeviceString};
pub use self::port::{Overflow, PortSettings};
use self::values::Period;
pub use self::values::{Bounded, Cpu, MetricsAddress};
use crate::error::{Result, usage};

/// A whole file.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub metrics: MetricsAddress,
    pub stall_timeout: Period<1>,
    pub flood_patience: Period<1>,
    pub queue_frames: Bounded<{ 2 * BURST }, 65_536>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Cpu>,
    pub arbiter: ArbiterSettings,
    pub bridge: BridgeSettings,
    #[serde(rename = "port")]
    pub ports: Vec<PortSettings>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [bridge] table")]
pub struct BridgeSettings {
    pub ageing: Period<1000>,
    pub addresses: Bounded<16, { 1 << 22 }>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            metrics: MetricsAddress::default(),
            stall_timeout: Period(Duration::from_millis(500)),
            flood_patience: Period(Duration::from_millis(100)),
            queue_frames: Bounded(1024),
            workers: Vec::new(),
            arbiter: ArbiterSettings::default(),
            bridge: BridgeSettings::default(),
            ports: Vec::new(),
        }
    }
}

impl Default for BridgeSettings {
    fn default() -> Self {
        Self { ageing: Period(Duration::from_secs(300)), addresses: Bounded(65_536) }
    }
}

impl Config {
    /// Reads a file, checking each value by itself. Call [`settle`](Self::settle) next.
    pub fn load(path: &Path) -> Result<Self> {
        file::parse(path)
    }

    /// Gives each port its name and MTU, and checks the values against each other.
    pub fn settle(&mut self) -> Result<()> {
        self.arbiter.iterations = Some(self.arbiter.iterations(self.ports.len()));
        let most = dpdk::MAX_PORTS.min(control::MAX_PORTS);
        match (self.ports.len(), self.workers.len()) {
            (0, _) => Err(usage!(
                "there are no ports. Name devices, as in `osmosis run eth1 eth2`, \
                 or give the file a [[port]] table with a `device`"
            )),
            (ports, _) if ports > most => {
                Err(usage!("{ports} ports are too many; the limit is {most}"))
            }
            (_, workers) if workers > most => {
                Err(usage!("{workers} workers are too many; the limit is {most}"))
            }
            _ => port::settle(&mut self.ports),
        }
    }

    pub fn adapters(&self) -> AdapterConfig {
        AdapterConfig {
            ports: self.ports.len(),
            queue_frames: self.queue_frames.0,
            egress_cells: self.arbiter.egress_cells(),
            speculation: self.arbiter.speculation,
            stall_timeout: self.stall_timeout.0,
            flood_patience: self.flood_patience.0,
        }
    }
}
