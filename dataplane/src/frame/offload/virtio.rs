//! `struct virtio_net_hdr`, with which taps and packet sockets say what is left to do to a packet.

use super::{Finisher, LargeSend, Offloads, Segmenter, TCP, TCP_CHECKSUM, UDP, Work};
use crate::frame::DropReason;

const NEEDS_CHECKSUM: u8 = 1;
const GSO_NONE: u8 = 0;
const GSO_TCP_V4: u8 = 1;
const GSO_TCP_V6: u8 = 4;
const GSO_UDP_L4: u8 = 5;
const GSO_ECN: u8 = 0x80;

/// Its bytes, in the host's order. The default is that of a finished frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VirtioHeader(pub [u8; 10]);

impl VirtioHeader {
    /// The header that leaves the checksum and the cutting of `packet` to its receiver.
    pub fn of(LargeSend(Segmenter { inner, headers, size, .. }): LargeSend) -> Self {
        let kind = if inner.is_v6 { GSO_TCP_V6 } else { GSO_TCP_V4 };
        let [[a, b], [c, d], [e, f], [g, h]] = [headers, size, inner.transport, TCP_CHECKSUM]
            .map(|field| (field as u16).to_ne_bytes());
        Self([NEEDS_CHECKSUM, kind, a, b, c, d, e, f, g, h])
    }

    /// Checks it against the packet's own headers. `inserted` is the number of bytes that have been
    /// put into those since this header was written.
    pub fn finisher(self, packet: &[u8], inserted: usize) -> Result<Finisher, DropReason> {
        let field = |at: usize| usize::from(u16::from_ne_bytes([self.0[at], self.0[at + 1]]));
        let (flags, kind) = (self.0[0], self.0[1] & !GSO_ECN);
        let checksum = (flags & NEEDS_CHECKSUM != 0).then(|| (field(6) + inserted, field(8)));
        let segment_size = (kind != GSO_NONE).then(|| field(4));
        let finisher = Finisher::new(packet, Offloads { checksum, segment_size })?;
        let Work::Segment(Segmenter { inner, .. }) = finisher.0 else { return Ok(finisher) };
        let is_true = match kind {
            GSO_TCP_V4 => inner.protocol == TCP && !inner.is_v6,
            GSO_TCP_V6 => inner.protocol == TCP && inner.is_v6,
            GSO_UDP_L4 => inner.protocol == UDP,
            _ => false,
        };
        let is_in_place = checksum.is_none_or(|(_, offset)| offset == inner.checksum_offset());
        if is_true && is_in_place { Ok(finisher) } else { Err(DropReason::Malformed) }
    }
}
