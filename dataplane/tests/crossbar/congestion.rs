//! Slow, stopped and trickling readers.

use control::{Lane, Lanes, PortId};
use dataplane::crossbar::{BURST, Mode, WhenFull};
use dataplane::frame::DropReason;

use crate::model::{BROADCAST, Frame, Model, Setup, frame, host};

/// A burst from `input` that goes round `destinations`.
fn burst(input: usize, destinations: &[[u8; 6]], len: usize) -> impl Iterator<Item = Frame> {
    destinations
        .iter()
        .cycle()
        .take(BURST)
        .map(move |&destination| frame(destination, host(input), &[], len))
}

#[test]
fn senders_of_small_and_large_frames_get_equal_bytes() {
    for slot_cells in [1, 32] {
        let mut model = Model::acquainted(Setup { delay: 0.2, ..Setup::new(5, slot_cells) });
        for _ in 0..20_000 {
            model.offer(1, burst(1, &[host(0)], 64));
            model.offer(2, burst(2, &[host(0)], 9000));
            model.offer(3, burst(3, &[host(0), host(4)], 1500));
            model.step(|port| if port == 0 { 1 } else { usize::MAX });
        }
        let bytes = [1, 2, 3].map(|input| {
            model.delivered[0]
                .iter()
                .filter(|frame| frame[11] == input)
                .map(|frame| frame.len())
                .sum::<usize>()
        });
        let (least, most) = (bytes.iter().min().unwrap(), bytes.iter().max().unwrap());
        assert!(most - least < most / 25, "{bytes:?} with trains of {slot_cells}");
    }
}

#[test]
fn an_idle_switch_speculates_and_a_congested_one_does_not() {
    let mut model = Model::acquainted(Setup::new(3, 32));
    model.step(|_| 0);
    let cells = |model: &Model| Mode::ALL.map(|mode| model.engine.inputs[1].ingress.crossed(mode));
    assert_eq!(cells(&model), [0, 2]);
    let [early, late] = [1000, 1000].map(|steps| {
        for _ in 0..steps {
            model.offer(1, burst(1, &[host(0)], 64));
            model.step(|_| 2);
        }
        cells(&model)
    });
    assert!(late[0] > early[0] + 400 && late[1] == early[1], "{early:?}, then {late:?}");
}

#[test]
fn a_stopped_reader_holds_its_sender_until_the_timeout_and_then_recovers() {
    let mut model = Model::acquainted(Setup::new(3, 32));
    let run = |model: &mut Model, steps, appetite| {
        model.delivered.iter_mut().for_each(Vec::clear);
        for _ in 0..steps {
            model.offer(0, burst(0, &[host(1), host(2)], 64));
            model.step(|port| if port == 1 { appetite } else { usize::MAX });
        }
        (model.delivered[1].len(), model.delivered[2].len(), model.total().all_dropped())
    };
    run(&mut model, 1000, 0);
    assert_eq!(run(&mut model, 3990, 0), (0, 0, 0));
    let (_, bystander, dropped) = run(&mut model, 100, 0);
    assert!(model.engine.wiring.outputs[1].is_stalled() && bystander > 1000);
    assert_eq!(model.engine.driver.ledger[PortId::new(1)].dropped(DropReason::Stalled), dropped);
    let (recovered, _, dropped_later) = run(&mut model, 100, usize::MAX);
    assert!(
        !model.engine.wiring.outputs[1].is_stalled()
            && recovered > 1000
            && dropped_later == dropped
    );
}

#[test]
fn a_trickling_reader_holds_a_broadcaster_only_for_the_flood_patience() {
    let mut model = Model::acquainted(Setup::new(4, 32));
    let mut held = 0;
    for step in 0..10_000 {
        held += usize::from(!model.offer(0, burst(0, &[BROADCAST], 64)));
        model.step(|port| if port == 1 { usize::from(step % 100 == 0) } else { usize::MAX });
    }
    model.drain();
    assert!((900..1200).contains(&held), "held for {held} steps");
    assert_eq!(model.delivered[2].len(), (10_000 - held) * BURST);
    let shed = model.engine.driver.ledger[PortId::new(1)].dropped(DropReason::FloodBacklog);
    assert!(shed > 0 && shed == model.total().all_dropped());
}

#[test]
fn equally_slow_readers_lose_no_broadcasts() {
    for ports in [2, 4] {
        let mut model = Model::acquainted(Setup::new(ports, 8));
        for _ in 0..10_000 {
            model.offer(0, burst(0, &[BROADCAST], 64));
            model.step(|_| 1);
        }
        // A window of one train leaves a reader that buffers nothing idle now and then.
        assert!(model.delivered[1].len() > 9990 && model.total().all_dropped() == 0);
    }
}

#[test]
fn nor_do_they_beside_a_reader_that_has_stopped() {
    let mut model = Model::acquainted(Setup::new(4, 8));
    for _ in 0..20_000 {
        model.offer(0, burst(0, &[BROADCAST], 64));
        model.step(|port| usize::from(port != 3));
    }
    assert!(model.engine.wiring.outputs[3].is_stalled() && model.delivered[1].len() > 14_000);
    assert_eq!(
        model.total().all_dropped(),
        model.engine.driver.ledger[PortId::new(3)].all_dropped()
    );
}

#[test]
fn a_dropping_input_spares_frames_for_idle_outputs() {
    let mut model = Model::acquainted(Setup { when_full: WhenFull::Drop, ..Setup::new(3, 32) });
    for _ in 0..1000 {
        assert!(model.offer(0, burst(0, &[host(1), host(2)], 64)));
        model.step(|port| if port == 1 { 1 } else { usize::MAX });
    }
    model.drain();
    assert_eq!(model.delivered[2].len(), 1000 * BURST / 2);
    assert!(model.total().dropped(DropReason::QueueFull) > 10_000);
}

#[test]
fn a_paused_lane_holds_only_itself_until_the_stall_timeout_and_then_nobody() {
    for (paused, flowing) in [(Lane::High, Lane::Low), (Lane::Low, Lane::High)] {
        let mut model = Model::acquainted(Setup { delay: 0.1, ..Setup::new(3, 32) });
        let run = |model: &mut Model, steps, lanes: Lanes| {
            model.paused[0] = lanes;
            model.delivered[0].clear();
            for _ in 0..steps {
                for (input, lane) in [(1, paused), (2, flowing)] {
                    let tag = [0x81, 0, if lane == Lane::High { 0xe0 } else { 0 }, 0];
                    model.offer(input, (0..8).map(|_| frame(host(0), host(input), &tag, 256)));
                }
                model.step(|_| 8);
            }
            [1, 2].map(|input| model.delivered[0].iter().filter(|frame| frame[11] == input).count())
        };
        let pause = Lanes::from_fn(|lane| lane == paused);
        run(&mut model, 100, Lanes::NONE);
        let [held, other] = run(&mut model, 4000, pause);
        assert!(
            held == 0 && other > 31_900 && model.total().all_dropped() == 0,
            "{held} and {other}"
        );
        run(&mut model, 2000, pause);
        assert!(model.total().dropped(DropReason::Stalled) > 7000);

        // It comes back, and the next pause is again without loss.
        assert!(run(&mut model, 1000, Lanes::NONE).iter().all(|&frames| frames > 3500));
        let dropped = model.total().all_dropped();
        run(&mut model, 1000, pause);
        assert_eq!(model.total().all_dropped(), dropped);
    }
}

#[test]
fn a_ports_receive_queues_have_one_share_between_them() {
    let mut model = Model::acquainted(Setup { delay: 0.1, ..Setup::new(6, 32) });
    model.engine.wiring.arbiter.join([1, 3, 4].map(PortId::new).into_iter().collect());
    for _ in 0..20_000 {
        (1..6).for_each(|input| _ = model.offer(input, burst(input, &[host(0)], 1024)));
        model.step(|_| 2);
    }
    let share = |input| {
        model.delivered[0].iter().filter(|frame| frame[11] == input).count() as f64 / 40_000.0
    };
    let ninths = [1, 2, 3, 4, 5].map(|input| (90.0 * share(input)).round());
    assert_eq!(ninths, [10.0, 30.0, 10.0, 10.0, 30.0]);
}

#[test]
fn a_sender_of_64_kib_packets_gets_the_same_bytes_and_the_same_room_as_any_other() {
    let mut setup = Setup::new(3, 32);
    setup.rules.iter_mut().for_each(|(_, rules)| rules.max_frame = 65_535);
    let (room, mut model) = (setup.adapters.queue_frames, Model::acquainted(setup));
    for _ in 0..20_000 {
        model.offer(1, burst(1, &[host(0)], 1500));
        model.offer(2, burst(2, &[host(0)], 60_000).take(1));
        model.step(|_| 1);
        assert!(model.engine.inputs[2].ingress.queued() * 60_000 <= room * 1500 + 60_000);
    }
    let bytes = [1, 2].map(|input| {
        model.delivered[0]
            .iter()
            .filter(|frame| frame[11] == input)
            .map(|frame| frame.len())
            .sum::<usize>()
    });
    assert!(bytes[0].abs_diff(bytes[1]) < bytes[0] / 50, "{bytes:?}");
}
