//! The Ethernet header, as far as a bridge reads it.

use std::fmt;
use std::str::FromStr;

use control::Lane;

use super::DropReason;

/// Two addresses and an EtherType.
pub const HEADER: usize = 14;
/// An 802.1Q or 802.1ad tag.
pub const TAG: usize = 4;
/// The shortest frame on a wire, without its check sequence. Virtual ports send shorter ones.
pub const MIN_FRAME: usize = 60;
/// The longest frame that the switch carries, without its check sequence.
pub const MAX_FRAME: usize = 9216;
/// The preamble, the check sequence and the gap between frames.
pub const FRAMING: usize = 24;

/// Where a tag goes.
pub(crate) const ADDRESSES: usize = 12;
/// The only kind of tag that names a VLAN here. An 802.1ad tag is part of the payload.
pub(crate) const CUSTOMER_TAG: u16 = 0x8100;

/// The longest frame at a port: `mtu`, the header and two tags.
pub fn max_frame(mtu: usize) -> usize {
    (mtu + HEADER + 2 * TAG).min(MAX_FRAME)
}

/// An 802.1Q tag. `control` holds the priority, the drop bit and the VLAN.
pub(crate) fn tag(control: u16) -> [u8; TAG] {
    (u32::from(CUSTOMER_TAG) << 16 | u32::from(control)).to_be_bytes()
}

pub(crate) fn is_tag(ethertype: u16) -> bool {
    matches!(ethertype, CUSTOMER_TAG | 0x88a8)
}

/// A MAC address, with its first byte in the lowest bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address(pub(crate) u64);

impl Address {
    pub(crate) const MASK: u64 = (1 << 48) - 1;
    const BRIDGE_GROUP: u64 = u64::from_le_bytes([0x01, 0x80, 0xc2, 0, 0, 0, 0, 0]);

    /// A locally administered station's address, made of `noise`.
    pub fn local(noise: u64) -> Self {
        Self(noise & Self::MASK & !0xff | 2)
    }

    /// The one that is written this way in a frame.
    pub fn from_octets([a, b, c, d, e, f]: [u8; 6]) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
    }

    /// As it is written in a frame.
    pub fn octets(self) -> [u8; 6] {
        *self.0.to_le_bytes().first_chunk().expect("a word is longer")
    }

    /// The destination and the source.
    #[inline]
    pub(crate) fn pair(header: &[u8; HEADER]) -> (Self, Self) {
        let read = |at: usize| {
            let word = header[at..].first_chunk().expect("both addresses have bytes after them");
            Self(u64::from_le_bytes(*word) & Self::MASK)
        };
        (read(0), read(6))
    }

    #[inline]
    pub(crate) fn is_group(self) -> bool {
        self.0 & 1 == 1
    }

    /// Whether a station can have it.
    #[inline]
    pub(crate) fn is_individual(self) -> bool {
        !self.is_group() && self.0 != 0
    }

    /// 01:80:C2:00:00:01 to 0F, which stop at a bridge (802.1Q, table 8-1). So would :00, but a
    /// bridge that runs no spanning tree must pass BPDUs on, or its neighbours cannot see loops.
    #[inline]
    pub(crate) fn is_link_local(self) -> bool {
        self.0 & !(0x0f << 40) == Self::BRIDGE_GROUP && self.0 != Self::BRIDGE_GROUP
    }
}

/// Takes a station's address, with colons or hyphens.
impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_octet =
            |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        let octets = text
            .split([':', '-'])
            .map(|part| u8::from_str_radix(part, 16).ok().filter(|_| is_octet(part)));
        let Some(&[a, b, c, d, e, f]) = octets.collect::<Option<Vec<_>>>().as_deref() else {
            return Err("a MAC address looks like 02:00:00:00:00:01");
        };
        Some(Self::from_octets([a, b, c, d, e, f]))
            .filter(|address| address.is_individual())
            .ok_or("a station's address is not zero, multicast or broadcast")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [a, b, c, d, e, g] = self.octets();
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
    }
}

impl serde::Serialize for Address {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// A VLAN's number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Vlan(u16);

impl Vlan {
    /// Where untagged frames are, at ports that leave tags alone.
    pub const NONE: Self = Self(0);
    /// The one that 802.1Q keeps off every wire. Message endpoints are in it.
    pub const OF_ENDPOINTS: Self = Self(4095);
    pub(crate) const COUNT: usize = 4096;

    /// The one in the low twelve bits.
    #[inline]
    pub const fn new(bits: u16) -> Self {
        Self(bits % Self::COUNT as u16)
    }

    /// From 0 to 4,095.
    #[inline]
    pub const fn number(self) -> u16 {
        self.0 % Self::COUNT as u16
    }
}

/// Some of a tag's eight priorities, with a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priorities(pub u8);

impl Priorities {
    /// The lane of `priority`, if these are the high ones.
    #[inline]
    pub(crate) fn lane(self, priority: usize) -> Lane {
        if self.0 >> priority & 1 == 1 { Lane::High } else { Lane::Low }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub destination: Address,
    /// Never a group address, never zero.
    pub source: Address,
    /// The outer tag's, of either kind, or zero.
    pub priority: usize,
    /// The priority, the drop bit and the VLAN of an outer 802.1Q tag.
    pub tag: Option<u16>,
    /// Whether another 802.1Q tag follows that.
    pub is_stacked: bool,
}

impl Header {
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, DropReason> {
        let bytes = frame.first_chunk::<HEADER>().ok_or(DropReason::Runt)?;
        let (destination, source) = Address::pair(bytes);
        if source.is_group() {
            return Err(DropReason::GroupSource);
        }
        if source.0 == 0 {
            return Err(DropReason::Malformed);
        }
        let mut header = Self { destination, source, priority: 0, tag: None, is_stacked: false };
        let ethertype = u16::from_be_bytes([bytes[12], bytes[13]]);
        if is_tag(ethertype) {
            let &[a, b, c, d] = frame[HEADER..].first_chunk().ok_or(DropReason::Malformed)?;
            header.priority = (a >> 5).into();
            header.tag = (ethertype == CUSTOMER_TAG).then_some(u16::from_be_bytes([a, b]));
            header.is_stacked = header.tag.is_some() && u16::from_be_bytes([c, d]) == CUSTOMER_TAG;
        }
        Ok(header)
    }
}
