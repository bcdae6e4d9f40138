//! Whatever arrives is forwarded, or dropped under its own reason.

use std::time::Duration;

use osmosis::traffic::{Load, address};
use testbed::{MemifRig, wait_for};

use crate::{OSMOSIS, PATIENT, rig, threads};

fn frame(destination: [u8; 6], source: [u8; 6], ethertype: u16, len: usize) -> Vec<u8> {
    let mut frame = [&destination[..], &source, &ethertype.to_be_bytes()].concat();
    frame.resize(len, 0);
    frame
}

/// Reads until the switch has taken `frames` and holds none.
fn settle(rig: &mut MemifRig, frames: u64) {
    wait_for("the switch to take every frame", || {
        rig.tester.run(&Load::default(), Duration::from_millis(10));
        let metrics = rig.switch.metrics();
        (metrics.sum("rx_frames_total", &[]) == frames && metrics.sum("queued_frames", &[]) == 0)
            .then_some(())
    });
}

#[test]
fn each_kind_has_its_reason() {
    let config = format!("{PATIENT}{}", threads(1, true));
    let mut rig = MemifRig::start(OSMOSIS, &config, &["mtu = 2000", ""]);
    let (here, there) = (address(0), address(1));
    let frames = [
        frame(there, here, 0x0800, 13),
        frame(there, here, 0x0800, 2023),
        // Longer than a buffer, so the driver chains two.
        frame(there, here, 0x0800, 5000),
        frame(there, here, 0x8100, 16),
        frame(there, [1, 0, 0x5e, 0, 0, 1], 0x0800, 60),
        frame([1, 0x80, 0xc2, 0, 0, 0x0e], here, 0x88cc, 60),
        frame(here, here, 0x0800, 60),
        frame(there, here, 0x0800, 1523),
        // These pass: a short ARP, a BPDU, and the longest frame that the output takes.
        frame([0xff; 6], here, 0x0806, 42),
        frame([1, 0x80, 0xc2, 0, 0, 0], here, 38, 60),
        frame(there, here, 0x0800, 1522),
    ];
    frames.iter().for_each(|frame| rig.tester.inject(0, frame));
    settle(&mut rig, 2 + frames.len() as u64);
    let totals = rig.finish();
    let at_input = [
        ("runt", 1),
        ("oversized", 2),
        ("malformed", 1),
        ("group_source", 1),
        ("link_local", 1),
        ("same_port", 1),
    ];
    let mut expected = at_input.map(|(reason, frames)| ("p0", reason, frames)).to_vec();
    expected.push(("p1", "output_mtu", 1));
    assert_eq!(totals.drops(), expected);
    assert_eq!(totals.0["ports"][1]["tx_bytes"], 60 + 42 + 60 + 1522);
}

#[test]
fn noise_fills_the_address_table_and_nothing_more() {
    let mut rig = rig(&format!("{PATIENT}bridge.addresses = 1000"), 3);
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 1..=20 {
        for _ in 0..500 {
            let len = rng.usize(1..2000);
            rig.tester.inject(rng.usize(..3), &(0..len).map(|_| rng.u8(..)).collect::<Vec<_>>());
        }
        settle(&mut rig, 3 + 500 * round);
    }
    assert_eq!(rig.switch.metrics().sum("learnt_addresses", &[]), 1000);
    assert!(rig.finish().sum("tx_frames") > 1000);
}
