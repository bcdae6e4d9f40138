//! A running switch: its threads, its ports, and what is too slow for a worker.

mod assemble;
mod change;
mod endpoints;
mod fabric;
mod handover;
mod port_entry;
mod protocols;

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use control::{PerPort, PortId, PortSet, Slots};
use dataplane::bridge::{Memory, Station};
use dataplane::carrier::routed::Router;
use dataplane::crossbar::Account;
use dataplane::protocols::Stack;
use dpdk::Mbuf;
use linux::Monitor;
use rustix::event::{PollFd, PollFlags, poll};

use self::assemble::{Parts, Shared, assemble};
pub use self::fabric::Disagreements;
pub use self::handover::{History, Learnt, Offer};
use self::port_entry::PortEntry;
use self::protocols::Published;
use super::threads::Threads;
use super::worker::Worker;
use super::{PortStatus, Report, Status};
use crate::config::{ArbiterCore, Config};
use crate::drivers::{Link, Pools, Port, link};
use crate::error::{Code, Error, Result, failure, usage};
use crate::host::{Identity, Placement, spawn};
use crate::telemetry::capture::{CaptureReader, CaptureWriter, Expression, Filter};

/// How long a stopping switch goes on sending what it holds.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// Closing a port discards its ring, so what is in it gets this long to be read.
const LINGER: Duration = Duration::from_millis(100);
/// While protocols run, neighbours can wake the thread that watches the links, but no more often than this.
const PROTOCOL_GAP: Duration = Duration::from_millis(1);
const MAX_CAPTURES: usize = 4;

/// Dropping it stops its threads at once, and then closes its ports.
pub struct Switch {
    threads: Threads,
    shared: Shared,
    config: Arc<Config>,
    pub placement: Placement,
    pools: Pools,
    monitor: Arc<Monitor>,
    /// By number: first the ports, and then the uplink or the network's links.
    entries: PerPort<Option<PortEntry>>,
    removed: Account,
    pinned: HashSet<Station>,
    blocked: PortSet,
    captures: Vec<u64>,
    disagreements: Disagreements,
    identity: Identity,
    stack: Stack,
    published: Published,
}

impl Switch {
    /// `ports` are the devices of `config`, in order. They are being forwarded when this returns.
    pub fn start(
        pools: &Pools,
        config: &Config,
        placement: &Placement,
        ports: Vec<Port>,
    ) -> Result<Self> {
        if let Err(error) = linux::map_large_allocations() {
            tracing::warn!("the memory of a port that is removed may not be given back: {error}");
        }
        let Parts { shared, workers, arbiter } = assemble(config, placement, pools)
            .map_err(|error| failure!("cannot set up the threads: {error}"))?;
        let mut threads = Threads::new(shared.clock, shared.wakeup.clone());
        if let (Some((live, idler)), ArbiterCore::Pinned(cpu)) = (arbiter, placement.arbiter) {
            threads.start_arbiter(live, cpu, idler)?;
        }
        for (worker, &cpu) in workers.into_iter().zip(&placement.workers) {
            threads.start_worker(worker, cpu, pools.eal)?;
        }
        let (entries, removed, pinned, blocked, captures, disagreements) = Default::default();
        let (placement, pools) = (placement.clone(), pools.clone());
        let monitor =
            Monitor::new().map_err(|error| failure!("cannot listen to netlink: {error}"))?.into();
        let mut switch = Self {
            identity: Identity::of(config),
            stack: Stack::new(shared.memory.clone(), fastrand::u32(..)),
            published: Published::default(),
            threads,
            shared,
            config: Arc::new(config.clone()),
            placement,
            pools,
            monitor,
            entries,
            removed,
            pinned,
            blocked,
            captures,
            disagreements,
        };
        let places = switch.shared.layout.entries(config.ports.len());
        let entry = |((settings, device), port): (_, PortId)| {
            switch.entries[port] = Some(PortEntry::new(settings));
            (port, switch.install(port, device))
        };
        let installed = config.devices().zip(ports).zip(places).map(entry).collect();
        switch.pin_addresses();
        switch.commission(installed)?;
        Ok(switch)
    }

    /// Opens the ports that were [closed](Port::closed) at start and have not been inherited. Later ports get pools of their own.
    pub fn open_the_rest(&mut self) -> Result<()> {
        self.reconnect(true)?;
        self.pools.is_shared = false;
        Ok(())
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// What the bridge has learnt, which can be read at leisure.
    pub fn memory(&self) -> Arc<Memory> {
        self.shared.memory.clone()
    }

    pub fn status(&mut self) -> Result<Status> {
        self.watch_links()?;
        let report = self.threads.report();
        self.watch_other_nodes(&report)?;
        Ok(self.status_with(report))
    }

    fn status_with(&self, report: Report) -> Status {
        let mut ports: Vec<_> =
            self.entries().map(|(port, entry)| self.port_status(port, entry, &report)).collect();
        let mut links = Vec::new();
        if let Some(member) = &self.config.network_membership {
            links = ports.split_off(self.config.ports.len());
            ports.push(PortStatus::for_network(self.shared.layout.uplink(), member, &links));
        }
        Status {
            config: self.config.clone(),
            ports,
            links,
            uplink: self.shared.layout.uplink(),
            disagreements: self.disagreements.clone(),
            report,
            protocols: self.stack.status(),
            removed: self.removed,
            slots: Slots(self.shared.slots.load(Ordering::Relaxed)),
            addresses: self.shared.memory.table.learnt(),
            threads: self.threads.liveness(),
        }
    }

    /// Call it a few times a second, from the thread that started DPDK.
    pub fn tend(&mut self) -> Result<Status> {
        self.threads.check()?;
        let (now, memory) = (self.shared.clock.now(), &self.shared.memory);
        memory.table.age(now);
        memory.flush_remote_ports();
        self.shared.protocols().turn(now);
        if !self.config.bridge.detects_loops() {
            memory.blocked.get().into_iter().for_each(|port| self.shared.protocols().release(port));
        }
        // While a loop was open, it made the bridge learn wrong ports at both of its ends.
        let blocked = memory.blocked.get();
        for port in blocked - std::mem::replace(&mut self.blocked, blocked) {
            let partner = self.shared.protocols().loop_through(port).map(|found| found.partner);
            partner.into_iter().chain([port]).for_each(|end| self.forget_learnt(end));
        }
        self.pools.eal.tend().map_err(|why| failure!("cannot run the drivers' timers: {why}"))?;
        let status = self.status()?;
        self.watch_pauses(&status);
        self.reconnect(false).map(|()| status)
    }

    /// Runs `act` on the router, in the worker that has it. There is one only in a network.
    pub fn with_router<R: Send + 'static>(
        &mut self,
        act: impl FnOnce(&mut Router<Mbuf>, control::Instant) -> R + Copy + Send + 'static,
    ) -> Result<R> {
        let command = move |worker: &mut Worker| worker.router().map(|(it, now)| act(it, now));
        let result = self.threads.ask(|_| command)?.swap_remove(0);
        result.ok_or_else(|| usage!("this switch is not in a network"))
    }

    /// When the clock that stamps captured frames began.
    pub fn epoch(&self) -> SystemTime {
        SystemTime::now() - Duration::from_nanos(self.shared.clock.now().as_nanos())
    }

    /// Returns the capture's number, and a reader for each worker. There is an expression for each, or none.
    pub fn start_capture(
        &mut self,
        filter: &Filter,
        mut expressions: Vec<Expression>,
    ) -> Result<(u64, Vec<CaptureReader>)> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(failure!(
                "{MAX_CAPTURES} captures are running, which is the limit. End one first"
            ));
        }
        let (id, mut readers) = (fastrand::u64(..), Vec::new());
        self.threads.ask(|_| {
            let (capture, reader) = CaptureWriter::new(id, filter.clone(), expressions.pop());
            readers.push(reader);
            move |worker: &mut Worker| worker.captures().push(capture)
        })?;
        self.captures.push(id);
        Ok((id, readers))
    }

    /// Returns the number of frames that it had no room for.
    pub fn end_capture(&mut self, id: u64) -> Result<u64> {
        self.captures.retain(|&other| other != id);
        let end =
            move |worker: &mut Worker| worker.captures().extract_if(.., |it| it.id == id).next();
        let captures = self.threads.ask(|_| end)?;
        Ok(captures.into_iter().flatten().map(|capture| capture.missed).sum())
    }

    /// Once all inputs are closed, frames only leave, so the workers' reports need not be simultaneous.
    fn is_drained(&self, report: &Report) -> bool {
        !report.is_receiving
            && report.total().balance() + self.removed.balance() == 0
            && report.landed() == 0
    }

    /// Takes no more frames, sends those that it holds, and closes the ports.
    pub fn drain(mut self) -> Result<Status> {
        self.threads.ask(|_| Worker::close_inputs)?;
        let deadline = Instant::now() + DRAIN_LIMIT;
        while !self.is_drained(&self.threads.report()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(LINGER);

        self.threads.check()?;
        let mut report = Worker::finish(self.threads.stop());
        let places = self.shared.layout.outputs().into_iter();
        for port in places.filter(|&port| self.entries[port].is_none()) {
            self.removed += std::mem::take(&mut report.ledger[port]);
        }
        let links = self.entries().filter_map(|(_, entry)| entry.link.as_deref());
        links.for_each(Link::abandon_backlog);
        Ok(self.status_with(report))
    }
}

fn stopping() -> Error {
    failure!("the switch is stopping, or another process has just taken it over")
        .with_code(Code::Busy)
}

/// A switch that several threads use in turn. No worker ever waits for them.
#[derive(Clone)]
pub struct Handle(Arc<Mutex<Option<Switch>>>);

impl Handle {
    pub fn new(switch: Switch) -> Self {
        Self(Arc::new(Mutex::new(Some(switch))))
    }

    pub fn with<T>(&self, act: impl FnOnce(&mut Switch) -> Result<T>) -> Result<T> {
        let mut switch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        act(switch.as_mut().ok_or_else(stopping)?)
    }

    /// Starts a thread that tells the switch as soon as a Linux interface or a peer has changed, or a neighbour has spoken.
    pub fn watch_interfaces(&self) -> Result<()> {
        let (switch, monitor) = (self.clone(), self.with(|switch| Ok(switch.monitor.clone()))?);
        let changes =
            link::changes().map_err(|error| failure!("cannot listen to the drivers: {error}"))?;
        let watch = move || {
            while let Ok(has_protocols) =
                switch.with(|it| it.watch_links().map(|()| it.config.has_protocols()))
            {
                if has_protocols {
                    thread::sleep(PROTOCOL_GAP);
                }
                // A wait that is interrupted only costs one more look.
                _ = poll(
                    &mut [monitor.descriptor(), changes.as_fd()]
                        .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
                    None,
                );
                _ = rustix::io::read(changes, &mut [0; 8]);
            }
        };
        spawn("links", watch).map(drop)
    }

    /// Runs `act`. If that succeeds, it takes the switch before any other thread can use it.
    pub fn take_after<T>(&self, act: impl FnOnce(&mut Switch) -> Result<T>) -> Result<(Switch, T)> {
        let mut switch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = act(switch.as_mut().ok_or_else(stopping)?)?;
        Ok((switch.take().expect("it has just been used"), outcome))
    }

    /// All further uses fail.
    pub fn take(&self) -> Option<Switch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

#[cfg(test)]
mod tests;
