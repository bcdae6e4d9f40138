//! What `osmosis run` refuses.

use std::net::TcpListener;
use std::process::Command;

use testbed::{Exclusive, Namespace, Switch, has};

use crate::{OSMOSIS, assert_refused, osmosis};

#[test]
fn a_wrong_call_exits_with_2() {
    for (arguments, words) in [
        ("", "there are no ports"),
        ("lo", "does not carry Ethernet frames"),
        ("eth1,eth2", "Separate devices with spaces"),
        ("net_null0 net_nosuch0", "port p1 (net_nosuch0): no driver took it"),
        ("net_memif0,role=nobody", "`role` is `server` or `client`"),
        ("net_vhost0,iface=/a net_vhost1,iface=/a", "are one device"),
        ("net_memif0,rol=server", "memif has no `rol`"),
        ("net_pcap0,rx_pcap=/no/such.pcap", "cannot read /no/such.pcap"),
        ("--workers 1023 net_null0", "CPU 1023 is not available"),
        ("--arbiter-core 1023 net_null0", "CPU 1023 is not available"),
        ("--workers one net_null0", "a whole number from 0 to 1023"),
        ("net_null0 -- --no-such-option", "Check the options after `--`"),
    ] {
        assert_refused(
            &mut osmosis(&format!("run --socket off --metrics off {arguments}")),
            2,
            words,
        );
    }
}

#[test]
fn a_host_that_cannot_do_it_exits_with_1() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("run --socket off --metrics {} net_null0", taken.local_addr().unwrap());
    assert_refused(&mut osmosis(&line), 1, "Choose another address with --metrics");
    assert_refused(
        &mut osmosis("run --socket off --metrics off net_null0 -- --no-huge -m 8"),
        1,
        "too little memory",
    );
    let limited = "ulimit -v 80000; exec \"$0\" run --socket off --metrics off net_null0 net_null1 -- --no-huge";
    assert_refused(
        Command::new("sh").args(["-c", limited, OSMOSIS]),
        1,
        "too little memory: the switch needs",
    );
}

#[test]
fn a_refusal_leaves_recordings_alone() {
    let directory = testbed::tempdir().unwrap();
    let kept = directory.path().join("kept");
    std::fs::write(&kept, "precious").unwrap();
    for (devices, words) in [
        ("net_pcap0,tx_pcap=kept net_pcap1,rx_pcap=missing", "cannot read missing"),
        ("net_vhost0,iface=kept", "kept is there already"),
        ("net_pcap0,rx_pcap=kept,tx_pcap=./kept", "overwrite its own input"),
    ] {
        assert_refused(
            osmosis(&format!("run --socket off --metrics off {devices}")).current_dir(&directory),
            2,
            words,
        );
    }
    assert_eq!(std::fs::read_to_string(kept).unwrap(), "precious");
}

#[test]
fn a_socket_is_refused_while_its_switch_lives_and_taken_over_after() {
    let (_turn, directory) = (Exclusive::acquire(), testbed::tempdir().unwrap());
    let socket = directory.path().join("a.sock");
    let memif = format!("net_memif0,role=server,socket={},socket-abstract=no", socket.display());
    for server in [memif, format!("net_vhost0,iface={}", socket.display())] {
        let line = |device| osmosis(&format!("run --socket off --metrics off {device}"));
        let first = Switch::start(osmosis(""), "", &[&server]);
        assert_refused(&mut line(&server), 1, "its socket is in use");
        assert!(socket.exists());
        // This kills it.
        drop(first);
        Switch::start(osmosis(""), "", &[&server]).stop();
    }
}

#[test]
fn a_refusal_leaves_the_interfaces_alone() {
    if !has(&["root", "ip", "setpriv"]) {
        return;
    }
    let namespace = Namespace::create();
    namespace.run("ip link add veth1 type veth peer name veth2");
    namespace.run("ip link property add dev veth1 altname left");
    let run = |capabilities: &str, arguments: &str| {
        let mut command = namespace.command("setpriv");
        command
            .args(["--bounding-set", capabilities, OSMOSIS, "run", "--socket", "off"])
            .args(arguments.split(' '));
        command
    };
    let before = namespace.run("ip -details link");
    assert_refused(&mut run("-net_raw", "veth1 veth2"), 1, "Run as root, or with CAP_NET_RAW");
    assert_refused(&mut run("-net_admin", "veth1 veth2"), 1, "CAP_NET_ADMIN");

    assert_refused(&mut run("-mknod", "veth1 left"), 2, "are one interface");
    assert_refused(&mut run("-mknod", "veth1 net_nosuch0"), 2, "no driver took it");
    assert_refused(&mut run("-mknod", "--metrics 10.0.0.1:9464 veth1"), 2, "cannot serve metrics");
    assert_eq!(namespace.run("ip -details link"), before);
}

#[test]
fn a_fabrics_file_needs_one_of_its_nodes() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/fabric.toml");
    for (flags, words) in [
        ("", "Say which node this is, with --node"),
        ("--node A", "Did you mean `a`?"),
        ("--node elsewhere", "The nodes are a, b, c"),
        ("--node a net_null0", "cannot be used with"),
    ] {
        assert_refused(osmosis(&format!("run {flags}")).args(["--config", file]), 2, words);
    }
}
