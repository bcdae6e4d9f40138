//! What a stream of cells carries. Each record is a header and perhaps a cargo, and may run on from
//! one cell into the next.

use std::num::NonZeroU16;

use bytes::{Buf, BufMut, TryGetError};
use control::{Lane, PortId};

use super::MAX_NODE_PORTS;
use crate::crossbar::Mode;
use crate::transport::{Contents, Data, FlowId, Place, Sequence, Signal, Wait};

/// The longest header.
pub const MAX_HEADER: usize = 25;
pub(super) const MAX_CARGO: usize = 1 << 16;
/// In the place of a record, this says that the rest of the cell is not used.
pub(super) const PADDING: u8 = 0;

const DATA: u8 = 1;
const RESERVE: u8 = 2;
const GRANT: u8 = 3;
const ACK: u8 = 4;
const NACK: u8 = 5;
const PORTS: u8 = 6;
const NOTICE: u8 = 7;
/// How many subjects a node keeps a notice about. The first is its terms.
pub const NOTICES: usize = 3;

const IS_HIGH: u8 = 1;
const IS_SPECULATIVE: u8 = 1 << 1;
const WANTS_ACK: u8 = 1 << 2;
const IS_COPY: u8 = 1 << 3;
const IS_LARGE: u8 = 1 << 4;
const IS_REPEATED: u8 = 1 << 5;
/// It is the next packet of the last data record's flow, so it leaves out its ports and its place.
const FOLLOWS: u8 = 1 << 6;
/// A place is given in full this often, so that its `base` never falls half a turn behind.
const FULL_EVERY: u32 = 4096;

/// The peer has broken the protocol, so its stream can no longer be followed.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

/// A message of the transport, from a port of the stream's sender to one of its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The two ports.
    pub ports: [PortId; 2],
    /// The class of its flow.
    pub lane: Lane,
    /// What it says.
    pub signal: Signal,
    /// Of its cargo.
    pub len: u16,
    /// If that is a large send, the payload of each of its frames.
    pub segment_size: Option<NonZeroU16>,
    /// Whether the next record has the same cargo, which is then not sent again.
    pub is_repeated: bool,
}

/// The header of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// Between two ports.
    Packet(Packet),
    /// This many bytes list the sender's ports.
    Ports(u16),
    /// The sender's notice about one subject, and how many bytes that has.
    Notice(u8, u16),
}

/// Writes or reads the headers of one stream.
#[derive(Debug, Default)]
pub struct Codec {
    /// The ports, the lane and the place of a data record that could follow the last.
    next: Option<([PortId; 2], Lane, Place)>,
}

enum Unread {
    Short,
    Violation,
}

impl From<TryGetError> for Unread {
    fn from(_: TryGetError) -> Self {
        Self::Short
    }
}

impl Codec {
    #[inline]
    fn note(&mut self, ports: [PortId; 2], lane: Lane, place: Place) {
        self.next = Some((ports, lane, Place { sequence: place.sequence.plus(1), ..place }));
    }

    /// Appends a header to `out`.
    #[inline]
    pub fn emit(&mut self, record: Record, out: &mut impl BufMut) {
        let Packet { ports, lane, signal, len, segment_size, is_repeated } = match record {
            Record::Packet(packet) => packet,
            Record::Ports(len) => return out.put_u32(u32::from(PORTS) << 24 | u32::from(len)),
            Record::Notice(subject, len) => {
                return out.put_u32(u32::from_be_bytes([NOTICE, subject, 0, 0]) | u32::from(len));
            }
        };
        let flag = |flag: u8, is_set: bool| if is_set { flag } else { 0 };
        let mut start = |kind, flags, FlowId(flow), words: &[u32]| {
            out.put_slice(&[kind, flags | flag(IS_HIGH, lane == Lane::High)]);
            if flags & FOLLOWS == 0 {
                out.put_slice(&ports.map(|port| port.index() as u8));
                out.put_u64(flow);
                words.iter().for_each(|&word| out.put_u32(word));
            }
        };
        match signal {
            Signal::Data(Data { place, mode, wants_ack, contents }) => {
                let follows = self.next.is_some_and(|next| {
                    (next.0, next.1, next.2.flow, next.2.sequence)
                        == (ports, lane, place.flow, place.sequence)
                }) && !place.sequence.0.is_multiple_of(FULL_EVERY);
                let flags = flag(IS_SPECULATIVE, mode == Mode::Speculative)
                    | flag(WANTS_ACK, wants_ack)
                    | flag(IS_COPY, contents == Contents::Copy)
                    | flag(IS_LARGE, segment_size.is_some())
                    | flag(IS_REPEATED, is_repeated)
                    | flag(FOLLOWS, follows);
                start(DATA, flags, place.flow, &[place.base.0, place.sequence.0]);
                out.put_u8(if let Contents::Train(frames) = contents { frames } else { 0 });
                out.put_u16(len);
                segment_size.into_iter().for_each(|size| out.put_u16(size.get()));
                self.note(ports, lane, place);
            }
            Signal::Reserve { place, len, .. } => {
                start(RESERVE, 0, place.flow, &[place.base.0, place.sequence.0]);
                out.put_u16(len);
            }
            Signal::Grant { flow, end, delay } => start(GRANT, 0, flow, &[end.0, delay.0]),
            Signal::Ack { flow, end } => start(ACK, 0, flow, &[end.0]),
            Signal::Nack { flow, sequence } => start(NACK, 0, flow, &[sequence.0]),
        }
    }

    /// Takes a header off the front of `bytes`, if the whole of one is there.
    #[inline]
    pub fn parse(&mut self, bytes: &mut &[u8]) -> Result<Option<Record>, Violation> {
        let mut rest = *bytes;
        match self.read(&mut rest) {
            Ok(record) => {
                *bytes = rest;
                Ok(Some(record))
            }
            Err(Unread::Short) => Ok(None),
            Err(Unread::Violation) => Err(Violation),
        }
    }

    #[inline]
    fn read(&mut self, bytes: &mut &[u8]) -> Result<Record, Unread> {
        let (kind, flags) = (bytes.try_get_u8()?, bytes.try_get_u8()?);
        let (ports, lane, place) = match kind {
            PORTS => return Ok(Record::Ports(bytes.try_get_u16()?)),
            NOTICE => return Ok(Record::Notice(flags, bytes.try_get_u16()?)),
            DATA if flags & FOLLOWS != 0 => self.next.ok_or(Unread::Violation)?,
            DATA..=NACK => {
                let ports = bytes.try_get_u16()?.to_be_bytes().map(usize::from);
                if ports.iter().any(|&port| port >= MAX_NODE_PORTS) {
                    return Err(Unread::Violation);
                }
                let (flow, base) = (FlowId(bytes.try_get_u64()?), Sequence(bytes.try_get_u32()?));
                let sequence = if kind < ACK { Sequence(bytes.try_get_u32()?) } else { base };
                (
                    ports.map(PortId::new),
                    Lane::ALL[usize::from(flags & IS_HIGH)],
                    Place { flow, base, sequence },
                )
            }
            _ => return Err(Unread::Violation),
        };
        let (Place { flow, base, sequence }, has) =
            (place, |flag: u8| kind == DATA && flags & flag != 0);
        let (mut len, mut segment_size) = (0, None);
        let signal = match kind {
            DATA => {
                let contents = match bytes.try_get_u8()? {
                    0 if has(IS_COPY) => Contents::Copy,
                    0 => Contents::Frame,
                    frames => Contents::Train(frames),
                };
                len = bytes.try_get_u16()?;
                segment_size =
                    if has(IS_LARGE) { NonZeroU16::new(bytes.try_get_u16()?) } else { None };
                self.note(ports, lane, place);
                let mode = if has(IS_SPECULATIVE) { Mode::Speculative } else { Mode::Granted };
                Signal::Data(Data { place, mode, wants_ack: has(WANTS_ACK), contents })
            }
            RESERVE => Signal::Reserve { place, len: bytes.try_get_u16()?, is_repeat: false },
            GRANT => Signal::Grant { flow, end: base, delay: Wait(sequence.0) },
            ACK => Signal::Ack { flow, end: base },
            _ => Signal::Nack { flow, sequence },
        };
        Ok(Record::Packet(Packet {
            ports,
            lane,
            signal,
            len,
            segment_size,
            is_repeated: has(IS_REPEATED),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_back_only_when_it_is_whole() {
        let (mut rng, mut kinds) = (fastrand::Rng::with_seed(1), std::collections::HashSet::new());
        for _ in 0..2000 {
            let mut bytes: Vec<_> = (0..MAX_HEADER).map(|_| rng.u8(..)).collect();
            bytes[..4].copy_from_slice(&[9, 64, 33, 33].map(|bound| rng.u8(..bound)));
            let Ok(record) = Codec::default().parse(&mut &bytes[..]) else { continue };
            let (record, mut again) = (record.expect("no header is longer"), Vec::new());
            Codec::default().emit(record, &mut again);
            let read = |len| Codec::default().parse(&mut &again[..len]);
            assert_eq!(read(again.len()), Ok(Some(record)));
            assert!((0..again.len()).all(|len| read(len) == Ok(None)));
            kinds.insert(again[0]);
        }
        assert_eq!(kinds.len(), usize::from(NOTICE));
    }
}
