//! A running switch, seen from outside its polling loops.

use std::sync::Arc;
use std::time::Duration;

use control::topology::FarEnd;
use control::{PortId, Slots};
use dataplane::bridge::Location;
use dataplane::carrier::segment::{self, NodeId, Objection, PeerStatus};
use dataplane::crossbar::{Account, WhenFull};
use dataplane::protocols::{Loop, StackStatus};
use dpdk::Losses;

use super::Report;
use super::switch::Disagreements;
use super::uplink::network::{LinkReport, Trouble};
use crate::config::{BitRate, Config, NetworkMembership, PortSettings, WhenSlow};
use crate::drivers::link::Facts;
use crate::drivers::{Carrier, HoldsBy};

const REMOVED: &str = "(removed)";

/// Everything that is known about a switch at one moment.
#[derive(Clone, Debug)]
pub struct Status {
    pub config: Arc<Config>,
    /// The uplinks are last, or the network as one port.
    pub ports: Vec<PortStatus>,
    /// The devices of a network's links.
    pub links: Vec<PortStatus>,
    /// The number under which all other switches are counted.
    pub(super) uplink: PortId,
    pub(super) disagreements: Disagreements,
    pub report: Report,
    pub protocols: StackStatus,

    /// Of all ports that have been removed.
    pub removed: Account,
    pub slots: Slots,
    pub addresses: usize,
    /// Each polling thread's name, and whether it still makes passes.
    pub threads: Vec<(String, bool)>,
}

#[derive(Clone, Debug, Default)]
pub struct PortStatus {
    pub id: PortId,
    pub settings: Arc<PortSettings>,
    pub facts: Facts,
    pub(super) carrier: Carrier,
    pub holds_by: HoldsBy,
    /// Whether it holds by nothing because its sender has been seen to ignore pauses.
    pub ignores_pauses: bool,
    /// That of a Linux interface that has a link.
    pub interface_mtu: Option<usize>,
    pub link_changes: u64,
    /// Unless an operator has taken it down.
    pub is_enabled: bool,
    pub is_stalled: bool,
    pub blocked_by: Option<Loop>,
    pub losses: Losses,
    /// Whether its device does not exist.
    pub is_absent: bool,
    /// Why it has no device, and the cure.
    pub trouble: Option<String>,
}

/// One link of a network.
pub struct LinkView<'a> {
    pub port: &'a PortStatus,
    pub far: FarEnd,
    pub report: LinkReport,
}

impl LinkView<'_> {
    /// What keeps it down, and the cure.
    pub fn trouble(&self) -> Option<String> {
        let wanted = format!("link{} of switch {}", self.far.port.index(), self.far.switch);
        let Some(trouble) = self.report.trouble else {
            let mtu = self.port.settings.mtu();
            let cure =
                || format!("a test frame does not return. Check that the way takes MTU {mtu}");
            return self.report.status.fails_test.then(cure);
        };
        Some(match trouble {
            Trouble::Miscabled(switch, port) => {
                format!("it leads to link{} of switch {switch}. Cable it to {wanted}", port.index())
            }
            Trouble::OtherTerms => {
                "the switch there has another `topology`, `routing`, `srp` or `mtu`. Give all the same".into()
            }
            Trouble::Sealing => "only one of its two switches has a `key_file`. Give all the same".into(),
 Trouble::WrongKey => "the switch there has another key. Give all the same `key_file`".into(),
 Trouble::OtherVersion(version) => {
                format!("the switch there speaks version {version}. Run one release on all")
            }
        })
    }
}

impl PortStatus {
    /// All other switches of a network, which have a link while any of `links` has.
    pub(super) fn for_network(id: PortId, member: &NetworkMembership, links: &[Self]) -> Self {
        let carrier =
            if links.iter().any(Self::has_link) { Carrier::Up(None) } else { Carrier::Down };
        let (settings, holds_by) = (Arc::new(member.gateway.clone()), HoldsBy::Backpressure);
        Self { id, settings, carrier, holds_by, is_enabled: true, ..Self::default() }
    }

    pub fn name(&self) -> &str {
        self.settings.name()
    }

    pub fn has_link(&self) -> bool {
        self.carrier != Carrier::Down
    }

    /// Whether it makes its sender wait when its queues are full.
    pub fn is_lossless(&self) -> bool {
        self.holds_by != HoldsBy::Nothing && self.settings.when_full == WhenFull::Pause
    }

    /// As the link reports it.
    pub fn speed(&self) -> Option<BitRate> {
        self.carrier.speed()
    }

    /// Frames lost before the switch saw them.
    pub fn missed(&self) -> u64 {
        self.losses.ring_full + self.losses.rx_errors
    }

    /// The device's own counters, each with its name and its meaning.
    pub fn device_losses(&self) -> [(&'static str, u64, &'static str); 5] {
        let Losses { ring_full, rx_errors, no_buffer, tx_errors, link_down } = self.losses;
        let unheld = "lost before the switch saw it: the sender was not held in time";
        let damaged = "arrived damaged or too long; check the cable and `mtu`";
        let discarded = "counted as sent, and discarded by a device that had just lost its link";
        [
            ("device_ring_full", ring_full, unheld),
            ("device_rx_error", rx_errors, damaged),
            ("device_no_buffer", no_buffer, "the device found no free buffer"),
            ("device_tx_error", tx_errors, "the device could not send it"),
            ("device_link_down", link_down, discarded),
        ]
    }
}

impl Status {
    fn me(&self) -> Option<NodeId> {
        Some(self.config.membership.as_ref()?.fabric.me)
    }

    /// As it was before any other switch had joined or been heard, however soon one was.
    #[must_use]
    pub fn without_peers(mut self) -> Self {
        if let (Some(me), Some(fabric)) = (self.me(), &mut self.report.fabric) {
            (fabric.peers, fabric.arbiter) = (Default::default(), me);
        }
        (self.disagreements, self.protocols) = Default::default();
        self.report.network.iter_mut().for_each(|network| *network = Default::default());
        self
    }

    pub fn node_name(&self, node: NodeId) -> &str {
        let member = self.config.membership.as_ref().and_then(|it| it.fabric.member(node));
        member.map_or(REMOVED, |member| &member.name)
    }

    /// The nodes of a fabric, with their names, in the order of the file.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, NodeId)> {
        self.config.nodes.iter().filter_map(|node| {
            let members = &self.config.membership.as_ref()?.fabric.nodes;
            members
                .iter()
                .find(|member| member.name == node.name.0)
                .map(|member| (&*member.name, member.place))
        })
    }

    /// Those of them that are not this one.
    pub fn peers(&self) -> impl Iterator<Item = (&str, PeerStatus)> {
        let others = self.nodes().filter(|&(_, node)| Some(node) != self.me());
        others.filter_map(|(name, node)| Some((name, self.report.fabric.as_ref()?.peers[node])))
    }

    /// The nodes that are heard and refused, each with the reason and the cure.
    pub fn refusals(&self) -> impl Iterator<Item = (&str, &'static str)> {
        self.disagreements.refusals.iter().map(|(name, (objection, _))| {
            let why = match objection {
                Objection::Unknown => {
                    "it is not in this node's file. Add it there and reload, if it belongs"
                }
                Objection::Version1 => {
                    "it speaks wire version 1, and this node version 2. Upgrade it"
                }
                Objection::Vlans => {
                    "it has another `control_vlan` or `data_vlan`. Give all nodes the same"
                }
                Objection::Sealing(true) => {
                    "it has a `key_file`, and this node has none. Give all nodes the same"
                }
                Objection::Sealing(false) => {
                    "it has no `key_file`, and this node has one. Give all nodes the same"
                }
                Objection::WrongKey => "it has another key. Give all nodes the same `key_file`",
            };
            (&**name, why)
        })
    }

    /// How the file of the node with this name differs from this node's, if it is known to.
    pub fn differences(&self, name: &str) -> Option<&str> {
        self.disagreements.files.get(name)?.1.as_deref()
    }

    pub fn port_name(&self, port: PortId) -> &str {
        self.ports.iter().find(|other| other.id == port).map_or(REMOVED, PortStatus::name)
    }

    /// That of the port's bond, if it has one.
    pub fn logical_name(&self, port: PortId) -> &str {
        self.ports
            .iter()
            .find(|other| other.id == port)
            .map_or(REMOVED, |port| port.settings.logical().name())
    }

    /// For how long in all the port's sender has been held.
    pub fn held_for(&self, port: PortId) -> Duration {
        let [_, sent] = self.report.outputs[port].pauses;
        sent.time.into_iter().max().unwrap_or_default()
    }

    /// The names of the outputs that fill an input's queues: that with the most frames there, and
    /// any with half as many. Those that lose their own excess fill nothing.
    pub fn backlogged_outputs(&self, input: PortId) -> Vec<&str> {
        let frames = |output: &PortStatus| self.report.voq(input, output.id).iter().sum::<usize>();
        let outputs =
            || self.ports.iter().filter(|output| output.settings.when_slow() == WhenSlow::Hold);
        let least = outputs().map(frames).max().unwrap_or(0).div_ceil(2).max(1);
        outputs().filter(|output| frames(output) >= least).map(PortStatus::name).collect()
    }

    /// The names of the outputs for which the port's sender is being held.
    pub fn held_by(&self, port: PortId) -> Vec<&str> {
        if self.report.paused.contains(port) { self.backlogged_outputs(port) } else { Vec::new() }
    }

    pub fn describe(&self, location: Location) -> String {
        match location {
            Location::Port(port) => format!("port {}", self.logical_name(port)),
            Location::Endpoint(endpoint) if self.me().is_some() => {
                format!("node {}", self.node_name(segment::home(endpoint).0))
            }
            Location::Endpoint(endpoint) => format!("endpoint {}", endpoint.0),
        }
    }

    /// In a network.
    pub fn links(&self) -> impl Iterator<Item = LinkView<'_>> {
        self.links.iter().enumerate().filter_map(|(index, port)| {
            let NetworkMembership { topology, me, .. } = self.config.network_membership.as_ref()?;
            let report = self.report.network.as_ref()?.links[PortId::new(index)];
            Some(LinkView { port, far: topology.links(*me)[index], report })
        })
    }

    pub fn is_uplink(&self, port: PortId) -> bool {
        port >= self.uplink
    }

    /// Each port's name and account, and one for those that were removed if they did anything.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, Account)> {
        let removed = (self.removed != Account::default()).then_some((REMOVED, self.removed));
        self.ports.iter().map(|port| (port.name(), self.report.ledger[port.id])).chain(removed)
    }

    /// The accounts of all ports, present and removed.
    pub fn total(&self) -> Account {
        let mut total = self.report.total();
        total += self.removed;
        total
    }

    /// The threads that have hung.
    pub fn hung_threads(&self) -> impl Iterator<Item = &str> {
        self.threads.iter().filter(|(_, is_alive)| !is_alive).map(|(name, _)| &**name)
    }
}
