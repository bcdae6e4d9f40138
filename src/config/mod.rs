//! The switch's settings: what a file may say, the defaults, and the limits.

mod arbiter;
mod device;
mod fabric;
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
pub use self::fabric::Membership;
use self::fabric::{FabricSettings, NodeSettings};
pub use self::port::{Overflow, PortSettings};
pub use self::values::{BitRate, Bounded, Cpu, MetricsAddress, Period};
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricSettings>,
    #[serde(rename = "node", skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeSettings>,
    #[serde(rename = "port")]
    pub ports: Vec<PortSettings>,
    /// Once a node has been chosen. The ports are then that node's.
    #[serde(skip)]
    pub membership: Option<Membership>,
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
            fabric: None,
            nodes: Vec::new(),
            ports: Vec::new(),
            membership: None,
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
        port::name(&mut self.ports);
        let (workers, most) = (self.workers.len(), dpdk::MAX_PORTS);
        if self.ports.is_empty() {
            Err(usage!(
                "there are no ports. Name devices, as in `osmosis run eth1 eth2`, \
                 or give the file a [[port]] table with a `device`"
            ))
        } else if workers > most {
            Err(usage!("{workers} workers are too many; the limit is {most}"))
        } else if self.is_fabric() {
            self.settle_fabric()
        } else {
            self.arbiter.iterations = Some(self.arbiter.iterations(self.ports.len()));
            port::settle_host(&mut self.ports)
        }
    }

    pub fn is_fabric(&self) -> bool {
        self.fabric.is_some()
            || !self.nodes.is_empty()
            || self.ports.iter().any(|port| port.node.is_some())
    }

    /// The ports, and then the uplink if there is one.
    pub fn devices(&self) -> impl Iterator<Item = &PortSettings> {
        self.ports.iter().chain(self.membership.as_ref().map(|member| &member.uplink))
    }

    pub fn adapters(&self) -> AdapterConfig {
        let (outputs, spare) = (self.ports.len(), control::MAX_PORTS - self.ports.len());
        let guests =
            self.membership.as_ref().map_or(0, |member| member.remote_ports().clamp(1, spare));
        AdapterConfig {
            ports: outputs + guests,
            outputs,
            queue_frames: self.queue_frames.0,
            egress_cells: self.arbiter.egress_cells(),
            speculation: self.arbiter.speculation,
            stall_timeout: self.stall_timeout.0,
            flood_patience: self.flood_patience.0,
        }
    }
}
