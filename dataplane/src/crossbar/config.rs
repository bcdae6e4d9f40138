//! The adapters' settings, and the bounds on every queue that follow from them.

use std::time::Duration;

use control::{Cells, Lane};
use serde::{Deserialize, Serialize};

use crate::frame::ethernet::MIN_FRAME;

/// The most frames that may follow one [`Ingress::is_ready`](super::Ingress::is_ready).
/// Some drivers return nothing unless asked for a multiple of 8.
pub const BURST: usize = 32;

/// The least that an input may send without a grant: a 1,522-byte frame, or a burst of small ones.
pub(crate) const MIN_SPECULATION_CREDIT: Cells = Cells(8);

pub(crate) const MAX_SPECULATION_CREDIT: Cells = Cells(32);
/// A train brings the frame that an earlier train began, and those that fit after it.
pub(crate) const MAX_FRAMES_PER_CELL: usize = 1 + Cells::BYTES as usize / MIN_FRAME;

/// What an input does when its budget is spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenFull {
    /// Takes no more frames, so the sender waits.
    #[default]
    Pause,
    /// Goes on taking frames, and drops those for its longest queues.
    Drop,
}

/// Settings shared by all adapters of one crossbar.
#[derive(Clone, Copy, Debug)]
pub struct AdapterConfig {
    /// Ports on the crossbar.
    pub ports: usize,
    /// How many of them, from the first, are outputs too. Their further receive queues follow.
    pub outputs: usize,
    /// How many of them, at the end, stand for the ports of other nodes.
    pub remote_inputs: usize,
    /// Frames that one input may hold in each lane, at least [`BURST`].
    pub queue_frames: usize,
    /// Frames that one input may hold besides, for outputs that have no right to hold it.
    pub lossy_frames: usize,
    /// Room for granted cells in each egress queue. The arbiter is told the same.
    pub egress_cells: Cells,
    /// The arbiter's longest train.
    pub slot_cells: Cells,
    /// Whether an empty VOQ may send without a grant.
    pub speculation: bool,
    /// How long an output may take nothing before its frames are dropped.
    pub stall_timeout: Duration,
    /// How long an output that is behind with flooded frames may hold their sender.
    pub flood_patience: Duration,
}

impl AdapterConfig {
    /// The most grants that can be on their way. Each holds at least one cell of some egress queue.
    pub fn max_grants(&self) -> usize {
        self.outputs.max(1) * self.egress_cells.0 as usize
    }

    fn other_ports(&self) -> usize {
        self.ports.saturating_sub(1).max(1)
    }

    /// The most outputs that an input floods to.
    fn flood_outputs(&self) -> usize {
        self.other_ports().min(self.outputs).max(1)
    }

    /// For an input that stands for a remote port. Its frames wait in their sink, so it needs only a few
    /// bursts for each output.
    #[must_use]
    pub fn for_remote_inputs(self) -> Self {
        Self { queue_frames: 512, lossy_frames: self.lossy_frames.min(256), ..self }
    }

    /// For the adapter that holds a receive queue's frames for so many ports of other switches.
    #[must_use]
    pub fn for_remote_ports(self, ports: usize) -> Self {
        let (remote_inputs, lossy_frames, egress_cells) = Default::default();
        Self { ports: ports + 1, outputs: ports, remote_inputs, lossy_frames, egress_cells, ..self }
    }

    /// Flooded copies that one input may hold for one output.
    pub(crate) fn flood_frames(&self) -> usize {
        (self.queue_frames / self.flood_outputs()).max(2 * BURST)
    }

    /// Egress space lent to each input in advance.
    pub fn speculation_credit(&self) -> Cells {
        let share = self.egress_cells.0 / (2 * self.other_ports() as u32);
        let credit = Cells(share).clamp(MIN_SPECULATION_CREDIT, MAX_SPECULATION_CREDIT);
        if self.speculation { credit } else { Cells::ZERO }
    }

    /// The most frames that one input holds.
    pub fn ingress_frames(&self) -> usize {
        let copies = self.flood_outputs() * self.flood_frames();
        Lane::COUNT * self.queue_frames + self.lossy_frames + copies
    }

    /// The most trains that are on their way to one output or in its queue.
    pub fn egress_trains(&self) -> usize {
        self.egress_cells.0 as usize + self.other_ports() * self.speculation_credit().0 as usize
    }

    /// The most frames that an output holds besides its ordinary ones, while its reader pauses one lane.
    pub fn parked_frames(&self) -> usize {
        self.egress_cells.0 as usize * MAX_FRAMES_PER_CELL
    }

    /// The most frames in [`egress_trains`](Self::egress_trains).
    pub fn egress_frames(&self) -> usize {
        self.egress_trains() * MAX_FRAMES_PER_CELL
    }
}
