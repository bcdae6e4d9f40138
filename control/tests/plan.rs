//! The planner, against an exhaustive search and against its own promises.

use std::collections::HashMap;
use std::sync::Arc;

use control::plan::{Budget, Demand, Method, Plan, plan};
use control::routing::Atlas;
use control::topology::{Circuit, SwitchId, Topology};

type Pair = [SwitchId; 2];

fn topology(shape: &str) -> Arc<Topology> {
    Arc::new(Topology::new(shape.parse().unwrap()))
}

/// Between different pairs of the switches that have endpoints, with whole ratios.
fn demands(topology: &Topology, count: usize, seed: u64) -> Vec<Demand> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let hosts = || topology.switches().filter(|&switch| !topology.endpoints_of(switch).is_empty());
    let pairs = hosts().flat_map(|a| hosts().filter(move |&b| a != b).map(move |b| [a, b]));
    let pairs = rng.choose_multiple(pairs, count);
    pairs.into_iter().map(|pair| Demand { pair, ratio: rng.u8(1..=20).into() }).collect()
}

fn planned(topology: &Arc<Topology>, earlier: &[Circuit], demands: &[Demand], most: usize) -> Plan {
    let budget = Budget { circuits: most, ports: 1 };
    plan(topology.clone(), Some(earlier), demands, Method::ExtendedEfi, budget, &|| {})
}

fn circuits(plan: &Plan) -> Vec<Circuit> {
    plan.circuits.iter().map(|(circuit, _)| circuit.clone()).collect()
}

/// The links of a route: a switch and its port, where a circuit's port is past all others.
fn links(atlas: &Atlas, pair: Pair, via: Option<Pair>) -> Option<Vec<(SwitchId, usize)>> {
    let mut links = Vec::new();
    let fits = atlas.walk(pair, via, |link| {
        links.push(link.map_or_else(|| (via.unwrap()[0], usize::MAX), |at| (at.0, at.1.index())))
    });
    fits.then_some(links)
}

type Loads = HashMap<(SwitchId, usize), f64>;

/// Lowers `best` to the least greatest load that any routing of `demands` by `ways` can have.
fn search(
    (atlas, ways): (&Atlas, &[Option<Pair>]),
    demands: &[Demand],
    (loads, greatest): (&mut Loads, f64),
    best: &mut f64,
) {
    let [Demand { pair, ratio }, rest @ ..] = demands else { return *best = greatest };
    for route in ways.iter().filter_map(|&via| links(atlas, *pair, via)) {
        route.iter().for_each(|&link| *loads.entry(link).or_default() += ratio);
        let greatest = route.iter().map(|link| loads[link]).fold(greatest, f64::max);
        if greatest < *best {
            search((atlas, ways), rest, (loads, greatest), best);
        }
        route.iter().for_each(|&link| *loads.entry(link).or_default() -= ratio);
    }
}

/// Over every two circuits, and every way of putting pairs on them.
fn exhaustive_best(topology: &Arc<Topology>, demands: &[Demand]) -> f64 {
    let (atlas, mut demands, mut best) = (Atlas::new(topology.clone()), demands.to_vec(), f64::MAX);
    demands.sort_by(|a, b| b.ratio.total_cmp(&a.ratio));
    let all = topology.switches().flat_map(|a| (0..a.0).map(move |b| [a, SwitchId(b)]));
    let all: Vec<_> = all.collect();
    for (nth, &[a, b]) in all.iter().enumerate() {
        for &[c, d] in all[..nth].iter().filter(|ends| !ends.contains(&a) && !ends.contains(&b)) {
            let ways = [None, Some([a, b]), Some([b, a]), Some([c, d]), Some([d, c])];
            search((&atlas, &ways), &demands, (&mut Loads::new(), 0.0), &mut best);
        }
    }
    best
}

#[test]
fn tiny_plans_are_near_the_exhaustive_best() {
    let torus = topology("torus:4,3");
    let excess = |seed| {
        let demands = demands(&torus, 14, seed);
        planned(&torus, &[], &demands, 2).after.greatest / exhaustive_best(&torus, &demands) - 1.0
    };
    let excesses: Vec<_> = (0..40).map(excess).collect();
    let (mean, worst) =
        (excesses.iter().sum::<f64>() / 40.0, excesses.iter().fold(0.0, |a, b| b.max(a)));
    let exact = excesses.iter().filter(|&&excess| excess == 0.0).count();
    println!("the best in {exact} of 40; {mean:.3} above it on average, and {worst:.3} at worst");
    assert!(excesses.iter().all(|&excess| excess >= 0.0), "the search missed a plan");
    assert!(mean < 0.02 && exact >= 35);
}

#[test]
fn the_loads_reported_are_those_of_the_routes_and_the_budget_is_kept() {
    for (seed, shape) in (0..).zip(["torus:6,6", "torus:16", "dragonfly:1,4,2", "fat-tree:6,3"]) {
        for method in [Method::ExtendedEfi, Method::Efi, Method::Distance] {
            let (base, budget) = (topology(shape), Budget { circuits: 6, ports: 1 });
            let (atlas, demands) = (Atlas::new(base.clone()), demands(&base, 80, seed));
            let plan = plan(base.clone(), None, &demands, method, budget, &|| {});
            let (circuits, mut loads) = (circuits(&plan), Loads::new());
            for Demand { pair, ratio } in &demands {
                let via = circuits.iter().find_map(|Circuit { ends: [a, b], carries, .. }| {
                    Some([[*a, *b], [*b, *a]][carries.iter().position(|all| all.contains(pair))?])
                });
                let route = links(&atlas, *pair, via).unwrap();
                route.into_iter().for_each(|link| *loads.entry(link).or_default() += ratio);
            }
            let case = format!("{shape}, {method:?}");
            assert_eq!(loads.into_values().fold(0.0, f64::max), plan.after.greatest, "{case}");
            assert!(plan.after.greatest <= plan.before.greatest, "{case}");
            assert!(circuits.iter().all(|circuit| !circuit.carries.concat().is_empty()), "{case}");
            let mut ends: Vec<_> = circuits.iter().flat_map(|circuit| circuit.ends).collect();
            ends.sort();
            assert!(ends.len() <= 12 && ends.is_sorted_by(|a, b| a < b), "{case}: {ends:?}");
            Topology::new(base.shape().clone()).with_circuits(circuits).unwrap();
        }
    }
}

#[test]
fn a_circuit_is_not_given_more_than_the_links_that_it_relieves() {
    // Both pairs cross the links from 1 to 5, and a circuit would shorten both.
    let ring = topology("torus:16");
    let demands = [[0, 5], [1, 6]].map(|pair| Demand { pair: pair.map(SwitchId), ratio: 1.0 });
    let Plan { before, after, .. } = planned(&ring, &[], &demands, 1);
    assert_eq!([before.greatest, after.greatest, after.greatest_optical], [2.0, 1.0, 1.0]);
}

#[test]
fn a_later_plan_changes_only_what_it_must() {
    let torus = topology("torus:8,8");
    let new = |plan: &Plan| plan.circuits.iter().filter(|(circuit, _)| circuit.is_new).count();
    let mut moved = 0;
    for seed in 0..10 {
        let mut demands = demands(&torus, 120, seed);
        let first = planned(&torus, &[], &demands, 8);
        let earlier = circuits(&first);
        let again = planned(&torus, &earlier, &demands, 8);
        assert!(new(&again) == 0 && again.after.greatest <= first.after.greatest, "{seed}");

        let idle = planned(&torus, &earlier, &[], 8);
        assert_eq!((new(&idle), idle.circuits.len()), (0, earlier.len()), "{seed}");
        let fewer = planned(&torus, &earlier, &demands, 0);
        assert_eq!((fewer.circuits.len(), fewer.after), (0, fewer.before), "{seed}");

        // A job arrives whose two pairs share a link.
        let heavy =
            [[0, 27], [1, 28]].map(|pair| Demand { pair: pair.map(SwitchId), ratio: 200.0 });
        demands.retain(|demand| heavy.iter().all(|other| other.pair != demand.pair));
        demands.extend(heavy);
        let later = planned(&torus, &earlier, &demands, 8);
        assert!(new(&later) <= 3 && later.after.greatest < 300.0, "{seed}: {later:?}");
        moved += new(&later);
    }
    assert!(moved > 0);
}

#[test]
fn many_jobs_that_are_alike_each_get_a_circuit() {
    let (torus, demand) =
        (topology("torus:8,8"), |pair: [u32; 2]| Demand { pair: pair.map(SwitchId), ratio: 5.0 });
    let earlier = circuits(&planned(&torus, &[], &[demand([56, 60])], 12));
    let job = |row: u32| [[0, 3], [1, 2]].map(|pair| demand(pair.map(|column| 8 * row + column)));
    let later = planned(&torus, &earlier, &(0..6).flat_map(job).collect::<Vec<_>>(), 12);
    assert_eq!([later.before.greatest, later.after.greatest], [10.0, 5.0]);
}
