//! Delivery in order over a path that may lose cells: a reliable delivery queue (RDQ) at the
//! sender, and a resequencer at the receiver. Each pair of ports has its own.

use std::collections::VecDeque;
use std::ops::Range;

/// A cell's place in its stream. It wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence(pub u32);

impl Sequence {
    /// The place `cells` further on.
    #[inline]
    #[must_use]
    pub const fn plus(self, cells: usize) -> Self {
        Self(self.0.wrapping_add(cells as u32))
    }

    /// How far this is past `earlier`. A place before it is very far past it.
    #[inline]
    pub const fn since(self, earlier: Self) -> usize {
        self.0.wrapping_sub(earlier.0) as usize
    }

    /// Whether `other` is further on, by less than half a turn.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0) as i32 > 0
    }
}

#[derive(Debug)]
struct Held<T> {
    cell: T,
    is_lost: bool,
}

/// Keeps each cell until it is acknowledged, so that it can be sent again.
#[derive(Debug)]
pub struct Rdq<T> {
    first: Sequence,
    /// `None` once acknowledged.
    cells: VecDeque<Option<Held<T>>>,
    /// Those that are not acknowledged, and those of them that must be sent again.
    held: usize,
    lost: usize,
    /// No lost cell is before this place in `cells`.
    search_from: usize,
}

impl<T> Rdq<T> {
    /// One with room for `window` cells from the oldest that is unacknowledged.
    pub fn new(window: usize) -> Self {
        Self {
            first: Sequence::default(),
            cells: VecDeque::with_capacity(window),
            held: 0,
            lost: 0,
            search_from: 0,
        }
    }

    /// Drops every cell, and numbers from zero again.
    pub fn reset(&mut self) {
        self.cells.clear();
        (self.first, self.held, self.lost, self.search_from) = Default::default();
    }

    /// The place of the oldest cell that is not acknowledged.
    #[inline]
    pub fn first(&self) -> Sequence {
        self.first
    }

    /// The places from there to the [`end`](Self::end).
    #[inline]
    pub fn span(&self) -> usize {
        self.cells.len()
    }

    /// Cells that must be sent again.
    #[inline]
    pub fn lost(&self) -> usize {
        self.lost
    }

    /// Cells that are neither acknowledged nor lost.
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.held - self.lost
    }

    /// The place of the next new cell.
    #[inline]
    pub fn end(&self) -> Sequence {
        self.first.plus(self.cells.len())
    }

    /// Numbers a new cell and keeps it.
    #[inline]
    pub fn push(&mut self, cell: T) -> Sequence {
        let sequence = self.end();
        self.held += 1;
        self.cells.push_back(Some(Held { cell, is_lost: false }));
        sequence
    }

    /// A cell that is not acknowledged yet.
    #[inline]
    pub fn get_mut(&mut self, sequence: Sequence) -> Option<&mut T> {
        Some(&mut self.cells.get_mut(sequence.since(self.first))?.as_mut()?.cell)
    }

    /// Gives up a cell that has arrived, unless that was known.
    #[inline]
    pub fn acknowledge(&mut self, sequence: Sequence) -> Option<T> {
        let held = self.cells.get_mut(sequence.since(self.first))?.take()?;
        self.held -= 1;
        self.lost -= usize::from(held.is_lost);
        while self.cells.front().is_some_and(Option::is_none) {
            self.acknowledge_first(1);
        }
        Some(held.cell)
    }

    /// Gives up the first `cells`, of at most the [`span`](Self::span).
    #[inline]
    pub fn acknowledge_first(&mut self, cells: usize) {
        drop(self.take_first(cells));
    }

    /// The same, and hands them over.
    #[inline]
    pub fn take_first(&mut self, cells: usize) -> impl Iterator<Item = T> {
        for held in self.cells.range(..cells).flatten() {
            self.held -= 1;
            self.lost -= usize::from(held.is_lost);
        }
        self.first = self.first.plus(cells);
        self.search_from = self.search_from.saturating_sub(cells);
        self.cells.drain(..cells).flatten().map(|held| held.cell)
    }

    /// Notes that a cell must be sent again.
    pub fn mark_lost(&mut self, sequence: Sequence) {
        let place = sequence.since(self.first);
        if let Some(Some(held)) = self.cells.get_mut(place) {
            self.lost += usize::from(!std::mem::replace(&mut held.is_lost, true));
            self.search_from = self.search_from.min(place);
        }
    }

    /// The oldest cell that must be sent again.
    #[inline]
    pub fn oldest_lost(&mut self) -> Option<Sequence> {
        if self.lost == 0 {
            return None;
        }
        let is_lost = |held: &Option<Held<T>>| held.as_ref().is_some_and(|held| held.is_lost);
        self.search_from += self.cells.range(self.search_from..).position(is_lost)?;
        Some(self.first.plus(self.search_from))
    }

    /// As [`oldest_lost`](Self::oldest_lost), and the cell then counts as on its way.
    #[inline]
    pub fn take_lost(&mut self) -> Option<Sequence> {
        let sequence = self.oldest_lost()?;
        self.cells[self.search_from].as_mut()?.is_lost = false;
        self.lost -= 1;
        Some(sequence)
    }
}

/// Holds cells that have overtaken a missing one.
#[derive(Debug)]
pub struct Resequencer<T> {
    next: Sequence,
    cells: VecDeque<Option<T>>,
    window: usize,
}

impl<T> Resequencer<T> {
    /// One that takes cells up to `window` places from the first that it has not released.
    pub fn new(window: usize) -> Self {
        Self { next: Sequence::default(), cells: VecDeque::with_capacity(window), window }
    }

    /// Drops every cell, and expects the first of a new stream.
    pub fn reset(&mut self) {
        self.cells.clear();
        self.next = Sequence::default();
    }

    /// The place of the first cell that it has not released.
    #[inline]
    pub fn next(&self) -> Sequence {
        self.next
    }

    /// The places from there to past the last cell that it holds.
    #[inline]
    pub fn span(&self) -> usize {
        self.cells.len()
    }

    /// The runs of missing cells in that span.
    pub fn holes(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = end + self.cells.range(end..).position(Option::is_none)?;
            end = start + self.cells.range(start..).position(Option::is_some)?;
            Some(start..end)
        })
    }

    /// If `cells` from `first` on are the next and it holds none, they need not go through it.
    /// It then counts them as released, and says so.
    #[inline]
    pub(crate) fn wave_through(&mut self, first: Sequence, cells: usize) -> bool {
        let is_next = first == self.next && self.cells.is_empty();
        self.next = self.next.plus(if is_next { cells } else { 0 });
        is_next
    }

    /// Takes a cell, or gives it back if it is a duplicate or outside the window.
    #[inline]
    pub fn insert(&mut self, sequence: Sequence, cell: T) -> Result<(), T> {
        let place = sequence.since(self.next);
        if place >= self.window || self.cells.get(place).is_some_and(Option::is_some) {
            return Err(cell);
        }
        self.cells.resize_with(self.cells.len().max(place + 1), || None);
        self.cells[place] = Some(cell);
        Ok(())
    }

    /// The next cell in order, if it has arrived.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let cell = self.cells.pop_front_if(|cell| cell.is_some())?;
        self.next = self.next.plus(1);
        cell
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_come_out_once_and_in_order_through_loss_duplication_and_the_wrap() {
        const WINDOW: usize = 16;
        let mut rng = fastrand::Rng::with_seed(1);
        let start = Sequence(u32::MAX - 500);
        let mut rdq = Rdq { first: start, ..Rdq::new(WINDOW) };
        let mut resequencer = Resequencer { next: start, ..Resequencer::new(WINDOW) };
        let (mut sent, mut path, mut delivered) = (0, Vec::new(), Vec::new());
        while delivered.len() < 2000 {
            if let Some(sequence) = rdq.take_lost() {
                path.push((sequence, *rdq.get_mut(sequence).unwrap()));
            } else if rdq.cells.len() < WINDOW {
                path.push((rdq.push(sent), sent));
                sent += 1;
            }
            for (sequence, cell) in path.extract_if(.., |_| rng.bool()).collect::<Vec<_>>() {
                match rng.u8(..4) {
                    0 => rdq.mark_lost(sequence),
                    fate => {
                        _ = resequencer.insert(sequence, cell);
                        // Its acknowledgement may be lost instead.
                        if fate == 1 {
                            rdq.mark_lost(sequence)
                        } else {
                            _ = rdq.acknowledge(sequence)
                        }
                    }
                }
            }
            delivered.extend(std::iter::from_fn(|| resequencer.pop()));
        }
        assert!(delivered.iter().copied().eq(0..delivered.len()));
    }
}
