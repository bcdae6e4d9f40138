//! The two changes that the bridge makes to a frame: its VLAN tag, and its congestion mark.

use control::PortId;

use super::FrameStore;
use crate::frame::ethernet::{ADDRESSES, Header, MIN_FRAME, TAG, Vlan, is_tag, tag};

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const IPV4_CHECKSUM: usize = 10;
const MAX_TAGS: usize = 2;

/// The frame as it leaves a port that has `vlan` tagged, or untagged. Its priority is kept.
#[inline]
pub(super) fn retag<D: FrameStore>(
    store: &D,
    frame: D::Frame,
    header: &Header,
    vlan: Vlan,
    is_tagged: bool,
) -> Result<D::Frame, D::Frame> {
    let old = ADDRESSES..ADDRESSES + header.tag.map_or(0, |_| TAG);
    match (header.tag, is_tagged) {
        _ if vlan == Vlan::NONE => Ok(frame),
        (None, false) => Ok(frame),
        (Some(tag), true) if Vlan::new(tag) == vlan => Ok(frame),
        (Some(_), false) => untag(store, frame),
        (control, true) => {
            let control = control.unwrap_or((header.priority as u16) << 13) | vlan.number();
            store.splice(frame, old, &tag(control))
        }
    }
}

/// A frame that was long enough for a wire stays so.
#[inline]
fn untag<D: FrameStore>(store: &D, frame: D::Frame) -> Result<D::Frame, D::Frame> {
    let frame = store.splice(frame, ADDRESSES..ADDRESSES + TAG, &[])?;
    let len = frame.as_ref().len();
    match MIN_FRAME.saturating_sub(len) {
        missing @ 1..=TAG => store.splice(frame, len..len, &[0; TAG][..missing]),
        _ => Ok(frame),
    }
}

/// Sets Congestion Experienced (RFC 3168), if it is an IP packet whose sender asked for that and
/// that has no such mark yet. The mark is counted at `port`.
#[inline(never)]
pub(super) fn mark<D: FrameStore>(store: &mut D, frame: D::Frame, port: PortId) -> D::Frame {
    let Some((at, header)) = marked_header(frame.as_ref()) else { return frame };
    let marked = store.splice(frame, at..at + header.len(), &header);
    store.ledger()[port].ecn_marks += u64::from(marked.is_ok());
    marked.unwrap_or_else(|frame| frame)
}

/// Where the IP header is, and what its start becomes.
#[inline]
fn marked_header(frame: &[u8]) -> Option<(usize, [u8; IPV4_CHECKSUM + 2])> {
    let ethertype_at = |at: usize| Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?));
    let mut at = ADDRESSES;
    while is_tag(ethertype_at(at)?) && at < ADDRESSES + MAX_TAGS * TAG {
        at += TAG;
    }
    let (ethertype, at) = (ethertype_at(at)?, at + 2);
    let old: [u8; _] = *frame[at..].first_chunk()?;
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
        let checksum = internet_checksum::update(
            [old[IPV4_CHECKSUM], old[IPV4_CHECKSUM + 1]],
            &old[..2],
            &new[..2],
        );
        new[IPV4_CHECKSUM..].copy_from_slice(&checksum);
    }
    Some((at, new))
}
