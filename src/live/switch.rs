//! Building the workers, and starting and stopping their threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use control::PortId;
use crossbeam::utils::CachePadded;
use crossbeam_queue::ArrayQueue;
use dataplane::{AddressTable, Bridge};
use dpdk::{Eal, Poller, Pool};

use super::arbiter::{ArbiterLink, Hub, SlotCounter};
use super::idle::Idler;
use super::report::{Noticeboard, gather};
use super::uplink::{FabricLink, UplinkParts};
use super::wiring::{Home, Wiring};
use super::worker::Worker;
use super::{Monitor, Port, Report, Status};
use crate::clock::Clock;
use crate::config::{ArbiterCore, Config, Cpu, PortSettings};
use crate::error::{Result, failure};
use crate::host::{Placement, pin};

/// How long a stopping switch goes on sending what it holds.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// Closing a port discards its ring, so what is in it gets this long to be read.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Orders {
    close_inputs: AtomicBool,
    stop: AtomicBool,
}

/// The threads of a running switch. Dropping it stops them at once.
pub struct Switch {
    clock: Clock,
    monitor: Arc<Monitor>,
    orders: Arc<CachePadded<Orders>>,
    workers: Vec<JoinHandle<Option<Worker>>>,
    arbiter: Option<JoinHandle<Option<()>>>,
}

/// A switch that no thread turns yet.
struct Parts {
    workers: Vec<Worker>,
    /// Unless it is inline.
    hub: Option<Hub>,
    monitor: Monitor,
}

fn assemble(
    config: &Config,
    placement: &Placement,
    clock: Clock,
    pool: Pool,
    mut ports: Vec<Port>,
) -> Parts {
    let (adapters, count) = (config.adapters(), placement.workers.len());
    let (homes, slots) = (Home::deal(count, adapters.outputs), SlotCounter::default());
    let is_inline = placement.arbiter == ArbiterCore::Inline;

    let mut hub =
        Hub::new(config.arbiter.for_ports(adapters.ports), homes.clone(), count, slots.clone());
    let mut links: Vec<_> =
        (usize::from(is_inline)..count).map(|worker| hub.connect(worker, &adapters)).collect();
    let mut hub = Some(hub);
    if let Some(hub) = hub.take_if(|_| is_inline) {
        links.insert(0, ArbiterLink::Inline(Box::new(hub)));
    }

    let table = Arc::new(AddressTable::new(
        config.bridge.addresses.0,
        config.bridge.ageing.0,
        fastrand::u64(..),
    ));
    let max_frames: Vec<_> = config.ports.iter().map(PortSettings::max_frame).collect();
    let dissents = Arc::new(ArrayQueue::new(control::MAX_PORTS));
    let (mut fabric, mut uplink) = (Vec::new().into_iter(), None);
    if let Some(member) = &config.membership {
        let Port { receiver, transmitter, link } =
            ports.pop().expect("the uplink is the last device");
        let parts = UplinkParts { member, receiver, transmitter, pool, dissents: dissents.clone() };
        (fabric, uplink) =
            (FabricLink::star(parts, &adapters, &homes, count).into_iter(), Some(link));
    }
    let worker = |wiring| {
        Worker::new(config, clock, Bridge::new(table.clone(), &max_frames), wiring, fabric.next())
    };
    let mut workers: Vec<_> =
        Wiring::mesh(&adapters, &homes, links).into_iter().map(worker).collect();

    let mut links = Vec::new();
    for (index, Port { receiver, transmitter, link }) in ports.into_iter().enumerate() {
        let port = PortId::new(index);
        workers[homes[port].worker()].attach(port, config, receiver, transmitter);
        links.push(link);
    }
    let names = config.devices().map(|port| port.name().to_owned());
    let links = names.zip(links.into_iter().chain(uplink)).collect();
    let nodes = config.nodes.iter().map(|node| node.name.to_string()).collect();
    let boards = workers.iter().map(|_| Noticeboard::new()).collect();
    let me = config.membership.as_ref().map(|member| member.me);
    Parts { workers, hub, monitor: Monitor { links, boards, slots, table, nodes, me, dissents } }
}

/// Returns once the thread is pinned and about to run `body`.
fn spawn<T: Send + 'static>(
    name: String,
    eal: Eal,
    cpu: Cpu,
    body: impl FnOnce(&Poller) -> T + Send + 'static,
) -> Result<JoinHandle<Option<T>>> {
    let (started, outcome) = crossbeam::channel::bounded(1);
    let thread = thread::Builder::new().name(name).spawn(move || {
        let enter = |()| eal.enter().map_err(|error| failure!("DPDK refused a thread. {error}"));
        let poller = pin(cpu).and_then(enter).map_err(|error| started.send(error)).ok()?;
        drop(started);
        Some(body(&poller))
    });
    let thread = thread.map_err(|error| failure!("cannot start a thread: {error}"))?;
    outcome.recv().map_or(Ok(thread), Err)
}

impl Switch {
    /// `ports` are the devices of `config`, in order. They are being forwarded when this returns.
    pub fn start(
        eal: Eal,
        pool: Pool,
        config: &Config,
        placement: &Placement,
        ports: Vec<Port>,
    ) -> Result<Self> {
        let clock = Clock::start();
        let Parts { workers, hub, monitor } = assemble(config, placement, clock, pool, ports);
        let (monitor, orders) = (Arc::new(monitor), Arc::default());
        let mut switch = Self { clock, monitor, orders, workers: Vec::new(), arbiter: None };

        if let (Some(mut hub), ArbiterCore::Pinned(cpu)) = (hub, placement.arbiter) {
            let (orders, mut idler) = (switch.orders.clone(), Idler::new(placement.is_shared(cpu)));
            switch.arbiter = Some(spawn("arbiter".into(), eal, cpu, move |poller| {
                while !orders.stop.load(Ordering::Relaxed) {
                    poller.between_bursts();
                    idler.after_pass(
                        hub.turn(|_| unreachable!("every worker has a ring")),
                        clock.now(),
                    );
                }
            })?);
        }
        for (index, (mut worker, &cpu)) in workers.into_iter().zip(&placement.workers).enumerate() {
            let (orders, mut idler) = (switch.orders.clone(), Idler::new(placement.is_shared(cpu)));
            let board = switch.monitor.boards[index].clone();
            switch.workers.push(spawn(format!("worker{index}"), eal, cpu, move |poller| {
                while !orders.stop.load(Ordering::Relaxed) {
                    if orders.close_inputs.load(Ordering::Relaxed) {
                        worker.close_inputs();
                    }
                    poller.between_bursts();
                    board.answer(|| worker.report());
                    let now = clock.now();
                    idler.after_pass(worker.pass(poller, now), now);
                }
                worker
            })?);
        }
        Ok(switch)
    }

    /// It does not keep the ports open.
    pub fn monitor(&self) -> Weak<Monitor> {
        Arc::downgrade(&self.monitor)
    }

    /// Does what is too slow for a worker. Call it a few times a second.
    pub fn tend(&self) -> Result<Status> {
        if self.workers.iter().any(JoinHandle::is_finished)
            || self.arbiter.iter().any(JoinHandle::is_finished)
        {
            return Err(failure!("a polling thread has died. This is a bug; please report it"));
        }
        self.monitor.table.age(self.clock.now());
        Ok(self.monitor.status())
    }

    /// The next announcement of a node that disagrees: its name and its terms, a line for each.
    pub fn take_dissent(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.monitor.dissents.pop()?).trim_end_matches('\0').into())
    }

    /// Takes no more frames, sends those that it holds, and closes the ports.
    pub fn drain(mut self) -> Status {
        self.orders.close_inputs.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + DRAIN_LIMIT;
        // Once all inputs are closed, frames only leave, so reports need not be simultaneous.
        let is_empty = |report: Report| {
            let has_landed = report.fabric.as_ref().is_some_and(|fabric| fabric.frames_landed > 0);
            report.closed.len() == self.monitor.links.len()
                && report.total().balance() == 0
                && !has_landed
        };
        while !is_empty(gather(&self.monitor.boards)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        thread::sleep(LINGER);

        let mut report = Report::default();
        self.join().into_iter().for_each(|worker| report.add(&worker.finish()));
        self.monitor.links.iter().for_each(|(_, link)| link.abandon_backlog());
        let status = self.monitor.status_with(report);
        // A scrape that is under way would keep the ports open.
        while Arc::strong_count(&self.monitor) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
        status
    }

    fn join(&mut self) -> Vec<Worker> {
        self.orders.stop.store(true, Ordering::Relaxed);
        _ = self.arbiter.take().map(JoinHandle::join);
        self.workers.drain(..).filter_map(|thread| thread.join().ok()?).collect()
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        self.join();
    }
}

#[cfg(test)]
mod tests;
