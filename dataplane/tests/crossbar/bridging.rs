//! Where frames go, and why some go nowhere.

use dataplane::frame::DropReason;

use crate::model::{BROADCAST, Frame, Model, Setup, frame, host};

/// The ports that a frame leaves by.
fn outputs(model: &mut Model, input: usize, frame: Frame) -> Vec<usize> {
    model.delivered.iter_mut().for_each(Vec::clear);
    assert!(model.offer(input, [frame]));
    model.drain();
    (0..model.delivered.len()).filter(|&port| !model.delivered[port].is_empty()).collect()
}

#[test]
fn an_address_is_flooded_to_then_learnt_then_followed() {
    let mut model = Model::new(Setup::new(4, 32));
    let question = || frame(host(9), host(0), &[], 42);
    let answer = || frame(host(0), host(9), &[], 42);
    assert_eq!(outputs(&mut model, 0, question()), [1, 2, 3]);
    assert_eq!(outputs(&mut model, 2, answer()), [0]);
    assert_eq!(outputs(&mut model, 0, question()), [2]);
    assert_eq!(outputs(&mut model, 3, answer()), [0]);
    assert_eq!(outputs(&mut model, 0, question()), [3]);
}

#[test]
fn link_local_addresses_stop_but_bpdus_pass() {
    let mut model = Model::new(Setup::new(3, 32));
    for last in 0..=0x11 {
        let expected: &[usize] = if (1..=0x0f).contains(&last) { &[] } else { &[1, 2] };
        assert_eq!(
            outputs(&mut model, 0, frame([1, 0x80, 0xc2, 0, 0, last], host(0), &[], 60)),
            expected
        );
    }
    assert_eq!(model.total().dropped(DropReason::LinkLocal), 15);
}

#[test]
fn each_bad_frame_is_dropped_under_its_own_reason() {
    let cases = [
        (frame(host(1), host(0), &[], 13), DropReason::Runt),
        (frame(host(1), host(0), &[], 9217), DropReason::Oversized),
        (frame(host(1), host(0), &[0x81, 0], 17), DropReason::Malformed),
        (frame(host(1), [0; 6], &[], 60), DropReason::Malformed),
        (frame(host(1), BROADCAST, &[], 60), DropReason::GroupSource),
        (frame(host(0), host(0), &[], 60), DropReason::SamePort),
        (frame(host(2), host(0), &[], 1523), DropReason::OutputMtu),
    ];
    for (frame, reason) in cases {
        let mut model = Model::acquainted(Setup::with_a_narrow_port(32));
        assert_eq!(outputs(&mut model, 0, frame), [], "{reason:?}");
        assert_eq!((model.total().dropped(reason), model.total().all_dropped()), (1, 1));
    }
}

#[test]
fn a_flooded_jumbo_frame_reaches_the_ports_that_can_take_it() {
    let mut model = Model::new(Setup::with_a_narrow_port(1));
    assert_eq!(outputs(&mut model, 0, frame(BROADCAST, host(0), &[], 9216)), [1]);
    assert_eq!(model.total().dropped(DropReason::OutputMtu), 1);
}

#[test]
fn a_move_or_a_longer_frame_within_one_burst_is_not_taken_for_the_frame_before() {
    let mut model = Model::acquainted(Setup::with_a_narrow_port(32));
    let to_two = |len| frame(host(2), host(0), &[], len);
    model.offer(
        0,
        [to_two(60), to_two(1523), to_two(61), frame(host(1), host(2), &[], 60), to_two(62)],
    );
    model.drain();
    assert_eq!(model.delivered[2].iter().map(|frame| frame.len()).collect::<Vec<_>>(), [60, 61]);
    assert_eq!(
        [DropReason::OutputMtu, DropReason::SamePort].map(|why| model.total().dropped(why)),
        [1, 1]
    );
}
