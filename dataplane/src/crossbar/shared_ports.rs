//! A set of ports that threads share without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{PortId, PortSet};
use crossbeam_utils::CachePadded;

/// Any thread may read it, and each port in it has one writer. Clones share the set.
#[derive(Clone, Debug, Default)]
pub struct SharedPorts(Arc<CachePadded<AtomicU64>>);

impl SharedPorts {
    /// The ports that are in it now.
    #[inline]
    pub fn get(&self) -> PortSet {
        PortSet::from_bits(self.0.load(Ordering::Relaxed))
    }

    /// Replaces the whole set. The caller must be the writer of every port.
    #[inline]
    pub fn replace(&self, ports: PortSet) {
        if self.get() != ports {
            self.0.store(ports.bits(), Ordering::Relaxed);
        }
    }

    /// Adds or removes `port`. The caller must be its one writer.
    #[inline]
    pub fn set(&self, port: PortId, is_member: bool) {
        if self.get().contains(port) != is_member {
            self.0.fetch_xor(1 << port.index(), Ordering::Relaxed);
        }
    }
}
