//! Every frame taken in, and each extra copy of it, is sent, dropped for a reason, or queued.

use std::ops::AddAssign;

use control::PerPort;

/// Why a frame was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    /// Shorter than an Ethernet header.
    Runt,
    /// Longer than its input's MTU allows.
    Oversized,
    /// A tag cut short, a zero source address, or offloads that do not fit the headers.
    Malformed,
    /// The source is a multicast or broadcast address.
    GroupSource,
    /// Addressed to 01:80:C2:00:00:01 to 0F.
    LinkLocal,
    /// The only port that it could go to is the one that it came from.
    SamePort,
    /// Its input's budget is spent, and that input drops when full.
    QueueFull,
    /// Longer than its output's MTU allows. Counted at the output, as are the rest.
    OutputMtu,
    /// A flooded copy for an output that cannot keep up.
    FloodBacklog,
    /// Its output has taken nothing for the stall timeout.
    Stalled,
    /// The output's device will never send it.
    Refused,
    /// For a node that has no session with this one, or unacknowledged when its session ended.
    Unreachable,
    /// Still queued when the switch stopped.
    Shutdown,
}

impl DropReason {
    /// Every reason, in the order of their discriminants.
    pub const ALL: [Self; 13] = [
        Self::Runt,
        Self::Oversized,
        Self::Malformed,
        Self::GroupSource,
        Self::LinkLocal,
        Self::SamePort,
        Self::QueueFull,
        Self::OutputMtu,
        Self::FloodBacklog,
        Self::Stalled,
        Self::Refused,
        Self::Unreachable,
        Self::Shutdown,
    ];

    /// The reason's name in metrics.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Runt => "runt",
            Self::Oversized => "oversized",
            Self::Malformed => "malformed",
            Self::GroupSource => "group_source",
            Self::LinkLocal => "link_local",
            Self::SamePort => "same_port",
            Self::QueueFull => "queue_full",
            Self::OutputMtu => "output_mtu",
            Self::FloodBacklog => "flood_backlog",
            Self::Stalled => "stalled",
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
            Self::Shutdown => "shutdown",
        }
    }
}

/// The accounts of all ports.
pub type Ledger = PerPort<Account>;

/// One port's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Frames taken from the port.
    pub rx_frames: u64,
    /// Their bytes.
    pub rx_bytes: u64,
    /// Copies made of them, beyond the first of each.
    pub flood_copies: u64,
    /// Frames that the port's device accepted.
    pub tx_frames: u64,
    /// Their bytes.
    pub tx_bytes: u64,
    dropped: [u64; DropReason::ALL.len()],
}

impl Account {
    /// Counts `frames` as dropped.
    #[inline]
    pub fn record_drops(&mut self, reason: DropReason, frames: usize) {
        self.dropped[reason as usize] += frames as u64;
    }

    /// Counts a frame that arrived and cannot be forwarded.
    pub fn record_rejected(&mut self, reason: DropReason, bytes: usize) {
        self.rx_frames += 1;
        self.rx_bytes += bytes as u64;
        self.record_drops(reason, 1);
    }

    /// Frames dropped for `reason`.
    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.dropped[reason as usize]
    }

    /// Frames dropped for any reason.
    pub fn all_dropped(&self) -> u64 {
        self.dropped.iter().sum()
    }

    /// Frames in less frames out. Summed over all ports, it is the number still queued.
    pub fn balance(&self) -> i64 {
        (self.rx_frames + self.flood_copies) as i64 - (self.tx_frames + self.all_dropped()) as i64
    }
}

impl AddAssign for Account {
    fn add_assign(&mut self, other: Self) {
        self.rx_frames += other.rx_frames;
        self.rx_bytes += other.rx_bytes;
        self.flood_copies += other.flood_copies;
        self.tx_frames += other.tx_frames;
        self.tx_bytes += other.tx_bytes;
        for (mine, theirs) in self.dropped.iter_mut().zip(other.dropped) {
            *mine += theirs;
        }
    }
}
