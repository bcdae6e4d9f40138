//! The Ethernet header, as far as a bridge reads it.

use control::Lane;

use crate::DropReason;

/// Two addresses and an EtherType.
pub const HEADER: usize = 14;
/// An 802.1Q or 802.1ad tag.
pub const TAG: usize = 4;
/// The shortest frame on a wire, without its check sequence. Virtual ports send shorter ones.
pub const MIN_FRAME: usize = 60;
/// The longest frame that the switch carries, without its check sequence.
pub const MAX_FRAME: usize = 9216;

/// The longest frame at a port: `mtu`, the header and two tags.
pub fn max_frame(mtu: usize) -> usize {
    (mtu + HEADER + 2 * TAG).min(MAX_FRAME)
}

pub(crate) fn is_tag(ethertype: u16) -> bool {
    matches!(ethertype, 0x8100 | 0x88a8)
}

/// A MAC address, with its first byte in the lowest bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address(pub u64);

impl Address {
    pub const MASK: u64 = (1 << 48) - 1;
    const BRIDGE_GROUP: u64 = u64::from_le_bytes([0x01, 0x80, 0xc2, 0, 0, 0, 0, 0]);

    #[inline]
    fn read(header: &[u8; HEADER], at: usize) -> Self {
        let word = header[at..].first_chunk().expect("both addresses have bytes after them");
        Self(u64::from_le_bytes(*word) & Self::MASK)
    }

    #[inline]
    pub fn is_group(self) -> bool {
        self.0 & 1 == 1
    }

    /// 01:80:C2:00:00:01 to 0F, which stop at a bridge (802.1Q, table 8-1). So would :00, but a
    /// bridge that runs no spanning tree must pass BPDUs on, or its neighbours cannot see loops.
    #[inline]
    pub fn is_link_local(self) -> bool {
        self.0 & !(0x0f << 40) == Self::BRIDGE_GROUP && self.0 != Self::BRIDGE_GROUP
    }
}

pub(crate) struct Header {
    pub destination: Address,
    /// Never a group address, never zero.
    pub source: Address,
    pub lane: Lane,
}

impl Header {
    #[inline]
    pub fn parse(frame: &[u8]) -> Result<Self, DropReason> {
        let header = frame.first_chunk::<HEADER>().ok_or(DropReason::Runt)?;
        let (destination, source) = (Address::read(header, 0), Address::read(header, 6));
        if source.is_group() {
            return Err(DropReason::GroupSource);
        }
        if source.0 == 0 {
            return Err(DropReason::Malformed);
        }
        let mut lane = Lane::Low;
        if is_tag(u16::from_be_bytes([header[12], header[13]])) {
            let tag = frame[HEADER..].first_chunk::<TAG>().ok_or(DropReason::Malformed)?;
            if tag[0] >> 5 >= 4 {
                lane = Lane::High;
            }
        }
        Ok(Self { destination, source, lane })
    }
}
