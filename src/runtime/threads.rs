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
use super::arbiter::Hub;
use super::idle::{Idler, Wakeup};
use super::report::{ReportExchange, gather};
use super::worker::Worker;
use crate::clock::Clock;
use crate::config::Cpu;
use crate::error::{Error, Result, failure};
use crate::host::pin;

/// A thread that has not begun a pass for this long has hung.
const LONGEST_PASS: Duration = Duration::from_secs(2);
/// Whoever has work for the arbiter wakes it, so this only keeps its pulse.
const ARBITERS_SLEEP: Duration = Duration::from_millis(10);

type WorkerCommand = Box<dyn FnOnce(&mut Worker) + Send>;

/// What a thread shares with [`Threads`].
#[derive(Default)]
struct Post {
    stop: CachePadded<AtomicBool>,
    /// When its latest pass began.
    pulse: CachePadded<AtomicU64>,
}

impl Post {
    /// The time, unless the thread is to stop.
    #[inline]
    fn next_pass(&self, clock: Clock) -> Option<Instant> {
        let now = clock.now();
        self.pulse.store(now.as_nanos(), Ordering::Relaxed);
        (!self.stop.load(Ordering::Relaxed)).then_some(now)
    }
}

struct Member {
    post: Arc<Post>,
    thread: JoinHandle<Option<Worker>>,
}

/// Dropping it stops the threads at once.
pub struct Threads {
    clock: Clock,
    wakeup: Arc<Wakeup>,
    members: Vec<Member>,
    /// By worker.
    commands: Vec<Arc<ArrayQueue<WorkerCommand>>>,
    exchanges: Vec<Arc<ReportExchange>>,
}

fn dead() -> Error {
    failure!("a polling thread has died. This is a bug; please report it")
}

impl Threads {
    pub fn new(clock: Clock, wakeup: Arc<Wakeup>) -> Self {
        Self { clock, wakeup, members: Vec::new(), commands: Vec::new(), exchanges: Vec::new() }
    }

    /// Returns once `body` has dropped the sender that it is given, or has sent why it cannot run.
    fn spawn(
        &mut self,
        name: String,
        body: impl FnOnce(&Post, channel::Sender<Error>) -> Option<Worker> + Send + 'static,
    ) -> Result<()> {
        let (post, (started, outcome)) = (Arc::new(Post::default()), channel::bounded(1));
        let theirs = post.clone();
        let thread = thread::Builder::new().name(name).spawn(move || body(&theirs, started));
        let thread = thread.map_err(|error| failure!("cannot start a thread: {error}"))?;
        self.members.push(Member { post, thread });
        outcome.recv().map_or(Ok(()), Err)
    }

    pub fn start_arbiter(&mut self, mut hub: Hub, cpu: Cpu, mut idler: Idler) -> Result<()> {
        let clock = self.clock;
        self.spawn("arbiter".into(), move |post, started| {
            pin(cpu).map_err(|error| started.send(error)).ok()?;
            drop(started);
            while let Some(now) = post.next_pass(clock) {
                if idler.after_pass(hub.turn(|_| unreachable!("every worker has a ring")), now) {
                    idler.sleep(ARBITERS_SLEEP);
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
        self.spawn(format!("worker{}", self.exchanges.len() - 1), move |post, started| {
            let enter =
                |()| eal.enter().map_err(|error| failure!("DPDK refused a thread. {error}"));
            let poller = pin(cpu).and_then(enter).map_err(|error| started.send(error)).ok()?;
            drop(started);
            while let Some(now) = post.next_pass(clock) {
                poller.between_bursts();
                worker.set_time(now);
                exchange.answer(|| worker.report());
                if !commands.is_empty() {
                    commands.pop().into_iter().for_each(|command| command(&mut worker));
                }
                worker.pass(&poller, now);
                worker.rest(now);
            }
            worker.set_time(clock.now());
            Some(worker)
        })
    }

    pub fn workers(&self) -> usize {
        self.commands.len()
    }

    /// Has each worker run the command that `command_for` its number makes, and returns the results.
    pub fn ask<R: Send + 'static, E>(
        &mut self,
        mut command_for: impl FnMut(usize) -> E,
    ) -> Result<Vec<R>>
    where
        E: FnOnce(&mut Worker) -> R + Send + 'static,
    {
        let post = |(index, commands): (usize, &Arc<ArrayQueue<WorkerCommand>>)| {
            let (command, (reply, answer)) = (command_for(index), channel::bounded(1));
            commands.force_push(Box::new(move |worker| _ = reply.try_send(command(worker))));
            answer
        };
        let answers: Vec<_> = self.commands.iter().enumerate().map(post).collect();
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
        if self.members.iter().any(|member| member.thread.is_finished()) {
            Err(dead())
        } else {
            Ok(())
        }
    }

    pub fn report(&self) -> Report {
        gather(&self.exchanges, &self.wakeup)
    }

    /// Each thread's name, and whether it still makes passes.
    pub fn pulses(&self) -> Vec<(String, bool)> {
        let pulse = |member: &Member| {
            let silence = self
                .clock
                .now()
                .since(Instant::from_nanos(member.post.pulse.load(Ordering::Relaxed)));
            (member.thread.thread().name().unwrap_or_default().into(), silence < LONGEST_PASS)
        };
        self.members.iter().map(pulse).collect()
    }

    pub fn stop(&mut self) -> Vec<Worker> {
        self.members.iter().for_each(|member| member.post.stop.store(true, Ordering::Relaxed));
        self.members.drain(..).filter_map(|member| member.thread.join().ok()?).collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}
