//! One of a tester's ports, with the numbers of its flows.

use std::collections::VecDeque;
use std::time::Duration;

use control::Instant;
use dataplane::crossbar::BURST;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Mbuf, Poller, Pool};

use super::flow::{Arrival, Flow};
use super::load::{Hosts, Sender};
use super::port::OpenPort;
use super::{Destination, Load, Pace, Probe, Tally};

/// What a paced reader may catch up on after a pause.
const READ_AHEAD: Duration = Duration::from_millis(20);
/// And a paced sender. More would be a burst that the rate does not call for.
const SEND_AHEAD: u64 = 2 * BURST as u64;

pub(super) struct Station {
    number: usize,
    pub port: OpenPort,
    pool: Pool,
    pub unsent: VecDeque<Mbuf>,
    /// Its places among its destinations and its lengths.
    turns: [usize; 2],
    /// In this run: the frames that it has made, and those that it was too late for.
    pub made: u64,
    missed: u64,
    /// The next number to send in each flow: to each station, and then to all.
    pub next_to: Vec<u64>,
    /// From each station, its unicast and its broadcast flow.
    pub flows: Vec<[Flow; 2]>,
    pace: Pace,
    may_read_at: Instant,
}

#[inline]
fn next<T: Copy>(list: &[T], turn: &mut usize) -> T {
    *turn = if *turn + 1 < list.len() { *turn + 1 } else { 0 };
    list[*turn]
}

impl Station {
    pub fn new(number: usize, stations: usize, port: OpenPort, pool: Pool) -> Self {
        let (next_to, flows) = (vec![0; stations + 1], vec![Default::default(); stations]);
        let (unsent, turns, made, missed, pace, may_read_at) = Default::default();
        Self { number, port, pool, unsent, turns, made, missed, next_to, flows, pace, may_read_at }
    }

    pub fn begin(&mut self, load: &Load, now: Instant) {
        let pace = load.paces.iter().rfind(|(reader, _)| *reader == self.number);
        let pace = pace.map_or(Pace::Unlimited, |found| found.1);
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.may_read_at = now;
        }
        (self.made, self.missed) = (0, 0);
    }

    /// The frames that `load` lets it make, `elapsed` into the run.
    #[inline]
    pub fn due(&mut self, load: &Load, elapsed: Duration) -> u64 {
        let left = load.frames.map_or(u64::MAX, |frames| frames - self.made);
        let Some(rate) = load.rate else { return left };
        let due = ((rate * elapsed.as_secs_f64()) as u64).saturating_sub(self.made + self.missed);
        self.missed += due.saturating_sub(SEND_AHEAD);
        due.min(SEND_AHEAD).min(left)
    }

    /// Returns how many deliveries they should make.
    #[inline]
    pub fn generate(&mut self, load: &Load, sender: &Sender, frames: u64, now: Instant) -> u64 {
        let (stations, mut deliveries) = (self.flows.len(), 0);
        let is_bare = load.is_bare || load.hosts.is_some();
        self.port.prepare(frames as usize);
        for _ in 0..frames {
            let destination = next(&sender.destinations, &mut self.turns[0]);
            let (flow, readers) = match destination {
                Destination::Station(reader) => (reader, 1),
                Destination::Broadcast => (stations, stations as u64 - 1),
            };
            let probe = Probe {
                source: self.number,
                destination,
                sequence: self.next_to[flow],
                sent_at: now,
            };
            let host = |count: u32| 1 + (self.made % u64::from(count)) as u32;
            let emit = |frame: &mut [u8]| match load.hosts {
                None if !load.is_bare => probe.emit(frame),
                None => probe.emit_bare(frame, [0, 0]),
                Some(Hosts::From(count)) => probe.emit_bare(frame, [host(count), 0]),
                Some(Hosts::To(count)) => probe.emit_bare(frame, [0, host(count)]),
            };
            let len = next(&sender.lens, &mut self.turns[1]);
            let written = if is_bare { Probe::HEADER } else { len };
            if !self.unsent.is_empty() || !self.port.send_in_place(len, written, emit) {
                let Some(frame) = self.pool.alloc(len, emit) else { break };
                self.unsent.push_back(frame);
            }
            self.next_to[flow] += 1;
            self.made += 1;
            deliveries += readers;
        }
        deliveries
    }

    /// Says whether the port took anything.
    #[inline]
    pub fn flush(&mut self, poller: &Poller) -> bool {
        self.port.flush(poller, &mut self.unsent)
    }

    /// Returns how many frames there are to [`check`](Self::check). A paced reader takes a few if it is time.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, now: Instant) -> usize {
        let Pace::BytesPerSecond(rate) = self.pace else { return self.port.receive(poller, BURST) };
        if rate == 0 || now < self.may_read_at {
            return 0;
        }
        let overdue = now.since(self.may_read_at).min(READ_AHEAD);
        self.may_read_at = now - overdue;
        self.port.receive(
            poller,
            ((overdue.as_secs_f64() * rate as f64) as usize / MIN_FRAME).clamp(1, BURST),
        )
    }

    /// Counts what it has received, and returns how much of that it was waiting for. A paced reader
    /// then waits for as long as those frames are worth.
    #[inline]
    pub fn check(&mut self, load: &Load, now: Instant, tally: &mut Tally) -> u64 {
        let (reader, mut delivered, mut bytes) = (self.number, 0, 0);
        // Frames that were sent together are timed together.
        let (mut run_sent_at, mut run) = (now, 0);
        self.port.read(|frame, len| {
            bytes += len as u64;
            let probe = Probe::parse(frame);
            let Some(Probe { source, destination, sequence, sent_at }) =
                probe.filter(|probe| probe.source < self.flows.len())
            else {
                tally.corrupt += 1;
                return;
            };
            let is_broadcast = destination == Destination::Broadcast;
            if source == reader || !(is_broadcast || destination == Destination::Station(reader)) {
                tally.strays += 1;
                return;
            }
            let arrival = self.flows[source][usize::from(is_broadcast)].arrive(sequence);
            tally.reordered += u64::from(matches!(arrival, Arrival::Overtaken | Arrival::Repeated));
            if matches!(arrival, Arrival::InOrder | Arrival::Overtaken) {
                tally.frames[source][reader] += 1;
                tally.bytes[source][reader] += len as u64;
                delivered += 1;
                if run_sent_at != sent_at {
                    tally.time(now.since(run_sent_at), run);
                    (run_sent_at, run) = (sent_at, 0);
                }
                run += u64::from(load.probe.as_ref().is_none_or(|probe| probe.station == source));
            }
        });
        tally.time(now.since(run_sent_at), run);
        if let Pace::BytesPerSecond(rate @ 1..) = self.pace {
            self.may_read_at =
                self.may_read_at + Duration::from_nanos(bytes * 1_000_000_000 / rate);
        }
        delivered
    }
}
