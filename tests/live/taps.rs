//! Taps that the switch makes, in the namespaces of the hosts that use them.

use osmosis::traffic::fairness;
use testbed::{Exclusive, Guest, Machine, Namespace, Nic, TapRig, assert_refused, has, wait_for};

use crate::interfaces::{ping, transfer};
use crate::large_sends::mean_lengths;
use crate::{OSMOSIS, PATIENT, threads};

fn rig(taps: usize) -> Option<(TapRig, Exclusive)> {
    has(&["root", "ip", "ping", "tc", "/dev/net/tun"]).then(|| {
        let turn = Exclusive::acquire();
        (TapRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(1, true)), taps), turn)
    })
}

/// On a kernel whose taps have no backpressure, the switch must say so, and count what it loses.
#[test]
fn udp_senders_into_a_slow_port_lose_nothing_if_their_ports_say_so() {
    let Some((rig, _turn)) = rig(3) else { return };
    let holds_by = rig.switch.show("ports")[1]["holds_by"].clone();
    let (shares, lost) = rig.udp_incast(100, 10_000);
    if holds_by == "backpressure" {
        assert!(lost == 0 && fairness(&shares) > 0.9, "{lost} lost, {shares:?}");
        assert_eq!(rig.switch.stop().drops(), []);
    } else {
        assert_eq!(holds_by, "nothing");
        assert!(
            lost > 0
                && rig.switch.stop().drops().iter().any(|(_, reason, _)| *reason == "queue_full")
        );
    }
}

#[test]
fn a_queueing_discipline_that_somebody_chose_is_kept_and_its_drops_are_counted() {
    let Some((rig, _turn)) = rig(1) else { return };
    rig.hosts[1].run("tc qdisc replace dev eth0 root handle 1: tbf rate 10mbit burst 4k limit 8k");
    assert!(rig.udp_incast(100, 200).1 > 0);
    wait_for("the port to own up", || {
        let port = rig.switch.show("ports").swap_remove(1);
        (port["holds_by"] == "nothing" && port["missed"] != 0).then_some(())
    });
    assert!(rig.hosts[1].run("tc qdisc show dev eth0").contains("tbf"));
    rig.switch.stop();
}

#[test]
fn tcp_crosses_whole_and_a_tap_is_made_again_when_its_namespace_has_gone() {
    let Some((mut rig, _turn)) = rig(2) else { return };
    transfer(&rig.hosts[1], &rig.hosts[2], "10.0.0.3", 32);
    transfer(&rig.hosts[0], &rig.hosts[1], "10.0.0.2", 32);
    assert!(mean_lengths(&rig.middle, &rig.switch, "p1").iter().all(|&mean| mean > 3000));

    rig.hosts[2].run("ip link set eth0 mtu 2000");
    rig.switch.process.wait_for_output("port p2: its MTU is now 2000");
    rig.hosts[2].run("ip link set eth0 down");
    wait_for("the link to go", || {
        (rig.switch.show("ports")[2]["state"] == "no link").then_some(())
    });
    rig.hosts.pop();
    wait_for("a new tap", || rig.middle.run("ip link").contains("tap2").then_some(()));
    let _again = rig.middle.give_to_host("tap2", "10.0.0.4/24");
    ping(&rig.hosts[1], "10.0.0.4");
    rig.switch.stop();
    assert!(!rig.hosts[1].run("ip link").contains("eth0"));
}

#[test]
fn a_tap_that_is_there_is_attached_to_and_another_kind_of_interface_is_refused() {
    let Some((rig, _turn)) = rig(0) else { return };
    rig.middle.run("ip tuntap add kept mode tap");
    rig.middle.run("ip link add other type veth");
    testbed::run(&mut rig.switch.tool("port add tap:kept"));
    assert_refused(&mut rig.switch.tool("port add tap:other"), 2, "is no tap with one queue");
    assert_refused(&mut rig.switch.tool("port add kept"), 2, "are one device");
    let host = rig.middle.give_to_host("kept", "10.0.0.2/24");
    ping(&host, "10.0.0.1");
    rig.switch.stop();
    assert!(host.run("ip link").contains("eth0"));
}

#[test]
fn a_kernel_without_backpressure_is_not_said_to_hold_its_senders() {
    if !Guest::is_possible() {
        return;
    }
    let (_turn, namespace) = (Exclusive::acquire(), Namespace::create());
    let mut guest = Guest::boot(
        &namespace,
        Machine { nics: [Nic::E1000e; 2], has_iommu: false },
        OSMOSIS.as_ref(),
    );
    let said = guest.run(
        "osmosis run --socket /tmp/s --metrics off tap:a tap:b >/tmp/log 2>&1 &
        until osmosis show ports --json --socket /tmp/s 2>/dev/null; do kill -0 $! || break; sleep 1; done; uname -r; cat /tmp/log",
    );
    let release: Vec<u32> = said
        .lines()
        .nth(2)
        .unwrap()
        .split('.')
        .take(2)
        .map(|number| number.parse().expect(&said))
        .collect();
    let expected = if release < vec![7, 3] { "nothing" } else { "backpressure" };
    assert_eq!(said.matches(&format!(r#""holds_by":"{expected}""#)).count(), 2, "{said}");
}
