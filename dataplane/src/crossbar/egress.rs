//! The egress adapter: the queue in front of a port, and the watchdog on it.
//!
//! Both lanes share one queue. While the reader pauses one of them, that lane's trains are parked
//! in a queue of its own and the arbiter grants it nothing, so the other has the whole queue.

use std::collections::VecDeque;
use std::time::Duration;

use control::{Cells, Freed, Instant, Lane, Lanes, Notice, Pause, PortId};

use super::window::Window;
use super::{AdapterConfig, Credit, Mode, Train};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reader {
    Moving,
    RefusingSince(Instant),
    Stalled,
}

#[derive(Debug)]
struct Track<T> {
    queue: VecDeque<T>,
    arrived: u64,
    /// Trains whose room is still taken, each with the value of `arrived` after it.
    trains: VecDeque<(u64, Train)>,
    reader: Reader,
}

impl<T> Track<T> {
    fn new(config: &AdapterConfig) -> Self {
        Self {
            queue: VecDeque::with_capacity(config.egress_frames()),
            arrived: 0,
            trains: VecDeque::with_capacity(config.egress_trains()),
            reader: Reader::Moving,
        }
    }

    #[inline]
    fn departed(&self) -> u64 {
        self.arrived - self.queue.len() as u64
    }

    #[inline]
    fn push(&mut self, items: impl Iterator<Item = T>) {
        let before = self.queue.len();
        self.queue.extend(items);
        self.arrived += (self.queue.len() - before) as u64;
    }

    /// A stalled port is still offered each item once, which is how it recovers.
    #[inline]
    fn transmit(&mut self, now: Instant, timeout: Duration, port: impl FnOnce(&mut VecDeque<T>)) {
        let offered = self.queue.len();
        if offered == 0 {
            return;
        }
        port(&mut self.queue);
        if self.queue.is_empty() {
            // The next items start at the front of the ring again, which is in the cache.
            self.queue.clear();
        }
        self.reader = match self.reader {
            _ if self.queue.len() < offered => Reader::Moving,
            Reader::Moving => Reader::RefusingSince(now),
            Reader::RefusingSince(since) if now.since(since) < timeout => self.reader,
            Reader::RefusingSince(_) | Reader::Stalled => Reader::Stalled,
        };
    }

    #[inline]
    fn next_departed(&mut self) -> Option<Train> {
        let departed = self.departed();
        let (_, train) = self.trains.pop_front_if(|(end, _)| *end <= departed)?;
        if self.trains.is_empty() {
            // As with the items, this keeps to the front of the ring.
            self.trains.clear();
        }
        Some(train)
    }
}

#[derive(Debug)]
struct PausedQueue<T> {
    track: Track<T>,
    /// Whose trains come here.
    lane: Option<Lane>,
    /// The room of granted trains, which goes back as soon as the arbiter has been told to pause.
    freed: Cells,
    told: Option<Lane>,
}

impl<T> PausedQueue<T> {
    fn accept(&mut self, train: Train, items: impl Iterator<Item = T>) {
        self.track.push(items);
        match train.mode {
            Mode::Granted => self.freed += train.cells,
            Mode::Speculative => self.track.trains.push_back((self.track.arrived, train)),
        }
    }
}

/// One port's output side. It never overflows: room for each train was set aside beforehand.
///
/// A driver calls [`transmit`](Self::transmit), [`take_stalled`](Self::take_stalled) and
/// [`poll_room`](Self::poll_room) in that order, whenever it is not [idle](Self::is_idle).
#[derive(Debug)]
pub struct Egress<T> {
    port: PortId,
    main: Track<T>,
    paused_queue: PausedQueue<T>,
    window: Window,
    stall_timeout: Duration,
}

impl<T> Egress<T> {
    /// An empty adapter for `port`.
    pub fn new(port: PortId, config: &AdapterConfig) -> Self {
        let paused_queue =
            PausedQueue { track: Track::new(config), lane: None, freed: Cells::ZERO, told: None };
        let window = Window::new(config);
        Self {
            port,
            main: Track::new(config),
            paused_queue,
            window,
            stall_timeout: config.stall_timeout,
        }
    }

    /// Takes the settings that may change while it holds items.
    pub fn configure(&mut self, config: &AdapterConfig) {
        self.stall_timeout = config.stall_timeout;
    }

    /// The port has a new reader, which starts with a clean record.
    pub fn reset_reader(&mut self) {
        (self.main.reader, self.paused_queue.track.reader) = (Reader::Moving, Reader::Moving);
        self.window.reset();
    }

    /// The port has taken part of an item, so it has not stalled.
    pub fn note_progress(&mut self) {
        self.main.reader = Reader::Moving;
    }

    /// The port that it is for.
    #[inline]
    pub fn port(&self) -> PortId {
        self.port
    }

    /// Items waiting for the port.
    #[inline]
    pub fn queued(&self) -> usize {
        self.main.queue.len() + self.paused_queue.track.queue.len()
    }

    /// The granted cells that it may hold at present. A slow reader gets fewer.
    #[inline]
    pub fn window(&self) -> Cells {
        self.window.size()
    }

    /// Whether it has nothing to send and no room to give back.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.main.trains.is_empty() && self.paused_queue.lane.is_none()
    }

    /// Whether the port, or one lane of it, has taken nothing for the stall timeout or since.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.main.reader == Reader::Stalled || self.paused_queue.track.reader == Reader::Stalled
    }

    /// Takes a train off the crossbar.
    #[inline]
    pub fn accept(&mut self, train: Train, items: impl Iterator<Item = T>) {
        if self.paused_queue.lane == Some(train.lane) {
            return self.paused_queue.accept(train, items);
        }
        self.main.push(items);
        self.main.trains.push_back((self.main.arrived, train));
    }

    /// Offers `port` what is not `paused`. It removes from the front of a queue what it takes.
    #[inline]
    pub fn transmit(
        &mut self,
        now: Instant,
        paused: Lanes,
        mut port: impl FnMut(&mut VecDeque<T>),
    ) {
        let is_blocked = (paused != Lanes::NONE || self.paused_queue.lane.is_some())
            && self.shunt(now, paused, &mut port);
        self.main.transmit(now, self.stall_timeout, |queue| {
            if !is_blocked {
                port(queue);
            }
        });
        let is_refused = !self.main.queue.is_empty() && self.main.reader != Reader::Stalled;
        self.window.note_offer(now, is_refused);
    }

    /// Parks a paused lane or sends on one that was, and says whether the main queue must wait.
    #[cold]
    fn shunt(
        &mut self,
        now: Instant,
        paused: Lanes,
        port: &mut impl FnMut(&mut VecDeque<T>),
    ) -> bool {
        if self.paused_queue.lane.is_none() && paused != Lanes::ALL {
            self.park(if paused.contains(Lane::High) { Lane::High } else { Lane::Low });
        }
        let PausedQueue { track, lane: Some(lane), .. } = &mut self.paused_queue else {
            return true;
        };
        let (lane, was_stalled) = (*lane, track.reader == Reader::Stalled);
        track.transmit(now, self.stall_timeout, |queue| {
            if !paused.contains(lane) && !was_stalled {
                port(queue);
            }
        });
        if track.queue.is_empty() && !paused.contains(lane) {
            (track.reader, self.paused_queue.lane) = (Reader::Moving, None);
        }
        Lane::ALL.into_iter().any(|other| other != lane && paused.contains(other))
    }

    fn park(&mut self, lane: Lane) {
        let (main, paused_queue) = (&mut self.main, &mut self.paused_queue);
        let mut start = main.departed();
        for _ in 0..main.trains.len() {
            let (end, train) = main.trains.pop_front().expect("they were counted");
            let items = end.saturating_sub(start) as usize;
            start = start.max(end);
            if train.lane == lane {
                paused_queue.accept(train, main.queue.drain(..items));
            } else {
                main.queue.rotate_left(items);
                main.arrived += items as u64;
                main.trains.push_back((main.arrived, train));
            }
        }
        paused_queue.lane = Some(lane);
    }

    /// Hands over the items that are dropped because their reader has stalled.
    #[inline]
    pub fn take_stalled(&mut self, mut discard: impl FnMut(T)) {
        for track in [&mut self.main, &mut self.paused_queue.track] {
            if track.reader == Reader::Stalled {
                track.queue.drain(..).for_each(&mut discard);
            }
        }
    }

    /// Gives back the room of trains that have left: to its input for each speculative one, and
    /// to the arbiter for the rest together.
    #[inline]
    pub fn poll_room(&mut self, mut lend: impl FnMut(Credit), mut tell: impl FnMut(Notice)) {
        let PausedQueue { track, lane, freed, told } = &mut self.paused_queue;
        // A stalled lane stays on, so that its frames come and are dropped.
        let is_due = track.reader != Reader::Stalled && (*freed > Cells::ZERO || told == lane);
        let lane = lane.filter(|_| is_due);
        if std::mem::replace(told, lane) != lane {
            tell(Notice::Pause(Pause { output: self.port, lane }));
        }
        let (mut freed, mut drained) = (std::mem::take(freed), Cells::ZERO);
        while let Some(Train { input, output, mode, cells, .. }) =
            self.main.next_departed().or_else(|| track.next_departed())
        {
            drained += cells;
            match mode {
                Mode::Granted => freed += cells,
                Mode::Speculative => lend(Credit { input, output, cells }),
            }
        }
        let freed = self.window.settle(drained, freed);
        if freed > Cells::ZERO {
            tell(Notice::Freed(Freed { output: self.port, cells: freed }));
        }
    }
}
