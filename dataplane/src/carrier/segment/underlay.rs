//! What a datagram travels in: a tagged Ethernet frame, UDP on a device, or UDP through the kernel.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::ops::Range;

use arrayvec::ArrayVec;
use bytes::{Buf, BufMut};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacket, IpNumber, Ipv4Header, Ipv4Slice, UdpSlice,
};

use super::{MAX_UPLINKS, Rejection};
use crate::frame::ethernet::{CUSTOMER_TAG, HEADER, MIN_FRAME, TAG};
use crate::frame::ip::IPV4;

pub(super) type Mac = [u8; 6];
pub(super) const BROADCAST: Mac = [0xff; 6];

/// IEEE 802's second local experimental EtherType.
const FABRIC: u16 = 0x88b6;
const ARP: u16 = 0x0806;
const IPV4_AND_UDP: usize = 28;
const IPV6_AND_UDP: usize = 48;
const TIME_TO_LIVE: u8 = 64;
const CONTROL_PRIORITY: u16 = 7 << 13;
/// The traffic classes of IP: network control (CS6), and best effort that understands ECN.
const CONTROL_CLASS: u8 = 0xc0;
const DATA_CLASS: u8 = 0x02;
const CONGESTION_EXPERIENCED: u8 = 0x03;

/// How one node's uplinks carry its datagrams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Underlay {
    /// On one Ethernet segment.
    Ethernet {
        /// For hellos, requests, grants, census and acknowledgements.
        control_vlan: u16,
        /// For cells.
        data_vlan: u16,
    },
    /// In UDP over IPv4, on devices that the node drives itself.
    Device {
        /// One for each uplink. Without any, the other nodes are on the same subnet.
        gateways: ArrayVec<Ipv4Addr, MAX_UPLINKS>,
    },
    /// In UDP, through sockets whose driver reads and writes a [`SocketHeader`].
    Socket,
}

impl Underlay {
    /// What comes before a datagram in its buffer.
    pub(super) fn header_bytes(&self) -> usize {
        match self {
            Self::Ethernet { .. } => HEADER + TAG,
            Self::Device { .. } => HEADER + IPV4_AND_UDP,
            Self::Socket => SocketHeader::BYTES,
        }
    }

    /// What comes before one on the wire: outside the MTU, and within it.
    pub(super) fn overhead(&self, is_v6: bool) -> (usize, usize) {
        match self {
            Self::Ethernet { .. } => (HEADER + TAG, 0),
            _ => (HEADER, if is_v6 { IPV6_AND_UDP } else { IPV4_AND_UDP }),
        }
    }
}

/// What comes first in a buffer from or for a UDP socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketHeader {
    /// The other end.
    pub peer: SocketAddr,
    /// The DSCP and ECN fields.
    pub class: u8,
    /// The length of each of the datagrams that follow, but the last.
    pub segment: u16,
}

impl SocketHeader {
    /// Its length.
    pub const BYTES: usize = 24;

    /// Writes it at the start of `out`.
    #[inline]
    pub fn emit(self, mut out: &mut [u8]) {
        out.put_u128(match self.peer.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().into(),
            IpAddr::V6(address) => address.into(),
        });
        [self.peer.port(), self.class.into(), self.segment, 0]
            .into_iter()
            .for_each(|it| out.put_u16(it));
    }

    /// Reads the start of a buffer.
    #[inline]
    pub fn parse(buffer: &[u8]) -> Option<Self> {
        let mut bytes = buffer.get(..Self::BYTES)?;
        let peer =
            SocketAddr::new(Ipv6Addr::from(bytes.get_u128()).to_canonical(), bytes.get_u16());
        Some(Self { peer, class: bytes.get_u16() as u8, segment: bytes.get_u16() })
    }
}

/// Where one path leads.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Destination {
    /// That of the other uplink, or over UDP of the next hop once ARP has found it.
    pub mac: Option<Mac>,
    pub address: Option<SocketAddr>,
}

/// The datagrams that one buffer holds.
pub(super) struct Arrival {
    pub bytes: Range<usize>,
    /// The length of each but the last.
    pub segment: usize,
    /// On Ethernet, its source and its VLAN.
    pub link: Option<(Mac, u16)>,
    pub is_marked: bool,
}

/// One uplink's end of the underlay.
#[derive(Debug)]
pub(super) struct Interface {
    pub underlay: Underlay,
    pub mac: Mac,
    /// Both are for a [`Underlay::Device`].
    pub address: SocketAddrV4,
    pub gateway: Option<Ipv4Addr>,
}

impl Interface {
    /// The VLAN that a class of datagram belongs on.
    pub fn vlan(&self, is_control: bool) -> Option<u16> {
        let Underlay::Ethernet { control_vlan, data_vlan } = self.underlay else { return None };
        Some(if is_control { control_vlan } else { data_vlan })
    }

    /// Whose MAC address must be asked for to reach `to`.
    pub fn next_hop(&self, to: &Destination) -> Option<Ipv4Addr> {
        match (&self.underlay, to.address?) {
            (Underlay::Device { .. }, SocketAddr::V4(address)) => {
                self.gateway.or(Some(*address.ip()))
            }
            _ => None,
        }
    }

    /// Writes the headers of `frame`, which ends where its datagram does. `None` if the way is not known yet.
    #[inline]
    pub fn emit(&self, to: &Destination, is_control: bool, frame: &mut [u8]) -> Option<()> {
        let (len, mut out) = ((frame.len() - self.underlay.header_bytes()) as u16, frame);
        let class = if is_control { CONTROL_CLASS } else { DATA_CLASS };
        match (&self.underlay, to.address) {
            (Underlay::Socket, peer) => SocketHeader { peer: peer?, class, segment: len }.emit(out),
            (Underlay::Ethernet { .. }, _) => {
                out.put_slice([to.mac?, self.mac].as_flattened());
                let control =
                    self.vlan(is_control)? | if is_control { CONTROL_PRIORITY } else { 0 };
                [CUSTOMER_TAG, control, FABRIC].into_iter().for_each(|word| out.put_u16(word));
            }
            (Underlay::Device { .. }, Some(SocketAddr::V4(peer))) => {
                let [source, destination] = [self.address, peer].map(|end| end.ip().octets());
                let mut ip =
                    Ipv4Header::new(len + 8, TIME_TO_LIVE, IpNumber::UDP, source, destination)
                        .ok()?;
                (ip.dscp, ip.ecn) = ((class >> 2).try_into().ok()?, (class & 3).try_into().ok()?);
                ip.dont_fragment = true;
                ip.header_checksum = ip.calc_header_checksum();
                out.put_slice([to.mac?, self.mac].as_flattened());
                out.put_u16(IPV4);
                out.put_slice(&ip.to_bytes());
                // The datagram has a check of its own, so UDP's is left out.
                [self.address.port(), peer.port(), len + 8, 0]
                    .into_iter()
                    .for_each(|word| out.put_u16(word));
            }
            (Underlay::Device { .. }, _) => return None,
        }
        Some(())
    }

    /// Finds the datagrams in a buffer.
    #[inline]
    pub fn parse(&self, frame: &[u8]) -> Result<Arrival, Rejection> {
        let start = self.underlay.header_bytes();
        let header = frame.get(..start).ok_or(Rejection::Truncated)?;
        let word = |at: usize| (&header[at..]).get_u16();
        let whole = Arrival {
            bytes: start..frame.len(),
            segment: frame.len(),
            link: None,
            is_marked: false,
        };
        let is_marked = |class: u8| class & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED;
        let arrival = match self.underlay {
            Underlay::Socket => SocketHeader::parse(frame).map(|header| Arrival {
                segment: header.segment.max(1).into(),
                is_marked: is_marked(header.class),
                ..whole
            }),
            Underlay::Ethernet { .. } if [word(12), word(16)] == [CUSTOMER_TAG, FABRIC] => header
                [6..]
                .first_chunk()
                .map(|&source| Arrival { link: Some((source, word(14) & 0xfff)), ..whole }),
            Underlay::Device { .. } if word(12) == IPV4 => {
                self.parse_udp(&frame[HEADER..]).map(|(bytes, ecn)| Arrival {
                    bytes: HEADER + bytes.start..HEADER + bytes.end,
                    is_marked: is_marked(ecn),
                    ..whole
                })
            }
            _ => None,
        };
        arrival.ok_or(Rejection::Foreign)
    }

    /// Where the payload is in a packet for this uplink, and the packet's ECN field.
    #[inline]
    fn parse_udp(&self, packet: &[u8]) -> Option<(Range<usize>, u8)> {
        let ip = Ipv4Slice::from_slice(packet).ok()?;
        let (header, udp) = (ip.header(), UdpSlice::from_slice(ip.payload().payload).ok()?);
        let is_ours = header.protocol() == IpNumber::UDP
            && !ip.is_payload_fragmented()
            && SocketAddrV4::new(header.destination_addr(), udp.destination_port()) == self.address;
        let start = header.slice().len() + udp.header_slice().len();
        is_ours.then(|| (start..start + udp.payload().len(), header.ecn().value()))
    }

    /// Reads an ARP frame, if that is what it is. Returns the address that it gives, and whether it asks for ours.
    pub fn parse_arp(&self, frame: &[u8]) -> Option<(Ipv4Addr, Mac, bool)> {
        let is_arp = matches!(self.underlay, Underlay::Device { .. })
            && frame.get(12..HEADER)? == ARP.to_be_bytes();
        let packet = ArpPacket::from_slice(frame.get(HEADER..).filter(|_| is_arp)?)
            .ok()?
            .try_eth_ipv4()
            .ok()?;
        let is_asked = packet.operation == ArpOperation::REQUEST
            && packet.target_ipv4 == self.address.ip().octets();
        Some((packet.sender_ipv4.into(), packet.sender_mac, is_asked))
    }

    /// A reply to `target` if its MAC address is given, and else a request for that.
    pub fn arp(&self, target: Ipv4Addr, mac: Option<Mac>) -> [u8; MIN_FRAME] {
        let packet = ArpEthIpv4Packet {
            operation: if mac.is_some() { ArpOperation::REPLY } else { ArpOperation::REQUEST },
            sender_mac: self.mac,
            sender_ipv4: self.address.ip().octets(),
            target_mac: mac.unwrap_or_default(),
            target_ipv4: target.octets(),
        };
        let mut frame = [0; MIN_FRAME];
        let mut out = &mut frame[..];
        out.put_slice([mac.unwrap_or(BROADCAST), self.mac].as_flattened());
        out.put_u16(ARP);
        out.put_slice(&packet.to_bytes());
        frame
    }
}
