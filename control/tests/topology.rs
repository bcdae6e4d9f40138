//! What the builder cables, against the formulas and the papers' tables.

use std::collections::{HashSet, VecDeque};

use control::topology::{Graph, Shape, Size, SwitchId, Topology};

fn size(shape: &str) -> Size {
    shape.parse::<Shape>().unwrap().size()
}

/// The most switches on a shortest way from one with endpoints to another.
fn diameter(topology: &Topology) -> u64 {
    let has_endpoints = |switch: &SwitchId| !topology.endpoints_of(*switch).is_empty();
    let farthest = |start| {
        let (mut seen, mut queue, mut most) =
            (HashSet::from([start]), VecDeque::from([(start, 1)]), 0);
        while let Some((switch, hops)) = queue.pop_front() {
            most = if has_endpoints(&switch) { hops } else { most };
            let next = topology.links(switch).iter().filter(|far| seen.insert(far.switch));
            queue.extend(next.map(|far| (far.switch, hops + 1)));
        }
        assert_eq!(seen.len(), topology.switches().len(), "it is connected");
        most
    };
    topology.switches().filter(has_endpoints).map(farthest).max().unwrap()
}

#[test]
fn the_papers_tables_come_out() {
    let Size { endpoints, switches, radix, hops, .. } = size("fat-tree:64,2");
    assert_eq!((endpoints, switches, radix, hops), (2048, 96, 64, 3));
    assert_eq!(size("fat-tree:64,3").endpoints, 65_536);
    let Size { endpoints, switches, radix, .. } = size("dragonfly:42,127,84");
    assert_eq!((endpoints, switches, radix), (56_908_446, 127 * 10_669, 252));
    assert_eq!(size("dragonfly:42,64,84,64").endpoints, 172_032);
    assert_eq!(size("dragonfly:4,8,4").endpoints, 1056);
    let Size { switches, hops, .. } = size("torus:8,8,6,3,2,2");
    assert_eq!((switches, hops - 1), (4608, 14));
}

#[test]
fn what_is_cabled_agrees_with_the_formulas() {
    let shapes = "fat-tree:64,2 fat-tree:4,2,2 fat-tree:6,3 fat-tree:4,4,3 fat-tree:8,1 fat-tree:2,3 \
        dragonfly:1,2,1 dragonfly:4,8,4 dragonfly:2,1,3 dragonfly:2,5,3,5 dragonfly:1,4,2,8 \
        torus:2 torus:7 torus:4,3,2:2 torus:2,2,2,2";
    for name in shapes.split_whitespace() {
        let shape: Shape = name.parse().unwrap();
        assert_eq!(shape.to_string(), name);
        let (size, topology) = (shape.size(), Topology::new(shape));
        for switch in topology.switches() {
            for (port, far) in topology.links(switch).iter().enumerate() {
                let back = topology.links(far.switch)[far.port.index()];
                assert_eq!((back.switch, back.port.index()), (switch, port), "{name}");
            }
        }
        let ports = |switch| topology.links(switch).len() + topology.endpoints_of(switch).len();
        let counted = [
            topology.endpoints(),
            topology.switches().len(),
            topology.cables().count(),
            topology.switches().map(ports).max().unwrap(),
        ];
        assert_eq!(
            counted.map(|count| count as u64),
            [size.endpoints, size.switches, size.cables, size.radix],
            "{name}"
        );
        assert_eq!(diameter(&topology), size.hops, "{name}");
    }
}

#[test]
fn a_shape_that_cannot_be_built_names_one_that_can() {
    let cases = [
        ("fat-tree:7,2", "fat-tree:6,2"),
        ("fat-tree:4,2,9", "fat-tree:4,2"),
        ("fat-tree:4,40", "fat-tree:4,16"),
        ("dragonfly:2,4,2,10", "dragonfly:2,4,2"),
        ("dragonfly:2,4,2,1", "dragonfly:2,4,2,2"),
        ("torus:4,1,4", "torus:4,4"),
        ("fat-tree:65534,16", "fat-tree:16,16"),
    ];
    for (wrong, nearest) in cases {
        let problem = wrong.parse::<Shape>().unwrap_err();
        assert!(problem.ends_with(&format!(" is {nearest}")), "{problem}");
    }
    let runs = |shape: &Shape| Topology::obstacle(shape).is_none();
    let cases = [
        ("fat-tree:100,2", "fat-tree:64,2"),
        ("dragonfly:42,127,84", "dragonfly:11,32,21"),
        ("torus:50,50:90", "torus:33,33:60"),
    ];
    for (large, nearest) in cases {
        assert_eq!(large.parse::<Shape>().unwrap().nearest(runs).unwrap().to_string(), nearest);
    }
}

#[test]
fn no_shape_makes_the_parser_or_the_search_for_another_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let numbers: Vec<_> = (0..rng.usize(1..6))
            .map(|_| [1, 2, 3, 64, 4000, 65_535][rng.usize(..6)].to_string())
            .collect();
        let name =
            format!("{}:{}", ["fat-tree", "dragonfly", "torus"][rng.usize(..3)], numbers.join(","));
        let runs = |shape: &Shape| Topology::obstacle(shape).is_none();
        if let Ok(shape) = name.parse::<Shape>() {
            assert!(runs(&shape) || shape.nearest(runs).is_some(), "{name}");
        }
    }
}

#[test]
fn a_graph_in_two_parts_is_told_which_link_would_join_them() {
    let mut cables = vec![[0, 1], [1, 2], [3, 4]];
    let problem = Graph::new(vec![1; 5], cables.clone()).unwrap_err();
    assert!(problem.contains("2 of its switches") && problem.contains("link [0, 3]"), "{problem}");
    cables.push([0, 3]);
    assert_eq!(Shape::Graph(Graph::new(vec![1; 5], cables).unwrap()).size().hops, 5);
}
