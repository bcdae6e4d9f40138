//! Any connected network. A switch's ports are in the order in which its cables are listed.
//!
//! Links are ordered as in up*/down* routing, from switch 0, so that one level of virtual channel
//! reaches everywhere and each further one allows a turn from down to up.

use super::{FarEnd, Order, Size};
use crate::MAX_RADIX;

/// Switches, and the cables between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    endpoints: Vec<u32>,
    cables: Vec<[u32; 2]>,
    /// By switch and port, the far switch and its port.
    neighbours: Vec<Vec<(u32, u32)>>,
    /// By switch, when a search from switch 0 meets it.
    met: Vec<u32>,
    size: Size,
}

/// The switches that can be reached from `start`, nearest first, each with its distance.
fn explore(neighbours: &[Vec<(u32, u32)>], start: usize) -> Vec<(usize, u64)> {
    let (mut found, mut is_found, mut next) = (vec![(start, 0)], vec![false; neighbours.len()], 0);
    is_found[start] = true;
    while let Some(&(switch, distance)) = found.get(next) {
        for &(other, _) in &neighbours[switch] {
            if !std::mem::replace(&mut is_found[other as usize], true) {
                found.push((other as usize, distance + 1));
            }
        }
        next += 1;
    }
    found
}

impl Graph {
    /// Finding its hops takes time with the square of this.
    pub const MAX_SWITCHES: usize = 8192;

    /// `endpoints` has each switch's number of them.
    pub fn new(endpoints: Vec<u32>, cables: Vec<[u32; 2]>) -> Result<Self, String> {
        let (switches, most) = (endpoints.len(), Self::MAX_SWITCHES);
        if !(1..=most).contains(&switches) {
            return Err(format!("a graph has 1 to {most} switches, and this has {switches}"));
        }
        let mut neighbours = vec![Vec::new(); switches];
        for &[a, b] in &cables {
            if a.max(b) as usize >= switches {
                return Err(format!("link [{a}, {b}]: the switches are 0 to {}", switches - 1));
            } else if a == b {
                return Err(format!("link [{a}, {b}] joins a switch to itself. Remove it"));
            }
            let ports = [a, b].map(|end| neighbours[end as usize].len() as u32);
            neighbours[a as usize].push((b, ports[1]));
            neighbours[b as usize].push((a, ports[0]));
        }
        let ports = |switch: usize| neighbours[switch].len() + endpoints[switch] as usize;
        if let Some(switch) = (0..switches).find(|&switch| ports(switch) > MAX_RADIX) {
            let (ports, extra) = (ports(switch), ports(switch) - MAX_RADIX);
            return Err(format!(
                "switch {switch} needs {ports} ports, and the limit is {MAX_RADIX}. Take {extra} of its links or endpoints away"
            ));
        }
        let total = endpoints.iter().map(|&count| u64::from(count)).sum();
        if total < 2 {
            return Err("a network has 2 endpoints or more. Give some switches `endpoints`".into());
        }
        let met = Self::meet(&neighbours, &endpoints, ports)?;
        let farthest = |start| {
            let mut found = explore(&neighbours, start).into_iter();
            found.rfind(|&(switch, _)| endpoints[switch] > 0).map(|(_, distance)| distance)
        };
        let edges = (0..switches).filter(|&switch| endpoints[switch] > 0);
        let size = Size {
            endpoints: total,
            switches: switches as u64,
            radix: (0..switches).map(ports).max().unwrap_or(0) as u64,
            cables: cables.len() as u64,
            hops: 1 + edges.filter_map(farthest).max().unwrap_or(0),
        };
        Ok(Self { endpoints, cables, neighbours, met, size })
    }

    fn meet(
        neighbours: &[Vec<(u32, u32)>],
        endpoints: &[u32],
        ports: impl Fn(usize) -> usize,
    ) -> Result<Vec<u32>, String> {
        let (mut met, found) = (vec![u32::MAX; endpoints.len()], explore(neighbours, 0));
        found.iter().zip(0..).for_each(|(&(switch, _), turn)| met[switch] = turn);
        let Some(stray) = met.iter().position(|&turn| turn == u32::MAX) else { return Ok(met) };
        let [near, far] = [0, stray].map(|start| {
            let part = explore(neighbours, start).into_iter().map(|(switch, _)| switch);
            part.min_by_key(|&switch| ports(switch)).unwrap_or(start)
        });
        Err(format!(
            "it is not connected: {} of its switches cannot be reached from switch 0, and the first is {stray}. A link [{near}, {far}] would join that one",
            met.len() - found.len()
        ))
    }

    /// By switch, how many it has.
    pub fn endpoints(&self) -> &[u32] {
        &self.endpoints
    }

    /// As they were listed.
    pub fn cables(&self) -> &[[u32; 2]] {
        &self.cables
    }

    pub(crate) fn size(&self) -> Size {
        self.size
    }

    pub(crate) fn cable(&self, switch: u64, links: &mut Vec<FarEnd>) -> u64 {
        let (mine, all) = (self.met[switch as usize], self.met.len() as u32);
        links.extend(self.neighbours[switch as usize].iter().map(|&(other, port)| {
            let rank = if self.met[other as usize] < mine { all - mine } else { all + mine };
            FarEnd::new(other.into(), port.into(), Order::ranked(rank))
        }));
        self.endpoints[switch as usize].into()
    }
}
