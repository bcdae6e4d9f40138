//! The crossbar's ports, and which worker has each.
//!
//! Each receive queue has a number on the crossbar, and a port's output has that of its first. At
//! start the ports come first, then their further queues, and last the inputs that stand for remote
//! ports. A switch that is in no network gives a new port the lowest numbers that are free. A number never
//! changes its worker.

use control::{MAX_PORTS, MAX_RADIX, PerPort, PortId, PortSet};
use dataplane::carrier::segment::MAX_NODE_PORTS;
use dataplane::crossbar::AdapterConfig;

use crate::config::Config;

/// The worker that has an input, and the input's place among that worker's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    worker: u16,
    place: u16,
}

impl Owner {
    #[inline]
    pub fn worker(self) -> usize {
        self.worker.into()
    }

    #[inline]
    pub fn place(self) -> usize {
        self.place.into()
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// For the most ports that there can ever be. Queues are made this long, and touched as needed.
    pub adapters: AdapterConfig,
    /// For the ports that there were at start, and the spare ones.
    pub at_start: AdapterConfig,
    pub workers: usize,
    pub owners: PerPort<Owner>,
    /// By output, its receive queues.
    pub queues: PerPort<PortSet>,
    /// The numbers below this have been used by receive queues.
    pub used: usize,
    /// Whether ports can have other numbers than they had at start.
    is_open: bool,
    /// The number of a fabric's first uplink, or of a network's first link.
    first_cable: usize,
}

impl Layout {
    /// Deals the ports out to the workers in turn, and a port's further queues to the next ones.
    pub fn new(config: &Config, workers: usize) -> Self {
        let (at_start, is_open) = (config.adapters(), !config.is_network());
        let used: usize = config.ports.iter().map(|port| port.queues()).sum();
        let adapters = match (config.is_fabric(), is_open) {
            (true, _) => {
                let remote_inputs = MAX_RADIX - used.max(MAX_NODE_PORTS);
                AdapterConfig {
                    ports: MAX_RADIX,
                    outputs: MAX_NODE_PORTS,
                    remote_inputs,
                    ..at_start
                }
            }
            // The last number stands for the uplink, which such a switch does not have.
            (false, true) => {
                AdapterConfig { ports: MAX_PORTS - 1, outputs: MAX_PORTS - 1, ..at_start }
            }
            (false, false) => at_start,
        };
        // One worker has all members of a bond, because any of their queues may leave by any of them.
        let turn = |port: usize| {
            config
                .ports
                .iter()
                .position(|first| first.logical().name() == config.ports[port].logical().name())
                .filter(|_| config.ports[port].is_bonded())
                .unwrap_or(port)
        };
        let firsts = (0..config.ports.len()).map(|port| (Some(port), turn(port)));
        let further = config.ports.iter().enumerate().flat_map(|(port, settings)| {
            (1..settings.queues()).map(move |queue| (Some(port), turn(port) + queue))
        });
        let local = adapters.ports - adapters.remote_inputs;
        let rest =
            (used..adapters.ports).map(|number| (None, if number < local { number } else { 0 }));
        let first_cable = adapters.outputs + usize::from(config.network_membership.is_some());
        let (owners, queues) = Default::default();
        let mut layout =
            Self { adapters, at_start, workers, owners, queues, used, is_open, first_cable };
        let mut places = vec![0; workers];
        for (input, (port, turn)) in firsts.chain(further).chain(rest).enumerate() {
            let (input, worker) = (PortId::new(input), turn % workers);
            layout.owners[input] = Owner { worker: worker as u16, place: places[worker] };
            places[worker] += 1;
            port.into_iter().for_each(|port| layout.queues[PortId::new(port)].insert(input));
        }
        layout
    }

    /// The numbers that an output can have.
    pub fn outputs(&self) -> PortSet {
        PortSet::first(self.adapters.outputs)
    }

    /// For the ports that there are now, which share each output's room.
    pub fn shares(&self) -> AdapterConfig {
        if !self.is_open {
            return self.at_start;
        }
        let outputs = self.queues.iter().filter(|queues| !queues.is_empty()).count();
        AdapterConfig {
            ports: self.queues.iter().map(PortSet::len).sum::<usize>()
                + self.at_start.remote_inputs,
            outputs,
            ..self.at_start
        }
    }

    /// Finds a new port's receive queues among the `free` numbers. The lowest is the port's own.
    pub fn choose(&self, mut free: PortSet, queues: usize) -> Option<PortSet> {
        if !self.is_open {
            return free.into_iter().map(|port| self.queues[port]).find(|own| own.len() == queues);
        }
        let first = self.owners[free.into_iter().next()?].worker();
        let take = |queue| {
            let is_next =
                |number: &PortId| self.owners[*number].worker() == (first + queue) % self.workers;
            let number = free.into_iter().find(is_next).or(free.into_iter().next())?;
            free.remove(number);
            Some(number)
        };
        (0..queues).map(take).collect()
    }

    pub fn assign(&mut self, port: PortId, queues: PortSet) {
        self.queues[port] = queues;
        self.used = queues.into_iter().fold(self.used, |used, number| used.max(number.index() + 1));
    }

    /// Frees the numbers of a port that has gone, if they can go to a port of another shape.
    pub fn release(&mut self, port: PortId) {
        if self.is_open {
            self.queues[port] = PortSet::EMPTY;
        }
    }

    /// The number under which all other switches are counted.
    pub fn uplink(&self) -> PortId {
        PortId::new(self.adapters.outputs)
    }

    /// The numbers of [`Config::devices`], of which the first `ports` are ports.
    pub fn entries(&self, ports: usize) -> impl Iterator<Item = PortId> + use<> {
        (0..ports).chain(self.first_cable..).map(PortId::new)
    }

    /// Which of the uplink's cables has this number, if any has.
    pub fn cable(&self, port: PortId) -> Option<usize> {
        port.index().checked_sub(self.first_cable)
    }

    /// A fabric's uplinks are dealt out to the workers in turn. The first has all of a network's links.
    pub fn worker_of_cable(&self, cable: usize) -> usize {
        if self.is_open { cable % self.workers } else { 0 }
    }

    /// How many numbers the arbiter must have.
    pub fn radix(&self) -> usize {
        if self.adapters.remote_inputs > 0 {
            self.adapters.ports
        } else {
            self.used.max(self.at_start.ports)
        }
    }

    /// All numbers that receive queues have used, each with its port. A free one is its own port.
    pub fn inputs(&self) -> impl Iterator<Item = (PortId, PortId)> + use<> {
        let mut port_of = PerPort::from_fn(|input| input);
        for port in self.outputs() {
            self.queues[port].into_iter().for_each(|input| port_of[input] = port);
        }
        PortSet::first(self.used).into_iter().map(move |input| (input, port_of[input]))
    }

    /// A worker's, in the order of their places.
    pub fn inputs_of(&self, worker: usize) -> impl Iterator<Item = (PortId, PortId)> {
        self.inputs().filter(move |&(input, _)| self.owners[input].worker() == worker)
    }
}
