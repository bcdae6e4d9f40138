//! The source's half of speculative reservation (SRP), towards one node.
//!
//! Frames wait in their port's ingress adapter. Its requests become reservations, and it is given
//! each grant at the granted time. What it sends speculatively is kept until the destination has
//! accepted it, and if that refuses, the next grants go to sending it again.

use std::collections::VecDeque;
use std::time::Duration;

use control::{Cells, Grant, Instant, Lane, PortId, PortSet64};

use super::config::Tuning;
use super::record::{Record, Violation};
use super::sender::Sender;
use super::{Counters, FabricConfig, NodeId};
use crate::crossbar::{Credit, Mode, Permit, Train};
use crate::frame::DropReason;

/// Further grants join the last one.
const MAX_GRANTS: usize = 64;

/// The grant that an adapter has been given, and has not answered with a train.
#[derive(Clone, Copy, Debug, Default)]
struct Outstanding {
    cells: Cells,
    /// Its session has ended, so the train is dropped.
    is_void: bool,
}

/// One port's traffic.
#[derive(Debug)]
struct Flow<F> {
    /// Requested by the adapter and not yet granted to it, and the part of that not yet reserved.
    requested: Cells,
    unreserved: Cells,
    /// Reserved or refused, and not yet granted by the destination.
    expected: Cells,
    /// Each with its start time.
    grants: VecDeque<(Instant, Cells)>,
    /// Granted, due, and not yet used.
    due: Cells,
    outstanding: Option<Outstanding>,
    /// Speculative trains with their numbers of frames: first the `refused`, then the unanswered.
    trains: VecDeque<(Cells, usize)>,
    refused: usize,
    frames: VecDeque<F>,
}

#[derive(Debug)]
pub(super) struct Source<F> {
    node: NodeId,
    tuning: Tuning,
    flows: Vec<Flow<F>>,
    /// The flows that have something reserved or still to reserve.
    active: PortSet64,
    turn: PortId,
    /// In outstanding grants.
    promised: usize,
}

/// Where a source's work goes.
pub(super) struct Outlets<'a> {
    pub sender: &'a mut Sender,
    pub permits: &'a mut Vec<Permit>,
    pub counters: &'a mut Counters,
}

impl<F: AsRef<[u8]>> Source<F> {
    pub fn new(node: NodeId, ports: usize, tuning: Tuning) -> Self {
        let trains = FabricConfig::SHORT_MESSAGE.0 as usize;
        let flow = |_| Flow {
            requested: Cells::ZERO,
            unreserved: Cells::ZERO,
            expected: Cells::ZERO,
            grants: VecDeque::with_capacity(MAX_GRANTS),
            due: Cells::ZERO,
            outstanding: None,
            trains: VecDeque::with_capacity(trains),
            refused: 0,
            frames: VecDeque::with_capacity(trains * crate::crossbar::config::MAX_FRAMES_PER_CELL),
        };
        let flows = (0..ports).map(flow).collect();
        Self { node, tuning, flows, active: PortSet64::EMPTY, turn: PortId::default(), promised: 0 }
    }

    /// The session has ended. What the adapters still hold is reserved anew in the next.
    pub fn reset(&mut self, out: &mut Outlets) {
        for port in PortSet64::first(self.flows.len()) {
            let flow = &mut self.flows[port.index()];
            out.counters.frames_leaving -= flow.frames.len();
            out.counters
                .account
                .record_drops(DropReason::Unreachable, flow.frames.drain(..).count());
            let credit =
                |(cells, _)| Permit::Credit(Credit { input: port, output: self.node, cells });
            out.permits.extend(flow.trains.drain(..).map(credit));
            flow.outstanding.iter_mut().for_each(|grant| grant.is_void = true);
            flow.grants.clear();
            (flow.unreserved, flow.expected, flow.due, flow.refused) =
                (flow.requested, Cells::ZERO, Cells::ZERO, 0);
        }
    }

    #[inline]
    pub fn handle_request(&mut self, port: PortId, cells: Cells) {
        let flow = &mut self.flows[port.index()];
        flow.requested += cells;
        flow.unreserved += cells;
        self.active.insert(port);
    }

    #[inline]
    pub fn handle_train(
        &mut self,
        is_alive: bool,
        train: Train,
        frames: impl Iterator<Item = F>,
        out: &mut Outlets,
    ) {
        let Train { input: port, output, mode, cells, .. } = train;
        let flow = &mut self.flows[port.index()];
        let grant = flow.outstanding.take_if(|_| mode == Mode::Granted).unwrap_or_default();
        self.promised -= grant.cells.0 as usize;
        if !is_alive || grant.is_void {
            out.counters.account.record_drops(DropReason::Unreachable, frames.count());
            out.permits.extend((mode == Mode::Speculative).then_some(Permit::Credit(Credit {
                input: port,
                output,
                cells,
            })));
        } else if mode == Mode::Granted {
            out.counters.frames_leaving += send_granted(port, cells, frames, out.sender);
        } else {
            let before = flow.frames.len();
            flow.frames.extend(
                frames.inspect(|frame| out.sender.write(port, Record::Frame(mode, frame.as_ref()))),
            );
            out.sender.write(port, Record::End(mode, cells));
            flow.trains.push_back((cells, flow.frames.len() - before));
            out.counters.frames_leaving += flow.frames.len() - before;
        }
    }

    #[inline]
    pub fn handle_grant(
        &mut self,
        now: Instant,
        port: PortId,
        cells: Cells,
        delay: u32,
    ) -> Result<(), Violation> {
        let flow = self
            .flows
            .get_mut(port.index())
            .filter(|flow| cells <= flow.expected)
            .ok_or(Violation)?;
        flow.expected -= cells;
        let merged = if flow.grants.len() == MAX_GRANTS { flow.grants.pop_back() } else { None };
        let start = now + Duration::from_nanos(delay.into());
        flow.grants.push_back((start, cells + merged.map_or(Cells::ZERO, |grant| grant.1)));
        self.active.insert(port);
        Ok(())
    }

    #[inline]
    pub fn handle_accept(&mut self, port: PortId, out: &mut Outlets) -> Result<(), Violation> {
        let flow =
            self.flows.get_mut(port.index()).filter(|flow| flow.refused == 0).ok_or(Violation)?;
        let (cells, frames) = flow.trains.pop_front().ok_or(Violation)?;
        let bytes: usize = flow.frames.drain(..frames).map(|frame| frame.as_ref().len()).sum();
        out.permits.push(Permit::Credit(Credit { input: port, output: self.node, cells }));
        out.counters.frames_leaving -= frames;
        out.counters.account.tx_frames += frames as u64;
        out.counters.account.tx_bytes += bytes as u64;
        out.counters.messages_accepted += 1;
        Ok(())
    }

    pub fn handle_refuse(
        &mut self,
        port: PortId,
        counters: &mut Counters,
    ) -> Result<(), Violation> {
        let flow = self.flows.get_mut(port.index()).ok_or(Violation)?;
        flow.expected += flow.trains.get(flow.refused).ok_or(Violation)?.0;
        flow.refused += 1;
        counters.messages_refused += 1;
        Ok(())
    }

    #[inline]
    fn has_room(&self, sender: &Sender) -> bool {
        sender.backlog() + self.promised < self.tuning.backlog
    }

    /// When [`poll`](Self::poll) will next have something to do.
    pub fn deadline(&self, is_alive: bool, sender: &Sender) -> Option<Instant> {
        let due = |flow: &Flow<F>| {
            let is_free = flow.outstanding.is_none();
            let may_reserve = if is_alive { !sender.is_choked() } else { is_free };
            let may_send = is_free && self.has_room(sender) && flow.is_sendable();
            let is_now = (flow.unreserved > Cells::ZERO && may_reserve) || may_send;
            if is_now { Some(Instant::default()) } else { flow.grants.front().map(|grant| grant.0) }
        };
        self.active.into_iter().filter_map(|port| due(&self.flows[port.index()])).min()
    }

    /// Sends reservations, and uses the grants whose time has come.
    #[inline]
    pub fn poll(&mut self, now: Instant, is_alive: bool, out: &mut Outlets) {
        for port in self.active.starting_at(self.turn) {
            let has_room = self.has_room(out.sender);
            let flow = &mut self.flows[port.index()];
            if is_alive {
                flow.reserve(port, out);
            }
            while let Some((_, cells)) = flow.grants.pop_front_if(|(start, _)| *start <= now) {
                flow.due += cells;
            }
            let cells = match flow.outstanding {
                None if !is_alive => std::mem::take(&mut flow.unreserved),
                None if has_room && flow.is_sendable() => {
                    self.turn = port.successor();
                    flow.spend(port, self.node, self.tuning.chunk + self.tuning.chunk, out)
                }
                _ => Cells::ZERO,
            };
            if cells > Cells::ZERO {
                flow.requested -= cells;
                flow.outstanding = Some(Outstanding { cells, is_void: !is_alive });
                self.promised += cells.0 as usize;
                out.permits.push(Permit::Grant(Grant {
                    input: port,
                    output: self.node,
                    lane: Lane::Low,
                    cells,
                }));
            }
            self.active.set(port, flow.requested > Cells::ZERO || flow.refused > 0);
        }
    }
}

impl<F: AsRef<[u8]>> Flow<F> {
    #[inline]
    fn reserve(&mut self, port: PortId, out: &mut Outlets) {
        if self.unreserved > Cells::ZERO && !out.sender.is_choked() {
            let cells = self.unreserved.min(Cells(u16::MAX.into()));
            self.unreserved -= cells;
            self.expected += cells;
            out.sender.write(port, Record::Reserve(cells));
            out.counters.reservations += 1;
        }
    }

    /// A refused train is sent again whole, and before anything else.
    #[inline]
    fn is_sendable(&self) -> bool {
        self.due >= if self.refused > 0 { self.trains[0].0 } else { Cells(1) }
    }

    /// Sends refused trains again, and returns the cells that are then left for the adapter.
    #[inline]
    fn spend(&mut self, port: PortId, node: NodeId, most: Cells, out: &mut Outlets) -> Cells {
        while self.refused > 0 && self.is_sendable() {
            let (cells, frames) = self.trains.pop_front().expect("a refused train is kept");
            send_granted(port, cells, self.frames.drain(..frames), out.sender);
            out.permits.push(Permit::Credit(Credit { input: port, output: node, cells }));
            self.due -= cells;
            self.refused -= 1;
        }
        let cells = if self.refused > 0 { Cells::ZERO } else { self.due.min(most) };
        self.due -= cells;
        cells
    }
}

/// Returns the number of frames.
#[inline]
fn send_granted(
    port: PortId,
    cells: Cells,
    frames: impl Iterator<Item = impl AsRef<[u8]>>,
    sender: &mut Sender,
) -> usize {
    let (mut count, mut bytes) = (0, 0);
    for frame in frames {
        (count, bytes) = (count + 1, bytes + frame.as_ref().len());
        sender.write(port, Record::Frame(Mode::Granted, frame.as_ref()));
    }
    sender.write(port, Record::End(Mode::Granted, cells));
    sender.expect_receipt(count, bytes);
    count
}
