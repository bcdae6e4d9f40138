//! The central arbiter: a FLPPR pipeline of matchings.
//!
//! Stage `k` works on the matching that is issued `k` slots from now. Every stage sees a new
//! request at once, so an idle switch grants in the same slot however deep the pipeline is.
//! With one stage this is plain iSLIP or DRRM.

use crate::age::AgeRule;
use crate::demand::Demand;
use crate::matching::Matching;
use crate::round_robin::RoundRobin;
use crate::{Cells, Discipline, Freed, Grant, PerPort, PortSet, Request, Slots};

/// The shape of an [`Arbiter`].
#[derive(Clone, Copy, Debug)]
pub struct ArbiterConfig {
    /// Ports on the crossbar.
    pub ports: usize,
    /// The matcher in each stage.
    pub discipline: Discipline,
    /// The depth of the pipeline, at least one.
    pub stages: usize,
    /// Iterations of each stage in each slot.
    pub iterations: usize,
    /// The longest train.
    pub slot_cells: Cells,
    /// Room for granted cells in each egress queue, at least one train.
    pub egress_cells: Cells,
    /// A request whose turn it is, at an output that is on, is booked within this many slots.
    /// At least twice `ports`.
    pub age_limit: Slots,
}

/// A matching on its way down the pipeline, with the train booked on each edge.
#[derive(Clone, Debug, Default)]
struct Booking {
    matching: Matching,
    grants: PerPort<Grant>,
}

/// Decides which input sends to which output in each slot.
#[derive(Debug)]
pub struct Arbiter {
    slot_cells: Cells,
    demand: Demand,
    age: AgeRule,
    /// Egress space that is neither filled nor booked.
    room: PerPort<Cells>,
    /// The outputs that are on: they have room for a whole train.
    open: PortSet,
    matchers: Box<[RoundRobin]>,
    /// A ring, in which `due` is issued next.
    pipeline: Box<[Booking]>,
    due: usize,
    booked_trains: usize,
}

impl Arbiter {
    /// # Panics
    /// If `config` breaks a limit stated on its fields.
    pub fn new(config: ArbiterConfig) -> Self {
        assert!(config.stages > 0 && config.slot_cells > Cells::ZERO);
        assert!(config.egress_cells >= config.slot_cells);
        let matcher = RoundRobin::new(config.discipline, config.iterations);
        Self {
            slot_cells: config.slot_cells,
            demand: Demand::default(),
            age: AgeRule::new(config.ports, config.age_limit),
            room: PerPort::from_fn(|_| config.egress_cells),
            open: PortSet::first(config.ports),
            matchers: vec![matcher; config.stages].into(),
            pipeline: vec![Booking::default(); config.stages].into(),
            due: 0,
            booked_trains: 0,
        }
    }

    /// Counts cells that have arrived at an input.
    #[inline]
    pub fn handle_request(&mut self, request: Request) {
        self.demand.add(request);
    }

    /// Takes back egress space, which may switch the output on.
    #[inline]
    pub fn handle_freed(&mut self, Freed { output, cells }: Freed) {
        self.room[output] += cells;
        if self.room[output] >= self.slot_cells {
            self.open.insert(output);
        }
    }

    /// Whether slots would grant nothing until another message comes.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.booked_trains == 0 && !self.has_candidates()
    }

    /// Runs one slot. Its grants name no input and no output twice.
    #[inline]
    pub fn run_slot(&mut self, mut issue: impl FnMut(Grant)) {
        let stages = self.pipeline.len();
        let place = |due: usize, stage| {
            if due + stage < stages { due + stage } else { due + stage - stages }
        };

        let youngest = place(self.due, stages - 1);
        self.age.rescue(self.demand.eligible(), self.open, &mut self.pipeline[youngest].matching);
        self.book(youngest, PortSet::EMPTY);

        for stage in 0..stages {
            if !self.has_candidates() {
                break;
            }
            let index = place(self.due, stage);
            let matching = &mut self.pipeline[index].matching;
            let booked = matching.inputs;
            self.matchers[stage].extend(self.demand.eligible(), self.open, matching);
            self.book(index, booked);
        }

        let Booking { matching, grants } = &mut self.pipeline[self.due];
        for input in matching.inputs {
            self.booked_trains -= 1;
            issue(grants[input]);
        }
        matching.clear();
        self.due = place(self.due, 1);
    }

    #[inline]
    fn has_candidates(&self) -> bool {
        !(self.demand.eligible().outputs & self.open).is_empty()
    }

    /// Books a train, and egress space for it, on each edge whose input is not `booked` yet.
    #[inline]
    fn book(&mut self, index: usize, booked: PortSet) {
        let Booking { matching, grants } = &mut self.pipeline[index];
        for input in matching.inputs - booked {
            let output = matching.output_of[input];
            let (lane, cells) = self.demand.take_train(input, output, self.slot_cells);
            grants[input] = Grant { input, output, lane, cells };
            self.booked_trains += 1;
            self.age.note_served(input, output);
            self.room[output] -= cells;
            if self.room[output] < self.slot_cells {
                self.open.remove(output);
            }
        }
    }
}
