//! The ingress adapter: holds items until they may cross, and speaks ΔRGP for them.

use std::vec::Drain;

use control::{Cells, Grant, Instant, Lane, Lanes, PerPort, PortId, PortSet, Request};

use super::config::MAX_FRAMES_PER_CELL;
use super::express::Express;
use super::flood::FloodBudget;
use super::overflow::{Annotations, Overflow};
use super::voq::{Charge, Voqs, cost, weight};
use super::{AdapterConfig, BURST, Credit, Crossbar, Mode, Train, WhenFull};

/// One port's input side.
///
/// A driver asks [`is_ready`](Self::is_ready), enqueues up to [`BURST`] items, and calls
/// [`announce`](Self::announce). Between such rounds it hands in grants and credits.
#[derive(Debug)]
pub struct Ingress<T> {
    port: PortId,
    outputs: PortSet,
    /// Those of them that have no right to hold its sender.
    lossy: PortSet,
    when_full: WhenFull,

    voqs: Voqs<T>,
    /// What it has for a VOQ comes after all that is in that VOQ.
    overflow: Overflow,
    /// In the low lane. An output has items here or in its VOQ, and never in both.
    express: Express<T>,
    queued: usize,
    lane_frames: usize,
    lossy_frames: usize,
    /// By [`Charge`]. Flooded copies are limited by `flood` instead. A large send can overdraw it.
    room: [isize; Charge::COUNT],
    flood: FloodBudget,
    /// For each lane, the outputs whose VOQ has grown since the last announcement.
    unannounced: [PortSet; Lane::COUNT],
    /// What each output lends it to speculate with, and how much of that is in use.
    credit: Cells,
    spent: PerPort<Cells>,
    crossed: [u64; Mode::ALL.len()],
}

impl<T> Ingress<T> {
    /// An empty adapter for `port`.
    pub fn new(port: PortId, when_full: WhenFull, config: &AdapterConfig) -> Self {
        Self::towards(PortSet::first(config.outputs).without(port), port, when_full, config)
    }

    /// An adapter for each input of a crossbar that stands for a remote port.
    pub fn remote_inputs(config: &AdapterConfig) -> Vec<Self> {
        let remote_input =
            |port| Self::new(PortId::new(port), WhenFull::Pause, &config.for_remote_inputs());
        (config.ports - config.remote_inputs..config.ports).map(remote_input).collect()
    }

    /// One whose items go to `outputs`.
    pub(crate) fn towards(
        outputs: PortSet,
        port: PortId,
        when_full: WhenFull,
        config: &AdapterConfig,
    ) -> Self {
        Self {
            express: Express::new(outputs.len()),
            outputs,
            lossy: PortSet::EMPTY,
            overflow: Overflow::default(),
            port,
            when_full,

            voqs: Voqs::new(config.ingress_frames()),
            queued: 0,
            lane_frames: config.queue_frames,
            lossy_frames: config.lossy_frames,
            room: [config.queue_frames, config.queue_frames, config.lossy_frames, 0]
                .map(|room| room as isize),
            flood: FloodBudget::new(config),
            unannounced: Default::default(),
            credit: config.speculation_credit(),
            spent: PerPort::default(),
            crossed: Default::default(),
        }
    }

    /// Adds to a lane's budget. Queueing that many more items allocates.
    #[cold]
    pub fn enlarge(&mut self, lane: Lane, items: usize) {
        self.room[Charge::of(lane) as usize] += items as isize;
    }

    /// Takes the settings that may change while it holds items. This allocates if its port had gone.
    pub fn configure(&mut self, when_full: WhenFull, config: &AdapterConfig) {
        (self.when_full, self.flood.patience) = (when_full, config.flood_patience);
        self.express.provide(self.outputs.len());
    }

    /// Takes its share of each output, which depends on how many ports the crossbar has now.
    pub(crate) fn take_share(&mut self, config: &AdapterConfig) {
        (self.credit, self.flood.limit) = (config.speculation_credit(), config.flood_frames());
    }

    /// Gives back the memory that it can, because its port has gone. This allocates.
    pub(crate) fn release_memory(&mut self) {
        self.overflow.resize(0);
        if self.queued == 0 {
            self.voqs.release_memory();
            self.express = Express::new(0);
        }
    }

    /// Names the outputs that lose their own excess, and never hold this input.
    pub fn set_lossy_outputs(&mut self, outputs: PortSet) {
        // A sender that such an output is holding already is let go, as far as there is room.
        for output in outputs - std::mem::replace(&mut self.lossy, outputs) {
            self.stop_express(output);
            for lane in Lane::ALL {
                let moved =
                    self.voqs.recharge(output, lane, Charge::Lossy, self.room(Charge::Lossy));
                self.room[Charge::Lossy as usize] -= moved as isize;
                self.room[Charge::of(lane) as usize] += moved as isize;
            }
        }
    }

    /// Gives an input that [drops](WhenFull::Drop) room for this many bytes beyond its VOQs. Its
    /// driver must then call [`refill`](Self::refill). This allocates.
    pub fn resize_overflow(&mut self, bytes: usize) {
        self.overflow.resize(bytes);
    }

    /// Its number on the crossbar.
    #[inline]
    pub fn port(&self) -> PortId {
        self.port
    }

    /// The cells that it may send to `output` without asking.
    #[inline]
    pub fn credit(&self, output: PortId) -> Cells {
        Cells(self.credit.0.saturating_sub(self.spent[output].0))
    }

    /// Items for all outputs.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queued
    }

    /// Items for one output, in one lane.
    pub fn queued_for(&self, output: PortId, lane: Lane) -> usize {
        self.voqs.items(output, lane)
            + self.in_express(output, lane)
            + self.overflow.frames(output, lane)
    }

    /// The next item of a VOQ that waits for a grant.
    #[inline]
    pub(crate) fn oldest(&self, output: PortId, lane: Lane) -> Option<&T> {
        let express = self.express.trains[output].first().filter(|_| lane == Lane::Low);
        express.or_else(|| self.voqs.head(output, lane))
    }

    #[inline]
    fn in_express(&self, output: PortId, lane: Lane) -> usize {
        if lane == Lane::Low { self.express.trains[output].len() } else { 0 }
    }

    /// The weight of a VOQ.
    #[inline]
    fn in_voq(&self, output: PortId, lane: Lane) -> usize {
        self.voqs.weight(output, lane) + self.in_express(output, lane)
    }

    #[inline(always)]
    fn room(&self, charge: Charge) -> usize {
        self.room[charge as usize].max(0) as usize
    }

    #[inline(always)]
    fn charge(&self, output: PortId, lane: Lane) -> Charge {
        if self.is_lossy(output) { Charge::Lossy } else { Charge::of(lane) }
    }

    #[inline(always)]
    pub(crate) fn is_lossy(&self, output: PortId) -> bool {
        self.lossy.contains(output)
    }

    /// Whether a sender to this VOQ should slow down, however short the wait has been: the VOQ
    /// waits for a grant, and an eighth of the space for it is taken. That comes before any
    /// [`pressure`](Self::pressure) and any drop.
    #[inline]
    pub(crate) fn is_congested(&mut self, output: PortId, lane: Lane) -> bool {
        let is_filling = match self.charge(output, lane) {
            Charge::Lossy => self.room(Charge::Lossy) < self.lossy_frames - self.lossy_frames / 8,
            _ if self.overflow.exists() => self.overflow.is_an_eighth_full(),
            charge => self.room(charge) < self.lane_frames - self.lane_frames / 8,
        };
        is_filling && self.voqs.get(output, lane).requested > Cells::ZERO
    }

    /// The lanes whose sender must be paused now, if `headroom` frames may still come after that.
    /// `before` is the last answer. A lane is paused from half full at the latest and from a
    /// quarter at the earliest, until it has half as much.
    #[inline]
    pub fn pressure(&self, headroom: usize, before: Lanes) -> Lanes {
        let all = self.lane_frames;
        let most = all.saturating_sub(headroom).clamp(all / 4, all / 2);
        Lanes::from_fn(|lane| {
            all - self.room(Charge::of(lane)) >= most >> u8::from(before.contains(lane))
        })
    }

    /// Cells sent so far in `mode`.
    pub fn crossed(&self, mode: Mode) -> u64 {
        self.crossed[mode as usize]
    }

    /// Whether it has room for another burst, whichever outputs are stalled. If not, ask
    /// [`is_ready`](Self::is_ready).
    #[inline]
    pub(crate) fn is_plainly_ready(&self) -> bool {
        !self.flood.is_any_full()
            && Lane::ALL.into_iter().all(|lane| self.room(Charge::of(lane)) >= BURST)
    }

    /// Whether to take another burst from the port. When not, the sender is being held.
    /// `stalled` are the outputs whose frames are being dropped, as far as the driver knows.
    #[inline]
    pub fn is_ready(&mut self, now: Instant, stalled: PortSet) -> bool {
        self.when_full == WhenFull::Drop
            || (!self.flood.holds_input(now, stalled, self.lossy)
                && Lane::ALL.into_iter().all(|lane| self.room(Charge::of(lane)) >= BURST))
    }

    /// As [`is_ready`](Self::is_ready), for a burst that can wait elsewhere. A VOQ then gets only a
    /// part of the room, so that a slow output leaves the input free for the others.
    #[inline]
    pub(crate) fn has_room_for_burst(
        &mut self,
        now: Instant,
        stalled: PortSet,
        output: PortId,
        lane: Lane,
    ) -> bool {
        let most = (self.room(Charge::of(lane)) / 3).min(4 * BURST);
        (self.in_voq(output, lane) <= most || self.is_lossy(output))
            && (self.is_plainly_ready() || self.is_ready(now, stalled))
    }

    /// Whether items that are so charged are dropped when their budget is spent.
    #[inline(always)]
    fn drops(&self, charge: Charge) -> bool {
        self.when_full == WhenFull::Drop || charge == Charge::Lossy
    }

    /// When dropping, a VOQ may hold no more than it leaves free for the others.
    #[inline(always)]
    fn has_room(&self, output: PortId, lane: Lane, charge: Charge) -> bool {
        self.room(charge) > if self.drops(charge) { self.in_voq(output, lane) } else { 0 }
    }

    /// Queues an item of `len` bytes, or gives it back if there is no room.
    #[inline(always)]
    pub fn enqueue(&mut self, output: PortId, lane: Lane, item: T, len: usize) -> Result<(), T> {
        let charge = self.charge(output, lane);
        if !self.has_room(output, lane, charge) || self.overflow.waiting(lane).contains(output) {
            // Lossy outputs share a budget, which others can use up. Each has its budget for flooded
            // copies to fall back on.
            let is_lossy = charge == Charge::Lossy;
            return if is_lossy { self.push_copy(output, lane, item, len) } else { Err(item) };
        }
        if lane == Lane::Low && self.in_voq(output, lane) == 0 {
            self.express.open(output, self.express_cells(charge));
            self.unannounced[lane.index()].insert(output);
        }
        if let Err(item) = self.join_express(output, lane, item, len) {
            self.push(output, lane, item, len, charge);
        }
        Ok(())
    }

    /// Where items are dropped, an express train must be too short to break the rule for that.
    #[inline]
    fn express_cells(&self, charge: Charge) -> Cells {
        let safe = Cells((self.room(charge) / (2 * MAX_FRAMES_PER_CELL)) as u32);
        if self.drops(charge) { safe.min(Express::<T>::CELLS) } else { Express::<T>::CELLS }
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
        if lane != Lane::Low || self.room(Charge::LowLane) == 0 {
            return Err(item);
        }
        self.express.trains[output].push(item, cost(len))?;
        self.room[Charge::LowLane as usize] -= 1;
        self.queued += 1;
        Ok(())
    }

    /// Does what [`join_express`](Self::join_express) would in the low lane for the first of `frames`,
    /// as far as one that it would refuse, and returns how many it has taken.
    #[inline(always)]
    pub(crate) fn join_express_until_refused(
        &mut self,
        frames: &mut Drain<T>,
        outputs: &[PortId],
        lens: &[u16],
    ) -> usize {
        let most = outputs.len().min(self.room(Charge::LowLane));
        let joined = self.express.join(frames, &outputs[..most], lens);
        self.room[Charge::LowLane as usize] -= joined as isize;
        self.queued += joined;
        joined
    }

    /// Keeps a copy of a frame that its VOQ had no room for, and says whether it could. `discard`
    /// is shown the frames of longer queues that are dropped to make room.
    pub(crate) fn overflow(
        &mut self,
        output: PortId,
        lane: Lane,
        frame: &[u8],
        annotations: Annotations,
        mut discard: impl FnMut(&[u8]),
    ) -> bool {
        if lane == Lane::Low {
            self.stop_express(output);
        }
        let is_kept = self.overflow.push(output, lane, frame, annotations, |lost| {
            self.queued -= 1;
            discard(lost);
        });
        self.queued += usize::from(is_kept);
        is_kept
    }

    /// Whether it has an overflow buffer.
    #[inline]
    pub(crate) fn can_overflow(&self) -> bool {
        self.overflow.exists()
    }

    /// Whether it is in need of [`refill`](Self::refill).
    #[inline]
    pub fn has_overflowed(&self) -> bool {
        !self.overflow.is_empty()
    }

    /// Moves frames from the overflow buffer into the VOQs that have room again. Announce them next.
    ///
    /// `restore` makes an item of so many bytes with those annotations, if it has a buffer, and
    /// lets its last argument fill it.
    pub fn refill(
        &mut self,
        mut restore: impl FnMut(usize, Annotations, &mut dyn FnMut(&mut [u8])) -> Option<T>,
    ) {
        for lane in Lane::ALL {
            for output in self.overflow.waiting(lane) {
                let charge = self.charge(output, lane);
                while self.has_room(output, lane, charge)
                    && let Some((len, annotations)) = self.overflow.peek(output, lane)
                    && let Some(item) = restore(len, annotations, &mut |frame| {
                        self.overflow.pop(output, lane, frame)
                    })
                {
                    self.queued -= 1;
                    self.push(output, lane, item, len, charge);
                }
            }
        }
    }

    /// Says where the copies that follow are going.
    pub(crate) fn begin_flood(&mut self, audience: PortSet) {
        self.flood.audience = audience - self.lossy;
    }

    /// Queues a flooded copy in the same VOQ as unicast, so that neither overtakes the other.
    pub(crate) fn enqueue_copy(
        &mut self,
        output: PortId,
        lane: Lane,
        item: T,
        len: usize,
    ) -> Result<(), T> {
        match self.is_lossy(output) {
            true => self.enqueue(output, lane, item, len),
            false => self.push_copy(output, lane, item, len),
        }
    }

    #[inline(never)]
    fn push_copy(&mut self, output: PortId, lane: Lane, item: T, len: usize) -> Result<(), T> {
        if self.overflow.waiting(lane).contains(output) || !self.flood.charge(output) {
            return Err(item);
        }
        self.push(output, lane, item, len, Charge::Flood);
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, output: PortId, lane: Lane, item: T, len: usize, charge: Charge) {
        self.queued += 1;
        if charge != Charge::Flood {
            self.room[charge as usize] -= isize::from(weight(cost(len)));
        }
        self.unannounced[lane.index()].insert(output);
        if lane == Lane::Low && self.express.trains[output].is_open() {
            self.stop_express(output);
        }
        self.voqs.push(output, lane, item, cost(len), charge);
    }

    /// Its items will have to wait after all, so those for a lossy output leave the lane's budget.
    #[inline(never)]
    fn stop_express(&mut self, output: PortId) {
        let wanted = self.charge(output, Lane::Low);
        for (item, bytes) in self.express.close(output) {
            self.room[Charge::LowLane as usize] += 1;
            let charge = if self.room[wanted as usize] > 0 { wanted } else { Charge::LowLane };
            self.room[charge as usize] -= 1;
            self.voqs.push(output, Lane::Low, item, bytes, charge);
        }
    }

    /// Requests the cells that have arrived, or sends them at once if their VOQ was empty and
    /// its credit covers them.
    #[inline]
    pub fn announce(&mut self, crossbar: &mut impl Crossbar<T>) {
        for lane in Lane::ALL.into_iter().rev() {
            if self.unannounced[lane.index()].is_empty() {
                continue;
            }
            for output in std::mem::take(&mut self.unannounced[lane.index()]) {
                let (input, credit) = (self.port, self.credit(output));
                let (express, voq) =
                    (&mut self.express.trains[output], self.voqs.get(output, lane));
                let is_express = lane == Lane::Low && express.is_open();
                let cells = if is_express { express.cells() } else { voq.unrequested() };
                if cells == Cells::ZERO {
                    // They fit in the last cell requested.
                } else if voq.requested == Cells::ZERO && cells <= credit {
                    self.spent[output] += cells;
                    self.send(
                        Train { input, output, lane, mode: Mode::Speculative, cells },
                        crossbar,
                    );
                } else {
                    voq.requested += cells;
                    crossbar.request(Request { input, output, lane, cells });
                    match is_express {
                        true if self.lossy.contains(output) => self.stop_express(output),
                        true => express.seal(),
                        false => {}
                    }
                }
            }
        }
    }

    /// Sends the granted train.
    #[inline]
    pub fn handle_grant(&mut self, grant: Grant, crossbar: &mut impl Crossbar<T>) {
        let (input, Grant { output, lane, cells, .. }) = (self.port, grant);
        self.voqs.get(output, lane).requested -= cells;
        if lane == Lane::Low && self.express.trains[output].cells() > cells {
            self.stop_express(output);
        }
        self.send(Train { input, output, lane, mode: Mode::Granted, cells }, crossbar);
    }

    /// Takes back speculation credit.
    #[inline]
    pub fn handle_credit(&mut self, credit: Credit) {
        self.spent[credit.output] -= credit.cells;
    }

    /// Sends the express train if there is one, which then has the same cells, and takes the items
    /// out of their budgets.
    #[inline]
    fn send(&mut self, train: Train, crossbar: &mut impl Crossbar<T>) {
        self.crossed[train.mode as usize] += u64::from(train.cells.0);
        if let items @ 1.. = self.in_express(train.output, train.lane) {
            crossbar.cross(train, self.express.close(train.output).map(|(item, _)| item));
            self.room[Charge::LowLane as usize] += items as isize;
            return self.queued -= items;
        }
        let mut release = self.voqs.release(train.output, train.lane, train.cells);
        crossbar.cross(train, &mut release);
        self.queued -= release.items;
        for charge in [Charge::LowLane, Charge::HighLane, Charge::Lossy] {
            self.room[charge as usize] += release.charges.get(charge) as isize;
        }
        if let copies @ 1.. = release.charges.get(Charge::Flood) {
            self.flood.refund(train.output, copies);
        }
    }
}
