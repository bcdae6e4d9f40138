//! The `[arbiter]` table.

use std::fmt;
use std::str::FromStr;

use control::{ArbiterConfig, Cells, Discipline, Slots};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::values::{Bounded, Cpu};

/// Enough for a few bursts, and little enough that a frame waits at its input, where it is
/// scheduled, and not behind other senders' frames.
const EGRESS_CELLS: Cells = Cells(256);
const AGE_LIMIT: Slots = Slots(1024);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Flppr,
    Islip,
    Drrm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum StageAlgorithm {
    Islip,
    Drrm,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "an [arbiter] table")]
pub struct ArbiterSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub core: Option<ArbiterCore>,
    pub algorithm: Algorithm,
    pub stage_algorithm: StageAlgorithm,
    pub stages: Bounded<1, 16>,
    pub iterations: Bounded<1, 64>,
    pub slot_cells: Bounded<1, 1024>,
    pub speculation: bool,
}

impl Default for ArbiterSettings {
    fn default() -> Self {
        Self {
            core: None,
            algorithm: Algorithm::Flppr,
            stage_algorithm: StageAlgorithm::Drrm,
            stages: Bounded(4),
            iterations: Bounded(2),
            slot_cells: Bounded(32),
            speculation: true,
        }
    }
}

impl ArbiterSettings {
    fn slot_cells(&self) -> Cells {
        Cells(self.slot_cells.0 as u32)
    }

    /// At least two trains, so that one can cross while the other leaves.
    pub fn egress_cells(&self) -> Cells {
        EGRESS_CELLS.max(self.slot_cells() + self.slot_cells())
    }

    pub fn for_ports(&self, ports: usize) -> ArbiterConfig {
        let (discipline, stages) = match (self.algorithm, self.stage_algorithm) {
            (Algorithm::Islip, _) => (Discipline::Islip, 1),
            (Algorithm::Drrm, _) => (Discipline::Drrm, 1),
            (Algorithm::Flppr, StageAlgorithm::Islip) => (Discipline::Islip, self.stages.0),
            (Algorithm::Flppr, StageAlgorithm::Drrm) => (Discipline::Drrm, self.stages.0),
        };
        ArbiterConfig {
            ports,
            discipline,
            stages,
            iterations: self.iterations.0,
            slot_cells: self.slot_cells(),
            egress_cells: self.egress_cells(),
            age_limit: AGE_LIMIT,
        }
    }
}

/// Where the arbiter runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArbiterCore {
    /// In the first worker's loop.
    Inline,
    /// On a thread of its own.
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

impl fmt::Display for ArbiterCore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Inline => f.write_str("inline"),
            Self::Pinned(cpu) => write!(f, "on CPU {cpu}"),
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
        from.deserialize_any(Self::Inline)
    }
}

impl Visitor<'_> for ArbiterCore {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a CPU's number, or \"inline\"")
    }

    fn visit_i64<E: de::Error>(self, cpu: i64) -> Result<Self, E> {
        self.visit_str(&cpu.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        text.parse().map_err(E::custom)
    }
}
