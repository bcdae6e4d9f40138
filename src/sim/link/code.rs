//! What all line codes have in common.

use super::noise::Noise;

/// What a receiver makes of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has what was sent, perhaps after correcting it.
    Whole,
    /// It knows that it has not.
    Refused,
    /// It takes something else for what was sent.
    Wrong,
}

/// The chances for one packet.
#[derive(Clone, Copy, Debug)]
pub struct Odds {
    pub refused: f64,
    pub wrong: f64,
}

/// One direction of a line: an encoder, and the decoder at its other end.
pub trait Coder {
    /// Encodes a packet of random data, or else what fills the line, and decodes what `noise` leaves of it.
    fn carry(&mut self, has_data: bool, rng: &mut fastrand::Rng, noise: &mut Noise) -> Fate;
}

/// For finding what a buffer needs, which errors do not change.
pub struct Perfect;

impl Coder for Perfect {
    fn carry(&mut self, _: bool, _: &mut fastrand::Rng, _: &mut Noise) -> Fate {
        Fate::Whole
    }
}
