//! Inputs that cannot hold their sender, outputs that may not, and windows that follow a reader.

use control::{Cells, Lane, PortId, PortSet};
use dataplane::crossbar::{BURST, WhenFull};
use dataplane::frame::DropReason;

use crate::model::{BROADCAST, Frame, Model, Setup, frame, host};

fn with_overflow(setup: Setup, bytes: usize) -> Model {
    let mut model = Model::acquainted(Setup { when_full: WhenFull::Drop, ..setup });
    model.engine.inputs[0].ingress.resize_overflow(bytes);
    model
}

fn numbered(to: [u8; 6], is_high: bool, number: u32, len: usize) -> Frame {
    let tag = [0x81, 0, if is_high { 0xe0 } else { 0 }, 0];
    frame(to, host(0), &[tag, number.to_be_bytes()].concat(), len)
}

#[test]
fn what_overflows_keeps_its_order_and_is_lost_only_when_the_buffer_is_full() {
    for seed in 0..20 {
        let (mut rng, is_roomy) = (fastrand::Rng::with_seed(seed), seed % 2 == 0);
        let setup = Setup { delay: 0.3, ..Setup::new(4, [1, 8, 32][rng.usize(..3)]) };
        let mut model = with_overflow(setup, if is_roomy { 64 << 20 } else { 100_000 });
        let mut sent = Vec::new();
        for _ in 0..300 {
            let burst: Vec<_> = (sent.len()..sent.len() + rng.usize(..=BURST))
                .map(|number| {
                    let to = [host(1), host(1), host(2), host(3), BROADCAST][rng.usize(..5)];
                    numbered(to, rng.u8(..4) == 0, number as u32, rng.usize(20..2000))
                })
                .collect();
            sent.extend(burst.clone());
            assert!(model.offer(0, burst));
            model.step(|port| rng.usize(..2 * port + 1));
        }
        assert!(model.engine.inputs[0].ingress.has_overflowed());
        model.drain();
        for (port, priority) in (1..4).flat_map(|port| [(port, 0), (port, 0xe0)]) {
            let is_theirs = |frame: &&Frame| {
                frame[14] == priority
                    && [host(port), BROADCAST].iter().any(|to| frame.starts_with(to))
            };
            let mut expected = sent.iter().filter(is_theirs);
            assert!(
                model.delivered[port]
                    .iter()
                    .filter(is_theirs)
                    .all(|frame| expected.any(|next| next == frame))
            );
        }
        assert_eq!(model.total().all_dropped(), model.total().dropped(DropReason::QueueFull));
        assert_eq!(model.total().all_dropped() == 0, is_roomy);
    }
}

#[test]
fn a_burst_for_another_output_takes_room_from_the_longest_queue() {
    let mut model = with_overflow(Setup::new(3, 32), 4000 * 256);
    for (output, frames) in [(1, 6400), (2, 1600)] {
        for _ in 0..frames / BURST {
            model.offer(0, (0..BURST).map(|_| numbered(host(output), false, 0, 256)));
            model.step(|_| 0);
        }
    }
    assert!(model.engine.inputs[0].ingress.queued_for(PortId::new(2), Lane::Low) > 1200);
    model.drain();
    assert_eq!(model.delivered[2].len(), 1600);
    assert_eq!(
        model.delivered[1].len() as u64 + model.total().dropped(DropReason::QueueFull),
        6400
    );
}

#[test]
fn outputs_that_may_not_hold_never_do_however_many_have_stopped() {
    let mut model = Model::acquainted(Setup { delay: 0.1, ..Setup::new(16, 32) });
    model.engine.inputs[0].ingress.set_lossy_outputs(PortSet::first(15));
    for _ in 0..2000 {
        let destinations = (1..16).map(host).chain([BROADCAST]);
        assert!(model.offer(0, destinations.map(|to| numbered(to, false, 0, 64))));
        assert_eq!(
            model.engine.inputs[0].ingress.pressure(usize::MAX, control::Lanes::NONE),
            control::Lanes::NONE
        );
        // The crossbar takes one train from an input in each step, and is not to be the limit.
        (0..2).for_each(|_| model.step(|port| if port == 15 { usize::MAX } else { 0 }));
    }
    // Whatever the others have used up, an output has its reserve.
    model.engine.inputs[0].ingress.set_lossy_outputs(PortSet::first(16));
    (0..2).for_each(|_| {
        assert!(model.offer(0, (0..BURST).map(|_| numbered(host(15), false, 0, 1500))))
    });
    model.drain();
    assert_eq!(model.delivered[15].len(), 4000 + 2 * BURST);
    for port in 1..15 {
        let dropped = model.engine.driver.ledger[PortId::new(port)].dropped(DropReason::SlowReader);
        assert!(dropped > 2000 && dropped + model.delivered[port].len() as u64 == 4000);
    }
}

#[test]
fn an_egress_window_holds_a_millisecond_of_its_readers_rate() {
    let mut model = Model::acquainted(Setup::new(3, 32));
    // A step is 100 us, and each frame one cell.
    for (appetite, window) in [(1, 32..=32), (12, 96..=128), (1000, 256..=256), (1, 32..=32)] {
        for _ in 0..1000 {
            model.offer(1, (0..BURST).map(|_| frame(host(0), host(1), &[], 256)));
            model.step(|_| appetite);
        }
        let (Cells(cells), queued) =
            (model.engine.wiring.outputs[0].window(), model.engine.wiring.outputs[0].queued());
        assert!(
            window.contains(&cells) && queued as u32 <= *window.end(),
            "{cells} and {queued} at {appetite}"
        );
    }
}
