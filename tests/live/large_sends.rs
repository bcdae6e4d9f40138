//! TCP packets of up to 64 KiB, which cross whole and are cut only where they must be.

use std::os::unix::net::UnixListener;
use std::process::Command;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use testbed::{
    Exclusive, Frontend, Guest, Namespace, RawPort, Switch, frame, large_send, tempdir, wait_for,
};

use crate::interfaces::{Network, ping, transfer};
use crate::{OSMOSIS, PATIENT, threads};

const SEGMENT: u16 = 1448;

/// Three guests, of which the last takes no large sends, and a memif with a ring of eight slots.
/// Station `n` is on port `pn`.
struct Rig {
    guests: [Frontend; 3],
    memif: RawPort,
    switch: Switch,
    _turn: Exclusive,
}

impl Rig {
    fn start(keys: [&str; 4]) -> Self {
        let (_turn, folder) = (Exclusive::acquire(), tempdir().unwrap());
        let path = |port: usize| folder.path().join(port.to_string()).display().to_string();
        let listeners = [0, 1, 2].map(|port| UnixListener::bind(path(port)).unwrap());
        let table = |(port, keys)| {
            let device =
                if port < 3 { format!("net_vhost{port},client=1,iface=") } else { "memif:".into() };
            format!("[[port]]\ndevice = '{device}{}'\n{keys}\n", path(port))
        };
        let ports: String = keys.into_iter().enumerate().map(table).collect();
        let switch = Switch::start(
            Command::new(OSMOSIS),
            &format!("{PATIENT}{}{ports}", threads(1, true)),
            &[],
        );
        let guests = [0, 1, 2].map(|port| Frontend::accept(&listeners[port], port < 2));
        let memif =
            RawPort::open("net_memif", &format!("socket-abstract=no,rsize=3,socket={}", path(3)))
                .connected();
        wait_for("all links", || (switch.metrics().sum("port_up", &[]) == 4).then_some(()));
        Self { guests, memif, switch, _turn }
    }
}

fn noise(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Reads frames until they have carried `payload`. Each must be as a NIC would have sent it.
#[track_caller]
fn assert_cut(payload: &[u8], mut next: impl FnMut() -> Vec<u8>) {
    for (index, part) in payload.chunks(SEGMENT.into()).enumerate() {
        let frame = next();
        let SlicedPacket {
            net: Some(NetSlice::Ipv4(ip)),
            transport: Some(TransportSlice::Tcp(tcp)),
            ..
        } = SlicedPacket::from_ethernet(&frame).unwrap()
        else {
            panic!("frame {index} is not TCP");
        };
        let ip = ip.header().to_header();
        assert_eq!(
            (tcp.sequence_number(), tcp.payload()),
            (index as u32 * u32::from(SEGMENT), part)
        );
        assert_eq!(
            [ip.header_checksum, tcp.checksum()],
            [ip.calc_header_checksum(), tcp.calc_checksum_ipv4(ip.source, ip.destination).unwrap()]
        );
    }
}

#[test]
fn a_flooded_large_send_stays_whole_or_is_cut_as_each_port_needs() {
    let mut rig = Rig::start(["vlan = 7", "trunk = [7]", "vlan = 7", "trunk = [7]"]);
    for len in [65_160, 3000, 20_001] {
        let payload = noise(len);
        let (mut header, mut packet) = large_send(0, 9, &payload, SEGMENT);
        rig.guests[0].send(header, &packet);
        // The tag moves the end of the headers and the start of the checksum.
        packet.splice(12..12, [0x81, 0, 0, 7]);
        (header[2], header[6]) = (header[2] + 4, header[6] + 4);
        assert!(rig.guests[1].receive() == (header, packet));
        assert_cut(&payload, || {
            Some(rig.guests[2].receive()).filter(|(header, _)| *header == [0; 10]).unwrap().1
        });
        assert_cut(&payload, || rig.memif.receive());
    }
    let totals = rig.switch.stop();
    assert_eq!((totals.sum("rx_frames"), totals.drops()), (3, vec![]));
}

#[test]
fn a_packet_too_long_for_a_buffer_and_a_lone_checksum_are_finished_as_they_arrive() {
    let mut rig = Rig::start([""; 4]);
    for len in [65_400, 100] {
        let (mut header, packet) = large_send(0, 9, &noise(len), SEGMENT);
        header[1] = u8::from(len > SEGMENT.into());
        rig.guests[0].send(header, &packet);
        assert_cut(&noise(len), || rig.guests[1].receive().1);
        assert_cut(&noise(len), || rig.memif.receive());
    }
    assert_eq!(rig.switch.stop().drops(), []);
}

#[test]
fn a_guest_whose_headers_lie_gets_nothing_through() {
    let mut rig = Rig::start(["", "mtu = 1000", "", ""]);
    let (header, packet) = large_send(0, 9, &noise(20_000), SEGMENT);
    let with = |at: usize, bytes: &[u8]| {
        let mut header = header;
        header[at..][..bytes.len()].copy_from_slice(bytes);
        header
    };
    let altered = |at: usize, byte| [&packet[..at], &[byte], &packet[at + 1..]].concat();
    for (header, packet) in [
        // Segments that are too long, and segments of nothing.
        (with(4, &9000_u16.to_le_bytes()), packet.clone()),
        (with(4, &[0, 0]), packet.clone()),
        // It is not TCP at all.
        (header, altered(23, 17)),
        // IP fragments, which the switch has not offered to make.
        (with(1, &[3]), altered(23, 17)),
        // Its TCP header is too short to be one.
        (header, altered(46, 0x10)),
    ] {
        rig.guests[0].send(header, &packet);
    }
    rig.guests[0].send(header, &packet);
    rig.guests[0].send([0; 10], &frame(0, None, &[], 60));
    assert_cut(&noise(20_000), || rig.memif.receive());
    assert_eq!(rig.guests[1].receive().1.len(), 60);
    assert_eq!(rig.memif.receive().len(), 60);
    assert_eq!(
        rig.switch.stop().drops(),
        [("p0", "oversized", 3), ("p0", "malformed", 2), ("p1", "output_mtu", 1)]
    );
}

/// The mean length of what a port has received and of what it has sent.
pub fn mean_lengths(namespace: &Namespace, switch: &Switch, port: &str) -> [u64; 2] {
    let metrics = namespace.enter(|| switch.metrics());
    ["rx", "tx"].map(|way| {
        metrics.sum(&format!("{way}_bytes_total"), &[port])
            / metrics.sum(&format!("{way}_frames_total"), &[port])
    })
}

#[test]
fn tcp_stays_whole_through_a_trunk_and_is_cut_for_a_device_of_dpdks() {
    let config = "port = [{ device = 'veth1', vlan = 7 }]";
    let Some(network) = Network::start(config, &[]) else { return };
    let Network { switch, hosts, middle, .. } = &network;
    middle.run("ip link add near up type veth peer name far");
    middle.run("ip link set veth3 up");
    let config = "port = [{ device = 'far', trunk = [7] }, { device = 'veth2', vlan = 7 }, { device = 'net_af_packet0,iface=veth3', vlan = 7 }]";
    let other = Switch::start(middle.command(OSMOSIS), &format!("{PATIENT}{config}"), &[]);
    testbed::run(&mut switch.tool("port add near trunk=7"));
    ping(&hosts[0], "10.0.0.2");
    transfer(&hosts[0], &hosts[1], "10.0.0.2", 32);
    assert!(mean_lengths(middle, &other, "p1")[1] > 3000);
    // That driver cannot carry TCP from a veth, so a single packet goes to it.
    let (payload, far_end) = (noise(30_000), crate::interfaces::socket(&hosts[2], "eth0"));
    let (header, packet) = large_send(8, 9, &payload, SEGMENT);
    crate::interfaces::socket(&hosts[0], "eth0").0.send(&header, &packet).unwrap();
    assert_cut(&payload, || {
        crate::interfaces::next_frame(&far_end, |frame| frame[..12] == packet[..12])
    });
    assert_eq!([other.stop().drops().len(), network.switch.stop().drops().len()], [0, 0]);
}

#[test]
fn a_linux_guest_with_two_queues_sends_and_takes_large_sends() {
    if !Guest::is_possible() || !testbed::has(&["iperf3"]) {
        return;
    }
    let folder = tempdir().unwrap();
    let socket = folder.path().join("guest");
    let device = format!("net_vhost0,client=1,queues=2,iface={}", socket.display());
    let Some(network) = Network::start(&threads(2, true), &[&device, "veth1"]) else { return };
    let mut guest = Guest::boot_on_vhost(&network.middle, &socket, 2, "10.0.0.9/24");
    ping(&network.hosts[0], "10.0.0.9");
    let mut server =
        testbed::Process::spawn(network.hosts[0].command("iperf3").args(["-s", "--forceflush"]));
    server.wait_for_output("listening");
    for way in ["", "-R"] {
        let report = guest.run(&format!("/usr/bin/iperf3 -c 10.0.0.1 -P 4 -n 32M {way}"));
        assert!(report.ends_with("iperf Done."), "{report}");
    }
    assert_eq!(guest.run("ls /sys/class/net/eth0/queues | wc -l"), "4");
    let lengths = mean_lengths(&network.middle, &network.switch, "p0");
    assert!(lengths.iter().all(|&mean| mean > 2000), "{lengths:?}");
    assert_eq!(network.switch.stop().drops(), []);
}
