//! Bonds, against Open vSwitch, against Linux, and against a partner that the test plays.

use dataplane::frame::ethernet::Address;
use dataplane::protocols::{End, Lacpdu};
use testbed::{
    CABLES, Cable, DualHomed, Edge, Neighbour, RawPort, RawRig, assert_refused, frame, run,
    wait_for,
};

use crate::fabric::patient_fabric;
use crate::interfaces::{ping, transfer};
use crate::{OSMOSIS, raw_rig};

const LOCAL: [u8; 2] = [0x88, 0xb5];

fn either_member_can_fail(neighbour: Neighbour, faults: [Cable; 2]) {
    if !neighbour.is_possible() {
        return;
    }
    let mut rig = DualHomed::start(
        OSMOSIS,
        neighbour,
        "[[bond]]\nname = 'uplink'\nports = ['left', 'right']",
        "",
    );
    for (cable, fault) in faults.into_iter().enumerate() {
        CABLES.iter().for_each(|port| {
            rig.switch.wait_for_row("bonds", &[("port", port), ("state", "active")])
        });
        rig.wait_for_answers();
        rig.change(cable, Cable::Whole, fault);
        rig.switch.wait_for_row(
            "bonds",
            &[
                ("port", CABLES[cable]),
                ("state", if fault == Cable::Cut { "down" } else { "silent" }),
            ],
        );
        rig.wait_for_answers();
        rig.change(cable, fault, Cable::Whole);
    }
    let partner = rig.switch.show("bonds")[0]["partner"].as_str().unwrap().to_owned();
    assert!(rig.far_view().contains(&partner), "it names its partner as that does");
    rig.switch.wait_for_row("addresses", &[("port", "uplink")]);
    assert_refused(&mut rig.switch.tool("port remove left"), 2, "part of bond uplink");
    rig.switch.stop();
}

#[test]
fn lacp_with_open_vswitch_survives_a_cut_and_a_silence() {
    either_member_can_fail(Neighbour::OvsBond, [Cable::Cut, Cable::Silent]);
}

#[test]
fn lacp_with_linux_survives_a_silence_and_a_cut() {
    either_member_can_fail(Neighbour::LinuxBond, [Cable::Silent, Cable::Cut]);
}

/// Ports 2 and 3 are a bond, whose partner has agreed once. Stations 0 and 1 are on their ports, and 9 is behind the bond.
fn agreed_bond() -> RawRig {
    let mut rig =
        raw_rig("[[bond]]\nname = 'b'\nports = ['p2', 'p3']\nlacp_rate = 'slow'", &[""; 4]);
    for port in [2, 3] {
        let theirs = Lacpdu::parse(&rig.ports[port].receive()).unwrap().actor;
        let actor = End {
            system: Address::local(7 << 8),
            key: 1,
            port: port as u16,
            state: 0x3d,
            ..End::default()
        };
        rig.ports[port].send(Lacpdu { actor, partner: theirs }.emit(actor.system));
        rig.switch.wait_for_row("bonds", &[("port", &format!("p{port}")), ("state", "active")]);
    }
    rig.ports[3].send(frame(9, None, &LOCAL, 60));
    assert_eq!(
        [0, 1].map(|port| rig.ports[port].receive()),
        [0, 1].map(|_| frame(9, None, &LOCAL, 60))
    );
    rig
}

/// A frame for station 9 from station `flow`.
fn numbered(flow: usize, number: u32) -> Vec<u8> {
    frame(flow, Some(9), &[&LOCAL[..], &[flow as u8], &number.to_be_bytes()].concat(), 60)
}

/// The flows and the numbers of the frames that have come.
fn arrivals(port: &mut RawPort) -> Vec<(usize, u32)> {
    let data = port.take(32).into_iter().filter(|frame| frame[12..14] == LOCAL);
    data.map(|frame| (frame[14].into(), u32::from_be_bytes(*frame[15..].first_chunk().unwrap())))
        .collect()
}

#[test]
fn a_slow_member_holds_only_its_own_flows_and_its_queue_moves_in_order_when_it_fails() {
    let mut rig = agreed_bond();
    let mut flows = [None; 2];
    for flow in 10..42 {
        rig.ports[0].send(numbered(flow, 0));
        let member = wait_for("a frame", || {
            (0..2).find(|member| !arrivals(&mut rig.ports[2 + member]).is_empty())
        });
        flows[member] = Some(flow);
    }
    let [slow, quick] = flows.map(|flow| flow.expect("flows are spread"));

    // Nobody reads the first member, so its ring and its queues fill.
    let mut sent = 0;
    wait_for("the sender to be held", || {
        sent += rig.ports[0]
            .offer(&Vec::from_iter((sent..sent + 256).map(|number| numbered(slow, number))))
            as u32;
        (rig.switch.metrics().sum("port_paused", &["p0"]) == 1).then_some(())
    });
    rig.ports[1].send(numbered(quick, 1));
    assert_eq!(wait_for("the other flow", || arrivals(&mut rig.ports[3]).pop()), (quick, 1));

    run(&mut rig.switch.tool("port down p2"));
    let mut numbers = Vec::new();
    for port in [2, 3] {
        let take = |_| arrivals(&mut rig.ports[port]);
        numbers.extend((0..64).flat_map(take));
    }
    while numbers.len() < sent as usize {
        numbers.extend(wait_for("the rest", || {
            Some(arrivals(&mut rig.ports[3])).filter(|more| !more.is_empty())
        }));
    }
    assert!(numbers.into_iter().eq((0..sent).map(|number| (slow, number))));
    assert_eq!(rig.finish().drops(), []);
}

#[test]
fn a_backup_is_deaf_until_it_takes_over_and_then_teaches_its_switch() {
    let mut rig = raw_rig(
        "[[bond]]\nname = 'b'\nports = ['p1', 'p2']\nmode = 'active-backup'\nvlan = 7",
        &["trunk = [7]", "", ""],
    );
    rig.switch.wait_for_row("bonds", &[("port", "p2"), ("state", "backup")]);
    let tagged = |from| frame(from, None, &[0x81, 0, 0, 7, 0x88, 0xb5], 64);
    rig.ports[2].send(frame(8, None, &LOCAL, 60));
    rig.switch.wait_for_row("drops", &[("port", "p2"), ("reason", "discarding")]);
    rig.ports[0].send(tagged(0));
    assert_eq!(rig.ports[1].receive(), frame(0, None, &LOCAL, 60));

    run(&mut rig.switch.tool("port down p1"));
    assert_eq!(rig.ports[2].receive()[..14], frame(0, None, &[0x80, 0x35], 14), "a RARP request");
    rig.ports[2].send(frame(9, None, &LOCAL, 60));
    assert_eq!(rig.ports[0].receive(), tagged(9));
    rig.ports[0].send(tagged(0));
    assert_eq!(rig.ports[2].receive(), frame(0, None, &LOCAL, 60));
    assert_eq!(rig.finish().drops(), [("p2", "discarding", 1)]);
}

#[test]
fn a_bond_on_one_node_serves_the_whole_fabric() {
    let Some(mut fabric) = patient_fabric("", Edge::Hosts, &[0]) else { return };
    let (outside, mut members) = (testbed::Namespace::create(), String::new());
    for name in CABLES {
        fabric.nodes[1].cable(name, &outside, name);
        members += &format!("[[port]]\nname = '{name}'\ndevice = '{name}'\n");
    }
    let (host, bond) = (
        outside.add_host("host", "10.0.0.9/24"),
        "[[bond]]\nname = 'b'\nports = ['left', 'right']\n",
    );
    fabric.file += &format!("{bond}{members}").replace("]]\n", "]]\nnode = 'b'\n");
    let partner = testbed::Switch::start(
        outside.command(OSMOSIS),
        &format!("{bond}{members}[[port]]\ndevice = 'host'"),
        &[],
    );
    let mut fabric = fabric.started(2);
    for cable in CABLES {
        CABLES.iter().for_each(|port| {
            fabric.switch(1).wait_for_row("bonds", &[("port", port), ("state", "active")])
        });
        ping(&host, "10.0.0.1");
        (0..4).for_each(|_| transfer(&fabric.hosts[0], &host, "10.0.0.9", 2));
        outside.run(&format!("ip link set {cable} down"));
        transfer(&host, &fabric.hosts[0], "10.0.0.1", 2);
        outside.run(&format!("ip link set {cable} up"));
    }
    partner.stop();
    fabric.finish();
}
