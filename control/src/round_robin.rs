//! iSLIP and DRRM, which are one algorithm seen from its two sides.
//!
//! In each iteration every free port on one side proposes to the next candidate from its
//! pointer, and every port on the other side chooses the next proposer from its own. Pointers
//! move only for matches of the first iteration, which is what spreads them apart under load.

use crate::{Matching, PerPort, PortId, PortSet, Requests};

/// Which side proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// Outputs grant, then inputs accept.
    Islip,
    /// Inputs request one output each, then outputs grant.
    Drrm,
}

/// A matcher with a round-robin pointer at every port.
#[derive(Clone, Debug)]
pub struct RoundRobin {
    discipline: Discipline,
    iterations: usize,
    proposer_pointers: PerPort<PortId>,
    chooser_pointers: PerPort<PortId>,
    /// Scratch space, empty between iterations.
    proposals: PerPort<PortSet>,
}

impl RoundRobin {
    /// One that runs `iterations` in each call of [`extend`](Self::extend).
    pub fn new(discipline: Discipline, iterations: usize) -> Self {
        Self {
            discipline,
            iterations,
            proposer_pointers: PerPort::default(),
            chooser_pointers: PerPort::default(),
            proposals: PerPort::default(),
        }
    }

    /// Adds requested edges between ports that `matching` leaves free, from inputs that are not
    /// `held` and to `open` outputs only.
    #[inline]
    pub fn extend(
        &mut self,
        requests: &Requests,
        held: PortSet,
        open: PortSet,
        matching: &mut Matching,
    ) {
        let inputs = requests.inputs - held - matching.inputs;
        let outputs = (requests.outputs & open) - matching.outputs;
        match self.discipline {
            Discipline::Islip => {
                self.pair(&requests.by_output, outputs, inputs, |output, input| {
                    matching.insert(input, output);
                })
            }
            Discipline::Drrm => self.pair(&requests.by_input, inputs, outputs, |input, output| {
                matching.insert(input, output);
            }),
        }
    }

    #[inline]
    fn pair(
        &mut self,
        candidates: &PerPort<PortSet>,
        mut proposers: PortSet,
        mut choosers: PortSet,
        mut matched: impl FnMut(PortId, PortId),
    ) {
        for iteration in 0..self.iterations {
            if proposers.is_empty() || choosers.is_empty() {
                return;
            }
            let mut courted = PortSet::EMPTY;
            for proposer in proposers {
                let pointer = self.proposer_pointers[proposer];
                match (candidates[proposer] & choosers).next_from(pointer) {
                    Some(chooser) => {
                        self.proposals[chooser].insert(proposer);
                        courted.insert(chooser);
                    }
                    None => proposers.remove(proposer),
                }
            }
            for chooser in courted {
                let proposer = std::mem::take(&mut self.proposals[chooser])
                    .next_from(self.chooser_pointers[chooser])
                    .expect("a courted port has a proposal");
                if iteration == 0 {
                    self.proposer_pointers[proposer] = chooser.successor();
                    self.chooser_pointers[chooser] = proposer.successor();
                }
                proposers.remove(proposer);
                matched(proposer, chooser);
            }
            choosers = choosers - courted;
        }
    }
}
