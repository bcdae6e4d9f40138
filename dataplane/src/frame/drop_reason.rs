//! The names under which frames are dropped.

use strum::{IntoStaticStr, VariantArray};

/// Why a frame was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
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
    /// There is no port for it but the one that it came from.
    SamePort,
    /// Its input does not carry its VLAN.
    Vlan,
    /// To be flooded, and over its input's limit for that.
    Storm,
    /// Its input is blocked because of a loop.
    Loop,
    /// In the longest queue of an input that is full, and that does not hold its sender.
    QueueFull,
    /// Longer than its output's MTU allows. Counted at the output, as are the rest.
    OutputMtu,
    /// A flooded copy for an output that cannot keep up.
    FloodBacklog,
    /// Its output has taken nothing for the stall timeout.
    Stalled,
    /// Its output has no link, or either of its ports was taken down or removed.
    PortDown,
    /// The output's device will never send it.
    Refused,
    /// For a node that has no session or a switch that has no route, or unacknowledged when that
    /// was lost.
    Unreachable,
    /// Still queued when the switch stopped.
    Shutdown,
    /// Its output is behind, and has no right to hold senders.
    SlowReader,
    /// Its input is closed by the spanning tree, or is not an active member of its bond.
    Discarding,
}

impl DropReason {
    /// Every reason, in the order of their discriminants.
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// The reason in a sentence, with what would help.
    pub const fn explanation(self) -> &'static str {
        match self {
            Self::Runt => "shorter than an Ethernet header",
            Self::Oversized => "longer than this port's `mtu` allows",
            Self::Malformed => {
                "a tag cut short, a zero source, unfit offloads, or no valid message"
            }
            Self::GroupSource => "its source is a multicast or broadcast address",
            Self::LinkLocal => "for 01:80:C2:00:00:01 to 0F, which stop at a bridge",
            Self::SamePort => "no port for it but the one that it came from",
            Self::Vlan => "this port does not carry its VLAN; see `vlan`, `trunk` and `native`",
            Self::Storm => "to be flooded, and over this port's `storm_limit`",
            Self::Loop => "this port is blocked because of a loop",
            Self::QueueFull => "an output was slow, and this port does not hold its sender",
            Self::OutputMtu => "too long to leave by this port; see its `mtu`",
            Self::FloodBacklog => "a flooded copy, and this port was behind for `flood_patience`",
            Self::Stalled => "this port's reader took nothing, or paused, for `stall_timeout`",
            Self::PortDown => "this port had no link, or was taken down",
            Self::Refused => "this port's device would never send it",
            Self::Unreachable => {
                "for a node with no session, a switch with no route, or no endpoint"
            }
            Self::Discarding => "the spanning tree or its bond has closed this port",
            Self::Shutdown => "still queued when the switch stopped",
            Self::SlowReader => "this port's reader was behind, and it has `when_slow = \"drop\"`",
        }
    }

    /// The reason's name in metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }
}
