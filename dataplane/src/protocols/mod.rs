//! The protocols that the switch itself speaks, off the fast path.
//!
//! Each is a state machine that does no I/O. [`Protocols`] has loop detection, which must act within a
//! pass and so allocates nothing. [`Stack`] has those that a control thread turns.

mod bond;
mod lacp;
mod lldp;
mod loops;
mod membership;
pub mod rstp;
mod snooping;
mod stack;

use std::sync::Arc;
use std::time::Duration;

use control::{Instant, PortId};

pub use self::bond::{BondSettings, LacpSettings, MemberState, MemberStatus};
pub use self::lacp::{End, Lacpdu};
pub use self::lldp::Advertisement;
pub use self::loops::Loop;
use self::loops::{LoopDetection, Probes};
pub use self::membership::Membership;
pub use self::snooping::MAX_GROUPS;
pub use self::stack::{Stack, StackPort, StackSettings, StackStatus, Topic};
use crate::bridge::{Memory, Punt};
use crate::frame::ethernet::Address;

/// The time that is left until something is due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Timer(Duration);

impl Timer {
    /// Says whether it is over.
    fn run(&mut self, elapsed: Duration) -> bool {
        self.0 = self.0.saturating_sub(elapsed);
        self.is_over()
    }

    fn is_over(self) -> bool {
        self.0.is_zero()
    }
}

/// An Ethernet header.
fn start_frame(destination: [u8; 6], source: Address, ethertype: u16) -> Vec<u8> {
    [&destination[..], &source.octets(), &ethertype.to_be_bytes()].concat()
}

/// The protocols that any worker may turn.
pub struct Protocols {
    memory: Arc<Memory>,
    loops: LoopDetection,
}

impl Protocols {
    /// Takes over the slow path of `memory`, which can be done once. `seed` should be random, so
    /// that no sender can forge a probe.
    pub fn new(memory: Arc<Memory>, uplink: PortId, seed: u64) -> Self {
        let probes = Probes::new(memory.address, seed);
        let loops = LoopDetection::new(probes.clone(), uplink);
        let filter = &memory.slow_path.filter;
        let is_first = filter
            .set(Box::new(move |seen, frame| probes.sender(seen.vlan, frame).is_some()))
            .is_ok();
        assert!(is_first, "a slow path has one reader");
        Self { memory, loops }
    }

    /// Handles what has been punted, and runs the timers. Call it a few times a second, and soon
    /// after [`Memory::has_punts`] says so.
    pub fn turn(&mut self, now: Instant) {
        let slow_path = &self.memory.slow_path;
        // Workers can punt meanwhile, so this takes only what is there now.
        for punt in std::iter::from_fn(|| slow_path.punts.pop()).take(slow_path.punts.len()) {
            match punt {
                Punt::Frame(metadata, frame) => self.loops.handle_frame(&metadata, &frame),
                Punt::AddressMoved(metadata) => self.loops.handle_move(&metadata),
            }
        }
        self.loops.poll(now, |port, vlan, probe| slow_path.inject(port, vlan, probe));
        self.memory.blocked.replace(self.loops.blocked());
    }

    /// The loop that `port` is blocked for, if it is blocked.
    pub fn loop_through(&self, port: PortId) -> Option<Loop> {
        self.loops.ports[port].blocked_for
    }

    /// Unblocks `port`, until a loop is found there again.
    pub fn release(&mut self, port: PortId) {
        self.loops.ports[port] = Default::default();
        self.memory.blocked.set(port, false);
    }
}
