//! The stations, and the loop that polls them all on one thread.

use std::collections::VecDeque;
use std::time::Duration;

use control::Instant;
use dataplane::BURST;
use dataplane::ethernet::MIN_FRAME;
use dpdk::{Device, Eal, Mbuf, Poller, Pool, Port, PortConfig, Queues, RxQueue, TxQueue};

use super::probe::Probe;
use super::{Destination, Tally};
use crate::clock::Clock;

/// A sender gets more turns than a reader, so that it saturates whatever its frames' length.
const SEND_BURSTS: usize = 4;
/// What a paced reader may catch up on after a pause.
const READ_AHEAD: Duration = Duration::from_millis(20);

/// How fast a station reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// As fast as it can.
    #[default]
    Unlimited,
    /// This many bytes a second. With zero it does not read at all.
    BytesPerSecond(u64),
}

/// What the stations are to do. Those that it does not name send nothing and read all they can.
#[derive(Clone, Debug, Default)]
pub struct Load {
    senders: Vec<(usize, Vec<Destination>, usize)>,
    paces: Vec<(usize, Pace)>,
    window: Option<u64>,
}

impl Load {
    /// Every station sends to every other in turn.
    pub fn all_to_all(stations: usize, len: usize) -> Self {
        (0..stations).fold(Self::default(), |load, sender| {
            load.send(
                sender,
                (1..stations).map(|step| Destination::Station((sender + step) % stations)),
                len,
            )
        })
    }

    /// Every other station sends to station 0, which reads at `pace`.
    pub fn incast(stations: usize, len: usize, pace: Pace) -> Self {
        (1..stations).fold(Self::default().read(0, pace), |load, sender| {
            load.send(sender, [Destination::Station(0)], len)
        })
    }

    /// `sender` sends frames of `len` bytes to `destinations` in turn, in place of what it did.
    #[must_use]
    pub fn send(
        mut self,
        sender: usize,
        destinations: impl IntoIterator<Item = Destination>,
        len: usize,
    ) -> Self {
        self.senders.retain(|(other, ..)| *other != sender);
        self.senders.push((sender, destinations.into_iter().collect(), len));
        self
    }

    /// `reader` reads at `pace`, in place of its last.
    #[must_use]
    pub fn read(mut self, reader: usize, pace: Pace) -> Self {
        self.paces.push((reader, pace));
        self
    }

    /// Senders wait while this many frames are on their way.
    #[must_use]
    pub fn window(self, frames: u64) -> Self {
        Self { window: Some(frames), ..self }
    }
}

struct Station {
    port: Port,
    rx: Vec<RxQueue>,
    tx: TxQueue,
    unsent: VecDeque<Mbuf>,
    turn: usize,
    /// The next number to send in each flow: to each station, and then to all.
    next_to: Vec<u64>,
    /// The next number expected from each station, in its unicast and its broadcast flow.
    next_from: Vec<[u64; 2]>,
    pace: Pace,
    may_read_at: Instant,
}

/// Loads a switch through one DPDK port for each station. It stays on the thread that made it.
pub struct Tester {
    /// Dropped first: closing a port may wait for a thread that waits for the pollers.
    poller: Poller,
    stations: Vec<Station>,
    pool: Pool,
    clock: Clock,
    burst: Vec<Mbuf>,
    tally: Tally,
    /// Sent and not delivered, since the start.
    in_flight: u64,
}

impl Tester {
    /// Buffers that one station holds, apart from those in its device.
    pub const BUFFERS_PER_STATION: usize = 2 * BURST;

    /// Starts `devices`. Pin the thread first.
    pub fn new(eal: Eal, pool: Pool, devices: Vec<Device>) -> Result<Self, dpdk::Error> {
        let count = devices.len();
        let station = |device: Device| {
            let mut port = device.configure(PortConfig::plain(pool))?;
            let Queues { rx, tx, .. } = port.start()?;
            let (unsent, next_to, next_from) =
                (VecDeque::new(), vec![0; count + 1], vec![[0; 2]; count]);
            let (pace, may_read_at) = Default::default();
            Ok(Station { port, rx, tx, unsent, turn: 0, next_to, next_from, pace, may_read_at })
        };
        Ok(Self {
            stations: devices.into_iter().map(station).collect::<Result<_, _>>()?,
            pool,
            clock: Clock::start(),
            burst: Vec::with_capacity(BURST),
            tally: Tally::new(count),
            in_flight: 0,
            poller: eal.enter()?,
        })
    }

    /// Waits for every link, and then has each station broadcast once so that the switch learns
    /// it. Says whether all that was done before the switch had been silent for `patience`.
    pub fn introduce(&mut self, patience: Duration) -> bool {
        let start = self.clock.now();
        while !self.stations.iter().all(|station| station.port.link().is_some()) {
            if self.clock.now().since(start) > patience {
                return false;
            }
            self.poller.between_bursts();
            std::thread::sleep(Duration::from_millis(1));
        }
        // A memif client offers the switch no room until it has polled once.
        self.pass(&Load::default());
        for station in 0..self.stations.len() {
            self.generate(station, &[Destination::Broadcast], MIN_FRAME, 1, self.clock.now());
        }
        self.drain(patience);
        self.in_flight == 0
    }

    /// Applies `load` for `duration`, and returns what happened in that time.
    pub fn run(&mut self, load: &Load, duration: Duration) -> Tally {
        self.set_paces(load);
        let start = self.clock.now();
        while self.clock.now().since(start) < duration {
            self.pass(load);
        }
        self.take_tally(start)
    }

    /// Reads until all that was sent has arrived, or nothing has for `patience`.
    pub fn drain(&mut self, patience: Duration) -> Tally {
        let load = Load::default();
        self.set_paces(&load);
        let start = self.clock.now();
        let mut last_moved = start;
        while self.in_flight > 0 && self.clock.now().since(last_moved) < patience {
            if self.pass(&load) {
                last_moved = self.clock.now();
            }
        }
        self.take_tally(start)
    }

    /// Frames that were sent and have not arrived, since the start.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Sends any bytes from `station`, outside its flows, with the next pass.
    pub fn inject(&mut self, station: usize, bytes: &[u8]) {
        let frame = self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
        self.stations[station].unsent.push_back(frame.expect("the pool has a buffer this long"));
    }

    fn set_paces(&mut self, load: &Load) {
        let now = self.clock.now();
        for (index, station) in self.stations.iter_mut().enumerate() {
            let pace = load
                .paces
                .iter()
                .rfind(|(reader, _)| *reader == index)
                .map_or(Pace::Unlimited, |found| found.1);
            if std::mem::replace(&mut station.pace, pace) != pace {
                station.may_read_at = now;
            }
        }
    }

    fn take_tally(&mut self, start: Instant) -> Tally {
        self.tally.elapsed = self.clock.now().since(start);
        std::mem::replace(&mut self.tally, Tally::new(self.stations.len()))
    }

    /// Says whether anything moved.
    fn pass(&mut self, load: &Load) -> bool {
        self.poller.between_bursts();
        let mut moved = false;
        for (sender, destinations, len) in &load.senders {
            for _ in 0..SEND_BURSTS {
                let room =
                    load.window.map_or(u64::MAX, |window| window.saturating_sub(self.in_flight));
                if room == 0 || !self.stations[*sender].unsent.is_empty() {
                    break;
                }
                self.generate(
                    *sender,
                    destinations,
                    *len,
                    room.min(BURST as u64),
                    self.clock.now(),
                );
                moved |= self.stations[*sender].flush(&self.poller);
            }
        }
        for station in 0..self.stations.len() {
            moved |= self.stations[station].flush(&self.poller) | self.read(station);
        }
        // The switch may be waiting for this CPU.
        if !moved && load.window.is_none() {
            std::thread::yield_now();
        }
        moved
    }

    fn generate(
        &mut self,
        source: usize,
        destinations: &[Destination],
        len: usize,
        frames: u64,
        now: Instant,
    ) {
        let count = self.stations.len();
        let station = &mut self.stations[source];
        for _ in 0..frames {
            station.turn = if station.turn + 1 < destinations.len() { station.turn + 1 } else { 0 };
            let destination = destinations[station.turn];
            let (flow, readers) = match destination {
                Destination::Station(reader) => (reader, 1),
                Destination::Broadcast => (count, count as u64 - 1),
            };
            let probe =
                Probe { source, destination, sequence: station.next_to[flow], sent_at: now };
            let Some(frame) = self.pool.alloc(len, |frame| probe.emit(frame)) else { return };
            station.unsent.push_back(frame);
            station.next_to[flow] += 1;
            self.tally.sent += readers;
            self.in_flight += readers;
        }
    }

    fn read(&mut self, reader: usize) -> bool {
        let station = &mut self.stations[reader];
        match station.pace {
            Pace::Unlimited => station
                .rx
                .iter_mut()
                .for_each(|queue| queue.receive(&self.poller, &mut self.burst, BURST)),
            Pace::BytesPerSecond(rate) => {
                station.read_paced(&self.poller, rate, self.clock.now(), &mut self.burst)
            }
        }
        if self.burst.is_empty() {
            return false;
        }
        let (now, tally) = (self.clock.now(), &mut self.tally);
        for frame in self.burst.drain(..) {
            let probe =
                Probe::parse(frame.as_ref()).filter(|probe| probe.source < station.next_from.len());
            let Some(Probe { source, destination, sequence, sent_at }) = probe else {
                tally.corrupt += 1;
                continue;
            };
            let is_broadcast = destination == Destination::Broadcast;
            let next = &mut station.next_from[source][usize::from(is_broadcast)];
            if source == reader || !(is_broadcast || destination == Destination::Station(reader)) {
                tally.strays += 1;
            } else if sequence < *next {
                tally.reordered += 1;
            } else {
                *next = sequence + 1;
                tally.frames[source][reader] += 1;
                tally.bytes[source][reader] += frame.frame_len() as u64;
                tally.latency.saturating_record(now.since(sent_at).as_nanos() as u64);
                self.in_flight = self.in_flight.saturating_sub(1);
            }
        }
        true
    }
}

impl Station {
    fn flush(&mut self, poller: &Poller) -> bool {
        !self.unsent.is_empty() && self.tx.transmit(poller, &mut self.unsent, u16::MAX) > 0
    }

    /// Reads a few frames if it is time, and waits afterwards for as long as they are worth.
    fn read_paced(
        &mut self,
        poller: &Poller,
        bytes_per_second: u64,
        now: Instant,
        burst: &mut Vec<Mbuf>,
    ) {
        if bytes_per_second == 0 || now < self.may_read_at {
            return;
        }
        let overdue = now.since(self.may_read_at).min(READ_AHEAD);
        let owed = (overdue.as_secs_f64() * bytes_per_second as f64) as usize / MIN_FRAME;
        self.rx.iter_mut().for_each(|queue| queue.receive(poller, burst, owed.max(1)));
        let bytes: u64 = burst.iter().map(|frame| frame.frame_len() as u64).sum();
        let since = now.as_nanos() - overdue.as_nanos() as u64;
        self.may_read_at = Instant::from_nanos(since + bytes * 1_000_000_000 / bytes_per_second);
    }
}
