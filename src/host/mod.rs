//! What this host offers, checked before any port is touched.

mod capability;
mod cpus;
mod eal;
mod identity;
pub mod memory;
mod numa;
pub mod pci;
mod recording;
mod socket_file;
mod state;

pub use self::capability::has_capability;
pub use self::cpus::{Cpus, Placement, offer_cpu, pin, spawn, take_cpu_offer};
pub use self::eal::start_dpdk;
pub use self::identity::Identity;
pub use self::memory::{Footprint, Megabytes, available as available_memory};
pub use self::numa::NumaNode;
pub use self::pci::{check_pci, has_several_interrupts, is_virtual_function};
pub use self::recording::check_recordings;
pub use self::socket_file::{check_own_socket, check_socket_path, remove_stale_socket};
pub use self::state::StateDirectory;
