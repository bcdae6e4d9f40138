//! The ways through a network of switches.
//!
//! Each switch has a [`Navigator`], which writes a whole route into each packet that starts there.
//! A [`Routing`] says how it chooses.

mod circuit;
mod faults;
mod navigator;
mod search;
mod tree;

use std::fmt;
use std::str::FromStr;

pub use self::circuit::Atlas;
pub use self::faults::Bulletin;
pub use self::navigator::{Navigator, Outlook};
use crate::topology::{Level, Shape};

/// How a route is chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    /// One fixed minimal route for each pair of switches.
    Source,
    /// Any minimal route, drawn for each packet.
    Min,
    /// On a fat tree: each switch climbs by its shortest queue.
    Adaptive,
    /// On a dragonfly: always by way of a third group (Valiant).
    Val,
    /// On a dragonfly: the first switch chooses between those two by its queues.
    Ugal,
    /// As that, and the next switch of the first group may still turn away (progressive).
    Par,
}

impl Routing {
    const NAMES: [(Self, &str); 6] = [
        (Self::Source, "source"),
        (Self::Min, "min"),
        (Self::Adaptive, "adaptive"),
        (Self::Val, "val"),
        (Self::Ugal, "ugal"),
        (Self::Par, "par"),
    ];

    /// Those that `shape` can have. The first is its default.
    pub fn all_for(shape: &Shape) -> &'static [Self] {
        match shape {
            Shape::FatTree(_) => &[Self::Adaptive, Self::Min, Self::Source],
            Shape::Dragonfly(_) => &[Self::Par, Self::Ugal, Self::Val, Self::Min, Self::Source],
            Shape::Torus(_) => &[Self::Min, Self::Source],
            Shape::Graph(_) => &[Self::Source, Self::Min],
        }
    }

    /// `wanted` or the default, if `shape` can have it. Where circuits are or might be `planned`,
    /// the default is the one that a plan reckons with.
    pub fn choose(wanted: Option<Self>, shape: &Shape, planned: bool) -> Result<Self, String> {
        let all = Self::all_for(shape);
        match wanted.unwrap_or(if planned { Self::Source } else { all[0] }) {
            routing if all.contains(&routing) => Ok(routing),
            routing => {
                Err(format!("{shape} has no `{routing}` routing. It has {}", Self::list(all)))
            }
        }
    }

    fn list(routings: &[Self]) -> String {
        routings.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }

    /// The levels of virtual channel in each class: those that its routes need, and more for
    /// detours.
    pub fn levels(self, shape: &Shape) -> Level {
        let (needed, spare) = match (shape, self) {
            (Shape::FatTree(_), _) => (1, 2),
            (Shape::Dragonfly(_), Self::Par) => (4, 1),
            (Shape::Dragonfly(_), Self::Val | Self::Ugal) => (3, 2),
            (Shape::Dragonfly(_), _) => (2, 3),
            (Shape::Torus(_), _) => (2, 4),
            (Shape::Graph(_), _) => (1, 5),
        };
        Level(needed + spare)
    }
}

impl FromStr for Routing {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        let all = || Self::list(&Self::NAMES.map(|(routing, _)| routing));
        found.map(|&(routing, _)| routing).ok_or_else(|| format!("expected one of {}", all()))
    }
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}
