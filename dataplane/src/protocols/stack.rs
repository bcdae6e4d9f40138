//! The protocols that a control thread turns: bonds, and above them the spanning tree, LLDP and snooping.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, PortId, PortSet};

use super::bond::{Bond, BondSettings, MemberStatus};
use super::lacp::{Lacpdu, answer_marker};
use super::lldp::{Advertisement, Agent};
use super::membership::{Membership, query};
use super::rstp::shared::SpanningTree;
use super::rstp::{self, Bpdu, State};
use super::snooping::{Query, Snooping};
use super::start_frame;
use crate::bridge::{GroupTable, Inbox, Letter, Location, Memory, OUTBOX_FRAMES, Station, Tagging};
use crate::frame::ethernet::{ADDRESSES, Address, MIN_FRAME, Vlan, tag};

/// A thread that has not run for longer has not heard its neighbours either, so timers count no more than this.
const LONGEST_STEP: Duration = Duration::from_millis(500);
/// The frames that may wait for one port's outbox: its queries, and one for each station after a fail-over.
const MAX_BACKLOG: usize = 16_384;

/// What a switch runs. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct StackSettings {
    /// The bridge's own.
    pub address: Address,
    /// Its number among the nodes of a fabric.
    pub node: u32,
    /// All that it has.
    pub bonds: Vec<BondSettings>,
    /// `None` for no spanning tree.
    pub tree: Option<rstp::Settings>,
    /// Whether it speaks LLDP.
    pub has_lldp: bool,
    /// If it snoops, whether it is a querier too.
    pub snooping: Option<bool>,
}

/// One port. A member of a bond has its bond's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct StackPort {
    /// Whether it has a link, and has not been taken down.
    pub is_up: bool,
    /// Its VLANs.
    pub tagging: Tagging,
    /// What it is in the spanning tree.
    pub tree: rstp::PortSettings,
    /// Whether a BPDU shuts it.
    pub has_bpdu_guard: bool,
    /// Whether it always gets every group.
    pub has_router: bool,
    /// What LLDP says of it.
    pub advertisement: Advertisement,
}

/// What the nodes of a fabric keep before each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// The spanning tree.
    Tree,
    /// Multicast groups.
    Groups,
}

/// All that the protocols know, seen from outside.
#[derive(Clone, Debug, Default)]
pub struct StackStatus {
    /// Those of all bonds.
    pub members: Vec<MemberStatus>,
    /// The logical ports in the spanning tree.
    pub tree: Vec<(PortId, rstp::PortStatus)>,
    /// The ports whose frames the spanning tree or their bond does not take.
    pub closed: PortSet,
    /// The logical ports that BPDU guard has shut.
    pub guarded: PortSet,
    /// What the spanning tree has counted.
    pub topology_changes: u64,
    /// Each with the port that hears it.
    pub neighbours: Vec<(PortId, Advertisement)>,
    /// What snooping has learnt.
    pub groups: Arc<GroupTable>,
    /// The protocols' frames that were damaged.
    pub malformed_frames: u64,
    /// Those that came too fast, or to a port that takes no part.
    pub excess_frames: u64,
}

/// One switch's protocols. Its driver [configures](Self::configure) it and then [turns](Self::turn) it: ten times
/// a second, when the workers have frames for it, and at once again while it [is hurried](Self::is_hurried).
pub struct Stack {
    memory: Arc<Memory>,
    address: Address,
    ports: BTreeMap<PortId, StackPort>,
    bonds: Vec<Bond>,
    tree: Option<SpanningTree>,
    guarded: PortSet,
    /// By logical port, what has been applied of the tree, and whether it forwarded after the last turn.
    flushes: BTreeMap<PortId, u32>,
    forwarding: PortSet,
    agents: BTreeMap<PortId, Agent>,
    snooping: Option<Snooping>,
    /// By logical port.
    backlogs: BTreeMap<PortId, VecDeque<Vec<u8>>>,
    /// What the other nodes have last said, by their places, and what this one has to say.
    heard: [BTreeMap<PortId, (Endpoint, Vec<u8>)>; 2],
    notices: [Vec<u8>; 2],
    malformed_frames: u64,
    turned_at: Option<Instant>,
    seed: u32,
}

fn encode(notice: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_allocvec(notice).expect("each part has a known length")
}

impl Stack {
    /// It runs nothing yet. `seed` must differ from one start to the next.
    pub fn new(memory: Arc<Memory>, seed: u32) -> Self {
        let (address, ports, bonds, tree, guarded, flushes, forwarding, agents) =
            Default::default();
        let (snooping, backlogs, heard, notices, malformed_frames, turned_at) = Default::default();
        Self {
            memory,
            address,
            ports,
            bonds,
            tree,
            guarded,
            flushes,
            forwarding,
            agents,
            snooping,
            backlogs,
            heard,
            notices,
            malformed_frames,
            turned_at,
            seed,
        }
    }

    fn bond_of(&self, port: PortId) -> Option<&Bond> {
        self.bonds.iter().find(|bond| bond.settings.members.contains(&port))
    }

    fn logical(&self, port: PortId) -> PortId {
        self.bond_of(port).map_or(port, Bond::port)
    }

    /// The port that a logical port's own frames leave by, if it has a link.
    fn outlet(&self, port: PortId) -> Option<PortId> {
        self.bond_of(port).map_or(
            Some(port).filter(|port| self.ports.get(port).is_some_and(|it| it.is_up)),
            Bond::outlet,
        )
    }

    fn logical_ports(&self) -> impl Iterator<Item = (PortId, &StackPort)> {
        self.ports
            .iter()
            .filter(|&(&port, _)| self.logical(port) == port)
            .map(|(&port, settings)| (port, settings))
    }

    /// The address that a port's own frames come from.
    fn source(&self, port: PortId) -> Address {
        Address(self.address.0 ^ (port.index() as u64 + 1).swap_bytes() >> 16)
    }

    /// Takes the settings and the ports as they are now. What has not changed goes on undisturbed.
    pub fn configure(&mut self, settings: StackSettings, ports: BTreeMap<PortId, StackPort>) {
        let StackSettings { address, node, bonds, tree, has_lldp, snooping } = settings;
        let (mut old_bonds, old_ports) =
            (std::mem::take(&mut self.bonds), std::mem::replace(&mut self.ports, ports));
        let (has_new_address, mut regrouped) =
            (std::mem::replace(&mut self.address, address) != address, PortSet::EMPTY);
        for settings in bonds {
            let kept =
                old_bonds.iter().position(|old| old.settings == settings && !has_new_address);
            let mut bond = kept.map(|at| old_bonds.remove(at)).unwrap_or_else(|| {
                regrouped = settings.members.iter().copied().chain(regrouped).collect();
                Bond::new(settings, address)
            });
            bond.set_links(|port| self.ports.get(&port).is_some_and(|it| it.is_up));
            self.bonds.push(bond);
        }
        regrouped = old_bonds
            .iter()
            .flat_map(|bond| bond.settings.members.iter().copied())
            .chain(regrouped)
            .collect();
        self.memory.flush_ports(regrouped);

        let had = [self.tree.is_some(), self.snooping.is_some()];
        self.tree = tree.map(|settings| {
            let mut tree =
                self.tree.take().unwrap_or_else(|| SpanningTree::new(settings, node, self.seed));
            tree.settings = settings;
            tree
        });
        self.snooping = snooping.map(|is_querier| {
            let mut snooping = self.snooping.take().unwrap_or_default();
            snooping.is_querier = is_querier;
            let routers = self.logical_ports().filter(|(_, settings)| settings.has_router);
            snooping.set_static_routers(
                routers
                    .flat_map(|(port, settings)| {
                        settings.tagging.vlans().map(move |vlan| (vlan, port))
                    })
                    .collect(),
            );
            for (&port, _) in old_ports.iter().filter(|(port, old)| {
                self.ports.get(port).is_none_or(|new| new.tagging != old.tagging)
            }) {
                snooping.forget(port, |vlan| {
                    self.ports.get(&port).is_none_or(|new| !new.tagging.carries(vlan))
                });
                self.forwarding.remove(port);
            }
            snooping
        });
        for topic in [Topic::Tree, Topic::Groups].into_iter().filter(|&topic| !had[topic as usize])
        {
            self.heard[topic as usize]
                .clone()
                .into_iter()
                .for_each(|(place, (first, bytes))| self.handle_notice(topic, place, first, bytes));
        }
        if snooping.is_none() || !had[Topic::Groups as usize] {
            (self.forwarding, self.notices[Topic::Groups as usize]) = Default::default();
            self.memory.groups.store(Arc::default());
        }

        self.agents.retain(|port, _| has_lldp && self.ports.get(port).is_some_and(|it| it.is_up));
        for (&port, settings) in &self.ports {
            let is_member = self.bonds.iter().any(|bond| bond.settings.members.contains(&port));
            let inboxes = [
                (Inbox::Lacp, is_member),
                (Inbox::SpanningTree, tree.is_some()),
                (Inbox::Lldp, has_lldp),
                (Inbox::Snooping, snooping.is_some()),
            ];
            inboxes
                .into_iter()
                .filter(|(_, is_on)| *is_on)
                .for_each(|(inbox, _)| self.memory.mail.open(port, inbox));
            if has_lldp && settings.is_up {
                self.agents.entry(port).or_default().advertise(&settings.advertisement);
            }
        }
    }

    /// Takes what the node at `place` now says. It is empty if that node has gone. `first` is the endpoint of its first port.
    pub fn handle_notice(&mut self, topic: Topic, place: PortId, first: Endpoint, bytes: Vec<u8>) {
        match (topic, &mut self.tree, &mut self.snooping) {
            (Topic::Tree, Some(tree), _) => match postcard::from_bytes(&bytes) {
                Ok(notice) => _ = tree.peers.insert(place, notice),
                Err(_) => _ = tree.peers.remove(&place),
            },
            (Topic::Groups, _, Some(snooping)) => {
                snooping.set_peer(first, postcard::from_bytes(&bytes).ok())
            }
            _ => {}
        }
        self.heard[topic as usize].insert(place, (first, bytes));
    }

    /// Whether the spanning tree's root is reached through `port`.
    pub fn is_root_port(&self, port: PortId) -> bool {
        self.tree.as_ref().is_some_and(|tree| tree.status_of(port).role == rstp::Role::Root)
    }

    /// Shuts a port that BPDU guard had shut in an earlier process.
    pub fn guard(&mut self, port: PortId) {
        self.guarded.insert(port);
    }

    /// What this node says now. It is empty if it does not run that protocol.
    pub fn notice(&self, topic: Topic) -> &[u8] {
        &self.notices[topic as usize]
    }

    /// Does all that is due. `held` are the ports whose senders the switch is holding.
    pub fn turn(&mut self, now: Instant, held: PortSet) {
        let elapsed = self
            .turned_at
            .replace(now)
            .map_or(Duration::ZERO, |before| now.since(before).min(LONGEST_STEP));
        // Time passes first, so that none of it counts against what has only just come.
        self.turn_bonds(elapsed, held);
        self.turn_tree(elapsed, held);
        let is_query_due =
            self.snooping.as_mut().is_some_and(|snooping| snooping.handle_time(elapsed));
        for (port, inbox, letter) in self.memory.mail.collect() {
            self.malformed_frames +=
                u64::from(self.handle_letter(port, inbox, &letter, held).is_none());
        }
        let sources: Vec<_> = self.agents.keys().map(|&port| self.source(port)).collect();
        for ((&port, agent), source) in self.agents.iter_mut().zip(sources) {
            agent
                .turn(elapsed, held.contains(port))
                .into_iter()
                .for_each(|own| self.memory.mail.send(port, own.emit(self.address, source)));
        }
        self.turn_snooping(is_query_due);
        for (port, mut backlog) in std::mem::take(&mut self.backlogs) {
            let Some(outlet) = self.outlet(port) else { continue };
            // Half of the outbox is left for the protocols' own frames.
            let room = (OUTBOX_FRAMES / 2).saturating_sub(self.memory.mail.waiting(outlet));
            backlog
                .drain(..room.min(backlog.len()))
                .for_each(|frame| self.memory.mail.send(outlet, frame));
            self.backlogs.extend((!backlog.is_empty()).then_some((port, backlog)));
        }
    }

    /// `None` if the frame is damaged.
    fn handle_letter(
        &mut self,
        port: PortId,
        inbox: Inbox,
        Letter { vlan, frame }: &Letter,
        held: PortSet,
    ) -> Option<()> {
        let logical = self.logical(port);
        match inbox {
            Inbox::Lacp if let Some(answer) = answer_marker(frame, self.source(port)) => {
                self.memory.mail.send(port, answer)
            }
            Inbox::Lacp => {
                let pdu = Lacpdu::parse(frame)?;
                self.bonds.iter_mut().for_each(|bond| bond.handle_pdu(port, pdu));
                self.turn_bonds(Duration::ZERO, held);
                self.turn_tree(Duration::ZERO, held);
            }
            Inbox::SpanningTree if self.memory.deaf.contains(port) => {}
            Inbox::SpanningTree => {
                let bpdu = Bpdu::parse(frame)?;
                match self.ports.get(&logical).is_some_and(|settings| settings.has_bpdu_guard) {
                    true => self.guarded.insert(logical),
                    false => self.tree.iter_mut().for_each(|tree| tree.handle_bpdu(logical, bpdu)),
                }
                self.turn_tree(Duration::ZERO, held);
            }
            Inbox::Lldp => {
                let (heard, time_to_live) = Advertisement::parse(frame)?;
                self.agents
                    .entry(port)
                    .and_modify(|agent| agent.handle_advertisement(heard, time_to_live));
            }
            Inbox::Snooping => {
                let message = Membership::parse(frame)?;
                if let Some(snooping) =
                    self.snooping.as_mut().filter(|_| self.ports.contains_key(&logical))
                {
                    snooping.handle_message(logical, *vlan, message);
                }
            }
        }
        Some(())
    }

    fn turn_bonds(&mut self, elapsed: Duration, held: PortSet) {
        let (mut pdus, mut moved, mut failed) = (Vec::new(), Vec::new(), PortSet::EMPTY);
        for bond in &mut self.bonds {
            let had_link = bond.outlet().is_some();
            moved.extend(
                bond.turn(elapsed, held, |port, pdu| pdus.push((port, pdu))).then(|| bond.port()),
            );
            failed.set(bond.port(), had_link && bond.outlet().is_none());
        }
        self.memory.flush_ports(failed);
        // A member must collect before its partner is told that it does.
        self.memory.deaf.replace(self.bonds.iter().flat_map(Bond::deaf).collect());
        pdus.into_iter()
            .for_each(|(port, pdu)| self.memory.mail.send(port, pdu.emit(self.source(port))));
        for bond in moved
            .into_iter()
            .filter(|&bond| {
                self.tree.as_ref().is_none_or(|tree| tree.state(bond) == State::Forwarding)
            })
            .collect::<Vec<_>>()
        {
            self.teach(bond);
        }
    }

    /// Sends a RARP request in the name of each station behind the other ports, so that the next switch learns where they are now.
    fn teach(&mut self, bond: PortId) {
        // Snooping asks the ports afresh, so that their hosts tell that switch of their groups too.
        self.forwarding = PortSet::EMPTY;
        let memory = self.memory.clone();
        for (Station { address, vlan, .. }, _) in
            memory.table.stations().filter(|(station, _)| station.location != Location::Port(bond))
        {
            let request =
                [&[0, 1, 8, 0, 6, 4, 0, 3][..], &address.octets(), &[0; 4], &address.octets()]
                    .concat();
            self.queue(bond, vlan, [start_frame([0xff; 6], address, 0x8035), request].concat());
        }
    }

    /// Has a logical port send a frame in `vlan` when it has room, if it carries that.
    fn queue(&mut self, port: PortId, vlan: Vlan, mut frame: Vec<u8>) {
        let Some(StackPort { tagging, .. }) = self
            .ports
            .get(&port)
            .filter(|it| it.tagging.carries(vlan) && vlan != Vlan::OF_ENDPOINTS)
        else {
            return;
        };
        frame.resize(frame.len().max(MIN_FRAME), 0);
        frame.splice(
            ADDRESSES..ADDRESSES,
            (vlan != tagging.untagged()).then(|| tag(vlan.number())).into_iter().flatten(),
        );
        let backlog = self.backlogs.entry(port).or_default();
        backlog.extend(Some(frame).filter(|_| backlog.len() < MAX_BACKLOG));
    }

    fn turn_tree(&mut self, elapsed: Duration, held: PortSet) {
        let members = |port: PortId| {
            self.bond_of(port).map_or(PortSet::from_iter([port]), |bond| {
                bond.settings.members.iter().copied().collect()
            })
        };
        let is_guarded = |port: &PortId| {
            self.tree.is_some() && self.outlet(*port).is_some() && self.ports[port].has_bpdu_guard
        };
        let guarded: PortSet = self.guarded.into_iter().filter(is_guarded).collect();
        let ports = self.logical_ports().filter(|_| self.tree.is_some()).map(|(port, settings)| {
            let (is_enabled, is_held) = (
                self.outlet(port).is_some() && !guarded.contains(port),
                !(members(port) & held).is_empty(),
            );
            (port, members(port), rstp::PortSettings { is_enabled, is_held, ..settings.tree })
        });
        let ports: Vec<_> = ports.collect();
        self.guarded = guarded;
        let (mut discarding, mut learning, mut stale, mut bpdus) =
            (PortSet::EMPTY, PortSet::EMPTY, PortSet::EMPTY, Vec::new());
        if let Some(tree) = &mut self.tree {
            tree.set_ports(ports.iter().map(|&(port, _, settings)| (port, settings)));
            bpdus = tree.turn(elapsed);
            for ((port, status), (_, members, _)) in tree.status().zip(ports) {
                discarding = discarding
                    | if status.state == State::Forwarding { PortSet::EMPTY } else { members };
                learning = learning
                    | if status.state == State::Learning { members } else { PortSet::EMPTY };
                stale.set(
                    port,
                    self.flushes
                        .insert(port, status.flushes)
                        .is_some_and(|before| before != status.flushes),
                );
            }
        }
        self.memory.set_tree(discarding, learning);
        self.memory.flush_ports(stale);
        // A group's members may now be behind another port.
        self.forwarding = self.forwarding - stale;
        for (outlet, bpdu) in
            bpdus.into_iter().filter_map(|(port, bpdu)| Some((self.outlet(port)?, bpdu)))
        {
            self.memory.mail.send(outlet, bpdu.emit(self.source(outlet)));
        }
        self.notices[Topic::Tree as usize] =
            self.tree.as_ref().map(|tree| encode(&tree.notice)).unwrap_or_default();
    }

    fn turn_snooping(&mut self, is_query_due: bool) {
        let Some(mut snooping) = self.snooping.take() else { return };
        let forwards =
            |port: &PortId| self.outlet(*port).is_some() && !self.memory.discarding.contains(*port);
        let forwarding: PortSet =
            self.logical_ports().map(|(port, _)| port).filter(forwards).collect();
        let before = std::mem::replace(&mut self.forwarding, forwarding);
        (before - forwarding).into_iter().for_each(|port| snooping.forget(port, |_| true));
        let heard = LazyCell::new(|| {
            let place = |(Station { vlan, location, .. }, _)| match location {
                Location::Port(port) => Some((port, vlan)),
                Location::Endpoint(_) => None,
            };
            self.memory.table.stations().filter_map(place).collect::<BTreeSet<_>>()
        });
        for port in forwarding.into_iter().filter(|&port| is_query_due || !before.contains(port)) {
            let tagging = &self.ports[&port].tagging;
            // A transparent port carries all VLANs, and is asked only in those that it is known to use.
            let is_used = |&vlan: &Vlan| {
                *tagging != Tagging::Transparent
                    || vlan == tagging.untagged()
                    || heard.contains(&(port, vlan))
            };
            snooping.ask(port, tagging.vlans().filter(is_used), before.contains(port));
        }
        drop(heard);
        for Query { port, vlan, subject, patience } in snooping.queries.drain(..) {
            self.queue(port, vlan, query(self.source(port), subject, patience));
        }
        if std::mem::take(&mut snooping.has_changed) {
            let (table, notice) = snooping.publish();
            self.memory.groups.store(table.into());
            self.notices[Topic::Groups as usize] = encode(&notice);
        }
        self.snooping = Some(snooping);
    }

    /// Whether it has something to do within a few milliseconds.
    pub fn is_hurried(&self) -> bool {
        !self.backlogs.is_empty() || self.bonds.iter().any(Bond::is_moving)
    }

    /// For each member of a bond, the member that its queue is to leave by, if there is one.
    pub fn ways(&self) -> Vec<(PortId, Option<PortId>)> {
        self.bonds.iter().flat_map(Bond::ways).collect()
    }

    /// What it knows now.
    pub fn status(&self) -> StackStatus {
        let neighbours = self.agents.iter().flat_map(|(&port, agent)| {
            agent.neighbours.iter().map(move |(heard, _)| (port, heard.clone()))
        });
        StackStatus {
            members: self.bonds.iter().flat_map(Bond::status).collect(),
            tree: self.tree.iter().flat_map(SpanningTree::status).collect(),
            guarded: self.guarded,
            closed: self.memory.discarding.get() | self.memory.deaf.get(),
            topology_changes: self.tree.as_ref().map_or(0, SpanningTree::changes),
            neighbours: neighbours.collect(),
            groups: self.memory.groups.load_full(),
            malformed_frames: self.malformed_frames,
            excess_frames: self.memory.mail.dropped.load(Ordering::Relaxed),
        }
    }
}
