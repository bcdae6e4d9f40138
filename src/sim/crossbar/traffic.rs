//! Which cells arrive, and for which outputs.

use control::{PerPort64, PortId, PortSet64};
use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Pattern {
    /// Every output alike
    Uniform,
    /// Half to the input's own output, and the rest to the others alike
    QuasiDiagonal,
    /// Each output gets half as much as the one before, from the input's own
    LogDiagonal,
    /// Two thirds to the input's own output, and a third to the next
    Diagonal,
    /// Output 0 gets --hotspot times as much as each other
    Hotspot,
    /// Runs of cells for one output, of mean length --burst
    Bursty,
    /// Each arrival is copied to --fanout outputs
    Multicast,
}

#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub pattern: Pattern,
    /// Cells for the crossbar, copies included, as a fraction of an input's line rate.
    pub load: f64,
    pub hotspot: usize,
    pub burst: usize,
    /// At most the ports.
    pub fanout: usize,
}

/// A probability, in units of 2^-32.
#[derive(Clone, Copy)]
struct Chance(u64);

impl Chance {
    fn new(probability: f64) -> Self {
        Self((probability * (1u64 << 32) as f64).round() as u64)
    }

    #[inline]
    fn happens(self, rng: &mut Rng) -> bool {
        rng.u64(..) >> 32 < self.0
    }
}

pub struct Sources {
    traffic: Traffic,
    ports: usize,
    rng: Rng,
    /// That an idle input has an arrival, or starts a burst.
    start: Chance,
    /// That a burst ends with this cell.
    stop: Chance,
    bursting: PortSet64,
    /// Meaningful for the members of `bursting` only.
    burst_output: PerPort64<PortId>,
}

impl Sources {
    pub fn new(traffic: Traffic, ports: usize, rng: Rng) -> Self {
        let (load, burst) = (traffic.load, traffic.burst as f64);
        let start = match traffic.pattern {
            // The gaps then have the mean length that gives the load.
            Pattern::Bursty => load / (load + burst * (1.0 - load)),
            Pattern::Multicast => load / traffic.fanout as f64,
            _ => load,
        };
        let [start, stop] = [start, 1.0 / burst].map(Chance::new);
        Self {
            traffic,
            ports,
            rng,
            start,
            stop,
            bursting: PortSet64::EMPTY,
            burst_output: PerPort64::default(),
        }
    }

    /// Draws the arrivals of one cell time.
    #[inline]
    pub fn step(&mut self, mut arrive: impl FnMut(PortId, PortId)) {
        let starting = (0..self.ports)
            .fold(0, |bits, _| bits << 1 | u64::from(self.start.happens(&mut self.rng)));
        for input in PortSet64::from_bits(starting) | self.bursting {
            self.outputs(input).into_iter().for_each(|output| arrive(input, output));
        }
    }

    #[inline]
    fn outputs(&mut self, input: PortId) -> PortSet64 {
        let (rng, ports) = (&mut self.rng, self.ports);
        let along = |steps: usize| (input.index() + steps) % ports;
        let output = match self.traffic.pattern {
            Pattern::Uniform => rng.usize(..ports),
            Pattern::QuasiDiagonal => along(usize::from(rng.bool()) * rng.usize(1..ports)),
            Pattern::LogDiagonal => {
                along(rng.u64(1..=u64::MAX >> (64 - ports)).leading_zeros() as usize + ports - 64)
            }
            Pattern::Diagonal => along(usize::from(rng.u8(..3) == 0)),
            Pattern::Hotspot => {
                rng.usize(1..ports + self.traffic.hotspot).saturating_sub(self.traffic.hotspot)
            }
            Pattern::Bursty => {
                if !self.bursting.contains(input) {
                    self.burst_output[input] = PortId::new(rng.usize(..ports));
                }
                self.bursting.set(input, !self.stop.happens(rng));
                self.burst_output[input].index()
            }
            Pattern::Multicast => {
                let mut outputs = PortSet64::EMPTY;
                while outputs.len() < self.traffic.fanout {
                    outputs.insert(PortId::new(rng.usize(..ports)));
                }
                return outputs;
            }
        };
        PortSet64::from_iter([PortId::new(output)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEPS: usize = 400_000;

    /// The outputs of input 3's cells, of four ports at load 0.6.
    fn draw(pattern: Pattern) -> Vec<usize> {
        let traffic = Traffic { pattern, load: 0.6, hotspot: 3, burst: 8, fanout: 2 };
        let (mut sources, mut outputs) = (Sources::new(traffic, 4, Rng::with_seed(1)), Vec::new());
        for _ in 0..STEPS {
            sources.step(|input, output| {
                outputs.extend((input.index() == 3).then_some(output.index()))
            });
        }
        outputs
    }

    #[test]
    fn each_pattern_has_its_load_and_its_shares() {
        for (pattern, weights) in [
            (Pattern::Uniform, [1.0, 1.0, 1.0, 1.0]),
            (Pattern::QuasiDiagonal, [1.0, 1.0, 1.0, 3.0]),
            (Pattern::LogDiagonal, [4.0, 2.0, 1.0, 8.0]),
            (Pattern::Diagonal, [1.0, 0.0, 0.0, 2.0]),
            (Pattern::Hotspot, [3.0, 1.0, 1.0, 1.0]),
            (Pattern::Bursty, [1.0, 1.0, 1.0, 1.0]),
            (Pattern::Multicast, [1.0, 1.0, 1.0, 1.0]),
        ] {
            let outputs = draw(pattern);
            for (output, weight) in weights.iter().enumerate() {
                let rate =
                    outputs.iter().filter(|&&other| other == output).count() as f64 / STEPS as f64;
                let expected = 0.6 * weight / weights.iter().sum::<f64>();
                assert!((rate - expected).abs() < 0.006, "{pattern:?} to {output}: {rate}");
            }
        }
    }

    #[test]
    fn bursts_have_their_mean_length() {
        let outputs = draw(Pattern::Bursty);
        // One burst in four has the output of the one before, and is not seen to start.
        let length = outputs.len() as f64 / outputs.chunk_by(|a, b| a == b).count() as f64 * 0.75;
        assert!((length - 8.0).abs() < 0.2, "{length}");
    }
}
