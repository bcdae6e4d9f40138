//! The loop that polls all stations on one thread.

use std::time::Duration;

use control::Instant;
use dataplane::crossbar::BURST;
use dataplane::frame::ethernet::MIN_FRAME;
use dpdk::{Device, Eal, Poller, Pool, PortConfig};
use itertools::Itertools;

use super::load::Sender;
use super::port::OpenPort;
use super::station::Station;
use super::{Destination, Load, Tally, TesterPort};
use crate::clock::Clock;

/// In a pass, for a sender and for a reader. A sender has more, so that it saturates whatever its
/// frames' length, unless the load is lean.
const BURSTS: [usize; 2] = [4, 1];
const LEAN_BURSTS: [usize; 2] = [1, 4];
/// A probe that takes longer is left to arrive among the other frames.
const LONGEST_PROBE: Duration = Duration::from_millis(20);

/// Loads a switch through one port for each station. It stays on the thread that made it.
pub struct Tester {
    poller: Poller,
    stations: Vec<Station>,
    pool: Pool,
    clock: Clock,
    start: Instant,

    tally: Tally,
    in_flight: u64,
}

impl Tester {
    /// Buffers that one station holds, apart from those in its device.
    pub const BUFFERS_PER_STATION: usize = 2 * BURST;

    /// Starts `devices`. Pin the thread first.
    pub fn new(eal: Eal, config: PortConfig, devices: Vec<Device>) -> Result<Self, dpdk::Error> {
        Self::with_ports(eal, config, devices.into_iter().map(TesterPort::Dpdk).collect())
    }

    /// The same for ports of any kind.
    pub fn with_ports(
        eal: Eal,
        config: PortConfig,
        ports: Vec<TesterPort>,
    ) -> Result<Self, dpdk::Error> {
        let count = ports.len();
        let station = |(number, port)| {
            OpenPort::start(port, config).map(|port| Station::new(number, count, port, config.pool))
        };
        Ok(Self {
            stations: ports.into_iter().enumerate().map(station).collect::<Result<_, _>>()?,
            pool: config.pool,
            clock: Clock::start(),
            start: Instant::default(),

            tally: Tally::new(count),
            in_flight: 0,
            poller: eal.enter()?,
        })
    }

    pub(crate) fn stations(&self) -> usize {
        self.stations.len()
    }

    /// A station whose link is down.
    pub(crate) fn unlinked(&mut self) -> Option<usize> {
        self.stations.iter_mut().position(|station| !station.port.has_link())
    }

    /// Frames that its own ports have had no room for.
    pub(crate) fn overruns(&self) -> u64 {
        self.stations.iter().map(|station| station.port.overruns()).sum()
    }

    /// Waits for every link, and then has each station broadcast once so that the switch learns
    /// it. Says whether all that was done before the switch had been silent for `patience`.
    pub fn introduce(&mut self, patience: Duration) -> bool {
        let start = self.clock.now();
        while self.unlinked().is_some() {
            if self.clock.now().since(start) > patience {
                return false;
            }

            std::thread::sleep(Duration::from_millis(1));
        }
        // DPDK's memif client offers the switch no room until it has polled once.
        let load = Load::default();
        self.pass(&load, start);
        for station in 0..self.stations.len() {
            let (destinations, lens) = (vec![Destination::Broadcast], vec![MIN_FRAME]);
            self.send(&load, &Sender { station, destinations, lens }, 1, self.clock.now());
        }
        self.drain(patience);
        self.in_flight == 0
    }

    /// Applies `load` for `duration` or until it is all sent, and returns what happened meanwhile.
    pub fn run(&mut self, load: &Load, duration: Duration) -> Tally {
        self.run_while(load, |elapsed, _| elapsed < duration)
    }

    /// `goes_on` is told the time since the start, and the frames sent in it.
    pub(crate) fn run_while(
        &mut self,
        load: &Load,
        mut goes_on: impl FnMut(Duration, u64) -> bool,
    ) -> Tally {
        let mut now = self.begin(load);
        while goes_on(now.since(self.start), self.tally.sent) && !self.has_sent_all(load) {
            self.pass(load, now);
            now = self.clock.now();
        }
        self.take_tally()
    }

    /// Reads until all that was sent has arrived, or nothing has for `patience`.
    pub fn drain(&mut self, patience: Duration) -> Tally {
        let load = Load::default();
        let mut last_moved = self.begin(&load);
        while self.in_flight > 0 && self.clock.now().since(last_moved) < patience {
            let before = self.in_flight;
            self.pass(&load, last_moved);
            if self.in_flight < before {
                last_moved = self.clock.now();
            }
        }
        self.take_tally()
    }

    /// Frames that were sent and have not arrived.
    pub fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Gives those up, and returns how many they are.
    pub(crate) fn write_off(&mut self) -> u64 {
        let stations = self.stations.len();
        for (source, reader) in (0..stations).cartesian_product(0..stations) {
            let next = [reader, stations].map(|flow| self.stations[source].next_to[flow]);
            let flows = self.stations[reader].flows[source].iter_mut();
            flows.zip(next).for_each(|(flow, next)| flow.write_off(next));
        }
        std::mem::take(&mut self.in_flight)
    }

    /// Sends any bytes from `station`, outside its flows, with the next pass.
    pub fn inject(&mut self, station: usize, bytes: &[u8]) {
        let frame = self.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes));
        self.stations[station].unsent.push_back(frame.expect("the pool has a buffer this long"));
    }

    fn begin(&mut self, load: &Load) -> Instant {
        // A memif takes up a new peer when it is asked for its link.
        self.stations.iter_mut().for_each(|station| _ = station.port.has_link());
        self.start = self.clock.now();
        self.stations.iter_mut().for_each(|station| station.begin(load, self.start));
        self.start
    }

    fn has_sent_all(&self, load: &Load) -> bool {
        let made = |sender: &Sender| self.stations[sender.station].made;
        load.frames.is_some_and(|frames| load.senders.iter().all(|sender| made(sender) == frames))
    }

    fn take_tally(&mut self) -> Tally {
        self.tally.made = self.stations.iter().map(|station| station.made).collect();
        self.tally.elapsed = self.clock.now().since(self.start);
        std::mem::replace(&mut self.tally, Tally::new(self.stations.len()))
    }

    fn pass(&mut self, load: &Load, now: Instant) {
        let ([sends, reads], mut moved) = (if load.is_lean { LEAN_BURSTS } else { BURSTS }, false);
        for sender in &load.senders {
            for _ in 0..sends {
                let station = &mut self.stations[sender.station];
                let room = load.window.map_or(u64::MAX, |most| most.saturating_sub(self.in_flight));
                let frames = station.due(load, now.since(self.start)).min(room).min(BURST as u64);
                if frames == 0 || !station.unsent.is_empty() {
                    break;
                }
                moved |= self.send(load, sender, frames, self.clock.now());
            }
        }
        if let Some(sender) = &load.probe {
            self.probe(load, sender);
        }
        for station in 0..self.stations.len() {
            moved |= self.stations[station].flush(&self.poller);
            moved |= self.read(station, reads, load, now);
        }
        // The switch may be waiting for this CPU.
        if !moved && load.window.is_none() && !load.is_lean {
            std::thread::yield_now();
        }
    }

    /// Says whether the port took any.
    #[inline]
    fn send(&mut self, load: &Load, sender: &Sender, frames: u64, now: Instant) -> bool {
        let station = &mut self.stations[sender.station];
        let deliveries = station.generate(load, sender, frames, now);
        let moved = station.flush(&self.poller) || station.unsent.len() < frames as usize;
        self.tally.sent += deliveries;
        self.tally.held += station.unsent.len() as u64;
        self.in_flight += deliveries;
        moved
    }

    /// It does nothing else meanwhile, so that its own work is not in the time.
    fn probe(&mut self, load: &Load, sender: &Sender) {
        let (from, Destination::Station(to)) = (sender.station, sender.destinations[0]) else {
            return;
        };
        let sent_at = self.clock.now();
        if !self.stations[from].unsent.is_empty() || !self.send(load, sender, 1, sent_at) {
            return;
        }
        for polls in 1_u32.. {
            self.read(to, 1, load, sent_at);
            if self.stations[to].flows[from][0].next == self.stations[from].next_to[to]
                || (polls % 64 == 0 && self.clock.now().since(sent_at) > LONGEST_PROBE)
            {
                return;
            }
        }
    }

    /// Says whether anything came.
    #[inline]
    fn read(&mut self, reader: usize, bursts: usize, load: &Load, now: Instant) -> bool {
        let (station, mut frames) = (&mut self.stations[reader], 0);
        for burst in 0..bursts {
            let received = station.receive(&self.poller, now);
            frames += received;
            if received > 0 {
                let delivered = station.check(load, self.clock.now(), &mut self.tally);
                self.in_flight = self.in_flight.saturating_sub(delivered);
            }
            if frames < (burst + 1) * BURST {
                break;
            }
        }
        frames > 0
    }
}
