//! The adapters and a scheduler, joined by paths that take time.

use std::time::Duration;

use control::{
    Cells, Grant, Instant, Lane, Lanes, Notice, PerPort64, PortId, PortSet64, Request, Slots,
};
use dataplane::crossbar::{
    AdapterConfig, BURST, Credit, Crossbar, Egress, Ingress, Mode, Train, WhenFull,
};

use super::scheduler::Scheduler;
use super::speculation::Speculation;
use super::{Delays, Optics, Scenario};
use crate::sim::delay::Delay;

/// What the adapters carry in place of a frame. It fills one cell.
#[derive(Clone, Copy)]
pub struct Cell {
    /// The slot in which it arrived. A backlog is millions of cells, so it is kept short.
    arrived: u32,
}

/// Each cell is an item, so a train can cross cell by cell.
pub fn one_cell(train: Train) -> Train {
    Train { cells: Cells(1), ..train }
}

/// The paths out of the ingress adapters.
struct Uplinks {
    now: Slots,
    notices: Delay<Notice>,
    cells: Delay<(Train, Cell)>,
    /// If there is any, it carries the cells.
    speculation: Option<Speculation>,
}

impl Crossbar<Cell> for Uplinks {
    #[inline]
    fn request(&mut self, request: Request) {
        self.notices.send(self.now, Notice::Request(request));
    }

    #[inline]
    fn cross(&mut self, train: Train, cells: impl Iterator<Item = Cell>) {
        match &mut self.speculation {
            Some(speculation) => speculation.cross(self.now, train, cells),
            None => cells.for_each(|cell| self.cells.send(self.now, (one_cell(train), cell))),
        }
    }
}

pub struct Switch<S> {
    inputs: Vec<Ingress<Cell>>,
    outputs: Vec<Egress<Cell>>,
    scheduler: S,
    uplinks: Uplinks,
    grants: Delay<Grant>,
    credits: Delay<Credit>,
    /// The inputs with arrivals in this slot, and the outputs that hold cells.
    offered: PortSet64,
    sending: PortSet64,
    line_rate: usize,
    delays: Delays,
    pub optics: Option<Optics>,
    speculative_cells: u64,
    /// By output and input, the arrival of the last cell to cross. Tests check the order by it.
    latest: Box<PerPort64<PerPort64<u32>>>,
}

impl<S: Scheduler> Switch<S> {
    pub fn new(scenario: &Scenario, scheduler: S) -> Self {
        let Scenario { arbiter, delays, speculation, .. } = *scenario;
        let config = AdapterConfig {
            ports: arbiter.ports,
            outputs: arbiter.ports,
            remote_inputs: 0,
            queue_frames: BURST,
            lossy_frames: 0,
            egress_cells: arbiter.egress_cells,
            slot_cells: arbiter.slot_cells,
            speculation,
            stall_timeout: Duration::MAX,
            flood_patience: Duration::MAX,
        };
        let ports = || (0..arbiter.ports).map(PortId::new);
        Self {
            inputs: ports().map(|port| Ingress::new(port, WhenFull::Pause, &config)).collect(),
            outputs: ports().map(|port| Egress::new(port, &config)).collect(),
            scheduler,
            uplinks: Uplinks {
                now: Slots(0),
                notices: Delay::new(if S::HAS_OWN_PATH { Slots(0) } else { delays.control_up }),
                cells: Delay::new(delays.granted_flight()),
                speculation: speculation
                    .then(|| Speculation::new(scenario, config.speculation_credit())),
            },
            grants: Delay::new(delays.control_down),
            credits: Delay::new(delays.control_up + delays.control_down),
            offered: PortSet64::EMPTY,
            sending: PortSet64::EMPTY,
            line_rate: arbiter.slot_cells.0 as usize,
            delays,
            optics: scenario.has_optics.then(Optics::default),
            speculative_cells: 0,
            latest: Box::default(),
        }
    }

    /// Cells that have crossed without a grant.
    pub fn speculative_cells(&self) -> u64 {
        self.speculative_cells
    }

    /// Queues a cell. Its input grows as needed, so that it is never full.
    #[inline]
    pub fn offer(&mut self, now: Slots, input: PortId, output: PortId) {
        let (ingress, cell) = (&mut self.inputs[input.index()], Cell { arrived: now.0 as u32 });
        while ingress.enqueue(output, Lane::Low, cell, Cells::BYTES as usize).is_err() {
            ingress.enlarge(Lane::Low, ingress.queued() / 2 + 1);
        }
        self.offered.insert(input);
    }

    /// Calls `depart` with the wait of each cell that leaves.
    #[inline]
    pub fn run_slot(&mut self, now: Slots, depart: impl FnMut(Slots)) {
        self.uplinks.now = now;
        while let Some(credit) = self.credits.receive(now) {
            self.inputs[credit.input.index()].handle_credit(credit);
        }
        for input in std::mem::take(&mut self.offered) {
            self.inputs[input.index()].announce(&mut self.uplinks);
        }
        self.arbitrate(now);
        self.send_granted(now);
        if let Uplinks { speculation: Some(speculation), notices, .. } = &mut self.uplinks {
            speculation.launch(now, |request| notices.send(now, Notice::Request(request)));
            speculation.admit(now, |request, is_admitted| match &mut self.optics {
                _ if !is_admitted => self.scheduler.handle_request(now, request),
                Some(optics) => optics.connect(
                    now + self.delays.speculative_lead(),
                    request.input,
                    request.output,
                ),
                None => {}
            });
        }
        self.deliver(now);
        self.transmit(now, depart);
    }

    #[inline]
    fn arbitrate(&mut self, now: Slots) {
        while let Some(notice) = self.uplinks.notices.receive(now) {
            match notice {
                Notice::Request(request) => self.scheduler.handle_request(now, request),
                Notice::Freed(freed) => self.scheduler.handle_freed(freed),
                Notice::Pause(_) => unreachable!("no line is paused"),
            }
        }
        self.scheduler.run_slot(now, |grant| {
            self.uplinks
                .speculation
                .iter_mut()
                .for_each(|crossbar| crossbar.reserve_receiver(grant));
            if let Some(optics) = &mut self.optics {
                optics.connect(now + self.delays.granted_lead(), grant.input, grant.output);
            }
            self.grants.send(now, grant);
        });
    }

    #[inline]
    fn send_granted(&mut self, now: Slots) {
        self.uplinks.speculation.iter_mut().for_each(|crossbar| crossbar.collect_verdicts(now));
        while let Some(mut grant) = self.grants.receive(now) {
            let ingress = &mut self.inputs[grant.input.index()];
            if let Some(speculation) = &mut self.uplinks.speculation {
                let resent = speculation.resend(now, grant);
                ingress.handle_credit(resent);
                grant.cells -= resent.cells;
            }
            if grant.cells > Cells::ZERO && self.scheduler.redeem(now, grant) {
                ingress.handle_grant(grant, &mut self.uplinks);
            }
        }
    }

    #[inline]
    fn deliver(&mut self, now: Slots) {
        if let Some(optics) = self.optics.as_mut().filter(|_| now >= self.delays.data_down) {
            let speculated =
                self.uplinks.speculation.iter().flat_map(|speculation| speculation.arriving(now));
            let trains =
                self.uplinks.cells.arriving(now).map(|(train, _)| *train).chain(speculated);
            optics.cross(&trains.map(|train| (train.input, train.output)).collect::<Vec<_>>());
        }
        let mut accept = |train: Train, cell: Cell| {
            assert!(
                std::mem::replace(&mut self.latest[train.output][train.input], cell.arrived)
                    <= cell.arrived,
                "a pair's cells stay in order"
            );
            self.speculative_cells += u64::from(train.mode == Mode::Speculative);
            self.outputs[train.output.index()].accept(train, std::iter::once(cell));
            self.sending.insert(train.output);
        };
        while let Some((train, cell)) = self.uplinks.cells.receive(now) {
            accept(train, cell);
        }
        if let Some(speculation) = &mut self.uplinks.speculation {
            speculation.deliver(now, accept);
        }
    }

    #[inline]
    fn transmit(&mut self, now: Slots, mut depart: impl FnMut(Slots)) {
        for output in self.sending {
            let egress = &mut self.outputs[output.index()];
            // The line never stalls, so the watchdog needs no clock.
            egress.transmit(Instant::default(), Lanes::NONE, |queue| {
                for cell in std::iter::from_fn(|| queue.pop_front()).take(self.line_rate) {
                    depart(Slots(now.0 - u64::from(cell.arrived)));
                }
            });
            egress.poll_room(
                |credit| self.credits.send(now, credit),
                |notice| self.uplinks.notices.send(now, notice),
            );
            self.sending.set(output, egress.queued() > 0);
        }
    }
}
