//! The one rule that keeps a network free of deadlock.
//!
//! Every link has a fixed place in an order, and every hop takes the lowest level of virtual
//! channel that comes after its last hop. So buffers wait only for later ones, whatever the route
//! and whatever each switch believes has failed.

/// Which of a class's virtual channels a packet is in. A route starts at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Level(pub u8);

impl Level {
    /// The most that any routing needs, with its detours.
    pub const MAX: usize = 6;
}

/// The place of one direction of a link.
///
/// Within a stage, a hop to a rank that is no higher costs a level. Levels come in pairs, and a
/// later stage starts at the lower of its pair again: so a torus, whose dimensions are its stages,
/// needs two levels however many dimensions it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub(crate) stage: u8,
    pub(crate) rank: u32,
}

impl Order {
    pub(crate) const fn ranked(rank: u32) -> Self {
        Self { stage: 0, rank }
    }

    /// The level on this link of a packet that came at `level` over `last`.
    #[inline]
    pub fn level_after(self, last: Self, Level(level): Level) -> Level {
        Level(match self.stage.cmp(&last.stage) {
            std::cmp::Ordering::Greater => level & !1,
            std::cmp::Ordering::Equal => level + u8::from(self.rank <= last.rank),
            std::cmp::Ordering::Less => (level | 1) + 1,
        })
    }

    /// What rises with every hop.
    pub(crate) fn position(self, Level(level): Level) -> impl Ord + Copy {
        (level / 2, self.stage, level % 2, self.rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hop_takes_the_lowest_level_that_is_later() {
        let orders = || (0..9).map(|n| Order { stage: n / 3, rank: u32::from(n % 3) });
        for (last, next) in orders().flat_map(|last| orders().map(move |next| (last, next))) {
            for level in (0..4).map(Level) {
                let is_later = |&other: &Level| next.position(other) > last.position(level);
                assert_eq!(Some(next.level_after(last, level)), (0..).map(Level).find(is_later));
            }
        }
    }
}
