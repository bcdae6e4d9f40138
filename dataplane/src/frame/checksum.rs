//! The Internet checksum of RFC 1071.
//!
//! The crate `internet-checksum` is not used for frames, because it loses a carry in some runs of 0xff.

use etherparse::checksum::Sum16BitWords;

/// As it is written in a header. Only the last part may have an odd length.
#[inline]
pub(crate) fn checksum<const N: usize>(parts: [&[u8]; N]) -> [u8; 2] {
    parts
        .into_iter()
        .fold(Sum16BitWords::new(), Sum16BitWords::add_slice)
        .ones_complement()
        .to_ne_bytes()
}

/// The sum itself, which can stand in for those parts in another.
#[inline]
pub(crate) fn sum<const N: usize>(parts: [&[u8]; N]) -> [u8; 2] {
    checksum(parts).map(|byte| !byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_carry_is_lost_among_ones_and_zeros() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let block = |_| [0, 1, u128::MAX, u128::MAX][rng.usize(..4)].to_le_bytes();
            let mut bytes: Vec<_> = (0..12).flat_map(block).collect();
            bytes.truncate(rng.usize(1..=bytes.len()));
            let word =
                |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
            let total: u32 = bytes.chunks(2).map(word).sum();
            let folded = if total == 0 { 0 } else { (total - 1) % 0xffff + 1 };
            assert_eq!(sum([&bytes]), (folded as u16).to_be_bytes());
        }
    }
}
