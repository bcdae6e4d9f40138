//! How a file writes VLANs, and addresses in them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use dataplane::bridge::Location;
use dataplane::frame::ethernet::{Address, Vlan};
use itertools::Itertools;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::PortSettings;
use super::values::{Bounded, as_text};
use crate::error::{Result, usage};

const MAX_STATIC_ADDRESSES: usize = 4096;

pub(super) type VlanNumber = Bounded<1, 4094>;

pub(super) fn vlan(number: VlanNumber) -> Vlan {
    Vlan::new(number.0 as u16)
}

/// `10`, or `"10-20"`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct VlanRange(RangeInclusive<usize>);

impl VlanRange {
    pub fn vlans(&self) -> impl Iterator<Item = Vlan> + use<> {
        self.0.clone().map(Bounded).map(vlan)
    }
}

impl fmt::Display for VlanRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        [self.0.start(), self.0.end()].iter().dedup().join("-").fmt(f)
    }
}

impl Serialize for VlanRange {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        if self.0.start() == self.0.end() {
            self.0.start().serialize(to)
        } else {
            to.collect_str(self)
        }
    }
}

impl<'de> Deserialize<'de> for VlanRange {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_any(Self(0..=0))
    }
}

impl Visitor<'_> for VlanRange {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a VLAN from 1 to 4094, or a range of them such as \"10-20\"")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> std::result::Result<Self, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self, E> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(VlanNumber::from_str) {
            [Ok(first), Ok(last)] if first.0 <= last.0 => Ok(Self(first.0..=last.0)),
            _ => Err(E::custom(format_args!("expected {}", &self as &dyn de::Expected))),
        }
    }
}

/// `02:00:00:00:00:01`, perhaps followed by `vlan 10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl fmt::Display for StaticAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)?;
        self.1.map_or(Ok(()), |vlan| write!(f, " vlan {vlan}"))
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
    if let Some(twice) = stations().duplicates_by(|station| (station.address, station.vlan)).next()
    {
        return Err(usage!(
            "static address {} is given twice in one VLAN. Keep one",
            twice.address
        ));
    }
    for port in ports {
        let tagging = port.tagging();
        if let Some(stray) =
            port.static_stations(anywhere).find(|station| !tagging.carries(station.vlan))
        {
            let address = stray.address;
            return Err(usage!(
                "{port}: it does not carry the VLAN of static address {address}. Name one that it does, as in \"{address} vlan 10\""
            ));
        }
    }
    Ok(())
}
