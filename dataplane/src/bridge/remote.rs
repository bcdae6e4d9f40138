//! What the bridges of a switch know of other switches' ports.
//!
//! Each such port is an output of the adapters that hold frames for other switches, so it has VOQs
//! of its own. The gateway writes all of this, and any worker reads it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use control::topology::Endpoint;
use control::{PerPort, PortId, PortSet};

use super::{Location, Memory};
use crate::crossbar::SharedPorts;
use crate::frame::ethernet::Vlan;

const WORD: usize = u64::BITS as usize;

pub(crate) struct RemotePorts {
    /// By endpoint. It is [`TREE`](Self::TREE) for one that is not open.
    outputs: Box<[AtomicU16]>,
    /// By output, the one VLAN that it is in, if it is in only one.
    vlans: PerPort<AtomicU16>,
    open: SharedPorts,
    /// The outputs whose frames are being dropped.
    pub unreachable: SharedPorts,
    /// Whether the carrier copies frames for group addresses itself.
    pub has_tree: AtomicBool,
    /// A bit for each endpoint whose stations are to be forgotten.
    stale: [AtomicU64; Location::MAX_ENDPOINTS / WORD],
    /// This switch's ports whose stations the others have yet to forget.
    pub flushed: SharedPorts,
}

impl RemotePorts {
    /// The output that leads to the carrier's tree. No remote port has it.
    pub const TREE: PortId = PortId::new(0);

    pub fn new() -> Self {
        let (vlans, open, unreachable, has_tree, stale, flushed) = Default::default();
        let outputs = (0..Location::MAX_ENDPOINTS).map(|_| AtomicU16::new(0)).collect();
        Self { outputs, vlans, open, unreachable, has_tree, stale, flushed }
    }

    /// `None` unless it is open.
    #[inline]
    pub fn output_of(&self, endpoint: Endpoint) -> Option<PortId> {
        Some(PortId::new(self.outputs[endpoint.index()].load(Relaxed).into()))
            .filter(|&it| it != Self::TREE)
    }

    pub fn set_output(&self, endpoint: Endpoint, output: Option<PortId>) {
        self.outputs[endpoint.index()].store(output.unwrap_or(Self::TREE).index() as u16, Relaxed);
    }

    /// Says which flooded frames `output` gets: those of one VLAN, all with [`Vlan::NONE`], or none.
    pub fn set_vlan(&self, output: PortId, vlan: Option<Vlan>) {
        self.vlans[output].store(vlan.unwrap_or_default().number(), Relaxed);
        self.open.set(output, vlan.is_some());
    }

    /// The outputs that get a copy of a flooded frame.
    pub fn audience(&self, vlan: Vlan, is_for_group: bool) -> PortSet {
        if is_for_group && self.has_tree.load(Relaxed) {
            return PortSet::from_iter([Self::TREE]);
        }
        let is_member =
            |output: &PortId| [0, vlan.number()].contains(&self.vlans[*output].load(Relaxed));
        self.open.get().into_iter().filter(is_member).collect()
    }

    pub fn mark_stale(&self, endpoint: Endpoint) {
        self.stale[endpoint.index() / WORD].fetch_or(1 << (endpoint.index() % WORD), Relaxed);
    }
}

impl Memory {
    /// Forgets the stations that were learnt behind `ports`, and has any other switches do so too.
    pub fn flush_ports(&self, ports: PortSet) {
        if !ports.is_empty() {
            self.table.forget(|station, is_pinned| {
                !is_pinned
                    && matches!(station.location, Location::Port(port) if ports.contains(port))
            });
            ports.into_iter().for_each(|port| self.remote.flushed.post(port));
        }
    }

    /// Forgets the stations that other switches have asked it to. This may read the whole table, so
    /// call it now and then, and not from a worker.
    pub fn flush_remote_ports(&self) {
        let stale = self.remote.stale.each_ref().map(|word| word.swap(0, Relaxed));
        let is_stale = |location| matches!(location, Location::Endpoint(it) if stale[it.index() / WORD] >> (it.index() % WORD) & 1 == 1);
        if stale.iter().any(|&word| word != 0) {
            self.table.forget(|station, is_pinned| !is_pinned && is_stale(station.location));
        }
    }
}
