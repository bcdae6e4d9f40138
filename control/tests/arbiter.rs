//! The arbiter's promises, checked from outside on seeded traffic.

use std::collections::HashMap;

use control::{
    Arbiter, ArbiterConfig, Cells, Discipline, Filter, Freed, Grant, Lane, Matcher, Notice, Pause,
    PortId, PortSet64, Request, Slots, WIDE,
};

const TRAIN: Cells = Cells(4);
const AGE_LIMIT: usize = 256;

/// iSLIP, DRRM, FLPPR over each with every filter, and the hybrid.
fn configs(ports: usize) -> impl Iterator<Item = ArbiterConfig> {
    let pipelines = [Discipline::Islip, Discipline::Drrm].into_iter().flat_map(|discipline| {
        let filters = [Filter::Cascade, Filter::Cancel, Filter::Keep, Filter::Length];
        let deep = filters.map(|filter| Matcher::Pipeline { discipline, stages: 4, filter });
        [Matcher::plain(discipline)].into_iter().chain(deep)
    });
    pipelines.chain([Matcher::Hybrid]).map(move |matcher| ArbiterConfig {
        ports,
        matcher,
        iterations: 2,
        slot_cells: TRAIN,
        egress_cells: Cells(8 * TRAIN.0),
        age_limit: Some(Slots(2 * ports as u64)),
    })
}

fn request(input: usize, output: usize, lane: Lane, cells: u32) -> Request {
    Request { input: PortId::new(input), output: PortId::new(output), lane, cells: Cells(cells) }
}

/// Runs a slot and checks that its grants are a matching.
fn slot(arbiter: &mut Arbiter) -> Vec<Grant> {
    let mut grants = Vec::new();
    arbiter.run_slot(|grant| grants.push(grant));
    let inputs: PortSet64 = grants.iter().map(|grant| grant.input).collect();
    let outputs: PortSet64 = grants.iter().map(|grant| grant.output).collect();
    assert_eq!((inputs.len(), outputs.len()), (grants.len(), grants.len()), "{grants:?}");
    grants
}

fn free(arbiter: &mut Arbiter, grant: Grant) {
    arbiter.handle_freed(Freed { output: grant.output, cells: grant.cells });
}

#[test]
fn every_cell_is_granted_once_and_within_the_egress_room() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        for config in configs(rng.usize(2..=64)) {
            let mut arbiter = <Arbiter>::new(config);
            let mut owed = HashMap::<_, u32>::new();
            let mut held = Vec::<Grant>::new();
            for step in 0.. {
                for _ in 0..if step < 200 { config.ports } else { 0 } {
                    let (input, output) = (rng.usize(..config.ports), rng.usize(..config.ports));
                    let new = request(input, output, Lane::ALL[rng.usize(..2)], rng.u32(1..10));
                    *owed.entry((new.input, new.output, new.lane)).or_default() += new.cells.0;
                    arbiter.handle_request(new);
                }
                for grant in slot(&mut arbiter) {
                    assert!(Cells::ZERO < grant.cells && grant.cells <= TRAIN, "seed {seed}");
                    let left = owed.get_mut(&(grant.input, grant.output, grant.lane)).unwrap();
                    *left = left.checked_sub(grant.cells.0).expect("granted but not requested");
                    held.push(grant);
                    let at_output = held.iter().filter(|other| other.output == grant.output);
                    let filled: u32 = at_output.map(|other| other.cells.0).sum();
                    assert!(filled <= config.egress_cells.0, "seed {seed}");
                }
                for grant in held.extract_if(.., |_| rng.u8(..16) == 0) {
                    free(&mut arbiter, grant);
                }
                if step >= 200 && held.is_empty() && arbiter.is_idle() {
                    break;
                }
            }
            assert!(owed.values().all(|&cells| cells == 0), "seed {seed}: {config:?}");
        }
    }
}

#[test]
fn an_idle_arbiter_grants_in_the_same_slot_at_any_depth() {
    for config in configs(8) {
        let mut arbiter = <Arbiter>::new(config);
        arbiter.handle_request(request(2, 5, Lane::Low, 3));
        assert_eq!(
            slot(&mut arbiter).iter().map(|grant| grant.cells).collect::<Vec<_>>(),
            [Cells(3)]
        );
        assert!(arbiter.is_idle());
    }
}

#[test]
fn a_full_backlog_gets_full_matchings() {
    for config in configs(16) {
        let mut arbiter = <Arbiter>::new(ArbiterConfig { age_limit: Some(Slots(1024)), ..config });
        for pair in 0..256 {
            arbiter.handle_request(request(pair / 16, pair % 16, Lane::Low, 10_000));
        }
        let mut edges = 0;
        for _ in 0..2000 {
            for grant in slot(&mut arbiter) {
                edges += 1;
                free(&mut arbiter, grant);
            }
        }
        assert!(edges > 2000 * 16 * 9 / 10, "{edges} edges from {config:?}");
    }
}

#[test]
fn a_slow_output_is_shared_equally_though_one_input_is_busy_elsewhere() {
    for (config, period) in
        configs(6).flat_map(|config| [2, 3, 4, 7].map(|period| (config, period)))
    {
        let mut arbiter = <Arbiter>::new(config);
        for (input, output) in [(1, 0), (2, 0), (3, 0), (1, 4), (1, 5)] {
            arbiter.handle_request(request(input, output, Lane::Low, 1_000_000));
        }
        let (mut trains, mut held) = ([0u32; 4], Vec::new());
        for step in 0..3000 {
            for grant in slot(&mut arbiter) {
                if grant.output.index() == 0 {
                    // Rounds begin when the egress queue has filled.
                    trains[grant.input.index()] += u32::from(step > 100);
                    held.push(grant);
                } else {
                    free(&mut arbiter, grant);
                }
            }
            if step % period == 0
                && let Some(grant) = held.pop()
            {
                free(&mut arbiter, grant);
            }
        }
        let (least, most) = (trains[1..].iter().min().unwrap(), trains[1..].iter().max().unwrap());
        assert!(*least > 100 && most - least <= 2, "{trains:?} from {config:?}");
    }
}

#[test]
fn the_age_rule_alone_serves_every_queue_within_its_limit() {
    for config in configs(8) {
        // A matcher with no iterations is the worst there can be.
        let config = ArbiterConfig { iterations: 0, age_limit: Some(Slots(64)), ..config };
        let mut arbiter = <Arbiter>::new(config);
        for pair in 0..64 {
            arbiter.handle_request(request(pair / 8, pair % 8, Lane::Low, 1));
        }
        let granted: usize =
            (0..64 + config.matcher.stages()).map(|_| slot(&mut arbiter).len()).sum();
        assert_eq!(granted, 64, "{config:?}");
    }
}

#[test]
fn the_high_lane_goes_first_and_leaves_the_low_lane_one_train_in_four() {
    let mut arbiter = <Arbiter>::new(configs(2).next().unwrap());
    for lane in Lane::ALL {
        arbiter.handle_request(request(0, 1, lane, 1000));
    }
    let lanes: Vec<_> = (0..8).map(|_| slot(&mut arbiter)[0].lane).collect();
    assert_eq!(lanes, [Lane::High, Lane::High, Lane::High, Lane::Low].repeat(2));
}

/// The slots that a single cell waits while other inputs overload its output, and its own input
/// has a long queue for another. `None` if it is still waiting after ten times the age limit.
fn wait_of_one_cell(config: ArbiterConfig, arrives_at: usize) -> Option<usize> {
    let mut arbiter = <Arbiter>::new(config);
    for step in 0..arrives_at + 10 * AGE_LIMIT {
        for (input, output) in [(0, 0), (2, 0), (1, 1), (3, 1)] {
            arbiter.handle_request(request(input, output, Lane::Low, 8 * TRAIN.0));
        }
        if step == arrives_at {
            arbiter.handle_request(request(1, 0, Lane::Low, 1));
        }
        for grant in slot(&mut arbiter) {
            if (grant.input.index(), grant.output.index()) == (1, 0) {
                return Some(step - arrives_at);
            }
            free(&mut arbiter, grant);
        }
    }
    None
}

#[test]
fn one_cell_at_an_overloaded_output_starves_without_the_age_rule_and_not_with_it() {
    for config in configs(64) {
        let unruled = ArbiterConfig { age_limit: None, ..config };
        if let Matcher::Hybrid | Matcher::Pipeline { filter: Filter::Length, .. } = config.matcher {
            assert_eq!(wait_of_one_cell(unruled, 100), None, "{config:?}");
        }
        let ruled = ArbiterConfig { age_limit: Some(Slots(AGE_LIMIT as u64)), ..unruled };
        for arrives_at in 100..100 + AGE_LIMIT {
            let wait = wait_of_one_cell(ruled, arrives_at).unwrap();
            assert!(wait < AGE_LIMIT + config.matcher.stages(), "{wait} slots with {config:?}");
        }
    }
}

/// One arbiter takes all the matrices in turn, so its pointers and memory vary too.
#[test]
fn every_request_matrix_of_four_ports_gets_valid_matchings() {
    for config in configs(4) {
        let mut arbiter = <Arbiter>::new(config);
        for matrix in 0..=u16::MAX {
            for pair in (0..16).filter(|pair| matrix >> pair & 1 == 1) {
                arbiter.handle_request(request(pair / 4, pair % 4, Lane::Low, 1));
            }
            let mut left = matrix;
            while !arbiter.is_idle() {
                for grant in slot(&mut arbiter) {
                    let pair = 1 << (4 * grant.input.index() + grant.output.index());
                    assert!(left & pair != 0, "{grant:?} for {matrix:#06x} from {config:?}");
                    left ^= pair;
                    free(&mut arbiter, grant);
                }
            }
            assert_eq!(left, 0, "{matrix:#06x} with {config:?}");
        }
    }
}

#[test]
fn a_wider_arbiter_takes_over_every_count() {
    for config in configs(4) {
        let (mut old, mut granted) = (<Arbiter>::new(config), Vec::new());
        let paused = |lane| Notice::Pause(Pause { output: PortId::new(2), lane });
        old.handle(paused(Some(Lane::High)));
        let mut requests = vec![
            request(1, 0, Lane::Low, 100),
            request(3, 0, Lane::High, 7),
            request(1, 2, Lane::High, 9),
        ];
        requests.iter().for_each(|&request| old.handle_request(request));
        while !old.is_idle() {
            granted.extend(slot(&mut old));
        }
        let mut new = Arbiter::<WIDE>::new(ArbiterConfig {
            ports: 300,
            age_limit: Some(Slots(600)),
            ..config
        });
        new.take_over(&old);
        assert!(new.is_idle(), "one output is full, and the other paused");
        requests.extend([request(299, 0, Lane::Low, 50), request(64, 255, Lane::Low, 50)]);
        requests[3..].iter().for_each(|&request| new.handle_request(request));
        new.handle(paused(None));
        let mut freed = 0;
        while freed < granted.len() {
            new.handle_freed(Freed { output: granted[freed].output, cells: granted[freed].cells });
            freed += 1;
            while !new.is_idle() {
                new.run_slot(|grant| granted.push(grant));
            }
        }
        for Request { input, output, lane, cells } in requests {
            let own = granted
                .iter()
                .filter(|grant| (grant.input, grant.output, grant.lane) == (input, output, lane));
            assert_eq!(own.map(|grant| grant.cells.0).sum::<u32>(), cells.0, "{config:?}");
        }
    }
}

#[test]
fn only_pairs_that_compete_with_nobody_are_granted_without_a_matching() {
    for config in configs(8) {
        let mut arbiter = <Arbiter>::new(config);
        // Inputs 1 and 2 want one output, and input 3 wants two.
        for (input, output) in [(0, 4), (1, 5), (2, 5), (3, 6), (3, 7)] {
            arbiter.handle_request(request(input, output, Lane::Low, 10 * TRAIN.0));
        }
        let uncontested = |arbiter: &mut Arbiter| {
            let mut grants = Vec::new();
            (arbiter.grant_uncontested(|grant| grants.push(grant)), grants)
        };
        let (input, output) = (PortId::new(0), PortId::new(4));
        let joined = |cells| Grant { input, output, lane: Lane::Low, cells };
        assert_eq!(uncontested(&mut arbiter), (8, vec![joined(config.egress_cells)]));
        assert_eq!(uncontested(&mut arbiter), (0, vec![]), "the output has no room left");
        free(&mut arbiter, joined(config.egress_cells));
        assert_eq!(uncontested(&mut arbiter), (2, vec![joined(Cells(2 * TRAIN.0))]));
    }
}
