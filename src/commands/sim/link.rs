//! `osmosis sim link`.

use dataplane::carrier::routed::{FlowControl, LinkConfig};
use itertools::{Itertools, iproduct};
use serde_json::{Map, Value, json};

use super::sweep::{LISTS_HELP, number_in, rising, run_all, seed, within_limit};
use crate::commands::forms::{Forms, name, row};
use crate::config::Bounded;
use crate::error::{Result, usage};
use crate::output::plot::{Axis, Plot, Series};
use crate::output::table::Table;
use crate::sim::Estimate;
use crate::sim::link::{Code, Outcome, Rate, Scenario};

const MAX_METRES: f64 = 100_000.0;

#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
enum Holding {
    Credits,
    XonXoff,
}

fn metres(text: &str) -> std::result::Result<f64, &'static str> {
    let text = text.trim();
    let in_metres = (text.strip_suffix('m').unwrap_or(text), 1.0);
    let (number, scale) = text.strip_suffix("km").map_or(in_metres, |number| (number, 1e3));
    let metres = number.trim().parse().ok().map(|number: f64| number * scale);
    let metres = metres.filter(|metres| (0.1..=MAX_METRES).contains(metres));
    metres.ok_or("expected a distance from 0.1m to 100km")
}

fn error_rate(text: &str) -> std::result::Result<f64, &'static str> {
    let rate = number_in(0.0..=0.0, text).or(number_in(1e-30..=0.1, text));
    rate.ok_or("expected 0, or a rate from 1e-30 to 0.1")
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = LISTS_HELP)]
pub struct Arguments {
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(default_value = "cell,ds-link,fibre")]
    code: Vec<Code>,
    /// The line's length, in m or km
    #[arg(long, value_name = "LENGTH,...", value_delimiter = ',', default_value = "10m,2km", value_parser = metres)]
    distance: Vec<f64>,
    /// The chance that a bit is damaged
    #[arg(long, alias = "bit-error-rate", value_name = "RATE,...", value_delimiter = ',', default_value = "1e-10", value_parser = error_rate)]
    ber: Vec<f64>,
    /// In place of the code's own
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    flow_control: Vec<Holding>,
    /// The receiver's, in cells or tokens [default: 8 tokens under credits, 512 under XON/XOFF, and the cells that are needed]
    #[arg(long, value_name = "N")]
    buffer: Option<Bounded<2, { u16::MAX as usize }>>,
    /// The time that is measured, in cells or tokens
    #[arg(long, value_name = "N", default_value = "200000")]
    slots: Bounded<100, 1_000_000_000>,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value = "1", value_parser = seed)]
    seed: u64,
    #[command(flatten)]
    forms: Forms,
}

type Run = (Scenario, Outcome);

impl Arguments {
    fn scenarios(&self) -> Result<Vec<Scenario>> {
        let holdings =
            self.flow_control.iter().unique().map(Some).pad_using(1, |_| None).collect_vec();
        let scenario = |(&code, holding, metres, error_rate): (&Code, Option<&Holding>, _, _)| {
            let flow_control = match holding {
                Some(Holding::Credits) => FlowControl::Credits,
                Some(Holding::XonXoff) => FlowControl::XonXoff,
                None => code.format().flow_control,
            };
            let buffer = self.buffer.map(|buffer| buffer.0 as u16).or(code.buffer(flow_control));
            if flow_control == FlowControl::Credits
                && self.buffer.is_some_and(|buffer| buffer.0 > LinkConfig::MAX_CREDITS.into())
            {
                return Err(usage!(
                    "a link has at most {} credits. Lower --buffer, or use --flow-control xon-xoff",
                    LinkConfig::MAX_CREDITS
                ));
            }
            let (ticks, seed) = (self.slots.0 as u64, self.seed);
            Ok(Scenario { code, flow_control, buffer, metres, error_rate, ticks, seed })
        };
        let (codes, distances) = (self.code.iter().unique(), rising(&self.distance));
        let runs = within_limit(iproduct!(codes, holdings, distances, rising(&self.ber)))?;
        runs.into_iter().map(scenario).collect()
    }
}

pub fn simulate(arguments: &Arguments) -> Result<()> {
    let scenarios = arguments.scenarios()?;
    let curves = scenarios.iter().map(|scenario| (label(scenario), scenario.error_rate.to_bits()));
    let outlets = arguments.forms.check(curves.unique().count())?;
    let runs = run_all(&scenarios, scenarios.len() as u64, usize::MAX, |&scenario, progress| {
        let outcome = scenario.run();
        progress(1);
        (scenario, outcome)
    });
    let rows = runs.iter().map(fields).collect_vec();
    outlets.write(&rows, table(&runs), || Plot::stack(&plots(&runs)))
}

fn holding(scenario: &Scenario) -> String {
    let has_credits = scenario.flow_control == FlowControl::Credits;
    name(if has_credits { Holding::Credits } else { Holding::XonXoff })
}

fn label(scenario: &Scenario) -> String {
    format!("{}, {}", name(scenario.code), holding(scenario))
}

/// Data, as a share of the line's bits and in Mb/s.
fn goodput((scenario, outcome): &Run) -> [f64; 2] {
    let format = scenario.code.format();
    [f64::from(format.line_bits), format.nanos / 1e3]
        .map(|per| outcome.utilisation * f64::from(format.data_bits) / per)
}

fn bytes(scenario: &Scenario, packets: u16) -> u32 {
    u32::from(packets) * scenario.code.format().buffer_bytes
}

fn fields(run @ (scenario, outcome): &Run) -> Map<String, Value> {
    row(json!({
        "code": name(scenario.code),
        "flow_control": holding(scenario),
        "distance_m": scenario.metres,
        "ber": scenario.error_rate,
        "slots": scenario.ticks,
        "seed": scenario.seed,
        "came_up": outcome.came_up,
        "utilisation": outcome.utilisation,
        "goodput": goodput(run)[0],
        "goodput_mbps": goodput(run)[1],
        "buffer_bytes": bytes(scenario, outcome.buffer),
        "buffer_needed_bytes": outcome.buffer_needed.map(|packets| bytes(scenario, packets)),
        "fullest_bytes": bytes(scenario, outcome.fullest),
        "overflows": outcome.overflows,
        "refused_rate_sampled": outcome.refused.sampled,
        "refused_rate_calculated": outcome.refused.calculated,
        "residual_rate_sampled": outcome.residual.sampled,
        "residual_rate_calculated": outcome.residual.calculated,
        "ber_after_fec_calculated": outcome.bit_error_rates.map(|rates| rates[0]),
        "ber_after_retries_calculated": outcome.bit_error_rates.map(|rates| rates[1]),
    }))
}

fn table(runs: &[Run]) -> String {
    let rate = |Rate { sampled, calculated }| {
        sampled.map_or(format!("{calculated:.2e} calculated"), |rate| format!("{rate:.2e} sampled"))
    };
    let mut table = Table::new(&[
        "link", "metres", "BER", "goodput", "Mb/s", "buffer", "needed", "refused", "residual",
    ]);
    for run @ (scenario, outcome) in runs {
        let in_bytes = |packets| bytes(scenario, packets).to_string();
        table.row([
            label(scenario),
            scenario.metres.to_string(),
            format!("{:e}", scenario.error_rate),
            if outcome.came_up { format!("{:.4}", goodput(run)[0]) } else { "never up".into() },
            format!("{:.1}", goodput(run)[1]),
            in_bytes(outcome.buffer),
            outcome.buffer_needed.map_or("too much".into(), in_bytes),
            rate(outcome.refused),
            rate(outcome.residual),
        ]);
    }
    format!(
        "Goodput is a share of the line's bits, and buffers are in bytes. Refused and residual errors are for each cell or token.\n\n{table}"
    )
}

fn plots(runs: &[Run]) -> [Plot; 3] {
    let curves = |name: &dyn Fn(&Scenario) -> Option<String>,
                  point: &dyn Fn(&Run) -> Option<(f64, f64)>| {
        let series = |wanted: String| {
            let points =
                runs.iter().filter(|run| name(&run.0).as_ref() == Some(&wanted)).filter_map(point);
            let points = points.map(|(x, mean)| (x, Estimate { mean, margin: None })).collect();
            Series { points, name: wanted }
        };
        runs.iter().filter_map(|run| name(&run.0)).unique().map(series).collect()
    };
    let (first, distance) = (runs[0].0, ("distance, m", Axis::Decades(0.1)));
    [
        Plot {
            title: "Goodput".into(),
            x: distance,
            y: ("share of the line's bits", Axis::Share),
            series: curves(
                &|scenario| Some(format!("{}, BER {:e}", label(scenario), scenario.error_rate)),
                &|run| Some((run.0.metres, goodput(run)[0])),
            ),
        },
        Plot {
            title: "The least buffer that keeps the line full".into(),
            x: distance,
            y: ("bytes", Axis::Decades(1.0)),
            series: curves(
                &|scenario| (scenario.error_rate == first.error_rate).then(|| label(scenario)),
                &|(run, outcome)| Some((run.metres, bytes(run, outcome.buffer_needed?).into())),
            ),
        },
        Plot {
            title: "Residual errors, calculated".into(),
            x: ("bit error rate", Axis::Decades(1e-30)),
            y: ("for each cell or token", Axis::Decades(1e-99)),
            series: curves(
                &|scenario| (scenario.metres == first.metres).then(|| label(scenario)),
                &|run| Some((run.0.error_rate, run.1.residual.calculated)).filter(|at| at.0 > 0.0),
            ),
        },
    ]
}
