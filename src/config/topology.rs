//! A topology as users name it: by its shape, or by a file that lists its links or its circuits.

use std::path::Path;

use control::topology::{Circuit, Graph, Shape, SwitchId, Topology};
use itertools::Itertools;
use serde::Deserialize;

use super::values::Bounded;
use crate::error::{Result, usage};

const VERSION: usize = 1;
/// A plan lists every pair that its circuits carry.
const MAX_MEBIBYTES: usize = 32;

type Switch = Bounded<0, { Topology::MAX as usize - 1 }>;
type Endpoints = Bounded<0, { control::MAX_RADIX }>;

/// A network that has not been cabled yet.
pub struct Design {
    pub shape: Shape,
    /// A plan has a list, though it may be empty.
    pub circuits: Option<Vec<Circuit>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`endpoints` is a number from 0 to 64, or a list with one for each switch"
)]
enum PerSwitch {
    Each(Endpoints),
    Listed(Vec<Endpoints>),
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Switch>")]
struct Pair([SwitchId; 2]);

impl TryFrom<Vec<Switch>> for Pair {
    type Error = &'static str;

    fn try_from(switches: Vec<Switch>) -> std::result::Result<Self, Self::Error> {
        let pair =
            <[_; 2]>::try_from(switches).map_err(|_| "expected two switches, as in [0, 1]")?;
        Ok(Self(pair.map(|switch| SwitchId(switch.0 as u32))))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[circuit]] table")]
struct CircuitTable {
    ends: Pair,
    forward: Option<Vec<Pair>>,
    backward: Option<Vec<Pair>>,
    #[serde(default)]
    new: bool,
}

impl From<CircuitTable> for Circuit {
    fn from(CircuitTable { ends: Pair([a, b]), forward, backward, new }: CircuitTable) -> Self {
        let pairs = |list: Option<Vec<Pair>>, own| {
            list.map_or(vec![own], |list| list.into_iter().map(|pair| pair.0).collect())
        };
        Self {
            ends: [a, b],
            carries: [pairs(forward, [a, b]), pairs(backward, [b, a])],
            is_new: new,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopologyFile {
    version: Option<Bounded<1, { u16::MAX as usize }>>,
    shape: Option<String>,
    endpoints: Option<PerSwitch>,
    links: Option<Vec<Pair>>,
    circuit: Option<Vec<CircuitTable>>,
}

fn parse_shape(name: &str) -> Result<Shape> {
    name.parse().map_err(|problem| usage!("topology {:?}: {problem}", super::file::quote(name)))
}

fn graph(endpoints: Option<PerSwitch>, links: Vec<Pair>) -> Result<Shape> {
    let links: Vec<_> = links.into_iter().map(|Pair(ends)| ends.map(|end| end.0)).collect();
    let switches = links.iter().flatten().max().map_or(1, |&last| last as usize + 1);
    let endpoints = match endpoints.unwrap_or(PerSwitch::Each(Bounded(1))) {
        PerSwitch::Each(each) => vec![each.0 as u32; switches],
        PerSwitch::Listed(list) => list.iter().map(|each| each.0 as u32).collect(),
    };
    Graph::new(endpoints, links).map(Shape::Graph).map_err(|problem| usage!("{problem}"))
}

impl TopologyFile {
    fn design(self) -> Result<Design> {
        if let Some(version) = self.version.filter(|version| version.0 > VERSION) {
            return Err(usage!(
                "it is of version {version}, and this osmosis reads version {VERSION}. Upgrade it"
            ));
        }
        let shape = match (self.shape, self.endpoints, self.links) {
            (Some(name), None, None) => parse_shape(&name)?,
            (None, endpoints, Some(links)) => graph(endpoints, links)?,
            _ => {
                return Err(usage!(
                    "a topology has either a `shape`, or `links` and perhaps `endpoints`"
                ));
            }
        };
        Ok(Design {
            shape,
            circuits: self.circuit.map(|tables| tables.into_iter().map(Into::into).collect()),
        })
    }
}

impl Design {
    /// `name` is a shape such as `dragonfly:4,8,4`, or the path of a file from `directory`.
    pub fn read(name: &str, directory: &Path) -> Result<Self> {
        let path = directory.join(name);
        if !path.exists() && (name.contains(':') || !name.contains(['.', '/'])) {
            return Ok(Self { shape: parse_shape(name)?, circuits: None });
        }
        let file: TopologyFile = super::file::parse(&path, MAX_MEBIBYTES)?;
        file.design().map_err(|error| error.about(path.display()))
    }

    pub fn circuits(&self) -> &[Circuit] {
        self.circuits.as_deref().unwrap_or_default()
    }

    /// Cables it, unless it cannot be run or `obstacle` says why it will not do.
    pub fn build(self, obstacle: impl Fn(&Shape) -> Option<String>) -> Result<Topology> {
        let (shape, obstacle) =
            (self.shape, |shape: &Shape| Topology::obstacle(shape).or_else(|| obstacle(shape)));
        let Some(reason) = obstacle(&shape) else {
            return Topology::new(shape)
                .with_circuits(self.circuits.unwrap_or_default())
                .map_err(|problem| usage!("{problem}"));
        };
        Err(match shape.nearest(|other| obstacle(other).is_none()) {
            Some(other) => {
                let endpoints = other.size().endpoints;
                usage!(
                    "{shape}: {reason}. The nearest that would work is {other}, with {endpoints} endpoints"
                )
            }
            None => usage!("{shape}: {reason}"),
        })
    }
}

fn list(pairs: impl IntoIterator<Item = [u32; 2]>) -> String {
    let lines = pairs.into_iter().map(|[a, b]| format!("[{a}, {b}],")).chunks(8);
    let lines: String =
        lines.into_iter().map(|mut line| format!("\n    {}", line.join(" "))).collect();
    if lines.is_empty() { "[]".into() } else { format!("[{lines}\n]") }
}

/// The file that [`Design::read`] reads as `topology`.
pub fn file_of(topology: &Topology) -> String {
    let base = match topology.shape() {
        Shape::Graph(graph) => format!(
            "endpoints = {:?}\nlinks = {}",
            graph.endpoints(),
            list(graph.cables().iter().copied())
        ),
        shape => format!("shape = \"{shape}\""),
    };
    let circuits = topology.circuits().iter().map(|Circuit { ends: [a, b], carries, is_new }| {
        let [forward, backward] = carries
            .each_ref()
            .map(|pairs| list(pairs.iter().sorted().map(|pair| pair.map(|end| end.0))));
        let new = if *is_new { "new = true\n" } else { "" };
        format!(
            "\n[[circuit]]\nends = [{a}, {b}]\n{new}forward = {forward}\nbackward = {backward}\n"
        )
    });
    let none = if topology.circuits().is_empty() { "circuit = []\n" } else { "" };
    format!("version = {VERSION}\n{base}\n{none}{}", circuits.collect::<String>())
}
