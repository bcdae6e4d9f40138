//! The settings of a switch that is running, and those that it is asked to take.

use serde_json::{Value, json};

use super::{Config, PortSettings};
use crate::error::{Result, usage};

/// As JSON pointers.
const LIVE_KEYS: [&str; 6] = [
    "/port",
    "/stall_timeout",
    "/flood_patience",
    "/bridge/high_priorities",
    "/bridge/ecn",
    "/bridge/loop_detection",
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
        let terms = |config: &Self| {
            let in_network = config.network_membership.as_ref().map(|it| it.terms.to_string());
            config.membership.as_ref().map(|member| member.fabric.terms.clone()).or(in_network)
        };
        // A port's place is its endpoint's number.
        let mut pairs = self.ports.iter().zip(&wanted.ports);
        let has_moved =
            self.is_network() && pairs.any(|(old, new)| !old.device.is_same_as(&new.device));
        match fixed_difference("", &json!(self), &json!(wanted)) {
            Some(key) => Err(usage!(
                "`{key}` cannot change while the switch runs. Put it back, or restart the switch"
            )),
            None if terms(self) != terms(wanted) || has_moved => Err(fixed_ports()),
            None => Ok(()),
        }
    }

    /// A port without a name gets the first of `p0`, `p1`, ... that is free.
    pub fn with_port(&self, mut port: PortSettings) -> Result<Self> {
        if !self.is_alone() || port.node.is_some() {
            return Err(fixed_ports());
        }
        let is_free = |name: &String| self.ports.iter().all(|port| port.name() != name);
        let mut names = (0..=self.ports.len()).map(|number| format!("p{number}"));
        port.name_if_nameless(names.find(is_free).unwrap_or_default());
        let mut wanted = self.clone();
        wanted.ports.push(port);
        wanted.settle_host()?;
        Ok(wanted)
    }

    pub fn without_port(&self, name: &str) -> Result<Self> {
        let mut wanted = self.clone();
        wanted.ports.retain(|port| port.name() != name);
        if self.is_alone() { Ok(wanted) } else { Err(fixed_ports()) }
    }
}

fn fixed_ports() -> crate::error::Error {
    usage!(
        "all switches of a fabric or a network agree on its ports, so they cannot come or go while it runs. Use `osmosis port down`, or restart them"
    )
}
