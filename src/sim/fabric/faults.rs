//! What goes wrong, and when.

use std::ops::Range;
use std::time::Duration;

use control::{Instant, PortId, PortSet64};
use dataplane::carrier::segment::NodeId;
use fastrand::Rng;

use super::host::Absences;
use super::network::Plug;
use crate::config::Config;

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
    /// Nothing passes through one uplink of a node that has several.
    Unplug(Plug),
    /// The first node's file leaves the second out, which so leaves the fabric and joins it again.
    Leave(NodeId, NodeId),
    /// The node has removed this port, and then adds it again.
    RemovePort(NodeId, PortId),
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
    /// The same for the news that a port or a node is back, which other disruptions can hold up.
    news_time: Duration,
}

impl Faults {
    /// In `dead_after`s: disruptions end within five, recovery takes three, and the rest shows
    /// that the fabric works again.
    pub const SCHEDULE_LENGTH: u32 = 10;

    pub fn only(noise: Noise) -> Self {
        Self { noise, ..Self::default() }
    }

    pub fn draw(rng: &mut Rng, configs: &[Config], dead_after: Duration) -> Self {
        let nodes = configs.len();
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
        for _ in 0..rng.usize(..=2) {
            let (node, is_leaving) = (NodeId::new(rng.usize(..nodes)), !is_mild && rng.bool());
            let ports = configs[node.index()].ports.len();
            let removal = (ports > 0 && !is_leaving)
                .then(|| Kind::RemovePort(node, PortId::new(rng.usize(..ports))));
            let leaves = all
                .without(node)
                .into_iter()
                .filter(|_| is_leaving)
                .map(|other| Kind::Leave(other, node));
            let death = (is_leaving && rng.bool()).then_some(Kind::Restart(node));
            // The nodes reload one at a time, in any order. One that has left from the start is new when it joins.
            let is_new = rng.u8(..4) == 0;
            for kind in leaves.chain(death).chain(removal) {
                let start = Instant::default()
                    + dead_after.mul_f64(if is_new { 0.0 } else { 3.0 * rng.f64() });
                disruptions.push(Disruption {
                    kind,
                    during: start..start + dead_after.mul_f64(2.0 * rng.f64()),
                });
            }
        }
        let uplinks = |node: NodeId| {
            configs[node.index()].membership.as_ref().map_or(0, |it| it.uplinks.len())
        };
        if let Some(node) =
            rng.choice(all.into_iter().filter(|&node| uplinks(node) > 1).collect::<Vec<_>>())
        {
            let start = Instant::default() + dead_after.mul_f64(3.0 * rng.f64());
            let kind = Kind::Unplug((node, rng.usize(..uplinks(node))));
            disruptions.push(Disruption {
                kind,
                during: start..start + dead_after.mul_f64(6.0 * rng.f64()),
            });
        }
        disruptions.sort_by_key(|disruption| disruption.during.start);
        Self {
            noise,
            disruptions,
            recovery: (!is_mild).then_some(3 * dead_after),
            news_time: if is_mild { dead_after } else { 4 * dead_after },
        }
    }

    /// Whether no node has cause to give up on another.
    pub(super) fn is_mild(&self) -> bool {
        self.recovery.is_none()
    }

    fn present(&self, now: Instant) -> impl Iterator<Item = Kind> {
        self.disruptions
            .iter()
            .filter(move |fault| fault.during.contains(&now))
            .map(|fault| fault.kind)
    }

    pub(super) fn is_cut(&self, now: Instant, from: Plug, to: Plug) -> bool {
        self.present(now).any(|kind| match kind {
            Kind::Cut(a, b) => a.contains(from.0) && b.contains(to.0),
            kind => kind == Kind::Unplug(from) || kind == Kind::Unplug(to),
        })
    }

    /// What the file of `node` leaves out now, and when that next changes.
    pub(super) fn absences(&self, now: Instant, node: NodeId) -> (Absences, Option<Instant>) {
        let mut absent = Absences::default();
        for kind in self.present(now) {
            match kind {
                Kind::Leave(at, other) if at == node => absent.nodes.insert(other),
                Kind::RemovePort(at, port) if at == node => absent.ports.insert(port),
                _ => {}
            }
        }
        let own = self.disruptions.iter().filter(
            |it| matches!(it.kind, Kind::Leave(at, _) | Kind::RemovePort(at, _) if at == node),
        );
        (
            absent,
            own.flat_map(|it| [it.during.start, it.during.end]).filter(|&time| time > now).min(),
        )
    }

    /// Whether a frame sent at this time may find that its reader is not in the fabric. It is then flooded
    /// to the other ports, as for any address that is not known, and no counter has it as lost.
    pub(super) fn misses_reader(
        &self,
        sent_at: Instant,
        from: NodeId,
        (to, port): (NodeId, PortId),
    ) -> bool {
        let is_missing = |kind| [Kind::RemovePort(to, port), Kind::Leave(from, to)].contains(&kind);
        self.disruptions
            .iter()
            .any(|fault| is_missing(fault.kind) && sent_at < fault.during.end + self.news_time)
    }

    /// Whether a frame sent at this time between these nodes may be lost. What befalls a third
    /// node, the arbiter included, is no excuse.
    pub(super) fn excuses(&self, sent_at: Instant, from: NodeId, to: NodeId) -> bool {
        let concerns = |fault: &Disruption| match fault.kind {
            Kind::Restart(node) => node == from || node == to,
            Kind::Pause(node) => from != to && (node == from || node == to),
            Kind::Leave(a, b) => [[a, b], [b, a]].contains(&[from, to]),
            Kind::Unplug(_) | Kind::RemovePort(..) => false,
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
