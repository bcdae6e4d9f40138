//! The Link Aggregation Control Protocol of IEEE 802.1AX, for one member of a bond.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::{Timer, start_frame};
use crate::bridge::SLOW_PROTOCOLS;
use crate::frame::ethernet::{Address, HEADER};

const ETHERTYPE: u16 = 0x8809;
const LACP: u8 = 1;
const MARKER: u8 = 2;
const FRAME_BYTES: usize = 124;
pub(super) const PRIORITY: u16 = 0x8000;

const FAST_PERIOD: Duration = Duration::from_secs(1);
const SLOW_PERIOD: Duration = Duration::from_secs(30);
/// The standard's 3 s, at the short end of its tolerance, so that a silent member is given up within that time.
const SHORT_TIMEOUT: Duration = Duration::from_millis(2750);
const LONG_TIMEOUT: Duration = Duration::from_secs(90);
/// No more than three frames go in a second.
const BURST: u8 = 3;

const ACTIVITY: u8 = 1;
const SHORT: u8 = 1 << 1;
const AGGREGATION: u8 = 1 << 2;
const SYNCHRONIZATION: u8 = 1 << 3;
const COLLECTING: u8 = 1 << 4;
const DISTRIBUTING: u8 = 1 << 5;
const DEFAULTED: u8 = 1 << 6;
const EXPIRED: u8 = 1 << 7;

/// One end of a link, as an LACPDU describes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the standard's")]
pub struct End {
    pub system_priority: u16,
    pub system: Address,
    pub key: u16,
    pub port_priority: u16,
    pub port: u16,
    pub state: u8,
}

impl End {
    fn has(self, bits: u8) -> bool {
        self.state & bits == bits
    }

    /// Whether the two are one port, and agree on these bits of its state.
    fn matches(self, other: Self, bits: u8) -> bool {
        Self { state: self.state & bits, ..self } == Self { state: other.state & bits, ..other }
    }
}

/// What each end says of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the standard's")]
pub struct Lacpdu {
    pub actor: End,
    pub partner: End,
}

impl Lacpdu {
    /// As the standard asks, this checks neither the version nor the types of the fields.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let [LACP, _, rest @ ..] = frame.get(HEADER..)? else { return None };
        let end = |bytes: &[u8]| {
            let [_, 20, bytes @ ..] = bytes.first_chunk::<20>()? else { return None };
            let mut bytes = &bytes[..];
            let (system_priority, system) = (bytes.get_u16(), Address(bytes.get_uint_le(6)));
            Some(End {
                system_priority,
                system,
                key: bytes.get_u16(),
                port_priority: bytes.get_u16(),
                port: bytes.get_u16(),
                state: bytes.get_u8(),
            })
        };
        Some(Self { actor: end(rest)?, partner: end(rest.get(20..)?)? })
    }

    /// As a frame from `source`.
    pub fn emit(self, source: Address) -> Vec<u8> {
        let mut frame = start_frame(SLOW_PROTOCOLS, source, ETHERTYPE);
        frame.put_slice(&[LACP, 1]);
        for (kind, end) in [(1, self.actor), (2, self.partner)] {
            frame.put_slice(&[kind, 20]);
            frame.put_u16(end.system_priority);
            frame.put_slice(&end.system.octets());
            [end.key, end.port_priority, end.port].into_iter().for_each(|word| frame.put_u16(word));
            frame.put_slice(&[end.state, 0, 0, 0]);
        }
        frame.put_slice(&[3, 16]);
        frame.resize(FRAME_BYTES, 0);
        frame
    }
}

/// The answer to a frame of the marker protocol, by which a partner makes sure that a link is empty.
pub(super) fn answer_marker(frame: &[u8], source: Address) -> Option<Vec<u8>> {
    let [MARKER, _, 1, 16, rest @ ..] = frame.get(HEADER..)? else { return None };
    let mut answer = start_frame(SLOW_PROTOCOLS, source, ETHERTYPE);
    answer.put_slice(&[MARKER, 1, 2, 16]);
    answer.put_slice(rest.get(..12)?);
    answer.resize(FRAME_BYTES, 0);
    Some(answer)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receiver {
    Current,
    Expired,
    Defaulted,
}

/// The receive, periodic, mux and transmit machines of one link.
#[derive(Debug)]
pub(super) struct Machine {
    actor: End,
    partner: End,
    receiver: Receiver,
    current_while: Timer,
    periodic: Timer,
    need_to_transmit: bool,
    sent: u8,
    second: Timer,
}

impl Machine {
    /// For a link that has just come up.
    pub fn new(mut actor: End, is_active: bool, is_fast: bool) -> Self {
        actor.state = AGGREGATION
            | DEFAULTED
            | if is_active { ACTIVITY } else { 0 }
            | if is_fast { SHORT } else { 0 };
        let (partner, current_while, periodic, sent, second) = Default::default();
        let mut machine = Self {
            actor,
            partner,
            receiver: Receiver::Expired,
            current_while,
            periodic,
            need_to_transmit: true,
            sent,
            second,
        };
        machine.expire();
        machine
    }

    fn expire(&mut self) {
        (self.receiver, self.current_while) = (Receiver::Expired, Timer(SHORT_TIMEOUT));
        self.partner.state = self.partner.state & !SYNCHRONIZATION | SHORT;
        self.actor.state |= EXPIRED;
    }

    /// The other end, unless it has been silent for long.
    pub fn partner(&self) -> Option<End> {
        Some(self.partner).filter(|_| !self.actor.has(DEFAULTED))
    }

    pub fn is_current(&self) -> bool {
        self.receiver == Receiver::Current
    }

    pub fn is_defaulted(&self) -> bool {
        self.receiver == Receiver::Defaulted
    }

    /// Members can be bonded if they have the same. A partner that will not aggregate has one for each port.
    pub fn aggregate(&self) -> Option<End> {
        let partner = self.partner().filter(|it| it.system != self.actor.system)?;
        let port = if partner.has(AGGREGATION) { 0 } else { partner.port };
        Some(End { port, port_priority: 0, state: 0, ..partner })
    }

    pub fn handle_pdu(&mut self, Lacpdu { actor: theirs, partner: ours }: Lacpdu) {
        self.need_to_transmit |= !ours
            .matches(self.actor, ACTIVITY | SHORT | AGGREGATION | SYNCHRONIZATION | COLLECTING);
        let is_matched = (ours.matches(self.actor, AGGREGATION) || !theirs.has(AGGREGATION))
            && (theirs.has(ACTIVITY) || self.actor.has(ACTIVITY));
        self.partner =
            End { state: theirs.state & if is_matched { !0 } else { !SYNCHRONIZATION }, ..theirs };
        (self.receiver, self.current_while) = (
            Receiver::Current,
            Timer(if self.actor.has(SHORT) { SHORT_TIMEOUT } else { LONG_TIMEOUT }),
        );
        self.actor.state &= !(DEFAULTED | EXPIRED);
    }

    /// While the switch `is_holding` the partner, it cannot expect to hear from it.
    pub fn handle_time(&mut self, elapsed: Duration, is_holding: bool) {
        if self.second.run(elapsed) {
            (self.second, self.sent) = (Timer(FAST_PERIOD), 0);
        }
        let period = Timer(if self.partner.has(SHORT) { FAST_PERIOD } else { SLOW_PERIOD });
        self.periodic = self.periodic.min(period);
        if self.periodic.run(elapsed) {
            (self.periodic, self.need_to_transmit) = (period, true);
        }
        match self.receiver {
            _ if is_holding || !self.current_while.run(elapsed) => {}
            Receiver::Current => self.expire(),
            // It goes on at the fast rate, so that a partner that starts later is met soon.
            _ => {
                (self.receiver, self.partner, self.actor.state) = (
                    Receiver::Defaulted,
                    End { state: SHORT, ..End::default() },
                    self.actor.state & !EXPIRED | DEFAULTED,
                )
            }
        }
    }

    /// Runs the mux machine. Says whether the link collects, and whether it distributes.
    pub fn select(&mut self, is_selected: bool) -> (bool, bool) {
        let collects = is_selected && self.partner.has(SYNCHRONIZATION);
        let distributes = collects && self.partner.has(COLLECTING);
        let bits =
            [(is_selected, SYNCHRONIZATION), (collects, COLLECTING), (distributes, DISTRIBUTING)];
        let state = bits.into_iter().fold(self.actor.state, |state, (is_set, bit)| {
            if is_set { state | bit } else { state & !bit }
        });
        self.need_to_transmit |= std::mem::replace(&mut self.actor.state, state) != state;
        (collects, distributes)
    }

    /// Two passive ends say nothing.
    pub fn poll_transmit(&mut self) -> Option<Lacpdu> {
        let is_due = self.need_to_transmit
            && self.sent < BURST
            && (self.actor.has(ACTIVITY) || self.partner.has(ACTIVITY));
        is_due.then(|| {
            (self.need_to_transmit, self.sent) = (false, self.sent + 1);
            Lacpdu { actor: self.actor, partner: self.partner }
        })
    }
}
