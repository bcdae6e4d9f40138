//! Which remote ports each output of the adapters stands for, and which input of the crossbar each has.

use arrayvec::ArrayVec;
use control::topology::Endpoint;
use control::{MAX_PORTS, PerPort, PortId, PortSet};

use crate::bridge::{Location, RemotePorts};
use crate::carrier::RemotePort;
use crate::frame::ethernet::Vlan;

/// Remote ports share an output only when they outnumber the outputs.
const MAX_MEMBERS: usize = Location::MAX_ENDPOINTS.div_ceil(MAX_PORTS - 1);

pub(super) struct Directory {
    /// By endpoint.
    states: Vec<RemotePort>,
    members: Box<PerPort<ArrayVec<Endpoint, MAX_MEMBERS>>>,
    /// Outputs are given out in turn, so that one that has been freed has time to empty.
    next: PortId,
    /// By endpoint, its place among those that have sent anything, and how many those are.
    ranks: Vec<Option<u16>>,
    ranked: u16,
}

impl Directory {
    pub fn new() -> Self {
        let (states, ranks) = (
            vec![RemotePort::default(); Location::MAX_ENDPOINTS],
            vec![None; Location::MAX_ENDPOINTS],
        );
        Self { states, members: Box::default(), next: PortId::default(), ranks, ranked: 0 }
    }

    #[inline]
    pub fn members(&self, output: PortId) -> &[Endpoint] {
        &self.members[output]
    }

    /// Which of the crossbar's `count` remote inputs takes the frames of `endpoint`. This never
    /// changes, so those stay in order.
    #[inline]
    pub fn input_of(&mut self, endpoint: Endpoint, count: usize) -> usize {
        let rank = self.ranks[endpoint.index()].get_or_insert_with(|| {
            self.ranked += 1;
            self.ranked - 1
        });
        usize::from(*rank) % count
    }

    pub fn update(&mut self, shared: &RemotePorts, endpoint: Endpoint, state: RemotePort) {
        let before = std::mem::replace(&mut self.states[endpoint.index()], state);
        if before.is_open && (!state.is_open || before.flushes != state.flushes) {
            shared.mark_stale(endpoint);
        }
        let output = match (shared.output_of(endpoint), state.is_open) {
            (None, false) => return,
            (Some(output), true) => output,
            (Some(output), false) => {
                self.members[output].retain(|other| *other != endpoint);
                output
            }
            (None, true) => {
                let outputs = PortSet::ALL.without(RemotePorts::TREE).starting_at(self.next);
                let output = outputs
                    .min_by_key(|&output| self.members[output].len())
                    .expect("there are outputs");
                self.members[output].push(endpoint);
                self.next = output.successor();
                output
            }
        };
        let mut states = self.members[output].iter().map(|member| self.states[member.index()]);
        shared.set_vlan(output, states.clone().map(|state| state.vlan).reduce(|_, _| Vlan::NONE));
        shared.unreachable.set(output, states.all(|state| state.is_unreachable));
        shared.set_output(endpoint, state.is_open.then_some(output));
    }
}
