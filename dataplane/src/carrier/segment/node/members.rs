//! The nodes and ports of the fabric, which come and go while it runs.
//!
//! A node talks only to those that its own file names. Each tells the others which ports it has,
//! so their files need not agree on that.

use bytes::Buf;
use control::{PortId, PortSet64};

use super::Node;
use crate::carrier::RemotePort;
use crate::carrier::segment::peer::Peer;
use crate::carrier::segment::record::{MAX_CARGO, NOTICES, Record, Violation};
use crate::carrier::segment::wire::NodeKey;
use crate::carrier::segment::{FabricConfig, MAX_NODE_PORTS, NodeId, PeerStatus};
use crate::crossbar::CargoStore;
use crate::frame::ethernet::Vlan;
use crate::transport::session::Session;

/// For each port: whether it is open, its count of flushes, and its VLAN.
const PORT_BYTES: usize = 4;
/// The subject of the notice that describes a node's file.
pub(super) const TERMS: usize = 0;
/// Longer terms are cut short.
const MAX_TERMS: usize = 60_000;

impl<S: CargoStore> Node<S> {
    /// Takes another list of nodes. Those that stay must keep their places, and lose nothing. This allocates.
    pub fn reconfigure(&mut self, config: &FabricConfig) {
        self.tuning = config.tuning();
        self.succession = config.nodes.iter().map(|node| node.place).collect();
        self.places = config.nodes.iter().map(|node| (node.key(), node.place)).collect();
        for node in self.others {
            if self.places.get(&self.peers[node.index()].key) != Some(&node) {
                self.remove(node);
            }
        }
        self.set_notice(TERMS, config.terms.as_bytes()[..config.terms.len().min(MAX_TERMS)].into());
        for node in &config.nodes {
            let mut new = |key, has_streams| {
                Peer::new(key, Session::new(&mut self.rng), has_streams, &self.tuning)
            };
            let places = self.peers.len().max(node.place.index() + 1);
            self.peers.resize_with(places, || new(NodeKey::default(), false));
            let peer = &mut self.peers[node.place.index()];
            if peer.key != node.key() {
                *peer = new(node.key(), node.place != self.me);
            }
            peer.paths.resize(node.uplinks.max(self.uplinks.len()));

            self.others.set(node.place, node.place != self.me);
        }
        self.choose_leader();
    }

    fn remove(&mut self, node: NodeId) {
        self.start_afresh(node);
        self.peers[node.index()] =
            Peer::new(NodeKey::default(), Session::new(&mut self.rng), false, &self.tuning);
        self.counters.peers[node] = PeerStatus::default();
        self.others.remove(node);
        self.awaited.remove(node);
        self.arbiter.remove(node);
        self.petitioner.forget(node);
    }

    /// At the start, frames wait a little for the other nodes, which are taken to have the ports that the file gives them.
    pub(super) fn await_all(&mut self, config: &FabricConfig) {
        for node in config.nodes.iter().filter(|node| node.place != config.me) {
            self.peers[node.place.index()].ports[..node.ports].fill(RemotePort::OPEN);
        }
        (self.awaited, self.changed) = (self.others, self.others);
    }

    /// Says which of its own ports are open. For each of those `vlan_of` gives the one VLAN that it is
    /// in, or [`Vlan::NONE`] if it may be in any. This allocates when a port is first opened.
    pub fn set_ports(&mut self, vlan_of: impl Fn(PortId) -> Option<Vlan>) {
        for port in PortSet64::first(MAX_NODE_PORTS) {
            let (before, vlan) = (self.own_ports[port.index()], vlan_of(port));
            vlan.iter().for_each(|_| self.ports.reserve(port));
            self.describe(
                port,
                RemotePort { is_open: vlan.is_some(), vlan: vlan.unwrap_or_default(), ..before },
            );
        }
    }

    pub(super) fn describe(&mut self, port: PortId, state: RemotePort) {
        if std::mem::replace(&mut self.own_ports[port.index()], state) != state {
            self.peers.iter_mut().for_each(|peer| peer.lacks_ports = true);
        }
    }

    /// What `node` has said of its file in this session.
    pub fn terms_of(&self, node: NodeId) -> &[u8] {
        self.peers.get(node.index()).map_or(&[], |peer| &peer.notices[TERMS])
    }

    /// Keeps up to 65,535 bytes about `subject` before all other nodes. A node may be told only the last of several.
    pub fn set_notice(&mut self, subject: usize, mut notice: Vec<u8>) {
        notice.truncate(u16::MAX.into());
        if self.notices[subject] != notice {
            self.notices[subject] = notice;
            self.peers.iter_mut().for_each(|peer| peer.lacks_notices[subject] = true);
        }
    }

    /// Whether [`take_notices`](Self::take_notices) would yield any.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.noticed.is_empty()
    }

    /// The notices of each node that has changed one since the last call. Those of a node without a session are empty.
    pub fn take_notices(&mut self) -> impl Iterator<Item = (NodeId, &[Vec<u8>; NOTICES])> {
        std::mem::take(&mut self.noticed)
            .into_iter()
            .map(|node| (node, &self.peers[node.index()].notices))
    }

    /// Writes into a peer's stream what it has not been told, unless the stream is backed up.
    #[cold]
    pub(super) fn introduce(&mut self, node: NodeId) {
        let Peer { outbox, sender, lacks_ports, lacks_notices, .. } = &mut self.peers[node.index()];
        if sender.unsent() < MAX_CARGO && std::mem::take(lacks_ports) {
            let list = self.own_ports.map(|RemotePort { is_open, vlan, flushes, .. }| {
                let [high, low] = vlan.number().to_be_bytes();
                [is_open.into(), flushes, high, low]
            });
            outbox.write(
                Record::Ports((list.len() * PORT_BYTES) as u16),
                list.as_flattened(),
                sender,
            );
        }
        for (subject, (notice, is_lacking)) in self.notices.iter().zip(lacks_notices).enumerate() {
            if sender.unsent() < MAX_CARGO && std::mem::take(is_lacking) {
                outbox.write(Record::Notice(subject as u8, notice.len() as u16), notice, sender);
            }
        }
    }
}

/// Reads the cargo of a [`Record::Ports`].
pub(super) fn read_ports(mut list: &[u8]) -> Result<[RemotePort; MAX_NODE_PORTS], Violation> {
    if list.len() != MAX_NODE_PORTS * PORT_BYTES {
        return Err(Violation);
    }
    Ok(std::array::from_fn(|_| {
        let (is_open, flushes, vlan) =
            (list.get_u8() & 1 == 1, list.get_u8(), Vlan::new(list.get_u16()));
        RemotePort { is_open, flushes, vlan, is_unreachable: false }
    }))
}
