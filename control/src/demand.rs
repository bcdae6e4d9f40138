//! The arbiter's count of each VOQ, and whose turn it is.
//!
//! Round-robin pointers share an output fairly only while it is always on and its inputs have
//! nothing else to do. So each output goes in rounds: an input that has had its train is hidden
//! from the matcher until every other waiting input has had one too.

use crate::matching::Requests;
use crate::{Cells, Lane, PerPort, PortId, PortSet, Request};

/// Trains in a row that a pair's high lane may send while its low lane waits.
const HIGH_LANE_RUN: u8 = 3;

/// The cells of one input and output that are requested and not yet booked.
#[derive(Clone, Copy, Debug, Default)]
struct Pair {
    cells: [Cells; Lane::COUNT],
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

#[derive(Debug, Default)]
pub(crate) struct Demand {
    pairs: Box<PerPort<PerPort<Pair>>>,
    /// For each output, the inputs that have cells for it.
    waiting: PerPort<PortSet>,
    /// For each output, the inputs that have had their turn in this round.
    served: PerPort<PortSet>,
    /// Waiting and not served.
    eligible: Requests,
}

impl Demand {
    #[inline]
    pub fn eligible(&self) -> &Requests {
        &self.eligible
    }

    #[inline]
    pub fn add(&mut self, request: Request) {
        let Request { input, output, lane, cells } = request;
        self.pairs[input][output].cells[lane.index()] += cells;
        self.waiting[output].insert(input);
        if !self.served[output].contains(input) {
            self.eligible.insert(input, output);
        }
    }

    /// Takes the next train of an eligible pair, of `most` cells at most.
    #[inline]
    pub fn take_train(&mut self, input: PortId, output: PortId, most: Cells) -> (Lane, Cells) {
        let pair = &mut self.pairs[input][output];
        let lane = pair.next_lane();
        let cells = pair.cells[lane.index()].min(most);
        pair.cells[lane.index()] -= cells;
        if pair.cells == [Cells::ZERO; Lane::COUNT] {
            self.waiting[output].remove(input);
        }
        self.end_turn(input, output);
        (lane, cells)
    }

    #[inline]
    fn end_turn(&mut self, input: PortId, output: PortId) {
        self.served[output].insert(input);
        self.eligible.remove(input, output);
        if self.eligible.by_output[output].is_empty() {
            self.served[output] = PortSet::EMPTY;
            for input in self.waiting[output] {
                self.eligible.insert(input, output);
            }
        }
    }
}
