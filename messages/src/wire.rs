//! The frames between endpoints: an envelope of fixed fields, then a message and its payload in the
//! [postcard](https://postcard.jamesmunns.com/wire-format) encoding. New variants go at the end.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::terms::STEP_BYTES;
use crate::{Address, Arithmetic, JobId};

/// IEEE 802's second local experimental EtherType, the version, and a spare byte.
const TYPE: [u8; 4] = [0x88, 0xb6, 1, 0];
const ENVELOPE: usize = 40;
/// The most that comes before a payload.
pub const MAX_HEADER: usize = 120;

/// Why an operation was not carried out.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Failure {
    /// The peer has ended, or its switch does not answer.
    Unreachable,
    /// The peer is in another job.
    OtherJob,
    /// No memory has that key, or the key does not allow that access.
    WrongKey,
    /// The access does not lie within the registered memory.
    OutOfBounds,
    /// A frame broke the protocol.
    Malformed,
    /// Frames between the two were lost, because a host or a port failed for a while.
    Lost,
    /// The members of a group called different collectives.
    Mismatch,
    /// The program took the operation back.
    Cancelled,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Target {
    /// That of the region.
    pub key: u64,
    /// As the region counts.
    pub address: u64,
}

/// What the receiver of long data takes it from.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Source {
    /// The buffer of a send or a write.
    Operation(u32),
    Region {
        target: Target,
        len: usize,
    },
}

/// From one process to another. A send or a write whose payload is shorter than its `len` is pulled.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Body {
    /// With an `id`, its sender waits for [`Done`](Self::Done).
    Send {
        id: Option<u32>,
        len: usize,
        tag: Option<u64>,
        data: Option<u64>,
        is_pulled: bool,
    },
    Write {
        id: u32,
        len: usize,
        target: Target,
        data: Option<u64>,
    },
    Atomic {
        id: u32,
        len: usize,
        target: Target,
        data: Option<u64>,
        arithmetic: Arithmetic,
        fetches: bool,
    },
    Done {
        id: u32,
        outcome: Result<(), Failure>,
    },
    Pull {
        source: Source,
        offset: usize,
        len: usize,
    },
    /// The group has lost a member.
    Abort {
        group: u64,
    },
    /// The next bytes of the oldest pull. This and those below it need no credit.
    Data,
    /// In the place of so many of those bytes.
    Denied {
        len: usize,
        why: Failure,
        is_first: bool,
    },
    Credit,
}

impl Body {
    pub(crate) fn needs_credit(&self) -> bool {
        !matches!(self, Self::Data | Self::Denied { .. } | Self::Credit)
    }
}

/// What a collective does with its members' vectors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Reduction {
    /// They have none.
    #[default]
    Barrier,
    /// Only one has any.
    Broadcast,
    /// It combines them.
    Reduce(Arithmetic),
}

/// One piece of one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Step {
    pub group: u64,
    pub sequence: u32,
}

/// What all contributions to a step must agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Task {
    pub reduction: Reduction,
    /// The bytes of this step, and of those that follow in the same collective.
    pub rest: usize,
}

impl Task {
    pub fn len(self) -> usize {
        self.rest.min(STEP_BYTES)
    }
}

/// One child's place under a combiner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Parent {
    pub combiner: Address,
    pub index: u8,
    pub children: u8,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Contribution {
    pub step: Step,
    pub task: Task,
    pub index: u8,
    pub children: u8,
    /// The first child tells the combiner where its own contribution goes, unless that is the root.
    pub above: Option<Parent>,
    pub is_of_combiner: bool,
    /// Whether all below have agreed on the task.
    pub is_sound: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Message {
    /// Asks the adapter whether its process is there. `sent` counts the stream's frames so far.
    Probe {
        sent: u32,
    },
    /// The adapter's answer. `checked` repeats `sent`, if the process was given the probe to compare.
    Alive {
        window: usize,
        checked: Option<u32>,
    },
    /// Nothing more will be taken from the receiver of this.
    Gone(Failure),
    /// `consumed` is the cost of all that its sender has taken out of its ring from this peer.
    Stream {
        sequence: u32,
        consumed: u32,
        window: usize,
        body: Body,
    },
    Contribution(Contribution),
    Result {
        step: Step,
        is_for_combiner: bool,
        is_sound: bool,
    },
}

/// The part of a frame that switches write and check.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    pub to: Address,
    pub from: Address,
    pub job: JobId,
}

impl Envelope {
    /// Overwrites the start of a frame.
    pub fn write(&self, frame: &mut [u8]) {
        let Self { to, from, job } = self;
        frame[..6].copy_from_slice(&to.station);
        frame[6..12].copy_from_slice(&from.station);
        frame[12..16].copy_from_slice(&TYPE);
        frame[16..32].copy_from_slice(&job.0);
        frame[32..36].copy_from_slice(&to.incarnation);
        frame[36..ENVELOPE].copy_from_slice(&from.incarnation);
    }

    /// Hands `send` the header of a frame, and its payload. Returns what `send` does.
    pub fn send(&self, message: Message, payload: &[u8], send: &mut impl Sender) -> bool {
        let mut header = [0; MAX_HEADER];
        self.write(&mut header);
        let encoded = postcard::to_slice(&(message, payload.len()), &mut header[ENVELOPE..]);
        let len = ENVELOPE + encoded.expect("no message is longer").len();
        send([&header[..len], payload])
    }
}

/// Takes the two parts of a frame, and says whether it had room for them.
pub trait Sender: FnMut([&[u8]; 2]) -> bool {}

impl<F: FnMut([&[u8]; 2]) -> bool> Sender for F {}

/// Anything after the payload is padding.
pub(crate) fn parse(frame: &[u8]) -> Option<(Envelope, Message, &[u8])> {
    let (start, rest) = frame.split_first_chunk::<ENVELOPE>()?;
    let address = |station: usize, incarnation: usize| {
        Some(Address {
            station: *start[station..].first_chunk()?,
            incarnation: *start[incarnation..].first_chunk()?,
        })
    };
    let envelope = Envelope {
        to: address(0, 32)?,
        from: address(6, 36)?,
        job: JobId(*start[16..].first_chunk()?),
    };
    let (message, payload) = postcard::from_bytes(rest).ok().filter(|_| start[12..16] == TYPE)?;
    Some((envelope, message, payload))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Datatype, Operator};

    #[test]
    fn the_longest_header_fits() {
        let (target, data) = (Target { key: !0, address: !0 }, Some(!0));
        let arithmetic = Arithmetic { operator: Operator::SwapMasked, datatype: Datatype::F64 };
        let body = Body::Atomic { id: !0, len: !0, target, data, arithmetic, fetches: true };
        let pull = Body::Pull { source: Source::Region { target, len: !0 }, offset: !0, len: !0 };
        for body in [body, pull] {
            let (mut frame, (to, from, job)) = (Vec::new(), Default::default());
            let message = Message::Stream { sequence: !0, consumed: !0, window: 1 << 20, body };
            Envelope { to, from, job }.send(message, &[7; 8192], &mut |parts: [&[u8]; 2]| {
                frame = parts.concat();
                true
            });
            assert_eq!(parse(&frame).unwrap().2, [7; 8192]);
        }
    }
}
