//! What goes wrong, and when.

use std::ops::Range;
use std::time::Duration;

use control::{Instant, PortSet64};
use dataplane::carrier::segment::NodeId;
use fastrand::Rng;

/// The chance of each mishap, for every frame on the network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Noise {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    pub corruption: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The node's CPU is taken away, and its uplink's ring fills.
    Pause(NodeId),
    /// The node is killed, and starts again with nothing remembered.
    Restart(NodeId),
    /// Nothing passes from the first nodes to the second.
    Cut(PortSet64, PortSet64),
}

#[derive(Clone, Debug)]
pub(super) struct Disruption {
    pub kind: Kind,
    pub during: Range<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub noise: Noise,
    /// In the order of their starts.
    pub(super) disruptions: Vec<Disruption>,
    /// How long after a disruption's end frames may still be lost. `None` if all together are
    /// too short for any node to give up on another.
    recovery: Option<Duration>,
}

impl Faults {
    /// In `dead_after`s: disruptions end within five, recovery takes three, and the rest shows
    /// that the fabric works again.
    pub const SCHEDULE_LENGTH: u32 = 10;

    pub fn only(noise: Noise) -> Self {
        Self { noise, ..Self::default() }
    }

    pub fn draw(rng: &mut Rng, nodes: usize, dead_after: Duration) -> Self {
        let mut chance = |chances: [f64; 4]| chances[rng.usize(..4)];
        let noise = Noise {
            loss: chance([0.0, 0.01, 0.03, 0.1]),
            duplication: chance([0.0, 0.0, 0.01, 0.1]),
            reordering: chance([0.0, 0.0, 0.01, 0.1]),
            corruption: chance([0.0, 0.0, 0.01, 0.03]),
        };
        let (is_mild, all) = (rng.u8(..3) == 0, PortSet64::first(nodes));
        let mut disruptions = Vec::new();
        for _ in 0..rng.usize(1..=3) {
            let start = Instant::default() + dead_after.mul_f64(3.0 * rng.f64());
            let length = dead_after.mul_f64(rng.f64() * if is_mild { 0.15 } else { 2.0 });
            let (node, other) = (NodeId::new(rng.usize(..nodes)), NodeId::new(rng.usize(..nodes)));
            let [alone, partner] = [node, other].map(|node| PortSet64::from_iter([node]));
            let side = alone | (all & PortSet64::from_bits(rng.u64(..)));
            let kinds = match rng.u8(u8::from(is_mild)..5) {
                0 => vec![Kind::Restart(node)],
                1 => vec![Kind::Pause(node)],
                2 => vec![Kind::Cut(side, all - side), Kind::Cut(all - side, side)],
                3 => vec![Kind::Cut(alone, partner), Kind::Cut(partner, alone)],
                _ => vec![Kind::Cut(side, all - side)],
            };
            disruptions.extend(
                kinds.into_iter().map(|kind| Disruption { kind, during: start..start + length }),
            );
        }
        disruptions.sort_by_key(|disruption| disruption.during.start);
        Self { noise, disruptions, recovery: (!is_mild).then_some(3 * dead_after) }
    }

    /// Whether no node has cause to give up on another.
    pub(super) fn is_mild(&self) -> bool {
        self.recovery.is_none()
    }

    pub(super) fn is_cut(&self, now: Instant, from: NodeId, to: NodeId) -> bool {
        self.disruptions.iter().any(|fault| {
            matches!(fault.kind, Kind::Cut(a, b) if a.contains(from) && b.contains(to))
                && fault.during.contains(&now)
        })
    }

    /// Whether a frame sent at this time between these nodes may be lost. What befalls a third
    /// node, the arbiter included, is no excuse.
    pub(super) fn excuses(&self, sent_at: Instant, from: NodeId, to: NodeId) -> bool {
        let concerns = |fault: &Disruption| match fault.kind {
            Kind::Restart(node) => node == from || node == to,
            Kind::Pause(node) => from != to && (node == from || node == to),
            Kind::Cut(a, b) => {
                (a.contains(from) && b.contains(to)) || (a.contains(to) && b.contains(from))
            }
        };
        self.recovery.is_some_and(|recovery| {
            self.disruptions
                .iter()
                .any(|fault| concerns(fault) && sent_at < fault.during.end + recovery)
        })
    }
}
