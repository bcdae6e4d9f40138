//! A slow reader costs only those who send to it.

use std::net::UdpSocket;

use osmosis::traffic::Destination::{Broadcast, Station};
use osmosis::traffic::{Load, Pace};
use serde_json::json;
use testbed::{Exclusive, MemifRig, PATIENCE, RawPort, Switch, frame, run, tempdir, wait_for};

use crate::interfaces::{Network, ping};
use crate::{OSMOSIS, PATIENT, rig, threads};

const VETHS: [&str; 3] = ["veth1", "veth2", "veth3"];

#[test]
fn a_host_that_cannot_be_held_loses_only_what_it_sends_to_the_slow_one() {
    let Some(mut network) = Network::start("", &VETHS) else { return };
    ["10.0.0.2", "10.0.0.3"].into_iter().for_each(|address| ping(&network.hosts[0], address));
    network.middle.run("tc qdisc add dev veth2 root tbf rate 100kbit burst 4k limit 8k");
    let bystander = network.hosts[2].enter(|| UdpSocket::bind("0.0.0.0:7").unwrap());
    bystander.set_read_timeout(Some(PATIENCE)).unwrap();
    let sender = network.hosts[0].enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
    // 40 MB for the slow host, in bursts that the kernel's own buffer can hold.
    for round in 0..200 {
        network.send_udp(200, 1000);
        sender.send_to(&[round], "10.0.0.3:7").unwrap();
        let mut heard = [0];
        assert_eq!((bystander.recv(&mut heard).unwrap(), heard), (1, [round]));
    }
    network.switch.process.wait_for_output("port p0: dropping frames for port p1 as queue_full");
    network.switch.process.wait_for_output("port p0: not lossless");
    assert_eq!(network.switch.show("ports")[0]["holds_by"], "nothing");
    assert_eq!(network.middle.enter(|| network.switch.metrics()).sum("port_lossless", &[]), 0);
    network.middle.run("tc qdisc delete dev veth2 root");
    // The totals could also have a host's ARP request that came while the switch was stopping.
    assert_eq!(network.switch.show("ports")[0]["missed"], 0);
    let totals = network.switch.stop();
    assert!(matches!(totals.drops()[..], [("p0", "queue_full", 20_000..)]), "{:?}", totals.drops());
}

#[test]
fn bursts_that_a_socket_would_have_held_arrive_whole_and_in_order() {
    let Some(network) = Network::start("", &VETHS) else { return };
    [0, 2].into_iter().for_each(|host| ping(&network.hosts[host], "10.0.0.2"));
    let reader = crate::interfaces::socket(&network.hosts[1], "eth0");
    for (frames, len) in [(8_000_u32, 1500), (20_000, 60)] {
        network.middle.run("tc qdisc add dev veth2 root tbf rate 100kbit burst 4k limit 8k");
        let numbered = |number: u32| {
            frame(0, Some(1), &[&[0x88, 0xb5], &number.to_be_bytes()[..]].concat(), len)
        };
        reader.send(&frame(1, None, &[0x88, 0xb6], 60)).unwrap();
        let sender = crate::interfaces::socket(&network.hosts[0], "eth0");
        wait_for("the reader to be learnt", || {
            network
                .switch
                .show("addresses")
                .iter()
                .any(|row| row["address"] == "02:00:00:00:00:01")
                .then_some(())
        });
        let received = || network.switch.show("ports")[0]["rx_frames"].as_u64().unwrap();
        let before = received();
        for number in 0..frames {
            sender.send(&numbered(number)).unwrap();
            if number % 2000 == 1999 {
                wait_for("the switch to read", || {
                    (received() > before + u64::from(number)).then_some(())
                });
            }
        }
        network.middle.run("tc qdisc change dev veth2 root tbf rate 100mbit burst 4k limit 8k");
        for number in 0..frames {
            assert_eq!(
                crate::interfaces::next_frame(&reader, |frame| frame[12..14] == [0x88, 0xb5]),
                numbered(number)
            );
        }
        network.middle.run("tc qdisc delete dev veth2 root");
    }
    assert_eq!(network.switch.stop().drops(), []);
}

#[test]
fn a_frozen_reader_that_may_not_hold_loses_its_own_frames_and_nobody_elses() {
    for workers in [1, 2] {
        let config = format!("{PATIENT}{}", threads(workers, true));
        let mut rig = MemifRig::start(OSMOSIS, &config, &["", "when_slow = 'drop'", ""]);
        let load = Load::default()
            .send(0, [Station(1), Station(2), Broadcast], 64)
            .read(1, Pace::BytesPerSecond(0));
        rig.run_until(&load, |tally, _| tally.frames[0][2] > 200_000);
        rig.switch.process.wait_for_output("port p1: dropping frames as slow_reader");
        let totals = rig.finish_after_drain();
        assert!(
            matches!(totals.drops()[..], [("p1", "slow_reader", 100_000..)]),
            "{:?}",
            totals.drops()
        );
    }
}

#[test]
fn a_frozen_guest_stalls_another_vlan_on_its_trunk_only_until_it_is_denied_the_right() {
    let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
    let path = |port: usize| format!("{}/{port}", folder.path().display());
    let file = |when_slow: &str| {
        let port = |n, keys: &str| {
            format!("[[port]]\ndevice = 'net_vhost{n},iface={}'\n{keys}\n", path(n))
        };
        let guest = format!(
            "vlan = 10\nwhen_slow = '{when_slow}'\nstatic_addresses = ['02:00:00:00:00:01']"
        );
        [
            PATIENT.into(),
            threads(1, true),
            port(0, "trunk = [10, 20]"),
            port(1, &guest),
            port(2, "vlan = 20"),
        ]
        .concat()
    };
    let mut switch = Switch::start(std::process::Command::new(OSMOSIS), &file("hold"), &[]);
    let mut ports = [0, 1, 2]
        .map(|n| RawPort::open("net_virtio_user", &format!("path={}", path(n))).connected());
    let to_guest = vec![frame(0, Some(1), &[0x81, 0, 0, 10, 0x88, 0xb5], 1000); 32];
    wait_for("the trunk to be held", || {
        ports[0].offer(&to_guest);
        (switch.metrics().sum("port_paused", &["p0"]) == 1).then_some(())
    });
    assert_eq!(switch.show("ports")[0]["held_by"], json!(["p1"]));
    switch.process.wait_for_output("port p0: its sender is held by port p1");

    std::fs::write(switch.file(), file("drop")).unwrap();
    run(&mut switch.tool("reload"));
    for round in 0..200 {
        to_guest.iter().for_each(|frame| ports[0].send(frame.clone()));
        ports[0].send(frame(0, None, &[0x81, 0, 0, 20, 0x88, 0xb5, round], 100));
        assert_eq!(ports[2].receive()[14], round);
    }
    assert_eq!(switch.show("ports")[1]["state"], "up");
    run(&mut switch.tool("port remove p1"));
    assert!(switch.stop().drops().iter().all(|(port, ..)| *port == "(removed)"));
}

#[test]
fn incast_over_vhost_loses_nothing() {
    const EACH: u32 = 20_000;
    let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
    let path = |port: usize| format!("{}/{port}", folder.path().display());
    let tables = (0..4).map(|n| format!("[[port]]\ndevice = 'net_vhost{n},iface={}'\nstatic_addresses = ['02:00:00:00:00:0{n}']\n", path(n)));
    let config = format!("{PATIENT}{}{}", threads(1, true), tables.collect::<String>());
    let switch = Switch::start(std::process::Command::new(OSMOSIS), &config, &[]);
    let mut ports = [0, 1, 2, 3]
        .map(|n| RawPort::open("net_virtio_user", &format!("path={}", path(n))).connected());
    let (mut sent, mut arrived) = ([0; 4], [0_u32; 4]);
    wait_for("every frame", || {
        for _ in 0..10 {
            for from in 1..4 {
                let numbered = |number: u32| {
                    frame(from, Some(0), &[&[0x88, 0xb5], &number.to_le_bytes()[..]].concat(), 200)
                };
                let burst: Vec<_> = (sent[from]..EACH).take(32).map(numbered).collect();
                sent[from] += ports[from].offer(&burst) as u32;
            }
            for frame in ports[0].take(32) {
                let count = &mut arrived[usize::from(frame[11])];
                assert_eq!(frame[14..18], count.to_le_bytes());
                *count += 1;
            }
        }
        (arrived[1..] == [EACH; 3]).then_some(())
    });
    assert!(switch.metrics().sum("pause_seconds_total", &["tx"]) > 0);
    assert_eq!(switch.stop().drops(), []);
}

#[test]
fn a_few_frames_that_wait_long_are_marked_and_a_slow_readers_window_shrinks_and_grows_again() {
    let mut raw = testbed::RawRig::start(
        OSMOSIS,
        &format!("{PATIENT}{}", threads(1, true)),
        &[("", ""), ("", "rsize=4")],
    );
    raw.ports[1].send(frame(1, None, &[], 60));
    raw.ports[0].receive();
    // IPv6 that asks for ECN. Far fewer than an eighth of a lane wait for a grant.
    (0..100).for_each(|_| raw.ports[0].send(frame(0, Some(1), &[0x86, 0xdd, 0x60, 0x20], 1500)));
    wait_for("the switch to read", || {
        (raw.switch.metrics().sum("rx_frames_total", &["p0"]) == 100).then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(10));
    let classes: Vec<_> = (0..100).map(|_| raw.ports[1].receive()[15]).collect();
    assert_eq!([classes[0], classes[99]], [0x20, 0x30]);
    raw.finish();

    let mut rig = rig(PATIENT, 2);
    let (load, window) = (Load::default().send(0, [Station(1)], 1500), |switch: &Switch| {
        switch.show("ports")[1]["window_bytes"].clone()
    });
    rig.run_until(&load.clone().read(1, Pace::BytesPerSecond(1_000_000)), |_, switch| {
        window(switch) == 8192
    });
    rig.run_until(&load.window(64), |_, switch| window(switch) == 65_536);
    rig.finish_without_loss();
}
