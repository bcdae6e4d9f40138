//! A set of ports that threads share without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use control::{PortBits, PortId, PortSet, WIDE};
use crossbeam_utils::CachePadded;

/// Any thread may read it, and each port in it has one writer. Clones share the set.
#[derive(Clone, Debug, Default)]
pub struct SharedPorts(Arc<CachePadded<[AtomicU64; WIDE]>>);

impl SharedPorts {
    /// The ports that are in it now.
    #[inline]
    pub fn get(&self) -> PortSet {
        PortBits(self.0.each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    #[inline]
    fn bit(&self, port: PortId) -> (&AtomicU64, u64) {
        (&self.0[port.index() / u64::BITS as usize], 1 << (port.index() as u32 % u64::BITS))
    }

    /// Whether `port` is in it now.
    #[inline]
    pub fn contains(&self, port: PortId) -> bool {
        let (word, bit) = self.bit(port);
        word.load(Ordering::Relaxed) & bit != 0
    }

    /// Replaces the whole set. The caller must be the writer of every port.
    #[inline]
    pub fn replace(&self, ports: PortSet) {
        if self.get() != ports {
            self.0.iter().zip(ports.0).for_each(|(word, bits)| word.store(bits, Ordering::Relaxed));
        }
    }

    /// Adds or removes `port`. The caller must be its one writer.
    #[inline]
    pub fn set(&self, port: PortId, is_member: bool) {
        if self.contains(port) != is_member {
            let (word, bit) = self.bit(port);
            word.fetch_xor(bit, Ordering::Relaxed);
        }
    }

    /// Adds `port`, from any thread. Whoever [takes](Self::take) it sees what was written before.
    pub(crate) fn post(&self, port: PortId) {
        let (word, bit) = self.bit(port);
        word.fetch_or(bit, Ordering::Release);
    }

    /// Removes a port that was [posted](Self::post).
    pub(crate) fn take(&self, port: PortId) {
        let (word, bit) = self.bit(port);
        word.fetch_and(!bit, Ordering::Acquire);
    }
}
