//! The receiving end of a stream: puts cells in order, joins them into records, and acknowledges.

use bytes::BufMut;
use control::{Instant, PortId};

use super::byte_queue::ByteQueue;
use super::config::Tuning;
use super::record::{self, Record, Violation};
use super::wire::{Ack, CELL, Epoch, MAX_HOLES};
use super::{NodeId, Retransmission};
use crate::transport::{Resequencer, Sequence};

const CELLS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub(super) struct Receiver {
    resequencer: Resequencer<[u8; CELL]>,
    /// The start of a record whose end has not arrived.
    partial: ByteQueue,
    /// Cells of the stream's first frame that have not arrived.
    unproven: u32,
    cells_per_frame: u32,
    echo: Instant,
    owes_ack: bool,
    holes: Vec<u8>,
}

impl Receiver {
    pub fn new(tuning: &Tuning) -> Self {
        let window = match tuning.retransmission {
            Retransmission::Selective => tuning.window.0 as usize,
            Retransmission::GoBackN => 1,
        };
        Self {
            resequencer: Resequencer::new(window),
            partial: ByteQueue::new(2 * (record::LONGEST + CELLS_AT_ONCE * CELL)),
            unproven: tuning.line.cells_per_frame,
            cells_per_frame: tuning.line.cells_per_frame,
            echo: Instant::default(),
            owes_ack: false,
            holes: Vec::with_capacity(4 * MAX_HOLES),
        }
    }

    pub fn reset(&mut self) {
        self.resequencer.reset();
        self.partial.truncate(0);
        (self.echo, self.owes_ack) = Default::default();
        self.unproven = self.cells_per_frame;
    }

    #[inline]
    pub fn is_proven(&self) -> bool {
        self.unproven == 0
    }

    /// Takes a frame's cells, and hands on each record that they complete.
    #[inline]
    pub fn handle_cells(
        &mut self,
        first: Sequence,
        stamp: Instant,
        cells: &[u8],
        mut deliver: impl FnMut(PortId, Record) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        (self.echo, self.owes_ack) = (self.echo.max(stamp), true);
        let cells = cells.as_chunks().0;
        if self.resequencer.wave_through(first, cells.len()) {
            return cells
                .chunks(CELLS_AT_ONCE)
                .try_for_each(|cells| self.join(cells, &mut deliver));
        }
        for (index, cell) in cells.iter().enumerate() {
            _ = self.resequencer.insert(first.plus(index), *cell);
            while let Some(cell) = self.resequencer.pop() {
                self.join(&[cell], &mut deliver)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn join(
        &mut self,
        cells: &[[u8; CELL]],
        deliver: &mut impl FnMut(PortId, Record) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        self.unproven = self.unproven.saturating_sub(cells.len() as u32);
        assert!(self.partial.push([cells.as_flattened()]), "less than a record was left over");
        let mut rest = self.partial.as_slice();
        while let Some((port, record)) = Record::parse(&mut rest)? {
            deliver(port, record)?;
        }
        self.partial.consume(self.partial.len() - rest.len());
        Ok(())
    }

    #[inline]
    pub fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// `nodes` and `epochs` are the sender's, and then ours.
    #[inline]
    pub fn acknowledge(&mut self, nodes: [NodeId; 2], epochs: [Epoch; 2]) -> Ack<'_> {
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
            echo: self.echo,
            holes: &self.holes,
        }
    }
}
