//! The `[fabric]` and `[[node]]` tables.

use std::time::Duration;

use control::Cells;
use dataplane::bridge::{Location, Station};
use dataplane::carrier::segment::{FabricConfig, NodeId, Retransmission, wire};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::port::{MAX_MTU, Name};
use super::values::{BitRate, Bounded, Period};
use super::vlan::{VlanNumber, check_static_addresses};
use super::{Config, Device, PortSettings};
use crate::error::{Result, nearest, usage};

/// In the whole fabric. Each takes a window of memory at every other node.
const MAX_FABRIC_PORTS: usize = 256;
/// A longer list is given in the terms by its digest.
const MAX_LISTED_BYTES: usize = 250;

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [fabric] table")]
pub struct FabricSettings {
    #[default(Name("osmosis".into()))]
    name: Name,
    arbiter: Option<Name>,
    #[default(Bounded(4094))]
    control_vlan: VlanNumber,
    #[default(Bounded(4093))]
    data_vlan: VlanNumber,
    #[default(BitRate(10_000_000_000))]
    link_rate: BitRate,
    #[default(Bounded(1500))]
    mtu: Bounded<{ wire::MIN_MTU }, MAX_MTU>,
    #[default(Retransmission::Selective)]
    retransmission: Retransmission,
    #[default(Bounded(2048))]
    window: Bounded<256, 32_768>,
    #[default(Period(Duration::from_micros(100)))]
    time_to_wait: Period<0>,
    #[default(Period(Duration::from_millis(400)))]
    dead_after: Period<10>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[node]] table")]
pub struct NodeSettings {
    pub name: Name,
    uplink: Device,
}

/// One node's place in a fabric.
#[derive(Clone, Debug)]
pub struct Membership {
    pub fabric: FabricConfig,
    pub me: NodeId,
    pub uplink: PortSettings,
    /// The static addresses of other nodes' ports.
    pub stations: Vec<Station>,
}

impl Membership {
    pub fn remote_ports(&self) -> usize {
        let all: usize = self.fabric.nodes.iter().map(|(_, ports)| ports).sum();
        all - self.fabric.nodes[self.me.index()].1
    }
}

impl Config {
    fn find_node(&self, name: &str) -> Result<NodeId> {
        let names = || self.nodes.iter().map(|node| &*node.name.0);
        names().position(|other| other == name).map(NodeId::new).ok_or_else(|| {
            match nearest(name, names()) {
                _ if self.nodes.is_empty() => {
                    usage!("there is no node `{name}`: the file has no [[node]] table")
                }
                Some(other) => usage!("there is no node `{name}`. Did you mean `{other}`?"),
                None => usage!("there is no node `{name}`. The nodes are {}", names().join(", ")),
            }
        })
    }

    /// Checks what concerns the fabric as a whole.
    pub(super) fn settle_fabric(&mut self) -> Result<()> {
        let (nodes, most) = (self.nodes.len(), control::MAX_RADIX);
        if !(2..=most).contains(&nodes) {
            return Err(usage!(
                "a fabric has from 2 to {most} [[node]] tables, and this has {nodes}"
            ));
        }
        let queues: usize = self.ports.iter().map(PortSettings::queues).sum();
        if queues > MAX_FABRIC_PORTS {
            return Err(usage!(
                "{queues} ports and further queues are too many for a fabric; the limit is {MAX_FABRIC_PORTS}"
            ));
        }
        check_static_addresses(&self.ports)?;
        if let Some(name) = self.nodes.iter().map(|node| &node.name.0).duplicates().next() {
            return Err(usage!("two nodes are named `{name}`. Give each its own name"));
        }
        let fabric = self.fabric.get_or_insert_default();
        let vlan = fabric.data_vlan;
        if vlan == fabric.control_vlan {
            return Err(usage!(
                "`control_vlan` and `data_vlan` are both {vlan}. Give each its own"
            ));
        }
        let arbiter = fabric.arbiter.get_or_insert_with(|| self.nodes[0].name.clone()).clone();
        self.find_node(&arbiter.0).map_err(|error| error.about("`arbiter`"))?;
        for port in &self.ports {
            let missing = || usage!("{port}: in a fabric, it needs a `node`");
            let node = port.node.as_ref().ok_or_else(missing)?;
            self.find_node(&node.0).map_err(|error| error.about(port))?;
        }
        let fabric = self.fabric_config(self.fabric.as_ref().expect("it was inserted"))?;
        if fabric.dead_after < fabric.min_dead_after() {
            return Err(usage!(
                "`dead_after` is too short for this `link_rate`, `slot_cells` and number of nodes. Make it at least \"{}ms\"",
                fabric.min_dead_after().as_millis() + 1
            ));
        }
        self.all_nodes().map(drop)
    }

    pub fn all_nodes(&self) -> Result<Vec<Self>> {
        self.nodes.iter().map(|node| self.for_node(&node.name.0)).collect()
    }

    /// The switch that one node of a settled file runs.
    pub fn for_node(&self, name: &str) -> Result<Self> {
        let me = self.find_node(name)?;
        let settings = self.fabric.as_ref().expect("a settled file with nodes has a fabric");
        let node = &self.nodes[me.index()];
        let uplink = PortSettings::inner("uplink".into(), node.uplink.clone(), settings.mtu.0);
        let mut host =
            Self { ports: self.ports_of(node).cloned().chain([uplink]).collect(), ..self.clone() };
        host.settle_host().map_err(|error| error.about(format!("node {name}")))?;
        let uplink = host.ports.pop().expect("it was put last");
        let others = self.nodes.iter().enumerate().filter(|(index, _)| *index != me.index());
        let stations = others.flat_map(|(index, other)| {
            let location = Location::Node(NodeId::new(index));
            self.ports_of(other).flat_map(move |port| port.static_stations(location))
        });
        let (fabric, stations) = (self.fabric_config(settings)?, stations.collect());
        host.membership = Some(Membership { fabric, me, uplink, stations });
        Ok(host)
    }

    fn ports_of(&self, node: &NodeSettings) -> impl Iterator<Item = &PortSettings> {
        self.ports.iter().filter(|port| port.node.as_ref() == Some(&node.name))
    }

    fn fabric_config(&self, settings: &FabricSettings) -> Result<FabricConfig> {
        let node = |node: &NodeSettings| {
            (node.name.0.clone(), self.ports_of(node).map(PortSettings::queues).sum())
        };
        Ok(FabricConfig {
            name: settings.name.0.clone(),
            terms: self.terms(settings),
            nodes: self.nodes.iter().map(node).collect(),
            first_arbiter: self.find_node(settings.arbiter.as_ref().map_or("", |name| &name.0))?,
            arbiter: self.arbiter.for_ports(self.nodes.len()),
            control_vlan: settings.control_vlan.0 as u16,
            data_vlan: settings.data_vlan.0 as u16,
            mtu: settings.mtu.0,
            bits_per_second: settings.link_rate.0,
            retransmission: settings.retransmission,
            window: Cells(settings.window.0 as u32),
            speculation: self.arbiter.speculation,
            time_to_wait: settings.time_to_wait.0,
            dead_after: settings.dead_after.0,
        })
    }

    /// What all nodes must agree on. Its digest is on the wire, so its form never changes.
    fn terms(&self, settings: &FabricSettings) -> String {
        let bounded = |text: String| match text.len() {
            ..=MAX_LISTED_BYTES => text,
            _ => format!("(too long to show; digest {:08x})", crc32fast::hash(text.as_bytes())),
        };
        let ports = |node| {
            self.ports_of(node).map(move |port| match port.queues() {
                1 => format!("{} on {}", port.name(), node.name),
                queues => format!("{} on {} with {queues} queues", port.name(), node.name),
            })
        };
        let terms = [
            ("nodes", bounded(self.nodes.iter().map(|node| &node.name).join(", "))),
            ("ports", bounded(self.nodes.iter().flat_map(ports).join(", "))),
            ("arbiter", bounded(settings.arbiter.iter().join(""))),
            ("control_vlan", settings.control_vlan.to_string()),
            ("data_vlan", settings.data_vlan.to_string()),
            ("link_rate", settings.link_rate.to_string()),
            ("mtu", settings.mtu.to_string()),
            ("retransmission", serde_json::json!(settings.retransmission).to_string()),
            ("window", settings.window.to_string()),
            ("dead_after", format!("{}ms", settings.dead_after.0.as_millis())),
            ("slot_cells", self.arbiter.slot_cells.to_string()),
        ];
        terms.iter().map(|(key, value)| format!("{key} = {value}")).join("\n")
    }
}
