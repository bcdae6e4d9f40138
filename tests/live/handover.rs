//! A new process takes a running switch over.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::process::Command;

use osmosis::traffic::{Load, Pace};
use serde_json::{Value, json};
use testbed::{
    Edge, Exclusive, LoadedRig, Namespace, PATIENCE, Process, RawPort, Switch, assert_refused,
    frame, has, run, tempdir, wait_for,
};

use crate::fabric::patient_fabric;
use crate::interfaces::{ping, transfer};
use crate::{OSMOSIS, PATIENT, threads};

fn loaded(workers: usize) -> Option<LoadedRig> {
    has(&["root", "ip", "ping", "/dev/net/tun"])
        .then(|| LoadedRig::start(OSMOSIS, &format!("{PATIENT}{}", threads(workers, true))))
}

#[test]
fn memif_and_tap_traffic_goes_on_whole_and_so_do_addresses_and_counters() {
    for workers in [1, 2] {
        let Some(mut loaded) = loaded(workers) else { return };
        run(&mut loaded.rig.switch.tool("port add nosuch0 name=spare"));
        run(&mut loaded.rig.switch.tool("port down spare"));
        for _ in 0..2 {
            loaded.under_load(|switch| switch.take_over(Command::new(OSMOSIS)));
        }
        let switch = &mut loaded.rig.switch;
        let look = |switch: &Switch| {
            let mut addresses: Vec<_> = switch
                .show("addresses")
                .iter()
                .map(|row| json!([row["address"], row["port"]]).to_string())
                .collect();
            addresses.sort();
            let ports = switch.show("ports").into_iter().filter(|port| port["driver"] != "tap");
            (
                addresses,
                Vec::from_iter(ports.map(|port| {
                    ["state", "link_changes", "rx_frames", "tx_bytes"].map(|key| port[key].clone())
                })),
            )
        };
        let before = look(switch);
        switch.take_over(Command::new(OSMOSIS));
        assert_eq!(look(switch), before);
        assert!(
            before.0.len() == 4 && before.1[0][1] == 1 && before.1[2][0] == "down",
            "{before:?}"
        );
        assert!(switch.metrics().sum("rx_frames_total", &["p0"]) > 10_000);
        loaded.rig.finish_without_loss();
    }
}

/// Goes through this many of a new process's steps, and returns its connection.
fn begin_to_take_over(switch: &Switch, steps: usize) -> UnixStream {
    let mut stream = UnixStream::connect(switch.socket()).unwrap();
    writeln!(stream, "{}", json!({"version": 2, "request": "take_over"})).unwrap();
    assert_eq!(BufReader::with_capacity(1, &stream).lines().nth(1).unwrap().unwrap(), "");
    for step in 0..steps {
        if step > 0 {
            stream.write_all(b"\0\0\0\x04\0\0\0\0null").unwrap();
        }
        let mut head = [[0; 4]; 2];
        stream.read_exact(head.as_flattened_mut()).unwrap();
        let [len, descriptors] = head.map(u32::from_be_bytes);
        stream.read_exact(&mut vec![0; (len + descriptors.min(1)) as usize]).unwrap();
    }
    stream
}

#[test]
fn the_old_process_carries_on_whole_wherever_the_new_one_dies_or_hangs() {
    let Some(mut loaded) = loaded(1) else { return };
    let wait_for_failures = |switch: &Switch, count| {
        wait_for("the old process to carry on", || {
            (switch.process.stderr().matches("not taken over").count() == count).then_some(())
        });
    };
    loaded.under_load(|switch| {
        for steps in 1..=3 {
            drop(begin_to_take_over(switch, steps));
            wait_for_failures(switch, steps);
        }
        let _hung = begin_to_take_over(switch, 3);
        wait_for_failures(switch, 4);
        let starting = begin_to_take_over(switch, 1);
        assert_refused(
            &mut switch.tool("port remove p0"),
            1,
            "another process is taking the switch over",
        );
        drop(starting);
        wait_for_failures(switch, 5);
        assert_refused(
            switch
                .successor(Command::new(OSMOSIS))
                .args(["--", "--no-such-option"])
                .stdout(std::process::Stdio::null()),
            2,
            "DPDK did not start",
        );
        wait_for_failures(switch, 6);
        switch.take_over(Command::new(OSMOSIS));
    });
    loaded.rig.finish_without_loss();
}

#[test]
fn a_reader_that_has_stopped_makes_it_refuse_and_lose_nothing() {
    let mut rig = crate::rig(PATIENT, 2);
    rig.run_until(&Load::incast(2, 1500, Pace::BytesPerSecond(0)), |_, switch| {
        switch.show("ports")[1]["held_by"] == json!(["p0"])
    });
    assert_refused(
        &mut rig.switch.successor(Command::new(OSMOSIS)),
        1,
        "frames were still waiting for port p0",
    );
    rig.finish_without_loss();
}

#[test]
fn a_veth_and_a_memif_client_are_handed_over_and_vhost_is_opened_afresh() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let (_turn, middle, directory) =
        (Exclusive::acquire(), Namespace::create(), tempdir().unwrap());
    let hosts = [1, 2]
        .map(|number| middle.add_host(&format!("veth{number}"), &format!("10.0.0.{number}/24")));
    let (memif, vhost) = (
        format!("socket-abstract=no,socket={}/m", directory.path().display()),
        directory.path().join("v"),
    );
    let server = RawPort::of_dpdk("net_memif", &format!("role=server,{memif}"), 1);
    let devices =
        ["veth1", "veth2", &format!("net_memif0,{memif}"), &format!("vhost:{}", vhost.display())];
    let mut switch = Switch::start(middle.command(OSMOSIS), &threads(1, true), &devices);
    let mut server = server.connected();
    std::thread::scope(|scope| {
        scope.spawn(|| transfer(&hosts[0], &hosts[1], "10.0.0.2", 256));
        wait_for("the transfer to begin", || {
            (switch.show("ports")[0]["rx_frames"].as_u64() > Some(20)).then_some(())
        });
        switch.take_over(middle.command(OSMOSIS));
    });
    switch.process.wait_for_output("it could not be handed over, and is opened afresh");
    let mut ports = [
        &mut server,
        &mut RawPort::open("net_virtio_user", &format!("path={}", vhost.display())).connected(),
    ];
    for (from, to) in [(0, 1), (1, 0)] {
        let frame = frame(from, Some(to), &[0x88, 0xb5], 100);
        wait_for("a frame", || {
            (ports[from].offer(std::slice::from_ref(&frame)) > 0
                && ports[to].take(32).contains(&frame))
            .then_some(())
        });
    }
    assert_eq!(switch.show("ports")[2]["link_changes"], 1);
    switch.stop();
    assert!(
        !middle.run("ip link show veth1").contains(",UP"),
        "it is put back as the first process found it"
    );
}

#[test]
fn a_node_of_a_fabric_is_taken_over_and_joins_again() {
    let Some(fabric) = patient_fabric("", Edge::Hosts, &[0, 1]) else { return };
    let mut fabric = fabric.started(1);
    for node in [0, 1] {
        ping(&fabric.hosts[0], "10.0.0.2");
        let command = fabric.nodes[node].command(OSMOSIS);
        fabric.switch(node).take_over(command);
    }
    transfer(&fabric.hosts[0], &fabric.hosts[1], "10.0.0.2", 4);
    fabric.finish();
}

#[test]
fn upgrade_starts_the_installed_program_and_tells_systemd_of_it() {
    let (_turn, directory) = (Exclusive::acquire(), tempdir().unwrap());
    let [program, next, notices] =
        ["osmosis", "next", "notify"].map(|name| directory.path().join(name));
    let install = |source: &str| {
        run(Command::new("cp").arg(source).arg(&next))
            + &run(Command::new("mv").args([&next, &program]))
    };
    install(OSMOSIS);
    let systemd = UnixDatagram::bind(&notices).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = Command::new(&program);
    command.env("NOTIFY_SOCKET", &notices);
    let socket = directory.path().join("vhost");
    let (qemu, vhost) = (
        UnixListener::bind(&socket).unwrap(),
        format!("net_vhost0,iface={},client=1", socket.display()),
    );
    let mut switch = Switch::start(command, &threads(1, true), &["net_null0,no-rx=1", &vhost]);
    let mut guest = qemu.accept().unwrap().0;
    guest.set_read_timeout(Some(PATIENCE)).unwrap();
    let upgrade = |switch: &Switch| {
        let mut command = Command::new(OSMOSIS);
        command.args(["upgrade", "--socket"]).arg(switch.socket());
        command
    };
    install("/bin/false");
    assert_refused(&mut upgrade(&switch), 1, "the old one carries on");
    install(OSMOSIS);
    let said = Process::spawn(&mut upgrade(&switch));
    assert!(wait_for("the old process to exit", || switch.process.exit()).success());
    let process: Value =
        switch.ask(&json!({"version": 2, "request": "about"}))[1]["process"].take();
    let state = switch.show("ports")[0]["state"].take();
    let from_switch = guest.read(&mut [0]).ok();
    run(Command::new("kill").arg(process.to_string()));
    assert_eq!(
        from_switch,
        Some(0),
        "QEMU takes a new connection only once the old one has closed"
    );
    assert_eq!(
        (said.stdout(), state),
        (format!("process {process} has taken over\n"), json!("up"))
    );
    let hear = |_| {
        let mut message = [0; 100];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).trim().to_owned()
    };
    assert_eq!(
        [(); 4].map(hear),
        ["READY=1", &format!("MAINPID={process}"), "READY=1", "STOPPING=1"]
    );
    wait_for("the new process to stop", || (!switch.socket().exists()).then_some(()));
}
