//! Nodes that die or disagree, and frames that only look like a fabric's.

use dataplane::carrier::segment::wire::NodeKey;
use testbed::{Capture, Edge, Fabric, Switch, has, wait_for};

use crate::OSMOSIS;
use crate::fabric::patient_fabric;
use crate::interfaces::{next_frame, ping, socket, transfer};

#[test]
fn the_rest_go_on_when_any_node_is_killed_and_it_rejoins() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let mut fabric = Fabric::build(OSMOSIS, "", Edge::Hosts, &[0, 1, 2, 2]).started(1);
    let address = |port: usize| format!("10.0.0.{}", port + 1);
    for victim in 0..3 {
        let [next, other] = [1, 2].map(|step| (victim + step) % 3);
        ping(&fabric.hosts[next], &address(victim));
        let unreachable =
            |fabric: &Fabric| fabric.metrics(next).sum("dropped_frames_total", &["unreachable"]);
        let before = unreachable(&fabric);
        fabric.kill(victim);
        // Too long to go without a grant.
        transfer(&fabric.hosts[next], &fabric.hosts[other], &address(other), 2);
        if victim != 2 {
            ping(&fabric.hosts[2], &address(3));
        }
        fabric.wait_for_sessions();
        let arbiter = if victim == 0 { "b" } else { "a" };
        wait_for("the arbiter", || (fabric.sum("fabric_arbiter", &[arbiter]) == 2).then_some(()));
        _ = fabric.hosts[next].command("ping").args(["-c1", "-W0.1", &address(victim)]).output();
        wait_for("the loss to be counted", || (unreachable(&fabric) > before).then_some(()));

        fabric.start(victim, 1);
        fabric.wait_for_sessions();
        transfer(&fabric.hosts[victim], &fabric.hosts[other], &address(other), 2);
    }
    fabric.switch(0).process.wait_for_output("node c: lost, because");
    fabric.finish();
}

#[test]
fn a_node_whose_file_differs_still_forwards_and_both_sides_say_how() {
    let Some(mut fabric) = patient_fabric("link_rate = '1Gb/s'", Edge::Hosts, &[0, 1, 2]) else {
        return;
    };
    fabric.start(0, 1);
    fabric.start(1, 1);
    fabric.file = fabric.file.replace("1Gb/s", "2Gb/s");
    fabric.start(2, 1);
    let says = |name, theirs, ours| {
        format!(
            "node {name}: its file differs: it has `link_rate = {theirs}Gb/s`, and this node `link_rate = {ours}Gb/s`"
        )
    };
    fabric.switch(0).process.wait_for_output(&says("c", 2, 1));
    fabric.switch(2).process.wait_for_output(&says("a", 1, 2));
    ping(&fabric.hosts[0], "-s 8000 10.0.0.3");
    let differing = fabric.switch(0).show("fabric").swap_remove(2);
    assert!(
        differing["state"] == "up"
            && differing["differences"].as_str().unwrap().contains("link_rate")
    );
    assert_eq!(fabric.sum("fabric_file_differs", &[]), 4);
    fabric.finish();
}

#[test]
fn a_node_on_other_vlans_is_refused_and_both_sides_say_so() {
    let Some(mut fabric) = patient_fabric("data_vlan = 7", Edge::Hosts, &[0, 1]) else { return };
    fabric.start(0, 1);
    fabric.file = fabric.file.replace("data_vlan = 7", "data_vlan = 8");
    fabric.start(1, 1);
    for (node, other) in [(0, "b"), (1, "a")] {
        fabric.switch(node).process.wait_for_output(&format!(
            "node {other}: refused, because it has another `control_vlan`"
        ));
    }
    assert!(
        fabric.sum("fabric_node_up", &[]) == 0
            && fabric.sum("fabric_rejected_frames_total", &["disagrees"]) > 0
    );
    fabric.finish();
}

#[test]
fn a_node_of_wire_version_1_is_refused_by_name_and_is_answered_in_its_own_version() {
    // The first frame of the sample is node b's announcement.
    let announcement = include_bytes!("../samples/fabric-wire-1.pcap");
    let (len, announcement) = (
        usize::from(u16::from_le_bytes([announcement[32], announcement[33]])),
        &announcement[40..],
    );
    let Some(mut fabric) = patient_fabric("", Edge::Hosts, &[0]).filter(|_| has(&["tshark"]))
    else {
        return;
    };
    let capture = Capture::start(&fabric.network, "to_a");
    fabric.start(0, 1);
    let to_a = socket(&fabric.network, "to_a");
    let answer = wait_for("an answer", || {
        to_a.send(&announcement[..len]).unwrap();
        capture
            .read(
                "osmosis.version == 1 && osmosis.from == 0 && osmosis.checksum_ok == 1",
                "osmosis.terms_text",
            )
            .pop()
    });
    assert_eq!(answer, r"a\nwire version = 2");
    fabric.switch(0).process.wait_for_output("node b: refused, because it speaks wire version 1");
    fabric.finish();
}

#[test]
fn a_network_that_drops_long_frames_is_named_as_the_cause() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let mut fabric = Fabric::build(OSMOSIS, "", Edge::Hosts, &[0, 1, 2]);
    fabric.network.run("ip link set to_b mtu 1000");
    fabric.start(0, 1);
    fabric.switch(0).process.wait_for_output("node b: not met yet");
    fabric.start(1, 1);
    fabric.switch(0).process.wait_for_output("cells do not get through");
    fabric.network.run("ip link set to_b mtu 1500");
    ping(&fabric.hosts[0], "-s 8000 10.0.0.2");
    fabric.finish();
}

#[test]
fn two_hosts_that_run_as_one_node_say_so() {
    let Some(mut fabric) = patient_fabric("", Edge::Memif, &[0]) else { return };
    fabric.start(1, 1);
    let twin = Switch::start(fabric.nodes[2].command(OSMOSIS), &fabric.file, &["--node", "b"]);
    fabric.switch(1).process.wait_for_output("another host runs as this node");
    twin.stop();
    fabric.finish();
}

#[test]
fn a_fabric_frame_is_counted_if_damaged_and_from_an_edge_port_is_only_a_frame() {
    const VERSION: usize = 18;
    const KIND: usize = 19;
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 2]) else { return };
    let fabric = fabric.started(1);
    let (from_b, to_a) = (socket(&fabric.network, "to_b"), socket(&fabric.network, "to_a"));
    let hello = next_frame(&from_b, |frame| {
        frame[KIND] == 1 && frame[30..34] == NodeKey::of("a").0.to_be_bytes()
    });
    let changed = |at: usize| {
        let mut frame = hello.clone();
        frame[at] ^= 1;
        frame
    };
    let rejected = |reason| fabric.metrics(0).sum("fabric_rejected_frames_total", &[reason]);
    for (frame, reason) in [
        (hello[..30].to_vec(), "truncated"),
        (changed(40), "corrupt"),
        (changed(VERSION), "version"),
        (changed(15), "foreign"),
        (hello.clone(), "stale"),
    ] {
        let before = rejected(reason);
        to_a.send(&frame).unwrap();
        wait_for(reason, || (rejected(reason) > before).then_some(()));
    }

    let (stale, far_host) = (rejected("stale"), socket(&fabric.hosts[2], "eth0"));
    socket(&fabric.hosts[0], "eth0").send(&hello).unwrap();
    next_frame(&far_host, |frame| frame == hello);
    assert_eq!((rejected("stale"), fabric.sum("fabric_sessions_ended_total", &[])), (stale, 0));
    fabric.finish();
}
