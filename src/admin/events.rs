//! What changes in a switch, for the clients that have asked to hear of it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use crossbeam::channel::{self, Receiver, Sender};
use dataplane::bridge::{Flap, Location, Memory};
use dataplane::carrier::routed::LinkState;
use dataplane::frame::ethernet::Vlan;
use schemars::JsonSchema;
use serde::Serialize;

use super::protocols::{
    BondRow, GroupRow, NeighbourRow, TreeRow, bonds, changed, groups, neighbours, tree,
};
use crate::error::{Code, Result, failure};
use crate::runtime::{PortStatus, Status};

/// Half of the socket's connections are left for requests.
const MAX_SUBSCRIBERS: usize = 16;
/// The events that may wait for one subscriber.
const BACKLOG: usize = 8192;

/// One line of the stream of events.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Event {
    /// When the switch noticed it, as in RFC 3339.
    time: String,
    #[serde(flatten)]
    change: Change,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Change {
    /// A port has been added.
    PortAdded { port: String },
    /// A port has been removed.
    PortRemoved { port: String },
    /// A port's link has come or gone, or its device has.
    Link { port: String, up: bool, absent: bool },
    /// A port has stalled, or moves again.
    Stall { port: String, stalled: bool },
    /// An address has been heard at another port. All other switches together count as one port.
    AddressMoved { address: String, vlan: Option<u16>, from: String, to: String },
    /// A node of a fabric has joined, or has been lost or removed.
    Node { node: String, up: bool },
    /// A link of a network has come up or gone down.
    NetworkLink { link: String, up: bool },
    /// A member of a bond has another state.
    Bond(BondRow),
    /// A port has another role or state in the spanning tree.
    SpanningTree(TreeRow),
    /// LLDP has heard a neighbour, or one that it knew now differs from its port or no longer does.
    Neighbour(NeighbourRow),
    /// A neighbour has left, or has not been heard for too long.
    NeighbourGone(NeighbourRow),
    /// A port has begun to get a group.
    GroupJoined(GroupRow),
    /// A port no longer gets a group.
    GroupLeft(GroupRow),
    /// This many events were left out here, because they came too fast or were not read.
    Missed { events: u64 },
}

struct Subscriber {
    events: Sender<Event>,
    missed: u64,
}

impl Subscriber {
    /// Once it has missed one, it misses all until it has been told so.
    fn tell(&mut self, event: Event) {
        self.missed += u64::from(self.missed > 0 || self.events.try_send(event).is_err());
    }

    fn report_missed(&mut self, time: &str) {
        let notice = Event { time: time.into(), change: Change::Missed { events: self.missed } };
        if self.missed > 0 && self.events.try_send(notice).is_ok() {
            self.missed = 0;
        }
    }
}

#[derive(Default)]
pub struct Events(Mutex<Vec<(u64, Subscriber)>>);

/// Dropping it ends the subscription.
pub struct Subscription<'a> {
    pub events: Receiver<Event>,
    id: u64,
    hub: &'a Events,
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.hub.subscribers().retain(|(id, _)| *id != self.id);
    }
}

impl Events {
    fn subscribers(&self) -> std::sync::MutexGuard<'_, Vec<(u64, Subscriber)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self) -> Result<Subscription<'_>> {
        let (mut subscribers, (sender, events), id) =
            (self.subscribers(), channel::bounded(BACKLOG), fastrand::u64(..));
        if subscribers.len() == MAX_SUBSCRIBERS {
            return Err(failure!(
                "{MAX_SUBSCRIBERS} clients are following events, which is the limit. End one first"
            )
            .with_code(Code::Busy));
        }
        subscribers.push((id, Subscriber { events: sender, missed: 0 }));
        Ok(Subscription { events, id, hub: self })
    }

    /// Tells the subscribers how two looks at the switch differ, and which addresses have moved.
    pub fn publish(&self, before: &Status, now: &Status, memory: &Memory) {
        let mut changes = port_changes(before, now);
        changes.extend(peer_changes(before, now));
        changes.extend(protocol_changes(before, now));
        let name = |location| match location {
            Location::Port(port) => now.logical_name(port).to_owned(),
            Location::Endpoint(_) => {
                if now.config.is_fabric() { "uplink" } else { "network" }.into()
            }
        };
        let missed = memory.take_moves(|Flap { station, from, .. }| {
            let vlan = (station.vlan != Vlan::NONE).then_some(station.vlan.number());
            changes.push(Change::AddressMoved {
                address: station.address.to_string(),
                vlan,
                from: name(from),
                to: name(station.location),
            });
        });
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        for (_, subscriber) in &mut *self.subscribers() {
            changes.iter().for_each(|change| {
                subscriber.tell(Event { time: time.clone(), change: change.clone() })
            });
            subscriber.missed += missed;
            subscriber.report_missed(&time);
        }
    }
}

fn port_changes(before: &Status, now: &Status) -> Vec<Change> {
    let find = |status: &Status, port: &PortStatus| {
        status.ports.iter().position(|other| {
            other.name() == port.name() && other.settings.device == port.settings.device
        })
    };
    let gone = before.ports.iter().filter(|port| find(now, port).is_none());
    let mut changes: Vec<_> =
        gone.map(|port| Change::PortRemoved { port: port.name().into() }).collect();
    for port in &now.ports {
        let (was, name) =
            (find(before, port).map(|index| &before.ports[index]), || port.name().to_owned());
        let link = |port: &PortStatus| (port.has_link(), port.link_changes, port.is_absent);
        changes.extend(was.is_none().then(|| Change::PortAdded { port: name() }));
        if was.is_none_or(|was| link(was) != link(port)) {
            changes.push(Change::Link {
                port: name(),
                up: port.has_link(),
                absent: port.is_absent,
            });
        }
        if was.is_some_and(|was| was.is_stalled) != port.is_stalled {
            changes.push(Change::Stall { port: name(), stalled: port.is_stalled });
        }
    }
    changes
}

fn protocol_changes(before: &Status, now: &Status) -> impl Iterator<Item = Change> {
    // The table can be long, and is replaced whenever it changes.
    let is_same = Arc::ptr_eq(&before.protocols.groups, &now.protocols.groups);
    let [old, new] = [before, now].map(|status| {
        if is_same { HashSet::new() } else { HashSet::<_>::from_iter(groups(status)) }
    });
    itertools::chain!(
        changed(before, now, bonds, BondRow::key).into_iter().map(Change::Bond),
        changed(before, now, tree, TreeRow::key).into_iter().map(Change::SpanningTree),
        changed(now, before, neighbours, NeighbourRow::key).into_iter().map(Change::NeighbourGone),
        changed(before, now, neighbours, |row| (row.key(), row.mismatch.clone()))
            .into_iter()
            .map(Change::Neighbour),
        (&old - &new).into_iter().map(Change::GroupLeft),
        (&new - &old).into_iter().map(Change::GroupJoined),
    )
}

/// A session or a link that has ended and begun again between the two looks is told as both.
fn peer_changes(before: &Status, now: &Status) -> Vec<Change> {
    let nodes = |status: &Status| {
        let up = status.peers().filter(|(_, peer)| peer.is_up);
        up.map(|(name, peer)| (true, name.to_owned(), peer.sessions_ended)).collect::<Vec<_>>()
    };
    let links = |status: &Status| {
        let up = status.links().filter(|link| link.report.status.state == LinkState::Up);
        up.map(|link| (false, link.port.name().to_owned(), link.report.status.counters.failures))
            .collect::<Vec<_>>()
    };
    let [before, now] = [before, now].map(|status| [nodes(status), links(status)].concat());
    let only = |these: &[(bool, String, u64)], those: &[_], up| {
        let change = |(is_node, name, _): &(bool, String, _)| match is_node {
            true => Change::Node { node: name.clone(), up },
            false => Change::NetworkLink { link: name.clone(), up },
        };
        these.iter().filter(|peer| !those.contains(*peer)).map(change).collect::<Vec<_>>()
    };
    [only(&before, &now, false), only(&now, &before, true)].concat()
}
