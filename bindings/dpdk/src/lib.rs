//! Safe ports, pools and buffers over DPDK.
//!
//! [`Eal::init`] starts DPDK, once in a process. A pool outlives all of its buffers, which is what
//! lets an [`Mbuf`] be one word with no lifetime. A port closes when its last handle is dropped.

#![allow(unsafe_code)]

mod device;
mod eal;
mod error;
mod losses;
mod mbuf;
mod pool;
mod port;
mod queue;
pub mod vhost;

pub use device::{Device, Limits, MAX_PORTS};
pub use eal::{Eal, Poller};
pub use error::{Error, take_log};
pub use losses::Losses;
pub use mbuf::{Mbuf, StampField};
pub use pool::{Buffers, Pool};
pub use port::{Pauses, Port, PortConfig, Queues};
pub use queue::{RxQueue, TxQueue};
