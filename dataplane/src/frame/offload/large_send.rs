//! A TCP packet that crosses the switch whole, and is cut only at an output that cannot take it.
//!
//! Its buffer records nothing but the segment size. The rest is read from its headers when it is
//! needed, so a VLAN tag can be added or removed on the way.

use std::num::NonZeroU16;

use super::{Finisher, Segmenter, TCP, TCP_CHECKSUM, TCP_CWR, Work, read_u16};
use crate::frame::ethernet::{HEADER, TAG};

/// A packet is charged by its bytes, and with shorter segments those would say too little of its
/// time on a wire. Every IPv4 host takes segments of 536 bytes.
const MIN_SEGMENT: usize = 536;
const MAX_HEADERS: usize = 256;
const TCP_FLAGS: usize = 13;

/// The headers of such a packet. Its checksum field holds the sum of its pseudo-header.
#[derive(Clone, Copy, Debug)]
pub struct LargeSend(pub(super) Segmenter);

impl LargeSend {
    /// Reads a packet that [`prepare`](Self::prepare) has accepted, with the size that it returned.
    pub fn of(packet: &[u8], segment_size: NonZeroU16) -> Option<Self> {
        Segmenter::new(packet, segment_size.get().into(), None).map(Self)
    }

    /// If every kind of port that takes large sends would take this packet, sets its checksum
    /// field and returns its segment size. Any other packet is for `finisher` to cut.
    pub fn prepare(packet: &mut [u8], finisher: &Finisher) -> Option<NonZeroU16> {
        let Work::Segment(segmenter @ Segmenter { inner, size, .. }) = finisher.0 else {
            return None;
        };
        let size =
            NonZeroU16::new(size.try_into().ok()?).filter(|_| Self(segmenter).is_plain(packet))?;
        let sum = inner.sum_pseudo_header(packet);
        packet[inner.transport + TCP_CHECKSUM..][..2].copy_from_slice(&sum);
        Some(size)
    }

    /// Whether [`prepare`](Self::prepare) could have returned `segment_size` for this packet.
    pub fn is_sound(packet: &[u8], segment_size: NonZeroU16) -> bool {
        Self::of(packet, segment_size).is_some_and(|headers| headers.is_plain(packet))
    }

    fn is_plain(self, packet: &[u8]) -> bool {
        let Segmenter { tunnel: None, inner, headers, jumbo: 0, size } = self.0 else {
            return false;
        };
        let (length_field, length) = inner.length_field(packet);
        inner.protocol == TCP
            && inner.ip <= HEADER + 2 * TAG
            && headers <= MAX_HEADERS
            && (MIN_SEGMENT..packet.len() - headers).contains(&size)
            && read_u16(packet, length_field).map(usize::from) == Some(length)
            // Only a receiver that has asked for it may be given this flag in a large send.
            && packet[inner.transport + TCP_FLAGS] & TCP_CWR == 0
    }

    /// The length of its first frame. No other is longer.
    pub fn longest_frame(self) -> usize {
        self.0.headers + self.0.size
    }

    /// Whether it is IPv6, and not IPv4.
    pub fn is_v6(self) -> bool {
        self.0.inner.is_v6
    }

    /// The lengths of its Ethernet, IP and TCP headers.
    pub fn header_lengths(self) -> [usize; 3] {
        let Segmenter { inner, headers, .. } = self.0;
        [inner.ip, inner.transport - inner.ip, headers - inner.transport]
    }

    /// What cuts it into frames.
    pub fn finisher(self) -> Finisher {
        Finisher(Work::Segment(self.0))
    }
}
