//! The polling threads: starting them, asking things of them, and stopping them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use control::Instant;
use crossbeam::channel;
use crossbeam::utils::CachePadded;
use crossbeam_queue::ArrayQueue;
use dpdk::Eal;

use super::Report;
use super::arbiter::LiveArbiter;
use super::idle::{Idler, Wakeup};
use super::report::{ReportExchange, gather};
use super::worker::Worker;
use crate::clock::Clock;
use crate::config::Cpu;
use crate::error::{Error, Result, failure};
use crate::host::{pin, spawn};

/// A thread that has not begun a pass for this long has hung.
const LONGEST_PASS: Duration = Duration::from_secs(2);
/// Whoever has work for the arbiter wakes it, so this only shows that it has not hung.
const ARBITERS_SLEEP: Duration = Duration::from_millis(10);

type WorkerCommand = Box<dyn FnOnce(&mut Worker) + Send>;

/// What a thread shares with [`Threads`].
#[derive(Default)]
struct Flags {
    stop: CachePadded<AtomicBool>,
    /// When its latest pass began.
    last_pass: CachePadded<AtomicU64>,
}

impl Flags {
    /// The time, unless the thread is to stop.
    #[inline]
    fn next_pass(&self, clock: Clock) -> Option<Instant> {
        let now = clock.now();
        self.last_pass.store(now.as_nanos(), Ordering::Relaxed);
        (!self.stop.load(Ordering::Relaxed)).then_some(now)
    }
}

struct Thread {
    flags: Arc<Flags>,
    handle: JoinHandle<Option<Worker>>,
}

/// The workers go on when this is dropped.
pub struct Frozen {
    _thaw: channel::Sender<()>,
}

/// Dropping it stops the threads at once.
pub struct Threads {
    clock: Clock,
    wakeup: Arc<Wakeup>,
    threads: Vec<Thread>,
    /// By worker.
    commands: Vec<Arc<ArrayQueue<WorkerCommand>>>,
    exchanges: Vec<Arc<ReportExchange>>,
}

impl Threads {
    pub fn new(clock: Clock, wakeup: Arc<Wakeup>) -> Self {
        Self { clock, wakeup, threads: Vec::new(), commands: Vec::new(), exchanges: Vec::new() }
    }

    /// Returns once `body` has dropped the sender that it is given, or has sent why it cannot run.
    fn spawn(
        &mut self,
        name: String,
        body: impl FnOnce(&Flags, channel::Sender<Error>) -> Option<Worker> + Send + 'static,
    ) -> Result<()> {
        let (flags, (started, outcome)) = (Arc::new(Flags::default()), channel::bounded(1));
        let theirs = flags.clone();
        let handle = spawn(&name, move || body(&theirs, started))?;
        self.threads.push(Thread { flags, handle });
        outcome.recv().map_or(Ok(()), Err)
    }

    pub fn start_arbiter(
        &mut self,
        mut live: LiveArbiter,
        cpu: Cpu,
        mut idler: Idler,
    ) -> Result<()> {
        let clock = self.clock;
        self.spawn("arbiter".into(), move |flags, started| {
            pin(cpu).map_err(|error| started.send(error)).ok()?;
            drop(started);
            while let Some(now) = flags.next_pass(clock) {
                if idler.after_pass(live.turn(|_| unreachable!("every worker has a ring")), now) {
                    idler.wait(ARBITERS_SLEEP, drop);
                }
            }
            None
        })
    }

    pub fn start_worker(&mut self, mut worker: Worker, cpu: Cpu, eal: Eal) -> Result<()> {
        let (clock, commands, exchange) =
            (self.clock, Arc::new(ArrayQueue::<WorkerCommand>::new(1)), ReportExchange::new());
        self.commands.push(commands.clone());
        self.exchanges.push(exchange.clone());
        self.spawn(format!("worker{}", self.exchanges.len() - 1), move |flags, started| {
            let enter =
                |()| eal.enter().map_err(|error| failure!("DPDK refused a thread. {error}"));
            let poller = pin(cpu).and_then(enter).map_err(|error| started.send(error)).ok()?;
            drop(started);
            while let Some(now) = flags.next_pass(clock) {
                worker.set_time(now);
                exchange.answer(|voqs| worker.report(voqs));
                if !commands.is_empty() {
                    commands.pop().into_iter().for_each(|command| command(&mut worker));
                }
                worker.pass(&poller, now);
                worker.rest(&poller, now);
            }
            worker.set_time(clock.now());
            Some(worker)
        })
    }

    /// Stops each worker between two passes, and returns their last report.
    pub fn freeze(&mut self) -> Result<(Frozen, Report)> {
        let ((frozen, thaw), (reply, reports)) = (channel::bounded::<()>(0), channel::unbounded());
        for commands in &self.commands {
            let (thaw, reply) = (thaw.clone(), reply.clone());
            commands.force_push(Box::new(move |worker| {
                _ = reply.send(worker.report(Vec::new()));
                drop(reply);
                _ = thaw.recv();
            }));
        }
        drop(reply);
        self.wakeup.nudge();
        let mut sum = Report::default();
        loop {
            match reports.recv_timeout(Duration::from_millis(100)) {
                Ok(report) => sum.add(&report),
                Err(error) if error.is_timeout() => self.check()?,
                Err(_) => return Ok((Frozen { _thaw: frozen }, sum)),
            }
        }
    }

    /// Has each worker run the command that `command_for` its number makes, and returns the results.
    pub fn ask<R: Send + 'static, E>(
        &mut self,
        mut command_for: impl FnMut(usize) -> E,
    ) -> Result<Vec<R>>
    where
        E: FnOnce(&mut Worker) -> R + Send + 'static,
    {
        let send = |(index, commands): (usize, &Arc<ArrayQueue<WorkerCommand>>)| {
            let (command, (reply, answer)) = (command_for(index), channel::bounded(1));
            commands.force_push(Box::new(move |worker| _ = reply.try_send(command(worker))));
            answer
        };
        let answers: Vec<_> = self.commands.iter().enumerate().map(send).collect();
        self.wakeup.nudge();
        // Polled, so that a worker never has to wake this thread.
        let wait = |answer: channel::Receiver<R>| loop {
            match answer.try_recv() {
                Ok(result) => return Ok(result),
                Err(_) => self.check()?,
            }
            thread::sleep(Duration::from_micros(50));
        };
        answers.into_iter().map(wait).collect()
    }

    pub fn check(&self) -> Result<()> {
        if self.threads.iter().any(|thread| thread.handle.is_finished()) {
            return Err(failure!("a polling thread has died. This is a bug; please report it"));
        }
        Ok(())
    }

    pub fn report(&self) -> Report {
        gather(&self.exchanges, &self.wakeup)
    }

    /// Each thread's name, and whether it still makes passes.
    pub fn liveness(&self) -> Vec<(String, bool)> {
        let state = |thread: &Thread| {
            let began = Instant::from_nanos(thread.flags.last_pass.load(Ordering::Relaxed));
            let silence = self.clock.now().since(began);
            (thread.handle.thread().name().unwrap_or_default().into(), silence < LONGEST_PASS)
        };
        self.threads.iter().map(state).collect()
    }

    pub fn stop(&mut self) -> Vec<Worker> {
        self.threads.iter().for_each(|thread| thread.flags.stop.store(true, Ordering::Relaxed));
        self.threads.drain(..).filter_map(|thread| thread.handle.join().ok()?).collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}
