//! The two changes that the bridge makes to a frame: its VLAN tag, and its congestion mark.

use control::PortId;

use super::FrameStore;
use crate::frame::ethernet::{ADDRESSES, Header, MIN_FRAME, TAG, Vlan, tag};
use crate::frame::ip::{IPV4, IPV6, past_tags};

const IPV4_CHECKSUM: usize = 10;

/// Makes the frame as it leaves a port that has `vlan` tagged, or untagged, and says whether there
/// was a buffer for that. Its priority is kept.
#[inline]
pub(super) fn retag<D: FrameStore>(
    store: &D,
    frame: &mut D::Frame,
    header: &Header,
    vlan: Vlan,
    is_tagged: bool,
) -> bool {
    match (header.tag, is_tagged) {
        _ if vlan == Vlan::NONE => true,
        (None, false) => true,
        (Some(tag), true) if Vlan::new(tag) == vlan => true,
        (Some(control), true) => {
            store.splice(frame, ADDRESSES..ADDRESSES + TAG, &tag(control | vlan.number()))
        }
        (Some(_), false) => pop_tag(store, frame) && pad(store, frame),
        (None, true) => push_tag(store, frame, header.priority, vlan),
    }
}

#[inline(always)]
pub(super) fn push_tag<D: FrameStore>(
    store: &D,
    frame: &mut D::Frame,
    priority: usize,
    vlan: Vlan,
) -> bool {
    store.splice(frame, ADDRESSES..ADDRESSES, &tag((priority as u16) << 13 | vlan.number()))
}

#[inline(always)]
pub(super) fn pop_tag<D: FrameStore>(store: &D, frame: &mut D::Frame) -> bool {
    store.splice(frame, ADDRESSES..ADDRESSES + TAG, &[])
}

/// A frame that was long enough for a wire with its tag stays so without it.
fn pad<D: FrameStore>(store: &D, frame: &mut D::Frame) -> bool {
    let len = frame.as_ref().len();
    match MIN_FRAME.saturating_sub(len) {
        missing @ 1..=TAG => store.splice(frame, len..len, &[0; TAG][..missing]),
        _ => true,
    }
}

/// Sets Congestion Experienced (RFC 3168), if it is an IP packet whose sender asked for that and
/// that has no such mark yet. The mark is counted at `port`.
#[inline(never)]
pub(super) fn mark<D: FrameStore>(store: &mut D, mut frame: D::Frame, port: PortId) -> D::Frame {
    let Some((at, header)) = marked_header(frame.as_ref()) else { return frame };
    let is_marked = store.splice(&mut frame, at..at + header.len(), &header);
    store.ledger()[port].ecn_marks += u64::from(is_marked);
    frame
}

/// Where the IP header is, and what its start becomes.
#[inline]
fn marked_header(frame: &[u8]) -> Option<(usize, [u8; IPV4_CHECKSUM + 2])> {
    let (ethertype, packet) = past_tags(frame)?;
    let at = frame.len() - packet.len();
    let old: [u8; _] = *packet.first_chunk()?;
    let mut new = old;
    let field = match (ethertype, new[0] >> 4) {
        (IPV4, 4) => 0x03,
        (IPV6, 6) => 0x30,
        _ => return None,
    };
    if (new[1] & field).count_ones() != 1 {
        return None;
    }
    new[1] |= field;
    if ethertype == IPV4 {
        // RFC 1624 takes the old words out of the sum, and puts the new one in.
        let without = [IPV4_CHECKSUM, IPV4_CHECKSUM + 1, 0, 1].map(|at| !old[at]);
        let checksum = crate::frame::checksum::checksum([&without, &new[..2]]);
        new[IPV4_CHECKSUM..].copy_from_slice(&checksum);
    }
    Some((at, new))
}
