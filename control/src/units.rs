//! Cells, slots and time.

use std::time::Duration;

use derive_more::{Add, AddAssign, Deref, DerefMut, Display, Sub, SubAssign};

/// An amount of a queue's byte stream. Frames are packed into cells back to back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Add, AddAssign, Sub, SubAssign,
)]
pub struct Cells(pub u32);

impl Cells {
    /// No cells.
    pub const ZERO: Self = Self(0);
    /// The size of one cell.
    pub const BYTES: u32 = 256;

    /// The fewest cells that hold `bytes`.
    #[inline]
    pub const fn covering(bytes: u32) -> Self {
        Self(bytes.div_ceil(Self::BYTES))
    }

    /// The bytes that these cells hold.
    #[inline]
    pub const fn bytes(self) -> u32 {
        self.0 * Self::BYTES
    }
}

/// A number of time slots. The arbiter issues one matching in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Add, Display)]
pub struct Slots(pub u64);

/// One counter for each of `N` kinds. Two sets of them add up kind by kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deref, DerefMut)]
pub struct Counts<const N: usize>(pub [u64; N]);

impl<const N: usize> Default for Counts<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> std::ops::AddAssign for Counts<N> {
    fn add_assign(&mut self, other: Self) {
        self.iter_mut().zip(other.0).for_each(|(mine, theirs)| *mine += theirs);
    }
}

/// A moment on the driver's clock, real or virtual.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(u64);

impl Instant {
    /// The moment `nanos` after the clock's start.
    #[inline]
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the clock's start.
    #[inline]
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl std::ops::Add<Duration> for Instant {
    type Output = Self;
    #[inline]
    fn add(self, time: Duration) -> Self {
        Self(self.0 + time.as_nanos() as u64)
    }
}

/// It stops at the clock's start.
impl std::ops::Sub<Duration> for Instant {
    type Output = Self;
    #[inline]
    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_nanos() as u64))
    }
}
