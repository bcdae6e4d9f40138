//! iSLIP and DRRM, which are one algorithm seen from its two sides.
//!
//! In each iteration every free port on one side proposes to the next candidate from its
//! pointer, and every port on the other side chooses the next proposer from its own. Pointers
//! move only for matches of the first iteration, which is what spreads them apart under load.

use crate::{MAX_PORTS, Matching, PerPort, PortId, PortSet, Requests};

/// Which side proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// Outputs grant, then inputs accept.
    Islip,
    /// Inputs request one output each, then outputs grant.
    Drrm,
}

/// The ports from a pointer's own to the last. In this form a choice takes no shift or rotation.
#[derive(Clone, Copy, Debug, Default)]
struct Pointer(PortSet);

impl Pointer {
    /// The first of `among`, which is not empty, going round the circle.
    #[inline]
    fn choose(self, among: PortSet) -> Choice {
        Choice(if (among & self.0).is_empty() { among } else { among & self.0 }.bits())
    }
}

/// A port, as the lowest bit that is set.
#[derive(Clone, Copy)]
struct Choice(u64);

impl Choice {
    #[inline]
    fn each(ports: PortSet) -> impl Iterator<Item = Self> {
        let mut rest = ports.bits();
        std::iter::from_fn(move || {
            let choice = (rest != 0).then_some(Self(rest))?;
            rest &= rest - 1;
            Some(choice)
        })
    }

    #[inline]
    fn port(self) -> PortId {
        PortId::new(self.0.trailing_zeros() as usize % MAX_PORTS)
    }

    #[inline]
    fn alone(self) -> PortSet {
        PortSet::from_bits(self.0 & self.0.wrapping_neg())
    }

    #[inline]
    fn successor(self) -> Pointer {
        Pointer(PortSet::from_bits(self.0 ^ self.0.wrapping_neg()))
    }
}

/// A matcher with a round-robin pointer at every port.
#[derive(Clone, Debug)]
pub struct RoundRobin {
    discipline: Discipline,
    iterations: usize,
    proposer_pointers: PerPort<Pointer>,
    chooser_pointers: PerPort<Pointer>,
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
        candidates: &PerPort<PortSet>,
        mut proposers: PortSet,
        choosers: PortSet,
        mut matched: impl FnMut(PortId, PortId),
    ) -> (PortSet, PortSet) {
        let (mut chosen, mut free) = (PortSet::EMPTY, choosers);
        for iteration in 0..self.iterations {
            if proposers.is_empty() || free.is_empty() {
                break;
            }
            let mut courted = PortSet::EMPTY;
            for proposer in Choice::each(proposers) {
                let among = candidates[proposer.port()] & free;
                if among.is_empty() {
                    proposers = proposers - proposer.alone();
                    continue;
                }
                let chooser = self.proposer_pointers[proposer.port()].choose(among);
                let proposals = &mut self.proposals[chooser.port()];
                (*proposals, courted) = (*proposals | proposer.alone(), courted | chooser.alone());
            }
            for chooser in Choice::each(courted) {
                let proposals = std::mem::take(&mut self.proposals[chooser.port()]);
                let proposer = self.chooser_pointers[chooser.port()].choose(proposals);
                if iteration == 0 {
                    self.proposer_pointers[proposer.port()] = chooser.successor();
                    self.chooser_pointers[chooser.port()] = proposer.successor();
                }
                chosen = chosen | proposer.alone();
                matched(proposer.port(), chooser.port());
            }
            (proposers, free) = (proposers - chosen, free - courted);
        }
        (chosen, choosers - free)
    }
}
