//! The numbers that a reader has seen of one flow.

use std::collections::VecDeque;
use std::ops::Range;

/// A frame from an older gap is taken for a second copy.
const MAX_GAPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arrival {
    InOrder,
    /// For the first time, but after a later one.
    Overtaken,
    Repeated,
    /// It has been counted as lost already.
    WrittenOff,
}

#[derive(Clone, Default)]
pub(super) struct Flow {
    first: u64,
    /// One more than the highest.
    pub next: u64,
    gaps: VecDeque<Range<u64>>,
}

impl Flow {
    #[inline]
    pub fn arrive(&mut self, number: u64) -> Arrival {
        if number < self.next {
            return self.arrive_late(number);
        }
        if number > self.next {
            self.note_gap(self.next..number);
        }
        self.next = number.saturating_add(1);
        Arrival::InOrder
    }

    /// Expects nothing below `next` any more.
    pub fn write_off(&mut self, next: u64) {
        (self.first, self.next) = (next, next);
        self.gaps.clear();
    }

    #[cold]
    fn arrive_late(&mut self, number: u64) -> Arrival {
        let place = self.gaps.iter().rposition(|gap| gap.contains(&number));
        let Some(gap) = place.and_then(|place| self.gaps.remove(place)) else {
            return if number < self.first { Arrival::WrittenOff } else { Arrival::Repeated };
        };
        let sides = [gap.start..number, number + 1..gap.end];
        sides.into_iter().filter(|side| !side.is_empty()).for_each(|side| self.note_gap(side));
        Arrival::Overtaken
    }

    fn note_gap(&mut self, gap: Range<u64>) {
        if self.gaps.len() == MAX_GAPS {
            self.gaps.pop_front();
        }
        self.gaps.push_back(gap);
    }
}

#[cfg(test)]
mod tests {
    use super::Arrival::*;
    use super::*;

    #[test]
    fn each_frame_arrives_once_in_any_order() {
        let mut flow = Flow::default();
        assert_eq!(
            [0, 4, 2, 2, 4, 1, 3, 0, 5].map(|number| flow.arrive(number)),
            [
                InOrder, InOrder, Overtaken, Repeated, Repeated, Overtaken, Overtaken, Repeated,
                InOrder
            ]
        );
    }

    #[test]
    fn a_frame_of_the_last_trial_does_not_make_good_a_loss_in_this_one() {
        let mut flow = Flow::default();
        flow.arrive(1);
        flow.write_off(4);
        assert_eq!([0, 3, 4].map(|number| flow.arrive(number)), [WrittenOff, WrittenOff, InOrder]);
    }

    #[test]
    fn only_the_latest_gaps_are_kept() {
        let mut flow = Flow::default();
        (0..=MAX_GAPS as u64).for_each(|gap| _ = flow.arrive(2 * gap + 1));
        assert_eq!([0, 2].map(|number| flow.arrive(number)), [Repeated, Overtaken]);
    }
}
