//! Random topologies of bridges, some of which are fabrics, whose links come and go.

use std::collections::VecDeque;
use std::time::Duration;

use control::PortId;

use super::shared::{Notice, SpanningTree};
use super::*;
use crate::frame::ethernet::Address;

const STEP_MILLIS: u64 = 10;

struct Node {
    bridge: usize,
    tree: SpanningTree,
    /// By port, its cable and which end of that it is.
    ports: Vec<(usize, usize)>,
    /// The last notice that it has sent.
    told: Notice,
}

struct Cable {
    /// The node and the port at each end.
    ends: [(usize, PortId); 2],
    cost: u32,
    is_up: bool,
    /// Towards each end.
    frames: [VecDeque<Vec<u8>>; 2],
}

struct World {
    nodes: Vec<Node>,
    cables: Vec<Cable>,
    /// By the node that they are from, and the one that they are for.
    notices: BTreeMap<(usize, usize), VecDeque<Notice>>,
    rng: fastrand::Rng,
}

/// Joins two sets, and says whether they were apart.
fn join(parents: &mut [usize], ends: [usize; 2]) -> bool {
    let [a, b] = ends.map(|start| {
        std::iter::successors(Some(start), |&at| Some(parents[at]).filter(|&up| up != at))
            .last()
            .unwrap()
    });
    parents[a] = b;
    a != b
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (bridges, mut nodes) = (rng.usize(2..9), Vec::new());
        for bridge in 0..bridges {
            for _ in 0..[1, 1, 1, 3][rng.usize(..4)] {
                let id = BridgeId::new(rng.u16(..3) << 12, Address::local(rng.u64(..)));
                let settings = Settings {
                    id,
                    max_age: Duration::from_secs(20),
                    forward_delay: Duration::from_secs(15),
                };
                nodes.push(Node {
                    bridge,
                    tree: SpanningTree::new(settings, rng.u32(..), rng.u32(..)),
                    ports: Vec::new(),
                    told: Notice::default(),
                });
            }
        }
        let cable = |number| {
            let ends = [0, 1].map(|end| {
                let node = rng.usize(..nodes.len());
                nodes[node].ports.push((number, end));
                (node, PortId::new(nodes[node].ports.len() - 1))
            });
            Cable {
                ends,
                cost: [2000, 2000, 20_000][rng.usize(..3)],
                is_up: false,
                frames: Default::default(),
            }
        };
        let cables = (0..2 * bridges).map(cable).collect();
        Self { nodes, cables, notices: BTreeMap::new(), rng }
    }

    fn bridges(&self, cable: &Cable) -> [usize; 2] {
        cable.ends.map(|(node, _)| self.nodes[node].bridge)
    }

    /// The cables that forward, which must make no loop.
    fn tree(&self) -> usize {
        let forwards = |cable: &&Cable| {
            cable.is_up
                && cable
                    .ends
                    .iter()
                    .all(|&(node, port)| self.nodes[node].tree.state(port) == State::Forwarding)
        };
        let mut parents: Vec<_> = (0..self.nodes.len()).collect();
        self.cables
            .iter()
            .filter(forwards)
            .inspect(|cable| assert!(join(&mut parents, self.bridges(cable)), "there is a loop"))
            .count()
    }

    fn turn(&mut self, place: usize, millis: u64) {
        let Node { bridge, tree, ports, told } = &mut self.nodes[place];
        let settings = |&(cable, _): &(usize, usize)| PortSettings {
            is_enabled: self.cables[cable].is_up,
            cost: self.cables[cable].cost,
            priority: 128,
            ..Default::default()
        };
        tree.set_ports(
            ports
                .iter()
                .map(settings)
                .enumerate()
                .map(|(port, settings)| (PortId::new(port), settings)),
        );
        for (port, bpdu) in tree.turn(Duration::from_millis(millis)) {
            let (cable, end) = ports[port.index()];
            self.cables[cable].frames[1 - end].push_back(bpdu.emit(Address(2)));
        }
        if *told != tree.notice {
            told.clone_from(&tree.notice);
            let (bridge, notice) = (*bridge, told.clone());
            for other in (0..self.nodes.len())
                .filter(|&other| other != place && self.nodes[other].bridge == bridge)
            {
                self.notices.entry((place, other)).or_default().push_back(notice.clone());
            }
        }
    }

    /// Each frame and notice takes a random number of steps, and those on one way keep their order.
    fn run(&mut self, millis: u64) {
        for _ in 0..millis / STEP_MILLIS {
            for place in 0..self.nodes.len() {
                for (&(from, _), notices) in
                    self.notices.iter_mut().filter(|((_, to), _)| *to == place)
                {
                    let latest = notices.drain(..self.rng.usize(..=notices.len())).next_back();
                    self.nodes[place]
                        .tree
                        .peers
                        .extend(latest.map(|notice| (PortId::new(from), notice)));
                }
                self.turn(place, STEP_MILLIS);
                self.tree();
                for (port, (cable, end)) in self.nodes[place].ports.clone().into_iter().enumerate()
                {
                    while let Some(frame) =
                        self.cables[cable].frames[end].pop_front_if(|_| self.rng.u8(..4) > 0)
                    {
                        self.nodes[place]
                            .tree
                            .handle_bpdu(PortId::new(port), Bpdu::parse(&frame).unwrap());
                        self.turn(place, 0);
                        self.tree();
                    }
                }
            }
        }
    }

    fn flip(&mut self, cable: usize) {
        let Cable { is_up, frames, ends, .. } = &mut self.cables[cable];
        (*is_up, *frames) = (!*is_up, Default::default());
        ends.map(|(node, _)| node).into_iter().for_each(|node| self.turn(node, 0));
    }
}

#[test]
fn links_that_come_and_go_never_make_a_loop_and_end_in_one_tree() {
    let count = std::env::var("SCHEDULES").map_or(150, |count| count.parse().unwrap());
    // In the first three a late agreement could close a loop, and the others are slow to settle.
    for seed in [283, 288, 736, 4780, 5643, 5946].into_iter().chain(0..count) {
        println!("seed {seed}");
        let mut world = World::new(seed);
        // The nodes of each fabric meet first.
        world.run(200);
        (0..world.cables.len()).for_each(|cable| world.flip(cable));
        for _ in 0..12 {
            let (cable, bits) = (world.rng.usize(..world.cables.len()), world.rng.u32(4..13));
            let millis = world.rng.u64(..1 << bits);
            world.run(millis);
            world.flip(cable);
        }
        let mut parents: Vec<_> = (0..world.nodes.len()).collect();
        let spanning = world
            .cables
            .iter()
            .filter(|cable| cable.is_up && join(&mut parents, world.bridges(cable)))
            .count();
        // The vector of a root that has gone can circle until it is too old, at one hop a second.
        let mut whole_for = 0;
        let is_settled = (0..90).any(|_| {
            world.run(1000);
            whole_for = if world.tree() == spanning { whole_for + 1 } else { 0 };
            whole_for > 6
        });
        assert!(is_settled, "the tree does not reach every bridge");
    }
}
