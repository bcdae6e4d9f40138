//! Linux hosts that join and leave groups.

use std::net::{IpAddr, UdpSocket};

use testbed::{Edge, Namespace, PATIENCE, Switch, wait_for};

use crate::fabric::patient_fabric;
use crate::interfaces::Network;

const SNOOPING: &str = "[bridge]\nmulticast_snooping = true\n";

fn join(host: &Namespace, group: IpAddr) -> UdpSocket {
    let socket = host.enter(|| {
        UdpSocket::bind(if group.is_ipv4() { "0.0.0.0:5000" } else { "[::]:5000" }).unwrap()
    });
    match group {
        IpAddr::V4(group) => socket.join_multicast_v4(&group, &0.into()).unwrap(),
        IpAddr::V6(group) => socket.join_multicast_v6(&group, 0).unwrap(),
    }
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Sends long datagrams, which are told from the hosts' own reports by the bytes that a port has sent.
fn stream(host: &Namespace, group: IpAddr, members: &[&UdpSocket]) {
    let socket = host
        .enter(|| UdpSocket::bind(if group.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap());
    for _ in 0..50 {
        socket.send_to(&[0; 1000], (group, 5000)).unwrap();
        members.iter().for_each(|member| assert_eq!(member.recv(&mut [0; 2000]).unwrap(), 1000));
    }
}

fn streams_sent(switch: &Switch, port: &str) -> u64 {
    switch.show("ports").iter().find(|row| row["port"] == port).unwrap()["tx_bytes"]
        .as_u64()
        .unwrap()
        / 50_000
}

fn wait_for_leave(switch: &Switch, port: &str) {
    wait_for("the host to leave", || {
        switch.show("groups").iter().all(|row| row["port"] != port).then_some(())
    });
}

fn prepare(host: &Namespace, nth: usize) {
    host.run("sysctl net.ipv6.conf.eth0.accept_dad=0 net.ipv6.conf.eth0.disable_ipv6=0");
    host.run(&format!("ip address add fd00::{}/64 dev eth0", nth + 1));
    host.run("ip route add 224.0.0.0/4 dev eth0");
}

#[test]
fn only_members_get_a_stream_in_every_version_and_link_local_groups_reach_all() {
    let Some(Network { switch, hosts, middle: _middle, .. }) =
        &Network::start(SNOOPING, &["veth1", "veth2", "veth3"])
    else {
        return;
    };
    hosts.iter().enumerate().for_each(|(nth, host)| prepare(host, nth));
    crate::interfaces::ping(&hosts[0], "fd00::3");
    let versions = [
        ("239.1.2.3", "ipv4.conf.eth0.force_igmp_version=3"),
        ("239.1.2.4", "ipv4.conf.eth0.force_igmp_version=2"),
        ("ff3e::5", "ipv6.conf.eth0.force_mld_version=2"),
        ("ff3e::6", "ipv6.conf.eth0.force_mld_version=1"),
    ];
    for (name, setting) in versions {
        let (group, before) =
            (name.parse().unwrap(), ["p1", "p2"].map(|port| streams_sent(switch, port)));
        hosts[1..].iter().for_each(|host| _ = host.run(&format!("sysctl net.{setting}")));
        let [first, second] = [1, 2].map(|nth| join(&hosts[nth], group));
        ["p1", "p2"]
            .into_iter()
            .for_each(|port| switch.wait_for_row("groups", &[("group", name), ("port", port)]));
        stream(&hosts[0], group, &[&first, &second]);
        drop(second);
        wait_for_leave(switch, "p2");
        stream(&hosts[0], group, &[&first]);
        assert_eq!(
            ["p1", "p2"].map(|port| streams_sent(switch, port)),
            [before[0] + 2, before[1] + 1],
            "{setting}"
        );
    }
    let (mdns, before) = ("224.0.0.251".parse().unwrap(), streams_sent(switch, "p2"));
    stream(&hosts[0], mdns, &[&join(&hosts[1], mdns)]);
    wait_for("a host that has not joined to get it", || {
        (streams_sent(switch, "p2") > before).then_some(())
    });
}

#[test]
fn an_old_report_reaches_a_second_switch_that_snoops_when_there_is_no_router() {
    let Some(Network { switch, hosts, middle, .. }) = &Network::start(SNOOPING, &["veth1"]) else {
        return;
    };
    let (far, group) = (Namespace::create(), "239.1.2.3".parse().unwrap());
    let host = far.add_host("host", "10.0.0.9/24");
    middle.cable("trunk", &far, "trunk");
    testbed::run(&mut switch.tool("port add trunk name=trunk"));
    let second = Switch::start(far.command(crate::OSMOSIS), SNOOPING, &["host", "trunk"]);
    second.wait_for_row("groups", &[("group", "224.0.0.22"), ("port", "p1")]);
    [&hosts[0], &host].into_iter().enumerate().for_each(|(nth, host)| prepare(host, nth));
    host.run("sysctl net.ipv4.conf.eth0.force_igmp_version=2");
    let member = join(&host, group);
    switch.wait_for_row("groups", &[("group", "239.1.2.3"), ("port", "trunk")]);
    second.wait_for_row("groups", &[("group", "239.1.2.3"), ("port", "p0")]);
    stream(&hosts[0], group, &[&member]);
    second.stop();
}

#[test]
fn a_stream_crosses_a_fabric_only_to_the_nodes_that_want_it_or_have_a_router() {
    let Some(fabric) = patient_fabric(SNOOPING, Edge::Hosts, &[0, 1, 2]) else { return };
    let (mut fabric, group) = (fabric.started(1), "239.1.2.3".parse().unwrap());
    fabric.hosts.iter().enumerate().for_each(|(nth, host)| prepare(host, nth));
    let member = join(&fabric.hosts[1], group);
    fabric.switch(0).wait_for_row("groups", &[("group", "239.1.2.3"), ("node", "b")]);
    stream(&fabric.hosts[0], group, &[&member]);
    assert!(fabric.metrics(2).sum("rx_bytes_total", &["uplink"]) < 50_000);

    // A Linux bridge that is a querier stands for a router.
    fabric.hosts[2].run("ip link add br0 type bridge mcast_query_use_ifaddr 1 mcast_startup_query_interval 100 mcast_query_interval 100 mcast_querier 1");
    ["ip link set eth0 master br0", "ip address add 10.0.0.254/24 dev br0", "ip link set br0 up"]
        .into_iter()
        .for_each(|line| _ = fabric.hosts[2].run(line));
    fabric.switch(0).wait_for_row("groups", &[("group", "all"), ("node", "c")]);
    stream(&fabric.hosts[0], group, &[&member]);
    wait_for("the router to get it", || (streams_sent(fabric.switch(2), "p2") == 1).then_some(()));
    fabric.finish();
}
