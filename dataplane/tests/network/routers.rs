//! Whole networks, through loss, failures and slow readers.

use control::Lane;
use control::routing::Routing;
use control::topology::{Endpoint, SwitchId};
use dataplane::carrier::routed::{FlowControl, LinkState};

use crate::model::{DEAD_TICKS, Model, TICK};

/// Every endpoint sends to a few others in both lanes, and now and then to all.
fn load(model: &mut Model, ticks: u64) {
    let all = model.topology.endpoints() as u32;
    for _ in 0..ticks {
        for from in 0..all {
            let (to, lane) = (
                (from + 1 + model.rng.u32(..3) * (all / 3)) % all,
                Lane::ALL[model.rng.usize(..2)],
            );
            match model.rng.u8(..40) {
                0 => model.broadcast(from, 0, all - 1),
                _ if to != from => model.send(from, to, lane),
                _ => {}
            }
        }
        model.run(1);
    }
}

#[test]
fn every_flow_arrives_whole_through_loss_cuts_and_stopped_readers() {
    for seed in 0..36 {
        let shape = ["fat-tree:4,2", "dragonfly:1,2,1", "torus:3,3"][seed as usize % 3];
        let mut model = Model::new(shape, seed, |config| {
            let all = Routing::all_for(&shape.parse().unwrap());
            (config.routing, config.srp) = (all[seed as usize / 6 % all.len()], seed % 2 == 0);
            config.link.flow_control =
                [FlowControl::Credits, FlowControl::XonXoff][seed as usize / 18];
        });
        for _ in 0..5 {
            let (switch, _, far) =
                model.rng.choice(model.topology.cables().collect::<Vec<_>>()).unwrap();
            (model.cut, model.loss) = (vec![[switch, far.switch]], model.rng.f64() * 0.03);
            model.stopped = vec![Endpoint(model.rng.u32(..6))];
            let ticks = model.rng.u64(..2 * DEAD_TICKS);
            load(&mut model, ticks);
            // Two links that are down at once would part the ring.
            model.cut.clear();
            load(&mut model, DEAD_TICKS / 2);
        }
        model.stopped.clear();
        model.drain();
        assert!(model.flows.values().all(|[sent, _]| *sent > 0), "seed {seed}");
    }
}

#[test]
fn a_spine_may_die_and_return_without_its_memory() {
    let mut model = Model::new("fat-tree:4,2,2", 1, |_| {});
    for (spine, ticks) in [(2, 3 * DEAD_TICKS), (3, 10), (2, DEAD_TICKS)] {
        load(&mut model, 200);
        model.routers[spine] = None;
        load(&mut model, ticks);
        model.start(SwitchId(spine as u32));
    }
    model.drain();
    assert!(model.router(0).counters().resent > 0);
    assert!(
        model
            .router(0)
            .links()
            .all(|link| link.state == LinkState::Up && link.counters.failures > 0)
    );
}

#[test]
fn what_is_for_a_dead_switch_is_counted_and_holds_nothing_else() {
    let mut model = Model::new("torus:4", 1, |_| {});
    model.run(100);
    // Its promise to the dead switch must not keep endpoint 1's room.
    model.stopped = vec![Endpoint(1)];
    (0..32).for_each(|_| model.send(2, 1, Lane::Low));
    model.run(8);
    model.routers[2] = None;
    (0..20).for_each(|_| model.send(0, 2, Lane::Low));
    model.stopped.clear();
    model.run(3 * DEAD_TICKS);
    assert_eq!(model.router(0).counters().unreachable, 20);
    model.flows.clear();
    (0..32).for_each(|_| model.send(3, 1, Lane::Low));
    model.drain();
}

#[test]
fn with_reservations_a_stopped_reader_holds_only_its_own_senders() {
    for srp in [true, false] {
        let mut model = Model::new("torus:8", 1, |config| {
            (config.srp, config.resend_after) = (srp, TICK * 100_000)
        });
        model.stopped = vec![Endpoint(3)];
        for _ in 0..500 {
            model.send(0, 3, Lane::Low);
            model.run(1);
        }
        (0..20).for_each(|_| model.send(1, 2, Lane::High));
        (0..20).for_each(|_| model.send(1, 2, Lane::Low));
        model.run(500);
        let come = |lane: Lane| model.flows[&(Endpoint(1), Endpoint(2), lane.index() as u8)][1];
        assert_eq!(Lane::ALL.map(come), [if srp { 20 } else { 0 }, 20]);
        model.stopped.clear();
        model.drain();
    }
}

#[test]
fn a_broadcast_reaches_its_range_and_is_acknowledged_only_by_all_of_it() {
    let mut model = Model::new("fat-tree:4,3", 1, |_| {});
    model.stopped = vec![Endpoint(6)];
    for _ in 0..300 {
        model.broadcast(0, 3, 6);
        model.run(1);
    }
    // Endpoint 6 holds eight, and the source as many more.
    assert_eq!((model.router(0).counters().acknowledged, model.router(0).leaving()), (8, 8));
    model.stopped.clear();
    model.drain();
    let received = |model: &mut Model, endpoint| {
        model.router(endpoint).links().map(|link| link.counters.received).sum::<u64>()
    };
    assert_eq!(
        [8, 15].map(|endpoint| received(&mut model, endpoint)),
        [0; 2],
        "other branches are spared"
    );
    let counters = model.router(0).counters();
    assert_eq!(
        received(&mut model, 0),
        counters.acknowledged + counters.resent,
        "one verdict for each"
    );
}

#[test]
fn a_reader_that_stays_behind_with_broadcasts_does_without() {
    let mut model = Model::new("torus:3", 1, |config| config.flood_patience = 100 * TICK);
    model.stopped = vec![Endpoint(2)];
    for _ in 0..400 {
        model.broadcast(0, 1, 2);
        model.run(1);
    }
    model.run(100);
    let [sent, come] = model.flows[&(Endpoint(0), Endpoint(1), 2)];
    assert!(sent > 100 && come == sent);
    assert_eq!(model.router(2).counters().flood_backlog, u64::from(sent) - 8);
}

#[test]
fn a_link_that_does_not_carry_a_full_frame_fails_its_self_test() {
    let mut model = Model::new("torus:2", 1, |_| {});
    model.longest_frame = 500;
    model.run(2 * DEAD_TICKS);
    let link = |model: &mut Model| {
        model.router(0).links().map(|link| (link.state, link.fails_test)).next()
    };
    assert_eq!(link(&mut model), Some((LinkState::Testing, true)));
    model.longest_frame = usize::MAX;
    model.run(DEAD_TICKS);
    assert_eq!(link(&mut model), Some((LinkState::Up, false)));
}

#[test]
fn a_probe_is_reported_by_each_switch_with_its_wait() {
    let mut model = Model::new("torus:8", 1, |config| config.srp = false);
    model.stopped = vec![Endpoint(3)];
    for _ in 0..200 {
        model.send(2, 3, Lane::Low);
        model.run(1);
    }
    let now = model.now();
    assert!(model.router(0).trace(now, Endpoint(0), Endpoint(3), Lane::Low, 7));
    model.run(100);
    model.stopped.clear();
    model.drain();
    let hops: Vec<_> = std::iter::from_fn(|| model.router(0).take_hop(7)).collect();
    let seen: Vec<_> =
        hops.iter().map(|hop| (hop.index, hop.switch.0, hop.wait() > 90 * TICK)).collect();
    assert_eq!(seen, [(0, 0, false), (1, 1, false), (2, 2, true), (3, 3, false)]);
}

#[test]
fn packets_allocate_nothing() {
    for srp in [true, false] {
        let mut model = Model::new("dragonfly:2,2,1", 1, |config| config.srp = srp);
        // The first broadcasts find their tree.
        (0..12).for_each(|from| model.broadcast(from, 0, 11));
        model.drain();
        (model.allocations, model.loss, model.stopped) = (0, 0.01, vec![Endpoint(5)]);
        load(&mut model, 2000);
        assert_eq!(model.allocations, 0);
    }
}

#[test]
fn one_cut_in_a_long_ring_leaves_the_way_round() {
    let mut model = Model::new("torus:34", 1, |config| config.resend_after = 3000 * TICK);
    model.run(50);
    model.cut = vec![[SwitchId(0), SwitchId(1)]];
    model.run(3 * DEAD_TICKS);
    for _ in 0..100 {
        [(0, 1), (1, 0), (33, 2)]
            .into_iter()
            .for_each(|(from, to)| model.send(from, to, Lane::Low));
        model.run(5);
    }
    model.drain();
    assert!(model.flows.len() == 3 && model.router(0).counters().transport.unreachable == 0);
}
