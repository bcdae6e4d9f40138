//! The crossbar's ports, and which worker has each. Neither changes while the switch runs.
//!
//! First come the outputs, each with its first receive queue: the ports of the file and then the
//! spare ones. Their further receive queues follow, and last the guests.

use control::{PerPort, PortId, PortSet};
use dataplane::AdapterConfig;

use crate::config::Config;

/// The worker that has an input, and the input's place among that worker's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Home {
    worker: u8,
    place: u8,
}

impl Home {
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
    pub homes: PerPort<Home>,
    /// By output, its receive queues.
    pub queues: PerPort<PortSet>,
}

impl Layout {
    /// Deals the ports out to the workers in turn, and a port's further queues to the next ones.
    pub fn new(config: &Config, workers: usize) -> Self {
        let adapters = config.adapters();
        let firsts = (0..adapters.outputs).map(|port| (Some(port), port));
        let further = config.ports.iter().enumerate().flat_map(|(port, settings)| {
            (1..settings.queues()).map(move |queue| (Some(port), port + queue))
        });
        let inputs = firsts.chain(further).chain(std::iter::repeat_n((None, 0), adapters.guests));
        let mut layout = Self { adapters, homes: PerPort::default(), queues: PerPort::default() };
        let mut places = vec![0; workers];
        for (input, (port, turn)) in inputs.enumerate() {
            let (input, worker) = (PortId::new(input), turn % workers);
            layout.homes[input] = Home { worker: worker as u8, place: places[worker] };
            places[worker] += 1;
            port.into_iter().for_each(|port| layout.queues[PortId::new(port)].insert(input));
        }
        layout
    }

    pub fn outputs(&self) -> PortSet {
        PortSet::first(self.adapters.outputs)
    }

    /// The number under which all other nodes are counted.
    pub fn uplink(&self) -> PortId {
        PortId::new(self.adapters.outputs)
    }

    /// A worker's receive queues in the order of their places, each with its port.
    pub fn inputs_of(&self, worker: usize) -> impl Iterator<Item = (PortId, PortId)> {
        let inputs = PortSet::first(self.adapters.ports)
            .into_iter()
            .filter(move |&input| self.homes[input].worker() == worker);
        inputs.filter_map(|input| {
            Some((
                input,
                self.outputs().into_iter().find(|&port| self.queues[port].contains(input))?,
            ))
        })
    }
}
