//! What this host offers, checked before any port is touched.

mod cpus;
mod eal;
mod memory;
mod pci;

pub use self::cpus::{Cpus, Placement, pin};
pub use self::eal::start_dpdk;
pub use self::memory::Megabytes;
pub use self::pci::check_pci;
