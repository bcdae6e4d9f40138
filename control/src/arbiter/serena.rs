//! SERENA: a matching that is remembered from slot to slot, and only ever exchanged for a
//! heavier one.
//!
//! Arrivals show where queues are growing, so they propose the next matching. Laid over the last
//! one it gives disjoint cycles of alternating edges, and in each cycle the heavier half stays.

use super::demand::Demand;
use crate::{Matching, PortArray, PortBits, PortId};

#[derive(Debug)]
pub(crate) struct Serena<const WORDS: usize> {
    ports: PortBits<WORDS>,
    /// Each input's output. It is a permutation.
    kept: PortArray<PortId, WORDS>,
    /// The inputs that have had an arrival since the last slot, and the longest VOQ that had one.
    arrived: PortBits<WORDS>,
    arrival: PortArray<PortId, WORDS>,
    /// Where the pairing of ports without an arrival starts, so that it differs each slot.
    pointer: PortId,
}

impl<const WORDS: usize> Serena<WORDS> {
    pub fn new(ports: usize) -> Self {
        Self {
            ports: PortBits::first(ports),
            kept: PortArray::from_fn(|input| input),
            arrived: PortBits::EMPTY,
            arrival: PortArray::default(),
            pointer: PortId::default(),
        }
    }

    #[inline]
    pub fn note_arrival(&mut self, input: PortId, output: PortId, demand: &Demand<WORDS>) {
        let is_heaviest = !self.arrived.contains(input)
            || demand.waiting(input, output) >= demand.waiting(input, self.arrival[input]);
        if is_heaviest {
            self.arrived.insert(input);
            self.arrival[input] = output;
        }
    }

    /// Adds the kept edges that have cells, between free ports and to `open` outputs only.
    #[inline]
    pub fn extend(
        &mut self,
        demand: &Demand<WORDS>,
        open: PortBits<WORDS>,
        matching: &mut Matching<WORDS>,
    ) {
        let proposed = self.propose(demand);
        self.merge(&proposed, demand);
        let free = open - matching.outputs;
        // In two steps, because a branch on each edge would be a guess.
        let mut usable = demand.eligible().inputs - matching.inputs;
        for input in usable {
            usable
                .set(input, (demand.eligible().by_input[input] & free).contains(self.kept[input]));
        }
        usable.into_iter().for_each(|input| matching.insert(input, self.kept[input]));
    }

    /// A permutation, as each output's input: the longest VOQ with an arrival for it, or else one
    /// of the inputs left over.
    #[inline]
    fn propose(&mut self, demand: &Demand<WORDS>) -> PortArray<PortId, WORDS> {
        let mut input_of = PortArray::default();
        let mut heaviest = PortArray::<u32, WORDS>::default();
        let mut taken = PortBits::EMPTY;
        for input in std::mem::take(&mut self.arrived) {
            let output = self.arrival[input];
            let weight = demand.waiting(input, output).0;
            let is_heavier = weight >= heaviest[output];
            input_of[output] = std::hint::select_unpredictable(is_heavier, input, input_of[output]);
            heaviest[output] = heaviest[output].max(weight);
            taken.insert(output);
        }
        let matched: PortBits<WORDS> = taken.into_iter().map(|output| input_of[output]).collect();
        self.pointer = self.ports.next_from(self.pointer.successor()).unwrap_or_default();
        for (output, input) in
            (self.ports - taken).into_iter().zip((self.ports - matched).starting_at(self.pointer))
        {
            input_of[output] = input;
        }
        input_of
    }

    #[inline]
    fn merge(&mut self, proposed_input: &PortArray<PortId, WORDS>, demand: &Demand<WORDS>) {
        let weight = |input, output| i64::from(demand.waiting(input, output).0);
        let mut proposed_output = PortArray::<_, WORDS>::default();
        let mut unvisited = self.ports;
        while let Some(mut input) = unvisited.into_iter().next() {
            let (before, mut gain) = (unvisited, 0);
            while unvisited.contains(input) {
                unvisited.remove(input);
                let output = self.kept[input];
                let rival = proposed_input[output];
                proposed_output[rival] = output;
                gain += weight(rival, output) - weight(input, output);
                input = rival;
            }
            if gain > 0 {
                for input in before - unvisited {
                    self.kept[input] = proposed_output[input];
                }
            }
        }
    }
}
