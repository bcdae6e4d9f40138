//! Virtual channels. Each class of packet has its own, so that none waits for another's buffers.

use std::ops::{BitAnd, BitOr, Sub};

use control::Lane;
use control::topology::Level;

use crate::crossbar::Mode;

/// Packets that may share buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Reservations and all answers. Whoever they are for always takes them.
    Control,
    /// For one endpoint.
    Data(Lane, Mode),
    /// For a range of them. It keeps to a tree, and needs one level.
    Broadcast,
}

impl Class {
    pub(super) const COUNT: usize = 6;

    #[inline]
    pub(super) const fn index(self) -> usize {
        match self {
            Self::Control => 0,
            Self::Data(lane, mode) => 1 + 2 * lane.index() + mode as usize,
            Self::Broadcast => 5,
        }
    }

    /// Its channel at `level`.
    #[inline]
    pub const fn at(self, level: Level) -> Channel {
        Channel((self.index() * Level::MAX) as u8 + level.0)
    }

    /// Where each class starts.
    #[inline]
    pub(super) fn first_levels() -> Channels {
        Channels((0..Self::COUNT).map(|class| 1 << (class * Level::MAX)).sum())
    }

    #[inline]
    pub(super) const fn channels(self) -> Channels {
        let levels = if matches!(self, Self::Broadcast) { 1 } else { Level::MAX };
        Channels(((1 << levels) - 1) << self.at(Level(0)).0)
    }
}

/// One class at one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel(u8);

impl Channel {
    /// Room in an array for every one.
    pub(super) const PLACES: usize = 32;

    #[inline]
    pub(super) const fn index(self) -> usize {
        self.0 as usize % Self::PLACES
    }

    #[inline]
    pub(super) const fn alone(self) -> Channels {
        Channels(1 << self.index())
    }
}

/// A set of channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Channels(u32);

impl Channels {
    pub(super) const ALL: Self = Self(u32::MAX);
    pub(super) const SPECULATIVE: Self = Self(
        Class::Data(Lane::Low, Mode::Speculative).channels().0
            | Class::Data(Lane::High, Mode::Speculative).channels().0,
    );

    #[inline]
    pub(super) const fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline]
    pub(super) const fn contains(self, channel: Channel) -> bool {
        self.0 >> channel.index() & 1 == 1
    }

    #[inline]
    pub(super) const fn has(self, class: Class) -> bool {
        self.0 & class.channels().0 != 0
    }

    #[inline]
    pub(super) const fn set(&mut self, channel: Channel, is_member: bool) {
        self.0 = self.0 & !(1 << channel.index()) | (is_member as u32) << channel.index();
    }

    #[inline]
    pub(super) fn iter(mut self) -> impl Iterator<Item = Channel> {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| Channel(self.0.trailing_zeros() as u8))?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

impl BitAnd for Channels {
    type Output = Self;
    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for Channels {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Channels {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
