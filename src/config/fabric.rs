//! The `[fabric]` table, and a node's place in the fabric that it describes.

use std::path::PathBuf;
use std::time::Duration;

use control::{Cells, MAX_RADIX, PortId, PortSet64};
use dataplane::bridge::{Location, Station};
use dataplane::carrier::segment::wire::{self, NodeKey};
use dataplane::carrier::segment::{
    FabricConfig, Member, NodeId, Retransmission, Underlay, endpoint, home,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::node::NodeSettings;
use super::port::{MAX_MTU, Name};
use super::values::{BitRate, Bounded, Period};
use super::vlan::{VlanNumber, check_static_addresses};
use super::{Config, PortSettings};
use crate::error::{Result, nearest, usage};

/// In one file.
const MAX_FABRIC_PORTS: usize = 256;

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key_file: Option<PathBuf>,
}

/// One node's place in a fabric.
#[derive(Clone, Debug)]
pub struct Membership {
    pub fabric: FabricConfig,
    pub uplinks: Vec<PortSettings>,
    /// The static addresses of other nodes' ports. If a port has another number than its place in the
    /// file suggests, its own node passes their frames on.
    pub stations: Vec<Station>,
    /// The lines of its terms but for those of its own ports, which can change without the file.
    other_terms: Vec<String>,
}

impl Membership {
    /// Gives each node the place that it has in `running`, and a new node one that was free there.
    pub fn keep_places_of(&mut self, running: &Self) {
        let old = |name: &str| {
            running.fabric.nodes.iter().find(|node| node.name == name).map(|node| node.place)
        };
        let kept: PortSet64 = self.fabric.nodes.iter().filter_map(|node| old(&node.name)).collect();
        let mut free = (PortSet64::ALL - kept)
            .into_iter()
            .sorted_by_key(|&place| running.fabric.member(place).is_some());
        let mut moves = [NodeId::default(); MAX_RADIX];
        for node in &mut self.fabric.nodes {
            let place = old(&node.name).or_else(|| free.next()).expect("each node has a place");
            moves[std::mem::replace(&mut node.place, place).index()] = place;
        }
        self.fabric.me = moves[self.fabric.me.index()];
        for Station { location, .. } in &mut self.stations {
            if let Location::Endpoint(far) = location {
                *far = endpoint(moves[home(*far).0.index()], home(*far).1);
            }
        }
    }
}

impl Config {
    pub(super) fn find_node(&self, name: &str) -> Result<NodeId> {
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
        let (nodes, most) = (self.nodes.len(), MAX_RADIX);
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
        self.check_nodes()?;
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
        let fabric =
            self.fabric_config(self.fabric.as_ref().expect("it was inserted"), NodeId::default())?;
        if fabric.dead_after < fabric.min_dead_after() {
            return Err(usage!(
                "`dead_after` is too short for this `link_rate`, `slot_cells` and number of nodes. Make it at least \"{}ms\"",
                fabric.min_dead_after().as_millis() + 1
            ));
        }
        self.all_nodes().map(drop)
    }

    fn check_nodes(&self) -> Result<()> {
        self.nodes.iter().try_for_each(NodeSettings::check)?;
        let addresses = || self.nodes.iter().flat_map(NodeSettings::addresses);
        let without = self.nodes.iter().find(|node| node.addresses().next().is_none());
        if let Some(node) = without.filter(|_| addresses().next().is_some()) {
            Err(usage!(
                "node {}: the other nodes have an `address`, so it needs one too",
                node.name
            ))
        } else if !addresses().map(|address| address.is_ipv4()).all_equal() {
            Err(usage!("the nodes' addresses must be all IPv4 or all IPv6"))
        } else if let Some(address) = addresses().duplicates().next() {
            Err(usage!("the `address` {address} is given twice. Give each uplink its own"))
        } else if let Some(node) =
            self.nodes.iter().duplicates_by(|node| NodeKey::of(&node.name.0)).next()
        {
            Err(usage!(
                "node {}: its name has the same checksum as another node's. Change it",
                node.name
            ))
        } else {
            Ok(())
        }
    }

    pub fn all_nodes(&self) -> Result<Vec<Self>> {
        self.nodes.iter().map(|node| self.for_node(&node.name.0)).collect()
    }

    /// The switch that one node of a settled file runs.
    pub fn for_node(&self, name: &str) -> Result<Self> {
        let me = self.find_node(name)?;
        let settings = self.fabric.as_ref().expect("a settled file with nodes has a fabric");
        let node = &self.nodes[me.index()];
        let mut host = Self {
            ports: self.ports_of(node).cloned().collect(),
            node: Some(node.name.clone()),
            ..self.clone()
        };
        let others = self.nodes.iter().enumerate().filter(|(index, _)| *index != me.index());
        let stations = others.flat_map(|(place, other)| {
            self.ports_of(other).enumerate().flat_map(move |(number, port)| {
                port.static_stations(Location::Endpoint(endpoint(
                    NodeId::new(place),
                    PortId::new(number),
                )))
            })
        });
        let other_ports = self.ports.iter().filter(|port| port.node.as_ref() != Some(&node.name));
        let other_terms = settings
            .terms()
            .chain(self.nodes.iter().map(ToString::to_string))
            .chain(other_ports.clone().map(port_terms));
        host.other_nodes_ports = other_ports.cloned().collect();
        host.membership = Some(Membership {
            fabric: self.fabric_config(settings, me)?,
            uplinks: node.uplinks(settings.mtu.0).collect(),
            stations: stations.collect(),
            other_terms: other_terms
                .chain([
                    format!("slot_cells = {}", self.arbiter.slot_cells),
                    format!(
                        "spanning_tree = {}",
                        if self.bridge.has_spanning_tree() { "rstp" } else { "off" }
                    ),
                    format!("multicast_snooping = {}", self.bridge.multicast_snooping),
                ])
                .collect(),
        });
        host.settle_own_ports().map_err(|error| error.about(format!("node {name}")))?;
        Ok(host)
    }

    /// Checks one host's ports against each other and against its uplinks, if it has any.
    pub(super) fn settle_own_ports(&mut self) -> Result<()> {
        let Some(mut member) = self.membership.take() else { return self.settle_host() };
        let (ports, name) = (self.ports.len(), Name(member.fabric.own().name.clone()));
        if let Some(port) =
            self.ports.iter().find(|port| port.node.as_ref().is_some_and(|node| *node != name))
        {
            return Err(usage!("{port}: this switch is node {name}. Add the port on its own node"));
        }
        self.ports.iter_mut().for_each(|port| port.node = Some(name.clone()));
        self.ports.append(&mut member.uplinks);
        self.settle_host()?;
        member.uplinks = self.ports.split_off(ports);
        member.fabric.terms = member
            .other_terms
            .iter()
            .cloned()
            .chain(self.ports.iter().filter(|port| !port.is_on_demand()).map(port_terms))
            .sorted()
            .join("\n");
        self.membership = Some(member);
        Ok(())
    }

    fn ports_of(&self, node: &NodeSettings) -> impl Iterator<Item = &PortSettings> {
        self.ports.iter().filter(|port| port.node.as_ref() == Some(&node.name))
    }

    /// It has no terms and no key yet.
    fn fabric_config(&self, settings: &FabricSettings, me: NodeId) -> Result<FabricConfig> {
        let member = |(place, node): (usize, &NodeSettings)| Member {
            place: NodeId::new(place),
            name: node.name.0.clone(),
            ports: self.ports_of(node).count(),
            uplinks: node.uplink_count(),
            addresses: node.addresses().collect(),
        };
        let mut nodes = self.nodes.iter().enumerate().map(member).collect_vec();
        nodes.rotate_left(
            self.find_node(settings.arbiter.as_ref().map_or("", |name| &name.0))?.index(),
        );
        Ok(FabricConfig {
            name: settings.name.0.clone(),
            terms: String::new(),
            nodes,
            me,
            arbiter: self.arbiter.for_ports(MAX_RADIX),
            underlay: self.nodes[me.index()].underlay(settings.ethernet()),
            key: None,
            mtu: settings.mtu.0,
            bits_per_second: settings.link_rate.0,
            retransmission: settings.retransmission,
            window: Cells(settings.window.0 as u32),
            speculation: self.arbiter.speculation,
            time_to_wait: settings.time_to_wait.0,
            dead_after: settings.dead_after.0,
        })
    }
}

fn port_terms(port: &PortSettings) -> String {
    format!("port {} on {}", port.name(), port.node.iter().join(""))
}

impl FabricSettings {
    fn ethernet(&self) -> Underlay {
        Underlay::Ethernet {
            control_vlan: self.control_vlan.0 as u16,
            data_vlan: self.data_vlan.0 as u16,
        }
    }

    /// The settings that should be the same on all nodes.
    fn terms(&self) -> impl Iterator<Item = String> {
        let terms = [
            ("arbiter", self.arbiter.iter().join("")),
            ("link_rate", self.link_rate.to_string()),
            ("mtu", self.mtu.to_string()),
            ("retransmission", serde_json::json!(self.retransmission).to_string()),
            ("window", self.window.to_string()),
            ("dead_after", format!("{}ms", self.dead_after.0.as_millis())),
        ];
        terms.into_iter().map(|(key, value)| format!("{key} = {value}"))
    }
}
