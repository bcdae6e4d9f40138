//! Schedulers from the literature, to measure ours against. Each grants one cell at a time.

use std::collections::VecDeque;

use control::{
    Cells, Grant, Lane, Matching, PerPort64, PortId, PortSet64, Request, Requests, RoundRobin,
    Slots,
};
use fastrand::Rng;

use super::scheduler::Scheduler;
use crate::sim::delay::Delay;

fn one_cell(input: PortId, output: PortId) -> Grant {
    Grant { input, output, lane: Lane::Low, cells: Cells(1) }
}

fn any_of(ports: PortSet64, rng: &mut Rng) -> Option<PortId> {
    ports.into_iter().nth(rng.usize(..ports.len().max(1)))
}

/// The cells in each VOQ.
#[derive(Default)]
struct Counters {
    cells: Box<PerPort64<PerPort64<Cells>>>,
    waiting: Requests,
}

impl Counters {
    fn add(&mut self, Request { input, output, cells, .. }: Request) {
        self.cells[input][output] += cells;
        self.waiting.insert(input, output);
    }

    fn take_one(&mut self, input: PortId, output: PortId) {
        self.cells[input][output] -= Cells(1);
        self.waiting.set(input, output, self.cells[input][output] > Cells::ZERO);
    }
}

/// Parallel iterative matching: iSLIP with random choices in place of pointers.
pub struct Pim {
    counters: Counters,
    iterations: usize,
    rng: Rng,
}

impl Pim {
    pub fn new(iterations: usize, rng: Rng) -> Self {
        Self { counters: Counters::default(), iterations, rng }
    }
}

impl Scheduler for Pim {
    fn handle_request(&mut self, _: Slots, request: Request) {
        self.counters.add(request);
    }

    fn run_slot(&mut self, _: Slots, mut issue: impl FnMut(Grant)) {
        let (waiting, mut matching) = (&self.counters.waiting, Matching::default());
        for _ in 0..self.iterations {
            let mut offers = Requests::default();
            for output in waiting.outputs - matching.outputs {
                if let Some(input) =
                    any_of(waiting.by_output[output] - matching.inputs, &mut self.rng)
                {
                    offers.insert(input, output);
                }
            }
            for input in offers.inputs {
                matching.insert(
                    input,
                    any_of(offers.by_input[input], &mut self.rng).expect("it has an offer"),
                );
            }
        }
        for (input, output) in matching.edges() {
            self.counters.take_one(input, output);
            issue(one_cell(input, output));
        }
    }
}

/// One queue at each input: only its oldest cell may go, and blocks the rest.
pub struct Fifo {
    queues: PerPort64<VecDeque<PortId>>,
    rng: Rng,
}

impl Fifo {
    pub fn new(rng: Rng) -> Self {
        Self { queues: PerPort64::default(), rng }
    }
}

impl Scheduler for Fifo {
    fn handle_request(&mut self, _: Slots, request: Request) {
        self.queues[request.input].extend((0..request.cells.0).map(|_| request.output));
    }

    fn run_slot(&mut self, _: Slots, mut issue: impl FnMut(Grant)) {
        let mut heads = Requests::default();
        for input in PortSet64::first(control::MAX_RADIX) {
            self.queues[input].front().inspect(|&&output| heads.insert(input, output));
        }
        for output in heads.outputs {
            let input = any_of(heads.by_output[output], &mut self.rng).expect("it has a request");
            self.queues[input].pop_front();
            issue(one_cell(input, output));
        }
    }
}

/// Pipelined maximal matching (Oki, Rojas-Cessa and Chao). Its stages take turns to start a
/// matching and spend a slot per stage on it. Only the one that is starting takes new requests,
/// one from each VOQ, and it keeps those that lose.
pub struct Pmm {
    counters: Counters,
    stages: Vec<(Requests, RoundRobin)>,
    finishing: Delay<Grant>,
}

impl Pmm {
    /// `matcher` has the iterations of a whole matching.
    pub fn new(stages: usize, matcher: RoundRobin) -> Self {
        Self {
            counters: Counters::default(),
            stages: vec![(Requests::default(), matcher); stages],
            finishing: Delay::new(Slots(stages as u64 - 1)),
        }
    }
}

impl Scheduler for Pmm {
    fn handle_request(&mut self, _: Slots, request: Request) {
        self.counters.add(request);
    }

    fn run_slot(&mut self, now: Slots, issue: impl FnMut(Grant)) {
        let starting = now.0 as usize % self.stages.len();
        let (requests, matcher) = &mut self.stages[starting];
        for input in self.counters.waiting.inputs {
            for output in self.counters.waiting.by_input[input] - requests.by_input[input] {
                self.counters.take_one(input, output);
                requests.insert(input, output);
            }
        }
        let mut matching = Matching::default();
        matcher.extend(requests, PortSet64::EMPTY, requests.outputs, &mut matching);
        for (input, output) in matching.edges() {
            requests.set(input, output, false);
            self.finishing.send(now, one_cell(input, output));
        }
        std::iter::from_fn(|| self.finishing.receive(now)).for_each(issue);
    }
}

/// The ideal: every cell crosses at once, and waits only for its output's line.
#[derive(Default)]
pub struct OutputQueued(Vec<Request>);

impl Scheduler for OutputQueued {
    fn handle_request(&mut self, _: Slots, request: Request) {
        self.0.push(request);
    }

    fn run_slot(&mut self, _: Slots, mut issue: impl FnMut(Grant)) {
        for Request { input, output, lane, cells } in self.0.drain(..) {
            issue(Grant { input, output, lane, cells });
        }
    }
}

/// Adapters say which VOQs hold a cell, and the arbiter counts nothing. For a round trip after a
/// VOQ's last cell is granted, it is granted again in vain.
pub struct AbsoluteRequests {
    at_adapters: Counters,
    /// Changes to the request vectors, which stand for sending them whole in every slot.
    path: Delay<(PortId, PortId, bool)>,
    at_arbiter: Requests,
    matcher: RoundRobin,
}

impl AbsoluteRequests {
    pub fn new(control_up: Slots, matcher: RoundRobin) -> Self {
        let (at_adapters, at_arbiter) = Default::default();
        Self { at_adapters, path: Delay::new(control_up), at_arbiter, matcher }
    }
}

impl Scheduler for AbsoluteRequests {
    const HAS_OWN_PATH: bool = true;

    fn handle_request(&mut self, now: Slots, request: Request) {
        self.at_adapters.add(request);
        self.path.send(now, (request.input, request.output, true));
    }

    fn run_slot(&mut self, now: Slots, issue: impl FnMut(Grant)) {
        while let Some((input, output, holds_cell)) = self.path.receive(now) {
            self.at_arbiter.set(input, output, holds_cell);
        }
        let mut matching = Matching::default();
        self.matcher.extend(
            &self.at_arbiter,
            PortSet64::EMPTY,
            self.at_arbiter.outputs,
            &mut matching,
        );
        matching.edges().map(|(input, output)| one_cell(input, output)).for_each(issue);
    }

    fn redeem(&mut self, now: Slots, Grant { input, output, .. }: Grant) -> bool {
        let finds_cell = self.at_adapters.waiting.contains(input, output);
        if finds_cell {
            self.at_adapters.take_one(input, output);
            if !self.at_adapters.waiting.contains(input, output) {
                // This slot's vector has left already.
                self.path.send(now + Slots(1), (input, output, false));
            }
        }
        finds_cell
    }
}

#[cfg(test)]
mod tests {
    use control::Discipline;

    use super::*;

    /// Gives it every request matrix of four ports in turn, and has it grant each cell once.
    fn assert_valid_matchings(mut scheduler: impl Scheduler) {
        let mut slots = (0..).map(Slots).peekable();
        for matrix in 0..=u16::MAX {
            for pair in (0..16).filter(|pair| matrix >> pair & 1 == 1) {
                let Grant { input, output, lane, cells } =
                    one_cell(PortId::new(pair / 4), PortId::new(pair % 4));
                scheduler
                    .handle_request(*slots.peek().unwrap(), Request { input, output, lane, cells });
            }
            let mut left = matrix;
            for now in slots.by_ref().take(64) {
                let mut grants = Vec::new();
                scheduler.run_slot(now, |grant| grants.push(grant));
                let inputs: PortSet64 = grants.iter().map(|grant| grant.input).collect();
                let outputs: PortSet64 = grants.iter().map(|grant| grant.output).collect();
                assert_eq!((inputs.len(), outputs.len()), (grants.len(), grants.len()));
                for grant in grants {
                    let pair = 1 << (4 * grant.input.index() + grant.output.index());
                    assert!(left & pair != 0 && scheduler.redeem(now, grant), "{matrix:#06x}");
                    left ^= pair;
                }
                if left == 0 {
                    break;
                }
            }
            assert_eq!(left, 0, "{matrix:#06x}");
        }
    }

    #[test]
    fn every_request_matrix_of_four_ports_gets_valid_matchings() {
        let matcher = RoundRobin::new(Discipline::Drrm, 2);
        assert_valid_matchings(Pim::new(2, Rng::with_seed(1)));
        assert_valid_matchings(Fifo::new(Rng::with_seed(1)));
        assert_valid_matchings(Pmm::new(3, matcher.clone()));
        assert_valid_matchings(AbsoluteRequests::new(Slots(0), matcher));
    }
}
