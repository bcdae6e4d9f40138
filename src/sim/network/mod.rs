//! A network of the product's own routers, slot by slot. A slot is what a packet takes on a link.

mod checker;
mod collective;

mod host;
mod jobs;
mod outcome;
mod switch;
mod traffic;
mod wire;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use control::topology::{Shape, SwitchId, Topology};
use control::{Cells, Instant, Slots};
use dataplane::carrier::routed::{NetworkConfig, Router};

use self::checker::OrderChecker;
pub use self::collective::{Method, Operation};
pub use self::jobs::JobMix;
pub use self::outcome::Outcome;
use self::outcome::Tally;
use self::switch::Switch;
use self::traffic::Workload;
pub use self::traffic::{Pattern, Traffic};
use self::wire::Wires;
use crate::host::Megabytes;

/// A packet is one cell, and a link carries a byte each nanosecond.
pub const PACKET_BYTES: u16 = Cells::BYTES as u16;
pub const SLOT: Duration = Duration::from_nanos(PACKET_BYTES as u64);
pub const BITS_PER_SECOND: u64 = 8_000_000_000;
/// A network that has not drained, and has delivered nothing for this long, is stuck.
const LONGEST_LULL: u32 = 20_000;

#[inline]
fn start_of(slot: u32) -> Instant {
    Instant::from_nanos(u64::from(slot) * u64::from(PACKET_BYTES))
}

/// What all switches and hosts share during one slot.
struct Slot<'a> {
    number: u32,
    now: Instant,
    workload: &'a Workload,
    tally: &'a mut Tally,
}

/// What a packet carries.
#[derive(Clone, Copy, Debug)]
struct Payload {
    born: u32,
    /// Counts all that its source has sent.
    serial: u32,
    is_high: bool,
}

/// A switch, or the cables between two, that stop for a while or for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub switch: SwitchId,
    pub neighbour: Option<SwitchId>,
    pub slots: Range<u32>,
}

/// The switches and their cables, without any traffic.
#[derive(Clone)]
pub struct Cabling {
    pub topology: Arc<Topology>,
    pub config: NetworkConfig,
    /// The slots for which new circuits are dark.
    pub switch_time: u32,
    /// The slots that a link takes, and that one between a dragonfly's groups does.
    pub delays: [u32; 2],
    /// The share of frames that links lose.
    pub loss: f64,
    pub failures: Vec<Failure>,
    pub seed: u64,
}

#[derive(Clone, derive_more::Deref)]
pub struct Scenario {
    #[deref]
    pub cabling: Cabling,
    pub traffic: Traffic,
    /// For [`Pattern::Jobs`].
    pub jobs: Arc<JobMix>,
    pub slots: u32,
    /// Whether to go on afterwards, with no new traffic, until all has been delivered.
    pub drains: bool,
}

/// The most memory that a run takes, with every endpoint full.
pub fn memory(
    shape: &Shape,
    config: &NetworkConfig,
    traffic: &Traffic,
    slots: u32,
    delays: [u32; 2],
) -> Megabytes {
    let ([in_switch, at_source, pair], size) = (Router::<Payload>::BYTES_PER, shape.size());
    let pair = pair + OrderChecker::BYTES_PER_SOURCE;
    let messages = f64::from(slots) * traffic.load / traffic.message as f64;
    let pairs = messages.min(size.endpoints as f64);
    let packets = config.endpoint_packets * (in_switch + at_source / 2);
    let endpoints = size.endpoints as f64 * (2048.0 + packets as f64 + pairs * pair as f64);
    let delay = delays[0].max(delays[1]) as usize;
    let on_the_way = (2 * delay).min(config.link.buffer.into()) * in_switch;
    let links = 2.0 * size.cables as f64 * (1024 + on_the_way + delay * 128) as f64;
    let searches = if let Shape::Graph(_) = shape { 32 * size.switches.pow(2) } else { 0 };
    Megabytes::covering((endpoints + links + searches as f64) as usize) + Megabytes(32)
}

impl Scenario {
    /// Switches that are run together, and for how many slots before the next are. Nothing from
    /// outside can reach them sooner, and meanwhile they stay in the CPU's cache.
    fn blocks(&self) -> (usize, u32) {
        match self.topology.shape() {
            Shape::Dragonfly(dragonfly) => {
                (self.topology.switches().len() / dragonfly.groups(), self.delays[1])
            }
            _ => (1, self.delays[0]),
        }
    }

    /// `progress` is told of the slots that have been run.
    pub fn run(&self, progress: &dyn Fn(u64)) -> Outcome {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let workload = Workload::new(self, &mut rng);
        let mut wires = Wires::new(self, rng.fork());
        let new = |id| Switch::new(self, id, &workload, &mut rng);
        let mut switches: Vec<_> = self.topology.switches().map(new).collect();
        let ((together, stride), mut tally) = (self.blocks(), Tally::new(self, &workload));
        let (mut start, mut lull) = (0, 0);
        let is_drained = |switches: &[Switch], slot| switches.iter().all(|it| it.is_drained(slot));
        while start < self.slots
            || (self.drains && lull < LONGEST_LULL && !is_drained(&switches, start))
        {
            let end =
                if start < self.slots { self.slots.min(start + stride) } else { start + stride };
            tally.begin(start..end);
            for block in switches.chunks_mut(together) {
                for number in start..end {
                    let (now, workload) = (start_of(number), &workload);
                    let mut slot = Slot { number, now, workload, tally: &mut tally };
                    block.iter_mut().for_each(|switch| switch.turn(&mut slot, &mut wires));
                }
            }
            lull = if tally.end() || start < self.slots { 0 } else { lull + end - start };
            progress(if start < self.slots { (end - start).into() } else { 0 });
            start = end;
        }
        let is_drained = self.drains.then(|| is_drained(&switches, start));
        let routers: Vec<_> = switches.iter().map(|switch| &switch.router).collect();
        tally.finish(&routers, Slots(start.into()), is_drained)
    }
}
