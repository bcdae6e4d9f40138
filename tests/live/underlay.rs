//! A fabric across a router, under a key, and on several uplinks.

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Tester};
use testbed::{Capture, Edge, Fabric, Underlay, has, new_key, run_until, wait_for};

use crate::interfaces::{next_frame, ping, socket, transfer};
use crate::large_sends::mean_lengths;
use crate::{OSMOSIS, PATIENT};

fn fabric(keys: &str, underlay: (Underlay, usize), edge: Edge, homes: &[usize]) -> Option<Fabric> {
    let head = format!("{PATIENT}[fabric]\ndead_after = '8s'\n{keys}");
    has(&["root", "ip", "ping", "tc", "nft", "sysctl", "tshark"])
        .then(|| Fabric::build_on(underlay, OSMOSIS, &head, edge, homes))
}

/// Frames of each size between three stations, until each flow has had this many.
fn exchange(tester: &mut Tester, frames: u64) {
    let load = Load::default()
        .send(0, [Station(1), Station(2)], 64)
        .send(1, [Broadcast, Station(2)], 1500)
        .send(2, [Station(0)], 9000);
    run_until(tester, &load, |tally| {
        [(0, 1), (1, 2), (2, 0)].iter().all(|&(from, to)| tally.frames[from][to] > frames)
    });
}

#[test]
fn nothing_is_lost_or_reordered_through_a_router_that_drops_one_packet_in_twenty() {
    let (_key, key) = new_key(OSMOSIS);
    for underlay in [Underlay::Kernel, Underlay::KernelV6, Underlay::Device] {
        let Some(fabric) = fabric(&key, (underlay, 1), Edge::Memif, &[0, 1, 2]) else { return };
        fabric.lose(5);
        let fabric = fabric.started(1);
        let mut tester = fabric.tester();
        exchange(&mut tester, 1000);
        assert!(fabric.sum("retransmitted_cells_total", &[]) > 100, "{underlay:?}");
        fabric.finish_without_loss(tester);
    }
}

#[test]
fn the_router_sees_payload_only_without_a_key_and_control_in_its_own_class() {
    const SECRET: &[u8] = b"secret!!secret!!";
    let (_key, key) = new_key(OSMOSIS);
    for (keys, underlay) in
        [("", Underlay::Device), ("", Underlay::Kernel), (&key, Underlay::Kernel)]
    {
        let Some(fabric) = fabric(keys, (underlay, 1), Edge::Hosts, &[0, 1]) else { return };
        fabric.cut_large_sends();
        let mut capture = Capture::start(&fabric.network, "to_b");
        let fabric = fabric.started(1);
        wait_for("the capture to have the pings", || {
            ping(&fabric.hosts[0], "-s 8000 -p 7365637265742121 10.0.0.2");
            (capture.read("osmosis.kind == 2 && osmosis.length > 1000", "frame.number").len() > 20)
                .then_some(())
        });
        capture.stop();
        let is_shown = std::fs::read(&capture.file)
            .unwrap()
            .windows(SECRET.len())
            .any(|bytes| bytes == SECRET);
        assert_eq!(is_shown, keys.is_empty());
        let is_sealed = u8::from(!is_shown);
        let classes = capture
            .read("osmosis.kind in {1, 2} && !icmp", "osmosis.kind ip.dsfield.dscp osmosis.sealed");
        assert_eq!(classes, [format!("1 48 {is_sealed}"), format!("2 0 {is_sealed}")]);
        assert_eq!(
            capture.read("osmosis.malformed || osmosis.corrupt || _ws.lua.error", "icmp.type"),
            [""; 0]
        );
        let mut fabric = fabric;
        assert_eq!(
            fabric.switch(0).process.stderr().matches("the fabric is open").count(),
            usize::from(is_shown)
        );
        fabric.finish();
    }
}

#[test]
fn forged_replayed_and_wrongly_keyed_packets_are_counted_and_change_nothing() {
    const KIND: usize = 43;
    const SEALED_DATA: u8 = 0x82;
    let [(_key, key), (_other, other)] = [(); 2].map(|()| new_key(OSMOSIS));
    let Some(mut fabric) = fabric(&key, (Underlay::Device, 1), Edge::Memif, &[0, 1]) else {
        return;
    };
    let (from_b, to_a) = (socket(&fabric.network, "to_b"), socket(&fabric.network, "to_a"));
    [0, 1].into_iter().for_each(|node| fabric.start(node, 1));
    fabric.wait_for_sessions();
    let mut data = next_frame(&from_b, |frame| frame[KIND] == SEALED_DATA && frame[32] == 0);
    let mac = fabric.network.run("ip neighbour show 10.100.0.2");
    let mac = mac
        .split_whitespace()
        .nth(4)
        .unwrap()
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16).unwrap());
    data.splice(..6, mac);
    let mut forged = data.clone();
    forged[100] ^= 1;

    let (mut tester, load) = (fabric.tester(), Load::all_to_all(2, 500).at(2000.0));
    let rejected =
        |fabric: &Fabric, reason| fabric.metrics(0).sum("fabric_rejected_frames_total", &[reason]);
    for (frame, reason) in [(&data, "replayed"), (&forged, "unauthentic")] {
        let before = rejected(&fabric, reason);
        (0..20).for_each(|_| to_a.send(frame).unwrap());
        run_until(&mut tester, &load, |_| rejected(&fabric, reason) >= before + 20);
    }
    let before = rejected(&fabric, "unauthentic");
    fabric.file = fabric.file.replace(&key, &other);
    fabric.start(2, 1);
    run_until(&mut tester, &load, |_| rejected(&fabric, "unauthentic") > before);
    fabric.switch(0).process.wait_for_output("node c: refused, because it has another key");
    fabric.switch(2).process.wait_for_output("node a: refused, because it has another key");
    assert_eq!(
        [fabric.sum("fabric_node_up", &[]), fabric.sum("fabric_sessions_ended_total", &[])],
        [2, 0]
    );
    fabric.finish_without_loss(tester);
}

#[test]
fn the_key_changes_on_a_reload_without_loss() {
    let [(_old, old), (_new, new)] = [(); 2].map(|()| new_key(OSMOSIS));
    let Some(fabric) = fabric(&old, (Underlay::Kernel, 1), Edge::Memif, &[0, 1, 2]) else { return };
    let mut fabric = fabric.started(1);
    let mut tester = fabric.tester();
    fabric.file = fabric.file.replace(&old, &new);
    for node in [1, 2, 0] {
        exchange(&mut tester, 2000);
        assert!(fabric.reload(node).contains("key: changed"));
    }
    exchange(&mut tester, 2000);
    assert_eq!(fabric.sum("fabric_sessions_ended_total", &[]), 0);
    fabric.finish_without_loss(tester);
}

#[test]
fn two_uplinks_share_the_load_and_losing_either_loses_nothing() {
    let (_key, key) = new_key(OSMOSIS);
    for (underlay, keys, workers) in [(Underlay::Segment, "", 1), (Underlay::Kernel, &key, 2)] {
        let Some(fabric) = fabric(keys, (underlay, 2), Edge::Memif, &[0, 1, 2]) else { return };
        let mut fabric = fabric.started(workers);
        let mut tester = fabric.tester();
        for cable in ["to_a", "to_a1"] {
            wait_for("every path", || (fabric.sum("fabric_paths_up", &[]) == 12).then_some(()));
            let carried = || {
                fabric
                    .network
                    .run(&format!("cat /sys/class/net/{cable}/statistics/tx_bytes"))
                    .trim()
                    .parse::<u64>()
                    .unwrap()
            };
            let before = carried();
            exchange(&mut tester, 1000);
            assert!(carried() - before > 1_000_000);
            fabric.network.run(&format!("ip link set {cable} down"));
            exchange(&mut tester, 1500);
            fabric.switch(0).process.wait_for_output("node b: 1 of 2 paths work");
            fabric.network.run(&format!("ip link set {cable} up"));
        }
        assert_eq!(fabric.sum("fabric_sessions_ended_total", &[]), 0);
        fabric.finish_without_loss(tester);
    }
}

#[test]
fn large_sends_cross_whole_and_a_narrow_path_is_found() {
    let Some(fabric) = fabric("", (Underlay::Kernel, 1), Edge::Hosts, &[0, 1]) else { return };
    let mut fabric = fabric.started(1);
    transfer(&fabric.hosts[0], &fabric.hosts[1], "10.0.0.2", 32);
    let [_, sent] = fabric.with_node(1, |namespace, switch| mean_lengths(namespace, switch, "p1"));
    assert!(sent > 12_000, "{sent}");

    fabric.cut_large_sends();
    fabric.network.run("ip link set to_b mtu 1280");
    transfer(&fabric.hosts[0], &fabric.hosts[1], "10.0.0.2", 8);
    fabric
        .switch(0)
        .process
        .wait_for_output("node b: the way there carries less than the fabric's `mtu`");
    assert_eq!(fabric.sum("dropped_frames_total", &[]), 0);
    fabric.finish();
}

#[test]
fn a_congested_router_makes_it_back_off() {
    let Some(fabric) = fabric("", (Underlay::Kernel, 1), Edge::Memif, &[0, 1]) else { return };
    fabric.cut_large_sends();
    fabric.limit(50);
    let fabric = fabric.started(1);
    let mut tester = fabric.tester();
    run_until(&mut tester, &Load::default().send(1, [Station(0)], 1500), |tally| {
        tally.delivered() > 10_000
    });
    // Its `link_rate` is 200 times the link's.
    let link = fabric.shallow_link();
    assert!(link.dropped < 0.1 && fabric.sum("fabric_backoffs_total", &[]) > 0, "{link:?}");
    fabric.finish_without_loss(tester);
}
