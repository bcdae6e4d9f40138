//! One end of a link between two switches, after the DS-Link over fibre.
//!
//! Every frame has a [`Status`], which says all that the other end needs and says it whole. So a
//! lost acknowledgement, credit, XON or XOFF is made good by any later frame.
//!
//! To start, an end sends XON with its epoch until that is echoed, which is XONACK. It then has a
//! test frame of full size looped back, which proves the link and measures its round trip.

mod health;
mod receiver;
mod sender;

use std::time::Duration;

use control::{Instant, RoundTrip};

use self::health::Health;
pub(super) use self::receiver::Receipt;
use self::receiver::Receiver;
pub(super) use self::sender::Progress;
use self::sender::Sender;

use super::{Channel, Channels, LinkConfig, LinkCounters, LinkState, LinkStatus};
use crate::transport::{Sequence, Wait};

use crate::transport::session::{Epoch, Session, Verdict};

/// A link that is still testing after this many hellos will go on so.
const TEST_PINGS: u32 = 16;

/// Asks to be sent back at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ping {
    /// The low bits of its sender's clock.
    pub stamp: u32,
    /// Whether its frame is padded to full size, both ways.
    pub is_test: bool,
}

/// What one end of a link tells the other in each frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub(super) epochs: [Epoch; 2],
    pub(super) serial: Sequence,
    pub(super) progress: Progress,
    pub(super) receipt: Receipt,
    pub(super) ping: Option<Ping>,
    pub(super) echo: Option<Ping>,
}

impl Status {
    /// How many packets its frame has.
    #[inline]
    pub fn packets(&self) -> usize {
        self.progress.packets.into()
    }

    /// Whether its frame is to be padded to full size.
    #[inline]
    pub(super) fn is_test(&self) -> bool {
        self.ping.into_iter().chain(self.echo).any(|ping| ping.is_test)
    }
}

/// Carries items of type `T` in order, once, and never more than the other end has room for.
///
/// For a frame that arrives, a driver calls [`handle_status`](Self::handle_status). If that says
/// so, it calls [`accept`](Self::accept) for each packet and then [`end_frame`](Self::end_frame).
/// To make a frame, it takes what [`repeat`](Self::repeat) has, [`send`](Self::send)s more, and
/// ends with [`poll_status`](Self::poll_status). The time never goes back.
#[derive(Debug)]
pub struct Link<T> {
    sender: Sender<T>,
    receiver: Receiver,
    session: Session,
    state: LinkState,
    /// Of the last status sent, and of the last one heard.
    serials: [Sequence; 2],
    echo: Option<Ping>,
    hello_at: Instant,
    /// When to ask again, if it is waiting for the other end.
    retry_at: Instant,
    patience: Duration,
    one_way: Wait,
    /// Sent since the session opened, while it is testing.
    test_pings: u32,
    round_trip: RoundTrip,
    health: Health,
    counters: LinkCounters,
    config: LinkConfig,
    rng: fastrand::Rng,
}

impl<T> Link<T> {
    /// `seed` must differ from one start to the next, since epochs are drawn from it.
    pub fn new(config: LinkConfig, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (state, serials, echo, hello_at, retry_at, one_way, round_trip, counters) =
            Default::default();
        Self {
            sender: Sender::new(),
            receiver: Receiver::new(&config),
            session: Session::new(&mut rng),
            state,
            serials,
            echo,
            hello_at,
            retry_at,
            patience: config.hello_period(),
            one_way,
            test_pings: 0,
            health: Health::default(),
            round_trip,
            counters,
            config,
            rng,
        }
    }

    /// Takes now all the memory that it could ever need.
    pub(super) fn reserve(&mut self) {
        self.sender.reserve(self.config.buffer);
    }

    #[inline]
    pub(super) fn is_up(&self) -> bool {
        self.state == LinkState::Up
    }

    #[inline]
    pub(super) fn failures(&self) -> u64 {
        self.counters.failures
    }

    #[inline]
    pub(super) fn one_way(&self) -> Wait {
        self.one_way
    }

    /// How long its packets have been taking, if that has stayed far above its round trip.
    pub(super) fn take_standing_delay(&mut self, now: Instant) -> Option<Duration> {
        self.health.take_standing_delay(now)
    }

    /// How it stands.
    pub fn status(&self) -> LinkStatus {
        let (round_trip, xoff_at) = (self.round_trip.mean(), self.receiver.xoff_at());
        let fails_test = self.state == LinkState::Testing && self.test_pings > TEST_PINGS;
        LinkStatus {
            state: self.state,
            fails_test,
            is_slow: false,
            round_trip,
            xoff_at,
            counters: self.counters,
        }
    }

    /// Gives `done` the items that it need no longer keep, and says whether to read the frame's
    /// packets.
    #[inline]
    pub fn handle_status(&mut self, now: Instant, status: &Status, done: impl FnMut(T)) -> bool {
        let was_open = self.session.is_open();
        match self.session.judge(now, status.epochs) {
            Verdict::Current if !was_open => {
                (self.state, self.hello_at) = (LinkState::Testing, now)
            }
            Verdict::Current if self.serials[1].is_before(status.serial) => {}
            Verdict::Restarted => {
                self.start_afresh(done);
                return false;
            }
            _ => return false,
        }
        (self.serials[1], self.retry_at) = (status.serial, now + self.patience);
        self.echo = status.ping.or(self.echo);
        if let Some(echo) = status.echo {
            self.measure(now, echo);
        }
        self.sender.handle_receipt(&status.receipt, self.config.buffer, done);
        self.health.note_receipt(now, self.sender.position());
        self.receiver.begin_frame(&status.progress);
        self.is_up()
    }

    #[cold]
    fn measure(&mut self, now: Instant, echo: Ping) {
        let sample = Wait((now.as_nanos() as u32).wrapping_sub(echo.stamp)).duration();
        self.round_trip.record(sample);
        self.health.note_round_trip(sample);
        let mean = self.round_trip.mean().unwrap_or_default();
        self.one_way = Wait::of(mean / 2);
        self.patience = self.round_trip.timeout(self.config.hello_period() / 16, 0);
        self.receiver.tune(mean, &self.config);
        if echo.is_test {
            self.state = LinkState::Up;
        }
    }

    /// Says whether the frame's next packet is to be kept. If so, it has a place in `channel`
    /// until that is [`free`](Self::free)d.
    #[inline]
    pub fn accept(&mut self, channel: Channel) -> bool {
        self.receiver.accept(channel, self.config.buffer, &mut self.counters)
    }

    /// Notes whether any packet up to the end of the frame is missing.
    #[inline]
    pub fn end_frame(&mut self, status: &Status) {
        self.receiver.end_frame(&status.progress);
    }

    /// A packet that was accepted has left its buffer.
    #[inline]
    pub fn free(&mut self, channel: Channel) {
        self.receiver.free(channel);
    }

    /// Starts again if the other end has been silent for too long, or if it answers and no packet gets
    /// through. The self-test then decides whether the link comes back. `done` gets what is lost.
    #[inline]
    pub fn handle_timeout(&mut self, now: Instant, done: impl FnMut(T)) {
        let dead_after = self.config.dead_after;
        let is_silent = self.session.heard_at().is_some_and(|heard| now.since(heard) > dead_after);
        if is_silent || self.health.is_stuck(now, dead_after / 2) {
            self.start_afresh(done);
        }
    }

    #[cold]
    fn start_afresh(&mut self, done: impl FnMut(T)) {
        self.counters.failures += u64::from(self.is_up());
        self.sender.reset(done);
        self.receiver.reset();
        (self.state, self.echo, self.round_trip, self.health) = Default::default();
        self.session = Session::new(&mut self.rng);
    }

    /// The next item that must go again, if `fits`. Nothing new goes while there is one.
    #[inline]
    pub fn repeat(&mut self, fits: impl FnOnce(&T) -> bool) -> Option<&T> {
        self.sender.repeat(fits).inspect(|_| self.counters.repeated += 1)
    }

    /// Those of `channels` in which a new item may be sent.
    #[inline]
    pub(super) fn open(&self, channels: Channels) -> Channels {
        if self.is_up() { self.sender.open(channels) } else { Channels::default() }
    }

    /// Whether a new item may be sent in `channel`.
    #[inline]
    pub fn is_open(&self, channel: Channel) -> bool {
        !self.open(channel.alone()).is_empty()
    }

    /// Keeps an item that is in the frame being made. Its channel is open.
    #[inline]
    pub fn send(&mut self, channel: Channel, item: T) {
        self.counters.sent += 1;
        self.sender.send(channel, item);
    }

    /// Ends a frame, if there is any reason to send one. `has_more` is whether items are waiting.
    #[inline]
    pub fn poll_status(&mut self, now: Instant, has_more: bool) -> Option<Status> {
        let is_waiting = self.is_up() && (has_more || self.sender.is_waiting());
        let is_asking = now >= self.hello_at || (is_waiting && now >= self.retry_at);
        let has_news = self.sender.has_packets() || self.receiver.has_news || self.session.has_news;
        if !(is_asking || has_news || self.echo.is_some()) {
            return None;
        }
        let ping = is_asking.then(|| {
            self.hello_at = now + self.config.hello_period();
            // Every other one, so that a link that fails the test is still heard.
            self.test_pings =
                if self.state == LinkState::Testing { self.test_pings.wrapping_add(1) } else { 0 };
            Ping { stamp: now.as_nanos() as u32, is_test: self.test_pings % 2 == 1 }
        });
        (self.serials[0], self.retry_at) = (self.serials[0].plus(1), now + self.patience);
        self.session.has_news = false;
        let progress = self.sender.end_frame();
        self.health.note_sent(now, progress);
        Some(Status {
            epochs: self.session.epochs(),
            serial: self.serials[0],
            progress,
            receipt: self.receiver.receipt(),
            ping,
            echo: self.echo.take(),
        })
    }
}
