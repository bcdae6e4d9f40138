//! Cells, slots and time.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;

/// An amount of a queue's byte stream. Frames are packed into cells back to back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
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

impl Add for Cells {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Cells {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl AddAssign for Cells {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Cells {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// A number of time slots. The arbiter issues one matching in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slots(pub u64);

impl Add for Slots {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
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

impl Add<Duration> for Instant {
    type Output = Self;
    #[inline]
    fn add(self, time: Duration) -> Self {
        Self(self.0 + time.as_nanos() as u64)
    }
}

/// It stops at the clock's start.
impl Sub<Duration> for Instant {
    type Output = Self;
    #[inline]
    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_nanos() as u64))
    }
}
