//! Speculative transmission on a crossbar that has no buffer.
//!
//! An ingress adapter speculates just as it does within a host. But here its train needs the
//! input's line, and then a receiver that the matching has left free. If it gets neither, the
//! train becomes an ordinary request, and is sent again from the RDQ when that is granted.

use std::collections::VecDeque;

use control::{Cells, Grant, Lane, PerPort64, PortId, PortSet64, Request, Slots};
use dataplane::crossbar::{Credit, Mode, Train};
use dataplane::transport::{Rdq, Resequencer, Sequence};

use super::Scenario;
use super::switch::{Cell, one_cell};
use crate::sim::delay::Delay;

/// How long a train waits for a slot in which its input has no grant to use.
const LINE_PATIENCE: Slots = Slots(4);

/// A speculative train.
#[derive(Clone, Copy)]
struct Attempt {
    train: Train,
    first: Sequence,
}

impl Attempt {
    fn sequences(self) -> impl Iterator<Item = Sequence> {
        (0..self.train.cells.0 as usize).map(move |cell| self.first.plus(cell))
    }

    fn request(self) -> Request {
        let Train { input, output, cells, .. } = self.train;
        Request { input, output, lane: Lane::Low, cells }
    }
}

struct Pair {
    rdq: Rdq<Cell>,
    resequencer: Resequencer<(Train, Cell)>,
}

struct Pairs {
    ports: usize,
    pairs: Vec<Pair>,
}

impl Pairs {
    fn of(&mut self, input: PortId, output: PortId) -> &mut Pair {
        &mut self.pairs[input.index() * self.ports + output.index()]
    }

    fn rdq(&mut self, train: Train) -> &mut Rdq<Cell> {
        &mut self.of(train.input, train.output).rdq
    }
}

pub struct Speculation {
    pairs: Pairs,
    /// By input, trains that wait for its line, each with its last chance.
    unsent: Vec<VecDeque<(Slots, Attempt)>>,
    /// The inputs that have sent a granted train in this slot.
    busy: PortSet64,
    to_arbiter: Delay<Attempt>,
    /// Whether each was let through.
    verdicts: Delay<(Attempt, bool)>,
    /// By mode.
    flights: [Delay<(Train, Sequence, Cell)>; Mode::ALL.len()],
    receivers: u8,
    /// From this slot on at the crossbar: the inputs in use, and the receivers at each output.
    taken: VecDeque<(PortSet64, PerPort64<u8>)>,
    speculative_lead: usize,
}

impl Speculation {
    /// `credit` is what one VOQ may have speculated.
    pub fn new(scenario: &Scenario, credit: Cells) -> Self {
        let (ports, delays) = (scenario.arbiter.ports, scenario.delays);
        // Granted trains overtake a speculative one only while it waits for the line.
        let window =
            (credit.0 + (LINE_PATIENCE.0 as u32 + 2) * scenario.arbiter.slot_cells.0) as usize;
        let pair = |_| Pair { rdq: Rdq::new(window), resequencer: Resequencer::new(window) };
        Self {
            pairs: Pairs { ports, pairs: (0..ports * ports).map(pair).collect() },
            unsent: vec![VecDeque::new(); ports],
            busy: PortSet64::EMPTY,
            to_arbiter: Delay::new(delays.control_up),
            verdicts: Delay::new(delays.control_down),
            flights: [delays.granted_flight(), delays.speculative_lead() + delays.data_down]
                .map(Delay::new),
            receivers: scenario.receivers,
            taken: vec![Default::default(); delays.granted_lead().0 as usize + 1].into(),
            speculative_lead: delays.speculative_lead().0 as usize,
        }
    }

    /// Takes a train from its ingress adapter.
    pub fn cross(&mut self, now: Slots, train: Train, cells: impl Iterator<Item = Cell>) {
        let first = self.pairs.rdq(train).end();
        for cell in cells {
            let sequence = self.pairs.rdq(train).push(cell);
            if train.mode == Mode::Granted {
                self.send_granted(now, train, sequence);
            }
        }
        if train.mode == Mode::Speculative {
            self.unsent[train.input.index()]
                .push_back((now + LINE_PATIENCE, Attempt { train, first }));
        }
    }

    /// A granted cell always arrives.
    fn send_granted(&mut self, now: Slots, train: Train, sequence: Sequence) {
        let cell = self.pairs.rdq(train).acknowledge(sequence).expect("the RDQ holds it");
        self.flights[Mode::Granted as usize].send(now, (one_cell(train), sequence, cell));
    }

    /// At the arbiter: a grant has been issued.
    pub fn reserve_receiver(&mut self, grant: Grant) {
        let (inputs, receivers) = self.taken.back_mut().expect("it has this slot at least");
        inputs.insert(grant.input);
        receivers[grant.output] += 1;
    }

    /// At the inputs, before this slot's grants: hears what became of earlier trains.
    pub fn collect_verdicts(&mut self, now: Slots) {
        while let Some((attempt, has_crossed)) = self.verdicts.receive(now) {
            let rdq = self.pairs.rdq(attempt.train);
            for sequence in attempt.sequences() {
                if has_crossed { _ = rdq.acknowledge(sequence) } else { rdq.mark_lost(sequence) }
            }
        }
    }

    /// Spends what it can of a grant on refused cells. Their credit is then free again.
    pub fn resend(
        &mut self,
        now: Slots,
        Grant { input, output, cells: most, .. }: Grant,
    ) -> Credit {
        self.busy.insert(input);
        let mut train =
            Train { input, output, lane: Lane::Low, mode: Mode::Granted, cells: Cells::ZERO };
        while train.cells < most
            && let Some(sequence) = self.pairs.rdq(train).take_lost()
        {
            self.send_granted(now, train, sequence);
            train.cells += Cells(1);
        }
        Credit { input, output, cells: train.cells }
    }

    /// At the inputs, after this slot's grants: sends a train on each line that is still free,
    /// and requests those that have waited too long.
    pub fn launch(&mut self, now: Slots, mut request: impl FnMut(Request)) {
        for (input, unsent) in self.unsent.iter_mut().enumerate() {
            if !self.busy.contains(PortId::new(input))
                && let Some((_, attempt)) = unsent.pop_front()
            {
                self.to_arbiter.send(now, attempt);
            }
            while let Some((_, attempt)) = unsent.pop_front_if(|(last, _)| *last <= now) {
                attempt.sequences().for_each(|cell| self.pairs.rdq(attempt.train).mark_lost(cell));
                request(attempt.request());
            }
        }
        self.busy = PortSet64::EMPTY;
    }

    /// At the arbiter, after this slot's matching: lets trains through to the receivers that are
    /// left. `decide` is told of each, and whether it was. The others count as requests.
    pub fn admit(&mut self, now: Slots, mut decide: impl FnMut(Request, bool)) {
        while let Some(attempt @ Attempt { train, .. }) = self.to_arbiter.receive(now) {
            let (inputs, receivers) = &mut self.taken[self.speculative_lead];
            // A train that has had to wait for its command may meet a granted one of its own input.
            let is_admitted =
                receivers[train.output] < self.receivers && !inputs.contains(train.input);
            self.verdicts.send(now, (attempt, is_admitted));
            decide(attempt.request(), is_admitted);
            if !is_admitted {
                continue;
            }
            receivers[train.output] += 1;
            for sequence in attempt.sequences() {
                let cell = *self.pairs.rdq(train).get_mut(sequence).expect("it has had no verdict");
                self.flights[Mode::Speculative as usize]
                    .send(now, (one_cell(train), sequence, cell));
            }
        }
        self.taken.pop_front();
        self.taken.push_back(Default::default());
    }

    /// The train of each cell that reaches its output in this slot.
    pub fn arriving(&self, now: Slots) -> impl Iterator<Item = Train> {
        self.flights.iter().flat_map(move |flight| flight.arriving(now)).map(|(train, ..)| *train)
    }

    /// At the outputs: yields the cells that have arrived, in each pair's order.
    pub fn deliver(&mut self, now: Slots, mut accept: impl FnMut(Train, Cell)) {
        for flight in &mut self.flights {
            while let Some((train, sequence, cell)) = flight.receive(now) {
                let resequencer = &mut self.pairs.of(train.input, train.output).resequencer;
                assert!(resequencer.insert(sequence, (train, cell)).is_ok(), "it is in the window");
                while let Some((train, cell)) = resequencer.pop() {
                    accept(train, cell);
                }
            }
        }
    }
}
