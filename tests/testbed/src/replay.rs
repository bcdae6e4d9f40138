//! Traffic with no generator in the way: each port replays a file of frames for hosts on the other ports.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use dataplane::frame::ethernet::Address;
use dataplane::protocols::{End, Lacpdu};
use etherparse::PacketBuilder;
use pcap_file::pcap::{PcapPacket, PcapWriter};

const FRAMES: usize = 1024;
const PORT_BYTE: usize = 3;
const VLAN: u8 = 10;

/// What the frames are, and where they go.
#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    /// IPv4 without tags, from every port to every other.
    Plain,
    /// The same with IPv4 or IPv6 at random.
    BothVersions,
    /// The odd ports are trunks, and the even ones access ports. Every frame goes from one kind to the other.
    AccessAndTrunks,
    /// Each port sends only to the next but one, which two workers give to the same worker.
    Pairs,
    /// As `Plain`, but the first two ports are one bond, and so send nothing to each other.
    Bonded,
}

/// The shape of the traffic.
#[derive(Clone, Copy)]
pub struct Replay {
    /// At least two.
    pub ports: usize,
    /// Each sends as often as the others.
    pub hosts_per_port: usize,
    /// In each file.
    pub frames: usize,
    /// Of every frame.
    pub frame_len: usize,
    /// What the frames are.
    pub mix: Mix,
}

fn address(port: usize, host: usize) -> [u8; 6] {
    let [.., high, low] = host.to_be_bytes();
    let mut address = [2, 0, 0, 0, high, low];
    address[PORT_BYTE] = port as u8;
    address
}

/// The LACPDU of a partner that is ready, for the member at `port` of a switch that has [`Replay::BOND`].
fn agreement(port: usize) -> Vec<u8> {
    let end = |system: [u8; 6]| End {
        system_priority: 0x8000,
        system: Address::from_octets(system),
        key: 1,
        port_priority: 0x8000,
        port: port as u16 + 1,
        state: 0x3d,
    };
    let (actor, partner) = (end([2, 2, 0, 0, 0, 0]), end([2, 1, 0, 0, 0, 0]));
    Lacpdu { actor, partner }.emit(actor.system)
}

/// Writes `frames` to a pcap file.
pub fn write_pcap(path: &Path, frames: impl IntoIterator<Item = Vec<u8>>) {
    let mut file = PcapWriter::new(File::create(path).unwrap()).unwrap();
    for frame in frames {
        file.write_packet(&PcapPacket::new(Duration::ZERO, frame.len() as u32, frame).unwrap())
            .unwrap();
    }
}

impl Replay {
    /// What a file needs for [`Mix::Bonded`].
    pub const BOND: &str = "[bridge]\naddress = '02:01:00:00:00:00'\n[[bond]]\nname = 'bond'\nports = ['p0', 'p1']\nlacp_rate = 'slow'\n";

    /// Files of 1,024 frames of 64 bytes, or of as many as it takes for each host to send.
    pub const fn new(ports: usize, hosts_per_port: usize) -> Self {
        let frames = if hosts_per_port > FRAMES { hosts_per_port } else { FRAMES };
        Self { ports, hosts_per_port, frames, frame_len: 64, mix: Mix::Plain }
    }

    /// The port of the host that `frame` is for.
    pub fn home_port(frame: &[u8]) -> usize {
        frame[PORT_BYTE].into()
    }

    /// Writes the files, and returns a device string for each port. A port counts and frees what
    /// it is given.
    pub fn devices(self, directory: &Path) -> Vec<String> {
        let mut rng = fastrand::Rng::with_seed(1);
        let device = |port| {
            let path = directory.join(format!("in{port}.pcap"));
            let frames = (0..self.frames)
                .map(|index| self.frame(port, index % self.hosts_per_port, &mut rng));
            write_pcap(
                &path,
                frames.chain((self.mix == Mix::Bonded && port < 2).then(|| agreement(port))),
            );
            format!("net_pcap{port},rx_pcap={},infinite_rx=1", path.display())
        };
        (0..self.ports).map(device).collect()
    }

    /// The keys that `port` needs in its table.
    pub fn keys(self, port: usize) -> String {
        match (self.mix, port % 2) {
            (Mix::AccessAndTrunks, 0) => format!("vlan = {VLAN}"),
            (Mix::AccessAndTrunks, _) => format!("trunk = [{VLAN}]"),
            _ => String::new(),
        }
    }

    fn frame(self, port: usize, host: usize, rng: &mut fastrand::Rng) -> Vec<u8> {
        let step = match self.mix {
            Mix::Plain | Mix::BothVersions => rng.usize(1..self.ports),
            Mix::AccessAndTrunks => 1 + 2 * rng.usize(..self.ports / 2),
            Mix::Pairs => 2,
            Mix::Bonded if port < 2 => rng.usize(2..self.ports) - port,
            Mix::Bonded => rng.usize(1..self.ports),
        };
        let (source, destination) = (
            address(port, host),
            address((port + step) % self.ports, rng.usize(..self.hosts_per_port)),
        );
        let (ethernet, ip) =
            (PacketBuilder::ethernet2(source, destination), |[.., a, b, c]: [u8; 6]| [10, a, b, c]);
        let headers = match self.mix == Mix::BothVersions && rng.bool() {
            true => ethernet.ipv6([1; 16], [2; 16], 64).udp(1024, 1024),
            false => ethernet.ipv4(ip(source), ip(destination), 64).udp(1024, 1024),
        };
        let (payload, mut frame) = (vec![0; self.frame_len - headers.size(0)], Vec::new());
        headers.write(&mut frame, &payload).unwrap();
        if self.mix == Mix::AccessAndTrunks && port % 2 == 1 {
            frame.splice(12..12, [0x81, 0, 0, VLAN]);
        }
        frame
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} x {}", self.ports, self.hosts_per_port)?;
        f.write_str(match self.mix {
            Mix::Plain => "",
            Mix::BothVersions => ", IPv4 and IPv6",
            Mix::AccessAndTrunks => ", access ports and trunks",
            Mix::Pairs => ", in pairs",
            Mix::Bonded => ", with a bond",
        })?;
        if self.frames == FRAMES { Ok(()) } else { write!(f, ", files of {}", self.frames) }
    }
}
