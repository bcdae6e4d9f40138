//! The arbiter's count of each VOQ, and whose turn it is.
//!
//! Round-robin pointers share an output fairly only while it is always on. So one that has run out
//! of room goes in rounds until nothing waits for it: an input that has had its train is hidden
//! from the matcher until every other waiting input has had one too. Other outputs do not, since
//! hiding requests makes matchings smaller.
//!
//! A port with several receive queues has an input for each. They take turns at one place in a round.

use crate::{Cells, Lane, Notice, Pause, PortArray, PortBits, PortId, Request, Requests};

/// Trains in a row that a pair's high lane may send while its low lane waits.
const HIGH_LANE_RUN: u8 = 3;

/// The cells of one input and output that are requested and not yet booked.
#[derive(Clone, Copy, Debug, Default)]
struct Pair {
    cells: [Cells; Lane::COUNT],
    /// Those of a lane that is paused. They are not in `cells`.
    shelved: Cells,
    high_run: u8,
}

impl Pair {
    #[inline]
    fn next_lane(&mut self) -> Lane {
        let [low, high] = self.cells.map(|cells| cells > Cells::ZERO);
        if high && !(low && self.high_run == HIGH_LANE_RUN) {
            self.high_run += u8::from(low);
            Lane::High
        } else {
            self.high_run = 0;
            Lane::Low
        }
    }
}

#[derive(Debug)]
pub(crate) struct Demand<const WORDS: usize> {
    /// By input and output.
    pairs: Box<[PortArray<Pair, WORDS>]>,
    slot_cells: Cells,
    /// The outputs that go in rounds.
    congested: PortBits<WORDS>,
    /// For each output, the inputs that have cells for it.
    waiting: PortArray<PortBits<WORDS>, WORDS>,
    /// For each output, the inputs that have had their turn in this round.
    served: PortArray<PortBits<WORDS>, WORDS>,
    /// Sets of inputs that are one port, and for each output those that have had the port's turn.
    siblings: Vec<PortBits<WORDS>>,
    rested: PortArray<PortBits<WORDS>, WORDS>,
    paused: PortArray<Option<Lane>, WORDS>,
    /// Waiting and not served.
    eligible: Requests<WORDS>,
    /// Entry `k` has the pairs with more than `k` trains.
    lengths: Box<[Requests<WORDS>]>,
}

impl<const WORDS: usize> Demand<WORDS> {
    /// [`longer_than`](Self::longer_than) will answer for counts below `lengths`.
    pub fn new(slot_cells: Cells, lengths: usize) -> Self {
        Self {
            pairs: vec![PortArray::default(); PortBits::<WORDS>::ALL.len()].into(),
            slot_cells,
            congested: PortBits::EMPTY,
            waiting: PortArray::default(),
            served: PortArray::default(),
            siblings: Vec::new(),
            rested: PortArray::default(),
            paused: PortArray::default(),
            eligible: Requests::default(),
            lengths: vec![Requests::default(); lengths].into(),
        }
    }

    #[inline]
    pub fn eligible(&self) -> &Requests<WORDS> {
        &self.eligible
    }

    #[inline]
    pub fn longer_than(&self, trains: usize) -> Option<&Requests<WORDS>> {
        self.lengths.get(trains)
    }

    #[inline]
    pub fn waiting(&self, input: PortId, output: PortId) -> Cells {
        let [low, high] = self.pairs[input.index()][output].cells;
        low + high
    }

    #[inline]
    pub fn add(&mut self, request: Request) {
        let Request { input, output, lane, cells } = request;
        if self.paused[output] == Some(lane) {
            return self.pairs[input.index()][output].shelved += cells;
        }
        self.pairs[input.index()][output].cells[lane.index()] += cells;
        self.waiting[output].insert(input);
        if !self.served[output].contains(input) {
            self.eligible.insert(input, output);
        }
        self.note_length(input, output);
    }

    /// Takes the next train of an eligible pair.
    #[inline]
    pub fn take_train(&mut self, input: PortId, output: PortId) -> (Lane, Cells) {
        let pair = &mut self.pairs[input.index()][output];
        let lane = pair.next_lane();
        let cells = pair.cells[lane.index()].min(self.slot_cells);
        pair.cells[lane.index()] -= cells;
        let has_more = pair.cells != [Cells::ZERO; Lane::COUNT];
        self.waiting[output].set(input, has_more);
        if self.congested.contains(output) {
            self.end_turn(input, output);
        } else {
            self.eligible.set(input, output, has_more);
        }
        self.note_length(input, output);
        (lane, cells)
    }

    pub fn withdraw(&mut self, Request { input, output, lane, cells }: Request) -> Cells {
        let queued = &mut self.pairs[input.index()][output].cells[lane.index()];
        let cells = cells.min(*queued);
        *queued -= cells;
        if cells > Cells::ZERO && self.waiting(input, output) == Cells::ZERO {
            self.waiting[output].remove(input);
            self.eligible.set(input, output, false);
            self.end_spent_round(output);
        }
        self.note_length(input, output);
        cells
    }

    /// The messages that would bring a new arbiter to the same counts.
    pub fn notices(&self) -> impl Iterator<Item = Notice> {
        PortBits::<WORDS>::ALL.into_iter().flat_map(move |output| {
            let paused = self.paused[output];
            let requests = PortBits::<WORDS>::ALL.into_iter().flat_map(move |input| {
                let Pair { cells, shelved, .. } = self.pairs[input.index()][output];
                let cells = move |lane: Lane| {
                    if paused == Some(lane) { shelved } else { cells[lane.index()] }
                };
                Lane::ALL.map(|lane| Request { input, output, lane, cells: cells(lane) })
            });
            let requests =
                requests.filter(|request| request.cells > Cells::ZERO).map(Notice::Request);
            paused
                .map(|_| Notice::Pause(Pause { output, lane: paused }))
                .into_iter()
                .chain(requests)
        })
    }

    pub fn join(&mut self, inputs: PortBits<WORDS>) {
        self.siblings.push(inputs);
    }

    #[cold]
    pub fn pause(&mut self, Pause { output, lane }: Pause) {
        let resumed = std::mem::replace(&mut self.paused[output], lane);
        for input in PortBits::<WORDS>::ALL {
            let cells = std::mem::take(&mut self.pairs[input.index()][output].shelved);
            if let Some(lane) = resumed.filter(|_| cells > Cells::ZERO) {
                self.add(Request { input, output, lane, cells });
            }
            if let Some(lane) = lane {
                let cells = self.withdraw(Request { input, output, lane, cells: Cells(u32::MAX) });
                self.pairs[input.index()][output].shelved += cells;
            }
        }
    }

    /// Notes that `output` has run out of room.
    #[inline]
    pub fn begin_rounds(&mut self, output: PortId) {
        self.congested.insert(output);
    }

    #[inline]
    fn end_turn(&mut self, input: PortId, output: PortId) {
        self.served[output].insert(input);
        self.eligible.set(input, output, false);
        self.end_spent_round(output);
    }

    #[inline]
    fn end_spent_round(&mut self, output: PortId) {
        if self.eligible.by_output[output].is_empty() {
            self.served[output] = self.sitting_out(output);
            self.congested.set(output, !self.waiting[output].is_empty());
            for input in self.waiting[output] - self.served[output] {
                self.eligible.insert(input, output);
            }
        }
    }

    /// The inputs that leave the coming round to a sibling.
    #[inline]
    fn sitting_out(&mut self, output: PortId) -> PortBits<WORDS> {
        let (rested, mut out) = (&mut self.rested[output], PortBits::EMPTY);
        for &siblings in &self.siblings {
            let waiting = self.waiting[output] & siblings;
            if (waiting - *rested).is_empty() {
                *rested = *rested - siblings;
            }
            if let Some(chosen) = (waiting - *rested).into_iter().next() {
                rested.insert(chosen);
                out = out | siblings.without(chosen);
            }
        }
        out
    }

    #[inline]
    fn note_length(&mut self, input: PortId, output: PortId) {
        for trains in 0..self.lengths.len() {
            let is_longer = self.waiting(input, output).0 > trains as u32 * self.slot_cells.0;
            self.lengths[trains].set(input, output, is_longer);
        }
    }
}
