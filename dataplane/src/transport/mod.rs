//! End to end between ports of different switches: reservation, order and acknowledgement.
//!
//! A flow is the packets of one source port, destination port and lane, and has state only while
//! it has packets. Each port has a [`Source`] and a [`Sink`], which exchange [`Message`]s by the
//! speculative reservation protocol (SRP). A carrier may refuse or reorder those.
//!
//! Both carriers also build on the sessions and the reliable delivery queues that are here.

mod flow;
mod message;
mod reliable;
pub(crate) mod session;
mod sink;
mod source;

use std::time::Duration;

pub use message::{Contents, Data, FlowId, Message, Party, Place, Signal, Wait};
pub use reliable::{Rdq, Resequencer, Sequence};
pub use sink::{Delivery, Sink};
pub use source::Source;

use crate::crossbar::Account;
use crate::frame::DropReason;

/// The settings of every source and sink of one switch.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether sources reserve their destinations.
    pub srp: bool,
    /// What an endpoint can receive.
    pub bits_per_second: u64,
    /// The most that one grant covers.
    pub chunk_bytes: usize,
    /// Packets that a sink has room for in each lane. At least 4.
    pub sink_packets: usize,
    /// Packets that a source keeps in each lane until they are acknowledged.
    pub source_packets: usize,
    /// A flow or a sink that holds this much is full, however few its packets are.
    pub max_bytes: usize,
}

/// What the sources and sinks of one switch have done.
#[derive(Clone, Copy, Debug, Default, derive_more::AddAssign)]
pub struct Counters {
    /// Frames from its endpoints that theirs have confirmed. A broadcast counts once.
    pub acknowledged: u64,
    /// Their bytes.
    pub acknowledged_bytes: u64,
    /// Frames from its endpoints that were given up, because there was no way for them.
    pub unreachable: u64,
    /// Broadcasts that an endpoint did without, because it was behind.
    pub flood_backlog: u64,
    /// Packets that its endpoints sent ahead of any grant.
    pub speculated: u64,
    /// Those of them that were acknowledged without a refusal.
    pub accepted: u64,
    /// Packets from its endpoints that were refused.
    pub refused: u64,
    /// Packets that its endpoints sent again, after a refusal or a timeout.
    pub resent: u64,
    /// Sent by its endpoints.
    pub reservations: u64,
    /// Packets that came to its endpoints before an earlier one, and waited for it.
    pub resequenced: u64,
}

impl Counters {
    /// What the ledger has not been told of the frames that have left for other switches, or that came and got no further.
    pub fn account(&self) -> Account {
        let mut account = Account::default();
        (account.tx_frames, account.tx_bytes) = (self.acknowledged, self.acknowledged_bytes);
        account.rx_frames = self.flood_backlog;
        account.record_drops(DropReason::Unreachable, self.unreachable as usize);
        account.record_drops(DropReason::FloodBacklog, self.flood_backlog as usize);
        account
    }
}

impl Config {
    /// Broadcasts that an endpoint holds, each way.
    #[inline]
    pub(crate) fn broadcasts(&self) -> usize {
        self.sink_packets / 4
    }

    /// A reservation takes a twentieth more than its packets' time, which pays for control.
    #[inline]
    fn time_for(&self, packets: u32, len: u16) -> Duration {
        let bits = u64::from(packets) * u64::from(len) * 8;
        Duration::from_nanos(bits * 1_050_000_000 / self.bits_per_second)
    }
}
