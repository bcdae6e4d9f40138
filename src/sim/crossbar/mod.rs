//! One switch with the adapters and arbiter of `osmosis run`, on a crossbar that has a clock.
//!
//! In each slot an input sends one train, and an output takes one for each of its receivers.

mod baselines;
mod optics;
mod scheduler;
mod speculation;
mod switch;
mod traffic;

use control::{Arbiter, ArbiterConfig, Cells, RoundRobin, Slots};
use fastrand::Rng;

use self::baselines::{AbsoluteRequests, Fifo, OutputQueued, Pim, Pmm};
pub use self::optics::{Command, Optics, RECEIVERS};
use self::scheduler::Scheduler;
use self::switch::Switch;
use self::traffic::Sources;
pub use self::traffic::{Pattern, Traffic};
use super::Measurement;
use super::measure::Meter;

/// A run is shortened so that the switch holds no more cells than this, which take about 500 MB.
pub const MAX_BACKLOG: u64 = 16_000_000;
const SLOTS_PER_PROGRESS: u64 = 1024;

/// The latencies of the paper's figure 2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Delays {
    /// Adapter to arbiter, and back.
    pub control_up: Slots,
    pub control_down: Slots,
    /// Adapter to crossbar, and on to the egress.
    pub data_up: Slots,
    pub data_down: Slots,
    /// Arbiter to crossbar.
    pub command: Slots,
}

impl Delays {
    pub fn total(self) -> Slots {
        self.control_up + self.control_down + self.data_up + self.data_down + self.command
    }

    /// From the arbiter's decision until the cell that it concerns is at the crossbar. The cell
    /// takes `cell` to get there, and waits for the command if that is slower.
    fn lead(self, cell: Slots) -> Slots {
        cell.max(self.command)
    }

    fn granted_lead(self) -> Slots {
        self.lead(self.control_down + self.data_up)
    }

    /// A speculative cell left with its request.
    fn speculative_lead(self) -> Slots {
        self.lead(Slots(self.data_up.0.saturating_sub(self.control_up.0)))
    }

    /// From a grant's arrival at its input until the cell reaches the egress.
    fn granted_flight(self) -> Slots {
        Slots(self.granted_lead().0 - self.control_down.0) + self.data_down
    }
}

/// A way to schedule that the switch does not use, for comparison. Each moves one cell a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Baseline {
    Pim,
    Fifo,
    Pmm,
    OutputQueued,
    /// The arbiter's matcher, told which VOQs hold a cell and not how many have arrived.
    AbsoluteRequests,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub arbiter: ArbiterConfig,
    /// Takes the arbiter's place, and its stages and iterations where it has any.
    pub baseline: Option<Baseline>,
    pub delays: Delays,
    pub speculation: bool,
    pub receivers: u8,
    pub traffic: Traffic,
    pub slots: Slots,
    pub seed: u64,
    /// Whether the arbiter's decisions also set a model of the optics.
    pub has_optics: bool,
}

pub struct Outcome {
    pub measured: Measurement,
    /// Cells that left in the whole run, and those of them that crossed without a grant.
    pub cells: u64,
    pub speculative_cells: u64,
    /// Fewer than were asked for if the backlog would have passed [`MAX_BACKLOG`].
    pub slots: Slots,
    pub optics: Option<Optics>,
}

impl Scenario {
    /// Calls `progress` with the slots run since its last call.
    pub fn run(&self, progress: &dyn Fn(u64)) -> Outcome {
        self.attempt(progress).unwrap_or_else(|slots| Self { slots, ..*self }.run(&|_| {}))
    }

    /// Fails with the number of slots after which the backlog is still within its limit.
    fn attempt(&self, progress: &dyn Fn(u64)) -> Result<Outcome, Slots> {
        let ArbiterConfig { matcher, iterations, .. } = self.arbiter;
        let (discipline, stages) = (matcher.discipline(), matcher.stages());
        let round_robin = RoundRobin::new(discipline, stages * iterations);
        // Apart from the arrivals', so that every scheduler gets the same cells.
        let rng = Rng::with_seed(!self.seed);
        match self.baseline {
            None => self.run_with(Arbiter::new(self.arbiter), progress),
            Some(Baseline::Pim) => self.run_with(Pim::new(iterations, rng), progress),
            Some(Baseline::Fifo) => self.run_with(Fifo::new(rng), progress),
            Some(Baseline::Pmm) => self.run_with(Pmm::new(stages, round_robin), progress),
            Some(Baseline::OutputQueued) => self.run_with(OutputQueued::default(), progress),
            Some(Baseline::AbsoluteRequests) => {
                self.run_with(AbsoluteRequests::new(self.delays.control_up, round_robin), progress)
            }
        }
    }

    fn run_with(
        &self,
        scheduler: impl Scheduler,
        progress: &dyn Fn(u64),
    ) -> Result<Outcome, Slots> {
        let ArbiterConfig { ports, slot_cells: Cells(train), .. } = self.arbiter;
        let mut sources = Sources::new(self.traffic, ports, Rng::with_seed(self.seed));
        let (mut switch, mut meter) = (Switch::new(self, scheduler), Meter::new(self.slots));
        let (mut backlog, mut cells) = (0, 0);
        for now in (0..self.slots.0).map(Slots) {
            let mut arrived = 0;
            for _ in 0..train {
                sources.step(|input, output| {
                    arrived += 1;
                    switch.offer(now, input, output);
                });
            }
            backlog += arrived;
            if backlog > MAX_BACKLOG {
                progress(self.slots.0 - now.0 / SLOTS_PER_PROGRESS * SLOTS_PER_PROGRESS);
                return Err(now);
            }
            switch.run_slot(now, |wait| {
                (backlog, cells) = (backlog - 1, cells + 1);
                meter.record_departure(wait);
            });
            meter.end_slot(now, arrived, backlog);
            if (now.0 + 1) % SLOTS_PER_PROGRESS == 0 {
                progress(SLOTS_PER_PROGRESS);
            }
        }
        progress(self.slots.0 % SLOTS_PER_PROGRESS);
        let mut measured = meter.finish(ports as u64 * u64::from(train));
        // At the line rate, a queue with random arrivals has no steady state.
        measured.is_settled &= self.traffic.load < 1.0;
        Ok(Outcome {
            measured,
            cells,
            speculative_cells: switch.speculative_cells(),
            slots: self.slots,
            optics: switch.optics,
        })
    }
}
