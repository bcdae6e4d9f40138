//! Putting a frame into the virtual output queue (VOQ) of each port that it is for.

use std::time::Duration;

use control::{Lane, PortId, PortSet};

use super::{Bridge, FrameStore, Parsed, rewrite};
use crate::crossbar::Ingress;
use crate::frame::{DropReason, Metadata};

/// How much of a port's allowance for flooded frames it may use at once.
const STORM_BURST: Duration = Duration::from_millis(100);

/// The port that a frame will leave by, and the VOQ that leads there.
#[derive(Clone, Copy, Default)]
pub(super) struct Target {
    pub port: PortId,
    output: PortId,
    lane: Lane,
}

impl Target {
    #[inline(always)]
    pub fn port(port: PortId, lane: Lane) -> Self {
        Self { port, output: port, lane }
    }

    /// Another switch, which is `output` in the adapter for other switches. That has one lane.
    #[inline(always)]
    pub fn remote(uplink: PortId, output: PortId) -> Self {
        Self { port: uplink, output, lane: Lane::Low }
    }
}

/// Keeps a frame that its VOQ had no room for in the adapter's overflow buffer, or drops it.
#[cold]
fn overflow<D: FrameStore>(
    frame: &[u8],
    metadata: &Metadata,
    target: Target,
    adapter: &mut Ingress<D::Frame>,
    store: &mut D,
) {
    if adapter.is_lossy(target.output) {
        return store.discard(target.port, DropReason::SlowReader, frame);
    }
    let mut discard = |lost: &[u8]| store.discard(metadata.input, DropReason::QueueFull, lost);
    if !adapter.overflow(target.output, target.lane, frame, metadata.arrival, &mut discard) {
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
        frame: D::Frame,
        parsed: &Parsed,
        target: Target,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        let (port, Parsed { metadata, header, .. }) = (target.port, parsed);
        match rewrite::retag(
            store,
            frame,
            header,
            metadata.vlan,
            self.tagged(parsed).contains(port),
        ) {
            Ok(frame) if frame.as_ref().len() <= self.policy.rules[port].max_frame => {
                self.admit(frame, metadata, target, adapter, store)
            }
            Ok(frame) | Err(frame) => store.discard(port, DropReason::OutputMtu, frame.as_ref()),
        }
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
        if let Err(frame) = adapter.join_express(target.output, target.lane, frame, len) {
            self.queue(frame, metadata, target, adapter, store);
        }
    }

    /// Queues a frame that must wait for a grant, and marks it if its sender should slow down.
    #[inline(never)]
    fn queue<D: FrameStore>(
        &self,
        mut frame: D::Frame,
        metadata: &Metadata,
        target: Target,
        adapter: &mut Ingress<D::Frame>,
        store: &mut D,
    ) {
        if adapter.is_congested(target.output, target.lane) && self.policy.ecn {
            frame = rewrite::mark(store, frame, target.port);
        }
        let len = frame.as_ref().len();
        if let Err(frame) = adapter.enqueue(target.output, target.lane, frame, len) {
            overflow(frame.as_ref(), metadata, target, adapter, store);
        }
    }

    /// Queues a copy for every other port of the frame's VLAN, and for every other switch.
    #[inline(never)]
    pub(super) fn flood<D: FrameStore>(
        &self,
        frame: &D::Frame,
        parsed: &Parsed,
        ingress: &mut Ingress<D::Frame>,
        remote: Option<&mut Ingress<D::Frame>>,
        store: &mut D,
    ) {
        let (Metadata { arrival, input, vlan, lane }, uplink) =
            (parsed.metadata, self.policy.uplink);
        let ports = parsed.members.all.without(input).without(uplink);
        let nodes = remote.as_ref().map_or(PortSet::EMPTY, |remote| remote.outputs());
        let Some(extra) = (ports.len() + nodes.len()).checked_sub(1) else {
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
            let Target { port, output, lane } = target;
            let is_tagged = tagged.contains(port);
            let make =
                || rewrite::retag(store, store.share(frame), &parsed.header, vlan, is_tagged);
            match forms[usize::from(is_tagged)].get_or_insert_with(make) {
                Ok(form) if form.as_ref().len() <= self.policy.rules[port].max_frame => {
                    let bytes = form.as_ref();
                    match adapter.enqueue_copy(output, lane, store.share(form), bytes.len()) {
                        Ok(()) => {}
                        Err(_) if adapter.is_lossy(output) || adapter.can_overflow() => {
                            overflow(bytes, &parsed.metadata, target, adapter, store)
                        }
                        Err(_) => store.discard(port, DropReason::FloodBacklog, bytes),
                    }
                }
                Ok(form) | Err(form) => store.discard(port, DropReason::OutputMtu, form.as_ref()),
            }
        };
        ingress.begin_flood(ports);
        ports.into_iter().for_each(|port| copy(Target::port(port, lane), ingress));
        if let Some(remote) = remote {
            remote.begin_flood(nodes);
            nodes.into_iter().for_each(|node| copy(Target::remote(uplink, node), remote));
        }
    }
}
