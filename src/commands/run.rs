//! `osmosis run`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::Receiver;
use itertools::Itertools;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::{NotifyState, notify};
use signal_hook::consts::SIGHUP;
use tracing::{info, warn};

use super::journal::Journal;
use super::{print, signals, totals};
use crate::admin::metrics::MetricsServer;
use crate::admin::{
    self, Client, Invocation, Manager, MessageSocket, Predecessor, Reload, Server, Socket,
};
use crate::config::{
    ArbiterCore, Config, Cpu, Device, Idle, MetricsAddress, Overlays, PortSettings, SocketPath,
};
use crate::drivers::{CheckedPorts, Pools, Port};
use crate::error::{Result, failure, usage};
use crate::host::{Cpus, Placement, StateDirectory, spawn, start_dpdk};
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
    /// Where `port add --persist` and `port set --persist` keep their changes
    #[arg(long, value_name = "DIRECTORY")]
    state_dir: Option<PathBuf>,
    /// Take the ports, addresses and counters of the switch that is running at the socket, which then exits
    #[arg(long)]
    take_over: bool,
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
        if self.devices.is_empty() && self.config.is_none() && self.state_dir.is_none() {
            return Err(usage!(
                "there are no ports. Name devices, as in `osmosis run eth1 eth2`, or a file with --config"
            ));
        } else if !self.devices.is_empty() {
            config.ports = self.devices.iter().cloned().map(PortSettings::new).collect();
        }
        if !self.workers.is_empty() {
            config.workers.clone_from(&self.workers);
        }
        // Any spare CPU is better left to the processes of a job.
        let usual = config.messages.as_ref().map(|_| ArbiterCore::Inline);
        config.arbiter.core = self.arbiter_core.or(config.arbiter.core).or(usual);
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

/// What a switch has before DPDK is started.
struct Beginning {
    config: Config,
    overlays: Overlays,
    state: Option<StateDirectory>,
    socket: Option<Socket>,
    predecessor: Option<Predecessor>,
}

impl Beginning {
    fn new(arguments: &Arguments) -> Result<Self> {
        let (file, state) = (
            arguments.settings()?,
            arguments.state_dir.as_deref().map(StateDirectory::open).transpose()?,
        );
        let (mut predecessor, socket) = match &file.socket {
            _ if !arguments.take_over => (None, Socket::claim(&file)?),
            Some(SocketPath(None)) => {
                return Err(usage!(
                    "--take-over needs the running switch's socket. Name it with --socket"
                ));
            }
            path => {
                let client = path
                    .as_ref()
                    .and_then(|path| path.0.as_deref())
                    .map_or_else(Client::default, Client::at);
                Predecessor::contact(&client)
                    .map(|(predecessor, socket)| (Some(predecessor), Some(socket)))?
            }
        };
        state.iter().filter(|_| predecessor.is_none()).try_for_each(StateDirectory::claim)?;
        file.messages
            .iter()
            .filter(|_| predecessor.is_none())
            .try_for_each(MessageSocket::check)?;
        let kept = state.as_ref().map(StateDirectory::read).transpose()?.unwrap_or_default();
        let overlays = Overlays {
            kept,
            passing: predecessor
                .as_mut()
                .map(|it| std::mem::take(&mut it.passing))
                .unwrap_or_default(),
        };
        Ok(Self { config: admin::combine(file, &overlays), overlays, state, socket, predecessor })
    }

    /// A device that is not opened before the switch starts cannot keep it from starting.
    fn opens_at_start(&self, port: &PortSettings) -> bool {
        self.predecessor.is_none() && !self.overlays.kept.adds(port.name())
    }

    fn metrics(&mut self) -> Result<Option<MetricsServer>> {
        let inherited = self.predecessor.as_mut().and_then(|it| it.metrics.take());
        match inherited.filter(|(address, _)| address.0 == self.config.metrics.0) {
            Some((_, listener)) => Ok(Some(MetricsServer(listener.into()))),
            None => self.config.metrics.0.map(MetricsServer::bind).transpose(),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    raise_descriptor_limit();
    let (invocation, cpus) = (Invocation::of_this_process()?, Cpus::allowed()?);
    let mut beginning = Beginning::new(arguments)?;
    let (config, placement) = (beginning.config.clone(), cpus.place(&beginning.config)?);
    let at_start = config.devices().filter(|port| beginning.opens_at_start(port)).collect_vec();
    let ports = CheckedPorts::or_absent(at_start.iter().copied())?;
    let metrics = beginning.metrics()?;
    let need = footprint(&config, 0);
    let eal =
        start_dpdk(&config, &at_start, &need, &cpus.housekeeping(&placement), &arguments.eal)?;
    let pools = Pools::new(eal, &config, need)?;

    // From here on there are things to put back.
    let signals = signals::stops()?;
    let mut opened = ports.start(&pools, config.idle == Idle::Sleep)?.into_iter();
    let ports = config.devices().map(|port| {
        beginning.opens_at_start(port).then(|| opened.next()).flatten().unwrap_or_else(Port::closed)
    });
    let mut switch = Switch::start(&pools, &config, &placement, ports.collect())?;
    let Beginning { overlays, state, mut socket, predecessor, .. } = beginning;
    if let Some(predecessor) = predecessor {
        predecessor.take_over(&mut switch)?;
        socket.iter_mut().for_each(|socket| socket.is_shared = false);
        predecessor.wait_for_exit();
        state.iter().filter_map(|state| state.claim().err()).for_each(|error| warn!("{error}"));
    }
    switch.open_the_rest()?;

    let (switch, (handed_over, has_handed_over)) =
        (Handle::new(switch), crossbeam::channel::bounded(1));
    let server = Server::new(
        Manager::new(switch.clone(), arguments.reload(), state, overlays),
        invocation,
        handed_over,
    );
    let operate = || {
        switch.watch_interfaces()?;
        let server = server
            .serve(socket.as_ref(), metrics.as_ref().map(|it| &it.0))
            .map_err(|error| failure!("cannot serve the socket: {error}"))?;
        if let Some(metrics) = metrics {
            info!("metrics at http://{}/metrics", metrics.serve(&server)?);
        }
        socket.iter().for_each(|socket| info!("socket at {}", socket.path.display()));
        let _messages = config
            .messages
            .as_ref()
            .map(|settings| MessageSocket::serve(settings, &server))
            .transpose()?;
        warn_of_settings(&config, &placement);
        let journal = Journal::new(switch.with(Switch::tend)?);
        let names = if config.ports.is_empty() && config.is_alone() {
            "no ports".into()
        } else {
            config.devices().map(PortSettings::name).join(", ")
        };
        info!("ready: {names}; {placement}");
        _ = notify(&[NotifyState::Ready]);
        watch(&server, journal, &signals, arguments.config.is_some())
    };
    let outcome = operate();
    let Some(switch) = switch.take() else {
        socket.iter_mut().for_each(|socket| socket.is_shared = true);
        _ = has_handed_over.recv();

        return Ok(());
    };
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

fn warn_of_settings(config: &Config, placement: &Placement) {
    if let Some(cpu) = placement.shared() {
        warn!("polling threads take turns on CPU {cpu}, which is slow. Give each its own");
    }
    if !config.is_alone() && config.key().is_none() {
        let what = if config.is_fabric() { "fabric" } else { "network" };
        warn!(
            "the {what} is open: whoever can reach its cables can read and forge its frames. Set `key_file` to seal it"
        );
    }
}

/// Tends the switch until it is told to stop. It fails once another process has taken the switch over.
fn watch(
    server: &Server,
    mut journal: Journal,
    signals: &Receiver<i32>,
    has_file: bool,
) -> Result<()> {
    let (switch, mut tend_at) = (&server.manager.switch, Instant::now() + TENDING_PERIOD);
    let has_watchdog = std::env::var_os("WATCHDOG_USEC").is_some();
    loop {
        let is_watching = switch.with(|switch| Ok(switch.has_silent_links()))?;
        let wake_at = if is_watching { Instant::now() + LINK_PERIOD } else { tend_at };
        match signals.recv_deadline(wake_at) {
            Ok(SIGHUP) if has_file => _ = server.manager.reload(),
            Ok(_) => return Ok(()),
            Err(_) if Instant::now() < tend_at => switch.with(Switch::watch_links)?,
            Err(_) => {
                let (status, memory) =
                    switch.with(|switch| Ok((switch.tend()?, switch.memory())))?;
                if has_watchdog && status.hung_threads().next().is_none() {
                    _ = notify(&[NotifyState::Watchdog]);
                }
                server.manager.retire_endpoints()?;
                server.events.publish(journal.latest(), &status, &memory);
                journal.log(status);
                tend_at = Instant::now() + TENDING_PERIOD;
            }
        }
    }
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
