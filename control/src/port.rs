//! Port numbers, and sets of them in one machine word.

use std::ops::{Index, IndexMut, Sub};

use derive_more::{BitAnd, BitOr};

/// The most ports on one crossbar: a [`PortSet`] has a bit for each.
pub const MAX_PORTS: usize = 64;

/// A port of the crossbar, both an input and an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(u8);

impl PortId {
    /// # Panics
    /// If `index` is not below [`MAX_PORTS`].
    #[inline]
    pub const fn new(index: usize) -> Self {
        assert!(index < MAX_PORTS);
        Self(index as u8)
    }

    /// The port's number, counted from zero.
    #[inline]
    pub const fn index(self) -> usize {
        // Changes nothing, but lets the compiler drop bounds checks.
        self.0 as usize % MAX_PORTS
    }

    /// The next port round the circle.
    #[inline]
    pub const fn successor(self) -> Self {
        Self((self.0 + 1) % MAX_PORTS as u8)
    }
}

/// A set of ports. It iterates in ascending order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, BitAnd, BitOr)]
pub struct PortSet(u64);

impl PortSet {
    /// No port.
    pub const EMPTY: Self = Self(0);

    /// The ports numbered below `count`.
    pub fn first(count: usize) -> Self {
        (0..count).map(PortId::new).collect()
    }

    /// A bit for each member.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0
    }

    /// The ports whose bits are set.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Whether there is no member.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The number of members.
    #[inline]
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Whether `port` is a member.
    #[inline]
    pub const fn contains(self, port: PortId) -> bool {
        self.0 >> port.index() & 1 == 1
    }

    /// Adds `port`.
    #[inline]
    pub const fn insert(&mut self, port: PortId) {
        self.0 |= 1 << port.index();
    }

    /// Takes `port` out.
    #[inline]
    pub const fn remove(&mut self, port: PortId) {
        *self = self.without(port);
    }

    /// Adds `port` or takes it out.
    #[inline]
    pub const fn set(&mut self, port: PortId, is_member: bool) {
        self.0 = self.without(port).0 | (is_member as u64) << port.index();
    }

    /// This set less `port`.
    #[inline]
    pub const fn without(self, port: PortId) -> Self {
        Self(self.0 & !(1 << port.index()))
    }

    /// The first member met going round the circle from `pointer`, itself included.
    #[inline]
    pub(crate) fn next_from(self, pointer: PortId) -> Option<PortId> {
        let distance = self.0.rotate_right(pointer.0.into()).trailing_zeros() as u8;
        (!self.is_empty()).then_some(PortId((pointer.0 + distance) % MAX_PORTS as u8))
    }

    /// All members, going round the circle from `pointer`.
    #[inline]
    pub fn starting_at(self, pointer: PortId) -> impl Iterator<Item = PortId> {
        Members(self.0.rotate_right(pointer.0.into()))
            .map(move |distance| PortId((pointer.0 + distance.0) % MAX_PORTS as u8))
    }
}

impl Sub for PortSet {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<PortId> for PortSet {
    fn from_iter<I: IntoIterator<Item = PortId>>(ports: I) -> Self {
        Self(ports.into_iter().fold(0, |bits, port| bits | 1 << port.index()))
    }
}

impl IntoIterator for PortSet {
    type Item = PortId;
    type IntoIter = Members;
    #[inline]
    fn into_iter(self) -> Members {
        Members(self.0)
    }
}

/// The members of a [`PortSet`].
pub struct Members(u64);

impl Iterator for Members {
    type Item = PortId;
    #[inline]
    fn next(&mut self) -> Option<PortId> {
        if self.0 == 0 {
            return None;
        }
        let port = PortId(self.0.trailing_zeros() as u8);
        self.0 &= self.0 - 1;
        Some(port)
    }
}

/// A value for every possible port, indexed without a bounds check.
#[derive(Clone, Debug)]
pub struct PerPort<T>([T; MAX_PORTS]);

impl<T> PerPort<T> {
    /// Asks `value` for each port's entry.
    pub fn from_fn(mut value: impl FnMut(PortId) -> T) -> Self {
        Self(std::array::from_fn(|index| value(PortId::new(index))))
    }

    /// Every entry, in port order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }
}

impl<T: Default> Default for PerPort<T> {
    fn default() -> Self {
        Self::from_fn(|_| T::default())
    }
}

impl<T> Index<PortId> for PerPort<T> {
    type Output = T;
    #[inline]
    fn index(&self, port: PortId) -> &T {
        &self.0[port.index()]
    }
}

impl<T> IndexMut<PortId> for PerPort<T> {
    #[inline]
    fn index_mut(&mut self, port: PortId) -> &mut T {
        &mut self.0[port.index()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_from_goes_round_the_circle() {
        let set: PortSet = [3, 40].map(PortId::new).into_iter().collect();
        let next = |pointer| set.next_from(PortId::new(pointer)).map(PortId::index);
        assert_eq!([0, 3, 4, 41, 63].map(next), [3, 3, 40, 3, 3].map(Some));
        assert_eq!(PortSet::EMPTY.next_from(PortId::new(63)), None);
    }
}
