//! The `[[mirror]]` tables.

use dataplane::frame::ethernet::Vlan;
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::port::{Name, PortSettings, find_named};
use super::vlan::VlanRange;
use crate::error::{Result, usage};

/// Each frame is compared with every one.
const MAX_MIRRORS: usize = 8;

/// Which of a port's frames are copied.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    #[default]
    Both,
    Rx,
    Tx,
}

#[derive(Clone, Debug, Display, Deserialize, Serialize)]
#[display("the mirror to {to}")]
#[serde(deny_unknown_fields, expecting = "a [[mirror]] table")]
pub struct MirrorSettings {
    pub(super) node: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<Name>,
    #[serde(default)]
    pub direction: Direction,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    vlans: Vec<VlanRange>,
    pub to: Name,
}

impl MirrorSettings {
    /// In order.
    pub fn vlans(&self) -> Vec<Vlan> {
        self.vlans.iter().flat_map(VlanRange::vlans).sorted().dedup().collect()
    }

    /// As the file gives them.
    pub fn vlans_in_words(&self) -> String {
        if self.vlans.is_empty() { "all".into() } else { self.vlans.iter().join(",") }
    }

    /// Whether it names the port, or the port's bond.
    pub fn watches(&self, port: &PortSettings) -> bool {
        self.from.iter().any(|Name(name)| name == port.name() || name == port.logical().name())
    }

    fn settle(&self, ports: &mut [PortSettings]) -> Result<()> {
        if self.from.is_empty() && self.vlans.is_empty() {
            return Err(usage!("it copies nothing. Give it `from` or `vlans`"));
        } else if self.from.is_empty() && self.direction != Direction::Both {
            return Err(usage!(
                "`direction` is that of the ports in `from`. Name some, or remove it"
            ));
        }
        VlanRange::check_list("vlans", &self.vlans)?;
        for name in &self.from {
            if !ports
                .iter()
                .any(|port| port.bond.as_ref().is_some_and(|bond| bond.name() == name.0))
            {
                find_named(ports, name)?;
            }
        }
        let analyser = find_named(ports, &self.to)?;
        analyser.is_analyser = true;
        match (&analyser.bond, analyser.bridging_key()) {
            (Some(bond), _) => Err(usage!(
                "{analyser} is in bond {}. Give the analyser a port of its own",
                bond.name()
            )),
            (_, Some(key)) => Err(usage!(
                "{analyser} carries only copies, so it cannot have `{key}`. Remove that"
            )),
            _ => Ok(()),
        }
    }
}

/// Checks the mirrors of one host, and marks their analysers' ports. Bonds must have been settled.
pub(super) fn settle(mirrors: &[&MirrorSettings], ports: &mut [PortSettings]) -> Result<()> {
    if mirrors.len() > MAX_MIRRORS {
        return Err(usage!("{} mirrors are too many; the limit is {MAX_MIRRORS}", mirrors.len()));
    }
    ports.iter_mut().for_each(|port| port.is_analyser = false);
    mirrors
        .iter()
        .try_for_each(|mirror| mirror.settle(ports).map_err(|error| error.about(mirror)))?;
    match ports
        .iter()
        .find(|port| port.is_analyser && mirrors.iter().any(|mirror| mirror.watches(port)))
    {
        Some(port) => Err(usage!("{port} is the `to` of a mirror, so it cannot be in a `from`")),
        None => Ok(()),
    }
}
