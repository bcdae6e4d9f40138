//! A `[[port]]` table.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use dataplane::bridge::{Location, PortRules, Station, Tagging};
use dataplane::crossbar::WhenFull;
use dataplane::crossbar::flow_control::{Cable, FlowControl};
use dataplane::frame::ethernet::{self, HEADER, MAX_FRAME, Priorities, Vlan};
use dataplane::protocols::rstp;
use derive_more::Display;
use itertools::Itertools;
use linux::Interface;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::bridge::{PathCost, PortPriority};
use super::values::{BitRate, Bounded, as_text};
use super::vlan::{StaticAddress, VlanNumber, VlanRange, vlan};
use super::{Device, Keys, no_such_port};
use crate::error::{Result, usage};

pub(super) const MIN_MTU: usize = 68;
pub const DEFAULT_MTU: usize = 1500;
pub const MAX_MTU: usize = MAX_FRAME - HEADER;
const MAX_NAME_CHARS: usize = 64;
const DEFAULT_DESCRIPTORS: usize = 1024;
const DEFAULT_METRES: usize = 100;
/// For a link that does not say.
const DEFAULT_SPEED: BitRate = BitRate(10_000_000_000);
/// A port's path cost is this over its speed, as IEEE 802.1D recommends.
const COST_OF_ONE_BIT_PER_SECOND: u64 = 20_000_000_000_000;
const MAX_QUEUES: usize = 16;
const MAX_PORTS: usize = 256;
/// Beyond the first of each port. With the ports, they leave the crossbar an input for remote ports.
const MAX_FURTHER_QUEUES: usize = 31;

/// What a reader that falls behind may do to those who send to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenSlow {
    #[default]
    Hold,
    Drop,
}

/// A port is displayed as messages refer to it.
#[derive(Clone, Debug, SmartDefault, Display, PartialEq, Eq, Deserialize, Serialize)]
#[display("port {} ({})", self.name(), device.name())]
#[serde(deny_unknown_fields, expecting = "a [[port]] table")]
pub struct PortSettings {
    pub(super) name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<Name>,
    #[default(Device::Interface(String::new()))]
    pub device: Device,
    #[serde(default)]
    pub when_full: WhenFull,
    #[serde(default)]
    when_slow: WhenSlow,
    mtu: Option<Bounded<MIN_MTU, MAX_MTU>>,
    /// Whether `mtu` is that of its Linux interface, and was not asked for.
    #[serde(skip)]
    follows_mtu: bool,
    /// Whether `flow_control` follows from the other keys, and was not asked for.
    #[serde(skip)]
    has_usual_flow_control: bool,
    /// Whether it is an uplink or a link.
    #[serde(skip)]
    is_inner: bool,
    /// Whether the switch has made it for a process.
    #[serde(skip)]
    is_on_demand: bool,
    /// If it is a member of a bond, the port that the bond is to the bridge.
    #[serde(skip)]
    pub(super) bond: Option<Arc<PortSettings>>,
    /// Whether a mirror sends it copies.
    #[serde(skip)]
    pub(super) is_analyser: bool,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vlan: Option<VlanNumber>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trunk: Option<Vec<VlanRange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) native: Option<VlanNumber>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) path_cost: Option<PathCost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) port_priority: Option<PortPriority>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) edge: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) bpdu_guard: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) multicast_router: Option<bool>,

    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    static_addresses: Vec<StaticAddress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    storm_limit: Option<Bounded<1, 100_000_000>>,
    flow_control: Option<FlowControl>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<BitRate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cable_metres: Option<Bounded<0, 100_000>>,
    queues: Option<Bounded<1, MAX_QUEUES>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    descriptors: Option<Bounded<32, 32_768>>,
}

impl PortSettings {
    /// These say which port it is.
    pub const FIXED_KEYS: [&str; 3] = ["name", "node", "device"];

    pub fn with_sizes(
        self,
        mtu: Bounded<MIN_MTU, MAX_MTU>,
        queues: Bounded<1, MAX_QUEUES>,
    ) -> Self {
        Self { mtu: Some(mtu), queues: Some(queues), ..self }
    }

    pub fn new(device: Device) -> Self {
        Self { device, ..Self::default() }
    }

    /// Any NIC, for working out what one needs.
    pub fn nic() -> Self {
        Self::new("0:0.0".parse().expect("this is a PCI address"))
    }

    /// Reads the keys of one `[[port]]` table.
    pub fn parse(table: &str) -> Result<Self> {
        super::file::parse_table(table)
    }

    /// The same for a table that has been read already.
    pub fn from_table(table: &toml::Table) -> Result<Self> {
        Self::parse(&table.to_string())
    }

    /// Without its node, and without the values that it has only because of its device or its other keys.
    pub(super) fn as_written(&self) -> Self {
        let (mtu, flow_control) = (
            self.mtu.filter(|_| !self.follows_mtu),
            self.flow_control.filter(|_| !self.has_usual_flow_control),
        );
        Self {
            mtu,
            flow_control,
            node: None,
            follows_mtu: false,
            has_usual_flow_control: false,
            bond: None,
            is_analyser: false,
            ..self.clone()
        }
    }

    pub(super) fn with_keys(&self, Keys { set, unset }: &Keys) -> Result<Self> {
        if self.is_on_demand {
            return Err(usage!("it was made for a process, and has no keys to set"));
        } else if let Some(key) =
            set.keys().chain(unset).find(|key| Self::FIXED_KEYS.contains(&key.as_str()))
        {
            return Err(usage!("its `{key}` cannot be set. Remove the port, and add another"));
        }
        for key in unset {
            let error = Self::from_table(&toml::Table::from_iter([(key.clone(), "".into())])).err();
            error.filter(|error| error.to_string().contains("unknown key")).map_or(Ok(()), Err)?;
        }
        let mut table = toml::Table::try_from(self.as_written()).expect("it was read from TOML");
        table.retain(|key, _| !unset.contains(key));
        table.extend(set.clone());
        Self::from_table(&table)
    }

    pub(super) fn name_if_nameless(&mut self, name: String) {
        self.name.get_or_insert(Name(name));
    }

    /// An uplink or a link, which its own protocol keeps from overflowing.
    pub(super) fn inner(name: String, device: Device, mtu: usize) -> Self {
        let (name, flow_control) = (Some(Name(name)), Some(FlowControl::Off));
        let port = Self { name, is_inner: true, flow_control, ..Self::new(device) };
        port.with_sizes(Bounded(mtu), Bounded(1))
    }

    pub(super) fn on_demand(name: String, device: Device) -> Self {
        Self { name: Some(Name(name)), is_on_demand: true, ..Self::new(device) }
    }

    pub fn is_on_demand(&self) -> bool {
        self.is_on_demand
    }

    /// An endpoint takes the longest frames that can reach its peers.
    pub(super) fn limit_endpoint(&mut self, mtu: usize) -> Result<()> {
        if self.device.is_endpoint() && mtu < messages::MIN_MTU {
            return Err(usage!(
                "{self}: it needs an `mtu` of at least {} in [network]",
                messages::MIN_MTU
            ));
        } else if self.device.is_endpoint() && self.mtu.is_none() {
            (self.mtu, self.follows_mtu) = (Some(Bounded(mtu.min(messages::MAX_MTU))), true);
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("", |name| &name.0)
    }

    pub fn mtu(&self) -> usize {
        self.mtu.map_or(DEFAULT_MTU, |mtu| mtu.0)
    }

    /// `None` if it follows its Linux interface.
    pub fn requested_mtu(&self) -> Option<usize> {
        Some(self.mtu()).filter(|_| !self.follows_mtu)
    }

    /// As it is while its interface has `mtu`, if it follows that.
    pub fn following(&self, mtu: usize) -> Self {
        let mtu =
            if self.follows_mtu { Some(Bounded(mtu.clamp(MIN_MTU, MAX_MTU))) } else { self.mtu };
        Self { mtu, ..self.clone() }
    }

    pub fn is_inner(&self) -> bool {
        self.is_inner
    }

    pub fn max_frame(&self) -> usize {
        ethernet::max_frame(self.mtu())
    }

    /// Receive queues.
    pub fn queues(&self) -> usize {
        let own = || self.device.own_queues().unwrap_or(1).clamp(1, MAX_QUEUES);
        self.queues.map_or_else(own, |queues| queues.0)
    }

    /// In each of the device's rings.
    pub fn descriptors(&self) -> usize {
        self.descriptors.map_or(DEFAULT_DESCRIPTORS, |descriptors| descriptors.0)
    }

    /// A NIC has no other way to hold its sender.
    pub fn flow_control(&self) -> FlowControl {
        let is_wanted = matches!(self.device, Device::Pci(_)) && self.when_full == WhenFull::Pause;
        self.flow_control.unwrap_or(if is_wanted { FlowControl::Pause } else { FlowControl::Off })
    }

    pub fn has_pauses(&self) -> bool {
        self.flow_control() != FlowControl::Off
    }

    /// `reported` is the speed that the link says it has.
    pub fn cable(&self, reported: Option<BitRate>, high: Priorities) -> Cable {
        Cable {
            flow_control: self.flow_control(),
            bits_per_second: self.speed.or(reported).unwrap_or(DEFAULT_SPEED).0,
            metres: self.cable_metres.map_or(DEFAULT_METRES, |metres| metres.0) as u64,
            max_frame: self.max_frame(),
            high,
        }
    }

    /// An analyser never holds what it watches.
    pub fn when_slow(&self) -> WhenSlow {
        if self.is_analyser { WhenSlow::Drop } else { self.when_slow }
    }

    /// Its bond if it has one, and else itself.
    pub fn logical(&self) -> &Self {
        self.bond.as_deref().unwrap_or(self)
    }

    pub fn is_bonded(&self) -> bool {
        self.bond.is_some()
    }

    /// Whether it leads to stations or to bridges, and so takes part in their protocols.
    pub fn is_bridged(&self) -> bool {
        !(self.is_inner || self.is_analyser || self.device.is_endpoint())
    }

    /// A key that it has, of those that say how it is bridged.
    pub(super) fn bridging_key(&self) -> Option<&'static str> {
        let keys = [
            ("vlan", self.vlan.is_some()),
            ("trunk", self.trunk.is_some()),
            ("path_cost", self.path_cost.is_some()),
            ("port_priority", self.port_priority.is_some()),
            ("edge", self.edge.is_some()),
            ("bpdu_guard", self.bpdu_guard.is_some()),
            ("multicast_router", self.multicast_router.is_some()),
            ("static_addresses", !self.static_addresses.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key))
    }

    /// What it is in the spanning tree, while it has this `speed`.
    pub fn in_tree(&self, speed: Option<BitRate>) -> rstp::PortSettings {
        let Self { path_cost, port_priority, edge, .. } = *self.logical();
        let usual =
            (COST_OF_ONE_BIT_PER_SECOND / speed.unwrap_or(DEFAULT_SPEED).0.max(100_000)).max(1);
        rstp::PortSettings {
            cost: path_cost.map_or(usual as u32, |cost| cost.0 as u32),
            priority: port_priority.map_or(128, |priority| priority.0 as u8),
            // A port that allows no bridge is an edge.
            is_edge: edge.or(self.has_bpdu_guard().then_some(true)),
            ..Default::default()
        }
    }

    pub fn has_bpdu_guard(&self) -> bool {
        self.logical().bpdu_guard == Some(true)
    }

    pub fn has_multicast_router(&self) -> bool {
        self.logical().multicast_router == Some(true)
    }

    pub fn tagging(&self) -> Tagging {
        if self.device.is_endpoint() {
            return Tagging::Access(Vlan::OF_ENDPOINTS);
        } else if self.is_analyser {
            return Tagging::Trunk(Vec::new(), None);
        } else if let Some(bond) = &self.bond {
            return bond.tagging();
        }

        let untrunked = self.vlan.map_or(Tagging::Transparent, |it| Tagging::Access(vlan(it)));
        let Some(ranges) = &self.trunk else { return untrunked };
        let tagged = ranges.iter().flat_map(VlanRange::vlans).unique();
        Tagging::Trunk(tagged.collect(), self.native.map(vlan))
    }

    /// Its VLANs in a few words.
    pub fn vlans(&self) -> String {
        let native = self.native.map_or(String::new(), |native| format!(" native {native}"));
        match (&self.trunk, self.vlan) {
            _ if self.device.is_endpoint() || self.is_analyser => "none".into(),
            _ if self.is_bonded() => self.logical().vlans(),
            (Some(ranges), _) => format!("trunk {}{native}", ranges.iter().join(",")),
            (None, Some(number)) => format!("access {number}"),
            (None, None) => "all".into(),
        }
    }

    pub fn rules(&self) -> PortRules {
        let storm_gap = self.storm_limit.map(|frames| Duration::from_secs(1) / frames.0 as u32);
        PortRules { max_frame: self.max_frame(), storm_gap, obeys_pauses: self.has_pauses() }
    }

    pub fn static_stations(&self, location: Location) -> impl Iterator<Item = Station> {
        self.static_addresses.iter().map(move |&StaticAddress(address, number)| Station {
            address,
            vlan: number.or(self.vlan).or(self.native).map(vlan).unwrap_or_default(),
            location,
        })
    }

    /// Whether a device that was started for `other` serves these settings as it is.
    pub fn starts_like(&self, other: &Self) -> bool {
        let start = |port: &Self| {
            let pausing = matches!(port.device, Device::Pci(_)).then(|| port.flow_control());
            (port.device.clone(), port.requested_mtu(), port.queues(), port.descriptors(), pausing)
        };
        start(self) == start(other)
    }

    /// The device as DPDK is to be told it.
    pub fn device_string(&self) -> String {
        self.device.completed(self.queues())
    }

    fn settle(&mut self) -> Result<()> {
        let bare = Self {
            name: self.name.clone(),
            is_on_demand: self.is_on_demand,
            queues: self.queues,
            ..Self::new(self.device.clone())
        };
        if self.device.is_endpoint() && self.as_written() != bare {
            return Err(usage!("an endpoint takes only `name`, `node` and `device`"));
        }
        self.limit_endpoint(MAX_MTU)?;

        if self.mtu.is_none() {
            self.follows_mtu = self.device.is_linux();
            let own = match &self.device {
                Device::Interface(name) | Device::Tap(name) => {
                    Interface::find(name).ok().map(|it| it.found.mtu)
                }
                _ => None,
            };
            self.mtu = Some(Bounded(own.unwrap_or(DEFAULT_MTU).clamp(MIN_MTU, MAX_MTU)));
        }
        self.has_usual_flow_control |= self.flow_control.is_none();
        (self.flow_control, self.queues) =
            (Some(self.flow_control()), Some(Bounded(self.queues())));
        if matches!(self.device, Device::Udp(..)) && !self.is_inner {
            return Err(usage!(
                "only a fabric's uplink can be a UDP socket. Give its [[node]] an `address`"
            ));
        }
        self.check_vlans()?;
        self.device.check(self.max_frame(), self.queues())
    }

    pub(super) fn check_vlans(&self) -> Result<()> {
        match (self.vlan, &self.trunk, self.native) {
            (Some(_), Some(_), _) => {
                Err(usage!("it has both `vlan` and `trunk`. A trunk's untagged VLAN is `native`"))
            }
            (_, None, Some(_)) => {
                Err(usage!("`native` is for a `trunk`. An access port has `vlan`"))
            }
            (_, Some(ranges), None) if ranges.is_empty() => {
                Err(usage!("its `trunk` is empty. List its VLANs"))
            }
            (_, ranges, _) => VlanRange::check_list("trunk", ranges.as_deref().unwrap_or_default()),
        }
    }
}

/// The port that a bond or a mirror names.
pub(super) fn find_named<'a>(
    ports: &'a mut [PortSettings],
    Name(name): &Name,
) -> Result<&'a mut PortSettings> {
    let is_eligible = |port: &PortSettings| !port.is_inner && !port.device.is_endpoint();
    match ports.iter().position(|port| port.name() == name) {
        Some(place) if is_eligible(&ports[place]) => Ok(&mut ports[place]),
        Some(place) => {
            Err(usage!("{} carries no Ethernet frames of its own. Name another port", ports[place]))
        }
        None => Err(no_such_port(
            name,
            ports.iter().filter(|port| is_eligible(port)).map(PortSettings::name),
        )),
    }
}

/// Names the ports that have no name by their place in the file.
pub(super) fn name(ports: &mut [PortSettings]) {
    for (index, port) in ports.iter_mut().enumerate() {
        port.name_if_nameless(format!("p{index}"));
    }
}

/// Gives the ports of one host their MTUs, and checks them against each other.
pub(super) fn settle_host(ports: &mut [PortSettings], is_alone: bool) -> Result<()> {
    let (all, of_dpdk) = (ports.len(), ports.iter().filter(|port| port.device.is_ethdev()).count());
    if all > MAX_PORTS {
        return Err(usage!("{all} ports are too many; the limit is {MAX_PORTS}"));
    } else if all > dpdk::MAX_PORTS && !is_alone {
        return Err(usage!(
            "{all} ports are too many; the limit is {} on a switch of a fabric or a network",
            dpdk::MAX_PORTS
        ));
    } else if of_dpdk > dpdk::MAX_PORTS {
        return Err(usage!(
            "{of_dpdk} ports are too many; the limit is {} for DPDK's own drivers. Linux interfaces, taps, memif and vhost-user do not count",
            dpdk::MAX_PORTS
        ));
    }
    ports.iter_mut().try_for_each(|port| port.settle().map_err(|error| error.about(&port)))?;
    if ports.iter().map(|port| port.queues() - 1).sum::<usize>() > MAX_FURTHER_QUEUES {
        return Err(usage!(
            "there are too many `queues`; the limit is {MAX_FURTHER_QUEUES} beyond the first of each port"
        ));
    }
    for (index, port) in ports.iter().enumerate() {
        for earlier in &ports[..index] {
            if earlier.name == port.name {
                return Err(usage!("{earlier} and {port} have one name. Give each its own"));
            }
            if earlier.device.is_same_as(&port.device) {
                return Err(usage!("{earlier} and {port} are one device. Name it once"));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct Name(pub String);

as_text!(Name, "a name in quotes");

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let is_printable = !text.trim().is_empty() && !text.contains(char::is_control);
        if !is_printable || text.chars().count() > MAX_NAME_CHARS {
            return Err(format!("a name is 1 to {MAX_NAME_CHARS} printable characters"));
        }
        Ok(Self(text.into()))
    }
}
