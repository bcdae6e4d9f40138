//! Every frame taken in, and each extra copy of it, is sent, dropped for a reason, or queued.

use control::{Counts, PerPort};
use derive_more::AddAssign;

use crate::frame::DropReason;

/// The accounts of all ports.
pub type Ledger = PerPort<Account>;

/// One port's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, AddAssign)]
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
    /// Frames for the port that were marked as having met congestion.
    pub ecn_marks: u64,
    /// Times that an address came to the port from elsewhere.
    pub address_moves: u64,
    dropped: Counts<{ DropReason::ALL.len() }>,
}

impl Account {
    /// Counts `frames` as dropped.
    #[inline]
    pub fn record_drops(&mut self, reason: DropReason, frames: usize) {
        self.dropped[reason as usize] += frames as u64;
    }

    /// Counts a frame that has arrived.
    #[inline]
    pub fn record_arrival(&mut self, bytes: usize) {
        self.rx_frames += 1;
        self.rx_bytes += bytes as u64;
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
