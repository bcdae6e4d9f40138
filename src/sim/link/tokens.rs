//! The tokens of an IEEE 1355 DS-Link, on its data and strobe wires.
//!
//! A token is a parity bit, a flag, and eight bits of data or two of control. Parity is odd, over
//! the token before's bits and this one's flag. The strobe changes whenever the data does not.

use super::code::{Coder, Fate, Odds};
use super::noise::{Noise, binomial, pattern};

/// A data token's bits, and the two of the next token that guard them.
const GUARDED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token {
    Data(u8),
    Control(u8),
}

/// Flow control, and with an escape before it the null token that fills the line.
const FCT: Token = Token::Control(0b00);
const ESC: Token = Token::Control(0b11);

fn is_odd(bits: &[bool]) -> bool {
    bits.iter().filter(|&&bit| bit).count() % 2 == 1
}

/// The bits of `tokens`, which follow one whose own were even in number.
fn encode(tokens: &[Token]) -> Vec<bool> {
    let (mut bits, mut was_odd) = (Vec::with_capacity(2 * GUARDED), false);
    for &token in tokens {
        let is_control = matches!(token, Token::Control(_));
        bits.extend([was_odd == is_control, is_control]);
        let start = bits.len();
        match token {
            Token::Data(byte) => bits.extend((0..8).map(|bit| byte >> bit & 1 == 1)),
            Token::Control(code) => bits.extend([code & 2 != 0, code & 1 != 0]),
        }
        was_odd = is_odd(&bits[start..]);
    }
    bits
}

/// The tokens that the next one's parity has vouched for, or `None` at an error.
fn decode(mut bits: &[bool]) -> Option<Vec<Token>> {
    let (mut tokens, mut last) = (Vec::new(), None);
    while let [parity, is_control, ref rest @ ..] = *bits {
        let (token, was_odd) = last.unzip();
        (parity ^ is_control ^ was_odd.unwrap_or(false)).then_some(())?;
        tokens.extend(token);
        let Some((own, rest)) = rest.split_at_checked(if is_control { 2 } else { 8 }) else {
            break;
        };
        let number = |number, &bit: &bool| number << 1 | u8::from(bit);
        let token = match is_control {
            true => Token::Control(own.iter().fold(0, number)),
            false => Token::Data(own.iter().rev().fold(0, number)),
        };
        (last, bits) = (Some((token, is_odd(own))), rest);
    }
    Some(tokens)
}

/// The data and the strobe in each bit time, from both low.
fn to_wires(bits: &[bool]) -> Vec<[bool; 2]> {
    bits.iter().enumerate().map(|(time, &bit)| [bit, bit ^ (time % 2 == 0)]).collect()
}

/// The data at each edge of the clock, which is the two wires' difference.
fn from_wires(wires: &[[bool; 2]]) -> Vec<bool> {
    let mut clock = false;
    let edges = wires
        .iter()
        .filter(|[data, strobe]| std::mem::replace(&mut clock, data != strobe) != clock);
    edges.map(|[data, _]| *data).collect()
}

pub struct TokenCoder;

impl Coder for TokenCoder {
    fn carry(&mut self, has_data: bool, rng: &mut fastrand::Rng, noise: &mut Noise) -> Fate {
        let sent = if has_data { vec![Token::Data(rng.u8(..))] } else { vec![ESC, FCT] };
        let bits = encode(&[&sent[..], &[Token::Data(0)]].concat());
        // The first two bits were the last turn's, and the next token's data is the next's.
        let mut wires = to_wires(&bits[..bits.len() - 8]);
        // An error on one wire alone breaks the clock. One on both is left for parity to find.
        noise.damage(wires.len() - 2, |bit| wires[2 + bit] = wires[2 + bit].map(|level| !level));
        match decode(&from_wires(&wires)) {
            Some(received) if received == sent => Fate::Whole,
            Some(_) if has_data => Fate::Wrong,
            _ => Fate::Refused,
        }
    }
}

/// Parity finds an odd number of errors. Of the others, only that of both guards spares the data.
pub fn odds(rate: f64) -> Odds {
    let from = |least| {
        (least..=GUARDED).step_by(2).map(|errors| binomial(GUARDED, errors, rate)).sum::<f64>()
    };
    Odds { refused: from(1), wrong: from(2) - pattern(GUARDED, 2, rate) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_have_the_standards_bits() {
        let text = |tokens: &[Token]| {
            encode(tokens).iter().map(|&bit| if bit { '1' } else { '0' }).collect::<String>()
        };
        let end_of_packet = Token::Control(0b01);
        assert_eq!(
            text(&[ESC, FCT, Token::Data(1), end_of_packet]),
            "0111 0100 1010000000 1101".replace(' ', "")
        );
    }

    #[test]
    fn one_wire_changes_at_a_time_and_every_token_comes_back_or_any_one_error_is_found() {
        let tokens: Vec<_> = (0..=255).map(Token::Data).chain((0..4).map(Token::Control)).collect();
        let bits = encode(&[&tokens[..], &[FCT]].concat());
        let wires = to_wires(&bits);
        assert!(
            wires.windows(2).all(|pair| (pair[0][0] != pair[1][0]) != (pair[0][1] != pair[1][1]))
        );
        assert_eq!(decode(&from_wires(&wires)), Some(tokens));
        for place in 0..bits.len() - 2 {
            let mut damaged = bits.clone();
            damaged[place] ^= true;
            assert_eq!(decode(&damaged), None, "{place}");
        }
    }
}
