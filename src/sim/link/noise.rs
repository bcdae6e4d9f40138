//! Bit errors that are independent of each other, and what the chance of several is.

pub struct Noise {
    /// Bits until the next error.
    clear: u64,
    log_clear: f64,
    rng: fastrand::Rng,
}

impl Noise {
    pub fn new(rate: f64, rng: fastrand::Rng) -> Self {
        let mut noise = Self { clear: 0, log_clear: (-rate).ln_1p(), rng };
        noise.clear = if rate > 0.0 { noise.gap() } else { u64::MAX };
        noise
    }

    fn gap(&mut self) -> u64 {
        ((1.0 - self.rng.f64()).ln() / self.log_clear) as u64
    }

    /// Passes `bits`, and tells `flip` the place of each that is damaged.
    #[inline]
    pub fn damage(&mut self, bits: usize, mut flip: impl FnMut(usize)) {
        while self.clear < bits as u64 {
            flip(self.clear as usize);
            self.clear = self.clear.saturating_add(self.gap()).saturating_add(1);
        }
        self.clear -= bits as u64;
    }
}

/// The chance of one given pattern of `errors` in `bits`.
pub fn pattern(bits: usize, errors: usize, rate: f64) -> f64 {
    rate.powi(errors as i32) * (1.0 - rate).powi((bits - errors) as i32)
}

/// The chance of any such pattern.
pub fn binomial(bits: usize, errors: usize, rate: f64) -> f64 {
    (0..errors).map(|nth| (bits - nth) as f64 / (nth + 1) as f64).product::<f64>()
        * pattern(bits, errors, rate)
}
