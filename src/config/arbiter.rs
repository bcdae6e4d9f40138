//! The `[arbiter]` table.

use std::str::FromStr;

use clap::ValueEnum;
use control::{ArbiterConfig, Cells, Discipline, Filter, Matcher, Slots};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smart_default::SmartDefault;

use super::values::{Bounded, Cpu, NumberOrText, Text};

/// Enough for a few bursts, and little enough that a frame waits at its input, where it is
/// scheduled, and not behind other senders' frames.
const EGRESS_CELLS: Cells = Cells(256);

pub type Stages = Bounded<1, 16>;
pub type Iterations = Bounded<1, 64>;
pub type AgeLimit = Bounded<{ 2 * control::MAX_RADIX }, 1_000_000>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Flppr,
    Islip,
    Drrm,
    Hybrid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum StageAlgorithm {
    Islip,
    Drrm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum StageFilter {
    /// Each stage sees what the earlier ones left
    Cascade,
    /// Method 1: all stages see every request, and surplus edges are cancelled
    Cancel,
    /// Method 2: all stages see every request, and surplus edges stay
    Keep,
    /// Method 3: stage k sees only queues of more than k trains
    Length,
}

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "an [arbiter] table")]
pub struct ArbiterSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<ArbiterCore>,
    #[default(Algorithm::Flppr)]
    pub algorithm: Algorithm,
    #[default(StageAlgorithm::Drrm)]
    pub stage_algorithm: StageAlgorithm,
    #[default(Bounded(4))]
    pub stages: Stages,
    #[default(StageFilter::Cascade)]
    pub filter: StageFilter,
    pub iterations: Option<Iterations>,
    #[default(Bounded(4096))]
    pub age_limit: AgeLimit,
    #[default(Bounded(32))]
    pub slot_cells: Bounded<1, 1024>,
    #[default(true)]
    pub speculation: bool,
}

impl ArbiterSettings {
    pub fn slot_cells(&self) -> Cells {
        Cells(self.slot_cells.0 as u32)
    }

    /// At least two trains, so that one can cross while the other leaves.
    pub fn egress_cells(&self) -> Cells {
        EGRESS_CELLS.max(self.slot_cells() + self.slot_cells())
    }

    /// A matcher by itself needs about log2 of the ports to find a maximal matching.
    pub fn iterations(&self, ports: usize) -> Iterations {
        self.iterations.unwrap_or(Bounded(match self.algorithm {
            Algorithm::Flppr => 2,
            Algorithm::Hybrid => 3,
            Algorithm::Islip | Algorithm::Drrm => ports.max(2).next_power_of_two().ilog2() as usize,
        }))
    }

    fn matcher(&self) -> Matcher {
        match self.algorithm {
            Algorithm::Islip => Matcher::plain(Discipline::Islip),
            Algorithm::Drrm => Matcher::plain(Discipline::Drrm),
            Algorithm::Hybrid => Matcher::Hybrid,
            Algorithm::Flppr => Matcher::Pipeline {
                discipline: match self.stage_algorithm {
                    StageAlgorithm::Islip => Discipline::Islip,
                    StageAlgorithm::Drrm => Discipline::Drrm,
                },
                stages: self.stages.0,
                filter: match self.filter {
                    StageFilter::Cascade => Filter::Cascade,
                    StageFilter::Cancel => Filter::Cancel,
                    StageFilter::Keep => Filter::Keep,
                    StageFilter::Length => Filter::Length,
                },
            },
        }
    }

    pub fn for_ports(&self, ports: usize) -> ArbiterConfig {
        ArbiterConfig {
            ports,
            matcher: self.matcher(),
            iterations: self.iterations(ports).0,
            slot_cells: self.slot_cells(),
            egress_cells: self.egress_cells(),
            age_limit: Some(Slots(self.age_limit.0.max(2 * ports) as u64)),
        }
    }
}

/// Where the arbiter runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum ArbiterCore {
    /// In the first worker's loop.
    #[display("inline")]
    Inline,
    /// On a thread of its own.
    #[display("on CPU {_0}")]
    Pinned(Cpu),
}

impl FromStr for ArbiterCore {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "inline" => Ok(Self::Inline),
            _ => text.parse().map(Self::Pinned).map_err(|error| format!("{error}, or `inline`")),
        }
    }
}

impl Serialize for ArbiterCore {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Inline => to.collect_str(self),
            Self::Pinned(cpu) => cpu.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for ArbiterCore {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NumberOrText(Text("a CPU's number, or \"inline\"", Self::from_str)))
    }
}
