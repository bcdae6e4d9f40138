//! The destination's half of speculative reservation (SRP), for one port of another node.
//!
//! Frames land here, and wait for their turn in the local crossbar. A grant promises them room,
//! so the stream never has to stop. A speculative train has no promise: it is accepted when it
//! can enter the crossbar, and refused if its time to wait passes first.

use std::collections::VecDeque;

use bytes::Buf;
use control::{Cells, Instant, PortId};

use super::FabricConfig;
use super::byte_queue::ByteQueue;
use super::config::Tuning;
use super::record::{Record, Violation};
use super::sender::Sender;
use crate::crossbar::Mode;

/// More than a port's adapter can hold.
const MAX_WANTED: Cells = Cells(1 << 24);

#[derive(Debug)]
struct Waiting {
    until: Instant,
    cells: Cells,
    bytes: usize,
    frames: usize,
}

/// A burst of frames from one port of another node.
#[derive(Debug)]
pub struct Landed<'a> {
    rest: &'a [u8],
    frames: usize,
}

impl<'a> Iterator for Landed<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.frames = self.frames.checked_sub(1)?;
        let len = usize::from(self.rest.get_u16());
        self.rest.split_off(..len)
    }
}

#[derive(Debug)]
pub(super) struct Sink {
    port: PortId,
    /// Frames, each behind its length: the firm ones, and then those of speculative trains.
    landed: ByteQueue,
    firm_bytes: usize,
    firm_frames: usize,
    waiting: VecDeque<Waiting>,
    /// The bytes and frames so far of a speculative train that has not ended.
    unended: (usize, usize),
    /// Reserved or refused, and not granted.
    wanted: Cells,
    /// Granted, and not arrived.
    granted: Cells,
}

impl Sink {
    pub fn new(port: PortId, tuning: &Tuning) -> Self {
        Self {
            port,
            landed: ByteQueue::new(tuning.sink_bytes()),
            firm_bytes: 0,
            firm_frames: 0,
            waiting: VecDeque::with_capacity(FabricConfig::SHORT_MESSAGE.0 as usize),
            unended: (0, 0),
            wanted: Cells::ZERO,
            granted: Cells::ZERO,
        }
    }

    /// The session has ended. Frames that the source knows to have arrived are still delivered.
    pub fn reset(&mut self) {
        self.drop_speculative();
        self.waiting.clear();
        (self.wanted, self.granted) = (Cells::ZERO, Cells::ZERO);
    }

    fn drop_speculative(&mut self) {
        self.landed.truncate(self.firm_bytes);
        self.unended = (0, 0);
    }

    /// Frames that will be delivered.
    pub fn frames(&self) -> usize {
        self.firm_frames
    }

    /// Whether it holds anything, or has anything to grant.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.firm_frames > 0 || !self.waiting.is_empty() || self.wanted > Cells::ZERO
    }

    /// A speculative train would overtake the cells that are still to come under a grant.
    #[inline]
    fn is_refusing(&self) -> bool {
        self.waiting.is_empty() && self.wanted + self.granted > Cells::ZERO
    }

    #[inline(always)]
    pub fn handle_frame(&mut self, mode: Mode, frame: &[u8]) -> Result<(), Violation> {
        if mode == Mode::Speculative && self.is_refusing() {
            return Ok(());
        }
        let (before, len) = (self.landed.len(), (frame.len() as u16).to_be_bytes());
        if (mode == Mode::Granted && before > self.firm_bytes) || !self.landed.push([&len, frame]) {
            return Err(Violation);
        }
        let bytes = self.landed.len() - before;
        match mode {
            Mode::Granted => {
                (self.firm_bytes, self.firm_frames) =
                    (self.firm_bytes + bytes, self.firm_frames + 1)
            }
            Mode::Speculative => self.unended = (self.unended.0 + bytes, self.unended.1 + 1),
        }
        Ok(())
    }

    /// `until` is when a speculative train's time to wait will have passed.
    #[inline]
    pub fn handle_end(
        &mut self,
        mode: Mode,
        cells: Cells,
        until: Instant,
        sender: &mut Sender,
    ) -> Result<(), Violation> {
        match mode {
            Mode::Granted if cells <= self.granted => self.granted -= cells,
            Mode::Speculative if self.is_refusing() => {
                self.drop_speculative();
                self.handle_reserve(cells)?;
                sender.write(self.port, Record::Refuse);
            }
            Mode::Speculative if self.waiting.len() < FabricConfig::SHORT_MESSAGE.0 as usize => {
                let (bytes, frames) = std::mem::take(&mut self.unended);
                self.waiting.push_back(Waiting { until, cells, bytes, frames });
            }
            _ => return Err(Violation),
        }
        Ok(())
    }

    #[inline]
    pub fn handle_reserve(&mut self, cells: Cells) -> Result<(), Violation> {
        self.wanted += cells;
        if self.wanted < MAX_WANTED { Ok(()) } else { Err(Violation) }
    }

    /// Hands over up to `most` frames, and returns how many.
    #[inline]
    pub fn unload(
        &mut self,
        most: usize,
        sender: &mut Sender,
        take: impl FnOnce(&mut Landed),
    ) -> usize {
        while self.firm_frames < most
            && let Some(train) = self.waiting.pop_front()
        {
            self.firm_bytes += train.bytes;
            self.firm_frames += train.frames;
            sender.write(self.port, Record::Accept);
        }
        let offered = self.firm_frames.min(most);
        let mut landed = Landed { rest: self.landed.as_slice(), frames: offered };
        if offered > 0 {
            take(&mut landed);
        }
        let (frames, bytes) = (offered - landed.frames, self.landed.len() - landed.rest.len());
        self.landed.consume(bytes);
        self.firm_bytes -= bytes;
        self.firm_frames -= frames;
        frames
    }

    /// When the oldest speculative train's time to wait ends.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|train| train.until)
    }

    /// Refuses a train that has waited too long, and so all behind it.
    #[inline]
    pub fn expire(&mut self, now: Instant, sender: &mut Sender) {
        if self.deadline().is_some_and(|until| until <= now) {
            self.drop_speculative();
            for train in self.waiting.drain(..) {
                self.wanted += train.cells;
                sender.write(self.port, Record::Refuse);
            }
        }
    }

    /// What could be granted now: all that is wanted, or a whole chunk of it.
    #[inline]
    pub fn grantable(&self, tuning: &Tuning) -> Option<Cells> {
        let cells = self.wanted.min(tuning.chunk);
        let fits =
            Cells::covering(self.landed.len() as u32) + self.granted + cells <= tuning.window;
        // A granted frame must not land behind one that may yet be refused.
        (cells > Cells::ZERO && fits && self.waiting.is_empty()).then_some(cells)
    }

    /// Whether it wants more, and most of its window is promised to cells that have not come.
    #[inline]
    pub fn is_behind(&self, tuning: &Tuning) -> bool {
        self.wanted > Cells::ZERO && self.granted + self.granted > tuning.window
    }

    #[inline]
    pub fn grant(&mut self, cells: Cells, delay: u32, sender: &mut Sender) {
        self.wanted -= cells;
        self.granted += cells;
        sender.write(self.port, Record::Grant(cells, delay));
    }
}
