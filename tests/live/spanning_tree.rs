//! Rings with other makers' bridges, a fabric as one bridge, and BPDUs where there should be none.

use dataplane::frame::ethernet::Address;
use dataplane::protocols::rstp::{Bpdu, Kind};
use testbed::{Cable, DualHomed, Edge, Namespace, Neighbour, Switch, frame, run, wait_for};

use crate::fabric::patient_fabric;
use crate::interfaces::ping;
use crate::{OSMOSIS, raw_rig};

const TREE: &str = "[bridge]\nspanning_tree = 'rstp'\nmax_age = '6s'\nforward_delay = '4s'\n";

fn wait_for_port(switch: &Switch, port: &str, role: &str, state: &str) {
    switch.wait_for_row("spanning-tree", &[("port", port), ("role", role), ("state", state)]);
}

/// In a loop, each request would be answered many times.
fn assert_no_storm(host: &Namespace, far: &str) {
    host.run("ip neighbour flush dev eth0");
    ping(host, far);
    assert!(!host.run(&format!("ping -c 5 -i 0.02 -w 20 {far}")).contains("DUP"));
}

fn ring_blocks_one_port_and_heals(neighbour: Neighbour, protocol: &str) -> Option<DualHomed> {
    let rig = neighbour
        .is_possible()
        .then(|| DualHomed::start(OSMOSIS, neighbour, TREE, "path_cost = 200000"))?;
    wait_for_port(&rig.switch, "left", "root", "forwarding");
    wait_for_port(&rig.switch, "right", "alternate", "discarding");
    rig.switch.wait_for_row("spanning-tree", &[("port", "left"), ("protocol", protocol)]);
    assert_no_storm(&rig.near_host, "10.0.0.100");
    assert_eq!(rig.middle.enter(|| rig.switch.metrics()).sum("address_moves_total", &[]), 0);
    rig.change(0, Cable::Whole, Cable::Cut);
    wait_for_port(&rig.switch, "right", "root", "forwarding");
    rig.wait_for_answers();
    Some(rig)
}

#[test]
fn a_ring_with_open_vswitch_blocks_one_port_whoever_is_the_root() {
    let Some(mut rig) = ring_blocks_one_port_and_heals(Neighbour::OvsRing, "rstp") else { return };
    rig.change(0, Cable::Cut, Cable::Whole);
    let file = std::fs::read_to_string(rig.switch.file()).unwrap();
    std::fs::write(rig.switch.file(), file.replace("[bridge]", "[bridge]\npriority = 0")).unwrap();
    run(&mut rig.switch.tool("reload"));
    ["left", "right"]
        .into_iter()
        .for_each(|port| wait_for_port(&rig.switch, port, "designated", "forwarding"));
    wait_for("Open vSwitch to block one port", || {
        (rig.far_view().matches("Alternate").count() == 1).then_some(())
    });
    assert_no_storm(&rig.near_host, "10.0.0.100");
    rig.switch.stop();
}

#[test]
fn a_ring_with_linux_bridges_falls_back_to_classic_stp() {
    let Some(mut rig) = ring_blocks_one_port_and_heals(Neighbour::LinuxRing, "stp") else { return };
    assert!(!rig.far_view().contains("blocking"));
    rig.switch.stop();
}

#[test]
fn a_fabric_is_one_bridge_to_a_switch_that_is_cabled_to_two_of_its_nodes() {
    let Some(mut fabric) = patient_fabric(TREE, Edge::Hosts, &[2]) else { return };
    let outside = Namespace::create();
    let host = outside.add_host("host", "10.0.0.9/24");
    fabric.file += "edge = true\n";
    for (node, name) in ["a", "b"].into_iter().enumerate() {
        fabric.nodes[node].cable("out", &outside, &format!("to_{name}"));
        fabric.file += &format!("[[port]]\nnode = '{name}'\nname = 'out'\ndevice = 'out'\n");
    }
    let ports = "[[port]]\ndevice = 'to_a'\n[[port]]\ndevice = 'to_b'\n[[port]]\ndevice = 'host'\nedge = true";
    let mut fabric = fabric.started(1);
    let root =
        Switch::start(outside.command(OSMOSIS), &format!("{TREE}priority = 0\n{ports}"), &[]);
    wait_for_port(fabric.switch(0), "out", "root", "forwarding");
    wait_for_port(fabric.switch(1), "out", "alternate", "discarding");
    assert_no_storm(&host, "10.0.0.1");
    outside.run("ip link set to_a down");
    wait_for_port(fabric.switch(1), "out", "root", "forwarding");
    assert_no_storm(&fabric.hosts[0], "10.0.0.9");
    root.stop();
    fabric.finish();
}

#[test]
fn a_guard_shuts_its_port_and_a_flood_of_bpdus_disturbs_no_other() {
    let mut rig = raw_rig(TREE, &["bpdu_guard = true", "edge = true", "edge = true"]);
    let bpdu = Bpdu {
        kind: Kind::Notification,
        flags: 0,
        vector: Default::default(),
        times: Default::default(),
    }
    .emit(Address::local(1 << 8));
    let crosses = |rig: &mut testbed::RawRig, from: usize| {
        let data = frame(from, None, &[0x88, 0xb5], 60);
        rig.ports[from].send(data.clone());
        while rig.ports[2].receive() != data {}
    };
    ["p0", "p1", "p2"]
        .into_iter()
        .for_each(|port| wait_for_port(&rig.switch, port, "designated", "forwarding"));
    crosses(&mut rig, 0);
    wait_for("the flood to be over the limit", || {
        rig.ports[0].offer(&vec![bpdu.clone(); 256]);
        crosses(&mut rig, 1);
        (rig.switch.metrics().sum("protocol_ignored_frames_total", &["excess"]) > 1000)
            .then_some(())
    });
    rig.switch.wait_for_row("spanning-tree", &[("port", "p0"), ("state", "guarded")]);
    rig.switch.process.wait_for_output("shut by `bpdu_guard`");
    rig.switch.take_over(std::process::Command::new(OSMOSIS));
    rig.switch.wait_for_row("spanning-tree", &[("port", "p0"), ("state", "guarded")]);
    rig.ports[0].send(frame(0, None, &[0x88, 0xb5], 60));
    rig.switch.wait_for_row("drops", &[("port", "p0"), ("reason", "discarding")]);

    ["port down p0", "port up p0"]
        .into_iter()
        .for_each(|words| _ = run(&mut rig.switch.tool(words)));
    wait_for_port(&rig.switch, "p0", "designated", "forwarding");
    crosses(&mut rig, 0);
    assert_eq!(rig.finish().drops(), [("p0", "discarding", 1)]);
}
