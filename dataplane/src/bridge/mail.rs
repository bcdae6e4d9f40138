//! The part of the slow path that a control thread reads and writes: the frames of LACP, the spanning tree,
//! LLDP and snooping. Each port has queues and limits of its own, so a flood on one disturbs no other.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use arrayvec::ArrayVec;
use control::{Instant, PerPort, PortId, PortSet};
use crossbeam_queue::ArrayQueue;

use super::{Bridge, Parsed, RateLimit};
use crate::crossbar::SharedPorts;
use crate::frame::Metadata;
use crate::frame::ethernet::{ADDRESSES, Address, HEADER, Vlan};

/// A longer frame is cut here.
const MAX_LEN: usize = 1522;
/// Each inbox takes 1,000 frames a second, and this many at once.
const INBOX_FRAMES: usize = 32;
const FRAME_GAP: Duration = Duration::from_millis(1);
pub(crate) const OUTBOX_FRAMES: usize = 128;
/// A frame that its port refuses for this long gives way to the next.
const PATIENCE: Duration = Duration::from_secs(1);

/// The frame that a port has refused, and when it first did.
pub(crate) type Refused = Option<(Box<[u8]>, Instant)>;

pub(crate) const BPDUS: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0];
pub(crate) const SLOW_PROTOCOLS: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 2];
pub(crate) const NEAREST_BRIDGE: [u8; 6] = [0x01, 0x80, 0xc2, 0, 0, 0x0e];

/// A flood in one of a port's inboxes leaves the others alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub(crate) enum Inbox {
    Lacp,
    SpanningTree,
    Lldp,
    Snooping,
}

pub(crate) struct Letter {
    pub vlan: Vlan,
    pub frame: ArrayVec<u8, MAX_LEN>,
}

#[derive(Default)]
struct Mailbox {
    /// Each is made when its protocol is first turned on for the port.
    inboxes: [OnceLock<Box<ArrayQueue<Letter>>>; 4],
    limits: [RateLimit; 4],
    outbox: OnceLock<Box<ArrayQueue<Box<[u8]>>>>,
}

#[derive(Default)]
pub(crate) struct Mail {
    boxes: Box<PerPort<Mailbox>>,
    /// The ports that may have frames in an inbox, and in their outbox.
    incoming: SharedPorts,
    outgoing: SharedPorts,
    /// Whether a frame has come that the control thread has not been woken for.
    pub is_unannounced: AtomicBool,
    pub dropped: AtomicU64,
}

impl Mail {
    /// This allocates.
    pub fn open(&self, port: PortId, inbox: Inbox) {
        self.boxes[port].inboxes[inbox as usize]
            .get_or_init(|| ArrayQueue::new(INBOX_FRAMES).into());
    }

    pub(super) fn deliver(
        &self,
        inbox: Inbox,
        &Metadata { input, arrival, vlan, .. }: &Metadata,
        frame: &[u8],
    ) {
        let Mailbox { inboxes, limits, .. } = &self.boxes[input];
        let queue = inboxes[inbox as usize].get().filter(|_| {
            limits[inbox as usize].allows(arrival, FRAME_GAP, FRAME_GAP * INBOX_FRAMES as u32)
        });
        let letter = || Letter {
            vlan,
            frame: frame[..frame.len().min(MAX_LEN)].try_into().expect("it has been cut"),
        };
        if queue.is_some_and(|queue| queue.push(letter()).is_ok()) {
            self.incoming.post(input);
            self.is_unannounced.store(true, Ordering::Relaxed);
        } else {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Takes what has come, and no more than was there.
    pub fn collect(&self) -> Vec<(PortId, Inbox, Letter)> {
        let mut letters = Vec::new();
        for port in self.incoming.get() {
            self.incoming.take(port);
            for (&inbox, queue) in
                <Inbox as strum::VariantArray>::VARIANTS.iter().zip(&self.boxes[port].inboxes)
            {
                let all = queue
                    .get()
                    .into_iter()
                    .flat_map(|queue| std::iter::from_fn(|| queue.pop()).take(INBOX_FRAMES));
                letters.extend(all.map(|letter| (port, inbox, letter)));
            }
        }
        letters
    }

    /// How many frames wait to leave by `port`.
    pub fn waiting(&self, port: PortId) -> usize {
        self.boxes[port].outbox.get().map_or(0, |outbox| outbox.len())
    }

    /// Has `port` send a frame ahead of its queue, whatever its state. If too many wait, the oldest is dropped.
    pub fn send(&self, port: PortId, frame: Vec<u8>) {
        self.boxes[port]
            .outbox
            .get_or_init(|| ArrayQueue::new(OUTBOX_FRAMES).into())
            .force_push(frame.into());
        self.outgoing.post(port);
    }

    /// Offers `send` the frames for `port`, from the one in `refused`, until it refuses one. That is left there.
    pub fn flush(
        &self,
        now: Instant,
        port: PortId,
        refused: &mut Refused,
        mut send: impl FnMut(&[u8]) -> bool,
    ) {
        self.outgoing.take(port);
        while let Some((frame, since)) =
            refused.take().or_else(|| Some((self.boxes[port].outbox.get()?.pop()?, now)))
        {
            if now.since(since) < PATIENCE && !send(&frame) {
                *refused = Some((frame, since));
                return self.outgoing.post(port);
            }
        }
    }

    /// The ports that may have frames to send.
    #[inline]
    pub fn pending(&self) -> PortSet {
        self.outgoing.get()
    }
}

impl Bridge {
    /// Gives the control thread a frame that is for one of the protocols of its link, and says whether it was.
    pub(super) fn deliver_to_protocols(
        &self,
        Parsed { metadata, header, .. }: &Parsed,
        frame: &[u8],
    ) -> bool {
        let (policy, input) = (&self.policy, metadata.input);
        let inbox = match (Address::octets(header.destination), &frame[ADDRESSES..HEADER]) {
            _ if input == policy.uplink || !policy.ports.contains(input) => return false,
            (BPDUS, _) if policy.has_spanning_tree => Inbox::SpanningTree,
            (SLOW_PROTOCOLS, [0x88, 0x09]) if policy.members_of_bonds.contains(input) => {
                Inbox::Lacp
            }
            (NEAREST_BRIDGE, [0x88, 0xcc]) if policy.has_lldp => Inbox::Lldp,
            _ => return false,
        };
        self.memory.mail.deliver(inbox, metadata, frame);
        true
    }
}
