//! Turning the switch's [`Stack`]: bonds, the spanning tree, LLDP and snooping.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use control::{Lane, PortId, PortSet};
use dataplane::bridge::Tagging;
use dataplane::carrier::segment;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::ethernet::{HEADER, TAG, Vlan};
use dataplane::protocols::{Advertisement, BondSettings, StackPort, StackSettings, Topic};

use super::Switch;
use super::port_entry::PortEntry;
use crate::drivers::{Carrier, link};
use crate::error::Result;
use crate::host::Identity;
use crate::runtime::plan::members;
use crate::runtime::worker::Worker;

/// Each with the subject that its notices have between the nodes of a fabric.
const TOPICS: [(usize, Topic); 2] = [(1, Topic::Tree), (2, Topic::Groups)];

/// What the workers were last told of the stack.
#[derive(Default)]
pub struct Published {
    pub ways: Vec<(PortId, Option<PortId>)>,
    notices: [Vec<u8>; TOPICS.len()],
}

fn advertisement(PortEntry { settings, .. }: &PortEntry, identity: &Identity) -> Advertisement {
    let tagging = settings.tagging();
    let named = tagging.vlans().filter(|_| tagging != Tagging::Transparent);
    Advertisement {
        chassis: identity.address.to_string(),
        port: settings.name().into(),
        port_description: Some(settings.device.name().into()),
        system: Some(identity.name.clone()),
        system_description: Some(concat!("osmosis ", env!("CARGO_PKG_VERSION")).into()),
        port_vlan: Some(tagging.untagged().number()).filter(|&vlan| vlan != 0),
        vlans: named.map(Vlan::number).collect(),
        max_frame: Some((settings.mtu() + HEADER + TAG) as u16),
        pfc: Some(if settings.flow_control() == FlowControl::Pfc { u8::MAX } else { 0 }),
    }
}

impl Switch {
    fn bridged_entries(&self) -> impl Iterator<Item = (PortId, &PortEntry)> {
        self.entries().filter(|(_, entry)| entry.settings.is_bridged())
    }

    fn stack_port(&self, entry: &PortEntry) -> StackPort {
        let settings = &entry.settings;
        // A bond's cost is that of its fastest member, so that losing another one moves no tree.
        let siblings = self
            .bridged_entries()
            .filter(|(_, other)| other.settings.logical().name() == settings.logical().name());
        let speed = siblings
            .filter_map(|(_, other)| other.settings.speed.or(other.carrier().speed()))
            .max_by_key(|speed| speed.0);
        StackPort {
            is_up: entry.is_enabled && entry.carrier() != Carrier::Down,
            tagging: settings.tagging(),
            tree: settings.in_tree(speed),
            has_bpdu_guard: settings.has_bpdu_guard(),
            has_router: settings.has_multicast_router(),
            advertisement: advertisement(entry, &self.identity),
        }
    }

    /// Tells the stack of the settings and the links as they are now.
    pub(super) fn configure_stack(&mut self) {
        let (bridge, address) = (&self.config.bridge, self.identity.address);
        let bonds = self.config.bonds().map(|bond| BondSettings {
            members: members(
                bond,
                self.bridged_entries().map(|(port, entry)| (port, &*entry.settings)),
            ),
            lacp: bond.lacp(),
        });
        let settings = StackSettings {
            address,
            node: self.number(),
            bonds: bonds.filter(|bond| !bond.members.is_empty()).collect(),
            tree: bridge.tree(address),
            has_lldp: bridge.lldp,
            snooping: bridge.multicast_snooping.then_some(bridge.multicast_querier),
        };
        let ports = self.bridged_entries().filter(|_| self.config.has_protocols());
        let ports: BTreeMap<_, _> =
            ports.map(|(port, entry)| (port, self.stack_port(entry))).collect();
        self.stack.configure(settings, ports);
    }

    /// Does what is due, and says whether the workers need a new plan for it.
    pub(super) fn turn_stack(&mut self) -> Result<bool> {
        if self.shared.has_notices.swap(false, Ordering::Relaxed) {
            let take = |worker: &mut Worker| {
                worker.node().map(|node| {
                    node.take_notices().map(|(place, all)| (place, all.clone())).collect::<Vec<_>>()
                })
            };
            for (place, mut notices) in self.threads.ask(|_| take)?.into_iter().flatten().flatten()
            {
                for (subject, topic) in TOPICS {
                    let first = segment::endpoint(place, PortId::new(0));
                    self.stack.handle_notice(
                        topic,
                        place,
                        first,
                        std::mem::take(&mut notices[subject]),
                    );
                }
            }
        }
        let inputs = Lane::ALL
            .into_iter()
            .fold(PortSet::ALL, |inputs, lane| inputs & self.shared.signals.pressure(lane));
        let held = self
            .bridged_entries()
            .map(|(port, _)| port)
            .filter(|&port| inputs.contains(port))
            .collect();
        self.stack.turn(self.shared.clock.now(), held);

        let notices = TOPICS.map(|(_, topic)| self.stack.notice(topic).to_vec());
        if self.config.is_fabric() && notices != self.published.notices {
            self.threads.ask(|_| {
                let notices = TOPICS.into_iter().zip(notices.clone());
                |worker: &mut Worker| {
                    worker.node().map(|node| {
                        notices.for_each(|((subject, _), notice)| node.set_notice(subject, notice))
                    })
                }
            })?;
            self.published.notices = notices;
        }
        if self.stack.is_hurried() {
            link::announce_change();
        }
        let ways = self.stack.ways();
        Ok(std::mem::replace(&mut self.published.ways, ways) != self.published.ways)
    }
}
