//! As much of an IP packet as a bridge looks at: which flow it is of, and whether it is for a group.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::ethernet::{ADDRESSES, TAG, is_tag};

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const HOP_BY_HOP: u8 = 0;
pub(crate) const IGMP: u8 = 2;
pub(crate) const ICMPV6: u8 = 58;
pub(crate) const PIM: u8 = 103;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;
pub(crate) const SCTP: u8 = 132;
/// Stands for the protocol of a fragment, whose payload may begin anywhere.
const FRAGMENT: u8 = 44;

/// The EtherType after up to two tags, and what follows it.
#[inline(always)]
pub(crate) fn past_tags(frame: &[u8]) -> Option<(u16, &[u8])> {
    let split = |at: usize| {
        frame.get(at..)?.split_first_chunk().map(|(word, rest)| (u16::from_be_bytes(*word), rest))
    };
    match split(ADDRESSES)? {
        (outer, _) if is_tag(outer) => split(ADDRESSES + TAG)
            .filter(|(inner, _)| !is_tag(*inner))
            .or_else(|| split(ADDRESSES + 2 * TAG)),
        untagged => Some(untagged),
    }
}

/// A packet's addresses and payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packet<'a> {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: u8,
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline(always)]
    fn of_v4(bytes: &'a [u8]) -> Option<Self> {
        let header: &[u8; 20] = bytes.first_chunk().filter(|header| header[0] >> 4 == 4)?;
        let address = |at: usize| {
            IpAddr::V4(Ipv4Addr::new(header[at], header[at + 1], header[at + 2], header[at + 3]))
        };
        let (end, is_fragment) = (
            usize::from(u16::from_be_bytes([header[2], header[3]])),
            header[6] & 0x3f | header[7] != 0,
        );
        let payload =
            bytes.get(4 * usize::from(header[0] & 15)..end.min(bytes.len())).unwrap_or_default();
        Some(Self {
            source: address(12),
            destination: address(16),
            protocol: if is_fragment { FRAGMENT } else { header[9] },
            payload,
        })
    }

    #[inline(always)]
    fn of_v6(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) =
            bytes.split_first_chunk::<40>().filter(|(header, _)| header[0] >> 4 == 6)?;
        let address = |at: usize| {
            header[at..].first_chunk::<16>().map(|&octets| IpAddr::V6(Ipv6Addr::from(octets)))
        };
        let rest = &rest[..usize::from(u16::from_be_bytes([header[4], header[5]])).min(rest.len())];
        let (protocol, payload) = match (header[6], rest) {
            (HOP_BY_HOP, &[next, len, ..]) => (next, rest.get(8 + 8 * usize::from(len)..)?),
            plain => plain,
        };
        Some(Self { source: address(8)?, destination: address(24)?, protocol, payload })
    }

    #[inline(always)]
    pub fn of(frame: &'a [u8]) -> Option<Self> {
        match past_tags(frame)? {
            (IPV4, bytes) => Self::of_v4(bytes),
            (IPV6, bytes) => Self::of_v6(bytes),
            _ => None,
        }
    }
}

/// Whether it is a group that no router forwards, and that hosts need not join.
pub(crate) fn is_link_local(group: IpAddr) -> bool {
    match group {
        IpAddr::V4(group) => matches!(group.octets(), [224, 0, 0, _]),
        IpAddr::V6(group) => group.octets()[1] & 15 <= 2,
    }
}

/// The same for all frames of one flow, with or without their tags. A flow is its IP addresses and any
/// ports, or else its Ethernet addresses.
#[inline(always)]
pub(crate) fn flow_hash(frame: &[u8]) -> u32 {
    let word = |address| match address {
        IpAddr::V4(address) => u64::from(u32::from_ne_bytes(address.octets())),
        IpAddr::V6(address) => {
            let bits = u128::from_ne_bytes(address.octets());
            (bits as u64).wrapping_add((bits >> 64) as u64)
        }
    };
    let bits = match Packet::of(frame) {
        Some(Packet { source, destination, protocol, payload }) => {
            let ports = payload
                .first_chunk()
                .filter(|_| matches!(protocol, TCP | UDP | SCTP))
                .map_or(0, |&it| u32::from_ne_bytes(it));
            word(source).rotate_left(32) ^ word(destination) ^ u64::from(ports).rotate_left(13)
        }
        None => [0, 4]
            .map(|at| {
                frame
                    .get(at..)
                    .and_then(<[u8]>::first_chunk)
                    .map_or(0, |&it| u64::from_ne_bytes(it))
            })
            .into_iter()
            .fold(0, |bits: u64, more| bits.rotate_left(7) ^ more),
    };
    let product = u128::from(bits) * 0x9e37_79b9_7f4a_7c15;
    ((product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as u32
}
