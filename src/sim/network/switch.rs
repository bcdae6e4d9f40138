//! One router, with its cables and its hosts.

use std::ops::Range;

use control::topology::{Endpoint, SwitchId};
use dataplane::carrier::routed::Router;
use fastrand::Rng;

use super::host::Host;

use super::traffic::Workload;
use super::wire::{Plug, Wires};
use super::{Cabling, Failure, Payload, Scenario, Slot, start_of};

pub(super) struct Switch {
    pub router: Router<Payload>,
    plugs: Vec<Plug>,
    hosts: Vec<Host>,
    /// The slots in which it is stopped, as if its power were off but its memory kept.
    stops: Vec<Range<u32>>,
}

impl Switch {
    pub fn new(scenario: &Scenario, id: SwitchId, workload: &Workload, rng: &mut Rng) -> Self {
        let Cabling { topology, config, failures, .. } = &scenario.cabling;
        let is_mine = |failure: &&Failure| failure.switch == id && failure.neighbour.is_none();
        let router = Router::new(topology.clone(), id, *config, start_of(0), rng.u64(..), |it| *it);
        let host = |number| Host::new(Endpoint(number), workload, rng);
        Self {
            router,
            plugs: Plug::all_of(id, scenario),
            hosts: topology.endpoints_of(id).map(host).collect(),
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
    pub fn turn(&mut self, slot: &mut Slot, wires: &mut Wires) {
        if self.is_stopped(slot.number) {
            return self.plugs.iter().for_each(|plug| wires.receive(slot.number, plug, None));
        }
        let router = &mut self.router;
        self.plugs.iter().for_each(|plug| wires.receive(slot.number, plug, Some(router)));
        router.handle_time(slot.now);
        self.hosts.iter_mut().for_each(|host| host.send(slot, router));
        self.hosts.iter_mut().for_each(|host| host.receive(slot, router));
        self.plugs.iter_mut().for_each(|plug| wires.transmit(slot.number, plug, router));
    }
}
