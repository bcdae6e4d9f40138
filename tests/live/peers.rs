//! memif and vhost-user in either role, and ports with several receive queues.

use std::process::Command;

use testbed::{Exclusive, Frontend, RawPort, Switch, frame, tempdir, wait_for, write_pcap};

use crate::{OSMOSIS, PATIENT, threads};

/// Each pair is the switch's device and its peer's, with `PATH` for their socket.
const ROLES: [(&str, &str, &str); 4] = [
    (
        "net_memif{n},role=server,socket-abstract=no,socket=PATH",
        "net_memif",
        "role=client,socket-abstract=no,socket=PATH",
    ),
    (
        "net_memif{n},role=client,socket-abstract=no,socket=PATH",
        "net_memif",
        "role=server,socket-abstract=no,socket=PATH",
    ),
    ("net_vhost{n},iface=PATH", "net_virtio_user", "path=PATH"),
    ("net_vhost{n},client=1,iface=PATH", "net_virtio_user", "server=1,path=PATH"),
];

fn exchange(switch: &Switch, ports: &mut [RawPort; 2]) {
    wait_for("both links", || (switch.metrics().sum("port_up", &[]) == 2).then_some(()));
    for (from, to) in [(0, 1), (1, 0)] {
        let frame = frame(from, Some(to), &[0x88, 0xb5, 7], 1514);
        // A guest's queues are enabled a little after its link is up.
        wait_for("a frame", || {
            ports[from].offer(std::slice::from_ref(&frame));
            ports[to].take(32).contains(&frame).then_some(())
        });
    }
}

#[test]
fn memif_and_vhost_connect_again_in_either_role_and_after_the_switch_is_killed() {
    let _turn = Exclusive::acquire();
    for (ours, driver, theirs) in ROLES {
        let directory = tempdir().unwrap();
        let fill = |text: &str, n: usize| {
            text.replace("{n}", &n.to_string())
                .replace("PATH", &format!("{}/{n}", directory.path().display()))
        };
        let start = || {
            Switch::start(
                Command::new(OSMOSIS),
                &threads(1, true),
                &[&fill(ours, 0), &fill(ours, 1)],
            )
        };
        let visit = |switch: &Switch| {
            // These are DPDK's own ends, so this also shows that ours work with those.
            let mut peers =
                [0, 1].map(|n| RawPort::of_dpdk(driver, &fill(theirs, n), 1).connected());
            exchange(switch, &mut peers);
            drop(peers);
            wait_for("the links to go", || {
                (switch.metrics().sum("port_up", &[]) == 0).then_some(())
            });
        };
        let killed = start();
        visit(&killed);
        drop(killed);
        let switch = start();
        visit(&switch);
        let descriptors = switch.process.descriptors();
        visit(&switch);
        wait_for("the descriptors", || (switch.process.descriptors() <= descriptors).then_some(()));
        switch.stop();
    }
}

#[test]
fn queues_on_several_workers_keep_their_order_and_share_one_share() {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let files = [1, 2, 3].map(|flow| {
        let path = directory.path().join(flow.to_string());
        write_pcap(
            &path,
            (0..=255).map(|number| frame(flow, Some(0), &[0x88, 0xb5, number], 1024)),
        );
        format!("rx_pcap={}", path.display())
    });
    let memif = format!("socket=/osmosis-{}-queues", std::process::id());
    let ports = format!(
        "[[port]]\ndevice = 'net_memif0,role=server,{memif}'\nstatic_addresses = ['02:00:00:00:00:00']\n\
         [[port]]\ndevice = 'net_pcap1,infinite_rx=1,{},{}'\n[[port]]\ndevice = 'net_pcap2,infinite_rx=1,{}'",
        files[0], files[1], files[2]
    );
    let mut switch =
        Switch::start(Command::new(OSMOSIS), &format!("{PATIENT}{}{ports}", threads(2, true)), &[]);
    assert_eq!(switch.show("ports")[1]["queues"], 2);
    let (mut reader, mut arrived) =
        (RawPort::open("net_memif", &format!("{memif},rsize=7")).connected(), [0_u32; 3]);
    wait_for("enough frames", || {
        for frame in reader.take(64) {
            let count = &mut arrived[usize::from(frame[11]) - 1];
            assert_eq!(frame[14], *count as u8);
            *count += 1;
        }
        (arrived.iter().sum::<u32>() >= 20_000).then_some(())
    });
    assert_eq!(arrived.map(|frames| (f64::from(frames) / 1000.0).round()), [5.0, 5.0, 10.0]);
    switch.ask_to_stop();
    wait_for("the switch to drain", || {
        reader.take(128);
        switch.process.exit()
    });
    assert_eq!(switch.totals().drops(), []);
}

#[test]
fn a_guest_keeps_its_port_after_a_frame_too_long_for_it_and_after_a_second_guest() {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let paths = ["a", "b"].map(|name| directory.path().join(name));
    let ports: String = paths
        .iter()
        .map(|path| format!("[[port]]\ndevice = 'vhost:{}'\nmtu = 9000\n", path.display()))
        .collect();
    let mut switch =
        Switch::start(Command::new(OSMOSIS), &format!("{PATIENT}{}{ports}", threads(1, true)), &[]);
    let [mut sender, mut reader] =
        paths.each_ref().map(|path| Frontend::connect_without_merging(path));
    wait_for("both links", || (switch.metrics().sum("port_up", &[]) == 2).then_some(()));
    let second = Frontend::connect_without_merging(&paths[0]);
    switch.process.wait_for_output("cannot serve two guests");
    drop(second);
    let frames = [5000, 4000].map(|len| frame(0, Some(1), &[0x88, 0xb5], len));
    frames.iter().for_each(|frame| sender.send([0; 10], frame));
    assert_eq!(reader.receive().1, frames[1]);
    assert_eq!(switch.stop().drops(), [("p1", "refused", 1)]);
}
