//! Widmer and Franaszek's 8b/10b, which carries a DS-Link over one fibre.

use std::sync::LazyLock;

use super::code::{Coder, Fate, Odds};
use super::noise::{Noise, pattern};

const BITS: usize = 10;

/// For a byte's low five bits and for its high three, when more zeroes than ones have been sent.
#[rustfmt::skip]
const SIXES: [u16; 32] = [
    0b100111, 0b011101, 0b101101, 0b110001, 0b110101, 0b101001, 0b011001, 0b111000,
    0b111001, 0b100101, 0b010101, 0b110100, 0b001101, 0b101100, 0b011100, 0b010111,
    0b011011, 0b100011, 0b010011, 0b110010, 0b001011, 0b101010, 0b011010, 0b111010,
    0b110011, 0b100110, 0b010110, 0b110110, 0b001110, 0b101110, 0b011110, 0b101011,
];
const FOURS: [u16; 8] = [0b1011, 0b1001, 0b0101, 0b1100, 0b1101, 0b1010, 0b0110, 0b1110];
/// Takes the last one's place where that would make a run of five that looks like a comma.
const OTHER_SEVEN: u16 = 0b0111;
const COMMA_SIX: u16 = 0b001111;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Data(u8),
    Control(u8),
}

/// K28.5, which fills the line.
const SYNC: Symbol = Symbol::Control(0xbc);

fn all_symbols() -> impl Iterator<Item = Symbol> {
    let controls =
        (0..8).map(|high| high << 5 | 28).chain([23, 27, 29, 30].map(|low| 7 << 5 | low));
    (0..=255).map(Symbol::Data).chain(controls.map(Symbol::Control))
}

/// Whether more ones than zeroes have been sent, after a group of `width` bits.
fn is_positive_after(is_positive: bool, group: u16, width: u32) -> bool {
    if 2 * group.count_ones() == width { is_positive } else { 2 * group.count_ones() > width }
}

/// The first bit to be sent is the highest.
fn encode(symbol: Symbol, is_positive: bool) -> u16 {
    let (byte, is_control) = match symbol {
        // Its other form is its inverse.
        Symbol::Control(_) if is_positive => return !encode(symbol, false) & 0x3ff,
        Symbol::Control(byte) => (byte, true),
        Symbol::Data(byte) => (byte, false),
    };
    let (low, high) = (usize::from(byte & 31), usize::from(byte >> 5));
    let form = |group: u16, width: u32, is_positive: bool, is_run: bool| {
        let has_inverse = is_run || 2 * group.count_ones() != width;
        if is_positive && has_inverse { !group & ((1 << width) - 1) } else { group }
    };
    let six = form(
        if is_control && low == 28 { COMMA_SIX } else { SIXES[low] },
        6,
        is_positive,
        low == 7,
    );
    let is_positive = is_positive_after(is_positive, six, 6);
    let would_run = six & 3 == if is_positive { 0 } else { 3 };
    let four = if high == 7 && (is_control || would_run) { OTHER_SEVEN } else { FOURS[high] };
    six << 4 | form(four, 4, is_positive, high == 3)
}

/// By the running disparity and the ten bits.
static SYMBOLS: LazyLock<[Vec<Option<Symbol>>; 2]> = LazyLock::new(|| {
    [false, true].map(|is_positive| {
        let mut table = vec![None; 1 << BITS];
        all_symbols()
            .for_each(|symbol| table[usize::from(encode(symbol, is_positive))] = Some(symbol));
        table
    })
});

/// A running disparity, which follows the bits whether or not they make a symbol.
#[derive(Clone, Copy, Default)]
struct Balance(bool);

impl Balance {
    fn follow(&mut self, bits: u16) {
        self.0 = is_positive_after(is_positive_after(self.0, bits >> 4, 6), bits & 15, 4);
    }

    fn encode(&mut self, symbol: Symbol) -> u16 {
        let bits = encode(symbol, self.0);
        self.follow(bits);
        bits
    }

    fn decode(&mut self, bits: u16) -> Option<Symbol> {
        let symbol = SYMBOLS[usize::from(self.0)][usize::from(bits)];
        self.follow(bits);
        symbol
    }
}

#[derive(Default)]
pub struct FibreCoder {
    sender: Balance,
    receiver: Balance,
}

impl Coder for FibreCoder {
    fn carry(&mut self, has_data: bool, rng: &mut fastrand::Rng, noise: &mut Noise) -> Fate {
        let sent = if has_data { Symbol::Data(rng.u8(..)) } else { SYNC };
        let mut bits = self.sender.encode(sent);
        noise.damage(BITS, |bit| bits ^= 1 << bit);
        match self.receiver.decode(bits) {
            received if received == Some(sent) => Fate::Whole,
            Some(Symbol::Data(_)) if has_data => Fate::Wrong,
            _ => Fate::Refused,
        }
    }
}

/// From the distances between the code's words. An error that upsets the running disparity also
/// has a later symbol refused.
pub fn odds(rate: f64) -> Odds {
    let (mut refused, mut wrong) = (0.0_f64, 0.0);
    for (is_positive, byte) in itertools::iproduct!([false, true], 0..=255) {
        let sent = encode(Symbol::Data(byte), is_positive);
        for (bits, symbol) in
            (0..).zip(&SYMBOLS[usize::from(is_positive)]).filter(|&(bits, _)| bits != sent)
        {
            let errors = (bits ^ sent).count_ones() as usize;
            let (chance, is_data) =
                (pattern(BITS, errors, rate) / 512.0, matches!(symbol, Some(Symbol::Data(_))));
            let ends_positive = |bits| {
                let mut balance = Balance(is_positive);
                balance.follow(bits);
                balance.0
            };
            let is_upset = ends_positive(bits) != ends_positive(sent);
            wrong += if is_data { chance } else { 0.0 };
            refused += chance * f64::from(u8::from(!is_data) + u8::from(is_upset));
        }
    }
    Odds { refused: refused.min(1.0 - wrong), wrong }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_have_the_published_bits() {
        let symbols =
            [SYNC, Symbol::Data(0), Symbol::Data(0xb5), Symbol::Data(0xf1), Symbol::Control(0xfb)];
        assert_eq!(
            symbols.map(|symbol| [false, true].map(|is_positive| encode(symbol, is_positive))),
            [[0x0fa, 0x305], [0x274, 0x18b], [0x2aa, 0x2aa], [0x237, 0x231], [0x368, 0x097]]
        );
    }

    #[test]
    fn every_two_symbols_come_back_within_the_bounds_on_disparity_and_runs() {
        let symbols: Vec<_> = all_symbols().collect();
        for (is_positive, &first, &second) in
            itertools::iproduct!([false, true], &symbols, &symbols)
        {
            let (mut sender, mut receiver) = (Balance(is_positive), Balance(is_positive));
            let (mut sum, mut run, mut last) = (if is_positive { 1 } else { -1 }, 0, 2);
            for symbol in [first, second] {
                let bits = sender.encode(symbol);
                assert_eq!(receiver.decode(bits), Some(symbol));
                for bit in (0..BITS).rev().map(|place| i32::from(bits >> place & 1)) {
                    (sum, run, last) =
                        (sum + 2 * bit - 1, if bit == last { run + 1 } else { 1 }, bit);
                    assert!(sum.abs() <= 3 && run <= 5, "{first:?}, {second:?}");
                }
                assert_eq!(sum, if sender.0 { 1 } else { -1 });
            }
        }
    }
}
