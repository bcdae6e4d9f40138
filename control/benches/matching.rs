//! The time for one matching: of a matcher alone, and of the whole arbiter with its counters.

use std::hint::black_box;

use control::{
    Arbiter, ArbiterConfig, Cells, Discipline, Filter, Freed, Lane, Matcher, Matching, PortId,
    PortSet64, Request, Requests, RoundRobin, Slots,
};
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fastrand::Rng;

const PORTS: [usize; 3] = [8, 32, 64];
/// Too many for the branch predictor to learn.
const SAMPLES: usize = 1024;

/// Each VOQ asks with probability one half.
fn matchers(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("matcher");
    for ports in PORTS {
        let (all, mut rng) = (PortSet64::first(ports), Rng::with_seed(1));
        let mut matrices = vec![Requests::default(); SAMPLES];
        for (requests, input) in
            (0..SAMPLES).flat_map(|index| all.into_iter().map(move |input| (index, input)))
        {
            all.into_iter().for_each(|output| matrices[requests].set(input, output, rng.bool()));
        }
        for (name, discipline) in [("islip", Discipline::Islip), ("drrm", Discipline::Drrm)] {
            for iterations in [1, 2, ports.ilog2() as usize] {
                let (mut matcher, mut matrices) =
                    (RoundRobin::new(discipline, iterations), matrices.iter().cycle());
                group.bench_function(
                    BenchmarkId::new(format!("{name} x{iterations}"), ports),
                    |bencher| {
                        bencher.iter(|| {
                            let mut matching = <Matching>::default();
                            matcher.extend(
                                matrices.next().unwrap(),
                                PortSet64::EMPTY,
                                all,
                                &mut matching,
                            );
                            matching
                        });
                    },
                );
            }
        }
    }
}

/// A slot's requests, matching, grants and freed room, under uniform traffic at load 0.9.
fn arbiters(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("arbiter");
    let flppr = |filter| Matcher::Pipeline { discipline: Discipline::Drrm, stages: 4, filter };
    for ports in PORTS {
        let mut rng = Rng::with_seed(1);
        let mut arrival = |input| {
            let output = PortId::new(rng.usize(..ports));
            (rng.f32() < 0.9).then_some(Request { input, output, lane: Lane::Low, cells: Cells(1) })
        };
        let slot = |_| PortSet64::first(ports).into_iter().filter_map(&mut arrival).collect();
        let slots: Vec<Vec<_>> = (0..4 * SAMPLES).map(slot).collect();
        for (name, matcher, iterations) in [
            ("islip", Matcher::plain(Discipline::Islip), ports.ilog2() as usize),
            ("drrm", Matcher::plain(Discipline::Drrm), ports.ilog2() as usize),
            ("flppr cascade", flppr(Filter::Cascade), 2),
            ("flppr cancel", flppr(Filter::Cancel), 2),
            ("flppr keep", flppr(Filter::Keep), 2),
            ("flppr length", flppr(Filter::Length), 2),
            ("hybrid", Matcher::Hybrid, 3),
        ] {
            let mut arbiter = <Arbiter>::new(ArbiterConfig {
                ports,
                matcher,
                iterations,
                slot_cells: Cells(1),
                egress_cells: Cells(256),
                age_limit: Some(Slots(4096)),
            });
            let (mut slots, mut freed) = (slots.iter().cycle(), Vec::new());
            group.bench_function(BenchmarkId::new(name, ports), |bencher| {
                bencher.iter(|| {
                    slots
                        .next()
                        .unwrap()
                        .iter()
                        .for_each(|&request| arbiter.handle_request(request));
                    arbiter.run_slot(|grant| {
                        freed.push(Freed { output: grant.output, cells: grant.cells })
                    });
                    black_box(&mut freed).drain(..).for_each(|freed| arbiter.handle_freed(freed));
                });
            });
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(std::time::Duration::from_millis(300))
        .measurement_time(std::time::Duration::from_secs(1));
    targets = matchers, arbiters
}
criterion_main!(benches);
