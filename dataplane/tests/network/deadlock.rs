//! Channel dependency graphs. Every route that the navigators can choose is followed, by having
//! each of their draws and each look at a queue come out in every way.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use control::plan::{Budget, Demand, Method, plan};
use control::routing::{Bulletin, Navigator, Outlook, Routing};
use control::topology::{Course, Endpoint, Graph, Level, Route, Shape, Span, SwitchId, Topology};
use control::{Lane, PortId, PortSet};
use dataplane::carrier::routed::{Channel, Class};
use dataplane::crossbar::Mode;

/// Counts through all sequences of choices, as an odometer does.
#[derive(Default)]
struct EveryWay {
    digits: Vec<(usize, usize)>,
    place: usize,
}

impl Outlook for EveryWay {
    fn pick(&mut self, options: usize) -> usize {
        if self.place == self.digits.len() {
            self.digits.push((0, options));
        }
        self.place += 1;
        self.digits[self.place - 1].0
    }

    fn backlog(&mut self, _: PortId) -> u32 {
        1000 * self.pick(2) as u32
    }
}

impl EveryWay {
    fn next(&mut self) -> bool {
        self.place = 0;
        while self.digits.pop_if(|(digit, options)| *digit + 1 == *options).is_some() {}
        self.digits.last_mut().map(|(digit, _)| *digit += 1).is_some()
    }
}

type Link = (SwitchId, PortId);
type Buffer = (Link, Class, Level);

/// What the routes of one routing do, whichever class takes them.
#[derive(Default)]
struct Routes {
    turns: HashSet<[(Link, Level); 2]>,
    /// The first links of all routes, and each link at each level that is used.
    starts: HashSet<Link>,
    used: HashSet<(Link, Level)>,
    /// For each set of faults, the turns of its broadcast tree.
    trees: Vec<Vec<[Link; 2]>>,
    courses: HashSet<&'static str>,
}

fn navigators(topology: &Arc<Topology>, routing: Routing, cut: &[Link]) -> Vec<Navigator> {
    let navigator = |me| {
        let mut navigator = Navigator::new(topology.clone(), me, routing);
        for &(switch, _) in cut {
            let down = cut.iter().filter(|link| link.0 == switch).map(|link| link.1).collect();
            navigator.hear(Bulletin { switch, version: 1, down, ..Bulletin::default() });
        }
        navigator
    };
    topology.switches().map(navigator).collect()
}

impl Routes {
    fn follow(
        &mut self,
        topology: &Topology,
        all: &[Navigator],
        [mut at, to]: [SwitchId; 2],
        mut route: Route,
        way: &mut EveryWay,
    ) -> Vec<Link> {
        let (mut last, mut links): (Option<(Link, Level)>, _) = (None, Vec::new());
        while let Some(port) = route.next_port() {
            let far = |(switch, port): Link| topology.links(switch)[port.index()];
            let level = last.map_or(Level(0), |(link, level)| {
                far((at, port)).order.level_after(far(link).order, level)
            });
            let here = ((at, port), level);
            self.used.insert(here);
            match last.replace(here) {
                Some(last) => self.turns.insert([last, here]),
                None => self.starts.insert((at, port)),
            };
            links.push((at, port));
            at = far((at, port)).switch;
            route.advance();
            all[at.index()].reconsider(&mut route, || to, way);
        }
        self.courses.insert(route.course.name());
        assert_eq!(at, to, "a route ends where it should");
        links
    }

    /// Adds those with the links of `cut` down, and without the switch that is `dead`.
    fn add(
        &mut self,
        topology: &Arc<Topology>,
        routing: Routing,
        cut: &[Link],
        dead: Option<SwitchId>,
    ) {
        let all = navigators(topology, routing, cut);
        let living = || topology.switches().filter(|&switch| Some(switch) != dead);
        // Any switch may send a refusal.
        for from in living() {
            for to in living().filter(|&to| !topology.endpoints_of(to).is_empty()) {
                let mut way = EveryWay::default();
                loop {
                    let route =
                        all[from.index()].depart(to, &mut way).expect("one fault leaves a route");
                    for (switch, port) in self.follow(topology, &all, [from, to], route, &mut way) {
                        let far = topology.links(switch)[port.index()];
                        assert!(
                            !cut.contains(&(switch, port))
                                && !cut.contains(&(far.switch, far.port))
                        );
                    }
                    if !way.next() {
                        break;
                    }
                }
            }
        }
        let everyone = Span { first: Endpoint(0), last: Endpoint(topology.endpoints() as u32 - 1) };
        let branches = |switch: SwitchId| all[switch.index()].branches(everyone);
        let turns = living()
            .flat_map(|switch| branches(switch).into_iter().map(move |port| (switch, port)))
            .flat_map(|link| {
                let far = topology.links(link.0)[link.1.index()];
                branches(far.switch)
                    .without(far.port)
                    .into_iter()
                    .map(move |port| [link, (far.switch, port)])
            });
        self.trees.push(turns.collect());
    }

    fn levels(&self) -> u8 {
        1 + self.used.iter().map(|(_, level)| level.0).max().unwrap()
    }

    /// Whether buffers can wait for each other in a circle, if each is in the `channel` given for it.
    fn has_cycle(&self, topology: &Topology, channel: impl Fn(Class, Level) -> Channel) -> bool {
        let data =
            Lane::ALL.into_iter().flat_map(|lane| Mode::ALL.map(|mode| Class::Data(lane, mode)));
        let mut edges: Vec<[Buffer; 2]> = Vec::new();
        for class in data.clone().chain([Class::Control]) {
            edges.extend(
                self.turns.iter().map(|turn| turn.map(|(link, level)| (link, class, level))),
            );
        }
        // A refusal, or a probe's report, keeps the buffer of what it answers until it has left.
        for &(link, level) in &self.used {
            let far = topology.links(link.0)[link.1.index()].switch;
            for &start in self.starts.iter().filter(|start| start.0 == far) {
                edges.extend(
                    data.clone()
                        .map(|class| [(link, class, level), (start, Class::Control, Level(0))]),
                );
            }
        }
        // A switch drops the broadcasts that it holds when its tree changes, so trees do not mix.
        self.trees.iter().any(|tree| {
            let onwards =
                tree.iter().map(|turn| turn.map(|link| (link, Class::Broadcast, Level(0))));
            let verdicts = tree.iter().flatten().map(|&link| {
                let far = topology.links(link.0)[link.1.index()];
                [
                    (link, Class::Broadcast, Level(0)),
                    ((far.switch, far.port), Class::Control, Level(0)),
                ]
            });
            let all = edges.iter().copied().chain(onwards).chain(verdicts);
            is_cyclic(
                all.map(|edge| edge.map(|(link, class, level)| (link, channel(class, level)))),
            )
        })
    }
}

/// By taking away what nothing waits for, until nothing or a cycle is left.
fn is_cyclic(edges: impl Iterator<Item = [(Link, Channel); 2]>) -> bool {
    let mut graph = HashMap::<_, (usize, Vec<_>)>::new();
    for [from, to] in edges {
        graph.entry(from).or_default().1.push(to);
        graph.entry(to).or_default().0 += 1;
    }
    let mut free: Vec<_> =
        graph.iter().filter(|(_, (waiters, _))| *waiters == 0).map(|(buffer, _)| *buffer).collect();
    while let Some(buffer) = free.pop() {
        for next in graph.remove(&buffer).unwrap().1 {
            let (waiters, _) = graph.get_mut(&next).unwrap();
            *waiters -= 1;
            free.extend((*waiters == 0).then_some(next));
        }
    }
    !graph.is_empty()
}

/// `needed` has the levels that each routing of the shape takes while nothing has failed.
fn check(shape: Shape, needed: &[u8]) {
    let topology = Arc::new(Topology::new(shape.clone()));
    assert_eq!(Routing::all_for(&shape).len(), needed.len());
    let without_last =
        |levels: u8| move |class: Class, level: Level| class.at(level.min(Level(levels - 2)));
    for (&routing, &needed) in Routing::all_for(&shape).iter().zip(needed) {
        let (mut routes, case) = (Routes::default(), format!("{shape}, {routing}"));
        routes.add(&topology, routing, &[], None);
        assert_eq!(routes.levels(), needed, "{case}");
        let is_indirect = matches!(routing, Routing::Val | Routing::Ugal | Routing::Par);
        assert_eq!(routes.courses.contains(Course::Nonminimal.name()), is_indirect, "{case}");
        assert!(
            needed == 1 || routes.has_cycle(&topology, without_last(needed)),
            "{case}: a level less"
        );

        // Switches may differ in what they have heard, so the routes round all faults are together.
        let (mut rng, cables) =
            (fastrand::Rng::with_seed(1), topology.cables().collect::<Vec<_>>());
        for (switch, port, _) in rng.choose_multiple(cables, 8) {
            routes.add(&topology, routing, &[(switch, port)], None);
        }
        for dead in [0, topology.switches().len() as u32 - 1].map(SwitchId) {
            let ports = PortSet::first(topology.links(dead).len());
            routes.add(
                &topology,
                routing,
                &ports.into_iter().map(|port| (dead, port)).collect::<Vec<_>>(),
                Some(dead),
            );
        }
        assert!(Level(routes.levels()) <= routing.levels(&shape), "{case}");
        assert!(!routes.has_cycle(&topology, Class::at), "{case}");
        assert!(routes.has_cycle(&topology, |class, _| class.at(Level(0))), "{case}: one level");
        let shared = |class, level| {
            if class == Class::Control { Class::Data(Lane::Low, Mode::Granted) } else { class }
                .at(level)
        };
        assert!(routes.has_cycle(&topology, shared), "{case}: no channel for control");
    }
}

#[test]
fn no_routing_of_a_dragonfly_has_a_cycle_until_a_channel_is_taken_away() {
    check("dragonfly:1,3,2".parse().unwrap(), &[4, 3, 3, 2, 2]);
}

#[test]
fn nor_has_one_of_a_fat_tree() {
    check("fat-tree:4,3".parse().unwrap(), &[1, 1, 1]);
    check("fat-tree:6,2".parse().unwrap(), &[1, 1, 1]);
}

#[test]
fn nor_of_a_torus() {
    check("torus:5,4,2".parse().unwrap(), &[2, 2]);
}

#[test]
fn nor_of_a_graph() {
    let ring = (0..9).map(|switch| [switch, (switch + 1) % 9]);
    check(
        Shape::Graph(Graph::new(vec![1; 9], ring.chain([[0, 4], [0, 4]]).collect()).unwrap()),
        &[2, 2],
    );
}

#[test]
fn nor_have_routes_over_planned_circuits() {
    for shape in ["torus:6,5", "dragonfly:1,3,2"] {
        let base = || Topology::new(shape.parse().unwrap());
        let switches = base().switches().collect::<Vec<_>>();
        let pairs = switches.iter().flat_map(|&a| switches.iter().map(move |&b| [a, b]));
        let demands: Vec<_> =
            pairs.filter(|[a, b]| a != b).map(|pair| Demand { pair, ratio: 1.0 }).collect();
        let budget = Budget { circuits: 8, ports: 2 };
        let circuits =
            plan(Arc::new(base()), None, &demands, Method::ExtendedEfi, budget, &|| {}).circuits;
        let circuits = circuits.into_iter().map(|(circuit, _)| circuit).collect();
        let topology = Arc::new(base().with_circuits(circuits).unwrap());
        for &routing in Routing::all_for(topology.shape()) {
            let (mut routes, case) = (Routes::default(), format!("{shape}, {routing}"));
            routes.add(&topology, routing, &[], None);
            assert!(routes.courses.contains(Course::Optical.name()), "{case}");
            // The first circuit is dark, or a cable beside it is cut.
            let switch = topology.circuits()[0].ends[0];
            for port in [0, topology.links(switch).len() - 1].map(PortId::new) {
                routes.add(&topology, routing, &[(switch, port)], None);
            }
            assert!(Level(routes.levels()) <= routing.levels(topology.shape()), "{case}");
            assert!(!routes.has_cycle(&topology, Class::at), "{case}");
            assert!(routes.has_cycle(&topology, |class, _| class.at(Level(0))), "{case}");
        }
    }
}
