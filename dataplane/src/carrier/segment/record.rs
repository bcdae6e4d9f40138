//! What a stream of cells carries. Records run on from one cell into the next.

use bytes::Buf;
use control::{Cells, MAX_RADIX, PortId};

use crate::crossbar::Mode;
use crate::frame::ethernet::MAX_FRAME;

const HEADER: usize = 4;
pub(super) const LONGEST: usize = HEADER + MAX_FRAME;

/// The peer has broken the protocol, so its stream can no longer be followed.
#[derive(Debug, PartialEq, Eq)]
pub struct Violation;

/// One message of a stream. Each is about one port of the node that is the source of the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// A frame, which belongs to the next train.
    Frame(Mode, &'a [u8]),
    /// The frames since the last one were a train of this length.
    End(Mode, Cells),
    /// The port has this many more cells to send.
    Reserve(Cells),
    /// These cells may be sent, this many nanoseconds from now.
    Grant(Cells, u32),
    /// The oldest speculative train that has had no answer is taken.
    Accept,
    /// It is dropped, and counts as a reservation.
    Refuse,
}

/// Fills the rest of a cell that leaves before it is full.
const PADDING: u8 = 0;
const FRAME: u8 = 1;
const SPECULATIVE_FRAME: u8 = 2;
const END: u8 = 3;
const SPECULATIVE_END: u8 = 4;
const RESERVE: u8 = 5;
const GRANT: u8 = 6;
const ACCEPT: u8 = 7;
const REFUSE: u8 = 8;

impl<'a> Record<'a> {
    /// Hands its bytes to `write`, in order. Its cells fit in 16 bits.
    #[inline(always)]
    pub fn emit(self, port: PortId, mut write: impl FnMut(&[u8])) {
        let (kind, number) = match self {
            Self::Frame(Mode::Granted, frame) => (FRAME, frame.len() as u32),
            Self::Frame(Mode::Speculative, frame) => (SPECULATIVE_FRAME, frame.len() as u32),
            Self::End(Mode::Granted, cells) => (END, cells.0),
            Self::End(Mode::Speculative, cells) => (SPECULATIVE_END, cells.0),
            Self::Reserve(cells) => (RESERVE, cells.0),
            Self::Grant(cells, _) => (GRANT, cells.0),
            Self::Accept => (ACCEPT, 0),
            Self::Refuse => (REFUSE, 0),
        };
        // As one word. Stored byte by byte, it could not be read until all earlier stores were done.
        let header = u32::from(kind) << 24 | (port.index() as u32) << 16 | number & 0xffff;
        write(&header.to_be_bytes());
        match self {
            Self::Frame(_, frame) => write(frame),
            Self::Grant(_, delay) => write(&delay.to_be_bytes()),
            _ => {}
        }
    }

    /// Takes padding off the front of `bytes`, and then a record if the whole of one is there.
    #[inline]
    pub fn parse(bytes: &mut &'a [u8]) -> Result<Option<(PortId, Self)>, Violation> {
        bytes.advance(bytes.iter().position(|&byte| byte != PADDING).unwrap_or(bytes.len()));
        let Some((&[kind, port, high, low], rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let number = u16::from_be_bytes([high, low]);
        let len = match kind {
            FRAME | SPECULATIVE_FRAME => number.into(),
            GRANT => size_of::<u32>(),
            _ => 0,
        };
        if usize::from(port) >= MAX_RADIX || len > MAX_FRAME {
            return Err(Violation);
        }
        let Some((mut body, rest)) = rest.split_at_checked(len) else { return Ok(None) };
        let cells = Cells(number.into());
        let record = match kind {
            FRAME => Self::Frame(Mode::Granted, body),
            SPECULATIVE_FRAME => Self::Frame(Mode::Speculative, body),
            END => Self::End(Mode::Granted, cells),
            SPECULATIVE_END => Self::End(Mode::Speculative, cells),
            RESERVE => Self::Reserve(cells),
            GRANT => Self::Grant(cells, body.get_u32()),
            ACCEPT => Self::Accept,
            REFUSE => Self::Refuse,
            _ => return Err(Violation),
        };
        *bytes = rest;
        Ok(Some((PortId::new(port.into()), record)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_read_back_only_when_it_is_whole() {
        let port = PortId::new(31);
        let frames = Mode::ALL.map(|mode| Record::Frame(mode, &[0, 1, 2, 0]));
        let ends = Mode::ALL.map(|mode| Record::End(mode, Cells(300)));
        let others = [
            Record::Reserve(Cells(65_535)),
            Record::Grant(Cells(1), 70_000),
            Record::Accept,
            Record::Refuse,
        ];
        for record in frames.into_iter().chain(ends).chain(others) {
            let mut bytes = vec![PADDING; 3];
            record.emit(port, |part| bytes.extend(part));
            assert_eq!(Record::parse(&mut &bytes[..]), Ok(Some((port, record))));
            assert!((0..bytes.len()).all(|len| Record::parse(&mut &bytes[..len]) == Ok(None)));
        }
    }
}
