//! The ingress adapter: holds items until they may cross, and speaks ΔRGP for them.

use control::{Cells, Grant, Instant, Lane, Lanes, PerPort, PortId, PortSet, Request};

use crate::flood::FloodBudget;
use crate::voq::{Charge, Voqs};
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
        Self {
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
    pub fn queued_for(&self, output: PortId, lane: Lane) -> usize {
        self.voqs.items(output, lane)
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
            WhenFull::Drop => self.voqs.get(output, lane).items as usize,
        };
        if self.lane_room[lane.index()] <= reserved {
            return Err(item);
        }
        self.lane_room[lane.index()] -= 1;
        self.push(output, lane, item, len, Charge::Lane);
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
        self.voqs.push(output, lane, item, len, charge);
        self.queued += 1;
        self.unannounced[lane.index()].insert(output);
    }

    /// Requests the cells that have arrived, or sends them at once if their VOQ was empty and
    /// its credit covers them.
    #[inline]
    pub fn announce(&mut self, crossbar: &mut impl Crossbar<T>) {
        for lane in Lane::ALL.into_iter().rev() {
            for output in std::mem::take(&mut self.unannounced[lane.index()]) {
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
        let mut release = self.voqs.release(output, lane, cells);
        crossbar.cross(Train { input: self.port, output, lane, mode, cells }, &mut release);
        self.crossed[mode as usize] += u64::from(cells.0);
        self.queued -= release.items;
        self.lane_room[lane.index()] += release.items - release.flooded;
        if release.flooded > 0 {
            self.flood.refund(output, release.flooded);
        }
    }
}
