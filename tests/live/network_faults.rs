//! Links and switches of a network that are neither healthy nor dead, and networks that have a key.

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::Load;
use testbed::{Capture, Edge, PATIENCE, has, new_key, run_until, wait_for};

use crate::OSMOSIS;
use crate::interfaces::ping;
use crate::membership::move_silently;
use crate::network::{STEADY, TREE, exchange, network};

#[test]
fn a_link_whose_mtu_is_lowered_goes_down_and_the_other_spine_carries_all() {
    let Some(network) = network(TREE, "dead_after = '1500ms'", Edge::Memif) else { return };
    let mut network = network.started(1);
    let mut tester = network.tester();
    let mtu = network.namespaces[1].run("cat /sys/class/net/link0/mtu");
    network.namespaces[1].run("ip link set link0 mtu 1000");
    exchange(&mut tester, 4, 10_000);
    let link = wait_for("the link to fail its test", || {
        Some(network.switch(2).show("links").swap_remove(1))
            .filter(|link| link["trouble"].is_string())
    });
    assert_eq!(link["state"], "testing");
    network.namespaces[1].run(&format!("ip link set link0 mtu {mtu}"));
    network.wait_for_links();
    network.finish_without_loss(tester);
}

#[test]
fn routes_avoid_a_link_that_is_far_slower_than_the_others() {
    let Some(network) = network(TREE, STEADY, Edge::Memif) else { return };
    let mut network = network.started(1);
    let mut tester = network.tester();
    network.namespaces[0].run("tc qdisc add dev link0 root tbf rate 10mbit burst 16k limit 1m");
    let load = Load::default().send(0, [Station(2)], 1500);
    run_until(&mut tester, &load, |_| network.metrics(0).sum("link_slow", &["link0"]) == 1);
    network.switch(0).process.wait_for_output("link0: far slower");
    let sent =
        || ["link0", "link1"].map(|link| network.metrics(0).sum("link_tx_packets_total", &[link]));
    let before = sent();
    run_until(&mut tester, &load, |tally| tally.delivered() > 50_000);
    let after = sent();
    assert!(after[1] - before[1] > 5 * (after[0] - before[0]), "{before:?} and {after:?}");
    network.finish_without_loss(tester);
}

#[test]
fn broadcasts_that_a_frozen_leaf_misses_are_counted() {
    let Some(network) = network(TREE, "dead_after = '1500ms'", Edge::Memif) else { return };
    let mut network = network.started(1);
    let (mut tester, load) =
        (network.tester(), Load::default().send(0, [Broadcast], 200).at(2000.0));
    network.switch(1).process.signal(libc::SIGSTOP);
    let mut tally = run_until(&mut tester, &load, |_| {
        network.metrics(0).sum("dropped_frames_total", &["unreachable"]) > 1000
    });
    network.switch(1).process.signal(libc::SIGCONT);
    network.wait_for_links();
    wait_for("the rest to arrive", || (network.sum("queued_frames", &[]) == 0).then_some(()));
    tally += tester.drain(PATIENCE / 100);
    let (missing, counted) = (
        2 * tally.frames[0][1] - tally.frames[0][2] - tally.frames[0][3],
        network.sum("dropped_frames_total", &[]),
    );
    // A copy that was on its way may have arrived, though its source never heard so.
    assert!(
        (missing..missing + 200).contains(&counted),
        "{missing} are missing, and {counted} counted"
    );
    drop(tester);
    network.finish();
}

#[test]
fn a_silent_host_that_moves_to_another_leaf_is_found() {
    let Some(network) = network(TREE, STEADY, Edge::Hosts) else { return };
    let network = network.started(1);
    move_silently(&network.hosts[0], &network.hosts[2], &network.hosts[1]);
    network.finish();
}

#[test]
fn a_link_shows_payload_only_without_a_key_and_another_key_is_named() {
    const SECRET: &[u8] = b"secret!!secret!!";
    let [(_key, key), (_other, other)] = [(); 2].map(|()| new_key(OSMOSIS));
    for keys in ["", &key] {
        let Some(network) = network("torus:2", &format!("{STEADY}\n{keys}"), Edge::Hosts)
            .filter(|_| has(&["tshark"]))
        else {
            return;
        };
        network.namespaces[0].run("ip link set link0 up");
        let mut capture = Capture::start(&network.namespaces[0], "link0");
        let mut network = network.started(1);
        wait_for("the capture to have the pings", || {
            ping(&network.hosts[0], "-s 1000 -p 7365637265742121 10.0.0.2");
            (capture.read("frame.len > 1000", "frame.number").len() > 12).then_some(())
        });
        capture.stop();
        let is_shown = std::fs::read(&capture.file)
            .unwrap()
            .windows(SECRET.len())
            .any(|bytes| bytes == SECRET);
        let forms = capture.read("frame", "osmosis.link.form osmosis.checksum_ok _ws.expert");
        assert_eq!(
            (is_shown, forms.concat()),
            if keys.is_empty() { (true, "0 1 ".into()) } else { (false, "1  2  ".into()) }
        );
        if !keys.is_empty() {
            network.kill(1);
            network.files[1] = network.files[1].replace(&key, &other);
            network.start(1, 1);
            network.switch(1).process.wait_for_output("another key");
            assert!(network.metrics(1).sum("link_unauthentic_frames_total", &[]) > 0);
        }
        network.finish();
    }
}
