//! The OSMOSIS cell: of its 2,048 bits, 1,600 are protected by 128 check bits.
//!
//! The paper does not give its code. This one has the same sizes and promise: eight blocks of 25
//! bytes and two check bytes, which make the sum of a block's bytes zero, and their sum weighted by
//! the powers of 2 in GF(256). The sums are then an error's bits and its place.

use std::sync::LazyLock;

use super::code::{Coder, Fate, Odds};
use super::noise::{Noise, binomial};

const BLOCKS: usize = 8;
const DATA: usize = 25;
const BLOCK: usize = DATA + 2;
const BLOCK_BITS: usize = 8 * BLOCK;

/// Times 2, modulo x^8 + x^4 + x^3 + x^2 + 1.
#[inline]
fn double(byte: u8) -> u8 {
    byte << 1 ^ if byte >= 0x80 { 0x1d } else { 0 }
}

#[inline]
fn sums(bytes: &[u8]) -> [u8; 2] {
    bytes.iter().fold([0; 2], |[plain, weighted], byte| [plain ^ byte, double(weighted) ^ byte])
}

/// Fills in a block's last two bytes.
fn encode(block: &mut [u8]) {
    /// By three times a byte, the byte.
    static THIRDS: LazyLock<[u8; 256]> = LazyLock::new(|| {
        let mut thirds = [0; 256];
        (0..=255).for_each(|byte| thirds[usize::from(double(byte) ^ byte)] = byte);
        thirds
    });
    let (data, check) = block.split_last_chunk_mut().expect("a block has check bytes");
    let [plain, weighted] = sums(data);
    let first = THIRDS[usize::from(plain ^ double(double(weighted)))];
    *check = [first, first ^ plain];
}

/// The byte with the one wrong bit that would give these sums, counted from a block's end. To
/// correct more bits of a byte would be to miss some errors of two.
fn locate([bits, weighted]: [u8; 2]) -> Option<usize> {
    let powers = std::iter::successors(Some(bits), |&power| Some(double(power)));
    powers.take(if bits.is_power_of_two() { BLOCK } else { 0 }).position(|power| power == weighted)
}

/// Says whether the block is now, as far as can be told, what was sent.
fn decode(block: &mut [u8]) -> bool {
    let sums = sums(block);
    sums == [0; 2] || locate(sums).map(|from_end| block[BLOCK - 1 - from_end] ^= sums[0]).is_some()
}

pub struct CellCoder;

impl Coder for CellCoder {
    fn carry(&mut self, _: bool, rng: &mut fastrand::Rng, noise: &mut Noise) -> Fate {
        let mut sent = [0; BLOCKS * BLOCK];
        rng.fill(&mut sent);
        sent.chunks_mut(BLOCK).for_each(encode);
        let mut received = sent;
        noise.damage(BLOCKS * BLOCK_BITS, |bit| received[bit / 8] ^= 1 << (bit % 8));
        match received.chunks_mut(BLOCK).all(decode) {
            true if received == sent => Fate::Whole,
            true => Fate::Wrong,
            false => Fate::Refused,
        }
    }
}

/// The share of all errors of three bits in a block that look like one of one bit.
static MISTAKEN: LazyLock<f64> = LazyLock::new(|| {
    let single = |bit: usize| {
        sums(&std::array::from_fn::<_, BLOCK, _>(|byte| u8::from(byte == bit / 8) << (bit % 8)))
    };
    let singles: Vec<_> = (0..BLOCK_BITS).map(single).collect();
    let (mut mistaken, mut all) = (0, 0);
    for (first, a) in singles.iter().enumerate() {
        for (second, b) in singles[..first].iter().enumerate() {
            for c in &singles[..second] {
                let is_mistaken = locate([0, 1].map(|sum| a[sum] ^ b[sum] ^ c[sum])).is_some();
                (mistaken, all) = (mistaken + u32::from(is_mistaken), all + 1);
            }
        }
    }
    f64::from(mistaken) / f64::from(all)
});

/// An even number of errors is as good as always noticed, and any odd number is taken to be
/// mistaken as often as three are.
pub fn odds(rate: f64) -> Odds {
    let chance = |errors| binomial(BLOCK_BITS, errors, rate);
    let wrong = *MISTAKEN * (3..=BLOCK_BITS).step_by(2).map(chance).sum::<f64>();
    let refused = ((2..=BLOCK_BITS).map(chance).sum::<f64>() - wrong).min(1.0);
    // That any block of a cell has a fate, without losing a small chance in rounding.
    let any = |chance: f64| -(BLOCKS as f64 * (-chance).ln_1p()).exp_m1();
    Odds {
        refused: any(refused),
        wrong: (1.0 - any(refused)) * any((wrong / (1.0 - refused)).min(1.0)),
    }
}

/// The share of bits that are wrong after correction, and after retransmission too. A block that
/// is mistaken has its three errors and the correction.
pub fn bit_error_rates(rate: f64, residual: f64) -> [f64; 2] {
    let left = (2..=BLOCK_BITS).map(|errors| errors as f64 * binomial(BLOCK_BITS, errors, rate));
    [left.sum::<f64>() / BLOCK_BITS as f64, 4.0 * residual / (BLOCKS * BLOCK_BITS) as f64]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_error_of_one_bit_is_corrected_and_every_one_of_two_is_corrected_or_noticed() {
        let mut sent = [0; BLOCKS * BLOCK];
        fastrand::Rng::with_seed(1).fill(&mut sent);
        sent.chunks_mut(BLOCK).for_each(encode);
        for first in 0..BLOCKS * BLOCK_BITS {
            for second in first..BLOCKS * BLOCK_BITS {
                let mut received = sent;
                received[first / 8] ^= 1 << (first % 8);
                received[second / 8] ^= u8::from(second != first) << (second % 8);
                let blocks = [first, second].map(|bit| bit / BLOCK_BITS);
                let is_taken =
                    blocks.iter().all(|block| decode(&mut received[block * BLOCK..][..BLOCK]));
                assert_eq!(
                    is_taken,
                    first == second || blocks[0] != blocks[1],
                    "{first}, {second}"
                );
                assert!(!is_taken || received == sent, "{first}, {second}");
            }
        }
    }

    #[test]
    fn the_check_bytes_are_those_of_the_unshortened_code() {
        let check = |data: [u8; 32]| {
            let mut block = [&data[..], &[0; 2]].concat();
            encode(&mut block);
            [block[32], block[33]]
        };
        let data = [
            std::array::from_fn(|byte| byte as u8),
            std::array::from_fn(|byte| u8::from(byte == 31)),
            [0xff; 32],
        ];
        assert_eq!(data.map(check), [[0xc9, 0xc9], [3, 2], [0xbf, 0xbf]]);
    }
}
