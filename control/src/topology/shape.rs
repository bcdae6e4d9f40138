//! The kinds of network, and what is known of one before it is cabled.

use std::fmt;
use std::str::FromStr;

use super::{Dragonfly, FarEnd, FatTree, Graph, Torus};

/// So that no formula overflows.
const MAX_PARAMETER: u64 = 65_535;
/// JSON's numbers are exact up to here.
const MAX_COUNT: u64 = 1 << 53;
const FORMS: &str =
    "fat-tree:RADIX,LEVELS[,PODS], dragonfly:P,A,H[,GROUPS] or torus:X,Y,...[:ENDPOINTS]";

/// What a network is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// Ports for hosts.
    pub endpoints: u64,
    /// Switches.
    pub switches: u64,
    /// The most ports in use on one switch.
    pub radix: u64,
    /// Cables from switch to switch.
    pub cables: u64,
    /// The most switches on a minimal route between endpoints.
    pub hops: u64,
}

/// A network's design.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A folded Clos network.
    FatTree(FatTree),
    /// Groups of switches, all joined within a group and between groups.
    Dragonfly(Dragonfly),
    /// A grid whose rows are rings.
    Torus(Torus),
    /// Any other.
    Graph(Graph),
}

impl Shape {
    /// By formula, but for a graph.
    pub fn size(&self) -> Size {
        match self {
            Self::FatTree(tree) => tree.size(),
            Self::Dragonfly(dragonfly) => dragonfly.size(),
            Self::Torus(torus) => torus.size(),
            Self::Graph(graph) => graph.size(),
        }
    }

    /// Appends the links of `switch`, and returns how many endpoints it has.
    pub(crate) fn cable(&self, switch: u64, links: &mut Vec<FarEnd>) -> u64 {
        match self {
            Self::FatTree(tree) => tree.cable(switch, links),
            Self::Dragonfly(dragonfly) => dragonfly.cable(switch, links),
            Self::Torus(torus) => torus.cable(switch, links),
            Self::Graph(graph) => graph.cable(switch, links),
        }
    }

    /// The largest of its kind and about its proportions that is smaller and `would_work`.
    pub fn nearest(&self, would_work: impl Fn(&Self) -> bool) -> Option<Self> {
        let mut smaller: Box<dyn Iterator<Item = Self>> = match self {
            Self::FatTree(tree) => Box::new(tree.smaller().map(Self::FatTree)),
            Self::Dragonfly(dragonfly) => Box::new(dragonfly.smaller().map(Self::Dragonfly)),
            Self::Torus(torus) => Box::new(torus.smaller().map(Self::Torus)),
            Self::Graph(_) => return None,
        };
        smaller.find(would_work)
    }

    fn is_countable(&self) -> bool {
        let Size { endpoints, switches, cables, .. } = self.size();
        endpoints.max(switches).max(cables) < MAX_COUNT
    }
}

fn numbers(list: &str) -> Result<Vec<u64>, String> {
    let number = |text: &str| {
        let number = text.trim().parse().ok().filter(|n| (1..=MAX_PARAMETER).contains(n));
        number.ok_or_else(|| format!("expected {FORMS}, with numbers from 1 to {MAX_PARAMETER}"))
    };
    list.split(',').map(number).collect()
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, list) = text.split_once(':').ok_or_else(|| format!("expected {FORMS}"))?;
        let (list, endpoints) = list.split_once(':').map_or((list, None), |(a, b)| (a, Some(b)));
        let (list, endpoints) = (numbers(list)?, endpoints.map(numbers).transpose()?);
        let kind = kind.trim().to_lowercase().replace(['-', '_'], "");
        let shape = match (&*kind, &list[..], endpoints.as_deref()) {
            ("fattree", &[radix, levels, ref pods @ ..], None) if pods.len() < 2 => {
                Self::FatTree(FatTree::new(radix, levels, pods.first().copied())?)
            }
            ("dragonfly", &[p, a, h, ref groups @ ..], None) if groups.len() < 2 => {
                Self::Dragonfly(Dragonfly::new(p, a, h, groups.first().copied())?)
            }
            ("torus", _, None) => Self::Torus(Torus::new(list, 1)?),
            ("torus", _, Some(&[endpoints])) => Self::Torus(Torus::new(list, endpoints)?),
            _ => return Err(format!("expected {FORMS}")),
        };
        match shape.is_countable() {
            true => Ok(shape),
            false => Err(format!(
                "it has over 2^53 parts, which cannot be counted. The nearest that can is {}",
                shape.nearest(Self::is_countable).expect("the smallest can be counted")
            )),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::FatTree(tree) => tree.fmt(f),
            Self::Dragonfly(dragonfly) => dragonfly.fmt(f),
            Self::Torus(torus) => torus.fmt(f),
            Self::Graph(graph) => write!(f, "a graph of {} switches", graph.size().switches),
        }
    }
}
