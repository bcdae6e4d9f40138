//! Access ports, trunks and ports that leave tags alone, in any mixture.

use dataplane::bridge::Tagging::{self, Access, Transparent, Trunk};
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::Vlan;

use crate::model::{BROADCAST, Frame, Model, Setup, frame, host};

const UNTAGGED: &[u8] = &[];
const SERVICE: &[u8] = &[0x88, 0xa8, 0, 20];

fn tag(control: u16) -> Vec<u8> {
    [0x8100, control].map(u16::to_be_bytes).concat()
}

fn model() -> Model {
    let [ten, twenty] = [10, 20].map(Vlan::new);
    let ports: [Tagging; 7] = [
        Access(ten),
        Access(ten),
        Access(twenty),
        Trunk(vec![ten, twenty], None),
        Trunk(vec![twenty], Some(ten)),
        Transparent,
        Transparent,
    ];
    let mut setup = Setup::new(ports.len(), 32);
    setup.rules.iter_mut().zip(ports).for_each(|(rules, tagging)| rules.0 = tagging);
    setup.rules[1].1.max_frame = 1522;
    Model::new(setup)
}

fn tagged(destination: [u8; 6], source: [u8; 6], tags: &[u8]) -> Frame {
    frame(destination, source, &[tags, b"\x08\x00payload"].concat(), 64 + tags.len())
}

/// The tags with which a frame leaves each port that it does.
fn outputs(
    model: &mut Model,
    input: usize,
    destination: [u8; 6],
    tags: &[u8],
) -> Vec<(usize, Vec<u8>)> {
    assert!(model.offer(input, [tagged(destination, host(input), tags)]));
    model.drain();
    let frames = model
        .delivered
        .iter_mut()
        .enumerate()
        .flat_map(|(port, frames)| frames.drain(..).map(move |frame| (port, frame)));
    let tags_of = |(port, frame): (usize, Frame)| {
        let tags = frame[12..frame.len() - 52].to_vec();
        assert_eq!(frame, tagged(destination, host(input), &tags));
        (port, tags)
    };
    frames.map(tags_of).collect()
}

#[test]
fn a_frame_reaches_its_vlan_and_no_other_with_the_tag_that_each_port_wants() {
    let (ten, urgent, stacked) = (&*tag(10), &*tag(0xa00a), &*[tag(10), tag(20)].concat());
    let (service, twenty) = (&*[ten, SERVICE].concat(), &*tag(20));
    type Outputs<'a> = &'a [(usize, &'a [u8])];
    let cases: [(usize, &[u8], Outputs); 12] = [
        (0, UNTAGGED, &[(1, UNTAGGED), (3, ten), (4, UNTAGGED), (5, ten), (6, ten)]),
        (0, &tag(0xa000), &[(1, UNTAGGED), (3, urgent), (4, UNTAGGED), (5, urgent), (6, urgent)]),
        (0, SERVICE, &[(1, SERVICE), (3, service), (4, SERVICE), (5, service), (6, service)]),
        (0, twenty, &[]),
        // Untagged, it would be in VLAN 20 beyond port 4.
        (0, stacked, &[(1, twenty), (3, stacked), (4, stacked), (5, stacked), (6, stacked)]),
        (3, twenty, &[(2, UNTAGGED), (4, twenty), (5, twenty), (6, twenty)]),
        (3, UNTAGGED, &[]),
        (3, &tag(30), &[]),
        (4, UNTAGGED, &[(0, UNTAGGED), (1, UNTAGGED), (3, ten), (5, ten), (6, ten)]),
        (5, UNTAGGED, &[(6, UNTAGGED)]),
        (5, &tag(0xa000), &[(6, &tag(0xa000))]),
        (5, &tag(4095), &[(6, &tag(4095))]),
    ];
    for (input, tags, expected) in cases {
        let expected: Vec<_> = expected.iter().map(|&(port, tags)| (port, tags.to_vec())).collect();
        let mut model = model();
        assert_eq!(
            outputs(&mut model, input, BROADCAST, tags),
            expected,
            "from {input} with {tags:?}"
        );
        assert_eq!(model.total().dropped(DropReason::Vlan), u64::from(expected.is_empty()));
        // Once a host is learnt, the frame for it is the one that it got from the flood.
        for (port, theirs) in expected.into_iter().filter(|(port, _)| tags != stacked || *port != 1)
        {
            outputs(&mut model, port, BROADCAST, &theirs);
            assert_eq!(outputs(&mut model, input, host(port), tags), [(port, theirs)]);
        }
    }
}

#[test]
fn an_address_is_known_only_in_the_vlan_that_it_was_seen_in() {
    let mut model = model();
    outputs(&mut model, 2, BROADCAST, UNTAGGED);
    let ports =
        |outputs: Vec<(usize, _)>| outputs.into_iter().map(|output| output.0).collect::<Vec<_>>();
    assert_eq!(ports(outputs(&mut model, 0, host(2), UNTAGGED)), [1, 3, 4, 5, 6]);
    assert_eq!(ports(outputs(&mut model, 3, host(2), &tag(20))), [2]);
}

#[test]
fn a_burst_fares_as_its_frames_would_one_by_one() {
    let tags =
        [UNTAGGED, UNTAGGED, SERVICE, &tag(10), &tag(20), &tag(0xe014), &tag(0xa000), &tag(30)];
    let stacked = [tag(10), tag(20)].concat();
    let odd = [BROADCAST, [0; 6], [1, 0, 0, 0, 0, 0], [1, 0x80, 0xc2, 0, 0, 2], host(99)];
    for seed in 0..20 {
        let [bursts, singles] = [false, true].map(|goes_frame_by_frame| {
            let (mut model, mut rng) = (model(), fastrand::Rng::with_seed(seed));
            model.goes_frame_by_frame = goes_frame_by_frame;
            for _ in 0..300 {
                let (port, mut rest, frames) =
                    (rng.usize(..7), tags[rng.usize(..tags.len())], rng.usize(..=32));
                let next = || {
                    let mut address = |usual| match rng.u8(..60) {
                        0 => odd[rng.usize(..odd.len())],
                        1 => host(rng.usize(..14)),
                        _ => host(usual + 7 * rng.usize(..2)),
                    };
                    let (source, destination) = (address(port), [0, 1, 2, 3, 4, 5, 6].map(address));
                    rest = match rng.u8(..20) {
                        0 => &stacked,
                        1 | 2 => tags[rng.usize(..tags.len())],
                        _ => rest,
                    };
                    let len =
                        [13, 16, 18, 1522, 1523, 9217].get(rng.usize(..40)).map_or(64, |&len| len);
                    frame(destination[rng.usize(..7)], source, rest, len)
                };
                model.offer(port, std::iter::repeat_with(next).take(frames));
                model.step(|_| 16);
            }
            model.drain();
            model
        });
        assert!(bursts.delivered == singles.delivered, "seed {seed}");
        assert!(
            bursts.engine.driver.ledger.iter().eq(singles.engine.driver.ledger.iter()),
            "seed {seed}"
        );
        assert!(bursts.total().tx_frames > 1000);
    }
}

#[test]
fn a_frame_that_was_long_enough_for_a_wire_is_padded_when_it_loses_its_tag() {
    let mut setup = Setup::new(2, 32);
    setup.rules[1].0 = Tagging::Access(Vlan::new(10));
    let mut model = Model::new(setup);
    for (len, expected) in [(46, 42), (60, 60), (63, 60), (64, 60), (65, 61)] {
        let payload = vec![7; len - 16];
        model.offer(
            0,
            [frame(BROADCAST, host(0), &[&[0x81, 0, 0, 10], &payload[..]].concat(), len)],
        );
        model.drain();
        assert_eq!(model.delivered[1].pop(), Some(frame(BROADCAST, host(0), &payload, expected)));
    }
}
