//! The messages by which hosts join and leave groups: IGMP versions 1 to 3, and MLD versions 1 and 2.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::BufMut;

use super::start_frame;
use crate::frame::checksum::checksum;
use crate::frame::ethernet::{Address, MIN_FRAME};
use crate::frame::ip::{HOP_BY_HOP, ICMPV6, IGMP, IPV4, IPV6, PIM, Packet};

/// The sources of a switch's own queries. The first takes no part in the election of a querier, and the second always loses it.
const PROXIES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, !0, !0, !0, !0))];
const ALL_HOSTS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1)),
    IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1)),
];
const ROBUSTNESS: u8 = 2;
pub(super) const QUERY_SECONDS: u8 = 125;

/// One message, as far as snooping needs it. Sources are not told apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Membership {
    /// Who is a member?
    Query {
        /// `None` if a switch has asked on its own behalf.
        querier: Option<IpAddr>,
        /// `None` if it asks about all.
        group: Option<IpAddr>,
    },
    /// Groups, each with whether its sender wants it or may have left it.
    Report(Vec<(IpAddr, bool)>),
    /// A router's hello in PIM.
    Hello,
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// IGMP's checksum covers only its message, and that of ICMPv6 the addresses too.
fn sum(&Packet { source, destination, payload, .. }: &Packet) -> [u8; 2] {
    let [high, low] = (payload.len() as u16).to_be_bytes();
    match source {
        IpAddr::V4(_) => checksum([payload]),
        IpAddr::V6(_) => {
            checksum([&octets(source), &octets(destination), &[high, low, 0, ICMPV6], payload])
        }
    }
}

impl Membership {
    /// `None` if the frame is none of these, or is damaged.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let packet = Packet::of(frame)?;
        let (is_v6, payload) = (packet.source.is_ipv6(), packet.payload);
        let (width, at) = if is_v6 { (16, 8) } else { (4, 4) };
        let address = |bytes: &[u8]| match is_v6 {
            true => bytes.first_chunk::<16>().map(|&it| IpAddr::from(it)),
            false => bytes.first_chunk::<4>().map(|&it| IpAddr::from(it)),
        };
        let group = || address(payload.get(at..)?);
        match (packet.protocol, is_v6, *payload.first()?) {
            (PIM, _, 0x20) => Some(Self::Hello),
            _ if sum(&packet) != [0; 2] => None,
            (IGMP, false, 0x11) | (ICMPV6, true, 130) => Some(Self::Query {
                querier: Some(packet.source)
                    .filter(|source| !source.is_unspecified() && !PROXIES.contains(source)),
                group: Some(group()?).filter(|group| !group.is_unspecified()),
            }),
            (IGMP, false, 0x12 | 0x16) | (ICMPV6, true, 131) => {
                Some(Self::Report(vec![(group()?, true)]))
            }
            (IGMP, false, 0x17) | (ICMPV6, true, 132) => {
                Some(Self::Report(vec![(group()?, false)]))
            }
            (IGMP, false, 0x22) | (ICMPV6, true, 143) => {
                let (&[.., high, low], mut rest) = payload.split_first_chunk::<8>()?;
                let record = |_| {
                    let &[kind, extra, high, low] = rest.first_chunk()?;
                    let sources = usize::from(u16::from_be_bytes([high, low]));
                    let group = address(
                        &rest.split_off(..4 + width * (1 + sources) + 4 * usize::from(extra))?[4..],
                    )?;
                    // Types 2 and 4 exclude sources, and 6 gives some up. The others name those that are wanted.
                    Some((group, matches!(kind, 2 | 4) || (kind != 6 && sources > 0)))
                };
                (0..u16::from_be_bytes([high, low]))
                    .map(record)
                    .collect::<Option<_>>()
                    .map(Self::Report)
            }
            _ => None,
        }
    }
}

/// What a query asks about.
#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    All { is_v6: bool },
    Group(IpAddr),
}

/// A query in the latest version, which older hosts answer too. They have up to `patience` for that.
pub(super) fn query(source: Address, subject: Subject, patience: Duration) -> Vec<u8> {
    let (is_v6, group) = match subject {
        Subject::All { is_v6 } => (is_v6, None),
        Subject::Group(group) => (group.is_ipv6(), Some(group)),
    };
    let (from, to, millis) = (
        PROXIES[usize::from(is_v6)],
        group.unwrap_or(ALL_HOSTS[usize::from(is_v6)]),
        patience.as_millis() as u16,
    );
    let (addresses, [high, low]) = ([octets(from), octets(to)].concat(), millis.to_be_bytes());
    let mut message = if is_v6 {
        vec![130, 0, 0, 0, high, low, 0, 0]
    } else {
        vec![0x11, (millis / 100) as u8, 0, 0]
    };
    message.extend(group.map_or(vec![0; addresses.len() / 2], octets));
    message.put_slice(&[ROBUSTNESS, QUERY_SECONDS, 0, 0]);
    let total = sum(&Packet { source: from, destination: to, protocol: 0, payload: &message });
    message[2..4].copy_from_slice(&total);

    // Each has a hop limit of 1 and the router alert option.
    let (&[a, b, c, d], len) =
        (addresses.last_chunk().expect("an address has that many"), message.len() as u8);
    let mut frame = if is_v6 {
        let header = [
            &[0x60, 0, 0, 0, 0, len + 8, HOP_BY_HOP, 1],
            &addresses[..],
            &[ICMPV6, 0, 5, 2, 0, 0, 1, 0],
        ]
        .concat();
        [start_frame([0x33, 0x33, a, b, c, d], source, IPV6), header].concat()
    } else {
        let mut header = [
            &[0x46, 0xc0, 0, len + 24, 0, 0, 0x40, 0, 1, IGMP, 0, 0],
            &addresses[..],
            &[0x94, 4, 0, 0],
        ]
        .concat();
        let total = checksum([&header]);
        header[10..12].copy_from_slice(&total);
        [start_frame([0x01, 0x00, 0x5e, b & 0x7f, c, d], source, IPV4), header].concat()
    };
    frame.extend(message);
    frame.resize(frame.len().max(MIN_FRAME), 0);
    frame
}
