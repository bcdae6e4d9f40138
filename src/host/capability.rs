//! What the kernel lets this thread do.

use rustix::thread::{CapabilitySet, capabilities};

pub fn has_capability(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
}
