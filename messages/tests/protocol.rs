//! Endpoints and adapters, joined by a switch that keeps each pair's order and delays frames at random.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use messages::*;

const MEMORY_KEY: u64 = 7;
const MEMORY_BYTES: usize = 300_000;

struct Process {
    endpoint: Endpoint<Shared, usize>,
    adapter: Adapter,
    ring: VecDeque<Vec<u8>>,
    memory: Shared,
    is_asleep: bool,
    done: HashMap<usize, Completion<usize>>,
    accesses: Vec<Access>,
}

type Frames = VecDeque<Vec<u8>>;

struct World {
    processes: Vec<Process>,
    /// By sender and receiver.
    wires: Vec<((usize, usize), Frames)>,
    now: Duration,
    loss: f64,
    refusals: Vec<Failure>,
    rng: fastrand::Rng,
}

fn buffer(bytes: Vec<u8>) -> Shared {
    Shared::new(bytes.into())
}

/// What a frame takes in a ring.
fn room(frame: &[u8]) -> usize {
    (frame.len() + 8).next_multiple_of(64)
}

impl World {
    /// `peers` decides the windows. Each `per_switch` processes share a switch.
    fn new(count: usize, per_switch: usize, peers: usize, mtu: usize, seed: u64) -> Self {
        let process = |nth: usize| {
            let station = Address::station_of((nth / per_switch) as u32, (nth % per_switch) as u16);
            let name = Name {
                address: Address { station, incarnation: [1; 4] },
                cluster: (nth / per_switch / 3) as u16,
            };
            let (terms, memory) = (Terms::new(name, mtu, peers), buffer(vec![0; MEMORY_BYTES]));
            let (adapter, (ring, is_asleep, done, accesses)) =
                (Adapter::new(Some(Identity { terms, job: JobId([1; 16]) })), Default::default());
            Process {
                endpoint: Endpoint::new(terms),
                adapter,
                ring,
                memory,
                is_asleep,
                done,
                accesses,
            }
        };
        let (wires, now, loss, refusals) = Default::default();
        Self {
            processes: (0..count).map(process).collect(),
            wires,
            now,
            loss,
            refusals,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    fn name(&self, nth: usize) -> Name {
        self.processes[nth].endpoint.terms().name
    }

    fn post(&mut self, from: usize, to: usize, request: Request<Shared>, context: usize) {
        let to = self.name(to).address;
        self.processes[from].endpoint.post(to, request, context);
    }

    fn send(&mut self, from: usize, to: usize, tag: u64, bytes: Vec<u8>, context: usize) {
        self.post(
            from,
            to,
            Request::Send {
                buffer: buffer(bytes),
                tag: Some(tag),
                data: None,
                confirmation: Confirmation::Sent,
            },
            context,
        );
    }

    fn receive(&mut self, at: usize, from: usize, tag: u64, len: usize, context: usize) -> Shared {
        let (selector, buffer) = (
            Selector { from: Some(self.name(from).address), tag: Some(tag), ignore: 0 },
            buffer(vec![0; len]),
        );
        self.processes[at]
            .endpoint
            .receive(Receive { selector, buffer: buffer.clone(), min_free: None }, context);
        buffer
    }

    fn turn(&mut self) {
        self.now += Duration::from_millis(1);
        for from in 0..self.processes.len() {
            let (process, mut frames) = (&mut self.processes[from], Vec::new());
            let region = Region {
                buffer: process.memory.clone(),
                base: 1000,
                is_readable: true,
                is_writable: true,
            };
            let regions = |key| (key == MEMORY_KEY).then(|| region.clone());
            if !process.is_asleep {
                process
                    .ring
                    .drain(..)
                    .for_each(|frame| process.endpoint.handle_frame(&frame, &regions));
                let room = self.rng.usize(..40);
                process.endpoint.poll_transmit(self.now, &regions, |parts: [&[u8]; 2]| {
                    (frames.len() < room).then(|| frames.push(parts.concat())).is_some()
                });
                frames.retain_mut(|frame| {
                    process.adapter.admit(frame).map(|denial| self.refusals.extend(denial)).is_ok()
                });
            }
            process.adapter.poll(|parts: [&[u8]; 2]| {
                (frames.len() < 60).then(|| frames.push(parts.concat())).is_some()
            });
            while let Some(event) = process.endpoint.poll_event() {
                match event {
                    Event::Completed(done) => assert!(
                        process
                            .done
                            .insert(done.context, done)
                            .is_none_or(|before| !before.is_last)
                    ),
                    Event::Accessed(access) => process.accesses.push(access),
                }
            }
            for frame in frames.into_iter().filter(|_| self.rng.f64() >= self.loss) {
                let to = self
                    .processes
                    .iter()
                    .position(|it| it.endpoint.terms().name.address.station == frame[..6])
                    .unwrap();
                match self.wires.iter_mut().find(|(pair, _)| *pair == (from, to)) {
                    Some((_, wire)) => wire.push_back(frame),
                    None => self.wires.push(((from, to), [frame].into())),
                }
            }
        }
        self.rng.shuffle(&mut self.wires);
        for ((_, to), wire) in &mut self.wires {
            let Process { adapter, ring, endpoint, .. } = &mut self.processes[*to];
            for frame in wire.drain(..self.rng.usize(..=wire.len())) {
                match adapter.handle_frame(&frame, || ring.is_empty()) {
                    Verdict::Deliver => ring.push_back(frame),
                    Verdict::Consumed => {}
                    Verdict::Declined(why) | Verdict::Refused(why) => self.refusals.push(why),
                }
            }
            assert!(
                ring.iter().map(|frame| room(frame)).sum::<usize>()
                    <= endpoint.terms().ring_bytes()
            );
        }
        self.wires.retain(|(_, wire)| !wire.is_empty());
    }

    fn run(&mut self, millis: usize) {
        (0..millis).for_each(|_| self.turn());
    }

    #[track_caller]
    fn wait(&mut self, at: usize, context: usize) -> Completion<usize> {
        for _ in 0..30_000 {
            if let Some(done) = self.processes[at].done.remove(&context) {
                return done;
            }
            self.turn();
        }
        panic!("operation {context} of process {at} never completed");
    }

    fn join(&mut self) -> GroupId {
        let members: Vec<_> = (0..self.processes.len()).map(|nth| self.name(nth)).collect();
        self.processes
            .iter_mut()
            .map(|process| process.endpoint.join(&members).unwrap().unwrap())
            .reduce(|a, b| {
                assert_eq!(a, b);
                a
            })
            .unwrap()
    }
}

#[test]
fn messages_of_any_length_arrive_whole_and_in_order_whoever_sleeps() {
    for seed in 0..12 {
        let mut world =
            World::new(4, 2, [4, 64, 2048][seed % 3], [MIN_MTU, MAX_MTU][seed % 2], seed as u64);
        let (mut rng, mut unposted, mut expected) = (world.rng.fork(), VecDeque::new(), Vec::new());
        for number in 0..300 {
            let (from, to, tag, bits) =
                (rng.usize(..4), rng.usize(..4), rng.u64(..2), rng.u32(..19));
            let (len, mut bytes) = (rng.usize(..1 << bits), Vec::new());
            bytes.resize_with(len, || rng.u8(..));
            world.send(from, to, tag, bytes.clone(), 2 * number);
            unposted.push_back((from, to, tag, bytes, 2 * number));
            while (number == 299 || rng.bool())
                && let Some((from, to, tag, bytes, context)) = unposted.pop_front()
            {
                let capacity = if rng.u8(..8) == 0 { bytes.len() / 2 } else { bytes.len() + 3 };
                expected.push((
                    world.receive(to, from, tag, capacity, context + 1),
                    from,
                    to,
                    bytes,
                    context,
                ));
            }
            world.processes[rng.usize(..4)].is_asleep = rng.bool();
            world.run(rng.usize(..3));
        }
        world.processes.iter_mut().for_each(|process| process.is_asleep = false);
        for (buffer, from, to, bytes, context) in expected {
            let (sent, got) = (world.wait(from, context), world.wait(to, context + 1));
            let Received { len, excess, .. } = got.received.unwrap();
            assert_eq!((sent.outcome, got.outcome, len + excess), (Ok(()), Ok(()), bytes.len()));
            assert!(
                len == bytes.len().min(buffer.borrow().len())
                    && buffer.borrow()[..len] == bytes[..len]
            );
        }
        assert_eq!(world.refusals, []);
    }
}

#[test]
fn a_process_that_stops_for_a_minute_loses_nothing_and_holds_nobody_else() {
    let mut world = World::new(3, 3, 3, MAX_MTU, 1);
    world.processes[1].is_asleep = true;
    (0..1000).for_each(|number| world.send(0, 1, 0, vec![number as u8; 8000], number));
    world.send(0, 2, 0, vec![5; 100_000], 1000);
    world.receive(2, 0, 0, 100_000, 0);
    assert_eq!(world.wait(2, 0).outcome, Ok(()));
    world.run(60_000);
    assert!(world.processes[1].ring.len() < 10, "the sender ran out of credit");
    world.processes[1].is_asleep = false;
    for number in 0..1000 {
        let buffer = world.receive(1, 0, 0, 8000, number);
        assert!(world.wait(1, number).outcome.is_ok() && *buffer.borrow() == [number as u8; 8000]);
    }
}

#[test]
fn a_peer_that_ends_or_falls_silent_or_misses_a_frame_is_an_error_within_two_seconds() {
    for (trouble, expected) in
        [("ends", Failure::Unreachable), ("silent", Failure::Unreachable), ("gap", Failure::Lost)]
    {
        let mut world = World::new(2, 1, 2, MAX_MTU, 1);
        world.send(0, 1, 9, vec![1], 0);
        world.run(50);
        world.receive(0, 1, 0, 10, 1);
        world.send(0, 1, 0, vec![1; 100_000], 2);
        match trouble {
            "ends" => world.processes[1].adapter.identity = None,
            _ => world.loss = 1.0,
        }
        world.run(20);
        world.loss = if trouble == "silent" { 1.0 } else { 0.0 };
        world.run(1950);
        world.send(0, 1, 0, vec![1], 3);
        world.turn();
        assert_eq!(
            [1, 2, 3].map(|context| world.processes[0].done[&context].outcome),
            [Err(expected); 3],
            "{trouble}"
        );
    }
}

#[test]
fn remote_access_reaches_only_registered_memory_of_the_same_job() {
    let mut world = World::new(3, 3, 3, MAX_MTU, 1);
    let target = |key, address| Target { key, address };
    for len in [0, 8, 200_000] {
        let (bytes, copy, end) = (
            (0..len).map(|at| (at % 251) as u8).collect::<Vec<_>>(),
            buffer(vec![9; len]),
            (1000 + MEMORY_BYTES - len) as u64,
        );
        for (target, outcome) in [
            (target(MEMORY_KEY, end), Ok(())),
            (target(MEMORY_KEY, end + 1), Err(Failure::OutOfBounds)),
            (target(MEMORY_KEY, 999), Err(Failure::OutOfBounds)),
            (target(MEMORY_KEY, u64::MAX), Err(Failure::OutOfBounds)),
            (target(8, 1000), Err(Failure::WrongKey)),
        ] {
            world.post(
                0,
                1,
                Request::Write { buffer: buffer(bytes.clone()), target, data: Some(3) },
                0,
            );
            assert_eq!(world.wait(0, 0).outcome, outcome);
            world.post(0, 1, Request::Read { buffer: copy.clone(), target }, 0);
            assert_eq!(world.wait(0, 0).outcome, outcome);
            assert_eq!(
                std::mem::take(&mut world.refusals),
                Vec::from_iter(outcome.err()).repeat(2)
            );
            assert_eq!(
                world.processes[1].accesses.drain(..).count(),
                if outcome.is_ok() { 2 } else { 0 }
            );
        }
        assert!(
            *copy.borrow() == bytes
                && world.processes[1].memory.borrow()[..MEMORY_BYTES - len]
                    .iter()
                    .all(|&byte| byte == 0)
        );
        world.processes[1].memory.borrow_mut().fill(0);
    }
    world.processes[2].adapter.identity.as_mut().unwrap().job = JobId([2; 16]);
    world.post(
        2,
        1,
        Request::Write { buffer: buffer(vec![1]), target: target(MEMORY_KEY, 1000), data: None },
        0,
    );
    assert_eq!(
        (world.wait(2, 0).outcome, world.processes[1].memory.borrow()[0]),
        (Err(Failure::OtherJob), 0)
    );
}

#[test]
fn a_receive_that_takes_several_messages_is_released_by_the_last_to_finish() {
    let (mut world, space) = (World::new(2, 2, 2, MAX_MTU, 1), buffer(vec![0; 100_020]));
    let selector = Selector { tag: Some(0), ..Selector::default() };
    world.processes[1]
        .endpoint
        .receive(Receive { selector, buffer: space.clone(), min_free: Some(16) }, 0);
    world.send(0, 1, 0, vec![1; 100_000], 0);
    world.send(0, 1, 0, vec![2; 10], 1);
    let (short, long) = (world.wait(1, 0), world.wait(1, 0));
    assert_eq!(
        [short, long].map(|it| (it.received.unwrap().offset, it.is_last)),
        [(100_000, false), (0, true)]
    );
    assert_eq!(space.borrow()[99_999..100_001], [1, 2]);
}

#[test]
fn a_sum_of_floats_repeats_bit_for_bit_whatever_is_delayed_or_lost() {
    let (count, len) = (70, 600);
    let term = |nth: usize, at: usize| {
        1.37_f32.powi(((nth * 7 + at) % 40) as i32) * if nth.is_multiple_of(3) { -1.0 } else { 1.0 }
    };
    let sum = Reduction::Reduce(Arithmetic { operator: Operator::Sum, datatype: Datatype::F32 });
    for per_switch in [70, 5] {
        let mut results = Vec::new();
        for seed in 0..4 {
            let mut world = World::new(count, per_switch, count, MIN_MTU, seed);
            let group = world.join();
            world.loss = [0.0, 0.05][seed as usize % 2];
            for (nth, Process { endpoint, .. }) in world.processes.iter_mut().enumerate() {
                let (vector, news) = (
                    buffer((0..len).flat_map(|at| term(nth, at).to_le_bytes()).collect()),
                    buffer(vec![nth as u8; 5000]),
                );
                endpoint
                    .post_collective(group, Reduction::Barrier, None, None, 0)
                    .unwrap()
                    .unwrap();
                endpoint
                    .post_collective(group, sum, Some(vector.clone()), Some(vector.clone()), 1)
                    .unwrap()
                    .unwrap();
                endpoint
                    .post_collective(
                        group,
                        Reduction::Broadcast,
                        Some(news.clone()).filter(|_| nth == 41),
                        Some(news.clone()),
                        2,
                    )
                    .unwrap()
                    .unwrap();
                results.push((vector, news));
            }
            assert!((0..count).all(|nth| world.wait(nth, 2).outcome.is_ok()));
        }
        assert!(
            results
                .iter()
                .all(|(vector, news)| *vector == results[0].0 && *news.borrow() == [41; 5000])
        );
        for (at, bytes) in results[0].0.borrow().as_chunks().0.iter().enumerate() {
            let exact: f64 = (0..count).map(|nth| f64::from(term(nth, at))).sum();
            assert!((f64::from(f32::from_le_bytes(*bytes)) - exact).abs() < 2.0);
        }
    }
}

#[test]
fn a_barrier_waits_for_all_and_fails_for_all_when_one_ends_or_disagrees() {
    for (ends, expected) in [(true, Failure::Unreachable), (false, Failure::Mismatch)] {
        let mut world = World::new(20, 2, 20, MAX_MTU, 1);
        let group = world.join();
        (0..19).for_each(|nth| {
            world.processes[nth]
                .endpoint
                .post_collective(group, Reduction::Barrier, None, None, 0)
                .unwrap()
                .unwrap()
        });
        world.run(5000);
        assert!(world.processes.iter().all(|process| process.done.is_empty()));
        match ends {
            true => world.processes[19].adapter.identity = None,
            false => world.processes[19]
                .endpoint
                .post_collective(group, Reduction::Broadcast, Some(buffer(vec![1])), None, 0)
                .unwrap()
                .unwrap(),
        }
        world.run(2000);
        assert!(
            world.processes[..19].iter().all(|process| process.done[&0].outcome == Err(expected))
        );
    }
}

#[test]
fn damaged_frames_from_a_member_of_the_job_crash_nothing_and_keep_their_true_sender() {
    let (mut rng, mut admitted) = (fastrand::Rng::with_seed(1), 0);
    for seed in 0..300 {
        let mut world = World::new(2, 2, 2, MIN_MTU, seed);
        let (group, target) = (world.join(), Target { key: MEMORY_KEY, address: 1000 });
        world.send(0, 1, 0, vec![1; 50_000], 0);
        world.receive(1, 0, 0, 50_000, 0);
        world.post(0, 1, Request::Write { buffer: buffer(vec![1; 50_000]), target, data: None }, 1);
        world.post(0, 1, Request::Read { buffer: buffer(vec![1; 5000]), target }, 2);
        (0..2).for_each(|nth| {
            _ = world.processes[nth].endpoint.post_collective(
                group,
                Reduction::Broadcast,
                Some(buffer(vec![1; 9000])).filter(|_| nth == 0),
                Some(buffer(vec![0; 9000])),
                3,
            )
        });
        for _ in 0..30 {
            world.turn();
            for ((from, _), wire) in &mut world.wires {
                let sender = &world.processes[*from];
                wire.retain_mut(|frame| {
                    let at = rng.usize(6..frame.len().min(70));
                    if rng.u8(..20) > 0 {
                        return true;
                    }
                    frame[at] = rng.u8(..);
                    let is_admitted = sender.adapter.admit(frame).is_ok();
                    assert!(
                        !is_admitted
                            || (frame[6..12] == sender.endpoint.terms().name.address.station
                                && frame[16..32] == [1; 16])
                    );
                    admitted += usize::from(is_admitted);
                    is_admitted
                });
            }
        }
    }
    assert!(admitted > 300);
}

#[test]
fn a_message_that_is_waited_for_comes_from_behind_any_amount_that_is_not() {
    const UNWANTED: usize = 20_000;
    let mut world = World::new(2, 2, 4, MAX_MTU, 1);
    (0..UNWANTED).for_each(|number| world.send(0, 1, 1, vec![0; 4000], number));
    world.send(0, 1, 2, vec![7], UNWANTED);
    world.run(10_000);
    assert!((15_000..UNWANTED).contains(&world.processes[0].done.len()), "the sender is held");
    let wanted = world.receive(1, 0, 2, 1, 0);
    assert_eq!((world.wait(1, 0).outcome, &wanted.bytes()[..]), (Ok(()), &[7][..]));
}
