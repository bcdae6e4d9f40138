//! Fat trees and dragonflies of real switches, joined by veths.

use std::process::Command;

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Pace, Tally, Tester, fairness};
use serde_json::{Value, json};
use testbed::{Edge, Network, assert_refused, has, run, run_until, tempdir, wait_for};

use crate::interfaces::{ping, transfer};
use crate::{OSMOSIS, PATIENT};

/// Leaves 0 and 1 have two endpoints each, and a link to each of the spines 2 and 3.
pub const TREE: &str = "fat-tree:4,2,2";
/// A ring: 0, 1, 4, 5, 2, 3. Each even switch is in a group with the next.
const DRAGONFLY: &str = "dragonfly:1,2,1";
/// No link is taken for dead because the kernel has paused a switch.
pub const STEADY: &str = "dead_after = '8s'";

pub fn network(topology: &str, keys: &str, edge: Edge) -> Option<Network> {
    has(&["root", "ip", "ping", "tc"])
        .then(|| Network::build(OSMOSIS, topology, (PATIENT, keys), edge))
}

fn trace(network: &mut Network, switch: usize, words: &str) -> Vec<Value> {
    let rows = run(&mut network.switch(switch).tool(&format!("trace --json {words}")));
    rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
}

/// All to all, but station 1 broadcasts too, until each pair has had `frames`.
pub fn exchange(tester: &mut Tester, stations: usize, frames: u64) {
    let load = Load::all_to_all(stations, 200).send(1, [Broadcast, Station(stations - 1)], 1500);
    let pairs = || (0..stations).flat_map(|from| (0..stations).map(move |to| (from, to)));
    run_until(tester, &load, |tally| {
        pairs().all(|(from, to)| from == to || tally.frames[from][to] > frames)
    });
}

#[test]
fn a_fat_tree_carries_tcp_and_is_traced() {
    let Some(network) = network(TREE, STEADY, Edge::Hosts) else { return };
    let mut network = network.started(1);
    for (from, to) in [(0, 2), (3, 1), (0, 1)] {
        let address = format!("10.0.0.{}", to + 1);
        ping(&network.hosts[from], &format!("-M do -s 1472 {address}"));
        transfer(&network.hosts[from], &network.hosts[to], &address, 16);
    }
    assert!(
        [2, 3].iter().all(|&spine| network.metrics(spine).sum("network_hops_total", &[]) > 1000)
    );

    let address = network.hosts[3].run("cat /sys/class/net/eth0/address");
    let hops = trace(&mut network, 0, &format!("{address} --from p1"));
    let ends = json!([hops.len(), hops[0]["in"], hops[2]["switch"], hops[2]["out"]]);
    assert_eq!(ends, json!([3, "endpoint 1", 1, "endpoint 3"]));
    assert!(hops[1]["switch"].as_u64().unwrap() >= 2 && hops[1]["wait_us"].is_f64(), "{hops:?}");
    assert_refused(&mut network.switch(0).tool("trace 4"), 2, "an endpoint from 0 to 3");
    assert_refused(&mut network.switch(2).tool("trace 0"), 2, "on a switch that has one");
    assert_refused(&mut network.switch(0).tool("port remove p0"), 2, "cannot come or go");

    let page = tempdir().unwrap();
    std::fs::write(page.path().join("metrics"), network.metrics(0).0).unwrap();
    if has(&["promtool"]) {
        let page = std::fs::File::open(page.path().join("metrics")).unwrap();
        run(Command::new("promtool").args(["check", "metrics"]).stdin(page));
    }
    assert_eq!(network.sum("dropped_frames_total", &[]), 0);
    network.finish();
}

#[test]
fn a_dragonfly_carries_tcp_the_long_way_round() {
    let Some(network) = network(&format!("{DRAGONFLY} --routing val"), STEADY, Edge::Hosts) else {
        return;
    };
    let mut network = network.started(1);
    ping(&network.hosts[0], "10.0.0.4");
    transfer(&network.hosts[0], &network.hosts[3], "10.0.0.4", 8);
    let way: Vec<_> = trace(&mut network, 0, "3")
        .iter()
        .map(|hop| json!([hop["switch"], hop["virtual_channel"]]))
        .collect();
    assert_eq!(json!(way), json!([[0, 0], [1, 0], [4, 1], [5, 1], [2, 2], [3, null]]));
    assert_eq!(network.sum("dropped_frames_total", &[]), 0);
    network.finish();
}

#[test]
fn sequenced_traffic_and_broadcast_arrive_once_and_in_order() {
    let cases = [
        (TREE, 4, "", 2),
        (TREE, 4, "srp = false\nflow_control = 'credits'", 1),
        (DRAGONFLY, 6, "", 1),
    ];
    for (topology, stations, keys, workers) in cases {
        let Some(network) = network(topology, &format!("{STEADY}\n{keys}"), Edge::Memif) else {
            return;
        };
        let network = network.started(workers);
        let mut tester = network.tester();
        exchange(&mut tester, stations, 3000);
        assert!(network.sum("network_resequenced_frames_total", &[]) > 0);
        network.finish_without_loss(tester);
    }
}

#[test]
fn a_dragonfly_turns_away_from_a_congested_link() {
    let Some(network) = network(DRAGONFLY, STEADY, Edge::Memif) else { return };
    let network = network.started(1);
    let mut tester = network.tester();
    assert_eq!(network.sum("network_hops_total", &["nonminimal"]), 0);
    // Its short queue also drops frames, which the link sends again.
    network.namespaces[0].run("tc qdisc add dev link1 root tbf rate 20mbit burst 8k limit 16k");
    let load = Load::default().send(1, [Station(3)], 1000);
    run_until(&mut tester, &load, |tally| tally.delivered() > 20_000);
    assert!(network.metrics(4).sum("network_hops_total", &["nonminimal"]) > 5000);
    network.finish_without_loss(tester);
}

#[test]
fn senders_share_a_slow_reader_and_hold_nobody_else() {
    let Some(network) = network("torus:3:2", STEADY, Edge::Memif) else { return };
    let network = network.started(1);
    let mut tester = network.tester();
    let slow = Load::default().read(0, Pace::BytesPerSecond(3_000_000)).send(3, [Station(1)], 64);
    let load =
        [2, 4, 5].into_iter().fold(slow, |load, sender| load.send(sender, [Station(0)], 1500));
    let shares = |tally: &Tally| tally.shares([2, 4, 5], Some(0));
    // The first bytes were queued before every sender had started.
    let [_, tally] = [(); 2].map(|()| {
        run_until(&mut tester, &load, |tally| {
            shares(tally).iter().sum::<u64>() > 4_000_000 && tally.frames[3][1] > 50_000
        })
    });
    assert!(fairness(&shares(&tally)) >= 0.99, "{:?}", shares(&tally));
    network.finish_without_loss(tester);
}

#[test]
fn nothing_is_lost_when_a_spine_is_killed_or_a_link_is_cut() {
    let Some(network) = network(TREE, "dead_after = '1500ms'", Edge::Memif) else { return };
    let mut network = network.started(1);
    let mut tester = network.tester();
    exchange(&mut tester, 4, 1000);
    // More than all queues hold, so traffic has resumed.
    network.kill(2);
    exchange(&mut tester, 4, 10_000);
    network.switch(0).process.wait_for_output("link0: down, because switch 2 fell silent");
    network.start(2, 1);
    network.wait_for_links();
    network.namespaces[1].run("ip link set link1 down");
    exchange(&mut tester, 4, 10_000);
    network.finish_without_loss(tester);
}

#[test]
fn a_dragonfly_goes_round_a_cut() {
    let Some(network) =
        network(&format!("{DRAGONFLY} --routing min"), "dead_after = '1500ms'", Edge::Memif)
    else {
        return;
    };
    let network = network.started(1);
    let mut tester = network.tester();
    exchange(&mut tester, 6, 300);
    network.namespaces[0].run("ip link set link0 down");
    exchange(&mut tester, 6, 4000);
    assert!(network.sum("network_hops_total", &["detour"]) > 0);
    network.finish_without_loss(tester);
}

#[test]
fn a_plan_from_measured_traffic_runs_live() {
    let Some(mut ring) = network("torus:5", STEADY, Edge::Memif).map(|ring| ring.started(1)) else {
        return;
    };
    let (directory, mut tester) = (tempdir().unwrap(), ring.tester());
    let mut send = |from: usize, least: u64| {
        let load = Load::default().send(from, [Station(2)], 1000);
        let sent = run_until(&mut tester, &load, |tally| tally.bytes[from][2] > least);
        sent.bytes[from][2] + tester.drain(testbed::PATIENCE).bytes[from][2]
    };
    // The far flow must be the heavier, or other circuits are as good.
    let near = send(1, 0);
    let sent = send(0, 2 * near);
    let row = json!({ "job": "measured", "from": 0, "to": 2, "ratio": sent });
    assert_eq!(ring.switch(0).show("traffic"), [row]);
    let (file, other) = (directory.path().join("plan.toml"), ring.switch(1).socket());
    let mut plan = ring.switch(0).tool("plan --topology torus:5 --links 1 --json");
    let plan = run(plan.arg("--socket").arg(other).arg("--write").arg(&file));
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!(plan["links"], json!([[0, 2]]));
    assert_eq!(plan["max_load_before"].as_f64(), Some((near + sent) as f64));
    ring.finish_without_loss(tester);

    let mut planned = network(file.to_str().unwrap(), STEADY, Edge::Memif).unwrap().started(1);
    let mut tester = planned.tester();
    let load = Load::default().send(0, [Station(2)], 1000).send(1, [Station(2)], 1000);
    run_until(&mut tester, &load, |tally| tally.frames[0][2].min(tally.frames[1][2]) > 2000);
    assert!(planned.metrics(0).sum("network_hops_total", &["optical"]) > 2000);
    assert_eq!(trace(&mut planned, 0, "2").len(), 2);
    planned.finish_without_loss(tester);
}

#[test]
fn a_wrong_cable_and_a_wrong_file_are_named() {
    let Some(mut network) = network(TREE, STEADY, Edge::Hosts) else { return };
    network.files[0] = network.files[0]
        .replace("\"link0\"", "'x'")
        .replace("\"link1\"", "'link0'")
        .replace("'x'", "'link1'");
    network.files[3] = network.files[3].replace("adaptive", "min");
    [0, 2, 3].into_iter().for_each(|switch| network.start(switch, 1));
    let leaf = network.switch(0);
    leaf.process.wait_for_output(
        "link1: refused, because it leads to link0 of switch 2. Cable it to link0 of switch 3",
    );
    leaf.process.wait_for_output(
        "link0: refused, because the switch there has another `topology`, `routing`",
    );
    assert!(
        leaf.show("links")
            .iter()
            .all(|link| link["state"] == "calling" && link["trouble"].is_string())
    );
    network.finish();
}

#[test]
fn the_written_script_runs_the_network_and_takes_it_away() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let (_turn, directory) = (testbed::Exclusive::acquire(), tempdir().unwrap());
    run(Command::new(OSMOSIS).args(["topology", TREE, "--write"]).arg(directory.path()));
    let name = format!("osmosis-script-{}", std::process::id());
    let script = |verb: &str| {
        run(Command::new(directory.path().join("namespaces"))
            .args([verb, &name])
            .env("OSMOSIS", OSMOSIS))
    };
    script("up");
    let ping = format!("netns exec {name}-h0 ping -c 1 -W 2 10.0.0.4");
    let reply = || {
        Command::new("ip").args(ping.split(' ')).output().unwrap().status.success().then_some(())
    };
    let outcome = std::panic::catch_unwind(|| wait_for("a reply", reply));
    script("down");
    assert!(outcome.is_ok() && !run(Command::new("ip").arg("netns")).contains(&name));
}
