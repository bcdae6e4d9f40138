//! A `[[node]]` table: a host of a fabric, and how the others reach it.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use dataplane::carrier::segment::{MAX_UPLINKS, Underlay};
use serde::de::value::{SeqAccessDeserializer, StrDeserializer};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::port::Name;
use super::values::as_text;
use super::{Device, PortSettings};
use crate::error::{Result, usage};

const DEFAULT_PORT: u16 = 7464;

/// A value for each uplink. A single one needs no brackets.
#[derive(Clone, Debug, derive_more::Deref)]
struct PerUplink<T>(Vec<T>);

impl<T> PerUplink<T> {
    fn none() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PerUplink<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        struct OneOrMore<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OneOrMore<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a value in quotes, or a list of one for each uplink")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Vec<T>, E> {
                T::deserialize(StrDeserializer::new(text)).map(|one| vec![one])
            }

            fn visit_seq<A: SeqAccess<'de>>(
                self,
                list: A,
            ) -> std::result::Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list))
            }
        }
        from.deserialize_any(OneOrMore(PhantomData)).map(Self)
    }
}

impl<T: Serialize> Serialize for PerUplink<T> {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        if let [one] = &self.0[..] { one.serialize(to) } else { self.0.serialize(to) }
    }
}

#[derive(Clone, Copy, Debug, derive_more::Display)]
struct Address(SocketAddr);

as_text!(Address, "an address in quotes, such as \"192.0.2.1:7464\"");

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let with_default_port = |_| text.trim().parse().map(|ip| SocketAddr::new(ip, DEFAULT_PORT));
        let address: SocketAddr = text.trim().parse().or_else(with_default_port).map_err(|_| {
            "expected an IP address and perhaps a UDP port, such as \"192.0.2.1:7464\" or \"[2001:db8::1]:7464\". Host names are not looked up"
        })?;
        let ip = address.ip().to_canonical();
        let is_link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        if ip.is_unspecified()
            || ip.is_multicast()
            || ip == Ipv4Addr::BROADCAST
            || is_link_local
            || address.port() == 0
        {
            return Err(
                "expected the address and the port at which the other nodes reach this one".into(),
            );
        }
        Ok(Self(SocketAddr::new(ip, address.port())))
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[node]] table")]
pub struct NodeSettings {
    pub name: Name,
    #[serde(default = "PerUplink::none", skip_serializing_if = "Vec::is_empty")]
    uplink: PerUplink<Device>,
    #[serde(default = "PerUplink::none", skip_serializing_if = "Vec::is_empty")]
    address: PerUplink<Address>,
    #[serde(default = "PerUplink::none", skip_serializing_if = "Vec::is_empty")]
    gateway: PerUplink<Ipv4Addr>,
}

impl NodeSettings {
    pub(super) fn uplink_count(&self) -> usize {
        self.uplink.len().max(self.address.len())
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.address.iter().map(|address| address.0)
    }

    pub(super) fn check(&self) -> Result<()> {
        let [devices, addresses, gateways] =
            [self.uplink.len(), self.address.len(), self.gateway.len()];
        let problem = match self.uplink_count() {
            0 => "it needs an `uplink` for an Ethernet segment, or an `address` for UDP".into(),
            count if count > MAX_UPLINKS => format!("it has {count} uplinks, and the limit is {MAX_UPLINKS}"),
            _ if devices > 0 && addresses > 0 && devices != addresses => "give it one `address` for each `uplink`".into(),
            _ if gateways > 0 && (devices == 0 || addresses == 0) => "`gateway` is for an `uplink` that has an `address`. Without an `uplink`, the kernel's routes are used".into(),
            _ if gateways > 0 && gateways != devices => "give it one `gateway` for each `uplink`".into(),
            _ if devices > 0 && self.addresses().any(|address| address.is_ipv6()) => "an `uplink` can have only an IPv4 `address`. For IPv6, leave `uplink` out, and the kernel is used".into(),
            _ => return Ok(()),
        };
        Err(usage!("node {}: {problem}", self.name))
    }

    /// `ethernet` is that of a node without an address.
    pub(super) fn underlay(&self, ethernet: Underlay) -> Underlay {
        match (self.uplink.is_empty(), self.address.is_empty()) {
            (true, _) => Underlay::Socket,
            (false, true) => ethernet,
            (false, false) => Underlay::Device { gateways: self.gateway.iter().copied().collect() },
        }
    }

    /// They are called `uplink`, `uplink1` and so on.
    pub(super) fn uplinks(&self, mtu: usize) -> impl Iterator<Item = PortSettings> {
        let devices = self
            .uplink
            .iter()
            .cloned()
            .chain(self.addresses().skip(self.uplink.len()).map(Device::udp));
        devices.enumerate().map(move |(nth, device)| {
            PortSettings::inner(
                if nth == 0 { "uplink".into() } else { format!("uplink{nth}") },
                device,
                mtu,
            )
        })
    }
}

/// The node, as other nodes are told of it.
impl Display for NodeSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.address.is_empty(), self.uplink_count()) {
            (false, _) => {
                write!(f, "node {} at {}", self.name, itertools::join(self.addresses(), " and "))
            }
            (true, 1) => write!(f, "node {}", self.name),
            (true, uplinks) => write!(f, "node {} with {uplinks} uplinks", self.name),
        }
    }
}
