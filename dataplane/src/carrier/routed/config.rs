//! The settings of a network's switches, and the bounds that follow from them.

use std::time::Duration;

use control::Lane;
use control::routing::Routing;
use control::topology::Level;

use crate::transport;

/// How a receiver holds its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    /// Credits while they outlast the measured round trip, and otherwise XON and XOFF.
    Auto,
    /// The sender is told how many packets each channel has room for.
    Credits,
    /// Each channel is on or off, by thresholds that follow from the round trip.
    XonXoff,
}

/// Which of the packets of one priority takes a link next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arbitration {
    /// The one that its endpoint sent first.
    Oldest,
    /// The one that came to this switch first.
    Arrival,
}

/// The settings of one end of a link.
#[derive(Clone, Copy, Debug)]
pub struct LinkConfig {
    /// How it holds the other end.
    pub flow_control: FlowControl,
    /// Packets that each channel may hold under credits: no more than `buffer`.
    pub credits: u8,
    /// The most that a channel ever holds, and the most that are unacknowledged. At least 2.
    pub buffer: u16,
    /// What a typical packet takes on the line.
    pub packet_time: Duration,
    /// How long the other end may be silent.
    pub dead_after: Duration,
}

impl LinkConfig {
    /// The next number means XON.
    pub const MAX_CREDITS: u8 = u8::MAX - 1;

    /// At 10% loss, all hellos in one `dead_after` are lost once in 10^16.
    #[inline]
    pub(super) fn hello_period(&self) -> Duration {
        self.dead_after / 16
    }
}

/// The settings of one switch.
#[derive(Clone, Copy, Debug)]
pub struct NetworkConfig {
    /// One that the topology can have.
    pub routing: Routing,
    /// Within a priority.
    pub arbitration: Arbitration,
    /// Of every link.
    pub link: LinkConfig,
    /// Whether sources reserve their destinations.
    pub srp: bool,
    /// How long a speculative packet may wait in the network, in all.
    pub time_to_wait: Duration,
    /// How long a flow may make no progress before what it has sent is taken for lost.
    pub resend_after: Duration,
    /// How long an endpoint that is behind with broadcasts may hold their sender.
    pub flood_patience: Duration,
    /// What an endpoint can receive.
    pub bits_per_second: u64,
    /// The most that one grant covers.
    pub chunk_bytes: usize,
    /// Packets that an endpoint keeps in each lane until they are acknowledged, and that it
    /// promises room for. At least 4.
    pub endpoint_packets: usize,
}

impl NetworkConfig {
    pub(super) fn transport(&self) -> transport::Config {
        let &Self { srp, bits_per_second, chunk_bytes, endpoint_packets: packets, .. } = self;
        let (sink_packets, source_packets, max_bytes) = (packets, packets, usize::MAX);
        transport::Config {
            srp,
            bits_per_second,
            chunk_bytes,
            sink_packets,
            source_packets,
            max_bytes,
        }
    }

    /// The most packets with cargo that one endpoint holds: in each lane those that it has sent,
    /// those that it has promised room and as many that it has not, and broadcasts both ways.
    pub(super) fn max_at_endpoint(&self) -> usize {
        3 * Lane::COUNT * self.endpoint_packets + 2 * self.transport().broadcasts()
    }

    /// The most packets in a switch's queues and unacknowledged on its links. A broadcast is
    /// there once for each port.
    pub(super) fn max_in_router(&self, links: usize, endpoints: usize, levels: Level) -> usize {
        let (buffer, ports) = (usize::from(self.link.buffer), links + endpoints);
        let classes = super::Class::COUNT - 1;
        links * buffer * (classes * usize::from(levels.0) + ports + 1)
            + endpoints * usize::from(self.link.credits) * (classes + ports + 1)
    }

    /// The most different cargoes that a switch holds.
    pub(super) fn max_cargoes(&self, links: usize, endpoints: usize, levels: Level) -> usize {
        let classes = super::Class::COUNT - 2;
        links * usize::from(self.link.buffer) * (classes * usize::from(levels.0) + 2)
            + endpoints * (self.max_at_endpoint() + usize::from(self.link.credits) * (classes + 1))
    }
}
