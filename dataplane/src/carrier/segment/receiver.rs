//! The receiving end of a stream: puts cells in order, reads their records, and acknowledges.

use arrayvec::ArrayVec;
use bytes::{Buf, BufMut};
use control::Instant;

use super::config::Tuning;
use super::record::{Codec, MAX_HEADER, PADDING, Packet, Record, Violation};
use super::wire::{Ack, CELL, Epoch, MAX_HOLES, NodeKey};
use super::{Envelope, MAX_UPLINKS, Retransmission};
use crate::crossbar::CargoStore;
use crate::transport::{Resequencer, Sequence};

/// A record whose cargo is being copied from the cells straight into its buffer.
struct Arriving<F> {
    record: Record,
    /// There is none if the store had none, or if the record has no cargo.
    buffer: Option<F>,
    len: usize,
    filled: usize,
}

pub(super) struct Receiver<F> {
    resequencer: Resequencer<[u8; CELL]>,
    codec: Codec,
    /// The start of a header whose end has not arrived.
    header: ArrayVec<u8, MAX_HEADER>,
    arriving: Option<Arriving<F>>,
    /// The last cargo, if the next record has it too.
    repeated: Option<Option<F>>,
    echoes: [Instant; MAX_UPLINKS],
    marks: u8,
    owes_ack: bool,
    holes: Vec<u8>,
}

impl<F> Receiver<F> {
    pub fn new(tuning: &Tuning) -> Self {
        let window = match tuning.retransmission {
            Retransmission::Selective => tuning.window.0 as usize,
            Retransmission::GoBackN => 1,
        };
        let (codec, header, arriving, repeated, echoes, marks, owes_ack) = Default::default();
        let (resequencer, holes) = (Resequencer::new(window), Vec::with_capacity(4 * MAX_HOLES));
        Self { resequencer, codec, header, arriving, repeated, echoes, marks, owes_ack, holes }
    }

    pub fn reset(&mut self) {
        self.resequencer.reset();
        (self.codec, self.header, self.arriving, self.repeated) = Default::default();
        (self.echoes, self.marks, self.owes_ack) = Default::default();
    }

    /// Notes a datagram of cells, which must be acknowledged whether or not they are new.
    #[inline]
    pub fn note_arrival(&mut self, envelope: Envelope, stamp: Instant) {
        let echo = &mut self.echoes[usize::from(envelope.path) % MAX_UPLINKS];
        (*echo, self.owes_ack) = (stamp.max(*echo), true);
        self.marks = self.marks.wrapping_add(envelope.is_marked.into());
    }

    /// Takes its cells, and hands on each record that they complete, with its cargo.
    #[inline]
    pub fn handle_cells<S: CargoStore<Frame = F>>(
        &mut self,
        first: Sequence,
        cells: &[u8],
        store: &S,
        mut deliver: impl FnMut(Record, Option<F>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        if self.resequencer.wave_through(first, cells.len() / CELL) {
            return self.read(cells, store, &mut deliver);
        }
        for (index, cell) in cells.as_chunks().0.iter().enumerate() {
            _ = self.resequencer.insert(first.plus(index), *cell);
            while let Some(cell) = self.resequencer.pop() {
                self.read(&cell, store, &mut deliver)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn read<S: CargoStore<Frame = F>>(
        &mut self,
        mut bytes: &[u8],
        store: &S,
        deliver: &mut impl FnMut(Record, Option<F>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        while let Some(&first) = bytes.first() {
            if let Some(Arriving { buffer, len, filled, .. }) = &mut self.arriving {
                let part =
                    bytes.split_off(..bytes.len().min(*len - *filled)).expect("it is this long");
                buffer
                    .iter_mut()
                    .for_each(|it| S::bytes_mut(it)[*filled..][..part.len()].copy_from_slice(part));
                *filled += part.len();
            } else if first == PADDING && self.header.is_empty() {
                bytes.advance((bytes.len() - 1) % CELL + 1);
            } else if let Some(record) = self.read_header(&mut bytes)? {
                self.arriving = Some(self.begin(record, store));
            }
            if let Some(Arriving { record, buffer, .. }) =
                self.arriving.take_if(|it| it.filled == it.len)
            {
                if matches!(record, Record::Packet(Packet { is_repeated: true, .. })) {
                    self.repeated = Some(buffer.as_ref().map(S::share_cargo));
                }
                deliver(record, buffer)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn read_header(&mut self, bytes: &mut &[u8]) -> Result<Option<Record>, Violation> {
        if self.header.is_empty() && bytes.len() >= MAX_HEADER {
            return self.codec.parse(bytes);
        }
        let earlier = self.header.len();
        self.header.extend(bytes.iter().copied().take(MAX_HEADER - earlier));
        let mut rest = &self.header[..];
        let record = self.codec.parse(&mut rest)?;
        let left = if record.is_some() { rest.len() } else { 0 };
        bytes.advance(self.header.len() - left - earlier);
        self.header.truncate(if record.is_some() { 0 } else { MAX_HEADER });
        Ok(record)
    }

    #[inline]
    fn begin<S: CargoStore<Frame = F>>(&mut self, record: Record, store: &S) -> Arriving<F> {
        let (port, len, segment_size) = match record {
            Record::Packet(packet) => {
                (Some(packet.ports[1]), packet.len.into(), packet.segment_size)
            }
            Record::Ports(len) | Record::Notice(_, len) => (None, len.into(), None),
        };
        match self.repeated.take() {
            Some(buffer) => Arriving { record, buffer, len: 0, filled: 0 },
            None => {
                let buffer =
                    (len > 0).then(|| store.allocate_cargo(port, len, segment_size)).flatten();
                Arriving { record, buffer, len, filled: 0 }
            }
        }
    }

    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// `nodes` and `epochs` are the sender's, and then ours.
    #[inline]
    pub fn acknowledge(&mut self, nodes: [NodeKey; 2], epochs: [Epoch; 2]) -> Ack<'_> {
        let mut holes = self.resequencer.holes();
        self.holes.clear();
        for hole in holes.by_ref().take(MAX_HOLES) {
            [hole.start, hole.len()]
                .into_iter()
                .for_each(|number| self.holes.put_u16(number as u16));
        }
        let untold = holes.next();
        self.owes_ack = false;
        Ack {
            nodes,
            epochs,
            next: self.resequencer.next(),
            is_whole: untold.is_none(),
            span: untold.map_or(self.resequencer.span(), |hole| hole.start) as u16,
            marks: self.marks,
            echoes: self.echoes,
            holes: &self.holes,
        }
    }
}
