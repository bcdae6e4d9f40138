//! `osmosis demo`: the switch of `osmosis run`, joined to a tester by cables in memory.

use std::time::Duration;

use dataplane::crossbar::WhenFull;
use dpdk::{Device, Pool, PortConfig};
use serde::Serialize;

use super::print;
use crate::config::{ArbiterCore, Config, Cpu, PortSettings};
use crate::drivers::{Pools, Port};
use crate::error::{Error, Result, failure};
use crate::host::{Cpus, Placement, pin, start_dpdk};
use crate::output::table::Table;
use crate::runtime::{Switch, footprint};
use crate::traffic::{Load, Pace, Tester, fairness};

const PORTS: usize = 4;
const FRAME_LEN: usize = 64;
const CABLE_FRAMES: u32 = 256;
const SLOW_READER: Pace = Pace::BytesPerSecond(1_000_000 * FRAME_LEN as u64);
const WARM_UP: Duration = Duration::from_millis(100);
const MEASURED: Duration = Duration::from_secs(1);
/// After this much silence, a frame that has not arrived is lost.
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each case
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Outcome {
    case: &'static str,
    sent: u64,
    delivered: u64,
    lost: u64,
    /// Reordered, corrupt or sent to the wrong port.
    damaged: u64,
    fairness: f64,
    mpps: f64,
    median_latency_us: f64,
    p99_latency_us: f64,
}

struct Bench {
    pools: Pools,
    config: Config,
    placement: Placement,
    tester_cpu: Cpu,
}

pub fn demo(arguments: &Arguments) -> Result<()> {
    let bench = Bench::new()?;
    let incast = Load::incast(PORTS, FRAME_LEN, SLOW_READER);
    let cases = [
        ("all-to-all", Load::all_to_all(PORTS, FRAME_LEN), WhenFull::Pause, 0..PORTS),
        ("incast, pause", incast.clone(), WhenFull::Pause, 1..PORTS),
        ("incast, drop", incast, WhenFull::Drop, 1..PORTS),
    ];
    let mut table = Table::new(&[
        "case",
        "sent",
        "delivered",
        "lost",
        "damaged",
        "fairness",
        "Mpps",
        "median us",
        "p99 us",
    ]);
    let mut outcomes = Vec::new();
    for (case, load, when_full, senders) in cases {
        tracing::info!("running {case}");
        let outcome = bench.run(case, &load, when_full, senders)?;
        let Outcome { sent, delivered, lost, damaged, fairness, mpps, .. } = outcome;
        let [fairness, mpps] = [format!("{fairness:.4}"), format!("{mpps:.2}")];
        let [median, p99] =
            [outcome.median_latency_us, outcome.p99_latency_us].map(|us| format!("{us:.0}"));
        let counts = [sent, delivered, lost, damaged].map(|count| count.to_string());
        table.row([case.into()].into_iter().chain(counts).chain([fairness, mpps, median, p99]));
        if arguments.json {
            print(serde_json::json!(outcome))?;
        }
        outcomes.push(outcome);
    }
    if arguments.json {
        return Ok(());
    }
    let [_, paused, dropped] = &outcomes[..] else { unreachable!("there are three cases") };
    print(format_args!(
        "There are {PORTS} ports, and each sender sends {FRAME_LEN}-byte frames at full speed. In an incast, \
         three of them\nsend to one reader, which takes only a million frames a second.\n\n{table}\n\
         With `when_full = \"drop\"`, the switch does what others do, and the incast lost {} frames, or {:.0}%.\n\
         By default it makes the senders wait, and the same incast lost {}.\n\
         Latency is from sender to reader, and so includes the wait in full queues.",
        dropped.lost,
        100.0 * dropped.lost as f64 / dropped.sent as f64,
        paused.lost
    ))
}

fn refused(error: dpdk::Error) -> Error {
    failure!("cannot make the in-memory ports. {error}")
}

impl Bench {
    fn new() -> Result<Self> {
        let port = |index| {
            PortSettings::new(format!("net_ring{index}").parse().expect("this names a device"))
        };
        let mut config = Config::with_only((0..PORTS).map(port).collect());
        config.arbiter.core = Some(ArbiterCore::Inline);
        config.settle()?;
        let cpus = Cpus::allowed()?;
        let placement = cpus.place(&config)?;
        let spare = cpus.housekeeping(&placement);
        let need = footprint(&config, Pool::CACHED + PORTS * Tester::BUFFERS_PER_STATION);
        let eal = start_dpdk(&config, &[], &need, &spare, &["--no-huge".into()])?;
        let pools = Pools::new(eal, &config, need)?;
        Ok(Self { pools, config, placement, tester_cpu: spare[spare.len() - 1] })
    }

    fn run(
        &self,
        case: &'static str,
        load: &Load,
        when_full: WhenFull,
        senders: std::ops::Range<usize>,
    ) -> Result<Outcome> {
        let mut config = self.config.clone();
        config.ports.iter_mut().for_each(|port| port.when_full = when_full);
        let (mut ports, mut stations) = (Vec::new(), Vec::new());
        for port in &config.ports {
            let [near, far] = Device::cable(self.pools.eal, CABLE_FRAMES).map_err(refused)?;
            ports.push(Port::from_device(near, port, &self.pools, false)?);
            stations.push(far);
        }
        let switch = Switch::start(&self.pools, &config, &self.placement, ports)?;
        let test = || {
            pin(self.tester_cpu)?;
            let plain = PortConfig::plain(self.pools.nearest(&config.ports[0]).1);
            let mut tester = Tester::new(self.pools.eal, plain, stations).map_err(refused)?;
            if !tester.introduce(10 * PATIENCE) {
                return Err(failure!("the switch did not pass the first broadcasts"));
            }
            Ok([tester.run(load, WARM_UP), tester.run(load, MEASURED), tester.drain(PATIENCE)])
        };
        let tallies = std::thread::scope(|scope| scope.spawn(test).join())
            .expect("the tester does not panic")?;
        switch.drain()?;

        let [_, measured, _] = &tallies;
        let sent: u64 = tallies.iter().map(|tally| tally.sent).sum();
        let delivered = tallies.iter().map(|tally| tally.delivered()).sum();
        let micros = |quantile| measured.latency(quantile).as_secs_f64() * 1e6;
        Ok(Outcome {
            case,
            sent,
            delivered,
            lost: sent.saturating_sub(delivered),
            damaged: tallies.iter().map(|it| it.reordered + it.corrupt + it.strays).sum(),
            fairness: fairness(&measured.shares(senders, None)),
            mpps: measured.mpps(),
            median_latency_us: micros(0.5),
            p99_latency_us: micros(0.99),
        })
    }
}
