//! The queues between the workers and the [protocols](crate::protocols).
//!
//! A worker *punts* a frame that is meant for the switch itself, and sends the frames that the
//! protocols *inject*. Both directions are bounded. What does not fit, or is over its port's rate
//! limit, is dropped, so a protocol must repeat what it needs to arrive.

use std::sync::OnceLock;

use std::time::Duration;

use arrayvec::ArrayVec;
use control::{PerPort, PortId, PortSet};
use crossbeam_queue::ArrayQueue;

use super::{Bridge, RateLimit};
use crate::crossbar::SharedPorts;
use crate::frame::Metadata;
use crate::frame::ethernet::{ADDRESSES, TAG, Vlan, tag};

/// The longest frame that is punted or injected.
const MAX_LEN: usize = 128;
const MAX_PUNTS: usize = 256;
const MAX_INJECTED_PER_PORT: usize = 4;
/// A port may punt 1,000 frames a second, and 32 at once.
const FRAME_GAP: Duration = Duration::from_millis(1);
const FRAME_BURST: Duration = Duration::from_millis(32);
/// Address moves have a limit of their own, because a loop causes them just when a probe must be heard.
const MOVE_GAP: Duration = Duration::from_millis(10);

/// Says whether a multicast or broadcast frame is for the protocols. It runs in the workers.
type Filter = Box<dyn Fn(&Metadata, &[u8]) -> bool + Send + Sync>;

/// What a worker tells the protocols.
pub(crate) enum Punt {
    /// A frame that passed the filter, and was not forwarded.
    Frame(Metadata, ArrayVec<u8, MAX_LEN>),
    /// A frame came in by another port than the one where its source was last seen.
    AddressMoved(Metadata),
}

pub(crate) struct SlowPath {
    /// Until this is set, no frame is punted.
    pub filter: OnceLock<Filter>,
    pub punts: ArrayQueue<Punt>,
    frame_limits: PerPort<RateLimit>,
    move_limits: PerPort<RateLimit>,
    injected: PerPort<ArrayQueue<(Vlan, ArrayVec<u8, MAX_LEN>)>>,
    /// The ports that may have injected frames, so that a pass need not look into every queue.
    pending: SharedPorts,
}

impl SlowPath {
    pub(super) fn new() -> Self {
        let (filter, frame_limits, move_limits, pending) = Default::default();
        let injected = PerPort::from_fn(|_| ArrayQueue::new(MAX_INJECTED_PER_PORT));
        Self {
            filter,
            punts: ArrayQueue::new(MAX_PUNTS),
            frame_limits,
            move_limits,
            injected,
            pending,
        }
    }

    /// Punts the frame if it is for the protocols, and says whether it was for them.
    pub(super) fn offer(&self, metadata: &Metadata, frame: &[u8]) -> bool {
        let is_wanted = self.filter.get().is_some_and(|filter| filter(metadata, frame));
        if is_wanted
            && self.frame_limits[metadata.input].allows(metadata.arrival, FRAME_GAP, FRAME_BURST)
            && let Ok(frame) = frame.try_into()
        {
            _ = self.punts.push(Punt::Frame(*metadata, frame));
        }
        is_wanted
    }

    #[cold]
    pub(super) fn report_move(&self, metadata: &Metadata) {
        if self.move_limits[metadata.input].allows(metadata.arrival, MOVE_GAP, MOVE_GAP) {
            _ = self.punts.push(Punt::AddressMoved(*metadata));
        }
    }

    /// Has `port` send an untagged frame ahead of its queue, even if the port is blocked.
    pub fn inject<const LEN: usize>(&self, port: PortId, vlan: Vlan, frame: [u8; LEN]) {
        const { assert!(ADDRESSES <= LEN && LEN <= MAX_LEN) };
        _ = self.injected[port].push((vlan, frame.into_iter().collect()));
        self.pending.post(port);
    }

    /// The ports that may have injected frames to send.
    #[inline]
    pub fn pending(&self) -> PortSet {
        self.pending.get()
    }
}

impl Bridge {
    /// Hands `send` each frame that was injected for `port`, with a tag if its VLAN has one there.
    #[cold]
    pub(crate) fn take_injected(&self, port: PortId, mut send: impl FnMut(&[u8])) {
        let slow_path = &self.memory.slow_path;
        slow_path.pending.take(port);
        while let Some((vlan, frame)) = slow_path.injected[port].pop() {
            let (addresses, rest) = frame.split_at(ADDRESSES);
            let tag = self.policy.members(vlan).tagged.contains(port).then(|| tag(vlan.number()));
            let bytes = addresses.iter().chain(tag.iter().flatten()).chain(rest);
            send(&bytes.copied().collect::<ArrayVec<u8, { MAX_LEN + TAG }>>());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use control::{Instant, Lane};

    use super::*;
    use crate::bridge::{Memory, Policy, PortRules, Tagging};

    fn at(port: usize, millis: u64) -> Metadata {
        let arrival = Instant::default() + Duration::from_millis(millis);
        Metadata { arrival, input: PortId::new(port), vlan: Vlan::NONE, lane: Lane::Low }
    }

    #[test]
    fn each_port_has_its_own_limit_and_moves_do_not_use_it_up() {
        let slow_path = SlowPath::new();
        assert!(!slow_path.offer(&at(0, 0), &[1; 60]), "there is no filter yet");
        assert!(slow_path.filter.set(Box::new(|_, frame| frame[0] == 1)).is_ok());
        assert!(!slow_path.offer(&at(0, 0), &[2; 60]));
        let punted = |port, millis| {
            for _ in 0..1000 {
                slow_path.report_move(&at(port, millis));
                assert!(slow_path.offer(&at(port, millis), &[1; 60]));
            }
            let punts: Vec<_> = std::iter::from_fn(|| slow_path.punts.pop()).collect();
            let frames = punts.iter().filter(|punt| matches!(punt, Punt::Frame(..))).count();
            [frames, punts.len() - frames]
        };
        assert_eq!([punted(0, 0), punted(1, 0), punted(0, 10)], [[32, 1], [32, 1], [10, 1]]);
    }

    #[test]
    fn injected_frames_are_bounded_and_get_the_tag_of_their_port() {
        let (vlan, [access, trunk]) = (Vlan::new(7), [0, 1].map(PortId::new));
        let mut policy = Policy::new(PortId::new(2));
        policy.add(access, &Tagging::Access(vlan), PortRules::default());
        policy.add(trunk, &Tagging::Trunk(vec![vlan], None), PortRules::default());
        let memory = Arc::new(Memory::new(16, Duration::from_secs(1), 1));
        let bridge = Bridge::new(memory.clone(), Arc::new(policy));
        let sent = |port| {
            (0..10).for_each(|_| memory.slow_path.inject(port, vlan, [9; 60]));
            assert_eq!(memory.slow_path.pending(), PortSet::from_iter([port]));
            let mut frames = Vec::new();
            bridge.take_injected(port, |frame| frames.push(frame.to_vec()));
            frames
        };
        assert_eq!(sent(access), vec![[9; 60]; MAX_INJECTED_PER_PORT]);
        assert_eq!(sent(trunk)[0], [&[9; 12][..], &[0x81, 0, 0, 7], &[9; 48]].concat());
    }
}
