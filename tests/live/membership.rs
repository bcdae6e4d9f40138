//! Nodes, ports and hosts that come and go while a fabric runs.

use osmosis::traffic::Load;
use testbed::{Edge, Fabric, Namespace, run, run_until, wait_for};

use crate::fabric::patient_fabric;
use crate::interfaces::ping;

/// Node `c` joins with a port, node `b` gains a port, and both go again.
fn join_and_leave(fabric: &mut Fabric, small: &str, large: &str) {
    let hosts = [1, 2].map(|node| fabric.nodes[node].add_host("new", &format!("10.0.0.{node}/24")));
    fabric.file = format!("{large}[[port]]\nnode = 'c'\ndevice = 'new'\nvlan = 10\n");
    fabric.start(2, 1);
    fabric
        .switch(1)
        .process
        .wait_for_output("node c: refused, because it is not in this node's file");
    assert!(fabric.reload(1).contains("node c: added"));
    run(&mut fabric.switch(1).tool("port add new vlan=10"));
    // The arbiter's node has not heard of `c` yet, and long frames need its grants.
    ping(&hosts[0], "-s 20000 10.0.0.2");
    fabric.switch(0).process.wait_for_output("node b: its file differs: it has `node c`");
    fabric.reload(0);
    fabric.wait_for_sessions();
    ping(&hosts[1], "-s 20000 10.0.0.1");

    fabric.file = small.into();
    assert!(fabric.reload(0).contains("node c: removed"));
    fabric.kill(2);
    fabric.reload(1);
    fabric.switch(0).process.wait_for_output("node b: its file agrees again");
}

#[test]
fn a_node_and_a_port_join_and_leave_while_two_others_lose_nothing() {
    let Some(mut fabric) = patient_fabric("", Edge::Memif, &[0, 1]) else { return };
    let large = fabric.file.replace("mtu = 9000", "mtu = 9000\nvlan = 20");
    let small = large.replace("[[node]]\nname = 'c'\nuplink = 'eth0'\n", "");
    fabric.file.clone_from(&small);
    [0, 1].into_iter().for_each(|node| fabric.start(node, 1));
    fabric.wait_for_sessions();
    let (mut tester, load) = (fabric.tester(), Load::all_to_all(2, 1000).at(20_000.0));
    std::thread::scope(|scope| {
        let changes = scope.spawn(|| join_and_leave(&mut fabric, &small, &large));
        run_until(&mut tester, &load, |tally| changes.is_finished() && tally.delivered() > 1000);
    });
    assert_eq!(fabric.sum("fabric_sessions_ended_total", &[]), 0);
    run_until(&mut tester, &Load::all_to_all(2, 1000), |tally| tally.delivered() > 10_000);
    fabric.finish_without_loss(tester);
}

/// The host at 10.0.0.3 moves to the port of `to`, and only ever answers.
pub fn move_silently(caller: &Namespace, from: &Namespace, to: &Namespace) {
    ping(caller, "10.0.0.3");
    let [own, moving] = [caller, from].map(|host| host.run("cat /sys/class/net/eth0/address"));
    caller.run(&format!("ip neighbour replace 10.0.0.3 lladdr {moving} dev eth0"));
    from.run("ip link set eth0 down");
    to.run(&format!("ip link set eth0 address {moving}"));
    to.run("ip address add 10.0.0.3/24 dev eth0");
    to.run(&format!("ip neighbour replace 10.0.0.1 lladdr {own} dev eth0"));
    ping(caller, "10.0.0.3");
}

#[test]
fn a_silent_host_that_moves_to_another_node_is_found() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 2]) else { return };
    let fabric = fabric.started(1);
    move_silently(&fabric.hosts[0], &fabric.hosts[2], &fabric.hosts[1]);
    fabric.finish();
}

#[test]
fn a_sender_to_a_slow_remote_port_still_reaches_that_nodes_other_port() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1, 1]) else { return };
    let fabric = fabric.started(1);
    ["10.0.0.2", "10.0.0.3"].into_iter().for_each(|address| ping(&fabric.hosts[0], address));
    fabric.nodes[1].run("tc qdisc add dev port1 root tbf rate 100kbit burst 16k limit 1m");
    let socket = fabric.hosts[0].enter(|| std::net::UdpSocket::bind("0.0.0.0:0").unwrap());
    wait_for("every buffer on the way to fill", || {
        (0..500).for_each(|_| _ = socket.send_to(&[0; 1400], "10.0.0.2:9").unwrap());
        (fabric.metrics(0).sum("dropped_frames_total", &["queue_full"]) > 0).then_some(())
    });
    // Behind the slow port's frames, a ping would wait for many minutes.
    (0..20).for_each(|_| _ = fabric.hosts[0].run("ping -c 1 -W 20 -s 5000 10.0.0.3"));
    fabric.nodes[1].run("tc qdisc delete dev port1 root");
    wait_for("the backlog to go", || (fabric.sum("queued_frames", &[]) == 0).then_some(()));
    fabric.finish();
}
