//! The `[[bond]]` tables.

use std::sync::Arc;

use dataplane::bridge::MAX_MEMBERS;
use dataplane::protocols::LacpSettings;
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::bridge::{PathCost, PortPriority};
use super::port::{Name, PortSettings, find_named};
use super::vlan::{VlanNumber, VlanRange};
use crate::error::{Result, usage};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BondMode {
    #[default]
    Lacp,
    ActiveBackup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum LacpRate {
    Fast,
    Slow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum LacpActivity {
    Active,
    Passive,
}

#[derive(Clone, Debug, Display, Deserialize, Serialize)]
#[display("bond {name}")]
#[serde(deny_unknown_fields, expecting = "a [[bond]] table")]
pub struct BondSettings {
    pub name: Name,
    pub(super) node: Option<Name>,
    pub ports: Vec<Name>,
    #[serde(default)]
    pub mode: BondMode,
    lacp_rate: Option<LacpRate>,
    lacp_activity: Option<LacpActivity>,
    lacp_fallback: Option<bool>,

    // The rest are the keys of a port that its members get from it.
    vlan: Option<VlanNumber>,
    trunk: Option<Vec<VlanRange>>,
    native: Option<VlanNumber>,
    path_cost: Option<PathCost>,
    port_priority: Option<PortPriority>,
    edge: Option<bool>,
    bpdu_guard: Option<bool>,
    multicast_router: Option<bool>,
}

impl BondSettings {
    pub fn lacp(&self) -> Option<LacpSettings> {
        (self.mode == BondMode::Lacp).then_some(LacpSettings {
            is_active: self.lacp_activity != Some(LacpActivity::Passive),
            is_fast: self.lacp_rate != Some(LacpRate::Slow),
            falls_back: self.lacp_fallback == Some(true),
        })
    }

    /// The one port that it is to the bridge.
    fn as_port(&self) -> PortSettings {
        let mut port = PortSettings::default();
        port.name = Some(self.name.clone());
        (port.vlan, port.trunk, port.native) = (self.vlan, self.trunk.clone(), self.native);
        (port.path_cost, port.port_priority) = (self.path_cost, self.port_priority);
        (port.edge, port.bpdu_guard) = (self.edge, self.bpdu_guard);
        port.multicast_router = self.multicast_router;
        port
    }

    fn settle(&self, ports: &mut [PortSettings]) -> Result<()> {
        let (logical, count) = (Arc::new(self.as_port()), self.ports.len());
        logical.check_vlans()?;
        if !(1..=MAX_MEMBERS).contains(&count) {
            return Err(usage!("it has {count} `ports`, and a bond has from 1 to {MAX_MEMBERS}"));
        } else if ports.iter().any(|port| port.name() == self.name.0) {
            return Err(usage!("a port has the same name. Give each its own"));
        } else if self.mode != BondMode::Lacp
            && (self.lacp_rate, self.lacp_activity, self.lacp_fallback) != (None, None, None)
        {
            return Err(usage!(
                "`lacp_rate`, `lacp_activity` and `lacp_fallback` are for `mode = \"lacp\"`"
            ));
        }
        let mut mtu = None;
        for name in &self.ports {
            let port = find_named(ports, name)?;
            if port.requested_mtu().is_some_and(|own| *mtu.get_or_insert(own) != own) {
                return Err(usage!(
                    "its members differ in `mtu`, so some flows would lose their long frames. Make them equal"
                ));
            }
            if let Some(other) = port.bond.replace(logical.clone()) {
                return Err(usage!("{port} is in bond {} already. Name it once", other.name()));
            } else if let Some(key) = port.bridging_key() {
                let cure =
                    if key == "static_addresses" { "Remove it" } else { "Move it to the bond" };
                return Err(usage!(
                    "{port} is a member, so it cannot have its own `{key}`. {cure}"
                ));
            }
        }
        Ok(())
    }
}

/// Checks the bonds of one host, and gives each member its bond's keys.
pub(super) fn settle(bonds: &[&BondSettings], ports: &mut [PortSettings]) -> Result<()> {
    if let Some(name) = bonds.iter().map(|bond| &bond.name.0).duplicates().next() {
        return Err(usage!("two bonds are named `{name}`. Give each its own name"));
    }
    ports.iter_mut().for_each(|port| port.bond = None);
    bonds.iter().try_for_each(|bond| bond.settle(ports).map_err(|error| error.about(bond)))
}
