//! What all nodes of a fabric agree on, and the times and sizes that follow from it.

use std::time::Duration;

use control::{ArbiterConfig, Cells, Line, PortId, PortSet64};
use serde::{Deserialize, Serialize};

use super::wire;
use crate::crossbar::{AdapterConfig, Ingress, WhenFull};
use crate::frame::ethernet::MAX_FRAME;

/// A node is a port of the fabric's crossbar, numbered by its place in the file.
pub type NodeId = PortId;

/// Hellos in one `dead_after`. At 10% loss, all are lost once in 10^16.
const HELLOS: u32 = 16;
/// How late a driver may poll without wasting any of the link. After a lull, this much of the
/// link's time may queue in the network.
const MIN_SLACK: Duration = Duration::from_micros(50);
/// A report from every node takes a tenth of the arbiter's link at most.
const LINK_BYTES_PER_REPORT: usize = 1300;
/// How much of a link's time may wait in one stream. Reservations going the other way wait
/// behind it, and the requests for it must outlast a round trip to the arbiter.
const STREAM_BACKLOG: Duration = Duration::from_millis(1);

/// What is sent again after a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Retransmission {
    /// Only the cells that were lost. The receiver keeps those that follow.
    Selective,
    /// The first that was lost and all after it, as in the paper.
    GoBackN,
}

/// The settings of one fabric.
#[derive(Clone, Debug)]
pub struct FabricConfig {
    /// Tells this fabric from others on the same network.
    pub name: String,
    /// The settings that must be the same everywhere, as text of at most [`wire::MAX_TERMS`].
    pub terms: String,
    /// Each node's name and its number of ports.
    pub nodes: Vec<(String, usize)>,
    /// Who arbitrates while it lives.
    pub first_arbiter: NodeId,
    /// Its shape.
    pub arbiter: ArbiterConfig,
    /// For requests, grants, census and acknowledgements.
    pub control_vlan: u16,
    /// For cells.
    pub data_vlan: u16,
    /// Of the network between the nodes, at least [`wire::MIN_MTU`].
    pub mtu: usize,
    /// Of every uplink, each way.
    pub bits_per_second: u64,
    /// What is sent again after a loss.
    pub retransmission: Retransmission,
    /// The most cells unacknowledged in one stream, and the room that a node keeps for each
    /// remote port. From 256 to 32,768.
    pub window: Cells,
    /// Whether cells may leave before their grant.
    pub speculation: bool,
    /// How long a speculative message may wait at its destination before it is refused.
    pub time_to_wait: Duration,
    /// How long a peer may be silent.
    pub dead_after: Duration,
}

impl FabricConfig {
    /// The longest message that goes without a reservation.
    pub const SHORT_MESSAGE: Cells = crate::crossbar::config::MIN_SPECULATION_CREDIT;

    /// The adapter that holds the frames of `me`'s `port` for the other nodes.
    pub fn adapter<F>(
        &self,
        me: NodeId,
        port: PortId,
        when_full: WhenFull,
        local: &AdapterConfig,
    ) -> Ingress<F> {
        let has_ports = |node: &NodeId| self.nodes[node.index()].1 > 0;
        let others =
            PortSet64::first(self.nodes.len()).without(me).into_iter().filter(has_ports).collect();
        Ingress::towards(others, port, when_full, &local.for_nodes(self.nodes.len()))
    }

    /// The least `dead_after` that leaves time for hellos, which wait behind trains and batches.
    pub fn min_dead_after(&self) -> Duration {
        let unhurried = Self { dead_after: Duration::MAX, ..self.clone() };
        2 * HELLOS * unhurried.tuning(self.first_arbiter).batching
    }

    /// The most memory that a node's streams take, when all are busy.
    pub fn bytes_for(&self, node: NodeId) -> usize {
        let tuning = self.tuning(node);
        let cells = 2 * self.window.0 as usize + tuning.max_unsent;
        let for_peer =
            |ports: usize| cells * size_of::<super::sender::Cell>() + ports * tuning.sink_bytes();
        let peers = self.nodes.iter().enumerate().filter(|(index, _)| *index != node.index());
        peers.map(|(_, (_, ports))| for_peer(*ports)).sum()
    }

    pub(super) fn tuning(&self, node: NodeId) -> Tuning {
        let (nodes, ports) = (self.nodes.len(), self.nodes[node.index()].1);
        let hello_period = self.dead_after / HELLOS;
        let hellos = (nodes * 8 * wire::SHORTEST_ON_WIRE) as f64 / hello_period.as_secs_f64();
        let left = self.bits_per_second.saturating_sub(hellos as u64);
        let line = Line {
            bits_per_second: left.max(self.bits_per_second / 2),
            cells_per_frame: wire::cells_per_frame(self.mtu),
            frame_overhead: wire::DATA_OVERHEAD,
        };
        let train = line.time_for(self.arbiter.slot_cells);
        let slack = train.max(MIN_SLACK);
        let batching = train.max(line.time_for_bytes(nodes * LINK_BYTES_PER_REPORT));
        let chunk = Cells(128);
        let backlog = line.cells_in(STREAM_BACKLOG).0.clamp(chunk.0, self.window.0 / 2) as usize;
        let per_port = (Cells::covering(MAX_FRAME as u32).0 + 2 * Self::SHORT_MESSAGE.0) as usize;
        Tuning {
            line,
            slack,
            batching,
            hello_period,
            dead_after: self.dead_after,
            time_to_wait: self.time_to_wait,
            retransmission: self.retransmission,
            window: self.window,
            window_time: line.time_for(self.window),
            link_credit: Cells(if self.speculation { 2 * Self::SHORT_MESSAGE.0 } else { 0 }),
            max_allowance: line.cells_in(slack + batching).min(self.window)
                + self.arbiter.slot_cells,
            chunk,
            backlog,
            max_unsent: backlog + 4 * chunk.0 as usize + ports * per_port,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tuning {
    /// The uplink, less what hellos take of it.
    pub line: Line,
    pub slack: Duration,
    /// The least time between two control frames to one peer.
    pub batching: Duration,
    pub hello_period: Duration,
    pub dead_after: Duration,
    pub time_to_wait: Duration,
    pub retransmission: Retransmission,
    pub window: Cells,
    /// What a window takes on the line.
    pub window_time: Duration,
    /// Cells that a stream may send ahead of their grants.
    pub link_credit: Cells,
    /// Grants past this are forfeit. Spent late and together, they would queue in the network.
    pub max_allowance: Cells,
    /// The most that one reservation grant covers. Each costs a cell going the other way.
    pub chunk: Cells,
    /// A stream with this many unsent cells takes no more reserved frames.
    pub backlog: usize,
    /// With this many it takes no reservations or grants either.
    pub max_unsent: usize,
}

impl Tuning {
    /// A window of frames, with their lengths and the frame that an earlier grant began, and
    /// room to spare so that they are seldom moved up.
    pub fn sink_bytes(&self) -> usize {
        2 * self.window.bytes() as usize
    }
}
