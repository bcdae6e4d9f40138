//! Finding loops, and blocking a port of each. All workers share this, and take no lock.
//!
//! In a loop, a station's own frames come back and make its address move. So a port that an
//! address moves to sends a probe, and if that comes back in the same VLAN, the higher of the two
//! ports is blocked. It goes on probing, and is let go when its probes no longer come back.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU64};
use std::time::Duration;

use control::{Instant, MAX_PORTS, PerPort, PortId, PortSet};

use super::Policy;
use crate::frame::ethernet::{Address, CUSTOMER_TAG, Header, MIN_FRAME, Vlan};

/// IEEE 802's first local experimental EtherType.
const ETHERTYPE: u16 = 0x88b5;
/// The token and the VLAN end the frame, so that a tag does not move them from there.
const TRAILER: usize = 10;
const MIN_PROBE_GAP: Duration = Duration::from_millis(10);
const BLOCKED_PROBE_GAP: Duration = Duration::from_millis(500);
const RELEASE_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
struct Watch {
    /// Only those who hear this port's probes know it, so nobody can have another port blocked.
    token: u64,
    vlan: AtomicU16,
    probe_after: AtomicU64,
    heard_at: AtomicU64,
    partner: AtomicU8,
}

/// A loop that is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The port at its other end, which may be the blocked one or the uplink.
    pub partner: PortId,
    /// Where it was found.
    pub vlan: Vlan,
}

/// The loops of one bridge.
#[derive(Debug)]
pub struct Loops {
    address: Address,
    blocked: AtomicU64,
    to_probe: AtomicU64,
    watches: PerPort<Watch>,
}

impl Loops {
    pub(super) fn new(rng: &mut fastrand::Rng) -> Self {
        let watches = PerPort::from_fn(|_| Watch { token: rng.u64(..), ..Watch::default() });
        Self {
            address: Address::local(rng.u64(..)),
            blocked: 0.into(),
            to_probe: 0.into(),
            watches,
        }
    }

    /// Where the switch's own frames come from.
    pub fn address(&self) -> Address {
        self.address
    }

    /// The ports that carry nothing but probes.
    #[inline]
    pub fn blocked(&self) -> PortSet {
        PortSet::from_bits(self.blocked.load(Relaxed))
    }

    /// Why `port` is blocked, if it is.
    pub fn through(&self, port: PortId) -> Option<Loop> {
        let watch = &self.watches[port];
        PortSet::from_bits(self.blocked.load(Acquire)).contains(port).then(|| Loop {
            partner: PortId::new(watch.partner.load(Relaxed).into()),
            vlan: Vlan::new(watch.vlan.load(Relaxed)),
        })
    }

    /// Lets a port go.
    pub fn release(&self, port: PortId) {
        self.blocked.fetch_and(!(1 << port.index()), Relaxed);
    }

    /// Has blocked ports probe again, and lets go of those whose loop has gone. Call it a few
    /// times a second.
    pub fn tend(&self, now: Instant) {
        for port in self.blocked() {
            let watch = &self.watches[port];
            if now.since(Instant::from_nanos(watch.heard_at.load(Relaxed))) > RELEASE_AFTER {
                self.release(port);
            } else {
                self.ask(now, port, Vlan::new(watch.vlan.load(Relaxed)), BLOCKED_PROBE_GAP);
            }
        }
    }

    pub(super) fn suspect(&self, now: Instant, port: PortId, vlan: Vlan) {
        self.ask(now, port, vlan, MIN_PROBE_GAP);
    }

    fn ask(&self, now: Instant, port: PortId, vlan: Vlan, gap: Duration) {
        let watch = &self.watches[port];
        if watch.probe_after.load(Relaxed) <= now.as_nanos() {
            watch.probe_after.store((now + gap).as_nanos(), Relaxed);
            watch.vlan.store(vlan.number(), Relaxed);
            self.to_probe.fetch_or(1 << port.index(), Release);
        }
    }

    /// The ports that have a probe to send.
    #[inline]
    pub fn to_probe(&self) -> PortSet {
        PortSet::from_bits(self.to_probe.load(Acquire))
    }

    pub(super) fn take_probe(&self, port: PortId, policy: &Policy) -> [u8; MIN_FRAME + 4] {
        self.to_probe.fetch_and(!(1 << port.index()), Relaxed);
        let (watch, mut frame) = (&self.watches[port], [0; _]);
        let vlan = Vlan::new(watch.vlan.load(Relaxed));
        let words = [CUSTOMER_TAG, vlan.number(), ETHERTYPE].map(u16::to_be_bytes);
        let words = &words[if policy.members(vlan).tagged.contains(port) { 0 } else { 2 }..];
        let (head, trailer) = frame.split_last_chunk_mut::<TRAILER>().expect("it is longer");
        let bytes = [0xff; 6]
            .into_iter()
            .chain(self.address.octets())
            .chain(words.as_flattened().iter().copied());
        head.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        trailer[..8].copy_from_slice(&watch.token.to_be_bytes());
        trailer[8..].copy_from_slice(&vlan.number().to_be_bytes());
        frame
    }

    /// Says whether the frame is a probe that has come back. One that has been led into another
    /// VLAN has not come round yet.
    pub(super) fn hear(
        &self,
        now: Instant,
        input: PortId,
        vlan: Vlan,
        header: &Header,
        frame: &[u8],
        policy: &Policy,
    ) -> bool {
        let is_ours = |trailer: &&[u8; TRAILER]| {
            header.source == self.address && trailer[8..] == vlan.number().to_be_bytes()
        };
        let Some(trailer) = frame.last_chunk().filter(is_ours) else { return false };
        let mut ports = PortSet::first(MAX_PORTS).into_iter();
        let Some(sender) =
            ports.find(|&port| trailer[..8] == self.watches[port].token.to_be_bytes())
        else {
            return false;
        };
        let (blocked, partner) = if input == policy.uplink || input < sender {
            (sender, input)
        } else {
            (input, sender)
        };
        let watch = &self.watches[blocked];
        watch.heard_at.store(now.as_nanos(), Relaxed);
        watch.vlan.store(vlan.number(), Relaxed);
        watch.partner.store(partner.index() as u8, Relaxed);
        self.blocked.fetch_or(1 << blocked.index(), Release);
        true
    }
}
