//! A fabric's node, on its uplink.

use std::sync::Arc;

use control::Instant;
use crossbeam_queue::ArrayQueue;
use dataplane::bridge::Origin;
use dataplane::carrier::segment::{Node, wire};
use dataplane::crossbar::BURST;
use dataplane::engine::RemoteInputs;
use dataplane::frame::DropReason;
use dpdk::{Mbuf, Poller, Pool};

use super::cable::Cable;
use crate::config::Membership;
use crate::telemetry::Recorder;
use crate::telemetry::capture::Event;

/// Frames that wait for the uplink's device. Data stops at half, and leaves the rest to control.
pub const UPLINK_QUEUE: usize = 512;

/// The name and terms of each node that disagrees, padded with zeroes.
pub type Mismatches = Arc<ArrayQueue<[u8; wire::MIN_MTU]>>;

pub struct LiveNode {
    pub node: Node<Mbuf>,
    pub cable: Cable,
    burst: Vec<Mbuf>,
    mismatches: Mismatches,
}

impl LiveNode {
    pub fn new(member: &Membership, pool: Pool, mismatches: Mismatches) -> Self {
        let node = Node::new(&member.fabric, member.me, Instant::default(), fastrand::u64(..));
        let (cable, burst) = (Cable::new(pool, UPLINK_QUEUE), Vec::with_capacity(BURST));
        Self { node, cable, burst, mismatches }
    }

    /// Reads the cable, and puts the frames that are complete into the remote inputs' VOQs.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, remote: RemoteInputs<Recorder>) {
        let RemoteInputs { now, port, inputs, stalled, bridge, store: recorder } = remote;
        self.cable.receive(poller, Node::<Mbuf>::MAX_ARRIVALS, |frame| {
            if let Some(text) = self.node.handle_frame(now, frame) {
                let padded = std::array::from_fn(|at| text.get(at).copied().unwrap_or(0));
                _ = self.mismatches.push(padded);
            }
        });
        self.node.unload(now, inputs, stalled, |node, frames, input| {
            for bytes in frames {
                recorder.capture(port, Event::Received, bytes);
                match self.cable.pool.alloc(bytes.len(), |frame| frame.copy_from_slice(bytes)) {
                    Some(frame) => {
                        frame.set_stamp(recorder.stamp(now));
                        self.burst.push(frame);
                    }
                    // Buffers are as long as the longest frame of any port here.
                    None => recorder.reject(port, DropReason::OutputMtu, bytes.len(), bytes),
                }
            }
            bridge.forward_burst(now, &mut self.burst, Origin::Node(node), input, recorder, drop);
        });
    }

    /// Says whether more than hellos have come or gone in this pass.
    #[inline]
    pub fn transmit(&mut self, now: Instant) -> bool {
        let room = (UPLINK_QUEUE / 2).saturating_sub(self.cable.queued());
        self.node.poll_transmit(now, room, |bytes| self.cable.send(bytes));
        self.node.take_activity()
    }
}
