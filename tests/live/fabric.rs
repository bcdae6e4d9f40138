//! Three nodes on a Linux bridge, as one switch.

use dataplane::carrier::segment::wire::NodeKey;
use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Pace, Tally, fairness};
use testbed::{Capture, Edge, Fabric, has, run, run_until, tempdir};

use crate::interfaces::{ping, transfer};
use crate::{OSMOSIS, PATIENT};

/// No node is taken for dead because the kernel has paused it. `keys` go in the `[fabric]` table.
pub fn patient_fabric(keys: &str, edge: Edge, homes: &[usize]) -> Option<Fabric> {
    let head = format!("{PATIENT}[fabric]\ndead_after = '8s'\n{keys}");
    has(&["root", "ip", "ping", "tc", "nft"]).then(|| Fabric::build(OSMOSIS, &head, edge, homes))
}

#[test]
fn ping_tcp_and_jumbo_frames_cross_a_network_of_1500_bytes() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 2]) else { return };
    let fabric = fabric.started(1);
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        let address = format!("10.0.0.{}", to + 1);
        ping(&fabric.hosts[from], &address);
        ping(&fabric.hosts[from], &format!("-M do -s 8972 {address}"));
        transfer(&fabric.hosts[from], &fabric.hosts[to], &address, 16);
    }
    let page = tempdir().unwrap();
    std::fs::write(page.path().join("metrics"), fabric.metrics(0).0).unwrap();
    if has(&["promtool"]) {
        let page = std::fs::File::open(page.path().join("metrics")).unwrap();
        run(std::process::Command::new("promtool").args(["check", "metrics"]).stdin(page));
    }
    assert_eq!(fabric.sum("dropped_frames_total", &[]), 0);
    fabric.finish();
}

#[test]
fn wireshark_sees_control_on_one_vlan_and_data_on_the_other() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 2]).filter(|_| has(&["tshark"]))
    else {
        return;
    };
    let mut capture = Capture::start(&fabric.network, "to_b");
    let fabric = fabric.started(1);
    testbed::wait_for("a frame of each kind", || {
        ping(&fabric.hosts[1], "-s 5000 10.0.0.3");
        (capture.read("osmosis.kind == 2 && osmosis.length > 1000", "frame.number").len() > 20)
            .then_some(())
    });
    capture.stop();

    let [a, b, c] = ["a", "b", "c"].map(|name| NodeKey::of(name).0);
    assert_eq!(
        capture.read("frame", "osmosis.kind vlan.id vlan.priority osmosis.checksum_ok"),
        ["0 4094 7 1", "1 4094 7 1", "2 4093 0 1", "3 4093 0 1"]
    );
    assert_eq!(capture.read("_ws.expert", "frame.number"), [""; 0]);
    // Node b asks the arbiter for cells to c, is granted them, and hears from c by way of it.
    let is_seen = |filter: String, from, to| {
        capture.read(&filter, "osmosis.from osmosis.to").contains(&format!("{from} {to}"))
    };
    assert!(
        is_seen(format!("osmosis.request.node == {c}"), b, a)
            && is_seen(format!("osmosis.grant.node == {c}"), a, b)
    );
    assert!(is_seen(format!("osmosis.ack.sender == {b} && osmosis.ack.receiver == {c}"), a, b));
    assert!(capture.read("osmosis.kind == 0", "osmosis.name").contains(&"b".into()));
    fabric.finish();
}

#[test]
fn traffic_within_a_node_stays_off_the_wire() {
    let Some(fabric) = patient_fabric("", Edge::Memif, &[0, 0, 1]) else { return };
    let fabric = fabric.started(1);
    let mut tester = fabric.tester();
    let sent = || fabric.metrics(0).sum("fabric_tx_bytes_total", &["data"]);
    let before = sent();
    run_until(&mut tester, &Load::all_to_all(2, 1000), |tally| tally.delivered() > 100_000);
    // The answers to the first broadcasts may have been on their way.
    assert!(sent() - before < 10_000);
    fabric.finish_without_loss(tester);
}

fn survives_loss(keys: &str, workers: usize) {
    let Some(fabric) = patient_fabric(keys, Edge::Memif, &[0, 0, 1, 2]) else { return };
    let fabric = fabric.started(workers);
    let mut tester = fabric.tester();
    let load = Load::all_to_all(4, 64)
        .send(1, [Station(2), Station(3)], 1500)
        .send(2, [Broadcast, Station(0)], 300)
        .send(3, [Station(0), Station(2)], 9000);
    for percent in [1, 10] {
        fabric.lose(percent);
        let repairs = || {
            ["retransmitted_cells_total", "census_corrections_total"]
                .map(|name| fabric.sum(name, &[]))
        };
        let before = repairs();
        run_until(&mut tester, &load, |tally| {
            let has_flowed = [(0, 3), (1, 2), (2, 1), (3, 0)]
                .iter()
                .all(|&(from, to)| tally.frames[from][to] > 400);
            has_flowed && repairs().iter().zip(before).all(|(now, before)| *now > before)
        });
    }
    fabric.finish_without_loss(tester);
}

#[test]
fn selective_retransmission_survives_loss() {
    survives_loss("", 1);
}

#[test]
fn go_back_n_survives_loss() {
    survives_loss("retransmission = 'go-back-n'\nwindow = 256", 1);
}

#[test]
fn two_workers_without_speculation_survive_loss() {
    survives_loss("[arbiter]\nspeculation = false", 2);
}

#[test]
fn many_to_one_does_not_overflow_a_shallow_link() {
    let Some(fabric) = patient_fabric("link_rate = '50Mb/s'", Edge::Memif, &[0, 1, 1, 2]) else {
        return;
    };
    fabric.limit(50);
    let fabric = fabric.started(1);
    let mut tester = fabric.tester();
    let tally = run_until(&mut tester, &Load::incast(4, 1500, Pace::Unlimited), |tally| {
        tally.delivered() > 10_000
    });
    let (link, shares) = (fabric.shallow_link(), tally.shares(1..4, Some(0)));
    assert!(link.dropped < 0.001 && fairness(&shares) > 0.99, "{link:?}, {shares:?}");
    fabric.finish_without_loss(tester);
}

#[test]
fn local_and_remote_senders_share_a_slow_reader_and_hold_nobody_else() {
    let Some(fabric) = patient_fabric("", Edge::Memif, &[0, 0, 1, 1, 2, 0, 2]) else { return };
    let fabric = fabric.started(1);
    let mut tester = fabric.tester();
    let load = Load::incast(5, 1500, Pace::BytesPerSecond(3_000_000))
        .send(3, [Station(0)], 64)
        .send(6, [Station(5)], 64);
    // The first bytes were queued before every sender had started.
    let shares = |tally: &Tally| tally.shares(1..5, Some(0));
    let [_, tally] = [3_000_000, 3_000_000].map(|bytes| {
        run_until(&mut tester, &load, |tally| {
            shares(tally).iter().sum::<u64>() > bytes && tally.frames[6][5] > 50_000
        })
    });
    assert!(fairness(&shares(&tally)) >= 0.99, "{:?}", shares(&tally));
    fabric.finish_without_loss(tester);
}

#[test]
fn a_short_message_for_a_full_port_is_refused_and_sent_again() {
    let Some(fabric) = patient_fabric("", Edge::Memif, &[0, 1]) else { return };
    let fabric = fabric.started(1);
    let mut tester = fabric.tester();
    let stopped = Load::default().read(0, Pace::BytesPerSecond(0));
    let mut send = |frames| {
        let total = tester.in_flight() + frames;
        let load = stopped.clone().send(1, [Station(0)], 200).window(total);
        testbed::wait_for("the frames to leave", || {
            tester.run(&load, std::time::Duration::from_millis(1));
            (tester.in_flight() == total).then_some(())
        });
    };
    // Its station's first broadcast has gone to the other port's node too.
    let arrived = || fabric.metrics(1).sum("tx_frames_total", &["uplink"]).saturating_sub(1);
    let mut sent = 0;
    while fabric.metrics(0).sum("fabric_landed_frames", &[]) == 0 {
        send(200);
        sent += 200;
        testbed::wait_for("them to arrive", || (arrived() == sent).then_some(()));
    }
    let refused = || fabric.sum("fabric_speculative_messages_total", &["refused"]);
    let before = refused();
    send(1);
    testbed::wait_for("a refusal", || (refused() > before).then_some(()));
    fabric.finish_without_loss(tester);
}
