//! A topology as users name it: by its shape, or by a file that lists its links.

use std::path::Path;

use control::network::{Graph, Shape, Topology};
use itertools::Itertools;
use serde::Deserialize;

use super::values::Bounded;
use crate::error::{Result, usage};

const VERSION: usize = 1;

type Switch = Bounded<0, { Graph::MOST_SWITCHES - 1 }>;
type Endpoints = Bounded<0, { control::MAX_PORTS }>;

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
#[serde(deny_unknown_fields)]
struct TopologyFile {
    version: Option<Bounded<1, { u16::MAX as usize }>>,
    endpoints: Option<PerSwitch>,
    links: Vec<Vec<Switch>>,
}

impl TopologyFile {
    fn shape(self) -> Result<Shape> {
        if let Some(version) = self.version.filter(|version| version.0 > VERSION) {
            return Err(usage!(
                "it is of version {version}, and this osmosis reads version {VERSION}. Upgrade it"
            ));
        }
        let pair = |link: &Vec<Switch>| match link[..] {
            [a, b] => Ok([a.0 as u32, b.0 as u32]),
            _ => Err(usage!(
                "link [{}]: a link is two switches, as in [0, 1]",
                link.iter().take(9).join(", ")
            )),
        };
        let links: Vec<_> = self.links.iter().map(pair).try_collect()?;
        let switches = links.iter().flatten().max().map_or(1, |&last| last as usize + 1);
        let endpoints = match self.endpoints.unwrap_or(PerSwitch::Each(Bounded(1))) {
            PerSwitch::Each(each) => vec![each.0 as u32; switches],
            PerSwitch::Listed(list) => list.iter().map(|each| each.0 as u32).collect(),
        };
        Graph::new(endpoints, links).map(Shape::Graph).map_err(|problem| usage!("{problem}"))
    }
}

/// `name` is a shape such as `dragonfly:4,8,4`, or the path of a file from `directory`.
pub fn read_shape(name: &str, directory: &Path) -> Result<Shape> {
    let path = directory.join(name);
    if !path.exists() && (name.contains(':') || !name.contains(['.', '/'])) {
        let name: String = name.chars().take(200).collect();
        return name.parse().map_err(|problem| usage!("topology {name:?}: {problem}"));
    }
    super::file::parse::<TopologyFile>(&path)?.shape().map_err(|error| error.about(path.display()))
}

/// The file that [`read_shape`] reads as `graph`.
pub fn graph_file(graph: &Graph) -> String {
    let links: String = graph.cables().iter().map(|[a, b]| format!("    [{a}, {b}],\n")).collect();
    format!("version = {VERSION}\nendpoints = {:?}\nlinks = [\n{links}]\n", graph.endpoints())
}

/// Cables `shape`, unless it cannot be run or `obstacle` says why it will not do.
pub fn build(shape: Shape, obstacle: impl Fn(&Shape) -> Option<String>) -> Result<Topology> {
    let obstacle = |shape: &Shape| Topology::obstacle(shape).or_else(|| obstacle(shape));
    let Some(reason) = obstacle(&shape) else { return Ok(Topology::new(shape)) };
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
