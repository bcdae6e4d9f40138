//! One link whose bits are really encoded, damaged and decoded.

mod cell;
mod code;
mod fibre;
mod line;
mod noise;
mod tokens;

use dataplane::carrier::routed::{FlowControl, LinkConfig};

use self::code::{Coder, Odds, Perfect};
use self::line::{Counts, Line};

/// Light in glass, and about that in copper.
const NANOS_PER_METRE: f64 = 5.0;
/// A rate that rests on fewer errors than this is not given as sampled.
const MIN_SAMPLE: u64 = 20;
/// The share of the line at which a buffer is large enough.
const FULL_RATE: f64 = 0.999;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Code {
    /// The OSMOSIS cell at 40 Gb/s, with its FEC and three retries
    #[value(alias = "fec", alias = "osmosis")]
    Cell,
    /// DS-Link tokens at 100 Mb/s, with parity, data and strobe, and credits
    #[value(alias = "ds")]
    DsLink,
    /// The same over fibre, with 8b/10b and XON/XOFF
    #[value(alias = "8b10b", alias = "fiber")]
    Fibre,
}

/// What follows from a code.
pub struct Format {
    /// Of one packet: a cell or a token.
    pub nanos: f64,
    pub data_bits: u32,
    pub line_bits: u32,
    pub buffer_bytes: u32,
    pub flow_control: FlowControl,
    tries: Option<u32>,
}

impl Code {
    pub fn format(self) -> Format {
        let token = |flow_control| Format {
            nanos: 100.0,
            data_bits: 8,
            line_bits: 10,
            buffer_bytes: 1,
            flow_control,
            tries: None,
        };
        match self {
            Self::Cell => Format {
                nanos: 51.2,
                data_bits: 1504,
                line_bits: 2048,
                buffer_bytes: 256,
                flow_control: FlowControl::XonXoff,
                tries: Some(4),
            },
            Self::DsLink => token(FlowControl::Credits),
            Self::Fibre => token(FlowControl::XonXoff),
        }
    }

    /// In packets, if its paper gives one.
    pub fn buffer(self, flow_control: FlowControl) -> Option<u16> {
        (self != Self::Cell).then_some(if flow_control == FlowControl::Credits { 8 } else { 512 })
    }

    fn coder(self) -> Box<dyn Coder> {
        match self {
            Self::Cell => Box::new(cell::CellCoder),
            Self::DsLink => Box::new(tokens::TokenCoder),
            Self::Fibre => Box::<fibre::FibreCoder>::default(),
        }
    }

    fn odds(self, rate: f64) -> Odds {
        match self {
            Self::Cell => cell::odds(rate),
            Self::DsLink => tokens::odds(rate),
            Self::Fibre => fibre::odds(rate),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub code: Code,
    pub flow_control: FlowControl,
    /// In packets. Without one, it is what is needed.
    pub buffer: Option<u16>,
    pub metres: f64,
    pub error_rate: f64,
    pub ticks: u64,
    pub seed: u64,
}

/// A share of packets.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// If enough of them were seen.
    pub sampled: Option<f64>,
    pub calculated: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// Whether its handshake and self-test got through the errors.
    pub came_up: bool,
    /// Whole packets, as a share of those that the line has time for.
    pub utilisation: f64,
    /// In packets: the one used, the least that keeps the line full, and the most that was held.
    pub buffer: u16,
    pub buffer_needed: Option<u16>,
    pub fullest: u16,
    pub overflows: u64,
    /// Of the packets sent, those that the decoder refused.
    pub refused: Rate,
    /// Of those that the reader was owed, the ones that were wrong or were given up.
    pub residual: Rate,
    /// For a cell, calculated: the share of wrong bits after correction, and after retries too.
    pub bit_error_rates: Option<[f64; 2]>,
}

impl Scenario {
    fn delay(&self) -> u64 {
        (self.metres * NANOS_PER_METRE / self.code.format().nanos).ceil().max(1.0) as u64
    }

    fn buffer_needed(&self) -> Option<u16> {
        let keeps_up = |buffer| {
            let mut line = Line::new(
                self.flow_control,
                buffer,
                self.delay(),
                None,
                || Box::new(Perfect),
                0.0,
                self.seed,
            );
            let ticks = 8 * self.delay();
            line.start_up();
            line.run(ticks, true);
            line.counts.whole as f64 >= FULL_RATE * ticks as f64
        };
        let sizes: Vec<_> = (2..=(8 * self.delay() + 16).min(u16::MAX.into()) as u16).collect();
        sizes.get(sizes.partition_point(|&buffer| !keeps_up(buffer))).copied()
    }

    pub fn run(&self) -> Outcome {
        let (delay, tries, buffer_needed) =
            (self.delay(), self.code.format().tries, self.buffer_needed());
        let most = if self.flow_control == FlowControl::Credits {
            LinkConfig::MAX_CREDITS.into()
        } else {
            u16::MAX
        };
        let buffer = self.buffer.or(buffer_needed).unwrap_or(most);
        let mut line = Line::new(
            self.flow_control,
            buffer,
            delay,
            tries,
            || self.code.coder(),
            self.error_rate,
            self.seed,
        );
        line.start_up();
        // Whole round trips, since a sender that waits for credits goes in bursts.
        let ticks = self.ticks.next_multiple_of(2 * delay);
        line.run(ticks, true);
        let Counts { sent, refused, whole, wrong, lost } = line.counts;
        // A reader that stops and starts is what fills the buffer.
        for is_reading in [false, true, false] {
            line.run(8 * delay + 2 * u64::from(buffer), is_reading);
        }

        let odds = self.code.odds(self.error_rate);
        let given_up = tries.map_or(0.0, |tries| odds.refused.powi(tries as i32));
        let residual = if odds.refused < 1.0 {
            given_up + (1.0 - given_up) * odds.wrong / (1.0 - odds.refused)
        } else {
            1.0
        };
        let sample =
            |errors: u64, of: u64| (errors >= MIN_SAMPLE).then(|| errors as f64 / of as f64);
        Outcome {
            came_up: sent > 0,
            utilisation: whole as f64 / ticks as f64,
            buffer,
            buffer_needed,
            fullest: line.counters().fullest,
            overflows: line.counters().overflows,
            refused: Rate { sampled: sample(refused, sent), calculated: odds.refused },
            residual: Rate {
                sampled: sample(wrong + lost, whole + wrong + lost),
                calculated: residual,
            },
            bit_error_rates: (self.code == Code::Cell)
                .then(|| cell::bit_error_rates(self.error_rate, residual)),
        }
    }
}
