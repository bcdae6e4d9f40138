//! The datagrams between nodes. `docs/wire.md` describes them. No input makes a parser panic.

use std::ops::Range;

use bytes::{Buf, BufMut, TryGetError};
use control::{Answer, Cells, Instant, Petition};

use super::{MAX_UPLINKS, Rejection};
use crate::transport::Sequence;
pub use crate::transport::session::Epoch;

/// The version of everything here, and of the records in the cells.
pub const VERSION: u8 = 2;
/// The least `mtu` that a file may give.
pub const MIN_MTU: usize = 1280;
/// The length of a [`Header`].
pub const HEADER: usize = 16;
/// What every [`Body`] has before its entries or its cells.
pub const BODY_HEADER: usize = 20;

pub(super) const CHECKSUM: usize = 4;
pub(super) const CELL: usize = Cells::BYTES as usize;
/// In one acknowledgement.
pub(super) const MAX_HOLES: usize = 48;
const IS_SEALED: u8 = 1 << 7;

impl From<TryGetError> for Rejection {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

/// Stands for a node's name. Zero stands for all nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeKey(pub u32);

impl NodeKey {
    /// That of the node with this name.
    pub fn of(name: &str) -> Self {
        Self(crc32fast::hash(name.as_bytes()).max(1))
    }
}

/// What a datagram is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Kind {
    /// It names its sender, so that a node that refuses it can say whom and why.
    Announcement,
    /// See [`Body::Control`].
    Control,
    /// See [`Body::Data`].
    Data,
    /// See [`Body::Probe`].
    Probe,
    /// A message of the [seal](crate::carrier::seal).
    Handshake,
}

impl Kind {
    /// Whether it travels in the control class.
    #[inline]
    pub fn is_control(self) -> bool {
        !matches!(self, Self::Data | Self::Probe)
    }
}

/// What every datagram starts with. This is never encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What it is for.
    pub kind: Kind,
    /// Which of the two nodes' paths it takes. In an announcement, this is its sender's uplink.
    pub path: u8,
    /// Whether it ends in a seal's trailer, and not in a checksum.
    pub is_sealed: bool,
    /// The length of its body.
    pub len: u16,
    /// A digest of the fabric's name.
    pub fabric: u32,
    /// Its sender.
    pub from: NodeKey,
    /// Its receiver.
    pub to: NodeKey,
}

impl Header {
    /// Writes it at the start of `out`.
    #[inline]
    pub fn emit(&self, mut out: &mut [u8]) {
        out.put_u8(VERSION);
        out.put_u8(self.kind as u8 | self.path << 4 | if self.is_sealed { IS_SEALED } else { 0 });
        out.put_u16(self.len);
        [self.fabric, self.from.0, self.to.0].into_iter().for_each(|word| out.put_u32(word));
    }

    /// Reads the start of a datagram.
    #[inline]
    pub fn parse(datagram: &[u8]) -> Result<Self, Rejection> {
        let mut fields = datagram.get(..HEADER).ok_or(Rejection::Truncated)?;
        let [version, flags] = fields.get_u16().to_be_bytes();
        if version != VERSION {
            return Err(Rejection::Version);
        }
        Ok(Self {
            kind: Kind::from_repr(flags & 15).ok_or(Rejection::Corrupt)?,
            path: flags >> 4 & 7,
            is_sealed: flags & IS_SEALED != 0,
            len: fields.get_u16(),
            fabric: fields.get_u32(),
            from: NodeKey(fields.get_u32()),
            to: NodeKey(fields.get_u32()),
        })
    }
}

/// What each control frame says of its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// Counts up within a session.
    pub serial: Sequence,
    /// Whose grants it follows.
    pub arbiter: NodeKey,
    /// Whether its egress is off.
    pub is_off: bool,
    /// A bit for each path on which it has lately heard the receiver.
    pub hears: u8,
    /// How many of its uplinks work.
    pub uplinks: u8,
    /// Its `dead_after`, in milliseconds.
    pub patience: u16,
}

/// What follows the header and the epochs, in a datagram of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// A hello, and what [`Entry::parse`] reads.
    Control(Hello, &'a [u8]),
    /// Part of a stream.
    Data {
        /// The place of the first cell.
        first: Sequence,
        /// When it left, on the sender's clock. No two of a session's datagrams have the same.
        stamp: Instant,
        /// Whole cells.
        cells: &'a [u8],
    },
    /// It is as long as a datagram of this many cells, to find out whether the path carries one.
    Probe(u8),
}

impl<'a> Body<'a> {
    /// Writes the sender's epoch, the receiver's and itself. Returns the rest of `out`.
    #[inline]
    pub fn emit<'b>(&self, epochs: [Epoch; 2], mut out: &'b mut [u8]) -> &'b mut [u8] {
        epochs.into_iter().for_each(|epoch| out.put_u32(epoch.0));
        match *self {
            Self::Control(Hello { serial, arbiter, is_off, hears, uplinks, patience }, entries) => {
                [serial.0, arbiter.0].into_iter().for_each(|word| out.put_u32(word));
                out.put_slice(&[hears << 4 | u8::from(is_off), uplinks]);
                out.put_u16(patience);
                out.put_slice(entries);
            }
            Self::Data { first, stamp, cells } => {
                out.put_u32(first.0);
                out.put_u64(stamp.as_nanos());
                out.put_slice(cells);
            }
            Self::Probe(_) => out.fill(0),
        }
        out
    }

    /// Reads what [`emit`](Self::emit) has written.
    #[inline]
    pub fn parse(kind: Kind, mut bytes: &'a [u8]) -> Result<([Epoch; 2], Self), Rejection> {
        let rest = bytes.get(BODY_HEADER..).ok_or(Rejection::Malformed)?;
        let epochs = [(); 2].map(|()| Epoch(bytes.get_u32()));
        let body = match kind {
            Kind::Control => {
                let (serial, arbiter) = (Sequence(bytes.get_u32()), NodeKey(bytes.get_u32()));
                let (flags, uplinks, patience) = (bytes.get_u8(), bytes.get_u8(), bytes.get_u16());
                let (is_off, hears) = (flags & 1 == 1, flags >> 4);
                Self::Control(Hello { serial, arbiter, is_off, hears, uplinks, patience }, rest)
            }
            Kind::Data if rest.len().is_multiple_of(CELL) => Self::Data {
                first: Sequence(bytes.get_u32()),
                stamp: Instant::from_nanos(bytes.get_u64()),
                cells: rest,
            },
            Kind::Probe => Self::Probe((rest.len() / CELL) as u8),
            _ => return Err(Rejection::Malformed),
        };
        Ok((epochs, body))
    }
}

/// What a stream's receiver has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack<'a> {
    /// Who sent the cells, and who received them.
    pub nodes: [NodeKey; 2],
    /// Their epochs, since the arbiter that relays this cannot know their session.
    pub epochs: [Epoch; 2],
    /// Every cell before this has arrived.
    pub next: Sequence,
    /// So have this many from there on, but for the holes.
    pub span: u16,
    /// Whether nothing past the span has arrived.
    pub is_whole: bool,
    /// Counts the datagrams that came with a congestion mark, and wraps.
    pub marks: u8,
    /// By path, the latest stamp that has arrived.
    pub echoes: [Instant; MAX_UPLINKS],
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
    Petition(NodeKey, Petition),
    /// From the arbiter, about the receiver's cells for this node.
    Answer(NodeKey, Answer),
    /// To a stream's sender, or to the arbiter on its way there.
    Ack(Ack<'a>),
    /// A probe has arrived.
    Probed {
        /// The path that it took.
        path: u8,
        /// Its length.
        cells: u8,
    },
}

const REQUEST: u8 = 1;
const GRANT: u8 = 2;
const CENSUS: u8 = 3;
const COUNT: u8 = 4;
const ADJUST: u8 = 5;
const ACK: u8 = 6;
const PROBED: u8 = 7;

impl<'a> Entry<'a> {
    pub(super) const MAX_BYTES: usize = 26 + 8 * MAX_UPLINKS + 4 * MAX_HOLES;

    /// Takes one off the front of `bytes`.
    #[inline]
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Self, Rejection> {
        let kind = bytes.try_get_u8()?;
        if kind == PROBED {
            return Ok(Self::Probed { path: bytes.try_get_u8()?, cells: bytes.try_get_u8()? });
        }
        let about = NodeKey(bytes.try_get_u32()?);
        Ok(match kind {
            REQUEST => Self::Petition(about, Petition::Request(Cells(bytes.try_get_u16()?.into()))),
            GRANT => Self::Answer(about, Answer::Grant(Cells(bytes.try_get_u16()?.into()))),
            CENSUS => Self::Petition(about, Petition::Census(bytes.try_get_u16()?)),
            COUNT => Self::Answer(
                about,
                Answer::Count(bytes.try_get_u16()?, Cells(bytes.try_get_u32()?)),
            ),
            ADJUST => Self::Petition(about, Petition::Adjust(bytes.try_get_i32()?)),
            ACK => Self::Ack(Self::parse_ack(about, bytes)?),
            _ => return Err(Rejection::Malformed),
        })
    }

    #[inline]
    fn parse_ack(sender: NodeKey, bytes: &mut &'a [u8]) -> Result<Ack<'a>, Rejection> {
        let nodes = [sender, NodeKey(bytes.try_get_u32()?)];
        let epochs = [Epoch(bytes.try_get_u32()?), Epoch(bytes.try_get_u32()?)];
        let (next, span) = (Sequence(bytes.try_get_u32()?), bytes.try_get_u16()?);
        let (flags, marks, holes) = (bytes.try_get_u8()?, bytes.try_get_u8()?, bytes.try_get_u8()?);
        let mut echoes = [Instant::default(); MAX_UPLINKS];
        for echo in echoes.get_mut(..usize::from(flags >> 4)).ok_or(Rejection::Malformed)? {
            *echo = Instant::from_nanos(bytes.try_get_u64()?);
        }
        let holes = Some(usize::from(holes)).filter(|&count| count <= MAX_HOLES);
        let holes =
            holes.and_then(|count| bytes.split_off(..4 * count)).ok_or(Rejection::Malformed)?;
        Ok(Ack { nodes, epochs, next, span, is_whole: flags & 1 == 1, marks, echoes, holes })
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
        let mut start = |kind, about: NodeKey| {
            to.put_u8(kind);
            to.put_u32(about.0);
        };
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
            Self::Ack(Ack { nodes, epochs, next, span, is_whole, marks, echoes, holes }) => {
                start(ACK, nodes[0]);
                [nodes[1].0, epochs[0].0, epochs[1].0, next.0]
                    .into_iter()
                    .for_each(|word| to.put_u32(word));
                to.put_u16(span);
                let paths =
                    echoes.iter().rposition(|echo| echo.as_nanos() > 0).map_or(0, |last| last + 1);
                to.put_slice(&[
                    (paths as u8) << 4 | u8::from(is_whole),
                    marks,
                    (holes.len() / 4) as u8,
                ]);
                echoes[..paths].iter().for_each(|echo| to.put_u64(echo.as_nanos()));
                to.put_slice(holes);
            }
            Self::Probed { path, cells } => to.put_slice(&[PROBED, path, cells]),
        }
    }
}
