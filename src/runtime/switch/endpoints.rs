//! The ports that processes attach to: their addresses, and who may have one.
//!
//! An endpoint's Ethernet address is made of its switch and its port, and every switch pins all that there
//! can be. So a message is never flooded, and takes the bridge's fast path from the first.

use std::time::Duration;

use control::topology::{Endpoint, Shape};
use control::{PortId, PortSet};
use dataplane::bridge::{Location, Station};
use dataplane::carrier::segment::{self, MAX_NODE_PORTS};
use dataplane::frame::ethernet::{Address, Vlan};
use messages::{Name, Terms};

use super::Switch;
use crate::config::MessageSettings;
use crate::drivers::endpoint::{self, EndpointPort};
use crate::error::{Result, failure};
use crate::host::Megabytes;

/// A port that was made for a process stays this long after it, which is longer than its peers go on asking.
const LINGER: Duration = Duration::from_secs(2);
/// A fabric's endpoints have room for the peers of at least this many nodes, since more may join.
const LEAST_NODES: usize = 4;

fn station(switch: u32, port: usize, location: Location) -> Station {
    let address = Address::from_octets(messages::Address::station_of(switch, port as u16));
    Station { address, vlan: Vlan::OF_ENDPOINTS, location }
}

impl Switch {
    fn endpoint_ports(&self) -> impl Iterator<Item = (PortId, &EndpointPort)> {
        self.entries().filter_map(|(port, entry)| Some((port, entry.link.as_ref()?.endpoint()?)))
    }

    /// The number that this switch has among others.
    pub(super) fn number(&self) -> u32 {
        let in_fabric = self.config.membership.as_ref().map(|member| member.fabric.own().key().0);
        in_fabric.or(self.config.network_membership.as_ref().map(|member| member.me.0)).unwrap_or(0)
    }

    pub(super) fn endpoint_stations(&self) -> Vec<Station> {
        let own = self.entries().filter(|(_, entry)| entry.settings.device.is_endpoint());
        let mut stations: Vec<_> = own
            .map(|(port, _)| station(self.number(), port.index(), Location::Port(port)))
            .collect();
        for fabric in self.config.membership.iter().map(|member| &member.fabric) {
            for node in fabric.nodes.iter().filter(|node| node.place != fabric.me) {
                let at = |port: PortId| {
                    station(
                        node.key().0,
                        port.index(),
                        Location::Endpoint(segment::endpoint(node.place, port)),
                    )
                };
                stations.extend(PortSet::first(MAX_NODE_PORTS).into_iter().map(at));
            }
        }
        if let Some(member) = &self.config.network_membership {
            for switch in member.topology.switches().filter(|&switch| switch != member.me) {
                let at =
                    |(port, number)| station(switch.0, port, Location::Endpoint(Endpoint(number)));
                stations.extend(member.topology.endpoints_of(switch).enumerate().map(at));
            }
        }
        stations.retain(|_| self.config.messages.is_some());
        stations
    }

    fn terms(&self, settings: &MessageSettings, port: PortId, mtu: usize) -> Terms {
        let address = messages::Address {
            station: messages::Address::station_of(self.number(), port.index() as u16),
            incarnation: fastrand::u32(..).to_be_bytes(),
        };
        let (peers, cluster) = match &self.config.network_membership {
            Some(member) => match member.topology.shape() {
                Shape::Dragonfly(dragonfly) => {
                    (member.topology.endpoints(), dragonfly.group_of(member.me))
                }
                _ => (member.topology.endpoints(), 0),
            },
            None if self.config.is_fabric() => {
                (self.config.nodes.len().max(LEAST_NODES) * MAX_NODE_PORTS, 0)
            }
            None => (settings.endpoints.0, 0),
        };
        Terms::new(Name { address, cluster: cluster as u16 }, mtu, peers)
    }

    /// Finds or makes a port for a process of `user`. Returns its name, and what that process is to be told.
    pub fn offer_endpoint(
        &mut self,
        settings: &MessageSettings,
        user: u32,
    ) -> Result<(String, EndpointPort, Terms)> {
        let tenants: Vec<_> =
            self.entries().filter_map(|(_, entry)| entry.link.as_ref()?.facts().tenant).collect();
        let own = || {
            tenants.iter().filter(|tenant| tenant.user == user).map(|tenant| &tenant.identity.terms)
        };
        if tenants.len() >= settings.endpoints.0 {
            return Err(failure!(
                "it has {} endpoints, which is the limit that `endpoints` sets",
                tenants.len()
            ));
        } else if own().count() >= settings.endpoints_per_user.0 {
            return Err(failure!(
                "user {user} has {} endpoints, which is the limit that `endpoints_per_user` sets",
                own().count()
            ));
        }
        let vacant = |switch: &Self| {
            let is_free = |(port, endpoint): &(PortId, &EndpointPort)| {
                endpoint.vacancy().is_some()
                    && switch.entries[*port].as_ref().is_some_and(|it| it.is_enabled)
            };
            switch.endpoint_ports().find(is_free).map(|(port, endpoint)| (port, endpoint.clone()))
        };
        if vacant(self).is_none() && !self.config.is_network() {
            self.change(self.config.with_endpoint()?)?;
        }
        let (port, endpoint) = vacant(self).ok_or_else(|| {
            failure!("none of its ports is a free `endpoint:`, and a network cannot gain ports")
        })?;
        let port_settings = self.entry(port).settings.clone();
        let terms = self.terms(settings, port, port_settings.mtu());
        let need = Megabytes::covering(own().chain([&terms]).map(endpoint::bytes).sum());
        if need.0 > settings.megabytes_per_user.0 {
            return Err(failure!(
                "user {user} would have {need} for endpoints, and `megabytes_per_user` is {}",
                settings.megabytes_per_user
            ));
        }
        Ok((port_settings.name().into(), endpoint, terms))
    }

    /// Removes the ports that were made for processes that have long gone.
    pub fn retire_endpoints(&mut self) -> Result<()> {
        let expired = self
            .endpoint_ports()
            .filter(|(_, endpoint)| endpoint.vacancy().is_some_and(|time| time > LINGER));
        let expired = expired
            .filter_map(|(port, _)| Some(&self.entries[port].as_ref()?.settings))
            .filter(|port| port.is_on_demand());
        let mut wanted = None;
        for port in expired {
            wanted = Some(wanted.as_ref().unwrap_or(&*self.config).without_port(port.name())?);
        }
        wanted.map_or(Ok(()), |wanted| self.change(wanted).map(drop))
    }
}
