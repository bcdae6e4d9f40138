//! What the engines of one switch read of each other without a message.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{Lane, Lanes, PortId, PortSet};
use crossbeam_utils::CachePadded;

/// A set of ports that all engines read, and each writes for its own.
#[derive(Clone, Debug, Default)]
pub struct SharedPorts(Arc<CachePadded<AtomicU64>>);

impl SharedPorts {
    /// The ports that are in it now.
    #[inline]
    pub fn get(&self) -> PortSet {
        PortSet::from_bits(self.0.load(Ordering::Relaxed))
    }

    /// For a set that has one writer.
    #[inline]
    pub fn replace(&self, ports: PortSet) {
        if self.get() != ports {
            self.0.store(ports.bits(), Ordering::Relaxed);
        }
    }

    /// For the one writer of `port`.
    #[inline]
    pub fn set(&self, port: PortId, is_member: bool) {
        if self.get().contains(port) != is_member {
            self.0.fetch_xor(1 << port.index(), Ordering::Relaxed);
        }
    }
}

/// What any engine may need to know of another's ports.
#[derive(Clone, Debug, Default)]
pub struct Signals {
    /// The outputs that take nothing.
    pub stalled: SharedPorts,
    pressure: [SharedPorts; Lane::COUNT],
}

impl Signals {
    /// The inputs whose sender should wait with `lane`.
    #[inline]
    pub fn pressure(&self, lane: Lane) -> PortSet {
        self.pressure[lane.index()].get()
    }

    /// Says which lanes the sender of `input` should wait with.
    pub fn set_pressure(&self, input: PortId, lanes: Lanes) {
        Lane::ALL
            .into_iter()
            .for_each(|lane| self.pressure[lane.index()].set(input, lanes.contains(lane)));
    }
}
