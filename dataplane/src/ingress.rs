//! The ingress adapter: holds items until they may cross, and speaks ΔRGP for them.

use control::{Cells, Grant, Instant, Lane, Lanes, PerPort, PortId, PortSet, Request};

use crate::config::MOST_FRAMES_PER_CELL;
use crate::express::Express;
use crate::flood::FloodBudget;
use crate::voq::{Charge, Voqs, cost};
use crate::{AdapterConfig, BURST, Credit, Crossbar, Mode, Train, WhenFull};

/// One port's input side.
///
/// A driver asks [`is_ready`](Self::is_ready), enqueues up to [`BURST`] items, and calls
/// [`announce`](Self::announce). Between such rounds it hands in grants and credits.
#[derive(Debug)]
pub struct Ingress<T> {
    port: PortId,
    outputs: PortSet,
    when_full: WhenFull,
    voqs: Voqs<T>,
    /// In the low lane. An output has items here or in its VOQ, and never in both.
    express: PerPort<Express<T>>,
    queued: usize,
    lane_frames: usize,
    lane_room: [usize; Lane::COUNT],
    flood: FloodBudget,
    /// For each lane, the outputs whose VOQ has grown since the last announcement.
    unannounced: [PortSet; Lane::COUNT],
    credit: PerPort<Cells>,
    crossed: [u64; Mode::ALL.len()],
}

impl<T> Ingress<T> {
    /// An empty adapter for `port`.
    pub fn new(port: PortId, when_full: WhenFull, config: &AdapterConfig) -> Self {
        Self::towards(PortSet::first(config.outputs).without(port), port, when_full, config)
    }

    /// An adapter for each guest of a crossbar.
    pub fn guests(config: &AdapterConfig) -> Vec<Self> {
        let guest = |port| Self::new(PortId::new(port), WhenFull::Pause, &config.for_guests());
        (config.ports - config.guests..config.ports).map(guest).collect()
    }

    /// One whose items go to `outputs`.
    pub(crate) fn towards(
        outputs: PortSet,
        port: PortId,
        when_full: WhenFull,
        config: &AdapterConfig,
    ) -> Self {
        let most = |output| {
            if outputs.contains(output) { config.speculation_credit() } else { Cells::ZERO }
        };
        Self {
            express: PerPort::from_fn(|output| Express::new(most(output))),
            outputs,
            port,
            when_full,
            voqs: Voqs::new(config.ingress_frames()),
            queued: 0,
            lane_frames: config.queue_frames,
            lane_room: [config.queue_frames; Lane::COUNT],
            flood: FloodBudget::new(config),
            unannounced: Default::default(),
            credit: PerPort::from_fn(|_| config.speculation_credit()),
            crossed: Default::default(),
        }
    }

    /// Adds to a lane's budget. This allocates.
    #[cold]
    pub fn enlarge(&mut self, lane: Lane, items: usize) {
        self.voqs.enlarge(items);
        self.lane_room[lane.index()] += items;
    }

    /// Takes the settings that may change while it holds items.
    pub fn configure(&mut self, when_full: WhenFull, config: &AdapterConfig) {
        (self.when_full, self.flood.patience) = (when_full, config.flood_patience);
    }

    /// Its number on the crossbar.
    #[inline]
    pub fn port(&self) -> PortId {
        self.port
    }

    /// Where its items may go.
    #[inline]
    pub(crate) fn outputs(&self) -> PortSet {
        self.outputs
    }

    /// Items in all VOQs.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Items in one VOQ.
    #[inline]
    pub fn queued_for(&self, output: PortId, lane: Lane) -> usize {
        self.voqs.items(output, lane)
            + if lane == Lane::Low { self.express[output].len() } else { 0 }
    }

    /// Whether a sender to this VOQ should slow down: it waits for a grant, in a lane that is an
    /// eighth full. That comes before any [`pressure`](Self::pressure).
    #[inline]
    pub(crate) fn is_congested(&mut self, output: PortId, lane: Lane) -> bool {
        self.lane_room[lane.index()] < self.lane_frames - self.lane_frames / 8
            && self.voqs.get(output, lane).requested > Cells::ZERO
    }

    /// The lanes whose sender must be paused now, if `headroom` frames may still come after that.
    /// `before` is the last answer. A lane is paused from half full at the latest and from a
    /// quarter at the earliest, until it has half as much.
    #[inline]
    pub fn pressure(&self, headroom: usize, before: Lanes) -> Lanes {
        let all = self.lane_frames;
        let most = all.saturating_sub(headroom).clamp(all / 4, all / 2);
        Lanes::from_fn(|lane| {
            all - self.lane_room[lane.index()] >= most >> u8::from(before.contains(lane))
        })
    }

    /// Cells sent so far in `mode`.
    pub fn crossed(&self, mode: Mode) -> u64 {
        self.crossed[mode as usize]
    }

    /// Whether to take another burst from the port. When not, the sender is being held.
    /// `stalled` are the outputs whose frames are being dropped, as far as the driver knows.
    #[inline]
    pub fn is_ready(&mut self, now: Instant, stalled: PortSet) -> bool {
        self.when_full == WhenFull::Drop
            || (!self.flood.holds_input(now, stalled)
                && self.lane_room.iter().all(|&room| room >= BURST))
    }

    /// Queues an item of `len` bytes, or gives it back if there is no room.
    #[inline(always)]
    pub fn enqueue(&mut self, output: PortId, lane: Lane, item: T, len: usize) -> Result<(), T> {
        // When dropping, a VOQ may hold no more than it leaves free for the others.
        let reserved = match self.when_full {
            WhenFull::Pause => 0,
            WhenFull::Drop => self.queued_for(output, lane),
        };
        if self.lane_room[lane.index()] <= reserved {
            return Err(item);
        }
        if lane == Lane::Low && self.may_open_express(output) {
            self.express[output].open(self.credit[output]);
            self.unannounced[lane.index()].insert(output);
        }
        if let Err(item) = self.join_express(output, lane, item, len) {
            self.lane_room[lane.index()] -= 1;
            self.push(output, lane, item, len, Charge::Lane);
        }
        Ok(())
    }

    /// Where items are dropped, it must be too short to break the rule for that.
    #[inline]
    fn may_open_express(&self, output: PortId) -> bool {
        let most = self.credit[output].0 as usize * MOST_FRAMES_PER_CELL;
        most > 0
            && self.queued_for(output, Lane::Low) == 0
            && (self.when_full == WhenFull::Pause || self.lane_room[Lane::Low.index()] >= 2 * most)
    }

    /// A quicker [`enqueue`](Self::enqueue), which takes only an item that can follow others past
    /// an empty VOQ. Such an item has met no congestion.
    #[inline(always)]
    pub(crate) fn join_express(
        &mut self,
        output: PortId,
        lane: Lane,
        item: T,
        len: usize,
    ) -> Result<(), T> {
        if lane != Lane::Low || self.lane_room[Lane::Low.index()] == 0 {
            return Err(item);
        }
        self.express[output].push(item, cost(len))?;
        self.lane_room[Lane::Low.index()] -= 1;
        self.queued += 1;
        Ok(())
    }

    /// Says where the copies that follow are going.
    pub(crate) fn begin_flood(&mut self, audience: PortSet) {
        self.flood.audience = audience;
    }

    /// Queues a flooded copy in the same VOQ as unicast, so that neither overtakes the other.
    pub(crate) fn enqueue_copy(
        &mut self,
        output: PortId,
        lane: Lane,
        item: T,
        len: usize,
    ) -> Result<(), T> {
        if !self.flood.charge(output) {
            return Err(item);
        }
        self.push(output, lane, item, len, Charge::Flood);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, output: PortId, lane: Lane, item: T, len: usize, charge: Charge) {
        self.queued += 1;
        self.unannounced[lane.index()].insert(output);
        if lane == Lane::Low && self.express[output].is_open() {
            self.stop_express(output);
        }
        self.voqs.push(output, lane, item, cost(len), charge);
    }

    /// Its items will have to wait after all.
    #[inline(never)]
    fn stop_express(&mut self, output: PortId) {
        for (item, bytes) in self.express[output].close() {
            self.voqs.push(output, Lane::Low, item, bytes, Charge::Lane);
        }
    }

    /// Says whether it has crossed. The high lane may have spent its credit.
    #[inline]
    fn send_express(&mut self, output: PortId, crossbar: &mut impl Crossbar<T>) -> bool {
        let (express, lane, mode) = (&mut self.express[output], Lane::Low, Mode::Speculative);
        let (items, cells) = (express.len(), express.cells());
        if cells > self.credit[output] {
            self.stop_express(output);
            return false;
        }
        let train = Train { input: self.port, output, lane, mode, cells };
        crossbar.cross(train, express.close().map(|(item, _)| item));
        self.credit[output] -= cells;
        self.book(train, items, 0);
        true
    }

    /// Requests the cells that have arrived, or sends them at once if their VOQ was empty and
    /// its credit covers them.
    #[inline]
    pub fn announce(&mut self, crossbar: &mut impl Crossbar<T>) {
        for lane in Lane::ALL.into_iter().rev() {
            for output in std::mem::take(&mut self.unannounced[lane.index()]) {
                let is_express = lane == Lane::Low && self.express[output].is_open();
                if is_express && self.send_express(output, crossbar) {
                    continue;
                }
                let voq = self.voqs.get(output, lane);
                let cells = voq.unrequested();
                if cells == Cells::ZERO {
                    // They fit in the last cell requested.
                } else if voq.requested == Cells::ZERO && cells <= self.credit[output] {
                    self.credit[output] -= cells;
                    self.send(output, lane, cells, Mode::Speculative, crossbar);
                } else {
                    voq.requested += cells;
                    crossbar.request(Request { input: self.port, output, lane, cells });
                }
            }
        }
    }

    /// Sends the granted train.
    #[inline]
    pub fn handle_grant(&mut self, grant: Grant, crossbar: &mut impl Crossbar<T>) {
        self.voqs.get(grant.output, grant.lane).requested -= grant.cells;
        self.send(grant.output, grant.lane, grant.cells, Mode::Granted, crossbar);
    }

    /// Takes back speculation credit.
    #[inline]
    pub fn handle_credit(&mut self, credit: Credit) {
        self.credit[credit.output] += credit.cells;
    }

    #[inline]
    fn send(
        &mut self,
        output: PortId,
        lane: Lane,
        cells: Cells,
        mode: Mode,
        crossbar: &mut impl Crossbar<T>,
    ) {
        let train = Train { input: self.port, output, lane, mode, cells };
        let mut release = self.voqs.release(output, lane, cells);
        crossbar.cross(train, &mut release);
        let (items, flooded) = (release.items, release.flooded);
        self.book(train, items, flooded);
    }

    /// Takes the `items` that have crossed out of their budgets.
    #[inline]
    fn book(&mut self, train: Train, items: usize, flooded: usize) {
        self.crossed[train.mode as usize] += u64::from(train.cells.0);
        self.queued -= items;
        self.lane_room[train.lane.index()] += items - flooded;
        if flooded > 0 {
            self.flood.refund(train.output, flooded);
        }
    }
}
