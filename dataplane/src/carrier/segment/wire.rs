//! The frames between nodes. `docs/wire.md` describes them. No input makes a parser panic.

use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};
use control::{Answer, Cells, Instant, MAX_RADIX, Petition};

use super::{NodeId, Rejection};
use crate::frame::ethernet::{self, CUSTOMER_TAG, FRAMING, MIN_FRAME, TAG};
use crate::transport::Sequence;
pub use crate::transport::session::Epoch;

/// The version of everything here, and of the records in the cells.
pub const VERSION: u8 = 1;
/// IEEE 802's second local experimental EtherType.
pub const ETHERTYPE: u16 = 0x88b6;
/// The least that holds an announcement.
pub const MIN_MTU: usize = 1280;
/// The most bytes of an announcement's terms.
pub const MAX_TERMS: usize = 960;

const CONTROL_PRIORITY: u16 = 7 << 13;
const LINK_HEADER: usize = ethernet::HEADER + TAG;
const HEADER: usize = 22;
const CHECKSUM: usize = 4;
const DATA_HEADER: usize = 12;
const CONTROL_HEADER: usize = 6;
pub(super) const SHORTEST_ON_WIRE: usize = MIN_FRAME + FRAMING;
pub(super) const DATA_OVERHEAD: u32 =
    (LINK_HEADER + HEADER + DATA_HEADER + CHECKSUM + FRAMING) as u32;
pub(super) const CELL: usize = Cells::BYTES as usize;
/// In one acknowledgement.
pub(super) const MAX_HOLES: usize = 48;

const ANNOUNCEMENT: u8 = 0;
const CONTROL: u8 = 1;
const DATA: u8 = 2;
const TO_ALL: u8 = 0xff;

pub(super) fn cells_per_frame(mtu: usize) -> u32 {
    ((mtu - HEADER - DATA_HEADER - CHECKSUM) / CELL) as u32
}

pub(super) fn entry_bytes_per_frame(mtu: usize) -> usize {
    mtu - HEADER - CONTROL_HEADER - CHECKSUM
}

/// The node that a frame is addressed to, or `None` if it is for all.
pub fn addressee(frame: &[u8]) -> Option<NodeId> {
    node(*frame.get(5)?).ok()
}

/// The source address of a frame, unless it is one of those that are made from the fabric's name.
#[inline]
pub(super) fn unusual_source(header: &Header, frame: &[u8]) -> Option<[u8; 6]> {
    let [a, b, c, d] = header.fabric.to_be_bytes();
    frame.get(6..)?.first_chunk().copied().filter(|source| !source.starts_with(&[0x02, a, b, c, d]))
}

impl From<TryGetError> for Rejection {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

fn node(number: u8) -> Result<NodeId, Rejection> {
    let is_valid = usize::from(number) < MAX_RADIX;
    is_valid.then(|| NodeId::new(number.into())).ok_or(Rejection::Malformed)
}

/// What every frame says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The VLAN that it is on.
    pub vlan: u16,
    /// A digest of the fabric's name.
    pub fabric: u32,
    /// A digest of the fabric's terms.
    pub terms: u32,
    /// Its sender.
    pub from: NodeId,
    /// Its receiver, or `None` for all.
    pub to: Option<NodeId>,
    /// The sender's epoch, and the receiver's as the sender knows it.
    pub epochs: [Epoch; 2],
}

/// What follows the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// The sender's name and terms, as text. A node that disagrees can then say how.
    Announcement(&'a [u8]),
    /// A hello, and perhaps entries.
    Control {
        /// Counts up within a session.
        serial: u32,
        /// Whose grants the sender follows.
        arbiter: NodeId,
        /// Whether the sender's egress is off.
        is_off: bool,
        /// What [`Entry::parse`] reads.
        entries: &'a [u8],
    },
    /// Part of a train.
    Data {
        /// The place of the first cell.
        first: Sequence,
        /// When it left, on the sender's clock. No two of a session's frames have the same.
        stamp: Instant,
        /// Whole cells.
        cells: &'a [u8],
    },
}

/// Replaces the contents of `frame`.
#[inline]
pub fn emit(header: &Header, body: Body, frame: &mut Vec<u8>) {
    let (kind, priority) = match body {
        Body::Announcement(_) => (ANNOUNCEMENT, CONTROL_PRIORITY),
        Body::Control { .. } => (CONTROL, CONTROL_PRIORITY),
        Body::Data { .. } => (DATA, 0),
    };
    let (from, to) = (header.from.index() as u8, header.to.map_or(TO_ALL, |to| to.index() as u8));
    let [a, b, c, d] = header.fabric.to_be_bytes();
    frame.clear();
    frame.put_slice(&if to == TO_ALL { [0xff; 6] } else { [0x02, a, b, c, d, to] });
    frame.put_slice(&[0x02, a, b, c, d, from]);
    [CUSTOMER_TAG, priority | header.vlan, ETHERTYPE]
        .into_iter()
        .for_each(|word| frame.put_u16(word));
    frame.put_slice(&[VERSION, kind, from, to]);
    let words = [header.fabric, header.terms, header.epochs[0].0, header.epochs[1].0];
    words.into_iter().for_each(|word| frame.put_u32(word));
    match body {
        Body::Announcement(text) => {
            frame.put_u16(text.len() as u16);
            frame.put_slice(text);
        }
        Body::Control { serial, arbiter, is_off, entries } => {
            frame.put_u16((CONTROL_HEADER + entries.len()) as u16);
            frame.put_u32(serial);
            frame.put_slice(&[arbiter.index() as u8, is_off.into()]);
            frame.put_slice(entries);
        }
        Body::Data { first, stamp, cells } => {
            frame.put_u16((DATA_HEADER + cells.len()) as u16);
            frame.put_u32(first.0);
            frame.put_u64(stamp.as_nanos());
            frame.put_slice(cells);
        }
    }
    frame.put_u32(crc32fast::hash(&frame[LINK_HEADER..]));
    frame.resize(frame.len().max(MIN_FRAME), 0);
}

/// Checks a frame's form and its checksum.
#[inline]
pub fn parse(frame: &[u8]) -> Result<(Header, Body<'_>), Rejection> {
    let mut tag = frame.get(12..LINK_HEADER).ok_or(Rejection::Truncated)?;
    let [tpid, control, ethertype] = [(); 3].map(|()| tag.get_u16());
    if (tpid, ethertype) != (CUSTOMER_TAG, ETHERTYPE) {
        return Err(Rejection::Foreign);
    }
    let payload = &frame[LINK_HEADER..];
    let mut fields = payload.get(..HEADER).ok_or(Rejection::Truncated)?;
    let [version, kind, from, to] = fields.get_u32().to_be_bytes();
    if version != VERSION {
        return Err(Rejection::Version);
    }
    let [fabric, terms, from_epoch, to_epoch] = [(); 4].map(|()| fields.get_u32());
    let end = HEADER + usize::from(fields.get_u16());
    let mut checksum = payload.get(end..end + CHECKSUM).ok_or(Rejection::Truncated)?;
    if checksum.get_u32() != crc32fast::hash(&payload[..end]) {
        return Err(Rejection::Corrupt);
    }
    let header = Header {
        vlan: control & 0xfff,
        fabric,
        terms,
        from: node(from)?,
        to: (to != TO_ALL).then(|| node(to)).transpose()?,
        epochs: [Epoch(from_epoch), Epoch(to_epoch)],
    };
    let mut rest = &payload[HEADER..end];
    let body = match kind {
        ANNOUNCEMENT => Body::Announcement(rest),
        CONTROL => Body::Control {
            serial: rest.try_get_u32()?,
            arbiter: node(rest.try_get_u8()?)?,
            is_off: rest.try_get_u8()? & 1 == 1,
            entries: rest,
        },
        DATA if rest.len() % CELL == DATA_HEADER => Body::Data {
            first: Sequence(rest.get_u32()),
            stamp: Instant::from_nanos(rest.get_u64()),
            cells: rest,
        },
        _ => return Err(Rejection::Malformed),
    };
    Ok((header, body))
}

/// What a stream's receiver has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    /// Who sent the cells, and who received them.
    pub nodes: [NodeId; 2],
    /// Their epochs, since the arbiter that relays this cannot know their session.
    pub epochs: [Epoch; 2],
    /// Every cell before this has arrived.
    pub next: Sequence,
    /// So have this many from there on, but for the holes.
    pub span: u16,
    /// Whether nothing past the span has arrived.
    pub is_whole: bool,
    /// The latest stamp that has arrived.
    pub echo: Instant,
    /// Two 16-bit numbers for each hole: its distance from `next`, and its length.
    pub holes: &'a [u8],
}

impl Ack<'_> {
    pub(super) fn holes(&self) -> impl Iterator<Item = Range<usize>> {
        self.holes.chunks_exact(4).map(|mut hole| {
            let start = usize::from(hole.get_u16());
            start..start + usize::from(hole.get_u16())
        })
    }
}

/// One message in a control frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// To the arbiter, about the sender's cells for this node.
    Petition(NodeId, Petition),
    /// From the arbiter, about the receiver's cells for this node.
    Answer(NodeId, Answer),
    /// To a stream's sender, or to the arbiter on its way there.
    Ack(Ack<'a>),
}

const REQUEST: u8 = 1;
const GRANT: u8 = 2;
const CENSUS: u8 = 3;
const COUNT: u8 = 4;
const ADJUST: u8 = 5;
const ACK: u8 = 6;

impl<'a> Entry<'a> {
    pub(super) const MAX_BYTES: usize = 27 + 4 * MAX_HOLES;

    /// Takes one off the front of `bytes`.
    #[inline]
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self, Rejection> {
        let (kind, about) = (bytes.try_get_u8()?, node(bytes.try_get_u8()?)?);
        Ok(match kind {
            REQUEST => Self::Petition(about, Petition::Request(Cells(bytes.try_get_u16()?.into()))),
            GRANT => Self::Answer(about, Answer::Grant(Cells(bytes.try_get_u16()?.into()))),
            CENSUS => Self::Petition(about, Petition::Census(bytes.try_get_u16()?)),
            COUNT => Self::Answer(
                about,
                Answer::Count(bytes.try_get_u16()?, Cells(bytes.try_get_u32()?)),
            ),
            ADJUST => Self::Petition(about, Petition::Adjust(bytes.try_get_i32()?)),
            ACK => Self::Ack(Ack {
                nodes: [about, node(bytes.try_get_u8()?)?],
                epochs: [Epoch(bytes.try_get_u32()?), Epoch(bytes.try_get_u32()?)],
                next: Sequence(bytes.try_get_u32()?),
                span: bytes.try_get_u16()?,
                is_whole: bytes.try_get_u8()? & 1 == 1,
                echo: Instant::from_nanos(bytes.try_get_u64()?),
                holes: {
                    let count =
                        Some(usize::from(bytes.try_get_u8()?)).filter(|&count| count <= MAX_HOLES);
                    count
                        .and_then(|count| bytes.split_off(..4 * count))
                        .ok_or(Rejection::Malformed)?
                },
            }),
            _ => return Err(Rejection::Malformed),
        })
    }

    /// Takes as many whole entries off the front of `entries` as fit in `most` bytes.
    #[inline]
    pub(super) fn split_off_whole(entries: &mut &'a [u8], most: usize) -> &'a [u8] {
        let mut len = entries.len();
        if len > most {
            let mut rest = &entries[..most];
            while Self::parse(&mut rest).is_ok() {
                len = most - rest.len();
            }
        }
        entries.split_off(..len).expect("it is this long")
    }

    /// Appends it to `to`.
    #[inline]
    pub fn emit(&self, to: &mut impl BufMut) {
        let mut start = |kind, about: NodeId| to.put_slice(&[kind, about.index() as u8]);
        match *self {
            Self::Petition(about, Petition::Request(cells)) => {
                start(REQUEST, about);
                to.put_u16(cells.0 as u16);
            }
            Self::Answer(about, Answer::Grant(cells)) => {
                start(GRANT, about);
                to.put_u16(cells.0 as u16);
            }
            Self::Petition(about, Petition::Census(number)) => {
                start(CENSUS, about);
                to.put_u16(number);
            }
            Self::Answer(about, Answer::Count(number, cells)) => {
                start(COUNT, about);
                to.put_u16(number);
                to.put_u32(cells.0);
            }
            Self::Petition(about, Petition::Adjust(cells)) => {
                start(ADJUST, about);
                to.put_i32(cells);
            }
            Self::Ack(Ack { nodes, epochs, next, span, is_whole, echo, holes }) => {
                start(ACK, nodes[0]);
                to.put_u8(nodes[1].index() as u8);
                [epochs[0].0, epochs[1].0, next.0].into_iter().for_each(|word| to.put_u32(word));
                to.put_u16(span);
                to.put_u8(is_whole.into());
                to.put_u64(echo.as_nanos());
                to.put_u8((holes.len() / 4) as u8);
                to.put_slice(holes);
            }
        }
    }
}
