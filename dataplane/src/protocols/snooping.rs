//! IGMP and MLD snooping (RFC 4541): which ports have members of each group, and which have routers.
//!
//! Hosts repeat their reports only when they are asked. So a membership ages only while its VLAN has a querier.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use control::topology::Endpoint;
use control::{PortId, PortSet};
use serde::{Deserialize, Serialize};

use super::Timer;
use super::membership::{Membership, QUERY_SECONDS, Subject};
use crate::bridge::{GroupTable, Listeners, REPORTS};
use crate::frame::ethernet::Vlan;
use crate::frame::ip::is_link_local;

/// On one switch, over all VLANs.
pub const MAX_GROUPS: usize = 2048;
const MAX_ROUTER_PORTS: usize = 1024;
/// Two queries and an answer's time.
const LIFETIME: Duration = Duration::from_secs(2 * QUERY_SECONDS as u64 + 10);
/// After a leave the port is asked twice, with this long for each answer.
const LAST_MEMBER_PATIENCE: Duration = Duration::from_millis(400);
const LEAVING: Duration = Duration::from_secs(1);
const GENERAL_PATIENCE: Duration = Duration::from_secs(2);
/// The table is aged, and shown to the other nodes, no more often than this.
const SWEEP_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Joined,
    /// With whether it has been asked the second time.
    Leaving(bool),
}

/// A query to send.
pub(super) struct Query {
    pub port: PortId,
    pub vlan: Vlan,
    pub subject: Subject,
    pub patience: Duration,
}

/// What a node of a fabric tells the others. Each number has a bit for each of its ports.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Notice {
    members: Vec<(u16, IpAddr, u32)>,
    routers: Vec<(u16, u32)>,
    /// The VLANs in which it hears a querier, each with whether that is for IPv6.
    queriers: BTreeSet<(u16, bool)>,
    is_incomplete: bool,
}

#[derive(Default)]
pub(super) struct Snooping {
    /// Whether it asks every port itself, while it hears no other querier.
    pub is_querier: bool,
    /// The ports that are always taken to have a router, with their VLANs.
    static_routers: BTreeSet<(Vlan, PortId)>,
    members: BTreeMap<(Vlan, IpAddr), BTreeMap<PortId, (Stage, Timer)>>,
    routers: BTreeMap<(Vlan, PortId), Timer>,
    queriers: BTreeMap<(Vlan, bool), Timer>,
    /// Until then, a report that had no room may still hold.
    incomplete_for: Timer,
    /// By the first endpoint of each.
    peers: BTreeMap<u32, Notice>,
    query_in: Timer,
    unswept: Duration,
    pub queries: Vec<Query>,
    pub has_changed: bool,
}

impl Snooping {
    pub fn set_static_routers(&mut self, routers: BTreeSet<(Vlan, PortId)>) {
        self.has_changed |= self.static_routers != routers;
        self.static_routers = routers;
    }

    pub fn set_peer(&mut self, first: Endpoint, notice: Option<Notice>) {
        match notice {
            Some(notice) => _ = self.peers.insert(first.0, notice),
            None => _ = self.peers.remove(&first.0),
        }
        self.has_changed = true;
    }

    /// Forgets all about a port in the VLANs that `is_gone` chooses.
    pub fn forget(&mut self, port: PortId, is_gone: impl Fn(Vlan) -> bool) {
        self.members.retain(|&(vlan, _), ports| {
            ports.retain(|&other, _| other != port || !is_gone(vlan));
            !ports.is_empty()
        });
        self.routers.retain(|&(vlan, other), _| other != port || !is_gone(vlan));
        self.has_changed = true;
    }

    fn hears_querier(&self, vlan: Vlan, is_v6: bool) -> bool {
        self.queriers.contains_key(&(vlan, is_v6))
            || self.peers.values().any(|peer| peer.queriers.contains(&(vlan.number(), is_v6)))
    }

    /// Asks a port for all its groups, in `vlans` and in any others that it has members in.
    pub fn ask(&mut self, port: PortId, vlans: impl Iterator<Item = Vlan>, only_unqueried: bool) {
        let joined = self
            .members
            .iter()
            .filter(|(_, ports)| ports.contains_key(&port))
            .map(|(&(vlan, _), _)| vlan);
        for vlan in vlans.chain(joined).collect::<BTreeSet<_>>() {
            for is_v6 in [false, true] {
                if !(only_unqueried && self.hears_querier(vlan, is_v6)) {
                    self.queries.push(Query {
                        port,
                        vlan,
                        subject: Subject::All { is_v6 },
                        patience: GENERAL_PATIENCE,
                    });
                }
            }
        }
    }

    fn note_router(&mut self, port: PortId, vlan: Vlan) {
        if self.routers.len() < MAX_ROUTER_PORTS || self.routers.contains_key(&(vlan, port)) {
            self.has_changed |= self.routers.insert((vlan, port), Timer(LIFETIME)).is_none();
        }
    }

    /// A switch that asks on its own behalf is no router, but must hear the reports. It is asked in return,
    /// so that it knows the same of this one.
    fn note_switch(&mut self, port: PortId, vlan: Vlan) {
        let key = (vlan, REPORTS);
        if (self.members.len() < MAX_GROUPS || self.members.contains_key(&key))
            && self
                .members
                .entry(key)
                .or_default()
                .insert(port, (Stage::Joined, Timer(LIFETIME)))
                .is_none()
        {
            self.has_changed = true;
            self.ask(port, [vlan].into_iter(), false);
        }
    }

    pub fn handle_message(&mut self, port: PortId, vlan: Vlan, message: Membership) {
        let records = match message {
            Membership::Query { querier: None, .. } => return self.note_switch(port, vlan),
            Membership::Query { querier: Some(querier), group } => {
                if group.is_none() && self.queriers.len() < 2 * MAX_ROUTER_PORTS {
                    self.has_changed |=
                        self.queriers.insert((vlan, querier.is_ipv6()), Timer(LIFETIME)).is_none();
                }
                return self.note_router(port, vlan);
            }
            Membership::Hello => return self.note_router(port, vlan),
            Membership::Report(records) => records,
        };
        for (group, is_wanted) in
            records.into_iter().filter(|&(group, _)| group.is_multicast() && !is_link_local(group))
        {
            let key = (vlan, group);
            if !is_wanted {
                // Another host behind the port may still be a member.
                if let Some(member @ (Stage::Joined, _)) =
                    self.members.get_mut(&key).and_then(|ports| ports.get_mut(&port))
                {
                    *member = (Stage::Leaving(false), Timer(LEAVING));
                    self.queries.push(Query {
                        port,
                        vlan,
                        subject: Subject::Group(group),
                        patience: LAST_MEMBER_PATIENCE,
                    });
                }
            } else if self.members.len() < MAX_GROUPS || self.members.contains_key(&key) {
                self.has_changed |= self
                    .members
                    .entry(key)
                    .or_default()
                    .insert(port, (Stage::Joined, Timer(LIFETIME)))
                    .is_none();
            } else {
                self.has_changed |=
                    std::mem::replace(&mut self.incomplete_for, Timer(LIFETIME)).is_over();
            }
        }
    }

    /// Says whether it is time for the querier to [`ask`](Self::ask) every port.
    pub fn handle_time(&mut self, elapsed: Duration) -> bool {
        self.unswept += elapsed;
        if self.unswept < SWEEP_PERIOD {
            return false;
        }
        let (elapsed, mut members, mut has_changed) =
            (std::mem::take(&mut self.unswept), std::mem::take(&mut self.members), false);
        let mut lasts = |timer: &mut Timer, elapsed| {
            has_changed |= timer.run(elapsed);
            !timer.is_over()
        };
        self.routers.retain(|_, timer| lasts(timer, elapsed));
        self.queriers.retain(|_, timer| lasts(timer, elapsed));
        members.retain(|&(vlan, group), ports| {
            let ages =
                group != REPORTS && (self.is_querier || self.hears_querier(vlan, group.is_ipv6()));
            ports.retain(|&port, (stage, timer)| {
                if *stage == Stage::Leaving(false) && timer.0 < LEAVING - LAST_MEMBER_PATIENCE {
                    *stage = Stage::Leaving(true);
                    self.queries.push(Query {
                        port,
                        vlan,
                        subject: Subject::Group(group),
                        patience: LAST_MEMBER_PATIENCE,
                    });
                }
                lasts(timer, if ages || *stage != Stage::Joined { elapsed } else { Duration::ZERO })
            });
            !ports.is_empty()
        });
        // Without a querier, the host that had no room will not report again, so its group stays flooded.
        if !self.incomplete_for.is_over() && (self.is_querier || !self.queriers.is_empty()) {
            lasts(&mut self.incomplete_for, elapsed);
        }
        (self.members, self.has_changed) = (members, self.has_changed || has_changed);
        let is_due = self.is_querier && self.query_in.run(elapsed);
        if is_due {
            self.query_in = Timer(Duration::from_secs(QUERY_SECONDS.into()));
        }
        is_due
    }

    /// The table for the workers, and the notice for the other nodes.
    pub fn publish(&self) -> (GroupTable, Notice) {
        let mut table =
            GroupTable { is_incomplete: !self.incomplete_for.is_over(), ..GroupTable::default() };
        let local = |ports: PortSet| Listeners { ports, remote: Vec::new() };
        table.members.extend(
            self.members.iter().map(|(&key, ports)| (key, local(ports.keys().copied().collect()))),
        );
        for &(vlan, port) in self.routers.keys().chain(&self.static_routers) {
            table.routers.entry(vlan).or_default().ports.insert(port);
        }
        let bits = |listeners: &Listeners| listeners.ports.0[0] as u32;
        let notice = Notice {
            members: table
                .members
                .iter()
                .map(|(&(vlan, group), ports)| (vlan.number(), group, bits(ports)))
                .collect(),
            routers: table
                .routers
                .iter()
                .take(MAX_ROUTER_PORTS)
                .map(|(vlan, ports)| (vlan.number(), bits(ports)))
                .collect(),
            queriers: self.queriers.keys().map(|&(vlan, is_v6)| (vlan.number(), is_v6)).collect(),
            is_incomplete: table.is_incomplete,
        };
        for (&first, peer) in &self.peers {
            let endpoints = |bits: u32| {
                (0..u32::BITS)
                    .filter(move |port| bits >> port & 1 == 1)
                    .map(move |port| Endpoint(first + port))
            };
            for &(vlan, group, bits) in &peer.members {
                table
                    .members
                    .entry((Vlan::new(vlan), group))
                    .or_default()
                    .remote
                    .extend(endpoints(bits));
            }
            peer.routers.iter().for_each(|&(vlan, bits)| {
                table.routers.entry(Vlan::new(vlan)).or_default().remote.extend(endpoints(bits))
            });
            table.is_incomplete |= peer.is_incomplete;
        }
        (table, notice)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    fn group(nth: usize) -> IpAddr {
        Ipv6Addr::from_bits(0xff3e << 112 | nth as u128).into()
    }

    #[test]
    fn memberships_age_only_under_a_querier_and_a_full_table_floods_what_it_lacks() {
        let (mut snooping, port, vlan) = (Snooping::default(), PortId::new(31), Vlan::new(4000));
        snooping.handle_message(
            port,
            vlan,
            Membership::Report((0..MAX_GROUPS).map(|nth| (group(nth), true)).collect()),
        );
        snooping.handle_time(10 * LIFETIME);
        let (table, notice) = snooping.publish();
        assert!(table.members.len() == MAX_GROUPS && !table.is_incomplete);
        assert!(
            postcard::to_allocvec(&notice).unwrap().len() + 13 * MAX_ROUTER_PORTS < 65_000,
            "it fits one record"
        );

        snooping.handle_message(port, vlan, Membership::Report(vec![(group(MAX_GROUPS), true)]));
        assert!(snooping.publish().0.is_incomplete);
        for _ in 0..3 {
            snooping.handle_message(
                port,
                vlan,
                Membership::Query { querier: Some(group(0)), group: None },
            );
            snooping.handle_time(LIFETIME / 2);
        }
        let table = snooping.publish().0;
        assert!(
            table.members.is_empty()
                && !table.is_incomplete
                && table.routers[&vlan].ports.contains(port)
        );
    }
}
