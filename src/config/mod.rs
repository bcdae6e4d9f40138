//! The switch's settings: what a file may say, the defaults, and the limits.

mod arbiter;
mod bond;
mod bridge;
mod change;
mod device;
mod fabric;
mod file;
pub mod jobs;
pub mod key;
mod messages;
mod mirror;
mod network;
mod node;
mod overlay;
mod port;
pub mod terms;
pub mod topology;
mod values;
mod vlan;

use std::path::{Path, PathBuf};
use std::time::Duration;

use dataplane::carrier::seal::Key;
use dataplane::crossbar::{AdapterConfig, BURST};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

pub use self::arbiter::{
    AgeLimit, Algorithm, ArbiterCore, ArbiterSettings, Iterations, StageAlgorithm, StageFilter,
    Stages,
};
pub use self::bond::BondSettings;
use self::bridge::BridgeSettings;
pub use self::change::no_such_port;
pub use self::device::{Device, DeviceString, tap_and_namespace};
use self::fabric::FabricSettings;
pub use self::fabric::Membership;
pub use self::file::{parse as parse_file, parse_table};
pub use self::messages::MessageSettings;
pub use self::mirror::{Direction, MirrorSettings};
pub use self::network::{
    Arbitration, Buffer, Credits, LinkFlowControl, NetworkMembership, live_obstacle,
};
use self::network::{LinkSettings, NetworkSettings};
use self::node::NodeSettings;
pub use self::overlay::{Keys, Overlay, Overlays};
use self::port::Name;
pub use self::port::{DEFAULT_MTU, MAX_MTU, PortSettings, WhenSlow};
pub use self::values::{BitRate, Bounded, Cpu, MetricsAddress, Period, SocketPath};
use crate::error::{Result, usage};

const MAX_MEBIBYTES: usize = 1;

/// A whole file.
#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub metrics: MetricsAddress,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub socket: Option<SocketPath>,
    #[default(Idle::Sleep)]
    pub idle: Idle,
    #[default(Bounded(2))]
    spare_ports: Bounded<0, 31>,
    #[default(Period(Duration::from_millis(500)))]
    pub stall_timeout: Period<1>,
    #[default(Period(Duration::from_millis(100)))]
    pub flood_patience: Period<1>,
    #[default(Bounded(1024))]
    pub queue_frames: Bounded<{ 2 * BURST }, 65_536>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Cpu>,
    pub arbiter: ArbiterSettings,
    pub bridge: BridgeSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<MessageSettings>,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricSettings>,
    #[serde(rename = "node", skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<NetworkSettings>,
    #[serde(rename = "link", skip_serializing_if = "Vec::is_empty")]
    links: Vec<LinkSettings>,
    #[serde(rename = "port")]
    pub ports: Vec<PortSettings>,
    #[serde(rename = "bond", skip_serializing_if = "Vec::is_empty")]
    bonds: Vec<BondSettings>,
    #[serde(rename = "mirror", skip_serializing_if = "Vec::is_empty")]
    mirrors: Vec<MirrorSettings>,
    /// The name of the node, once one has been chosen.
    #[serde(skip)]
    node: Option<Name>,
    /// Once a node has been chosen. The ports are then that node's.
    #[serde(skip)]
    pub membership: Option<Membership>,
    /// Those of the file, once a node has been chosen.
    #[serde(skip)]
    other_nodes_ports: Vec<PortSettings>,
    /// Once a switch of a network has been settled.
    #[serde(skip)]
    pub network_membership: Option<NetworkMembership>,
    /// Of the file, from which other files are named.
    #[serde(skip)]
    directory: Option<PathBuf>,
}

/// What a polling thread does when the switch has no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Idle {
    Sleep,
    Poll,
}

impl Config {
    /// Reads a file, checking each value by itself. Call [`settle`](Self::settle) next.
    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self { directory: path.parent().map(Into::into), ..file::parse(path, MAX_MEBIBYTES)? })
    }

    /// Reads a file, and settles it as it stands.
    pub fn load_settled(path: &Path) -> Result<Self> {
        let mut config = Self::load(path)?;
        config.settle().map_err(|error| error.about(path.display())).map(|()| config)
    }

    /// Gives each port its name and MTU, and checks the values against each other.
    pub fn settle(&mut self) -> Result<()> {
        port::name(&mut self.ports);
        self.check_protocols()?;
        let (workers, most) = (self.workers.len(), dpdk::MAX_PORTS);
        if workers > most {
            Err(usage!("{workers} workers are too many; the limit is {most}"))
        } else if self.is_fabric() && self.is_network() {
            Err(usage!(
                "a switch is a node of a [fabric] or is in a [network], not both. Remove one"
            ))
        } else if self.is_network() {
            self.settle_network()
        } else if self.is_fabric() {
            self.settle_fabric()
        } else {
            self.settle_host()
        }
    }

    /// Settles it, chooses `node` if it describes a fabric, and reads its key if it has one.
    pub fn for_host(mut self, node: Option<&str>) -> Result<Self> {
        self.settle()?;
        let mut host = match node {
            Some(name) => self.for_node(name)?,
            None if self.is_fabric() => {
                return Err(usage!(
                    "the file describes a fabric. Say which node this is, with --node"
                ));
            }
            None => self,
        };
        let directory = host.directory.clone().unwrap_or_default();
        let key = host.key_file().map(|path| key::read(&directory.join(path))).transpose()?;
        host.membership.iter_mut().for_each(|member| member.fabric.key.clone_from(&key));
        host.network_membership.iter_mut().for_each(|member| member.key.clone_from(&key));
        Ok(host)
    }

    fn key_file(&self) -> Option<&Path> {
        let of_network = || self.network.as_ref()?.key_file.as_deref();
        self.fabric.as_ref().and_then(|fabric| fabric.key_file.as_deref()).or_else(of_network)
    }

    /// That of its fabric or its network, once it has been read.
    pub fn key(&self) -> Option<&Key> {
        let of_network = || self.network_membership.as_ref()?.key.as_ref();
        self.membership.as_ref().and_then(|member| member.fabric.key.as_ref()).or_else(of_network)
    }

    /// A file that gives these settings, wherever it is kept.
    pub fn as_written(&self) -> Self {
        let mut file = self.clone();
        file.ports = self.ports.iter().map(PortSettings::as_written).collect();
        file.ports
            .iter_mut()
            .zip(&self.ports)
            .for_each(|(written, port)| written.node.clone_from(&port.node));
        file.ports.retain(|port| !port.is_on_demand());
        file.ports.extend(self.other_nodes_ports.iter().cloned());
        let directory = std::path::absolute(self.directory.clone().unwrap_or_default().join("."))
            .unwrap_or_default();
        let keys = file
            .fabric
            .iter_mut()
            .map(|it| &mut it.key_file)
            .chain(file.network.iter_mut().map(|it| &mut it.key_file));
        keys.flatten().for_each(|path| *path = directory.join(&path));
        file.network.iter_mut().for_each(|network| network.name_files_from(&directory));
        file
    }

    /// The defaults, with these ports and no place for more.
    pub fn with_only(ports: Vec<PortSettings>) -> Self {
        Self { ports, spare_ports: Bounded(0), ..Self::default() }
    }

    fn settle_host(&mut self) -> Result<()> {
        let is_alone = self.is_alone();
        port::settle_host(&mut self.ports, is_alone)?;
        self.check_messages()?;
        let Self { bonds, mirrors, node, ports, .. } = self;
        bond::settle(&bonds.iter().filter(|bond| bond.node == *node).collect::<Vec<_>>(), ports)?;
        mirror::settle(
            &mirrors.iter().filter(|mirror| mirror.node == *node).collect::<Vec<_>>(),
            ports,
        )?;
        vlan::check_static_addresses(&self.ports)?;
        for port in &self.ports {
            let least = port.cable(None, self.bridge.high()).min_queue_frames();
            if port.speed.is_some() && port.has_pauses() && least > self.queue_frames.0 {
                return Err(usage!(
                    "{port}: at this `speed` and `cable_metres`, its sender could not be paused in time. Make `queue_frames` at least {least}"
                ));
            }
        }
        Ok(())
    }

    /// This switch's own.
    pub fn bonds(&self) -> impl Iterator<Item = &BondSettings> {
        self.bonds.iter().filter(|bond| bond.node == self.node)
    }

    /// This switch's own.
    pub fn mirrors(&self) -> impl Iterator<Item = &MirrorSettings> {
        self.mirrors.iter().filter(|mirror| mirror.node == self.node)
    }

    /// Whether it has bonds, a spanning tree, LLDP or snooping.
    pub fn has_protocols(&self) -> bool {
        self.bridge.has_spanning_tree()
            || self.bridge.lldp
            || self.bridge.multicast_snooping
            || self.bonds().next().is_some()
    }

    /// Whether it is in no fabric and no network.
    pub fn is_alone(&self) -> bool {
        !self.is_fabric() && !self.is_network()
    }

    /// Whether `port` has its buffers in the pool that is made at start. DPDK's drivers need that. The
    /// others are a little quicker with it, but a pool for very many ports would be too large.
    pub fn shares_pool(&self, port: &PortSettings) -> bool {
        // An endpoint reads into buffers of its own, but in a network it is sent those of the links.
        let is_apart = port.device.is_endpoint() && !self.is_network();
        !is_apart && (port.device.is_ethdev() || self.ports.len() <= dpdk::MAX_PORTS)
    }

    /// How many of DPDK's devices that pool has buffers for, besides those that are there at start.
    pub fn spare_ports(&self) -> usize {
        let sharing = self.ports.iter().filter(|port| self.shares_pool(port)).count();
        if self.is_network() {
            0
        } else {
            self.spare_ports.0.min(dpdk::MAX_PORTS.saturating_sub(sharing))
        }
    }

    pub fn is_fabric(&self) -> bool {
        let names_a_node = self.ports.iter().any(|port| port.node.is_some());
        self.fabric.is_some() || !self.nodes.is_empty() || names_a_node
    }

    /// The ports, and then the uplinks or the links.
    pub fn devices(&self) -> impl Iterator<Item = &PortSettings> {
        let uplinks = self.membership.iter().flat_map(|member| &member.uplinks);
        let links = self.network_membership.iter().flat_map(|member| &member.links);
        self.ports.iter().chain(uplinks).chain(links)
    }

    /// How many ports the other switches have, as far as the file says.
    pub fn remote_ports(&self) -> usize {
        let in_fabric =
            self.membership.iter().flat_map(|member| &member.fabric.nodes).map(|node| node.ports);
        let in_network = self.network_membership.iter().map(|member| member.topology.endpoints());
        in_fabric.chain(in_network).sum::<usize>().saturating_sub(self.ports.len())
    }

    pub fn adapters(&self) -> AdapterConfig {
        let queues = self.ports.iter().map(PortSettings::queues).sum::<usize>();
        let spare = self.spare_ports().min(if self.is_alone() {
            usize::MAX
        } else {
            (control::MAX_RADIX - 1).saturating_sub(queues)
        });
        // A crossbar needs a place, even while no port has it.
        let (outputs, inputs) = ((self.ports.len() + spare).max(1), (queues + spare).max(1));
        let remote_inputs = if self.is_alone() {
            0
        } else {
            self.remote_ports().clamp(1, control::MAX_RADIX - inputs)
        };
        AdapterConfig {
            ports: inputs + remote_inputs,
            outputs,
            remote_inputs,
            queue_frames: self.queue_frames.0,
            lossy_frames: self.queue_frames.0,
            slot_cells: self.arbiter.slot_cells(),
            egress_cells: self.arbiter.egress_cells(),
            speculation: self.arbiter.speculation,
            stall_timeout: self.stall_timeout.0,
            flood_patience: self.flood_patience.0,
        }
    }
}
