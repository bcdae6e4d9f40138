//! Peers, pipes and disks that stop, run out or get it wrong. None may block the switch, and each
//! is named in its log.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use pcap_file::pcap::PcapReader;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use testbed::{
    Exclusive, Namespace, Process, RawPort, Switch, assert_refused, frame, has, run, tempdir,
    wait_for, write_pcap,
};

use crate::interfaces::ping;
use crate::{OSMOSIS, PATIENT, raw_rig, threads};

fn memif_socket() -> OwnedFd {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .unwrap()
}

fn memif(path: &Path) -> String {
    format!("socket-abstract=no,socket={}", path.display())
}

fn start(devices: &[&str]) -> Switch {
    Switch::start(Command::new(OSMOSIS), &threads(1, true), devices)
}

fn make_pipe(path: &Path) {
    run(Command::new("mkfifo").arg(path));
}

#[test]
fn a_memif_server_that_never_answers_blocks_nothing() {
    let (_turn, folder, server) = (Exclusive::acquire(), tempdir().unwrap(), memif_socket());
    let path = folder.path().join("memif");
    net::bind(&server, &SocketAddrUnix::new(&path).unwrap()).unwrap();
    net::listen(&server, 0).unwrap();
    let mut switch = start(&[&format!("net_memif0,role=client,{}", memif(&path))]);
    // The first try fills the server's backlog.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(switch.show("ports")[0]["state"], "no link");
    assert_eq!(switch.metrics().sum("port_up", &[]), 0);
    drop(server);
    fs::remove_file(&path).unwrap();
    let _server = RawPort::open("net_memif", &format!("role=server,{}", memif(&path)));
    switch.process.wait_for_output("port p0: link up");
    switch.stop();
}

#[test]
fn a_vhost_server_that_never_answers_is_given_up() {
    let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
    let path = folder.path().join("vhost");
    let _server = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let switch = start(&["net_null0,no-rx=1"]);
    assert_refused(
        &mut switch.tool(&format!("port add net_virtio_user0,path={}", path.display())),
        2,
        "no driver took it",
    );
    switch.stop();
}

#[test]
fn totals_that_nobody_reads_do_not_keep_the_switch_from_stopping() {
    let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
    make_pipe(&folder.path().join("out"));
    let mut pipe = File::options().read(true).write(true).open(folder.path().join("out")).unwrap();
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(b".").is_ok() {}
    let line = "exec \"$0\" run --socket off --metrics off net_null0,no-rx=1 >out";
    let mut switch =
        Process::spawn(Command::new("sh").args(["-c", line, OSMOSIS]).current_dir(&folder));
    switch.wait_for_output("ready");
    switch.signal(libc::SIGTERM);
    assert_eq!(wait_for("the switch to stop", || switch.exit()).code(), Some(1));
    assert!(switch.stderr().contains("standard output is not being read"));
}

#[test]
fn a_log_that_nobody_reads_blocks_nothing() {
    if !has(&["root", "ip", "ping"]) {
        return;
    }
    let (_turn, middle) = (Exclusive::acquire(), Namespace::create());
    let hosts = [1, 2].map(|n| middle.add_host(&format!("veth{n}"), &format!("10.0.0.{n}/24")));
    let (log, mut pipe) = std::io::pipe().unwrap();
    let mut command = middle.command(OSMOSIS);
    command.args("run --socket off --metrics off --arbiter-core inline veth1 veth2".split(' '));
    let mut switch =
        Process::spawn_logging_to(&mut command, Stdio::from(pipe.try_clone().unwrap()));
    assert!(BufReader::new(&log).lines().any(|line| line.unwrap().contains("ready")));
    rustix::io::ioctl_fionbio(&pipe, true).unwrap();
    while pipe.write(b".").is_ok() {}
    rustix::io::ioctl_fionbio(&pipe, false).unwrap();
    for _ in 0..3 {
        hosts[1].run("ip link set eth0 down");
        std::thread::sleep(std::time::Duration::from_millis(300));
        hosts[1].run("ip link set eth0 up");
        ping(&hosts[0], "10.0.0.2");
    }
    switch.signal(libc::SIGTERM);
    assert!(wait_for("the switch to stop", || switch.exit()).success());
}

#[test]
fn pcap_pipes_whose_other_ends_stop_block_nothing_and_go_on_whole() {
    let mut rig = raw_rig("", &["", "mtu = 9000"]);
    let folder = tempdir().unwrap();
    let [input, output, file] = ["in", "out", "file"].map(|name| folder.path().join(name));
    [&input, &output].into_iter().for_each(|path| make_pipe(path));
    let device = format!("net_pcap0,rx_pcap={},tx_pcap={}", input.display(), output.display());
    run(&mut rig
        .switch
        .tool(&format!("port add {device} mtu=9000 static_addresses=02:00:00:00:00:02")));
    // Each is longer than a pipe takes in one piece, and together they are more than it holds.
    let frames: Vec<_> =
        (0..50).map(|number| frame(1, Some(2), &[0x88, 0xb5, number], 9000)).collect();
    frames.iter().for_each(|frame| rig.ports[1].send(frame.clone()));
    rig.ports[1].send(frame(1, None, &[0x88, 0xb5], 60));
    assert_eq!(rig.ports[0].receive().len(), 60);

    write_pcap(&file, [frame(2, Some(1), &[0x88, 0xb5], 100)]);
    let mut writer = File::options().write(true).open(&input).unwrap();
    writer.write_all(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(rig.ports[1].receive(), frame(2, Some(1), &[0x88, 0xb5], 100));

    let mut reader = PcapReader::new(File::open(&output).unwrap()).unwrap();
    frames
        .iter()
        .for_each(|frame| assert_eq!(reader.next_packet().unwrap().unwrap().data(), frame));
    assert_eq!(rig.finish().drops(), []);
}

#[test]
fn a_full_disk_is_named_and_leaves_a_whole_file() {
    let mut rig = raw_rig("", &[""]);
    let mut capture = Process::spawn(&mut rig.switch.tool("capture -w /dev/full"));
    capture.wait_for_output("No space left on device");
    if !has(&["root", "mount"]) {
        return;
    }
    let folder = tempdir().unwrap();
    run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=16k", "none"]).arg(folder.path()));
    let path = folder.path().join("out.pcap");
    let added = rig.switch.tool(&format!("port add net_pcap0,tx_pcap={}", path.display())).status();
    let file = File::open(&path);
    run(Command::new("umount").arg("--lazy").arg(folder.path()));
    assert!(added.unwrap().success());
    (0..30).for_each(|_| rig.ports[0].send(frame(0, None, &[], 1000)));
    rig.switch.process.wait_for_output("out.pcap: No space left on device");
    wait_for("the switch to read", || {
        (rig.switch.metrics().sum("rx_frames_total", &[]) == 30).then_some(())
    });
    let totals = rig.finish();
    assert_eq!((totals.sum("tx_frames"), totals.drops()), (16, vec![("p1", "refused", 14)]));
    assert_eq!(file.unwrap().metadata().unwrap().len(), 24 + 16 * (16 + 1000));
}

#[test]
fn idle_connections_use_up_neither_the_descriptors_nor_the_log() {
    if !has(&["root", "ip", "ping", "prlimit"]) {
        return;
    }
    let (_turn, middle, folder) = (Exclusive::acquire(), Namespace::create(), tempdir().unwrap());
    let hosts = [1, 2].map(|n| middle.add_host(&format!("veth{n}"), &format!("10.0.0.{n}/24")));
    let [memif_path, vhost_path] = ["memif", "vhost"].map(|name| folder.path().join(name));
    let devices = [
        format!("net_memif0,role=server,{}", memif(&memif_path)),
        format!("net_vhost0,iface={}", vhost_path.display()),
    ];
    let mut command = middle.command("prlimit");
    command.args(["--nofile=1024:1024", OSMOSIS]);
    let switch =
        Switch::start(command, &threads(1, true), &["veth1", "veth2", &devices[0], &devices[1]]);
    ping(&hosts[0], "10.0.0.2");
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let connect = |_| {
        let socket = memif_socket();
        net::sockopt::set_socket_timeout(
            &socket,
            net::sockopt::Timeout::Send,
            Some(testbed::PATIENCE),
        )
        .unwrap();
        net::connect(&socket, &SocketAddrUnix::new(&memif_path).unwrap()).unwrap();
        (socket, UnixStream::connect(&vhost_path).unwrap())
    };
    // These are gone before the driver has greeted them.
    (0..300).map(connect).for_each(drop);
    let _idle: Vec<_> = (0..1100).map(connect).collect();
    let _peers = [
        RawPort::open("net_memif", &memif(&memif_path)).connected(),
        RawPort::open("net_virtio_user", &format!("path={}", vhost_path.display())).connected(),
    ];
    ping(&hosts[0], "10.0.0.2");
    wait_for("all links", || {
        switch.show("ports").iter().all(|port| port["state"] == "up").then_some(())
    });
    let log = switch.process.stderr();
    assert!(
        switch.process.descriptors() < 200
            && log.lines().count() < 100
            && !log.contains("link down"),
        "{log}"
    );
    switch.stop();
}

#[test]
fn a_refused_memif_peer_is_logged_and_leaves_no_descriptor() {
    let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
    let socket = memif(&folder.path().join("memif"));
    let mut switch = start(&[&format!("net_memif0,role=server,secret=right,{socket}")]);
    let descriptors = switch.process.descriptors();
    for (arguments, queues, words) in [
        ("id=7", 1, "id 7: refused the peer: ID not found"),
        ("secret=wrong", 1, "id 0: refused the peer: Incorrect secret"),
        ("secret=right", 2, "Invalid ring index. A port has one queue each way"),
    ] {
        let _client = RawPort::with_queues("net_memif", &format!("{arguments},{socket}"), queues);
        switch.process.wait_for_output(words);
    }
    wait_for("the descriptors", || (switch.process.descriptors() <= descriptors).then_some(()));
    let mut client = start(&[&format!("net_memif0,role=client,secret=wrong,{socket}")]);
    client.process.wait_for_output("the peer disconnected: Incorrect secret");
    client.stop();
    let _client = RawPort::open("net_memif", &format!("secret=right,{socket}")).connected();
    switch.stop();
}

#[test]
fn sockets_that_a_driver_would_get_wrong_are_refused_with_the_cause() {
    let long = format!("/tmp/{}", "x".repeat(103));
    for (device, words) in [
        (format!("net_vhost0,iface={long}"), "has 108 bytes, and the limit is 107"),
        ("net_pcap0,rx_pcap=/tmp".into(), "/tmp is not a file"),
        (format!("net_vhost0,client=1,iface={long}"), "has 108 bytes"),
        (format!("net_virtio_user0,path={long}"), "has 108 bytes"),
        (format!("net_memif0,role=server,socket={}", &long[..107]), "the limit is 106"),
        (format!("net_memif0,secret={}", &long[..25]), "`secret` has at most 24 bytes"),
        (
            "net_vhost0,iface=/no/such/vm.sock".into(),
            "error: port p0 (net_vhost0): there is no folder /no/such",
        ),
        (
            "net_memif0,role=server,socket-abstract=no,socket=/no/such/a".into(),
            "there is no folder /no/such",
        ),
    ] {
        assert_refused(
            Command::new(OSMOSIS).args(["run", "--socket=off", "--metrics=off", &device]),
            2,
            words,
        );
    }
    // Only what DPDK says of this very device is quoted.
    let output = Command::new(OSMOSIS)
        .args(["run", "--socket=off", "--metrics=off", "net_nonesuch0"])
        .output();
    let said = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(!said.split_once("error: ").unwrap().1.contains("huge"), "{said}");
}

#[test]
fn a_full_address_table_is_logged() {
    let config = format!("{PATIENT}bridge.addresses = 16\n{}", threads(1, true));
    let mut rig = testbed::RawRig::start(OSMOSIS, &config, &[("", ""), ("", "")]);
    (0..17).for_each(|station| rig.ports[0].send(frame(station, None, &[], 60)));
    rig.switch.process.wait_for_output("the address table is full, with 16");
    rig.finish();
}
