//! Port numbers, sets of them, and arrays with an entry for each.
//!
//! Sets and arrays come in two widths. A host's crossbar needs the wide ones. Nodes, the links of a
//! router and the ports of a small crossbar fit one machine word, which is several times quicker.

use std::array::from_fn;
use std::ops::{BitAnd, BitOr, Index, IndexMut, Sub};

const WORD: usize = u64::BITS as usize;
/// The words of a [`PortSet`].
pub const WIDE: usize = 5;
/// The most ports on a host's crossbar, where each receive queue counts as a port.
pub const MAX_PORTS: usize = WIDE * WORD;
/// The most nodes of a fabric, ports of a router, or ports of a simulated crossbar.
pub const MAX_RADIX: usize = WORD;

/// A set of any ports.
pub type PortSet = PortBits<WIDE>;
/// A set of ports that are numbered below [`MAX_RADIX`].
pub type PortSet64 = PortBits<1>;
/// A value for every possible port.
pub type PerPort<T> = PortArray<T, WIDE>;
/// A value for every port that is numbered below [`MAX_RADIX`].
pub type PerPort64<T> = PortArray<T, 1>;

/// A port of the crossbar, both an input and an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortId(u16);

impl PortId {
    /// # Panics
    /// If `index` is not below [`MAX_PORTS`].
    #[inline]
    pub const fn new(index: usize) -> Self {
        assert!(index < MAX_PORTS);
        Self(index as u16)
    }

    /// The port's number, counted from zero.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The next port round the circle.
    #[inline]
    pub const fn successor(self) -> Self {
        Self((self.0 + 1) % MAX_PORTS as u16)
    }

    /// Its place among so many words of bits. With one word this needs no bounds check.
    #[inline(always)]
    const fn place<const WORDS: usize>(self) -> usize {
        debug_assert!(self.index() < WORDS * WORD);
        if WORDS == 1 { self.index() % WORD } else { self.index() }
    }
}

/// A set with a bit for each port. It iterates in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortBits<const WORDS: usize>(pub [u64; WORDS]);

impl<const WORDS: usize> PortBits<WORDS> {
    /// No port.
    pub const EMPTY: Self = Self([0; WORDS]);
    /// Every port that it has a bit for.
    pub const ALL: Self = Self([u64::MAX; WORDS]);

    /// The ports numbered below `count`.
    #[inline]
    pub fn first(count: usize) -> Self {
        assert!(count <= WORDS * WORD);
        Self(from_fn(|word| !u64::MAX.unbounded_shl(count.saturating_sub(word * WORD) as u32)))
    }

    /// The same members in a set of another width, as far as they fit.
    #[inline]
    pub fn resized<const OTHER: usize>(self) -> PortBits<OTHER> {
        PortBits(from_fn(|word| self.0.get(word).copied().unwrap_or(0)))
    }

    /// Whether there is no member.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, BitOr::bitor) == 0
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Whether `port` is a member.
    #[inline]
    pub const fn contains(&self, port: PortId) -> bool {
        self.0[port.place::<WORDS>() / WORD] >> (port.index() % WORD) & 1 == 1
    }

    /// Adds `port`.
    #[inline]
    pub const fn insert(&mut self, port: PortId) {
        self.0[port.place::<WORDS>() / WORD] |= 1 << (port.index() % WORD);
    }

    /// Takes `port` out.
    #[inline]
    pub const fn remove(&mut self, port: PortId) {
        self.set(port, false);
    }

    /// Adds `port` or takes it out.
    #[inline]
    pub const fn set(&mut self, port: PortId, is_member: bool) {
        let (word, bit) = (&mut self.0[port.place::<WORDS>() / WORD], port.index() % WORD);
        *word = *word & !(1 << bit) | (is_member as u64) << bit;
    }

    /// This set less `port`.
    #[inline]
    pub const fn without(mut self, port: PortId) -> Self {
        self.remove(port);
        self
    }

    /// The first member met going round the circle from `pointer`, itself included.
    #[inline]
    pub(crate) fn next_from(self, pointer: PortId) -> Option<PortId> {
        self.starting_at(pointer).next()
    }

    /// All members, going round the circle from `pointer`.
    #[inline]
    pub fn starting_at(self, pointer: PortId) -> impl Iterator<Item = PortId> {
        let earlier = Self::first(pointer.index().min(WORDS * WORD));
        (self - earlier).into_iter().chain(self & earlier)
    }
}

impl PortSet64 {
    /// A bit for each member.
    #[inline]
    pub const fn bits(self) -> u64 {
        self.0[0]
    }

    /// The ports whose bits are set.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self([bits])
    }
}

impl<const WORDS: usize> Default for PortBits<WORDS> {
    #[inline]
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<const WORDS: usize> BitAnd for PortBits<WORDS> {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        Self(from_fn(|word| self.0[word] & other.0[word]))
    }
}

impl<const WORDS: usize> BitOr for PortBits<WORDS> {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl<const WORDS: usize> Sub for PortBits<WORDS> {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(from_fn(|word| self.0[word] & !other.0[word]))
    }
}

impl<const WORDS: usize> FromIterator<PortId> for PortBits<WORDS> {
    fn from_iter<I: IntoIterator<Item = PortId>>(ports: I) -> Self {
        let mut set = Self::EMPTY;
        ports.into_iter().for_each(|port| set.insert(port));
        set
    }
}

impl<const WORDS: usize> IntoIterator for PortBits<WORDS> {
    type Item = PortId;
    type IntoIter = Members<WORDS>;

    #[inline]
    fn into_iter(self) -> Members<WORDS> {
        Members { words: self.0, word: 0, rest: self.0[0] }
    }
}

/// The members of a set.
pub struct Members<const WORDS: usize> {
    words: [u64; WORDS],
    word: usize,
    /// The members of that word that are still to come.
    rest: u64,
}

impl<const WORDS: usize> Iterator for Members<WORDS> {
    type Item = PortId;

    #[inline]
    fn next(&mut self) -> Option<PortId> {
        while self.rest == 0 {
            self.rest = *self.words.get(self.word + 1).filter(|_| WORDS > 1)?;
            self.word += 1;
        }
        let index = self.word * WORD + self.rest.trailing_zeros() as usize;
        self.rest &= self.rest - 1;
        Some(PortId(index as u16))
    }
}

/// A value for each port that a set of the same width can hold.
#[derive(Clone, Debug)]
pub struct PortArray<T, const WORDS: usize>([[T; WORD]; WORDS]);

impl<T, const WORDS: usize> PortArray<T, WORDS> {
    /// Asks `value` for each port's entry.
    pub fn from_fn(mut value: impl FnMut(PortId) -> T) -> Self {
        Self(from_fn(|word| from_fn(|bit| value(PortId::new(word * WORD + bit)))))
    }

    /// Every entry, in port order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.as_flattened().iter()
    }
}

impl<T: Default, const WORDS: usize> Default for PortArray<T, WORDS> {
    fn default() -> Self {
        Self::from_fn(|_| T::default())
    }
}

impl<T, const WORDS: usize> Index<PortId> for PortArray<T, WORDS> {
    type Output = T;

    #[inline]
    fn index(&self, port: PortId) -> &T {
        &self.0.as_flattened()[port.place::<WORDS>()]
    }
}

impl<T, const WORDS: usize> IndexMut<PortId> for PortArray<T, WORDS> {
    #[inline]
    fn index_mut(&mut self, port: PortId) -> &mut T {
        &mut self.0.as_flattened_mut()[port.place::<WORDS>()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn next_from_goes_round_the_circle() {
        let set: PortSet = [3, 40, 256].map(PortId::new).into_iter().collect();
        let next = |pointer| set.next_from(PortId::new(pointer)).map(PortId::index);
        assert_eq!([0, 3, 4, 41, 256, 257].map(next), [3, 3, 40, 256, 256, 3].map(Some));
        assert_eq!(set.resized::<1>().next_from(PortId::new(64)), Some(PortId::new(3)));
        assert_eq!(PortSet::EMPTY.next_from(PortId::new(63)), None);
    }

    #[test]
    fn the_first_ports_end_anywhere_in_a_word() {
        for count in 0..=MAX_PORTS {
            assert!(PortSet::first(count).into_iter().map(PortId::index).eq(0..count));
        }
    }
}
