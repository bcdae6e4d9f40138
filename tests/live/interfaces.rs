//! Hosts in namespaces, on veths whose offloads are as the kernel leaves them.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};

use linux::{Interface, PacketSocket};
use testbed::{Exclusive, Namespace, PATIENCE, Switch, frame, has, wait_for};

use crate::{OSMOSIS, PATIENT};

pub struct Network {
    pub switch: Switch,
    /// Host `n` is 10.0.0.`n + 1`.
    pub hosts: Vec<Namespace>,
    pub middle: Namespace,
    _turn: Exclusive,
}

impl Network {
    pub fn start(config: &str, devices: &[&str]) -> Option<Self> {
        has(&["root", "ip", "ping"]).then(|| {
            let (turn, middle) = (Exclusive::acquire(), Namespace::create());
            let hosts = (1..=3)
                .map(|n| middle.add_host(&format!("veth{n}"), &format!("10.0.0.{n}/24")))
                .collect();
            let patience = if config.contains("stall_timeout") { "" } else { PATIENT };
            let switch =
                Switch::start(middle.command(OSMOSIS), &format!("{patience}{config}"), devices);
            Self { switch, hosts, middle, _turn: turn }
        })
    }

    /// From the first host to the second.
    pub fn send_udp(&self, datagrams: usize, len: usize) {
        let socket = self.hosts[0].enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        (0..datagrams).for_each(|_| _ = socket.send_to(&vec![0; len], "10.0.0.2:9").unwrap());
    }
}

/// Waits for the first reply, and then wants three more.
pub fn ping(host: &Namespace, arguments: &str) {
    let mut once = host.command("ping");
    once.args(["-c1", "-W1"]).args(arguments.split(' '));
    testbed::wait_for("a first reply", || once.output().unwrap().status.success().then_some(()));
    // One at a time: once ping has had a reply, it waits only two round trips for the rest.
    (0..3).for_each(|_| _ = host.run(&format!("ping -c 1 -W 20 {arguments}")));
}

/// Sends `megabytes` of noise, and compares the hashes of what was sent and what arrived.
pub fn transfer(from: &Namespace, to: &Namespace, address: &str, megabytes: usize) {
    let listener = to.enter(|| TcpListener::bind((address, 0)).unwrap());
    let mut sender = from
        .enter(|| TcpStream::connect_timeout(&listener.local_addr().unwrap(), PATIENCE).unwrap());
    let mut reader = listener.accept().unwrap().0;
    reader.set_read_timeout(Some(PATIENCE)).unwrap();
    let hash_of = move |step: &mut dyn FnMut(&mut [u8])| {
        let (mut hash, mut block) = (DefaultHasher::new(), vec![0; 1 << 20]);
        for _ in 0..megabytes {
            step(&mut block);
            hash.write(&block);
        }
        hash.finish()
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let mut send = move |block: &mut [u8]| {
        rng.fill(block);
        sender.write_all(block).unwrap();
    };
    let sent = std::thread::spawn(move || hash_of(&mut send));
    let arrived = hash_of(&mut |block| reader.read_exact(block).unwrap());
    assert_eq!(arrived, sent.join().unwrap());
}

#[test]
fn ping_tcp_and_broadcast_between_three_hosts() {
    let Some(Network { switch, hosts, middle, _turn }) =
        Network::start("", &["veth1", "veth2", "veth3"])
    else {
        return;
    };
    for from in 0..3 {
        let to = (from + 1) % 3;
        let address = format!("10.0.0.{}", to + 1);
        ping(&hosts[from], &address);
        ping(&hosts[from], &format!("-s 3000 {address}"));
        transfer(&hosts[from], &hosts[to], &address, 32);
    }

    let sockets: Vec<_> =
        hosts.iter().map(|host| host.enter(|| UdpSocket::bind("0.0.0.0:7000").unwrap())).collect();
    sockets[0].set_broadcast(true).unwrap();
    sockets[0].send_to(b"to everyone", "10.0.0.255:7000").unwrap();
    for socket in &sockets[1..] {
        let mut message = [0; 32];
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (len, from) = socket.recv_from(&mut message).unwrap();
        assert_eq!(
            (&message[..len], from),
            (&b"to everyone"[..], SocketAddr::from(([10, 0, 0, 1], 7000)))
        );
    }
    assert_eq!(middle.enter(|| switch.metrics()).sum("missed_frames_total", &[]), 0);
    assert_eq!(switch.stop().drops(), []);
}

#[test]
fn tcp_over_ipv6_plain_with_a_routing_header_and_in_packets_over_64_kib() {
    let Some(network) = Network::start("", &["veth1", "veth2"]) else { return };
    let [near, far] = [0, 1].map(|index| {
        let host = &network.hosts[index];
        for (setting, value) in
            [("eth0/disable_ipv6", "0"), ("all/seg6_enabled", "1"), ("eth0/seg6_enabled", "1")]
        {
            host.enter(|| {
                std::fs::write(format!("/proc/sys/net/ipv6/conf/{setting}"), value).unwrap()
            });
        }
        host.run(&format!("ip address add fd00::{}/64 dev eth0 nodad", index + 1));
        host
    });
    ping(near, "-s 3000 fd00::2");
    transfer(near, far, "fd00::2", 16);

    let routed = "import socket\n\
        s = socket.socket(socket.AF_INET6)\n\
        s.setsockopt(41, 57, bytes([0, 2, 4, 0, 0, 0, 0, 0]) + socket.inet_pton(socket.AF_INET6, 'fd00::2'))\n\
        s.connect(('fd00::2', 7000))\n\
        s.sendall(bytes(4 << 20))";
    if has(&["python3"]) {
        let listener = far.enter(|| TcpListener::bind("[fd00::2]:7000").unwrap());
        let _sender = testbed::Process::spawn(near.command("python3").args(["-c", routed]));
        assert_eq!(
            std::io::copy(&mut listener.accept().unwrap().0, &mut std::io::sink()).unwrap(),
            4 << 20
        );
    }

    near.run("ip link set eth0 gso_max_size 196608");
    transfer(near, far, "fd00::2", 64);
    assert_eq!(network.switch.stop().drops(), []);
}

#[test]
fn jumbo_frames_pass_and_the_interfaces_are_put_back() {
    let config = "port = [{ device = 'veth1', mtu = 9000 }, { device = 'veth2', mtu = 9000 }]";
    let Some(network) = Network::start(config, &[]) else { return };
    network.hosts.iter().for_each(|host| _ = host.run("ip link set eth0 mtu 9000"));
    ping(&network.hosts[0], "-M do -s 8972 10.0.0.2");
    transfer(&network.hosts[0], &network.hosts[1], "10.0.0.2", 16);

    let state = |name| {
        let link = network.middle.run(&format!("ip -details -json link show {name}"));
        let link: serde_json::Value = serde_json::from_str(&link).unwrap();
        ["flags", "mtu", "promiscuity"].map(|field| link[0][field].to_string())
    };
    // The switch never had veth3.
    assert!(state("veth1").iter().zip(state("veth3")).all(|(used, unused)| *used != unused));
    assert_eq!(network.switch.stop().drops(), []);
    assert_eq!([state("veth1"), state("veth2")], [state("veth3"), state("veth3")]);
}

#[test]
fn an_interface_may_be_deleted_and_made_again_under_the_switch() {
    let Some(mut network) = Network::start("", &["veth1", "veth2", "veth3"]) else { return };
    ping(&network.hosts[0], "10.0.0.3");
    network.middle.run("ip link delete veth3");
    network.switch.process.wait_for_output("port p2: link down");
    ping(&network.hosts[0], "10.0.0.2");
    let _again = network.middle.add_host("veth3", "10.0.0.4/24");
    ping(&network.hosts[0], "10.0.0.4");
    network.switch.stop();
}

#[test]
fn an_interface_may_leave_the_namespace_and_return_before_the_switch_looks() {
    let Some(network) = Network::start("", &["veth1", "veth2"]) else { return };
    ping(&network.hosts[0], "10.0.0.2");
    let elsewhere = Namespace::create();
    network.switch.process.signal(libc::SIGSTOP);
    network.middle.give("veth2", &elsewhere);
    elsewhere.give("veth2", &network.middle);
    network.middle.run("ip link set veth2 up");
    network.switch.process.signal(libc::SIGCONT);
    ping(&network.hosts[0], "10.0.0.2");
    network.switch.stop();
}

#[test]
fn a_frame_too_long_for_the_far_end_is_counted_and_holds_up_nothing() {
    let Some(network) = Network::start("", &["veth1", "veth2"]) else { return };
    network.hosts[1].run("ip link set eth0 mtu 1400");
    ping(&network.hosts[0], "10.0.0.2");
    network.send_udp(1, 1472);
    ping(&network.hosts[0], "10.0.0.2");
    assert_eq!(network.switch.stop().drops(), [("p1", "refused", 1)]);
}

#[test]
fn frames_for_a_link_with_no_carrier_are_not_counted_as_sent() {
    let Some(mut network) = Network::start("stall_timeout = '2s'", &["veth1", "veth2"]) else {
        return;
    };
    ping(&network.hosts[0], "10.0.0.2");
    network.hosts[1].run("ip link set eth0 down");
    network.switch.process.wait_for_output("port p1: link down");
    network.send_udp(10, 100);
    network.switch.process.wait_for_output("port p1: stalled");
    network.hosts[1].run("ip link set eth0 up");
    ping(&network.hosts[0], "10.0.0.2");
    let totals = network.switch.stop();
    assert!(matches!(totals.drops()[..], [("p1", "port_down", 10..)]), "{:?}", totals.drops());
}

#[test]
fn a_full_queueing_discipline_loses_nothing_before_the_switch_stops() {
    let Some(network) = Network::start("", &["veth1", "veth2"]) else { return };
    ping(&network.hosts[0], "10.0.0.2");
    network.middle.run("tc qdisc add dev veth2 root tbf rate 4mbit burst 4k limit 8k");
    network.send_udp(5000, 1000);
    let totals = network.switch.stop();
    assert!(totals.drops().iter().all(|(_, reason, _)| *reason == "shutdown"), "{}", totals.0);
    assert!(totals.sum("rx_frames") + totals.sum("missed_frames") > 5000, "{}", totals.0);
}

#[test]
fn a_port_follows_its_interfaces_mtu_or_says_why_not() {
    let config =
        "port = [{ device = 'veth1' }, { device = 'veth2' }, { device = 'veth3', mtu = 1500 }]";
    let Some(mut network) = Network::start(config, &[]) else { return };
    let set = |network: &Network, mtu: usize| {
        for (index, host) in network.hosts.iter().enumerate() {
            network.middle.run(&format!("ip link set veth{} mtu {mtu}", index + 1));
            host.run(&format!("ip link set eth0 mtu {mtu}"));
        }
    };
    set(&network, 2000);
    ping(&network.hosts[0], "-M do -s 1972 10.0.0.2");
    network.switch.process.wait_for_output("port p1: its MTU is now 2000");
    network
        .switch
        .process
        .wait_for_output("port p2: its interface has MTU 2000, but its `mtu` is 1500");
    set(&network, 9000);
    network.switch.process.wait_for_output(
        "port p0: its interface has MTU 9000, but the buffers that were made at start allow 2022",
    );
    network.send_udp(1, 8000);
    network.switch.process.wait_for_output("port p0: dropping frames as oversized");
    assert!(!testbed::run(&mut network.switch.tool("reload")).contains("p0"));

    network.middle.run("ip link delete veth2");
    network.switch.process.wait_for_output("port p1: link down");
    network.middle.run("ip link add veth2 mtu 1400 type veth peer name far mtu 1400");
    let _again = network.middle.give_to_host("far", "10.0.0.4/24");
    ping(&network.hosts[0], "10.0.0.4");
    assert!(network.middle.run("ip link show veth2").contains("mtu 1400"));
    assert_eq!(network.switch.show("ports")[1]["mtu"], 1400);
    network.switch.stop();
}

/// Sends and reads whole frames on an interface.
pub struct RawSocket(pub PacketSocket);

impl RawSocket {
    pub fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.0.send(&Default::default(), frame)
    }

    /// The next packet, with its tag back in place, and its virtio header.
    pub fn receive(&self) -> io::Result<(Vec<u8>, linux::VirtioHeader)> {
        let mut bytes = vec![0; 1 << 16];
        let linux::Packet { len, header, tag } = self.0.receive([&mut bytes, &mut []])?;
        bytes.truncate(len);
        bytes.splice(12..12, tag.into_iter().flatten());
        Ok((bytes, header))
    }
}

pub fn socket(namespace: &Namespace, interface: &str) -> RawSocket {
    namespace.enter(|| {
        let socket = PacketSocket::new().unwrap();
        socket.bind(&Interface::find(interface).unwrap()).unwrap();
        RawSocket(socket)
    })
}

pub fn next_frame(socket: &RawSocket, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    wait_for("a frame", || {
        loop {
            match socket.receive() {
                Ok((frame, _)) if is_wanted(&frame) => return Some(frame),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                _ => {}
            }
        }
    })
}

#[test]
fn an_802_1ad_tag_is_intact_after_crossing_linux_interfaces() {
    let config = "port = [{ device = 'veth1', vlan = 7 }, { device = 'veth2', vlan = 7 }, { device = 'veth3' }]";
    let Some(network) = Network::start(config, &[]) else { return };
    let [near, access, trunk] = [0, 1, 2].map(|host| socket(&network.hosts[host], "eth0"));
    let tags = [0x88, 0xa8, 0x60, 100, 0x81, 0, 0, 200, 0x88, 0xb5];
    let (plain, tagged) = (
        frame(1, None, &tags, 100),
        frame(1, None, &[&[0x81, 0, 0x60, 7], &tags[..]].concat(), 104),
    );
    near.send(&plain).unwrap();
    assert_eq!(
        [&access, &trunk].map(|socket| next_frame(socket, |_| true)),
        [plain.clone(), tagged.clone()]
    );
    trunk.send(&tagged).unwrap();
    assert_eq!(next_frame(&near, |_| true), plain);
    network.switch.stop();
}

#[test]
fn a_link_flapped_a_hundred_times_leaks_nothing() {
    let Some(network) = Network::start("stall_timeout = '5ms'", &["veth1", "veth2"]) else {
        return;
    };
    ping(&network.hosts[0], "10.0.0.2");
    let descriptors = network.switch.process.descriptors();
    for round in 0..100 {
        // The far end, and every other time the switch's own.
        let (namespace, name) =
            if round % 2 == 0 { (&network.hosts[1], "eth0") } else { (&network.middle, "veth2") };
        for (state, is_up) in [("down", 0), ("up", 1)] {
            namespace.run(&format!("ip link set {name} {state}"));
            network.send_udp(20, 100);
            wait_for(state, || {
                (network.middle.enter(|| network.switch.metrics()).sum("port_up", &["p1"]) == is_up)
                    .then_some(())
            });
        }
    }
    transfer(&network.hosts[0], &network.hosts[1], "10.0.0.2", 4);
    assert_eq!(network.switch.show("ports")[1]["link_changes"], 200);
    wait_for("the descriptors", || {
        (network.switch.process.descriptors() <= descriptors).then_some(())
    });
    network.switch.stop();
}

#[test]
fn a_second_switch_is_refused_an_interface_that_the_first_has() {
    let Some(network) = Network::start("", &["veth1", "veth2"]) else { return };
    let mut second = network.middle.command(OSMOSIS);
    testbed::assert_refused(
        second.args("run --socket off --metrics off veth3 veth2".split(' ')),
        1,
        "it is a port already",
    );
    ping(&network.hosts[0], "10.0.0.2");
    assert_eq!(network.switch.stop().drops(), []);
}
