//! VLANs, static addresses, flaps and loops, in real buffers.

use serde_json::json;
use testbed::{Edge, frame, wait_for};

use crate::fabric::patient_fabric;
use crate::interfaces::{Network, next_frame, ping, socket, transfer};
use crate::raw_rig;

const TYPE: [u8; 2] = [0x88, 0xb5];
const IN_TEN: [u8; 6] = [0x81, 0, 0, 10, 0x88, 0xb5];

#[test]
fn tags_come_and_go_without_touching_the_other_copies() {
    let mut rig =
        raw_rig("", &["vlan = 10", "trunk = ['5-15']", "trunk = [20]\nnative = 10", "vlan = 20"]);
    for (from, to) in [(0, None), (1, None), (2, None), (0, Some(1)), (1, Some(0)), (1, Some(2))] {
        let at = |port| {
            if port == 1 { frame(from, to, &IN_TEN, 1518) } else { frame(from, to, &TYPE, 1514) }
        };
        rig.ports[from].send(at(from));
        for port in (0..3).filter(|&port| port != from && to.is_none_or(|to| to == port)) {
            assert!(rig.ports[port].receive() == at(port), "from {from} to {to:?} at {port}");
        }
    }
    rig.ports[3].send(frame(3, Some(0), &IN_TEN, 64));
    wait_for("the drop", || rig.switch.show("drops").pop());
    let totals = rig.finish();
    assert_eq!(
        (totals.drops(), &totals.0["ports"][3]["tx_frames"]),
        (vec![("p3", "vlan", 1)], &json!(0))
    );
}

#[test]
fn vlans_and_static_addresses_hold_across_a_fabric() {
    let Some(mut fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 1, 2]) else { return };
    for (port, keys) in [
        "vlan = 10",
        "vlan = 10",
        "vlan = 20",
        "trunk = [10]\nstatic_addresses = ['02:00:00:00:00:09 vlan 10']",
    ]
    .iter()
    .enumerate()
    {
        fabric.file =
            fabric.file.replace(&format!("'port{port}'"), &format!("'port{port}'\n{keys}"));
    }
    let fabric = fabric.started(1);
    let [near, trunk] = [0, 3].map(|host| socket(&fabric.hosts[host], "eth0"));
    near.send(&frame(0, Some(9), &TYPE, 9014)).unwrap();
    assert!(next_frame(&trunk, |_| true) == frame(0, Some(9), &IN_TEN, 9018));
    assert_eq!(fabric.sum("flood_copies_total", &[]), 0);
    transfer(&fabric.hosts[0], &fabric.hosts[1], "10.0.0.2", 2);
    assert_eq!(fabric.metrics(1).sum("tx_frames_total", &["p2"]), 0);
    fabric.finish();
}

#[test]
fn a_static_address_is_never_flooded_to_and_does_not_move() {
    let mut rig = raw_rig("", &["", "static_addresses = ['02:00:00:00:00:01']", ""]);
    rig.ports[2].send(frame(1, Some(7), &TYPE, 60));
    _ = [0, 1].map(|port| rig.ports[port].receive());
    rig.ports[0].send(frame(0, Some(1), &TYPE, 60));
    assert_eq!(rig.ports[1].receive(), frame(0, Some(1), &TYPE, 60));
    let row = rig
        .switch
        .show("addresses")
        .into_iter()
        .find(|row| row["address"] == "02:00:00:00:00:01")
        .unwrap();
    assert_eq!([&row["port"], &row["kind"]], ["p1", "static"]);
    testbed::run(&mut rig.switch.tool("port down p1"));
    rig.ports[0].send(frame(0, Some(1), &TYPE, 60));
    wait_for("the drop", || rig.switch.show("drops").pop());
    let totals = rig.finish();
    assert_eq!((totals.sum("tx_frames"), totals.drops()), (3, vec![("p0", "port_down", 1)]));
}

#[test]
fn an_address_that_flaps_is_followed_at_once_and_logged_seldom() {
    let (mut rig, start) = (raw_rig("", &[""; 3]), std::time::Instant::now());
    rig.ports[0].send(frame(0, None, &TYPE, 60));
    _ = [1, 2].map(|port| rig.ports[port].receive());
    for port in [1, 2].into_iter().cycle().take(300) {
        rig.ports[port].send(frame(9, Some(0), &TYPE, 60));
        rig.ports[0].receive();
        rig.ports[0].send(frame(0, Some(9), &TYPE, 60));
        // The rest are probes for a loop.
        while rig.ports[port].receive() != frame(0, Some(9), &TYPE, 60) {}
    }
    let words = "address 02:00:00:00:00:09 flaps between port p";
    rig.switch.process.wait_for_output(words);
    assert!(
        rig.switch.process.stderr().matches(words).count() as u64
            <= 1 + start.elapsed().as_secs() / 10
    );
    assert_eq!(
        ["address_moves_total", "port_blocked"].map(|name| rig.switch.metrics().sum(name, &[])),
        [299, 0]
    );
    assert_eq!(rig.finish().sum("flood_copies"), 1);
}

#[test]
fn two_ports_cabled_together_make_a_bounded_loop_that_is_reported() {
    let Some(mut network) = Network::start("", &["veth1", "veth2"]) else { return };
    network.middle.run("ip link add left type veth peer name right");
    for end in ["left", "right"] {
        testbed::run(&mut network.switch.tool(&format!("port add {end} name={end}")));
    }
    wait_for("the links", || {
        network.switch.show("ports").iter().all(|port| port["state"] == "up").then_some(())
    });
    let broadcaster = socket(&network.hosts[0], "eth0");
    broadcaster.send(&frame(1, None, &TYPE, 60)).unwrap();
    network.switch.process.wait_for_output("port right: blocked, because of a loop to port left");
    let ports = network.switch.show("ports");
    assert!(
        ports[3]["state"] == "loop" && ports[1]["tx_frames"].as_u64().unwrap() < 1000,
        "{ports:?}"
    );
    ping(&network.hosts[0], "10.0.0.2");
    transfer(&network.hosts[0], &network.hosts[1], "10.0.0.2", 4);

    testbed::run(&mut network.switch.tool("port remove left"));
    network.switch.process.wait_for_output("port right: no longer blocked");
    network.switch.stop();
}
