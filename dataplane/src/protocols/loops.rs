//! Finding loops, and blocking one port of each.
//!
//! In a loop, a station's own frames come back and make its address move. So a port that an
//! address moves to sends a probe. If the probe comes back in the same VLAN, the higher of the two
//! ports is blocked. That port goes on probing, and is released when its probes stop coming back.

use std::time::Duration;

use control::{Instant, PerPort, PortId, PortSet};

use crate::frame::Metadata;
use crate::frame::ethernet::{ADDRESSES, Address, HEADER, MIN_FRAME, Vlan};

/// IEEE 802's first local experimental EtherType.
const ETHERTYPE: u16 = 0x88b5;
/// The token and the VLAN end the frame, so that a tag does not move them from there.
const TRAILER: usize = 10;
const MIN_PROBE_GAP: Duration = Duration::from_millis(10);
const BLOCKED_PROBE_GAP: Duration = Duration::from_millis(500);
const RELEASE_AFTER: Duration = Duration::from_secs(3);

/// Writes and recognises the probes of one switch.
#[derive(Clone)]
pub(super) struct Probes {
    source: Address,
    /// Only those who hear a port's probes know its token, so nobody can have another port blocked.
    tokens: PerPort<u64>,
}

impl Probes {
    pub fn new(source: Address, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self { source, tokens: PerPort::from_fn(|_| rng.u64(..)) }
    }

    fn write(&self, port: PortId, vlan: Vlan) -> [u8; MIN_FRAME] {
        let mut frame = [0; MIN_FRAME];
        frame[..ADDRESSES].copy_from_slice([[0xff; 6], self.source.octets()].as_flattened());
        frame[ADDRESSES..HEADER].copy_from_slice(&ETHERTYPE.to_be_bytes());
        frame[MIN_FRAME - TRAILER..MIN_FRAME - 2].copy_from_slice(&self.tokens[port].to_be_bytes());
        frame[MIN_FRAME - 2..].copy_from_slice(&vlan.number().to_be_bytes());
        frame
    }

    /// The port that sent `frame`, if it is a probe that has come back in its own VLAN. A probe
    /// that has been led into another VLAN has not come round yet, and is forwarded.
    pub fn sender(&self, vlan: Vlan, frame: &[u8]) -> Option<PortId> {
        let (_, source) = Address::pair(frame.first_chunk()?);
        let (token, sent_in) = frame.last_chunk::<TRAILER>()?.split_at(8);
        if source != self.source || sent_in != vlan.number().to_be_bytes() {
            return None;
        }
        self.tokens.iter().position(|own| own.to_be_bytes() == token).map(PortId::new)
    }
}

/// A loop that is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The port at its other end, which may be the blocked one or the uplink.
    pub partner: PortId,
    /// Where it was found.
    pub vlan: Vlan,
}

#[derive(Default)]
pub(super) struct PortState {
    pub blocked_for: Option<Loop>,
    /// When a probe last showed that loop.
    heard_at: Instant,
    /// The VLAN in which an address has moved here since the last poll.
    suspected_in: Option<Vlan>,
    probe_after: Instant,
}

pub(super) struct LoopDetection {
    probes: Probes,
    /// It is never blocked, because it carries the frames of all other switches.
    uplink: PortId,
    pub ports: PerPort<PortState>,
}

impl LoopDetection {
    pub fn new(probes: Probes, uplink: PortId) -> Self {
        Self { probes, uplink, ports: PerPort::default() }
    }

    pub fn blocked(&self) -> PortSet {
        PortSet::first(self.uplink.index())
            .into_iter()
            .filter(|&port| self.ports[port].blocked_for.is_some())
            .collect()
    }

    pub fn handle_move(&mut self, metadata: &Metadata) {
        self.ports[metadata.input].suspected_in = Some(metadata.vlan);
    }

    pub fn handle_frame(
        &mut self,
        &Metadata { arrival, input, vlan, .. }: &Metadata,
        frame: &[u8],
    ) {
        let Some(sender) = self.probes.sender(vlan, frame) else { return };
        let keeps_input = input == self.uplink || input < sender;
        let (blocked, partner) = if keeps_input { (sender, input) } else { (input, sender) };
        self.ports[blocked].blocked_for = Some(Loop { partner, vlan });
        self.ports[blocked].heard_at = arrival;
    }

    /// Releases the ports whose loop has gone, and hands `send` the probes that are due.
    pub fn poll(&mut self, now: Instant, mut send: impl FnMut(PortId, Vlan, [u8; MIN_FRAME])) {
        for port in PortSet::first(self.uplink.index()) {
            let state = &mut self.ports[port];
            state.blocked_for.take_if(|_| now.since(state.heard_at) > RELEASE_AFTER);
            let (vlan, gap) = match (state.blocked_for, state.suspected_in.take()) {
                (Some(Loop { vlan, .. }), _) => (vlan, BLOCKED_PROBE_GAP),
                (None, Some(vlan)) => (vlan, MIN_PROBE_GAP),
                (None, None) => continue,
            };
            if state.probe_after <= now {
                state.probe_after = now + gap;
                send(port, vlan, self.probes.write(port, vlan));
            }
        }
    }
}
