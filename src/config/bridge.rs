//! The `[bridge]` table.

use std::time::Duration;

use control::PortId;
use dataplane::bridge::Policy;
use dataplane::frame::ethernet::{Address, Priorities};
use dataplane::protocols::rstp::{self, BridgeId};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::values::{Multiple, as_text};
use super::{Bounded, Config, Period};
use crate::error::{Result, usage};

/// The leader's notice has the state of all nodes' ports, and must fit one record.
const MAX_NODES_IN_TREE: usize = 16;

pub(super) type PathCost = Bounded<1, 200_000_000>;
pub(super) type PortPriority = Multiple<16, 240>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum SpanningTree {
    #[default]
    Off,
    Rstp,
}

#[derive(Clone, Copy, Debug, derive_more::Display)]
struct BridgeAddress(Address);

impl std::str::FromStr for BridgeAddress {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        text.parse().map(Self).map_err(|why| format!("'{text}': {why}"))
    }
}

as_text!(BridgeAddress, "a MAC address in quotes");

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [bridge] table")]
pub struct BridgeSettings {
    #[default(Period(Duration::from_secs(300)))]
    pub ageing: Period<1000>,
    #[default(Bounded(65_536))]
    pub addresses: Bounded<16, { 1 << 22 }>,
    #[default((4..=7).map(Bounded).collect())]
    high_priorities: Vec<Bounded<0, 7>>,
    #[default(true)]
    ecn: bool,
    #[default(true)]
    loop_detection: bool,
    address: Option<BridgeAddress>,
    spanning_tree: SpanningTree,
    #[default(Multiple(32_768))]
    priority: Multiple<4096, 61_440>,
    #[default(Period(Duration::from_secs(20)))]
    max_age: Period<6000>,
    #[default(Period(Duration::from_secs(15)))]
    forward_delay: Period<4000>,
    pub lldp: bool,
    pub multicast_snooping: bool,
    pub multicast_querier: bool,
}

impl BridgeSettings {
    pub fn high(&self) -> Priorities {
        Priorities(self.high_priorities.iter().fold(0, |bits, priority| bits | 1 << priority.0))
    }

    pub fn address(&self) -> Option<Address> {
        self.address.map(|it| it.0)
    }

    pub fn has_spanning_tree(&self) -> bool {
        self.spanning_tree != SpanningTree::Off
    }

    /// A spanning tree leaves no loop to find.
    pub fn detects_loops(&self) -> bool {
        self.loop_detection && !self.has_spanning_tree()
    }

    pub fn tree(&self, address: Address) -> Option<rstp::Settings> {
        let (max_age, forward_delay) = (self.max_age.0, self.forward_delay.0);
        self.has_spanning_tree().then(|| rstp::Settings {
            id: BridgeId::new(self.priority.0 as u16, address),
            max_age,
            forward_delay,
        })
    }

    /// It has no ports yet.
    pub fn policy(&self, uplink: PortId) -> Policy {
        let mut policy = Policy::new(uplink);
        (policy.high, policy.ecn, policy.loop_detection) =
            (self.high(), self.ecn, self.detects_loops());
        (policy.has_spanning_tree, policy.has_lldp, policy.has_snooping) =
            (self.has_spanning_tree(), self.lldp, self.multicast_snooping);
        policy
    }
}

impl Config {
    /// Checks what the whole file says of the protocols.
    pub(super) fn check_protocols(&self) -> Result<()> {
        let bridge = &self.bridge;
        let [max_age, forward_delay] =
            [bridge.max_age.0, bridge.forward_delay.0].map(|time| time.as_secs_f64());
        if max_age > 40.0 || forward_delay > 30.0 || max_age.fract() + forward_delay.fract() > 0.0 {
            return Err(usage!(
                "`max_age` is a whole number of seconds up to 40, and `forward_delay` one up to 30"
            ));
        } else if max_age > 2.0 * (forward_delay - 1.0) {
            return Err(usage!(
                "with this `max_age`, a port could open while a loop remains. Make `forward_delay` at least \"{}s\"",
                (max_age / 2.0).ceil() + 1.0
            ));
        } else if bridge.multicast_querier && !bridge.multicast_snooping {
            return Err(usage!("`multicast_querier` needs `multicast_snooping = true`"));
        } else if self.is_network()
            && (bridge.has_spanning_tree() || bridge.multicast_snooping || !self.bonds.is_empty())
        {
            return Err(usage!(
                "a switch of a [network] cannot have bonds, `spanning_tree` or `multicast_snooping`. A [fabric] can"
            ));
        } else if self.is_fabric() && bridge.address.is_some() {
            return Err(usage!(
                "the nodes of a fabric cannot share one `address` in [bridge]. Remove it"
            ));
        } else if bridge.has_spanning_tree() && self.nodes.len() > MAX_NODES_IN_TREE {
            return Err(usage!(
                "{} nodes are too many for `spanning_tree`; the limit is {MAX_NODES_IN_TREE}",
                self.nodes.len()
            ));
        }
        let bonds = self.bonds.iter().map(|bond| (bond.to_string(), &bond.node));
        for (table, node) in
            bonds.chain(self.mirrors.iter().map(|mirror| (mirror.to_string(), &mirror.node)))
        {
            match node {
                Some(node) => _ = self.find_node(&node.0).map_err(|error| error.about(table))?,
                None if self.is_fabric() => {
                    return Err(usage!("{table}: in a fabric, it needs a `node`"));
                }
                None => {}
            }
        }
        Ok(())
    }
}
