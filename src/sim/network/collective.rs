//! Collectives on a simulated network. Every host is the product's own endpoint and adapter, and takes no
//! time. The adapter is in the switch, and the host is one link from it. Recursive doubling sends its
//! messages through the same endpoints, for comparison.

use std::collections::{HashMap, VecDeque};

use control::Lane;
use control::topology::{Endpoint, Shape};
use dataplane::carrier::routed::Router;
use messages::{
    Adapter, Address, Arithmetic, Confirmation, Datatype, Event, GroupId, Identity, JobId, MAX_MTU,
    Name, Operator, Receive, Reduction, Request, Selector, Shared, Terms, Verdict,
};
use slab::Slab;

use super::wire::{Allowance, Plug, Wires};
use super::{Cabling, LONGEST_LULL, Payload, SLOT, start_of};

/// No frame on an Ethernet is shorter.
const LEAST_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Operation {
    Barrier,
    /// The sum of one 8-byte integer from each
    Allreduce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Method {
    /// Combined in the switches
    Tree,
    /// Each exchanges its sum with one other in each round
    Doubling,
}

/// One direction of the link between a host and its switch.
#[derive(Default)]
struct Line {
    allowance: Allowance,
    waiting: VecDeque<Vec<u8>>,
    /// Each with the slot in which it arrives.
    crossing: VecDeque<(u32, Vec<u8>)>,
}

impl Line {
    /// Runs one slot, and returns the frames that arrive in it.
    fn turn(&mut self, slot: u32, delay: u32) -> impl Iterator<Item = Vec<u8>> {
        self.allowance.spend(|| {
            let frame = self.waiting.pop_front()?;
            Some(self.crossing.push_back_mut((slot + delay, frame)).1.len().max(LEAST_BYTES))
        });
        std::iter::from_fn(move || {
            Some(self.crossing.pop_front_if(|(arrival, _)| *arrival <= slot)?.1)
        })
    }
}

/// Has `frames` take every frame that it is offered.
fn keep(frames: &mut VecDeque<Vec<u8>>) -> impl FnMut([&[u8]; 2]) -> bool {
    |parts| {
        frames.push_back(parts.concat());
        true
    }
}

/// What a host waits for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Nothing,
    Result,
    /// The message of this round of recursive doubling.
    Round(u32),
}

struct Host {
    rank: usize,
    endpoint: messages::Endpoint<Shared, Wait>,
    adapter: Adapter,
    group: GroupId,
    /// To its switch, and from it.
    lines: [Line; 2],
    /// Its sum so far, and what it is receiving. A barrier's are empty.
    sum: Shared,
    term: Shared,
    is_done: bool,
}

fn number(buffer: &Shared) -> u64 {
    buffer.borrow().first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes))
}

impl Host {
    /// Starts a round of recursive doubling, unless that was the last.
    fn exchange(&mut self, round: u32, names: &[Name]) {
        self.is_done = 1 << round == names.len();
        if !self.is_done {
            let (partner, tag) = (names[self.rank ^ 1 << round].address, Some(round.into()));
            let (selector, buffer) = (
                Selector { from: Some(partner), tag, ignore: 0 },
                Shared::new(self.sum.borrow().clone().into()),
            );
            self.endpoint.post(
                partner,
                Request::Send { buffer, tag, data: None, confirmation: Confirmation::Sent },
                Wait::Nothing,
            );
            self.endpoint.receive(
                Receive { selector, buffer: self.term.clone(), min_free: None },
                Wait::Round(round),
            );
        }
    }

    fn begin(&mut self, operation: Operation, method: Method, term: u64, names: &[Name]) {
        let (reduction, bytes) = match operation {
            Operation::Barrier => (Reduction::Barrier, Vec::new()),
            Operation::Allreduce => (
                Reduction::Reduce(Arithmetic { operator: Operator::Sum, datatype: Datatype::U64 }),
                term.to_le_bytes().into(),
            ),
        };
        (self.sum, self.term, self.is_done) =
            (Shared::new(bytes.clone().into()), Shared::new(bytes.into()), false);
        match method {
            Method::Doubling => self.exchange(0, names),
            Method::Tree => {
                let posted = self.endpoint.post_collective(
                    self.group,
                    reduction,
                    Some(self.sum.clone()),
                    Some(self.sum.clone()),
                    Wait::Result,
                );
                assert_eq!(posted, Some(Ok(())), "it has no other under way");
            }
        }
    }

    /// Acts on what has come, and returns the frames that reach its switch in this slot.
    fn turn(&mut self, slot: u32, delay: u32, names: &[Name]) -> VecDeque<Vec<u8>> {
        self.lines[1]
            .turn(slot, delay)
            .for_each(|frame| self.endpoint.handle_frame(&frame, &|_| None));
        while let Some(Event::Completed(done)) = self.endpoint.poll_event() {
            match done.outcome.map(|()| done.context) {
                Ok(Wait::Result) => self.is_done = true,
                Ok(Wait::Round(round)) => {
                    let (sum, len) = (
                        number(&self.sum).wrapping_add(number(&self.term)),
                        self.sum.borrow().len(),
                    );
                    self.sum.replace(sum.to_le_bytes()[..len].into());
                    self.exchange(round + 1, names);
                }
                Ok(Wait::Nothing) | Err(_) => {}
            }
        }
        self.endpoint.poll_transmit(SLOT * slot, &|_| None, keep(&mut self.lines[0].waiting));
        let mut frames: VecDeque<_> = self.lines[0].turn(slot, delay).collect();
        frames.retain_mut(|frame| self.adapter.admit(frame).is_ok());
        self.adapter.poll(keep(&mut frames));
        frames
    }
}

impl Cabling {
    /// The names of the first `members` endpoints, as their switches would give them.
    fn names(&self, members: usize) -> Vec<Name> {
        let name = |endpoint: Endpoint| {
            let switch = self.topology.home(endpoint);
            let port = endpoint.0 - self.topology.endpoints_of(switch).start;
            let cluster = if let Shape::Dragonfly(dragonfly) = self.topology.shape() {
                dragonfly.group_of(switch)
            } else {
                0
            };
            Name {
                address: Address {
                    station: Address::station_of(switch.0, port as u16),
                    incarnation: [0; 4],
                },
                cluster: cluster as u16,
            }
        };
        (0..members as u32).map(Endpoint).map(name).collect()
    }

    /// Runs a collective again and again among `members` hosts, which are a power of two. All begin each at once.
    /// Returns the slots that each took until the last host had its result, or `None` if one never ended or was wrong.
    pub fn run_collective(
        &self,
        operation: Operation,
        method: Method,
        members: usize,
        repeats: usize,
    ) -> Option<Vec<u32>> {
        let (mut rng, names, topology) =
            (fastrand::Rng::with_seed(self.seed), self.names(members), &self.topology);
        let places: HashMap<_, _> = names
            .iter()
            .zip(0..)
            .map(|(name, place)| (name.address.station, Endpoint(place)))
            .collect();
        let host = |(rank, &name)| {
            let terms = Terms::new(name, MAX_MTU, members);
            let (mut endpoint, adapter) = (
                messages::Endpoint::new(terms),
                Adapter::new(Some(Identity { terms, job: JobId::default() })),
            );
            let (group, (lines, sum, term, is_done)) =
                (endpoint.join(&names)?.ok()?, Default::default());
            Some(Host { rank, endpoint, adapter, group, lines, sum, term, is_done })
        };
        let mut hosts: Vec<_> = names.iter().enumerate().map(host).collect::<Option<_>>()?;
        let new = |id| {
            (
                Router::new(
                    topology.clone(),
                    id,
                    self.config,
                    start_of(0),
                    rng.u64(..),
                    |it: &Payload| *it,
                ),
                Plug::all_of(id, self),
            )
        };
        let mut switches: Vec<_> = topology.switches().map(new).collect();
        // A packet carries only a number, under which its frame is kept here.
        let (mut wires, mut frames, mut slot, mut times) =
            (Wires::new(self, rng.fork()), Slab::<Vec<u8>>::new(), 0, Vec::new());

        // The first one also introduces the hosts to each other, and is not counted.
        for _ in 0..=repeats {
            let terms: Vec<_> = (0..members).map(|_| rng.u64(..)).collect();
            hosts
                .iter_mut()
                .zip(&terms)
                .for_each(|(host, &term)| host.begin(operation, method, term, &names));
            let start = slot;
            while !hosts.iter().all(|host| host.is_done) {
                let now = start_of(slot);
                for ((router, plugs), id) in switches.iter_mut().zip(topology.switches()) {
                    let is_alive = !self.failures.iter().any(|it| {
                        it.switch == id && it.neighbour.is_none() && it.slots.contains(&slot)
                    });
                    plugs.iter().for_each(|plug| {
                        wires.receive(slot, plug, is_alive.then_some(&mut *router))
                    });
                    if !is_alive {
                        continue;
                    }
                    router.handle_time(now);
                    for me in router.endpoints().filter(|me| me.index() < members) {
                        let host = &mut hosts[me.index()];
                        while router.eject(now, me).is_some() {}
                        while let Some(delivery) = router.take(me) {
                            let frame = frames.remove(delivery.cargo.serial as usize);
                            if host.adapter.handle_frame(&frame, || true) == Verdict::Deliver {
                                host.lines[1].waiting.push_back(frame);
                            }
                        }
                        for frame in host.turn(slot, self.delays[0], &names) {
                            let (to, len) =
                                (places[&frame[..6]], frame.len().max(LEAST_BYTES) as u16);
                            router.offer(
                                now,
                                me,
                                to,
                                Lane::Low,
                                Payload {
                                    born: slot,
                                    serial: frames.insert(frame) as u32,
                                    is_high: false,
                                },
                                len,
                            );
                        }
                        while router.inject(now, me).is_some() {}
                    }
                    plugs.iter_mut().for_each(|plug| wires.transmit(slot, plug, router));
                }
                slot += 1;
                if slot - start > LONGEST_LULL {
                    return None;
                }
            }
            let expected = if operation == Operation::Barrier {
                0
            } else {
                terms.into_iter().fold(0, u64::wrapping_add)
            };
            hosts
                .iter()
                .all(|host| number(&host.sum) == expected)
                .then(|| times.push(slot - start))?;
        }
        Some(times.split_off(1))
    }
}
