//! Putting a frame into the virtual output queue (VOQ) of each port that it is for.

use std::time::Duration;

use control::{PortId, PortSet};

use super::{Bridge, FrameStore, Parsed, longest_frame, rewrite};
use crate::crossbar::{Annotations, Ingress};
use crate::frame::{DropReason, Metadata};

/// How much of a port's allowance for flooded frames it may use at once.
const STORM_BURST: Duration = Duration::from_millis(100);

/// The port that a frame will leave by, and the output of the VOQ that leads there. For another
/// switch, the port is the uplink, and the VOQ is in the adapter for other switches.
#[derive(Clone, Copy, Default)]
pub(super) struct Target {
    pub port: PortId,
    pub output: PortId,
}

impl Target {
    #[inline(always)]
    pub fn port(port: PortId) -> Self {
        Self { port, output: port }
    }
}

/// Keeps a frame that its VOQ had no room for in the adapter's overflow buffer, or drops it.
#[cold]
#[inline(never)]
fn overflow<D: FrameStore>(
    frame: &D::Frame,
    metadata: &Metadata,
    target: Target,
    adapter: &mut Ingress<D::Frame>,
    store: &mut D,
) {
    let annotations =
        Annotations { arrival: metadata.arrival, segment_size: D::segment_size(frame) };
    let frame = frame.as_ref();
    if adapter.is_lossy(target.output) {
        return store.discard(target.port, DropReason::SlowReader, frame);
    }
    let mut discard = |lost: &[u8]| store.discard(metadata.input, DropReason::QueueFull, lost);
    if !adapter.overflow(target.output, metadata.lane, frame, annotations, &mut discard) {
        discard(frame);
    }
}

impl Bridge {
    /// The ports that the frame leaves with a tag. A frame with two tags keeps the outer one on
    /// every trunk, or else the next switch would put it in the VLAN of the inner one.
    #[inline]
    fn tagged(&self, parsed: &Parsed) -> PortSet {
        parsed.members.tagged
            | if parsed.header.is_stacked { self.policy.trunks } else { PortSet::EMPTY }
    }

    /// Gives the frame the tag that its target needs, and queues it if it is short enough.
    #[inline]
    pub(super) fn send<D: FrameStore>(
        &self,
        mut frame: D::Frame,
        parsed: &Parsed,
        target: Target,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let (port, Parsed { metadata, header, .. }) = (target.port, parsed);
        let is_tagged = self.tagged(parsed).contains(port);
        if rewrite::retag(store, &mut frame, header, metadata.vlan, is_tagged)
            && self.fits::<D>(&frame, port)
        {
            if self.policy.mirrored_outputs.contains(port) {
                self.mirror_sent(&frame, parsed, port, adapter, store);
            }
            self.admit(frame, metadata, target, adapter, store)
        } else {
            store.discard(port, DropReason::OutputMtu, frame.as_ref())
        }
    }

    #[inline]
    pub(super) fn fits<D: FrameStore>(&self, frame: &D::Frame, port: PortId) -> bool {
        longest_frame::<D>(frame) <= self.policy.rules[port].max_frame
    }

    /// Queues a frame that can leave by its target as it is.
    #[inline(always)]
    pub(super) fn admit<D: FrameStore>(
        &self,
        frame: D::Frame,
        metadata: &Metadata,
        target: Target,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let len = frame.as_ref().len();
        if let Err(frame) = adapter.join_express(target.output, metadata.lane, frame, len) {
            self.queue_all(Some((target, frame)), metadata, adapter, store);
        }
    }

    /// Queues frames that may have to wait for a grant. It is not inlined, so that the loops for
    /// frames that speculate stay short.
    #[inline(never)]
    pub(super) fn queue_all<D: FrameStore>(
        &self,
        frames: impl IntoIterator<Item = (Target, D::Frame)>,
        metadata: &Metadata,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        for (target, frame) in frames {
            self.queue(frame, metadata, target, adapter, store);
        }
    }

    /// Queues a frame, and marks it if its sender should slow down.
    #[inline(always)]
    pub(super) fn queue<D: FrameStore>(
        &self,
        mut frame: D::Frame,
        metadata: &Metadata,
        target: Target,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        if adapter.is_congested(target.output, metadata.lane) && self.policy.ecn {
            frame = rewrite::mark(store, frame, target.port);
        }
        let len = frame.as_ref().len();
        if let Err(frame) = adapter.enqueue(target.output, metadata.lane, frame, len) {
            overflow(&frame, metadata, target, adapter, store);
        }
    }

    /// Queues a copy for every other port of the frame's VLAN, on this switch and on any others.
    #[inline(never)]
    pub(super) fn flood<D: FrameStore>(
        &self,
        frame: &D::Frame,
        parsed: &Parsed,
        ingress: &mut Ingress<D::Frame>,
        remote: Option<&mut Ingress<D::Frame>>,
        store: &mut D,
    ) {
        let (Metadata { arrival, input, vlan, .. }, uplink) = (parsed.metadata, self.policy.uplink);
        if self.policy.is_of_endpoints(vlan) {
            return store.discard(input, DropReason::Unreachable, frame.as_ref());
        }
        let is_for_group = parsed.header.destination.is_group();
        let listeners = (self.policy.has_snooping && is_for_group)
            .then(|| self.listeners(parsed, frame.as_ref()))
            .flatten();
        let [near, wanted] = listeners.unwrap_or([PortSet::ALL; 2]);
        let mut ports =
            near & parsed.members.all.without(self.policy.logical(input)).without(uplink);
        for bond in ports & self.policy.spreading {
            ports.remove(bond);
            ports.insert(self.policy.queue_for(bond, frame.as_ref()));
        }
        let audience = |_| self.memory.remote.audience(vlan, is_for_group) & wanted;
        let far = remote.as_ref().map_or(PortSet::EMPTY, audience);
        let Some(extra) = (ports.len() + far.len()).checked_sub(1) else {
            return store.discard(input, DropReason::SamePort, frame.as_ref());
        };
        if let Some(gap) = self.policy.rules[input].storm_gap
            && !self.memory.storm_limits[input].allows(arrival, gap, STORM_BURST)
        {
            return store.discard(input, DropReason::Storm, frame.as_ref());
        }
        store.ledger()[input].flood_copies += extra as u64;

        // The frame has two forms, without a tag and with one. Each is made when a port first needs it.
        let (mut forms, tagged) = ([None, None], self.tagged(parsed));
        let mut copy = |target: Target, adapter: &mut Ingress<D::Frame>| {
            let (Target { port, output }, lane) = (target, parsed.metadata.lane);
            let is_tagged = tagged.contains(port);
            let make = || {
                let mut form = store.share(frame);
                let is_made = rewrite::retag(store, &mut form, &parsed.header, vlan, is_tagged);
                (form, is_made)
            };
            match forms[usize::from(is_tagged)].get_or_insert_with(make) {
                (form, true) if self.fits::<D>(form, port) => {
                    let bytes = form.as_ref();
                    if self.policy.mirrored_outputs.contains(port) {
                        self.mirror_sent(form, parsed, port, adapter, store);
                    }

                    match adapter.enqueue_copy(output, lane, store.share(form), bytes.len()) {
                        Ok(()) => {}
                        Err(_) if adapter.is_lossy(output) || adapter.can_overflow() => {
                            overflow(form, &parsed.metadata, target, adapter, store)
                        }
                        Err(_) => store.discard(port, DropReason::FloodBacklog, bytes),
                    }
                }
                (form, _) => store.discard(port, DropReason::OutputMtu, form.as_ref()),
            }
        };
        ingress.begin_flood(ports);
        ports.into_iter().for_each(|port| copy(Target::port(port), ingress));
        if let Some(remote) = remote {
            remote.begin_flood(far);
            far.into_iter().for_each(|output| copy(Target { port: uplink, output }, remote));
        }
    }
}
