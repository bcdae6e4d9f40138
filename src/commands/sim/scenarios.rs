//! The flags of `osmosis sim crossbar`, and the scenarios that they stand for.

use std::str::FromStr;

use clap::ValueEnum;
use control::{ArbiterConfig, Cells, Slots};
use itertools::{Itertools, iproduct};

use super::sweep::{Loads, number_in, rising, seed, within_limit};
use crate::config::{
    self, AgeLimit, ArbiterSettings, Bounded, Iterations, StageAlgorithm, StageFilter, Stages,
};
use crate::error::{Result, usage};
use crate::sim::crossbar::{Baseline, Delays, Pattern, Scenario, Traffic};

const DEMONSTRATOR_SLOT_NS: f64 = 51.2;
/// In the order of the fields of [`Delays`], from section II-E of the paper.
const DEMONSTRATOR_DELAYS_NS: [f64; 5] = [376.0, 184.0, 386.0, 278.0, 418.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Algorithm {
    /// A pipeline of matchers, as in `osmosis run` by default
    Flppr,
    /// Outputs grant and inputs accept, round-robin
    Islip,
    /// Inputs request and outputs grant, round-robin
    Drrm,
    /// SERENA, and then iSLIP on the ports that it leaves idle
    Hybrid,
    /// Baseline: iSLIP with random choices
    Pim,
    /// Baseline: one queue at each input
    Fifo,
    /// Baseline: a pipeline whose requests enter at the start
    Pmm,
    /// Baseline: ideal output queueing, with no control path
    #[value(alias = "oq")]
    OutputQueued,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Requests {
    /// The cells that have arrived (ΔRGP)
    Incremental,
    /// Baseline: which queues hold a cell
    Absolute,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Preset {
    /// The OSMOSIS paper's switch: 51.2 ns slots, its five latencies, --receivers 2 and
    /// --filter cancel
    Demonstrator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Toggle {
    Off,
    On,
}

const MAX_DELAY: usize = 250;
type DelaySlots = Bounded<0, MAX_DELAY>;

/// `BOTH`, or `UP+DOWN`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EachWay([Slots; 2]);

impl FromStr for EachWay {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (up, down) = text.split_once('+').unwrap_or((text, text));
        let slots = |text: &str| text.parse().map(|delay: DelaySlots| Slots(delay.0 as u64));
        Ok(Self([slots(up)?, slots(down)?]))
    }
}

#[derive(Clone, Copy)]
struct AgeRule(Option<AgeLimit>);

impl FromStr for AgeRule {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "off" => Ok(Self(None)),
            _ => text.parse().map(Some).map(Self).map_err(|error| format!("{error}, or `off`")),
        }
    }
}

fn slot_length(text: &str) -> std::result::Result<f64, &'static str> {
    number_in(0.001..=1e9, text).ok_or("expected nanoseconds, from 0.001 to 1000000000")
}

#[derive(clap::Args)]
pub struct Flags {
    /// Ports, 2 to 64
    #[arg(long, value_name = "N", default_value = "64")]
    pub ports: Bounded<2, { control::MAX_RADIX }>,
    /// The length of a run, 100 to 1,000,000,000. Its second half is measured
    #[arg(long, value_name = "N", default_value = "200000")]
    pub slots: Bounded<100, 1_000_000_000>,
    /// The same seed gives the same run
    #[arg(long, value_name = "N", default_value = "1", value_parser = seed)]
    seed: u64,
    /// Start from these settings. Other flags override them
    #[arg(long)]
    preset: Option<Preset>,

    #[command(flatten)]
    traffic: TrafficFlags,
    #[command(flatten)]
    pub arbiter: ArbiterFlags,
    #[command(flatten)]
    pub crossbar: CrossbarFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Traffic")]
pub struct TrafficFlags {
    /// Fractions of the line rate, each a number or FIRST:LAST:STEP
    #[arg(long, value_name = "LOAD,...", value_delimiter = ',', default_value = "0.8")]
    load: Vec<Loads>,
    /// Where cells go
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',', default_value = "uniform")]
    traffic: Vec<Pattern>,
    /// The hot output's share against another's, 1 to 1,000
    #[arg(long, value_name = "N", default_value = "2")]
    hotspot: Bounded<1, 1000>,
    /// The mean cells in a burst, 1 to 100,000
    #[arg(long, value_name = "N", default_value = "16")]
    burst: Bounded<1, 100_000>,
    /// Outputs of a multicast cell, at most the ports [default: 4, or all if fewer]
    #[arg(long, value_name = "N")]
    fanout: Option<Bounded<1, { control::MAX_RADIX }>>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Arbiter")]
pub struct ArbiterFlags {
    /// Who is granted
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "flppr")]
    algorithm: Vec<Algorithm>,
    /// Of a matcher in each slot, 1 to 64 [default: 2 for flppr and pmm, 3 for hybrid, or else
    /// log2 of the ports]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    iterations: Vec<Iterations>,
    /// The depth of flppr and pmm, 1 to 16
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "4")]
    stages: Vec<Stages>,
    /// The matcher in each of their stages
    #[arg(long, value_name = "NAME", default_value = "drrm")]
    pub stage_algorithm: StageAlgorithm,
    /// The request and grant filter of flppr
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "cascade")]
    #[arg(default_value_if("preset", "demonstrator", "cancel"))]
    filter: Vec<StageFilter>,
    /// Slots within which any request is booked, 128 to 1,000,000 [default: 4096 for flppr and
    /// hybrid, or else off]
    #[arg(long, value_name = "N|off")]
    age_limit: Option<AgeRule>,
    /// What adapters tell the arbiter
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', default_value = "incremental")]
    requests: Vec<Requests>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Crossbar")]
pub struct CrossbarFlags {
    /// Slots from adapter to arbiter and back, 0 to 250 each way [default: 0]
    #[arg(long, value_name = "BOTH|UP+DOWN,...", value_delimiter = ',')]
    control_delay: Vec<EachWay>,
    /// Slots from input to crossbar and on to the output, 0 to 250 each [default: 0]
    #[arg(long, value_name = "BOTH|UP+DOWN")]
    data_delay: Option<EachWay>,
    /// Slots from arbiter to crossbar, 0 to 250 [default: 0]
    #[arg(long, value_name = "N")]
    command_delay: Option<DelaySlots>,
    /// Whether an empty queue sends without waiting for a grant
    #[arg(long, value_name = "on|off,...", value_delimiter = ',', num_args = 0..=1, default_value = "off",
        default_missing_value = "on", hide_possible_values = true)]
    speculation: Vec<Toggle>,
    /// At each output, 1 or 2. The second takes only speculative cells
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1")]
    #[arg(default_value_if("preset", "demonstrator", "2"))]
    receivers: Vec<Bounded<1, 2>>,
    /// The cells that a slot carries, 1 to 256
    #[arg(long, alias = "train", value_name = "N", default_value = "1")]
    pub slot_cells: Bounded<1, 256>,
    /// The length of a slot, to give waits in nanoseconds as well
    #[arg(long, value_name = "NS", value_parser = slot_length)]
    slot_ns: Option<f64>,
}

/// One value from each flag that takes several, the load apart. It is one curve in a plot.
/// A setting that has no bearing on the rest is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    pub algorithm: Algorithm,
    pub iterations: Option<Iterations>,
    pub stages: Option<Stages>,
    pub filter: Option<StageFilter>,
    pub requests: Requests,
    /// Of a switch that speculates.
    pub receivers: Option<Bounded<1, 2>>,
    pub delays: Delays,
    pub traffic: Pattern,
}

impl Flags {
    pub fn slot_ns(&self) -> Option<f64> {
        self.crossbar.slot_ns.or(self.preset.map(|Preset::Demonstrator| DEMONSTRATOR_SLOT_NS))
    }

    /// Every variant at every load, in that order.
    pub fn scenarios(&self) -> Result<Vec<(Variant, Scenario)>> {
        let loads = rising(self.traffic.load.iter().flat_map(|loads| &loads.0));
        let runs = within_limit(self.variants().cartesian_product(loads))?.into_iter();
        runs.map(|(variant, load)| Ok((variant, self.scenario(variant, load)?))).collect()
    }

    fn variants(&self) -> impl Iterator<Item = Variant> {
        use Algorithm::*;
        fn each<T: Copy + Eq + std::hash::Hash>(values: &[T]) -> Vec<T> {
            values.iter().copied().unique().collect()
        }
        let ArbiterFlags { algorithm, iterations, stages, filter, requests, .. } = &self.arbiter;
        let CrossbarFlags { control_delay, speculation, receivers, .. } = &self.crossbar;
        let iterations = each(iterations).into_iter().map(Some).pad_using(1, |_| None);
        let arbiters = iproduct!(each(algorithm), iterations, each(stages), each(filter));
        let control_delays = each(control_delay).into_iter().map(Some).pad_using(1, |_| None);
        let delays = control_delays.map(|control| self.delays(control));
        let crossbars = iproduct!(each(requests), each(speculation), each(receivers), delays);
        let variant = |(traffic, arbiter, (requests, speculation, receivers, delays))| {
            let (algorithm, iterations, stages, filter) = arbiter;
            let stages = matches!(algorithm, Flppr | Pmm).then_some(stages);
            let filter = (algorithm == Flppr).then_some(filter);
            let receivers = (speculation == Toggle::On).then_some(receivers);
            let mut variant = Variant {
                algorithm,
                iterations,
                stages,
                filter,
                requests,
                receivers,
                delays,
                traffic,
            };
            let iterations = self.settings(variant).iterations(self.ports.0);
            variant.iterations = (!matches!(algorithm, Fifo | OutputQueued)).then_some(iterations);
            variant
        };
        iproduct!(each(&self.traffic.traffic), arbiters, crossbars).map(variant).unique()
    }

    /// The `[arbiter]` table that is nearest to `variant`.
    fn settings(&self, variant: Variant) -> ArbiterSettings {
        let defaults = ArbiterSettings::default();
        ArbiterSettings {
            algorithm: match variant.algorithm {
                Algorithm::Flppr | Algorithm::Pmm => config::Algorithm::Flppr,
                Algorithm::Hybrid => config::Algorithm::Hybrid,
                Algorithm::Drrm => config::Algorithm::Drrm,
                _ => config::Algorithm::Islip,
            },
            stage_algorithm: self.arbiter.stage_algorithm,
            stages: variant.stages.unwrap_or(defaults.stages),
            filter: variant.filter.unwrap_or(defaults.filter),
            iterations: variant.iterations,
            slot_cells: Bounded(self.crossbar.slot_cells.0),
            ..defaults
        }
    }

    fn delays(&self, control: Option<EachWay>) -> Delays {
        let slot_ns = self.crossbar.slot_ns.unwrap_or(DEMONSTRATOR_SLOT_NS);
        let nearest_slot = |nanos: f64| Slots((nanos / slot_ns).round() as u64);
        let [a, b, c, d, command] =
            self.preset.map_or_else(Default::default, |_| DEMONSTRATOR_DELAYS_NS.map(nearest_slot));
        let [control_up, control_down] = control.map_or([a, b], |given| given.0);
        let [data_up, data_down] = self.crossbar.data_delay.map_or([c, d], |given| given.0);
        let command = self.crossbar.command_delay.map_or(command, |given| Slots(given.0 as u64));
        Delays { control_up, control_down, data_up, data_down, command }
    }

    fn baseline(&self, variant: Variant) -> Result<Option<Baseline>> {
        let (baseline, name) = match (variant.algorithm, variant.requests) {
            (Algorithm::Islip | Algorithm::Drrm, Requests::Absolute) => {
                (Baseline::AbsoluteRequests, "--requests absolute")
            }
            (_, Requests::Absolute) => {
                return Err(usage!("--requests absolute needs --algorithm islip or drrm"));
            }
            (Algorithm::Pim, _) => (Baseline::Pim, "pim"),
            (Algorithm::Fifo, _) => (Baseline::Fifo, "fifo"),
            (Algorithm::Pmm, _) => (Baseline::Pmm, "pmm"),
            (Algorithm::OutputQueued, _) => (Baseline::OutputQueued, "output-queued"),
            _ => return Ok(None),
        };
        let extras = [
            (variant.receivers.is_some(), "--speculation"),
            (self.crossbar.slot_cells.0 > 1, "--slot-cells"),
            (self.arbiter.age_limit.is_some_and(|rule| rule.0.is_some()), "--age-limit"),
        ];
        if let Some((_, flag)) = extras.into_iter().find(|(is_given, _)| *is_given) {
            return Err(usage!("{name} is a baseline and has no {flag}. Run it by itself"));
        }
        Ok(Some(baseline))
    }

    fn scenario(&self, variant: Variant, load: f64) -> Result<Scenario> {
        let ports = self.ports.0;
        let fanout = self.traffic.fanout.map_or(ports.min(4), |fanout| fanout.0);
        if fanout > ports {
            return Err(usage!("--fanout must be from 1 to {ports}, the number of ports"));
        }
        let (baseline, mut delays) = (self.baseline(variant)?, variant.delays);
        if baseline == Some(Baseline::OutputQueued) {
            (delays.control_up, delays.control_down, delays.command) = Default::default();
        }
        let longest = [delays.control_up, delays.data_up, delays.command].into_iter().max();
        if longest > Some(Slots(MAX_DELAY as u64)) {
            return Err(usage!(
                "with so short a slot, the preset's delays pass the limit of {MAX_DELAY} slots. Raise --slot-ns"
            ));
        }
        let least = 4 * delays.total().0 as usize;
        if self.slots.0 < least {
            return Err(usage!("with these delays --slots must be at least {least}"));
        }
        let live = self.settings(variant).for_ports(ports);
        let needs_age_rule = matches!(variant.algorithm, Algorithm::Flppr | Algorithm::Hybrid);
        // Egress space is away from booking until it is freed, and there is to be no lack of it.
        let away = (delays.total().0 as usize + live.matcher.stages() + 1) as u32;
        let arbiter = ArbiterConfig {
            egress_cells: live.egress_cells.max(Cells(2 * away * live.slot_cells.0)),
            age_limit: match self.arbiter.age_limit {
                Some(AgeRule(limit)) => limit.map(|limit| Slots(limit.0 as u64)),
                None => live.age_limit.filter(|_| needs_age_rule),
            },
            ..live
        };
        let (hotspot, burst) = (self.traffic.hotspot.0, self.traffic.burst.0);
        Ok(Scenario {
            arbiter,
            baseline,
            delays,
            speculation: variant.receivers.is_some(),
            receivers: variant.receivers.map_or(1, |receivers| receivers.0 as u8),
            traffic: Traffic { pattern: variant.traffic, load, hotspot, burst, fanout },
            slots: Slots(self.slots.0 as u64),
            seed: self.seed,
            has_optics: false,
        })
    }
}
