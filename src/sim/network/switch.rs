//! One router, with its cables and its hosts.

use std::ops::Range;

use control::topology::{Endpoint, SwitchId};
use dataplane::carrier::routed::Router;

use super::host::Host;
use super::outcome::Tally;
use super::traffic::Workload;
use super::wire::{Plug, Wires};
use super::{Failure, Payload, Scenario, start_of};

pub(super) struct Switch {
    pub router: Router<Payload>,
    plugs: Vec<Plug>,
    hosts: Vec<Host>,
    /// The slots in which it is stopped, as if its power were off but its memory kept.
    stops: Vec<Range<u32>>,
}

impl Switch {
    pub fn new(
        scenario: &Scenario,
        id: SwitchId,
        workload: &Workload,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let Scenario { topology, config, failures, .. } = scenario;
        let is_mine = |failure: &&Failure| failure.switch == id && failure.neighbour.is_none();
        Self {
            router: Router::new(
                topology.clone(),
                id,
                *config,
                start_of(0),
                rng.u64(..),
                |payload| *payload,
            ),
            plugs: Plug::all_of(id, scenario),
            hosts: topology
                .endpoints_of(id)
                .map(|number| Host::new(Endpoint(number), workload, rng))
                .collect(),
            stops: failures.iter().filter(is_mine).map(|failure| failure.slots.clone()).collect(),
        }
    }

    #[inline]
    fn is_stopped(&self, slot: u32) -> bool {
        self.stops.iter().any(|stop| stop.contains(&slot))
    }

    pub fn is_drained(&self, slot: u32) -> bool {
        self.is_stopped(slot) || (self.router.leaving() == 0 && self.router.is_clear())
    }

    #[inline]
    pub fn turn(&mut self, slot: u32, workload: &Workload, wires: &mut Wires, tally: &mut Tally) {
        let time = (slot, start_of(slot));
        if self.is_stopped(slot) {
            return self.plugs.iter().for_each(|plug| wires.receive(time, plug, None));
        }
        let router = &mut self.router;
        self.plugs.iter().for_each(|plug| wires.receive(time, plug, Some(router)));
        router.handle_time(time.1);
        self.hosts.iter_mut().for_each(|host| host.send(time, router, workload, tally));
        self.hosts.iter_mut().for_each(|host| host.receive(time, router, workload, tally));
        self.plugs.iter_mut().for_each(|plug| wires.transmit(time, plug, router));
    }
}
