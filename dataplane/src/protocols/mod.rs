//! The protocols that the switch itself speaks, off the fast path.
//!
//! Each is a state machine that does no I/O. [`Protocols`] feeds them what the workers have punted
//! to the bridge's slow path, and injects their replies there. To add one, give it a field, widen
//! the filter in [`Protocols::new`] to its frames, and call it from [`Protocols::turn`].

mod loops;

use std::sync::Arc;

use control::{Instant, PortId};

pub use self::loops::Loop;
use self::loops::{LoopDetection, Probes};
use crate::bridge::{Memory, Punt};

/// All the protocols of one switch.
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
