//! The arbiter between hosts, where links and not work clock the slots.
//!
//! Each link has its own clock: an input is held until its last train has had time to leave, and
//! an output's room comes back at the link's rate, less what control messages take of it. A slot
//! runs whenever a free input has cells for an output with room.
//!
//! One clock for all would waste a long slot on each short train, and would leave a third of three
//! links idle whenever the other two were matched to each other.

use std::time::Duration;

use crate::{
    Answer, Arbiter, ArbiterConfig, Cells, Freed, Instant, Lane, Line, Pacer, PerPort64, Petition,
    PortId, PortSet64, Request,
};

/// More than any window, so that nothing that a node says can overflow a counter.
const MAX_OWED: Cells = Cells(1 << 20);

/// Decides which node's uplink sends to which.
#[derive(Debug)]
pub struct PacedArbiter {
    arbiter: Arbiter,
    line: Line,
    slot_cells: Cells,
    /// How many such lines each node has.
    lines: PerPort64<u32>,
    uplinks: PerPort64<Pacer>,
    held: PortSet64,
    slots: u64,
    /// By input and output: requested and not yet issued, whether booked or not.
    owed: Box<PerPort64<PerPort64<Cells>>>,
    downlinks: PerPort64<Pacer>,
    /// Granted cells whose room has not come back, and the outputs that have any.
    passing: PerPort64<Cells>,
    busy: PortSet64,
    off: PortSet64,
}

impl PacedArbiter {
    /// `slack` is as for a [`Pacer`]. Of `config`, the pipeline and the egress room are not used.
    pub fn new(config: ArbiterConfig, line: Line, slack: Duration) -> Self {
        let egress_cells = config.slot_cells + config.slot_cells;
        Self {
            arbiter: Arbiter::for_links(ArbiterConfig { egress_cells, ..config }),
            line,
            slot_cells: config.slot_cells,
            lines: PerPort64::from_fn(|_| 1),
            uplinks: PerPort64::from_fn(|_| Pacer::new(slack)),
            held: PortSet64::EMPTY,
            slots: 0,
            owed: Box::default(),
            downlinks: PerPort64::from_fn(|_| Pacer::new(slack)),
            passing: PerPort64::default(),
            busy: PortSet64::EMPTY,
            off: PortSet64::EMPTY,
        }
    }

    /// Slots run so far.
    pub fn slots(&self) -> u64 {
        self.slots
    }

    /// An answer must go behind the grants that have been issued, and before any others.
    #[inline]
    pub fn handle(&mut self, input: PortId, output: PortId, petition: Petition) -> Option<Answer> {
        let owed = &mut self.owed[input][output];
        let change = match petition {
            Petition::Census(number) => return Some(Answer::Count(number, *owed)),
            Petition::Request(cells) => i64::from(cells.0),
            Petition::Adjust(cells) => i64::from(cells),
        };
        let cells = Cells(change.unsigned_abs() as u32);
        let mut request = Request { input, output, lane: Lane::Low, cells };
        if change < 0 {
            *owed -= self.arbiter.withdraw(request);
        } else {
            request.cells = cells.min(MAX_OWED - *owed);
            if request.cells > Cells::ZERO {
                *owed += request.cells;
                self.arbiter.handle_request(request);
            }
        }
        None
    }

    /// Drops what is owed to a node that has gone, and switches its output on.
    pub fn forget(&mut self, node: PortId) {
        for output in PortSet64::first(crate::MAX_RADIX) {
            self.handle(node, output, Petition::Adjust(i32::MIN));
        }
        self.off.remove(node);
    }

    /// As [`forget`](Self::forget), and drops what others are owed for it too.
    pub fn remove(&mut self, node: PortId) {
        self.forget(node);
        for input in PortSet64::first(crate::MAX_RADIX) {
            self.handle(input, node, Petition::Adjust(i32::MIN));
        }
    }

    /// A node with several uplinks may send and receive that many times as much.
    #[inline]
    pub fn set_lines(&mut self, node: PortId, lines: u32) {
        self.lines[node] = lines.max(1);
    }

    /// An output that is off gets no more grants than it has room for already.
    #[inline]
    pub fn switch(&mut self, output: PortId, is_off: bool) {
        self.off.set(output, is_off);
    }

    /// Notes that a control message has taken some of the link to `output`.
    #[inline]
    pub fn charge(&mut self, now: Instant, output: PortId, bytes: usize) {
        self.downlinks[output].spend(now, self.line.time_for_bytes(bytes) / self.lines[output]);
    }

    /// When [`poll`](Self::poll) will next have something to do.
    pub fn deadline(&self) -> Option<Instant> {
        let room =
            (self.busy - self.off).into_iter().map(|output| self.downlinks[output].free_at());
        let inputs = self.held.into_iter().map(|input| self.uplinks[input].free_at());
        room.chain(inputs).chain((!self.arbiter.is_idle()).then(Instant::default)).min()
    }

    /// Runs the slots that are due. `grant` takes the input, the output and the cells.
    #[inline]
    pub fn poll(&mut self, now: Instant, mut grant: impl FnMut(PortId, PortId, Cells)) {
        loop {
            self.free_room(now);
            self.held =
                self.held.into_iter().filter(|&input| !self.uplinks[input].is_free(now)).collect();
            self.arbiter.hold(self.held);
            if self.arbiter.is_idle() {
                return;
            }
            self.arbiter.run_slot(|train| {
                self.uplinks[train.input]
                    .spend(now, self.line.time_for(train.cells) / self.lines[train.input]);
                self.held.insert(train.input);
                self.owed[train.input][train.output] -= train.cells;
                self.passing[train.output] += train.cells;
                self.busy.insert(train.output);
                grant(train.input, train.output, train.cells);
            });
            self.slots += 1;
        }
    }

    #[inline]
    fn free_room(&mut self, now: Instant) {
        for output in self.busy - self.off {
            let (passing, downlink) = (&mut self.passing[output], &mut self.downlinks[output]);
            while *passing > Cells::ZERO && downlink.is_free(now) {
                let cells = self.slot_cells.min(*passing);
                *passing -= cells;
                downlink.spend(now, self.line.time_for(cells) / self.lines[output]);
                self.arbiter.handle_freed(Freed { output, cells });
            }
            self.busy.set(output, *passing > Cells::ZERO);
        }
    }
}
