//! iSLIP and DRRM, which are one algorithm seen from its two sides.
//!
//! In each iteration every free port on one side proposes to the next candidate from its
//! pointer, and every port on the other side chooses the next proposer from its own. Pointers
//! move only for matches of the first iteration, which is what spreads them apart under load.

use crate::{Matching, PortArray, PortBits, PortId, Requests};

/// Which side proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// Outputs grant, then inputs accept.
    Islip,
    /// Inputs request one output each, then outputs grant.
    Drrm,
}

/// The ports that come before a pointer's own. In this form a choice takes no shift or rotation.
#[derive(Clone, Copy, Debug, Default)]
struct Pointer<const WORDS: usize>(PortBits<WORDS>);

impl<const WORDS: usize> Pointer<WORDS> {
    #[inline]
    fn after(port: PortId) -> Self {
        Self(PortBits::first(port.index() + 1))
    }

    /// The first of `among`, going round the circle.
    #[inline]
    fn choose(self, among: PortBits<WORDS>) -> Option<PortId> {
        if (among - self.0).is_empty() { among } else { among - self.0 }.into_iter().next()
    }
}

/// A matcher with a round-robin pointer at every port.
#[derive(Clone, Debug)]
pub struct RoundRobin<const WORDS: usize = 1> {
    discipline: Discipline,
    iterations: usize,
    proposer_pointers: PortArray<Pointer<WORDS>, WORDS>,
    chooser_pointers: PortArray<Pointer<WORDS>, WORDS>,
    /// Scratch space, empty between iterations.
    proposals: PortArray<PortBits<WORDS>, WORDS>,
}

impl<const WORDS: usize> RoundRobin<WORDS> {
    /// One that runs `iterations` in each call of [`extend`](Self::extend).
    pub fn new(discipline: Discipline, iterations: usize) -> Self {
        Self {
            discipline,
            iterations,
            proposer_pointers: PortArray::default(),
            chooser_pointers: PortArray::default(),
            proposals: PortArray::default(),
        }
    }

    /// Adds requested edges between ports that `matching` leaves free, from inputs that are not
    /// `held` and to `open` outputs only.
    #[inline]
    pub fn extend(
        &mut self,
        requests: &Requests<WORDS>,
        held: PortBits<WORDS>,
        open: PortBits<WORDS>,
        matching: &mut Matching<WORDS>,
    ) {
        let inputs = requests.inputs - held - matching.inputs;
        let outputs = (requests.outputs & open) - matching.outputs;
        let output_of = &mut matching.output_of;
        let (won_inputs, won_outputs) = match self.discipline {
            Discipline::Islip => {
                let note = |output, input| output_of[input] = output;
                let (outputs, inputs) = self.pair(&requests.by_output, outputs, inputs, note);
                (inputs, outputs)
            }
            Discipline::Drrm => self.pair(&requests.by_input, inputs, outputs, |input, output| {
                output_of[input] = output
            }),
        };
        matching.inputs = matching.inputs | won_inputs;
        matching.outputs = matching.outputs | won_outputs;
    }

    /// Returns those of each side that it has matched.
    #[inline]
    fn pair(
        &mut self,
        candidates: &PortArray<PortBits<WORDS>, WORDS>,
        mut proposers: PortBits<WORDS>,
        choosers: PortBits<WORDS>,
        mut matched: impl FnMut(PortId, PortId),
    ) -> (PortBits<WORDS>, PortBits<WORDS>) {
        let (mut chosen, mut free) = (PortBits::EMPTY, choosers);
        for iteration in 0..self.iterations {
            if proposers.is_empty() || free.is_empty() {
                break;
            }
            let mut courted = PortBits::EMPTY;
            for proposer in proposers {
                match self.proposer_pointers[proposer].choose(candidates[proposer] & free) {
                    None => proposers.remove(proposer),
                    Some(chooser) => {
                        self.proposals[chooser].insert(proposer);
                        courted.insert(chooser);
                    }
                }
            }
            for chooser in courted {
                let proposals = std::mem::take(&mut self.proposals[chooser]);
                let proposer =
                    self.chooser_pointers[chooser].choose(proposals).expect("it was courted");
                if iteration == 0 {
                    self.proposer_pointers[proposer] = Pointer::after(chooser);
                    self.chooser_pointers[chooser] = Pointer::after(proposer);
                }
                chosen.insert(proposer);
                matched(proposer, chooser);
            }
            (proposers, free) = (proposers - chosen, free - courted);
        }
        (chosen, choosers - free)
    }
}
