//! The crossbar's ports, and which worker has each. Neither changes while the switch runs.
//!
//! First come the outputs, each with its first receive queue: the ports of the file and then the
//! spare ones. Their further receive queues follow, and last the inputs that stand for remote ports.

use control::{PerPort, PortId, PortSet};
use dataplane::crossbar::AdapterConfig;

use crate::config::Config;

/// The worker that has an input, and the input's place among that worker's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    worker: u8,
    place: u8,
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
    pub adapters: AdapterConfig,
    pub workers: usize,
    pub owners: PerPort<Owner>,
    /// By output, its receive queues.
    pub queues: PerPort<PortSet>,
    /// The number of a fabric's uplink, or of a network's first link.
    first_cable: usize,
}

impl Layout {
    /// Deals the ports out to the workers in turn, and a port's further queues to the next ones.
    pub fn new(config: &Config, workers: usize) -> Self {
        let adapters = config.adapters();
        let firsts = (0..adapters.outputs).map(|port| (Some(port), port));
        let further = config.ports.iter().enumerate().flat_map(|(port, settings)| {
            (1..settings.queues()).map(move |queue| (Some(port), port + queue))
        });
        let inputs =
            firsts.chain(further).chain(std::iter::repeat_n((None, 0), adapters.remote_inputs));
        let first_cable = adapters.outputs + usize::from(config.network_membership.is_some());
        let (owners, queues) = Default::default();
        let mut layout = Self { adapters, workers, owners, queues, first_cable };
        let mut places = vec![0; workers];
        for (input, (port, turn)) in inputs.enumerate() {
            let (input, worker) = (PortId::new(input), turn % workers);
            layout.owners[input] = Owner { worker: worker as u8, place: places[worker] };
            places[worker] += 1;
            port.into_iter().for_each(|port| layout.queues[PortId::new(port)].insert(input));
        }
        layout
    }

    pub fn outputs(&self) -> PortSet {
        PortSet::first(self.adapters.outputs)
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

    /// All receive queues, each with its port.
    pub fn inputs(&self) -> impl Iterator<Item = (PortId, PortId)> {
        let port_of =
            |input| self.outputs().into_iter().find(|&port| self.queues[port].contains(input));
        let inputs = PortSet::first(self.adapters.ports).into_iter();
        inputs.filter_map(move |input| Some((input, port_of(input)?)))
    }

    /// A worker's, in the order of their places.
    pub fn inputs_of(&self, worker: usize) -> impl Iterator<Item = (PortId, PortId)> {
        self.inputs().filter(move |&(input, _)| self.owners[input].worker() == worker)
    }
}
