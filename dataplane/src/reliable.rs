//! Delivery in order over a path that may lose cells: a reliable delivery queue (RDQ) at the
//! sender, and a resequencer at the receiver. Each pair of ports has its own.

use std::collections::VecDeque;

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
    /// `None` once acknowledged, which the front never is.
    cells: VecDeque<Option<Held<T>>>,
    lost: usize,
}

impl<T> Rdq<T> {
    /// One with room for `window` cells from the oldest that is unacknowledged.
    pub fn new(window: usize) -> Self {
        Self { first: Sequence::default(), cells: VecDeque::with_capacity(window), lost: 0 }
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
        self.cells.push_back(Some(Held { cell, is_lost: false }));
        sequence
    }

    /// A cell that is not acknowledged yet.
    #[inline]
    pub fn get(&self, sequence: Sequence) -> Option<&T> {
        Some(&self.cells.get(sequence.since(self.first))?.as_ref()?.cell)
    }

    /// Gives up a cell that has arrived, unless that was known.
    #[inline]
    pub fn acknowledge(&mut self, sequence: Sequence) -> Option<T> {
        let held = self.cells.get_mut(sequence.since(self.first))?.take()?;
        self.lost -= usize::from(held.is_lost);
        while self.cells.pop_front_if(|held| held.is_none()).is_some() {
            self.first = self.first.plus(1);
        }
        Some(held.cell)
    }

    /// Notes that a cell must be sent again.
    pub fn mark_lost(&mut self, sequence: Sequence) {
        if let Some(Some(held)) = self.cells.get_mut(sequence.since(self.first)) {
            self.lost += usize::from(!std::mem::replace(&mut held.is_lost, true));
        }
    }

    /// The oldest cell that must be sent again. It then counts as on its way.
    #[inline]
    pub fn take_lost(&mut self) -> Option<Sequence> {
        self.lost = self.lost.checked_sub(1)?;
        let was_lost = |held: &mut Option<Held<T>>| {
            held.as_mut().is_some_and(|held| std::mem::take(&mut held.is_lost))
        };
        Some(self.first.plus(self.cells.iter_mut().position(was_lost)?))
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
                path.push((sequence, *rdq.get(sequence).unwrap()));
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
