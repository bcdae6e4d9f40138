//! A petitioner and a paced arbiter, joined by channels that delay and lose messages.

use std::collections::VecDeque;
use std::time::Duration;

use control::{
    Answer, ArbiterConfig, Cells, Discipline, Filter, Instant, Line, Matcher, PacedArbiter,
    Petition, Petitioner, PortId,
};

const STEP: Duration = Duration::from_micros(1);
const DELAY: Duration = Duration::from_micros(20);
/// One cell takes one step.
const LINE: Line = Line { bits_per_second: 2_048_000_000, cells_per_frame: 1, frame_overhead: 0 };
const INPUT: PortId = PortId::new(0);
const OUTPUT: PortId = PortId::new(1);

fn arbiter() -> PacedArbiter {
    let config = ArbiterConfig {
        ports: 4,
        matcher: Matcher::Pipeline {
            discipline: Discipline::Drrm,
            stages: 4,
            filter: Filter::Cascade,
        },
        iterations: 2,
        slot_cells: Cells(4),
        egress_cells: Cells(4),
        age_limit: None,
    };
    PacedArbiter::new(config, LINE, STEP)
}

fn steps(count: u32) -> impl Iterator<Item = Instant> {
    (0..count).map(|step| Instant::default() + step * STEP)
}

#[test]
fn adjustments_add_up_to_exactly_what_was_lost_while_cells_flow() {
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut adapter, mut arbiter) = (Petitioner::new(STEP), arbiter());
        let (mut up, mut down) = (VecDeque::new(), VecDeque::new());
        let (mut waiting, mut lost, mut adjusted) = (Cells::ZERO, 0, 0);
        for (step, now) in steps(100_000).enumerate() {
            let is_lossy = step < 10_000;
            waiting += Cells(u32::from(is_lossy && rng.u8(..4) == 0) * rng.u32(1..8));
            up.extend(adapter.request(now, OUTPUT, waiting).map(|request| (now + DELAY, request)));
            adapter.poll(now, |_, petition| up.push_back((now + DELAY, petition)));

            while let Some((_, petition)) = up.pop_front_if(|(due, _)| *due <= now) {
                match (petition, is_lossy && rng.u8(..10) == 0) {
                    (Petition::Request(cells), true) => lost += cells.0 as i32,
                    (_, true) => {}
                    (_, false) => {
                        adjusted += if let Petition::Adjust(cells) = petition { cells } else { 0 };
                        down.extend(
                            arbiter
                                .handle(INPUT, OUTPUT, petition)
                                .map(|count| (now + DELAY, count)),
                        );
                    }
                }
            }
            arbiter.poll(now, |_, _, cells| down.push_back((now + DELAY, Answer::Grant(cells))));
            while let Some((_, answer)) = down.pop_front_if(|(due, _)| *due <= now) {
                let cells = if let Answer::Grant(cells) = answer { cells } else { Cells::ZERO };
                if is_lossy && rng.u8(..10) == 0 {
                    lost += cells.0 as i32;
                } else {
                    // A grant too many would overflow here.
                    waiting -= cells;
                    adapter.handle_answer(now, OUTPUT, answer);
                }
            }
        }
        assert_eq!(
            (waiting, adjusted, adapter.deadline()),
            (Cells::ZERO, lost, None),
            "seed {seed}"
        );
        assert!(lost > 200 && adapter.corrections() > 5, "seed {seed}: {lost}");
    }
}

/// The cells granted to inputs 0, 2 and 3, which all want output 1, in 3,000 steps.
fn incast(mut each_step: impl FnMut(&mut PacedArbiter, Instant)) -> [u32; 3] {
    let (mut arbiter, mut granted) = (arbiter(), [0; 4]);
    for input in [0, 2, 3] {
        arbiter.handle(PortId::new(input), OUTPUT, Petition::Request(Cells(10_000)));
    }
    for now in steps(3000) {
        each_step(&mut arbiter, now);
        arbiter.poll(now, |input, _, cells| granted[input.index()] += cells.0);
    }
    [granted[0], granted[2], granted[3]]
}

#[test]
fn an_output_is_shared_equally_at_the_rate_that_control_messages_leave() {
    let is_near =
        |cells: [u32; 3], expected: u32| cells.iter().all(|cells| cells.abs_diff(expected) <= 20);
    assert!(is_near(incast(|_, _| {}), 1000));
    let charged = incast(|arbiter, now| arbiter.charge(now, OUTPUT, 64));
    assert!(is_near(charged, 750), "{charged:?}");
    assert!(is_near(
        incast(|arbiter, now| arbiter.switch(OUTPUT, now.as_nanos() < 1_500_000)),
        500
    ));
}

#[test]
fn three_nodes_keep_all_their_links_busy_and_none_over_its_rate() {
    let (mut arbiter, mut sent, mut received) = (arbiter(), [0; 3], [0; 3]);
    for (input, output) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
        arbiter.handle(PortId::new(input), PortId::new(output), Petition::Request(Cells(10_000)));
    }
    for now in steps(3000) {
        arbiter.poll(now, |input, output, cells| {
            sent[input.index()] += cells.0;
            received[output.index()] += cells.0;
        });
    }
    assert!(
        sent.iter().chain(&received).all(|cells| (2950..=3016).contains(cells)),
        "{sent:?}, {received:?}"
    );
}

#[test]
fn a_node_that_has_gone_leaves_its_share_to_the_others() {
    let [gone, second, third] = incast(|arbiter, now| {
        if now.as_nanos() == 1_500_000 {
            arbiter.forget(INPUT);
        }
    });
    assert!(gone.abs_diff(500) <= 12 && second.abs_diff(1250) <= 12 && third.abs_diff(1250) <= 12);
}
