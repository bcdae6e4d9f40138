//! Seeded traffic through switches of random shape, with random delays on every message.

use std::collections::HashMap;
use std::rc::Rc;

use control::{Discipline, Filter, Lanes, Matcher};
use dataplane::crossbar::{BURST, WhenFull};
use dataplane::frame::DropReason;
use fastrand::Rng;

use crate::model::{BROADCAST, Frame, Model, Setup, frame, host};

fn random_setup(rng: &mut Rng) -> Setup {
    let ports = [2, 3, 4, 9, 32][rng.usize(..5)];
    let mut setup = Setup::new(ports, [1, 2, 7, 32][rng.usize(..4)]);
    setup.adapters.queue_frames = [32, 64, 256][rng.usize(..3)];
    setup.adapters.speculation = rng.bool();
    setup.adapters.flood_patience = std::time::Duration::MAX;
    let discipline = if rng.bool() { Discipline::Islip } else { Discipline::Drrm };
    let filter = [Filter::Cascade, Filter::Cancel, Filter::Keep, Filter::Length][rng.usize(..4)];
    setup.arbiter.matcher = match rng.usize(..=4) {
        0 => Matcher::Hybrid,
        stages => Matcher::Pipeline { discipline, stages, filter },
    };
    setup.delay = [0.0, 0.05, 0.3][rng.usize(..3)];
    setup
}

/// Input, output and whether the lane is the high one.
type Stream = (u8, usize, bool);

fn stream(frame: &Frame, output: usize) -> Stream {
    (frame[11], output, frame[12] == 0x81)
}

/// Offers random bursts to readers that pause lanes at random, drains, and returns what each stream was sent, in order.
/// Nothing is learnt beforehand, so addresses go from flooded to learnt on the way.
fn run(model: &mut Model, rng: &mut Rng) -> HashMap<Stream, Vec<Frame>> {
    let ports = model.engine.inputs.len();
    let lent = credits(model);
    let mut has_spoken = vec![false; ports];
    let mut sent = HashMap::<_, Vec<_>>::new();
    for _ in 0..300 {
        let input = rng.usize(..ports);
        let others = || (0..ports).filter(|&port| port != input);
        let burst: Vec<_> = (0..rng.usize(1..=BURST))
            .map(|_| {
                let target = others().nth(rng.usize(..ports - 1)).filter(|_| rng.u8(..20) > 0);
                let tag: &[u8] = if rng.u8(..4) == 0 { &[0x81, 0, 0xa0, 0] } else { &[] };
                let len = [18, 60, 64, 256, 257, 1514, rng.usize(18..=9216)][rng.usize(..7)];
                (target, frame(target.map_or(BROADCAST, host), host(input), tag, len))
            })
            .collect();
        if model.offer(input, burst.iter().map(|(_, frame)| frame.clone())) {
            has_spoken[input] = true;
            for (target, frame) in burst {
                let known = target.filter(|&target| has_spoken[target]);
                for output in others().filter(|&port| known.is_none_or(|known| known == port)) {
                    sent.entry(stream(&frame, output)).or_default().push(frame.clone());
                }
            }
        }
        if rng.u8(..8) == 0 {
            model.paused[rng.usize(..ports.min(3))] = Lanes::from_fn(|_| rng.u8(..3) == 0);
        }
        model.step(|port| if port == 0 { rng.usize(..2) } else { rng.usize(..40) });
    }
    model.paused.fill(Lanes::NONE);
    model.drain();
    // The last credits are still on the wires.
    let is_repaid = (0..1000).any(|_| {
        model.step(|_| usize::MAX);
        credits(model) == lent
    });
    assert!(is_repaid, "every credit comes back");
    sent
}

/// What each input may speculate with at each output.
fn credits(model: &Model) -> Vec<control::Cells> {
    let (inputs, outputs) = (&model.engine.inputs, &model.engine.outputs);
    inputs
        .iter()
        .flat_map(|input| outputs.iter().map(|output| input.ingress.credit(output.port)))
        .collect()
}

fn received(model: &Model) -> HashMap<Stream, Vec<Frame>> {
    let mut streams = HashMap::<_, Vec<_>>::new();
    for (output, frames) in model.delivered.iter().enumerate() {
        for frame in frames {
            streams.entry(stream(frame, output)).or_default().push(frame.clone());
        }
    }
    streams
}

#[test]
fn pausing_inputs_deliver_every_frame_once_and_in_order() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut model = Model::new(random_setup(&mut rng));
        let sent = run(&mut model, &mut rng);
        let received = received(&model);
        assert_eq!(model.total().all_dropped(), 0, "seed {seed}");
        assert_eq!(sent.len(), received.len(), "seed {seed}");
        for (stream, frames) in &sent {
            let addresses = |frames: &[Frame]| frames.iter().map(Rc::as_ptr).collect::<Vec<_>>();
            assert!(addresses(frames) == addresses(&received[stream]), "seed {seed}: {stream:?}");
        }

        let buffers: Vec<_> =
            sent.into_values().flatten().map(|frame| Rc::downgrade(&frame)).collect();
        drop(received);
        model.delivered.clear();
        assert!(buffers.iter().all(|buffer| buffer.strong_count() == 0), "seed {seed}");
    }
}

#[test]
fn dropping_inputs_keep_order_and_count_what_they_drop() {
    let mut queue_full = 0;
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let mut model = Model::new(Setup { when_full: WhenFull::Drop, ..random_setup(&mut rng) });
        let sent = run(&mut model, &mut rng);
        for (stream, frames) in received(&model) {
            let mut originals = sent[&stream].iter();
            let is_subsequence =
                frames.iter().all(|frame| originals.any(|other| Rc::ptr_eq(frame, other)));
            assert!(is_subsequence, "seed {seed}: {stream:?}");
        }
        let total = model.total();
        let due: usize = sent.values().map(Vec::len).sum();
        assert_eq!(due as u64, total.tx_frames + total.all_dropped(), "seed {seed}");
        queue_full += total.dropped(DropReason::QueueFull);
    }
    assert!(queue_full > 0);
}

#[test]
fn arbitrary_bytes_are_forwarded_or_counted() {
    let mut rng = Rng::with_seed(1);
    let mut model = Model::new(Setup::new(4, 32));
    let mut offered = 0;
    for _ in 0..20_000 {
        let byte = |rng: &mut Rng| [0, 0x81, 2, rng.u8(..)][rng.usize(..4)];
        let noise: Frame = (0..rng.usize(..24)).map(|_| byte(&mut rng)).collect();
        offered += u64::from(model.offer(rng.usize(..4), [noise]));
        model.step(|_| usize::MAX);
    }
    assert_eq!(model.total().rx_frames, offered);
    assert!(model.total().tx_frames > 0 && model.total().dropped(DropReason::Runt) > 0);
}
