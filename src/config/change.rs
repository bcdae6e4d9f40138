//! The settings of a switch that is running, and those that it is asked to take.

use serde_json::{Value, json};

use super::{Config, Keys, Membership, PortSettings};
use crate::error::{Code, Error, Result, nearest, usage};
use itertools::Itertools;

/// As JSON pointers.
const LIVE_KEYS: [&str; 19] = [
    "/port",
    "/bond",
    "/mirror",
    "/node",
    "/fabric/arbiter",
    "/fabric/key_file",
    "/network/key_file",
    "/stall_timeout",
    "/flood_patience",
    "/bridge/high_priorities",
    "/bridge/ecn",
    "/bridge/loop_detection",
    "/bridge/spanning_tree",
    "/bridge/priority",
    "/bridge/max_age",
    "/bridge/forward_delay",
    "/bridge/lldp",
    "/bridge/multicast_snooping",
    "/bridge/multicast_querier",
];

/// The first key under `path` that differs and may not.
fn fixed_difference(path: &str, old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        _ if old == new || LIVE_KEYS.contains(&path) => None,
        (Value::Object(before), Value::Object(after)) => before
            .keys()
            .chain(after.keys())
            .find_map(|key| fixed_difference(&format!("{path}/{key}"), &old[key], &new[key])),
        _ => Some(path[1..].replace('/', ".")),
    }
}

impl Config {
    /// Refuses what needs a restart.
    pub fn check_change(&self, wanted: &Self) -> Result<()> {
        let terms = |config: &Self| config.network_membership.as_ref().map(|member| member.terms);
        let uplinks = |config: &Self| {
            let Membership { fabric, uplinks, .. } = config.membership.as_ref()?;
            Some((uplinks.clone(), fabric.own().addresses.clone(), fabric.underlay.clone()))
        };
        // A port's place is its endpoint's number.
        let mut pairs = self.ports.iter().zip(&wanted.ports);
        let has_moved =
            self.is_network() && pairs.any(|(old, new)| !old.device.is_same_as(&new.device));
        let outcome = match fixed_difference("", &json!(self), &json!(wanted)) {
            Some(key) => Err(usage!(
                "`{key}` cannot change while the switch runs. Put it back, or restart the switch"
            )),
            None if self.key().is_some() != wanted.key().is_some() => Err(usage!(
                "`key_file` can change while the switch runs, but cannot be added or removed. Restart the switch"
            )),
            None if uplinks(self) != uplinks(wanted) => Err(usage!(
                "this node's own `uplink`, `address` and `gateway` cannot change while it runs. Put them back, or restart it"
            )),
            None if terms(self) != terms(wanted) || has_moved => Err(fixed_ports()),
            None => Ok(()),
        };
        outcome.map_err(|error| error.with_code(Code::NeedsRestart))
    }

    /// A line for each node that `wanted` adds or removes, and one if it has another key.
    pub fn membership_changes(&self, wanted: &Self) -> Vec<String> {
        let only_in = |one: &Self, other: &Self, what: &str| {
            let names = one.nodes.iter().map(|node| &node.name);
            names
                .filter(|name| other.nodes.iter().all(|node| node.name != **name))
                .map(|name| format!("node {name}: {what}"))
                .collect::<Vec<_>>()
        };
        let key = (self.key() != wanted.key()).then(|| "key: changed".into());
        [only_in(self, wanted, "removed"), only_in(wanted, self, "added"), Vec::from_iter(key)]
            .concat()
    }

    /// A port without a name gets the first of `p0`, `p1`, ... that is free.
    pub fn with_port(&self, mut port: PortSettings) -> Result<Self> {
        if self.is_network() {
            return Err(fixed_ports());
        } else if self.is_alone() && port.node.is_some() {
            return Err(usage!("`node` is for a fabric, and this switch is in none"));
        }
        let is_free = |name: &String| self.ports.iter().all(|port| port.name() != name);
        let mut names = (0..=self.ports.len()).map(|number| format!("p{number}"));
        port.name_if_nameless(names.find(is_free).unwrap_or_default());
        let mut wanted = self.clone();
        wanted.ports.push(port);
        wanted.settle_own_ports()?;
        Ok(wanted)
    }

    /// The port with this name.
    pub fn port(&self, name: &str) -> Result<&PortSettings> {
        self.ports.iter().find(|port| port.name() == name).ok_or_else(|| {
            self.bond_for_port(name)
                .unwrap_or_else(|| no_such_port(name, self.ports.iter().map(PortSettings::name)))
        })
    }

    /// The error for a command that has named a bond where it needs a port.
    pub fn bond_for_port(&self, name: &str) -> Option<Error> {
        let members = self.bonds().find(|bond| bond.name.0 == name)?.ports.iter().join(", ");
        Some(usage!(
            "{name} is a bond. Name one of its members ({members}), or change it in the file"
        ))
    }

    pub fn with_keys(&self, name: &str, keys: &Keys) -> Result<Self> {
        let (port, mut wanted) = (self.port(name)?, self.clone());
        let changed = port.with_keys(keys).map_err(|error| error.about(port))?;
        wanted
            .ports
            .iter_mut()
            .filter(|other| other.name() == name)
            .for_each(|other| *other = changed.clone());
        wanted.settle_own_ports()?;
        match wanted
            .network_membership
            .as_ref()
            .map(|member| member.gateway.mtu())
            .filter(|&most| wanted.port(name).is_ok_and(|port| port.requested_mtu() > Some(most)))
        {
            Some(most) => {
                Err(usage!("{port}: its `mtu` may not exceed the network's, which is {most}"))
            }
            None => Ok(wanted),
        }
    }

    pub fn without_port(&self, name: &str) -> Result<Self> {
        let mut wanted = self.clone();
        wanted.ports.retain(|port| port.name() != name);
        let bond = self
            .bonds()
            .find(|bond| bond.ports.iter().any(|port| port.0 == name))
            .map(ToString::to_string);
        let mirror = self
            .mirrors()
            .find(|mirror| mirror.from.iter().chain([&mirror.to]).any(|port| port.0 == name));
        if self.is_network() {
            Err(fixed_ports())
        } else if let Some(table) = bond.or(mirror.map(ToString::to_string)) {
            Err(usage!("port {name} is part of {table}. Change that in the file, and reload"))
        } else {
            wanted.settle_own_ports().map(|()| wanted)
        }
    }
}

pub fn no_such_port<'a>(
    name: &str,
    mut names: impl Iterator<Item = &'a str> + Clone,
) -> crate::error::Error {
    let error = match (nearest(name, names.clone()), names.clone().count()) {
        (Some(other), _) => usage!("there is no port {name:?}. Did you mean `{other}`?"),
        (None, 1..=16) => usage!("there is no port {name:?}. The ports are {}", names.join(", ")),
        (None, _) => usage!("there is no port {name:?}. `osmosis show` lists them"),
    };
    error.with_code(Code::NoSuchPort)
}

fn fixed_ports() -> crate::error::Error {
    usage!(
        "all switches of a network agree on its ports, so they cannot come or go while it runs. Use `osmosis port down`, or restart them" ).with_code(Code::NeedsRestart)
}
