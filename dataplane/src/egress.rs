//! The egress adapter: the queue in front of a port, and the watchdog on it.

use std::collections::VecDeque;
use std::time::Duration;

use control::{Cells, Freed, Instant, PortId};

use crate::{AdapterConfig, Credit, Mode, Train};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receiver {
    Moving,
    RefusingSince(Instant),
    Stalled,
}

/// One port's output side. It never overflows: room for each train was set aside beforehand.
#[derive(Debug)]
pub struct Egress<T> {
    port: PortId,
    queue: VecDeque<T>,
    arrived: u64,
    /// Trains whose room is still taken, each with the value of `arrived` after it.
    trains: VecDeque<(u64, Train)>,
    receiver: Receiver,
    stall_timeout: Duration,
}

impl<T> Egress<T> {
    /// An empty adapter for `port`.
    pub fn new(port: PortId, config: &AdapterConfig) -> Self {
        Self {
            port,
            queue: VecDeque::with_capacity(config.egress_frames()),
            arrived: 0,
            trains: VecDeque::with_capacity(config.egress_trains()),
            receiver: Receiver::Moving,
            stall_timeout: config.stall_timeout,
        }
    }

    /// Items waiting for the port.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Whether the port has taken nothing for the stall timeout, and nothing since.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.receiver == Receiver::Stalled
    }

    /// Takes a train off the crossbar.
    #[inline]
    pub fn accept(&mut self, train: Train, items: impl Iterator<Item = T>) {
        for item in items {
            self.queue.push_back(item);
            self.arrived += 1;
        }
        self.trains.push_back((self.arrived, train));
    }

    /// Offers the queue to `port`, which removes from the front what it takes.
    ///
    /// Returns the number of items dropped because the port is stalled. A stalled port is still
    /// offered each item once, which is how it recovers.
    #[inline]
    pub fn transmit(&mut self, now: Instant, port: impl FnOnce(&mut VecDeque<T>)) -> usize {
        let offered = self.queue.len();
        if offered == 0 {
            return 0;
        }
        port(&mut self.queue);
        self.receiver = match self.receiver {
            _ if self.queue.len() < offered => Receiver::Moving,
            Receiver::Moving => Receiver::RefusingSince(now),
            Receiver::RefusingSince(since) if now.since(since) < self.stall_timeout => {
                self.receiver
            }
            Receiver::RefusingSince(_) | Receiver::Stalled => Receiver::Stalled,
        };
        if self.is_stalled() { self.queue.drain(..).count() } else { 0 }
    }

    /// Gives back the room of trains that have left: to its input for each speculative one, and
    /// to the arbiter for the rest together.
    #[inline]
    pub fn poll_room(&mut self, mut lend: impl FnMut(Credit)) -> Option<Freed> {
        let departed = self.arrived - self.queue.len() as u64;
        let mut freed = Cells::ZERO;
        while let Some((_, train)) = self.trains.pop_front_if(|(end, _)| *end <= departed) {
            let Train { input, output, mode, cells } = train;
            match mode {
                Mode::Granted => freed += cells,
                Mode::Speculative => lend(Credit { input, output, cells }),
            }
        }
        (freed > Cells::ZERO).then_some(Freed { output: self.port, cells: freed })
    }
}
