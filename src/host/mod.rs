//! What this host offers, checked before any port is touched.

mod capability;
mod cpus;
pub mod doctor;
mod eal;
mod memory;
mod numa;
mod pci;
mod recording;
mod socket_file;

pub use self::capability::has_capability;
pub use self::cpus::{Cpus, Placement, pin};
pub use self::eal::start_dpdk;
pub use self::memory::{Megabytes, available as available_memory};
pub use self::numa::NumaNode;
pub use self::pci::{check_pci, has_several_interrupts, is_virtual_function};
pub use self::recording::check_recordings;
pub use self::socket_file::{check_socket_folder, check_socket_is_free, remove_stale_socket};
