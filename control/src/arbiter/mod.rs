//! The central arbiter: a FLPPR pipeline of matchings.
//!
//! Stage `k` works on the matching that is issued `k` slots from now. Every stage sees a new
//! request at once, so an idle switch grants in the same slot however deep the pipeline is.
//! With one stage this is plain iSLIP or DRRM.

mod age;
pub(crate) mod census;
mod demand;
pub(crate) mod matching;
pub(crate) mod pace;
pub(crate) mod paced;
pub(crate) mod protocol;
pub(crate) mod round_robin;
mod serena;

use self::age::AgeRule;
use self::demand::Demand;
use self::serena::Serena;
use crate::{
    Cells, Discipline, Freed, Grant, Matching, Notice, PortArray, PortBits, PortId, Request,
    Requests, RoundRobin, Slots,
};

/// How FLPPR keeps its stages from all booking the same cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Stages run one after another, and each sees what the earlier ones left. Hardware cannot
    /// do this within a slot, but one core does it at no cost.
    Cascade,
    /// All stages see every request. Surplus edges are cancelled, and the earliest stay.
    Cancel,
    /// All stages see every request. Surplus edges stay, and carry any cells that have arrived
    /// by the time they are issued.
    Keep,
    /// Stage `k` sees only VOQs of more than `k` trains, so long queues book early.
    Length,
}

/// How matchings are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matcher {
    /// FLPPR.
    Pipeline {
        /// The matcher in each stage.
        discipline: Discipline,
        /// The depth, at least one.
        stages: usize,
        /// Which requests a stage sees, and which of its edges stay.
        filter: Filter,
    },
    /// SERENA, which has the throughput, and then iSLIP on the ports that it leaves idle, which
    /// has the short wait.
    Hybrid,
}

impl Matcher {
    /// iSLIP or DRRM by itself.
    pub const fn plain(discipline: Discipline) -> Self {
        Self::Pipeline { discipline, stages: 1, filter: Filter::Cascade }
    }

    /// The matcher that iterates.
    pub const fn discipline(self) -> Discipline {
        match self {
            Self::Pipeline { discipline, .. } => discipline,
            Self::Hybrid => Discipline::Islip,
        }
    }

    /// The matchings that are under way at once.
    pub const fn stages(self) -> usize {
        match self {
            Self::Pipeline { stages, .. } => stages,
            Self::Hybrid => 1,
        }
    }
}

/// The shape of an [`Arbiter`].
#[derive(Clone, Copy, Debug)]
pub struct ArbiterConfig {
    /// Ports on the crossbar.
    pub ports: usize,
    /// How matchings are found.
    pub matcher: Matcher,
    /// Iterations of each stage in each slot.
    pub iterations: usize,
    /// The longest train.
    pub slot_cells: Cells,
    /// Room for granted cells in each egress queue, at least one train.
    pub egress_cells: Cells,
    /// A request whose turn it is, at an output that is on, is booked within this many slots.
    /// At least twice `ports`.
    pub age_limit: Option<Slots>,
}

/// A matching on its way down the pipeline, with the train booked on each edge.
#[derive(Clone, Debug, Default)]
struct Booking<const WORDS: usize> {
    matching: Matching<WORDS>,
    /// The inputs whose edge has been through the grant filter.
    filtered: PortBits<WORDS>,
    /// Those of them that have a train.
    loaded: PortBits<WORDS>,
    grants: PortArray<Grant, WORDS>,
}

/// Requests on one side and egress space on the other. Booking a train takes from both.
#[derive(Debug)]
struct Allocation<const WORDS: usize> {
    slot_cells: Cells,
    demand: Demand<WORDS>,
    age: AgeRule<WORDS>,
    /// Egress space that is neither filled nor booked.
    room: PortArray<Cells, WORDS>,
    /// The outputs that are on: they have room for a whole train.
    open: PortBits<WORDS>,
    /// Between hosts, the inputs whose link is busy.
    held: PortBits<WORDS>,
    has_rounds: bool,
}

/// Decides which input sends to which output in each slot. It has 64 ports for each of its `WORDS`.
#[derive(Debug)]
pub struct Arbiter<const WORDS: usize = 1> {
    allocation: Allocation<WORDS>,
    filter: Filter,
    serena: Option<Box<Serena<WORDS>>>,
    /// By stage.
    matchers: Box<[RoundRobin<WORDS>]>,
    /// A ring, in which `due` is issued next.
    pipeline: Box<[Booking<WORDS>]>,
    due: usize,
}

impl<const WORDS: usize> Arbiter<WORDS> {
    /// # Panics
    /// If `config` breaks a limit stated on its fields.
    pub fn new(config: ArbiterConfig) -> Self {
        let ArbiterConfig { ports, matcher, slot_cells, egress_cells, .. } = config;
        let (discipline, stages) = (matcher.discipline(), matcher.stages());
        let filter = match matcher {
            Matcher::Pipeline { filter, .. } => filter,
            Matcher::Hybrid => Filter::Cascade,
        };
        assert!(stages > 0 && Cells::ZERO < slot_cells && slot_cells <= egress_cells);
        let lengths = if filter == Filter::Length { stages } else { 0 };
        Self {
            allocation: Allocation {
                slot_cells,
                demand: Demand::new(slot_cells, lengths),
                age: AgeRule::new(ports, config.age_limit),
                room: PortArray::from_fn(|_| egress_cells),
                open: PortBits::first(ports),
                held: PortBits::EMPTY,
                has_rounds: true,
            },
            filter,
            serena: (matcher == Matcher::Hybrid).then(|| Box::new(Serena::new(ports))),
            matchers: vec![RoundRobin::new(discipline, config.iterations); stages].into(),
            pipeline: vec![Booking::default(); stages].into(),
            due: 0,
        }
    }

    /// Has this new arbiter carry on where `old`, which may have had fewer ports, left off.
    ///
    /// # Panics
    /// Unless `old` is [idle](Self::is_idle).
    pub fn take_over<const OLD: usize>(&mut self, old: &Arbiter<OLD>) {
        assert!(old.is_idle(), "its booked trains would be lost");
        for output in PortBits::<OLD>::ALL & PortBits::<WORDS>::ALL.resized() {
            let Allocation { room, open, slot_cells, .. } = &mut self.allocation;
            room[output] = old.allocation.room[output];
            if room[output] < *slot_cells {
                open.remove(output);
                self.allocation.demand.begin_rounds(output);
            }
        }
        old.allocation.demand.notices().for_each(|notice| self.handle(notice));
    }

    /// Plain iSLIP or DRRM whose inputs can be held. It has no rounds, which would make an output
    /// wait for an input that is held.
    pub(crate) fn for_links(config: ArbiterConfig) -> Self {
        let mut arbiter = Self::new(ArbiterConfig {
            matcher: Matcher::plain(config.matcher.discipline()),
            ..config
        });
        arbiter.allocation.has_rounds = false;
        arbiter
    }

    /// These inputs, and no others, get no grant for now.
    #[inline]
    pub(crate) fn hold(&mut self, inputs: PortBits<WORDS>) {
        self.allocation.held = inputs;
    }

    /// Counts cells that have arrived at an input.
    #[inline]
    pub fn handle_request(&mut self, request: Request) {
        self.allocation.demand.add(request);
        if let Some(serena) = &mut self.serena {
            serena.note_arrival(request.input, request.output, &self.allocation.demand);
        }
    }

    /// Takes back as much of a request as is not booked yet, and returns that.
    pub(crate) fn withdraw(&mut self, request: Request) -> Cells {
        self.allocation.demand.withdraw(request)
    }

    /// Takes back egress space, which may switch the output on.
    #[inline]
    pub fn handle_freed(&mut self, Freed { output, cells }: Freed) {
        let allocation = &mut self.allocation;
        allocation.room[output] += cells;
        allocation.open.set(output, allocation.room[output] >= allocation.slot_cells);
    }

    /// Gives `inputs` one share of a congested output between them. This allocates.
    pub fn join(&mut self, inputs: PortBits<WORDS>) {
        self.allocation.demand.join(inputs);
    }

    /// Takes any kind of message.
    #[inline]
    pub fn handle(&mut self, notice: Notice) {
        match notice {
            Notice::Request(request) => self.handle_request(request),
            Notice::Freed(freed) => self.handle_freed(freed),
            Notice::Pause(pause) => self.allocation.demand.pause(pause),
        }
    }

    /// Whether slots would grant nothing until another message comes.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.allocation.has_candidates()
            && self.pipeline.iter().all(|booking| booking.loaded.is_empty())
    }

    /// Grants at once what slots would grant to the pairs that compete with nobody, with no matching.
    /// Trains that follow each other are joined. Returns the number of slots that this stands for.
    #[inline]
    pub fn grant_uncontested(&mut self, mut issue: impl FnMut(Grant)) -> u64 {
        let (allocation, mut slots) = (&mut self.allocation, 0);
        if self.pipeline.iter().any(|booking| !booking.loaded.is_empty()) {
            return 0;
        }
        for output in allocation.demand.eligible().outputs & allocation.open {
            let (mut joined, mut trains) = (None::<Grant>, 0);
            while let Some(grant) =
                allocation.sole_input(output).and_then(|input| allocation.take_train(input, output))
            {
                trains += 1;
                match &mut joined {
                    Some(last) if (last.input, last.lane) == (grant.input, grant.lane) => {
                        last.cells += grant.cells
                    }
                    _ => joined.replace(grant).into_iter().for_each(&mut issue),
                }
            }
            joined.into_iter().for_each(&mut issue);
            slots = slots.max(trains);
        }
        slots
    }

    /// Runs one slot. Its grants name no input and no output twice.
    #[inline]
    pub fn run_slot(&mut self, mut issue: impl FnMut(Grant)) {
        let (stages, due) = (self.pipeline.len(), self.due);
        let place = |stage| if due + stage < stages { due + stage } else { due + stage - stages };
        let allocation = &mut self.allocation;

        let youngest = &mut self.pipeline[place(stages - 1)];
        allocation.age.rescue(
            allocation.demand.eligible(),
            allocation.held,
            allocation.open,
            &mut youngest.matching,
        );
        if let Some(serena) = &mut self.serena {
            serena.extend(&allocation.demand, allocation.open, &mut youngest.matching);
        }
        allocation.filter_grants(youngest, self.filter);

        for (stage, matcher) in self.matchers.iter_mut().enumerate() {
            if !allocation.has_candidates() {
                break;
            }
            let booking = &mut self.pipeline[place(stage)];
            let (eligible, matching) = (allocation.demand.eligible(), &mut booking.matching);
            match allocation.demand.longer_than(stage) {
                Some(long) => matcher.extend(
                    &long.intersection(eligible),
                    allocation.held,
                    allocation.open,
                    matching,
                ),
                None => matcher.extend(eligible, allocation.held, allocation.open, matching),
            }
            if self.filter == Filter::Cascade {
                allocation.filter_grants(booking, self.filter);
            }
        }
        if self.filter != Filter::Cascade {
            (0..stages).for_each(|stage| {
                allocation.filter_grants(&mut self.pipeline[place(stage)], self.filter)
            });
        }

        let booking = &mut self.pipeline[due];
        for input in booking.matching.inputs - booking.loaded {
            allocation.load(booking, input);
        }
        for input in std::mem::take(&mut booking.loaded) {
            issue(booking.grants[input]);
        }
        booking.matching.clear();
        booking.filtered = PortBits::EMPTY;
        self.due = place(1);
    }
}

impl<const WORDS: usize> Allocation<WORDS> {
    #[inline]
    fn has_candidates(&self) -> bool {
        let Requests { outputs, by_output, .. } = self.demand.eligible();
        (*outputs & self.open).into_iter().any(|output| !(by_output[output] - self.held).is_empty())
    }

    /// Loads each new edge, and decides what becomes of those that there is no train for.
    #[inline]
    fn filter_grants(&mut self, booking: &mut Booking<WORDS>, filter: Filter) {
        for input in booking.matching.inputs - booking.filtered {
            if !self.load(booking, input) && filter != Filter::Keep {
                booking.matching.remove(input);
            }
        }
        booking.filtered = booking.matching.inputs;
    }

    /// Books a train on an edge, and egress space for it, if there are both.
    #[inline]
    fn load(&mut self, booking: &mut Booking<WORDS>, input: PortId) -> bool {
        let Some(grant) = self.take_train(input, booking.matching.output_of[input]) else {
            return false;
        };
        booking.grants[input] = grant;
        booking.loaded.insert(input);
        true
    }

    /// The one input that asks for `output`, if it asks for nothing else.
    #[inline]
    fn sole_input(&self, output: PortId) -> Option<PortId> {
        let Requests { by_input, by_output, .. } = self.demand.eligible();
        let input = (by_output[output] - self.held).into_iter().next()?;
        (by_output[output].without(input) | by_input[input].without(output))
            .is_empty()
            .then_some(input)
    }

    #[inline]
    fn take_train(&mut self, input: PortId, output: PortId) -> Option<Grant> {
        if !(self.demand.eligible().by_input[input] & self.open).contains(output) {
            return None;
        }
        let (lane, cells) = self.demand.take_train(input, output);
        self.age.note_served(input, output);
        self.room[output] -= cells;
        if self.room[output] < self.slot_cells {
            self.open.remove(output);
            if self.has_rounds {
                self.demand.begin_rounds(output);
            }
        }
        Some(Grant { input, output, lane, cells })
    }
}
