//! Storms, loops and congestion marks.

use std::time::Duration;

use control::PortId;
use dataplane::bridge::{Location, Policy, PortRules, Station, Tagging};
use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::Vlan;
use etherparse::{IpEcn, NetHeaders, PacketBuilder, PacketHeaders};

use crate::model::{BROADCAST, Frame, Model, STEP, Setup, frame, host};

#[test]
fn a_storm_is_cut_to_its_limit_and_known_unicast_is_not() {
    let mut setup = Setup::new(3, 32);
    setup.rules[0].1.storm_gap = Some(Duration::from_millis(1));
    let mut model = Model::acquainted(setup);
    let steps = Duration::from_secs(1).div_duration_f64(STEP) as usize;
    for _ in 0..steps {
        assert!(
            model.offer(0, [BROADCAST, host(9), host(1)].map(|to| frame(to, host(0), &[], 60)))
        );
        model.step(|_| usize::MAX);
    }
    // A second's worth, and a tenth for the first burst.
    let flooded = model.delivered[2].len();
    assert!((1098..=1101).contains(&flooded), "{flooded}");
    assert_eq!(model.delivered[1].len(), steps + flooded);
    assert_eq!(model.total().dropped(DropReason::Storm), (2 * steps - flooded) as u64);
}

/// What leaves by either end of a cable comes in by the other.
fn run_cabled(model: &mut Model, cables: &[[usize; 2]], steps: usize) {
    for _ in 0..steps {
        for (port, probe) in model.engine.driver.probes.drain(..) {
            model.delivered[port.index()].push(probe);
        }
        for [from, to] in cables.iter().flat_map(|&[a, b]| [[a, b], [b, a]]) {
            let frames = std::mem::take(&mut model.delivered[from]);
            model.offer(to, frames);
        }
        model.step(|_| BURST / 2);
    }
}

#[test]
fn one_port_of_each_loop_is_blocked_for_as_long_as_the_loop_lasts() {
    let mut model = Model::new(Setup::new(7, 32));
    let blocked = |model: &Model| {
        model
            .engine
            .bridge
            .memory()
            .blocked
            .get()
            .into_iter()
            .map(PortId::index)
            .collect::<Vec<_>>()
    };
    model.offer(0, [frame(BROADCAST, host(0), &[0x81, 0, 0, 7], 64)]);
    run_cabled(&mut model, &[[2, 3], [4, 5], [6, 6]], 50_000);
    assert_eq!(blocked(&model), [3, 5, 6]);
    assert!((1..1000).contains(&model.delivered[1].len()), "{}", model.delivered[1].len());
    assert!(model.total().dropped(DropReason::Loop) > 0);
    run_cabled(&mut model, &[[4, 5]], 35_000);
    assert_eq!(blocked(&model), [5]);
}

#[test]
fn taking_down_the_open_end_of_a_loop_releases_the_blocked_end() {
    let mut model = Model::new(Setup::new(3, 32));
    model.offer(0, [frame(BROADCAST, host(0), &[], 60)]);
    run_cabled(&mut model, &[[1, 2]], 100);
    assert!(model.engine.bridge.memory().blocked.get().contains(PortId::new(2)));
    let mut policy = Policy::new(PortId::new(3));
    for port in [0, 2] {
        policy.add(PortId::new(port), &Tagging::Transparent, PortRules::default());
    }
    model.engine.bridge.policy = policy.into();
    run_cabled(&mut model, &[[1, 2]], 35_000);
    assert!(model.engine.bridge.memory().blocked.get().is_empty());
}

#[test]
fn a_probe_that_is_sent_back_blocks_no_port_but_its_own() {
    let mut model = Model::new(Setup::new(4, 32));
    for port in [0, 1] {
        model.offer(port, [frame(BROADCAST, host(0), &[], 60)]);
        model.drain();
    }
    model.step(|_| 0);
    let probe = model.engine.driver.probes[0].1.to_vec();
    for byte in 12..probe.len() {
        let mut forged = probe.clone();
        forged[byte] ^= 2;
        model.offer(1, [forged.into()]);
        model.drain();
    }
    assert_eq!(
        model.engine.bridge.memory().blocked.get().into_iter().collect::<Vec<_>>(),
        [PortId::new(1)]
    );
}

fn datagram(is_ipv6: bool, is_tagged: bool, ecn: u8) -> Frame {
    let builder = PacketBuilder::ethernet2(host(1), host(0));
    let builder =
        if is_ipv6 { builder.ipv6([1; 16], [2; 16], 64) } else { builder.ipv4([1; 4], [2; 4], 64) };
    let mut bytes = Vec::new();
    builder.udp(1, 2).write(&mut bytes, &[7; 200]).unwrap();
    if is_ipv6 {
        bytes[15] |= ecn << 4;
    } else {
        bytes[15] = 0xb8 | ecn;
        let checksum =
            etherparse::Ipv4Header::from_slice(&bytes[14..]).unwrap().0.calc_header_checksum();
        bytes[24..26].copy_from_slice(&checksum.to_be_bytes());
    }
    if is_tagged {
        bytes.splice(12..12, [0x81, 0, 0, 5]);
    }
    bytes.into()
}

#[test]
fn packets_that_ask_for_it_are_marked_before_their_sender_is_paused() {
    for (is_ipv6, is_tagged, ecn) in
        [false, true].into_iter().flat_map(|v6| (0..8).map(move |case| (v6, case > 3, case % 4)))
    {
        let mut model = Model::new(Setup::new(2, 32));
        model.offer(
            0,
            [frame(BROADCAST, host(0), if is_tagged { &[0x81, 0, 0, 5] } else { &[] }, 64)],
        );
        while model.engine.inputs[1].ingress.pressure(usize::MAX, control::Lanes::NONE)
            == control::Lanes::NONE
        {
            model.offer(1, [datagram(is_ipv6, is_tagged, ecn)]);
            model.step(|_| 0);
        }
        model.drain();
        let (first, last) = (&model.delivered[0][0], model.delivered[0].last().unwrap());
        let expected = datagram(is_ipv6, is_tagged, if ecn == 0 { 0 } else { 3 });
        assert_eq!([first, last], [&datagram(is_ipv6, is_tagged, ecn), &expected]);
        assert_eq!(model.total().ecn_marks > 0, matches!(ecn, 1 | 2));
        let read = match PacketHeaders::from_ethernet_slice(last).unwrap().net.unwrap() {
            NetHeaders::Ipv4(header, _) => header.ecn,
            NetHeaders::Ipv6(header, _) => header.ecn(),
            NetHeaders::Arp(_) => unreachable!(),
        };
        assert_eq!(read == IpEcn::CongestionExperienced, ecn != 0);
    }
}

#[test]
fn a_loop_is_found_though_its_frames_source_is_pinned_or_cannot_be_learnt() {
    for is_pinned in [true, false] {
        let mut model = Model::new(Setup::new(3, 32));
        // The model's table has room for 1,024.
        let others = (0..if is_pinned { 1 } else { 1024 })
            .map(|number: u32| format!("02:00:00:00:{:02x}:{:02x}", number / 256, number % 256));
        for address in others {
            let station = Station {
                address: address.parse().unwrap(),
                vlan: Vlan::NONE,
                location: Location::Port(PortId::new(0)),
            };
            model.engine.bridge.memory().table.pin(station);
        }
        model.offer(0, [frame(BROADCAST, if is_pinned { host(0) } else { [6; 6] }, &[], 60)]);
        run_cabled(&mut model, &[[1, 2]], 100);
        assert!(
            model.engine.bridge.memory().blocked.get().contains(PortId::new(2))
                && model.delivered[0].len() < 20
        );
    }
}
