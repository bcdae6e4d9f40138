//! `osmosis run`.

use std::path::PathBuf;
use std::time::Duration;

use crossbeam::channel::{self, Receiver};
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::{info, warn};

use super::journal::{Dissents, log_changes};
use super::{print, totals};
use crate::config::{ArbiterCore, Config, Cpu, Device, MetricsAddress, PortSettings};
use crate::error::{Result, failure, usage};
use crate::host::{Cpus, start_dpdk};
use crate::live::{CheckedPorts, Footprint, Switch};
use crate::metrics::MetricsServer;

const TENDING_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Arguments {
    /// The TOML file. Flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of the file's nodes this host is, in a fabric
    #[arg(long, value_name = "NAME", requires = "config", conflicts_with = "devices")]
    node: Option<String>,
    /// A CPU for each worker. Ports are dealt out to them in turn [default: the highest CPU]
    #[arg(long, value_name = "CPU,...", value_delimiter = ',')]
    workers: Vec<Cpu>,
    /// The arbiter's CPU, or `inline` to share the first worker's [default: a spare CPU]
    #[arg(long, value_name = "N|inline")]
    arbiter_core: Option<ArbiterCore>,
    /// Where to serve /metrics, or `off` [default: 127.0.0.1:9464]
    #[arg(long, value_name = "ADDR")]
    metrics: Option<MetricsAddress>,
    /// Print the totals as one JSON object
    #[arg(long)]
    json: bool,
    /// PCI addresses, Linux interfaces or DPDK device strings. They replace the file's ports
    #[arg(value_name = "DEVICE")]
    devices: Vec<Device>,
    /// Options for DPDK's environment. Each replaces the switch's own choice
    #[arg(last = true, value_name = "EAL-OPTIONS")]
    eal: Vec<String>,
}

impl Arguments {
    fn settings(&self) -> Result<Config> {
        let mut config =
            self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)?;
        if !self.devices.is_empty() {
            config.ports = self.devices.iter().cloned().map(PortSettings::new).collect();
        }
        if !self.workers.is_empty() {
            config.workers.clone_from(&self.workers);
        }
        config.arbiter.core = self.arbiter_core.or(config.arbiter.core);
        config.metrics = self.metrics.unwrap_or(config.metrics);
        config.settle()?;
        match &self.node {
            Some(name) => config.for_node(name),
            None if config.is_fabric() => {
                Err(usage!("the file describes a fabric. Say which node this is, with --node"))
            }
            None => Ok(config),
        }
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let config = arguments.settings()?;
    let cpus = Cpus::allowed()?;
    let placement = cpus.place(&config)?;
    let ports = CheckedPorts::new(&config)?;
    let server = config.metrics.0.map(MetricsServer::bind).transpose()?;
    let need = Footprint::new(&config, 0);
    let eal = start_dpdk(&config, &need, &cpus.housekeeping(&placement), &arguments.eal)?;
    let pool = need.make_pool(eal)?;

    // From here on there are things to put back.
    let signals = stop_signals()?;
    let switch = Switch::start(eal, pool, &config, &placement, ports.start(eal, pool)?)?;
    if let Some(server) = server {
        info!("metrics at http://{}/metrics", server.serve(switch.monitor())?);
    }
    if let Some(cpu) = placement.shared() {
        warn!("polling threads take turns on CPU {cpu}, which is slow. Give each its own");
    }
    let mut status = switch.tend()?.without_peers();
    info!("ready: {}; {placement}", config.devices().map(PortSettings::name).join(", "));

    let mut dissents = Dissents::default();
    while signals.recv_timeout(TENDING_PERIOD).is_err() {
        let before = std::mem::replace(&mut status, switch.tend()?);
        log_changes(&before, &status);
        std::iter::from_fn(|| switch.take_dissent()).for_each(|text| dissents.log(&config, text));
    }
    info!("draining");
    let status = switch.drain();
    let buffers = totals::Buffers { total: need.buffers, in_use: pool.in_use() };
    if arguments.json {
        print(totals::json(&status, buffers))
    } else {
        print(totals::text(&status, buffers))
    }
}

fn stop_signals() -> Result<Receiver<i32>> {
    let (sender, receiver) = channel::bounded(1);
    let forward = |mut signals: Signals| {
        let wait = move || signals.forever().for_each(|signal| _ = sender.try_send(signal));
        std::thread::Builder::new().name("signals".into()).spawn(wait)
    };
    Signals::new([SIGINT, SIGTERM, SIGHUP])
        .and_then(forward)
        .map_err(|error| failure!("cannot handle signals: {error}"))?;
    Ok(receiver)
}
