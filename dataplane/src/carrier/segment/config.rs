//! A fabric as one node's file describes it, and the times and sizes that follow from that.

use std::net::SocketAddr;
use std::time::Duration;

use control::topology::Endpoint;
use control::{ArbiterConfig, Cells, Line, PortId};
use serde::{Deserialize, Serialize};

use super::wire::{self, CELL, NodeKey};
use super::{Margins, Underlay};
use crate::carrier::seal::{self, Key};
use crate::crossbar::config::MIN_SPECULATION_CREDIT;
use crate::frame::ethernet::{FRAMING, MIN_FRAME};
use crate::transport;

/// A node's place in one node's tables, and on the crossbar of that node's arbiter. Another node
/// may give it another place.
pub type NodeId = PortId;

/// A node's ports are numbered below this.
pub const MAX_NODE_PORTS: usize = 32;
/// The most uplinks of a node, and so the most paths between two.
pub const MAX_UPLINKS: usize = 4;

/// Hellos in one `dead_after`. At 10% loss, all are lost once in 10^16.
pub(super) const HELLOS: u32 = 16;
/// How late a driver may poll without wasting any of the link. After a lull, this much of the
/// link's time may queue in the network.
const MIN_SLACK: Duration = Duration::from_micros(50);
/// A report from every node takes a tenth of the arbiter's link at most.
const LINK_BYTES_PER_REPORT: usize = 1300;
/// A window in cells is turned into a number of packets of this size.
const TYPICAL_PACKET: usize = 1024;

/// The number under which this node's transport and bridge know a port of `node`.
#[inline]
pub fn endpoint(node: NodeId, port: PortId) -> Endpoint {
    Endpoint((node.index() * MAX_NODE_PORTS + port.index()) as u32)
}

/// The node and the port that an [`endpoint`] stands for.
#[inline]
pub fn home(endpoint: Endpoint) -> (NodeId, PortId) {
    (NodeId::new(endpoint.index() / MAX_NODE_PORTS), PortId::new(endpoint.index() % MAX_NODE_PORTS))
}

/// What is sent again after a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Retransmission {
    /// Only the cells that were lost. The receiver keeps those that follow.
    Selective,
    /// The first that was lost and all after it, as in the paper.
    GoBackN,
}

/// One node of a fabric.
#[derive(Clone, Debug)]
pub struct Member {
    /// It keeps this for as long as it stays in the file.
    pub place: NodeId,
    /// What all nodes know it by.
    pub name: String,
    /// How many ports it is taken to have until it has said.
    pub ports: usize,
    /// From one to [`MAX_UPLINKS`].
    pub uplinks: usize,
    /// One for each uplink, if the fabric runs over UDP.
    pub addresses: Vec<SocketAddr>,
}

impl Member {
    /// What stands for its name on the wire.
    pub fn key(&self) -> NodeKey {
        NodeKey::of(&self.name)
    }
}

/// The settings of one node.
#[derive(Clone, Debug)]
pub struct FabricConfig {
    /// Tells this fabric from others on the same network.
    pub name: String,
    /// What the nodes show each other, so that they can say where their files differ.
    pub terms: String,
    /// In the order in which they take over as the arbiter, starting with the one that should be it.
    pub nodes: Vec<Member>,
    /// Which of them this is.
    pub me: NodeId,
    /// The shape of the fabric's arbiter.
    pub arbiter: ArbiterConfig,
    /// What this node's uplinks put its datagrams in.
    pub underlay: Underlay,
    /// What seals them, if anything does.
    pub key: Option<Key>,
    /// The most that the network between the nodes may carry, at least [`wire::MIN_MTU`].
    pub mtu: usize,
    /// Of every uplink, each way.
    pub bits_per_second: u64,
    /// What is sent again after a loss.
    pub retransmission: Retransmission,
    /// The most cells unacknowledged in one stream, and about the room that a port keeps for other
    /// nodes' frames. From 256 to 32,768.
    pub window: Cells,
    /// Whether cells may leave before their grant, and packets before theirs.
    pub speculation: bool,
    /// A port that has been behind for this long refuses speculative packets.
    pub time_to_wait: Duration,
    /// How long a peer may be silent.
    pub dead_after: Duration,
}

impl FabricConfig {
    /// The node at `place`, if there is one.
    pub fn member(&self, place: NodeId) -> Option<&Member> {
        self.nodes.iter().find(|node| node.place == place)
    }

    /// This node.
    pub fn own(&self) -> &Member {
        self.member(self.me).expect("a node is in its own fabric")
    }

    /// The least `dead_after` that leaves time for hellos, which wait behind trains and batches.
    pub fn min_dead_after(&self) -> Duration {
        2 * HELLOS * Self { dead_after: Duration::MAX, ..self.clone() }.tuning().batching
    }

    /// The most memory that its streams take, when all are busy.
    pub fn stream_bytes(&self) -> usize {
        (self.nodes.len() - 1) * (2 * self.window.bytes() as usize + 2 * super::record::MAX_CARGO)
    }

    /// What an uplink adds to the body of each datagram.
    pub fn margins(&self) -> Margins {
        let after = if self.key.is_some() { seal::TRAILER } else { wire::CHECKSUM };
        Margins { before: self.underlay.header_bytes() + wire::HEADER, after }
    }

    /// The settings of its ports' sources and sinks.
    pub fn transport(&self) -> transport::Config {
        let sink_packets = self.window.bytes() as usize / TYPICAL_PACKET;
        transport::Config {
            srp: true,
            bits_per_second: self.bits_per_second * self.own().uplinks as u64,
            // A large send must fit, or it would gain a larger share.
            chunk_bytes: super::record::MAX_CARGO,
            sink_packets,
            // One flow can then reserve a sink's whole room, with as much again to follow.
            source_packets: 4 * sink_packets,
            max_bytes: 4 * self.window.bytes() as usize,
        }
    }

    pub(super) fn tuning(&self) -> Tuning {
        let (nodes, hello_period) = (self.nodes.len(), self.dead_after / HELLOS);
        let (link, ip) =
            self.underlay.overhead(self.own().addresses.iter().any(SocketAddr::is_ipv6));
        let overhead = ip + wire::HEADER + wire::BODY_HEADER + self.margins().after;
        let on_wire = (link + overhead).max(MIN_FRAME) + FRAMING;
        let hellos = (nodes * 8 * on_wire) as f64 / hello_period.as_secs_f64();
        let line = Line {
            bits_per_second: self
                .bits_per_second
                .saturating_sub(hellos as u64)
                .max(self.bits_per_second / 2),
            cells_per_frame: ((self.mtu - overhead) / CELL) as u32,
            frame_overhead: (link + overhead + FRAMING) as u32,
        };
        let train = line.time_for(self.arbiter.slot_cells);
        let slack = train.max(MIN_SLACK);
        let batching = train.max(line.time_for_bytes(nodes * LINK_BYTES_PER_REPORT));
        let is_shared = !matches!(self.underlay, Underlay::Ethernet { .. });
        let allowance = line.cells_in((slack + batching) * self.own().uplinks as u32);
        Tuning {
            line,
            slack,
            batching,
            signal_gap: 2 * train,
            dead_after: self.dead_after,
            retransmission: self.retransmission,
            window: self.window,
            link_credit: Cells(if self.speculation { 2 * MIN_SPECULATION_CREDIT.0 } else { 0 }),
            max_allowance: allowance.min(self.window) + self.arbiter.slot_cells,
            min_cells: if is_shared { 2 } else { 4 },
            is_shared,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// One uplink, less what hellos take of it.
    pub line: Line,
    pub slack: Duration,
    /// The least time between two control frames to one peer.
    pub batching: Duration,
    /// The same between one port's reservations and answers, so that each covers several packets.
    pub signal_gap: Duration,
    pub dead_after: Duration,
    pub retransmission: Retransmission,
    pub window: Cells,
    /// Cells that a stream may send ahead of their grants.
    pub link_credit: Cells,
    /// Grants past this are forfeit. Spent late and together, they would queue in the network.
    pub max_allowance: Cells,
    /// A path is used if it carries a datagram of this many cells. No control frame is longer.
    pub min_cells: u32,
    /// Whether others use the network too, so that streams must back off when it is congested.
    pub is_shared: bool,
}
