//! `osmosis run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::{NotifyState, notify};
use signal_hook::consts::SIGHUP;
use tracing::{info, warn};

use super::journal::Journal;
use super::{print, signals, totals};
use crate::admin::metrics::MetricsServer;
use crate::admin::{self, Reload, Socket};
use crate::config::{
    ArbiterCore, Config, Cpu, Device, Idle, MetricsAddress, PortSettings, SocketPath,
};
use crate::drivers::CheckedPorts;
use crate::drivers::Pools;
use crate::error::{Result, failure, usage};
use crate::host::{Cpus, spawn, start_dpdk};
use crate::runtime::{Handle, Switch, footprint};

const PRINTING_PATIENCE: Duration = Duration::from_secs(3);
const TENDING_PERIOD: Duration = Duration::from_millis(100);
/// For a NIC that does not report its link. What it is given between a cut and the next look is lost.
const LINK_PERIOD: Duration = Duration::from_millis(5);

#[derive(Clone, clap::Args)]
pub struct Arguments {
    /// The TOML file. Flags override it, and SIGHUP reloads it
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
    /// The socket for `show`, `port` and the like, or `off` [default: /run/osmosis/osmosis.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<SocketPath>,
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
        config.socket = self.socket.clone().or(config.socket);
        config.for_host(self.node.as_deref())
    }

    fn reload(&self) -> Reload {
        let arguments = self.clone();
        Arc::new(move || match &arguments.config {
            // Opening a pipe would wait for a writer.
            Some(path) if path.metadata().is_ok_and(|file| !file.is_file()) => {
                Err(usage!("{} is not a regular file, so it cannot be read again", path.display()))
            }
            Some(_) => arguments.settings(),
            None => {
                Err(usage!("the switch was started without --config, so it has no file to reload"))
            }
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let config = arguments.settings()?;
    raise_descriptor_limit();
    let cpus = Cpus::allowed()?;
    let placement = cpus.place(&config)?;
    let socket = Socket::claim(&config)?;
    let ports = CheckedPorts::new(config.devices())?;
    let server = config.metrics.0.map(MetricsServer::bind).transpose()?;
    let need = footprint(&config, 0);
    let eal = start_dpdk(&config, &need, &cpus.housekeeping(&placement), &arguments.eal)?;
    let pools = Pools::new(eal, &config, need)?;

    // From here on there are things to put back.
    let signals = signals::stops()?;
    let ports = ports.start(&pools, config.idle == Idle::Sleep)?;
    let switch = Handle::new(Switch::start(&pools, &config, &placement, ports)?);
    let reload = arguments.reload();
    let operate = || {
        switch.watch_interfaces()?;
        if let Some(server) = server {
            info!("metrics at http://{}/metrics", server.serve(switch.clone())?);
        }
        if let Some(socket) = &socket {
            admin::serve(socket, switch.clone(), reload.clone())
                .map_err(|error| failure!("cannot serve the socket: {error}"))?;
            info!("socket at {}", socket.path.display());
        }
        if let Some(cpu) = placement.shared() {
            warn!("polling threads take turns on CPU {cpu}, which is slow. Give each its own");
        }
        if !config.is_alone() && config.key().is_none() {
            let what = if config.is_fabric() { "fabric" } else { "network" };
            warn!(
                "the {what} is open: whoever can reach its cables can read and forge its frames. Set `key_file` to seal it"
            );
        }
        let mut journal = Journal::new(switch.with(Switch::tend)?);
        info!("ready: {}; {placement}", config.devices().map(PortSettings::name).join(", "));
        _ = notify(&[NotifyState::Ready]);
        let mut tend_at = Instant::now() + TENDING_PERIOD;
        loop {
            let is_watching = switch.with(|switch| Ok(switch.has_silent_links()))?;
            let wake_at = if is_watching { Instant::now() + LINK_PERIOD } else { tend_at };
            match signals.recv_deadline(wake_at) {
                Ok(SIGHUP) if arguments.config.is_some() => _ = admin::reload(&switch, &reload),
                Ok(_) => return Ok(()),
                Err(_) if Instant::now() < tend_at => switch.with(Switch::watch_links)?,
                Err(_) => {
                    tend(&switch, &mut journal)?;
                    tend_at = Instant::now() + TENDING_PERIOD;
                }
            }
        }
    };
    let outcome = operate();
    let switch = switch.take().expect("nothing else takes it");
    outcome?;

    info!("draining");
    _ = notify(&[NotifyState::Stopping]);
    let status = switch.drain()?;
    let buffers = totals::Buffers { total: pools.buffers(), in_use: pools.in_use() };
    print_in_time(match arguments.json {
        true => totals::json(&status, buffers).to_string(),
        false => totals::text(&status, buffers),
    })
}

/// Standard output may be a pipe that nobody reads, and the switch has been told to stop.
fn print_in_time(totals: String) -> Result<()> {
    let (printed, outcome) = crossbeam::channel::bounded(1);
    spawn("totals", move || printed.send(print(totals)))?;
    outcome
        .recv_timeout(PRINTING_PATIENCE)
        .map_err(|_| failure!("cannot write the totals: standard output is not being read"))?
}

/// Each memif and vhost peer takes several, and the usual soft limit is only for programs that use `select`.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        warn!("cannot raise the limit on open files: {error}");
    }
}

fn tend(switch: &Handle, journal: &mut Journal) -> Result<()> {
    let status = switch.with(Switch::tend)?;
    if sd_notify::watchdog_enabled().is_some() && status.hung_threads().next().is_none() {
        _ = notify(&[NotifyState::Watchdog]);
    }
    journal.log(status);

    Ok(())
}
