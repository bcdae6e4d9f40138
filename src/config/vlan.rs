//! How a file writes VLANs, and addresses in them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use dataplane::bridge::{Location, Station};
use dataplane::frame::ethernet::{Address, Vlan};
use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::PortSettings;
use super::values::{Bounded, NumberOrText, Text, as_text};
use crate::error::{Result, usage};

const MAX_STATIC_ADDRESSES: usize = 4096;

pub(super) type VlanNumber = Bounded<1, 4094>;

pub(super) fn vlan(number: VlanNumber) -> Vlan {
    Vlan::new(number.0 as u16)
}

/// `10`, or `"10-20"`.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{}", [_0.start(), _0.end()].iter().dedup().join("-"))]
pub(super) struct VlanRange(RangeInclusive<usize>);

impl VlanRange {
    pub fn vlans(&self) -> impl Iterator<Item = Vlan> + use<> {
        self.0.clone().map(Bounded).map(vlan)
    }

    /// `key` is what the file calls the list.
    pub fn check_list(key: &str, ranges: &[Self]) -> Result<()> {
        match ranges.iter().map(|range| range.vlans().count()).sum::<usize>() {
            ..=4094 => Ok(()),
            _ => Err(usage!("its `{key}` lists more than all 4094 VLANs. List each once")),
        }
    }
}

impl Serialize for VlanRange {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        let (first, last) = self.0.clone().into_inner();
        if first == last { first.serialize(to) } else { to.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for VlanRange {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        const EXPECTED: &str = "a VLAN from 1 to 4094, or a range of them such as \"10-20\"";
        from.deserialize_any(NumberOrText(Text(EXPECTED, |text| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            match [first, last].map(VlanNumber::from_str) {
                [Ok(first), Ok(last)] if first.0 <= last.0 => Ok(Self(first.0..=last.0)),
                _ => Err(format!("expected {EXPECTED}")),
            }
        })))
    }
}

/// `02:00:00:00:00:01`, perhaps followed by `vlan 10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{_0}{}", _1.map(|vlan| format!(" vlan {vlan}")).unwrap_or_default())]
pub(super) struct StaticAddress(pub Address, pub Option<VlanNumber>);

as_text!(StaticAddress, "a MAC address in quotes");

impl FromStr for StaticAddress {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [address] => Ok(Self(address.parse()?, None)),
            [address, "vlan", vlan] => Ok(Self(address.parse()?, Some(vlan.parse()?))),
            _ => Err("expected \"02:00:00:00:00:01\" or \"02:00:00:00:00:01 vlan 10\"".into()),
        }
    }
}

pub(super) fn check_static_addresses(ports: &[PortSettings]) -> Result<()> {
    let anywhere = Location::Port(Default::default());
    let stations = || ports.iter().flat_map(|port| port.static_stations(anywhere));
    if stations().count() > MAX_STATIC_ADDRESSES {
        return Err(usage!(
            "there are too many static addresses; the limit is {MAX_STATIC_ADDRESSES}"
        ));
    }
    let mut repeated = stations().duplicates_by(|station| (station.address, station.vlan));
    if let Some(Station { address, .. }) = repeated.next() {
        return Err(usage!("static address {address} is given twice in one VLAN. Keep one"));
    }
    for port in ports {
        let (tagging, mut own) = (port.tagging(), port.static_stations(anywhere));
        if let Some(Station { address, .. }) = own.find(|it| !tagging.carries(it.vlan)) {
            return Err(usage!(
                "{port}: it does not carry the VLAN of static address {address}. Name one that it does, as in \"{address} vlan 10\""
            ));
        }
    }
    Ok(())
}
