//! Where an input that cannot hold its sender keeps the frames that do not fit its VOQs.
//!
//! Such an input is always read, so a burst that its device would have buffered must wait here.
//! Frames are copied into cells, so that a long burst of short frames takes no packet buffers, and
//! memory is not touched until it is needed. When it is full, the longest queue loses frames.

use std::num::NonZeroU16;

use control::{Cells, Instant, Lane, PerPort, PortId, PortSet};

use crate::frame::ethernet::MAX_FRAME;

const CELL_BYTES: usize = Cells::BYTES as usize;

type Link = u32;

/// What is kept of a frame besides its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Annotations {
    /// When it was received.
    pub arrival: Instant,
    /// If it is a [large send](crate::frame::offload::LargeSend), the payload of each of its frames.
    pub segment_size: Option<NonZeroU16>,
}

#[derive(Debug)]
struct Cell {
    bytes: [u8; CELL_BYTES],
    /// The next in its queue, or in the free list. Stale at the tail of either.
    next: Link,
    /// Of the frame that it is part of.
    len: u16,
    annotations: Annotations,
}

#[derive(Clone, Copy, Debug, Default)]
struct Queue {
    head: Link,
    tail: Link,
    frames: usize,
    cells: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Overflow {
    queues: Box<PerPort<[Queue; Lane::COUNT]>>,
    /// For each lane, the outputs whose queue has frames.
    waiting: [PortSet; Lane::COUNT],
    /// It grows within its capacity. Those that are not in use are in the free list.
    cells: Vec<Cell>,
    free: Link,
    used: usize,
    limit: usize,
}

impl Overflow {
    /// This allocates. Frames beyond a smaller size stay until they leave.
    pub fn resize(&mut self, bytes: usize) {
        let limit = bytes.div_ceil(CELL_BYTES);
        if std::mem::replace(&mut self.limit, limit) != limit {
            if self.used == 0 {
                self.cells = Vec::new();
            }
            self.cells.reserve_exact(limit.saturating_sub(self.cells.len()));
        }
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.limit > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.used == 0
    }

    #[inline]
    pub fn is_an_eighth_full(&self) -> bool {
        self.used > self.limit / 8
    }

    #[inline]
    pub fn waiting(&self, lane: Lane) -> PortSet {
        self.waiting[lane.index()]
    }

    pub fn frames(&self, output: PortId, lane: Lane) -> usize {
        self.queues[output][lane.index()].frames
    }

    /// The length and the annotations of the oldest frame in a queue.
    pub fn peek(&self, output: PortId, lane: Lane) -> Option<(usize, Annotations)> {
        let queue = &self.queues[output][lane.index()];
        let first = self.cells.get(queue.head as usize).filter(|_| queue.frames > 0)?;
        Some((first.len.into(), first.annotations))
    }

    /// Says whether the frame was taken. To make room, longer queues than its own lose their
    /// oldest frames, which `discard` is shown.
    pub fn push(
        &mut self,
        output: PortId,
        lane: Lane,
        frame: &[u8],
        annotations: Annotations,
        mut discard: impl FnMut(&[u8]),
    ) -> bool {
        let needed = frame.len().div_ceil(CELL_BYTES);
        while self.used + needed > self.limit {
            let length = |&(output, lane): &(PortId, Lane)| self.queues[output][lane.index()].cells;
            let queues = Lane::ALL
                .into_iter()
                .flat_map(|lane| self.waiting(lane).into_iter().map(move |output| (output, lane)));
            let longer = queues.filter(|other| length(other) > length(&(output, lane)) + needed);
            let Some((output, lane)) = longer.max_by_key(length) else { return false };
            let (len, _) = self.peek(output, lane).expect("a waiting queue has a frame");
            let lost = &mut [0; MAX_FRAME][..len.min(MAX_FRAME)];
            self.pop(output, lane, lost);
            discard(lost);
        }
        for part in frame.chunks(CELL_BYTES) {
            let link = self.allocate();
            let cell = &mut self.cells[link as usize];
            cell.bytes[..part.len()].copy_from_slice(part);
            (cell.len, cell.annotations) = (frame.len() as u16, annotations);
            let queue = &mut self.queues[output][lane.index()];
            match queue.cells {
                0 => queue.head = link,
                _ => self.cells[queue.tail as usize].next = link,
            }
            (queue.tail, queue.cells) = (link, queue.cells + 1);
        }
        self.queues[output][lane.index()].frames += 1;
        self.waiting[lane.index()].insert(output);
        true
    }

    fn allocate(&mut self) -> Link {
        if self.used == self.cells.len() {
            self.free = self.used as Link;
            let annotations = Annotations::default();
            self.cells.push(Cell { bytes: [0; CELL_BYTES], next: 0, len: 0, annotations });
        }
        self.used += 1;
        let next = self.cells[self.free as usize].next;
        std::mem::replace(&mut self.free, next)
    }

    /// Removes the oldest frame of a queue, and copies as much of it as fits into `frame`.
    pub fn pop(&mut self, output: PortId, lane: Lane, frame: &mut [u8]) {
        let queue = &mut self.queues[output][lane.index()];
        let (len, mut parts) = (self.cells[queue.head as usize].len, frame.chunks_mut(CELL_BYTES));
        for _ in 0..usize::from(len).div_ceil(CELL_BYTES) {
            let link = queue.head;
            let cell = &mut self.cells[link as usize];
            if let Some(part) = parts.next() {
                part.copy_from_slice(&cell.bytes[..part.len()]);
            }
            queue.head = std::mem::replace(&mut cell.next, self.free);
            (self.free, self.used, queue.cells) = (link, self.used - 1, queue.cells - 1);
        }
        queue.frames -= 1;
        self.waiting[lane.index()].set(output, queue.frames > 0);
        if self.used == 0 && self.limit == 0 {
            self.cells = Vec::new();
        }
    }
}
