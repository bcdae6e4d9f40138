//! The arbiter's promises, checked from outside on seeded traffic.

use std::collections::HashMap;

use control::{
    Arbiter, ArbiterConfig, Cells, Discipline, Freed, Grant, Lane, PortId, PortSet, Request, Slots,
};

const TRAIN: Cells = Cells(4);

/// iSLIP, DRRM, and FLPPR over each.
fn configs(ports: usize) -> impl Iterator<Item = ArbiterConfig> {
    [Discipline::Islip, Discipline::Drrm].into_iter().flat_map(move |discipline| {
        [1, 4].map(|stages| ArbiterConfig {
            ports,
            discipline,
            stages,
            iterations: 2,
            slot_cells: TRAIN,
            egress_cells: Cells(8 * TRAIN.0),
            age_limit: Slots(2 * ports as u64),
        })
    })
}

fn request(input: usize, output: usize, lane: Lane, cells: u32) -> Request {
    Request { input: PortId::new(input), output: PortId::new(output), lane, cells: Cells(cells) }
}

/// Runs a slot and checks that its grants are a matching.
fn slot(arbiter: &mut Arbiter) -> Vec<Grant> {
    let mut grants = Vec::new();
    arbiter.run_slot(|grant| grants.push(grant));
    let inputs: PortSet = grants.iter().map(|grant| grant.input).collect();
    let outputs: PortSet = grants.iter().map(|grant| grant.output).collect();
    assert_eq!((inputs.len(), outputs.len()), (grants.len(), grants.len()), "{grants:?}");
    grants
}

fn free(arbiter: &mut Arbiter, grant: Grant) {
    arbiter.handle_freed(Freed { output: grant.output, cells: grant.cells });
}

#[test]
fn every_cell_is_granted_once_and_within_the_egress_room() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        for config in configs(rng.usize(2..=64)) {
            let mut arbiter = Arbiter::new(config);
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
        let mut arbiter = Arbiter::new(config);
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
        let mut arbiter = Arbiter::new(config);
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
        let mut arbiter = Arbiter::new(config);
        for (input, output) in [(1, 0), (2, 0), (3, 0), (1, 4), (1, 5)] {
            arbiter.handle_request(request(input, output, Lane::Low, 1_000_000));
        }
        let (mut trains, mut held) = ([0u32; 4], Vec::new());
        for step in 0..3000 {
            for grant in slot(&mut arbiter) {
                if grant.output.index() == 0 {
                    trains[grant.input.index()] += 1;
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
        let config = ArbiterConfig { iterations: 0, age_limit: Slots(64), ..config };
        let mut arbiter = Arbiter::new(config);
        for pair in 0..64 {
            arbiter.handle_request(request(pair / 8, pair % 8, Lane::Low, 1));
        }
        let granted: usize = (0..64 + config.stages).map(|_| slot(&mut arbiter).len()).sum();
        assert_eq!(granted, 64, "{config:?}");
    }
}

#[test]
fn the_high_lane_goes_first_and_leaves_the_low_lane_one_train_in_four() {
    let mut arbiter = Arbiter::new(configs(2).next().unwrap());
    for lane in Lane::ALL {
        arbiter.handle_request(request(0, 1, lane, 1000));
    }
    let lanes: Vec<_> = (0..8).map(|_| slot(&mut arbiter)[0].lane).collect();
    assert_eq!(lanes, [Lane::High, Lane::High, Lane::High, Lane::Low].repeat(2));
}
