//! Bridge protocol data units, and the priority vectors in them (IEEE 802.1D-2004, clause 9).

use std::fmt;
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

use crate::bridge::BPDUS;
use crate::frame::ethernet::{ADDRESSES, Address, MIN_FRAME};
use crate::protocols::start_frame;

/// The LLC header, and the protocol's identifier.
const START: [u8; 5] = [0x42, 0x42, 0x03, 0, 0];

pub(super) const TOPOLOGY_CHANGE: u8 = 1;
pub(super) const PROPOSAL: u8 = 1 << 1;
pub(super) const ROLE_SHIFT: u8 = 2;
pub(super) const LEARNING: u8 = 1 << 4;
pub(super) const FORWARDING: u8 = 1 << 5;
pub(super) const AGREEMENT: u8 = 1 << 6;
pub(super) const ACKNOWLEDGEMENT: u8 = 1 << 7;

/// A priority and then an address. The lowest is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct BridgeId(u64);

impl BridgeId {
    /// That of a bridge with this address.
    pub fn new(priority: u16, address: Address) -> Self {
        Self(u64::from(priority) << 48 | address.0.swap_bytes() >> 16)
    }

    pub(super) fn address(self) -> Address {
        Address((self.0 << 16).swap_bytes())
    }
}

impl fmt::Display for BridgeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04x}.{}", self.0 >> 48, self.address())
    }
}

/// A way to the root. The lowest is the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Vector {
    /// Where it leads.
    pub root: BridgeId,
    /// From the designated bridge.
    pub cost: u32,
    /// The designated bridge.
    pub bridge: BridgeId,
    /// The priority and the number of that bridge's port.
    pub port: u16,
}

/// The root's timers, in 256ths of a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[expect(missing_docs, reason = "these are the standard's")]
pub struct Times {
    pub message_age: u16,
    pub max_age: u16,
    pub hello: u16,
    pub forward_delay: u16,
}

impl Times {
    pub(super) const SECOND: u16 = 256;

    pub(super) fn duration(time: u16) -> Duration {
        Duration::from_secs(time.into()) / Self::SECOND.into()
    }

    pub(super) fn of(time: Duration) -> u16 {
        time.as_secs() as u16 * Self::SECOND
    }
}

/// Which of the three it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Kind {
    /// Classic STP's, from a designated port.
    Configuration,
    /// Classic STP's topology change notification, which has no other fields.
    Notification,
    /// RSTP's. MSTP's begin in the same way.
    Rapid,
}

/// One BPDU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[expect(missing_docs, reason = "these are the standard's")]
pub struct Bpdu {
    pub kind: Kind,
    pub flags: u8,
    pub vector: Vector,
    pub times: Times,
}

impl Bpdu {
    /// Validates a frame as clause 9.3.4 says.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (len, rest) = match frame.get(ADDRESSES..)? {
            // Some switches give their BPDUs a tag that has only a priority.
            [0x81, 0, high, 0, rest @ ..] if high & 0xf == 0 => rest,
            rest => rest,
        }
        .split_first_chunk()?;
        let [_, kind, rest @ ..] =
            rest.get(..u16::from_be_bytes(*len).into())?.strip_prefix(&START)?
        else {
            return None;
        };
        let (kind, flags, mut rest) = match (kind, rest.len()) {
            (0x80, _) => (Kind::Notification, 0, &[0; 31][..]),
            (0, 31..) => (Kind::Configuration, TOPOLOGY_CHANGE | ACKNOWLEDGEMENT, rest),
            (2, 32..) => (Kind::Rapid, !ACKNOWLEDGEMENT, rest),
            _ => return None,
        };
        let flags = rest.get_u8() & flags;
        let vector = Vector {
            root: BridgeId(rest.get_u64()),
            cost: rest.get_u32(),
            bridge: BridgeId(rest.get_u64()),
            port: rest.get_u16(),
        };
        let times = Times {
            message_age: rest.get_u16(),
            max_age: rest.get_u16(),
            hello: rest.get_u16(),
            forward_delay: rest.get_u16(),
        };
        (kind != Kind::Configuration || times.message_age < times.max_age).then_some(Self {
            kind,
            flags,
            vector,
            times,
        })
    }

    /// As a frame from `source`.
    pub fn emit(self, source: Address) -> Vec<u8> {
        let (version, kind, len) = match self.kind {
            Kind::Configuration => (0, 0, 38),
            Kind::Notification => (0, 0x80, 7),
            Kind::Rapid => (2, 2, 39),
        };
        let mut frame = start_frame(BPDUS, source, len);
        frame.put_slice(&START);
        frame.put_slice(&[version, kind]);
        if self.kind != Kind::Notification {
            let (
                Vector { root, cost, bridge, port },
                Times { message_age, max_age, hello, forward_delay },
            ) = (self.vector, self.times);
            frame.put_u8(self.flags);
            frame.put_u64(root.0);
            frame.put_u32(cost);
            frame.put_u64(bridge.0);
            [port, message_age, max_age, hello, forward_delay]
                .into_iter()
                .for_each(|word| frame.put_u16(word));
        }
        frame.resize(MIN_FRAME, 0);
        frame
    }

    pub(super) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}
