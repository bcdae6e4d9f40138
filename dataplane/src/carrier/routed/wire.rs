//! The frames on a link. `docs/wire.md` describes them. No input makes the parser panic.

use bytes::{Buf, BufMut, TryGetError};
use control::routing::Bulletin;
use control::topology::{Course, Endpoint, Level, Route, SwitchId};
use control::{Instant, Lane, MAX_RADIX, PortId, PortSet64};

use super::link::{Ping, Progress, Receipt};
use super::packet::Body;
use super::{Channel, Hop, Packet, Router, Status};
use crate::carrier::seal::{self, Tunnel, Unsealed};
use crate::crossbar::Mode;
use crate::frame::ethernet::{self, MIN_FRAME};
use crate::transport::session::Epoch;
use crate::transport::{Contents, Data, FlowId, Place, Sequence, Signal, Wait};

const VERSION: u8 = 2;
/// A local group address, a local source, and IEEE 802's first local experimental EtherType.
const LINK_HEADER: [u8; ethernet::HEADER] = *b"\x03osmo\x01\x02osmo\x01\x88\xb5";
/// What is never encrypted: the link header, the version, the form and length, and the origin.
const CLEAR: usize = ethernet::HEADER + 12;
const HEADER: usize = CLEAR + 35 + Channel::PLACES;
const MAX_PACKET_HEADER: usize = 23 + Route::MAX_LINKS + 28;
const CHECKSUM: usize = 4;

/// A frame's form is in the top bits of its length.
const FORM_SHIFT: u32 = 14;
const OPEN: u16 = 0;
const SEALED: u16 = 1;
const HANDSHAKE: u16 = 2;

const fn trailer(is_sealed: bool) -> usize {
    if is_sealed { seal::TRAILER } else { CHECKSUM }
}

/// The MTU of a link that carries frames of up to `max_frame` bytes.
pub const fn mtu_for(max_frame: usize, is_sealed: bool) -> usize {
    HEADER - ethernet::HEADER + MAX_PACKET_HEADER + max_frame + trailer(is_sealed)
}

/// Who sends a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// A digest of the settings that all switches must share.
    pub terms: u32,
    /// Its switch.
    pub switch: SwitchId,
    /// That switch's link.
    pub port: PortId,
}

impl Origin {
    /// Names this end of a link in a handshake.
    pub fn identity(self) -> u64 {
        u64::from(self.switch.0) << 32 | self.port.index() as u64
    }
}

/// Why a frame was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    /// It is not a link's.
    Foreign,
    /// It is of another version.
    Version(u8),
    /// It is cut short, or its checksum or a field is wrong.
    Damaged,
    /// It is from this switch and link, or has these terms, and others were expected.
    Unexpected(Origin),
    /// Only one of the two ends has a key.
    Sealing,
    /// The seal has refused it.
    Unsealed(Unsealed),
}

impl From<TryGetError> for Unread {
    fn from(_: TryGetError) -> Self {
        Self::Damaged
    }
}

/// Makes in `frame` the next frame for the link of `origin`, if any, and says how many packets it has.
pub fn poll_frame<F: AsRef<[u8]>>(
    router: &mut Router<F>,
    now: Instant,
    origin: Origin,
    mtu: usize,
    mut tunnel: Option<&mut Tunnel>,
    frame: &mut Vec<u8>,
) -> Option<usize> {
    frame.clear();
    if let Some(handshake) = tunnel.as_mut().and_then(|tunnel| tunnel.poll_handshake(now)) {
        frame.resize(CLEAR, 0);
        frame.extend(handshake);
        emit_clear(origin, HANDSHAKE, frame);
        return Some(0);
    }
    let (longest, trailer) = (ethernet::HEADER + mtu, trailer(tunnel.is_some()));
    frame.resize(HEADER, 0);
    while let Some(room) = longest.checked_sub(frame.len() + MAX_PACKET_HEADER + trailer)
        && let Some(packet) = router.poll_packet(now, origin.port, room)
    {
        emit_packet(packet, frame);
    }
    let status = router.poll_status(now, origin.port)?;
    let least = if status.is_test() { longest } else { MIN_FRAME } - trailer;
    // The pattern has every byte, so that the test finds a line that some value upsets.
    frame.extend((frame.len()..least).map(|at| at as u8));
    emit_status(&status, &mut frame[CLEAR..HEADER]);
    emit_clear(origin, if tunnel.is_some() { SEALED } else { OPEN }, frame);
    match tunnel {
        Some(tunnel) => {
            frame.resize(frame.len() + trailer, 0);
            tunnel.seal(frame, CLEAR).then_some(())?;
        }
        None => frame.put_u32(crc32fast::hash(frame)),
    }
    Some(status.packets())
}

/// `frame` is whole but for its trailer.
fn emit_clear(origin: Origin, form: u16, frame: &mut [u8]) {
    let (len, mut out) = (frame.len() as u16, frame);
    out.put_slice(&LINK_HEADER);
    out.put_u8(VERSION);
    out.put_u16(form << FORM_SHIFT | len);
    [origin.terms, origin.switch.0].into_iter().for_each(|word| out.put_u32(word));
    out.put_u8(origin.port.index() as u8);
}

fn emit_status(status: &Status, mut out: &mut [u8]) {
    let Status { epochs, serial, progress, receipt, ping, echo } = *status;
    let stamp = |ping: Option<Ping>| ping.map_or(0, |ping| ping.stamp);
    for word in [
        epochs[0].0,
        epochs[1].0,
        serial.0,
        progress.end.0,
        receipt.expected.0,
        stamp(ping),
        stamp(echo),
    ] {
        out.put_u32(word);
    }
    out.put_u16(progress.packets);
    out.put_u16(receipt.window);
    let kind = |ping: Option<Ping>| ping.map_or(0, |ping| 1 | u8::from(ping.is_test) << 1);
    let flags = kind(ping) | kind(echo) << 2 | u8::from(receipt.missed_in.is_some()) << 4;
    out.put_slice(&[flags, progress.round, receipt.missed_in.unwrap_or(0)]);
    out.put_slice(&receipt.room);
}

fn port(bytes: &mut &[u8]) -> Result<PortId, Unread> {
    let number = Some(bytes.try_get_u8()?.into()).filter(|&number| number < MAX_RADIX);
    number.map(PortId::new).ok_or(Unread::Damaged)
}

fn words<const N: usize>(bytes: &mut &[u8]) -> Result<[u32; N], Unread> {
    let mut all = bytes.split_off(..4 * N).ok_or(Unread::Damaged)?;
    Ok(std::array::from_fn(|_| all.get_u32()))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Unread> {
    bytes.split_off(..N).and_then(|all| all.try_into().ok()).ok_or(Unread::Damaged)
}

/// Checks a frame that should be from `expected`, and returns what follows its clear header.
/// That is nothing for a handshake, which goes to `tunnel`.
pub fn open<'a>(
    now: Instant,
    frame: &'a mut [u8],
    expected: Origin,
    tunnel: Option<&mut Tunnel>,
) -> Result<Option<&'a [u8]>, Unread> {
    let mut bytes = frame.strip_prefix(&LINK_HEADER).ok_or(Unread::Foreign)?;
    match bytes.try_get_u8()? {
        VERSION => {}
        other => return Err(Unread::Version(other)),
    }
    let (word, [terms, switch]) = (bytes.try_get_u16()?, words(&mut bytes)?);
    let (form, len) = (word >> FORM_SHIFT, usize::from(word % (1 << FORM_SHIFT)));
    let origin = Origin { terms, switch: SwitchId(switch), port: port(&mut bytes)? };
    let (covered, mut rest) =
        frame.split_at_checked(len).filter(|_| len >= CLEAR).ok_or(Unread::Damaged)?;
    if form == OPEN && rest.try_get_u32()? != crc32fast::hash(covered) {
        return Err(Unread::Damaged);
    } else if origin != expected {
        return Err(Unread::Unexpected(origin));
    }
    match (form, tunnel) {
        (OPEN, None) => {}
        (SEALED, Some(tunnel)) => {
            let sealed = frame.get_mut(..len + seal::TRAILER).ok_or(Unread::Damaged)?;
            tunnel.open(now, sealed, CLEAR).map_err(Unread::Unsealed)?;
        }
        (HANDSHAKE, Some(tunnel)) => {
            return tunnel
                .handle_handshake(now, &frame[CLEAR..len])
                .map(|_| None)
                .map_err(Unread::Unsealed);
        }
        (OPEN | SEALED | HANDSHAKE, _) => return Err(Unread::Sealing),
        _ => return Err(Unread::Damaged),
    }
    Ok(Some(&frame[CLEAR..len]))
}

/// The status in what [`open`] has returned, and the packets as far as they can be read.
pub fn parse(mut bytes: &[u8]) -> Result<(Status, impl Iterator<Item = Packet<&[u8]>>), Unread> {
    let [mine, theirs, serial, end, expected, ping, echo] = words(&mut bytes)?;
    let (packets, window) = (bytes.try_get_u16()?, bytes.try_get_u16()?);
    let [flags, round, missed_in] = take(&mut bytes)?;
    let ping_of =
        |kind: u8, stamp| (kind & 1 == 1).then_some(Ping { stamp, is_test: kind & 2 != 0 });
    let missed_in = (flags & 16 != 0).then_some(missed_in);
    let status = Status {
        epochs: [mine, theirs].map(Epoch),
        serial: Sequence(serial),
        progress: Progress { end: Sequence(end), packets, round },
        receipt: Receipt {
            expected: Sequence(expected),
            missed_in,
            window,
            room: take(&mut bytes)?,
        },
        ping: ping_of(flags, ping),
        echo: ping_of(flags >> 2, echo),
    };
    Ok((status, (0..packets).map_while(move |_| parse_packet(&mut bytes).ok())))
}

const DATA: u8 = 0;
const SPECULATIVE: u8 = 1;
const BROADCAST: u8 = 2;
const RESERVE: u8 = 3;
const GRANT: u8 = 4;
const ACK: u8 = 5;
const NACK: u8 = 6;
const VERDICT: u8 = 7;
const BULLETIN: u8 = 8;
const PROBE: u8 = 9;
const REPORT: u8 = 10;
/// The flag of a data packet that has one copy of a flooded frame.
const IS_COPY: u8 = 1 << 4;

/// A body's kind, its one flag, and its fields as words.
fn flatten(body: Body, mut put: impl FnMut(&[u32])) -> (u8, bool) {
    let halves = |word: u64| [(word >> 32) as u32, word as u32];
    let mut in_flow =
        |FlowId(flow), rest: &[u32]| [&halves(flow), rest].into_iter().for_each(&mut put);
    match body {
        Body::Transport(Signal::Data(Data {
            place: Place { flow, base, sequence },
            mode,
            wants_ack,
            ..
        })) => {
            in_flow(flow, &[base.0, sequence.0]);
            (if mode == Mode::Granted { DATA } else { SPECULATIVE }, wants_ack)
        }
        Body::Broadcast { place: Place { flow, base, sequence }, last, view, ticket } => {
            in_flow(flow, &[base.0, sequence.0, last.0, view, ticket]);
            (BROADCAST, false)
        }
        Body::Transport(Signal::Reserve {
            place: Place { flow, base, sequence },
            len,
            is_repeat,
        }) => {
            in_flow(flow, &[base.0, sequence.0, len.into()]);
            (RESERVE, is_repeat)
        }
        Body::Transport(Signal::Grant { flow, end, delay }) => {
            in_flow(flow, &[end.0, delay.0]);
            (GRANT, false)
        }
        Body::Transport(Signal::Ack { flow, end: sequence } | Signal::Nack { flow, sequence }) => {
            in_flow(flow, &[sequence.0]);
            (if matches!(body, Body::Transport(Signal::Ack { .. })) { ACK } else { NACK }, false)
        }
        Body::Verdict { ticket, sequence, is_good } => {
            put(&[ticket, sequence.0]);
            (VERDICT, is_good)
        }
        Body::Bulletin(Bulletin { switch, version, down, slow, flushes }) => {
            [[switch.0, version], halves(down.bits()), [slow, flushes]]
                .iter()
                .for_each(|words| put(words));
            (BULLETIN, false)
        }
        Body::Probe(probe) => {
            put(&[probe]);
            (PROBE, false)
        }
        Body::Report(Hop { probe, index, switch, input, output, level, wait }) => {
            let small = [index, input.index() as u8, output.index() as u8, level.0];
            put(&[probe, switch.0, wait.0, u32::from_be_bytes(small)]);
            (REPORT, false)
        }
    }
}

fn emit_packet<F: AsRef<[u8]>>(packet: &Packet<F>, out: &mut Vec<u8>) {
    let (Packet { route, level, from, to, lane, age, waited, .. }, start) = (packet, out.len());
    let is_copy = matches!(packet.body, Body::Transport(Signal::Data(data)) if data.contents == Contents::Copy);
    let flags =
        (lane.index() as u8) << 1 | (route.course as u8) << 2 | if is_copy { IS_COPY } else { 0 };
    out.put_slice(&[0, flags, level.0, route.taken() as u8, route.ahead().len() as u8]);
    out.put_u16(packet.len);
    [from.0, to.0, age.0, waited.0].into_iter().for_each(|word| out.put_u32(word));
    out.extend(route.ahead().iter().map(|port| port.index() as u8));
    let (kind, flag) =
        flatten(packet.body, |words| words.iter().for_each(|&word| out.put_u32(word)));
    (out[start], out[start + 1]) = (kind, flags | u8::from(flag));
    out.put_slice(packet.cargo.as_ref().map_or(&[], F::as_ref));
}

fn parse_body(kind: u8, flags: u8, bytes: &mut &[u8]) -> Result<Body, Unread> {
    let flag = flags & 1 == 1;
    let flow = if kind <= NACK { FlowId(bytes.try_get_u64()?) } else { FlowId::default() };
    let mut place = || {
        words(bytes).map(|[base, at]| Place { flow, base: Sequence(base), sequence: Sequence(at) })
    };
    Ok(match kind {
        DATA | SPECULATIVE => Body::Transport(Signal::Data(Data {
            place: place()?,
            mode: if kind == DATA { Mode::Granted } else { Mode::Speculative },
            wants_ack: flag,
            contents: if flags & IS_COPY == 0 { Contents::Frame } else { Contents::Copy },
        })),
        BROADCAST => {
            let (place, [last, view, ticket]) = (place()?, words(bytes)?);
            Body::Broadcast { place, last: Endpoint(last), view, ticket }
        }
        RESERVE => Body::Transport(Signal::Reserve {
            place: place()?,
            len: bytes.try_get_u32()? as u16,
            is_repeat: flag,
        }),
        GRANT => words(bytes).map(|[end, delay]| {
            Body::Transport(Signal::Grant { flow, end: Sequence(end), delay: Wait(delay) })
        })?,
        ACK => Body::Transport(Signal::Ack { flow, end: Sequence(bytes.try_get_u32()?) }),
        NACK => Body::Transport(Signal::Nack { flow, sequence: Sequence(bytes.try_get_u32()?) }),
        VERDICT => words(bytes).map(|[ticket, at]| Body::Verdict {
            ticket,
            sequence: Sequence(at),
            is_good: flag,
        })?,
        BULLETIN => {
            let ([switch, version], down) =
                (words(bytes)?, PortSet64::from_bits(bytes.try_get_u64()?));
            let [slow, flushes] = words(bytes)?;
            Body::Bulletin(Bulletin { switch: SwitchId(switch), version, down, slow, flushes })
        }
        PROBE => Body::Probe(bytes.try_get_u32()?),
        REPORT => {
            let ([probe, switch, wait], index) = (words(bytes)?, bytes.try_get_u8()?);
            let (input, output, level) = (port(bytes)?, port(bytes)?, Level(bytes.try_get_u8()?));
            Body::Report(Hop {
                probe,
                index,
                switch: SwitchId(switch),
                input,
                output,
                level,
                wait: Wait(wait),
            })
        }
        _ => return Err(Unread::Damaged),
    })
}

fn parse_packet<'a>(bytes: &mut &'a [u8]) -> Result<Packet<&'a [u8]>, Unread> {
    let ([kind, flags, level, taken, ahead], len) = (take(bytes)?, bytes.try_get_u16()?);
    let [from, to, age, waited] = words(bytes)?;
    let mut ports = [PortId::default(); Route::MAX_LINKS];
    let ports = ports.get_mut(..ahead.into()).ok_or(Unread::Damaged)?;
    ports.iter_mut().try_for_each(|place| port(bytes).map(|port| *place = port))?;
    let course = Course::ALL[usize::from(flags >> 2) % Course::ALL.len()];
    let body = parse_body(kind, flags, bytes)?;
    let cargo =
        bytes.split_off(..usize::from(len)).filter(|cargo| cargo.is_empty() == (kind > BROADCAST));
    Ok(Packet {
        route: Route::resume(course, taken.into(), ports).ok_or(Unread::Damaged)?,
        level: Level(level),
        from: Endpoint(from),
        to: Endpoint(to),
        lane: Lane::ALL[usize::from(flags >> 1 & 1)],
        age: Wait(age),
        waited: Wait(waited),
        body,
        len,
        cargo: Some(cargo.ok_or(Unread::Damaged)?).filter(|cargo| !cargo.is_empty()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_parsed_is_written_back_the_same_and_fits_its_bound() {
        let (mut rng, mut kinds) = (fastrand::Rng::with_seed(1), std::collections::HashSet::new());
        for _ in 0..200_000 {
            let mut bytes: Vec<_> = (0..120).map(|_| rng.u8(..MAX_RADIX as u8)).collect();
            let small = [12, 32, 8, 4, 34, 1, 2].map(|bound| rng.u8(..bound));
            bytes[..small.len()].copy_from_slice(&small);
            bytes.truncate(rng.usize(20..200));
            let Ok(packet) = parse_packet(&mut &bytes[..]) else { continue };
            let mut again = Vec::new();
            emit_packet(&packet, &mut again);
            assert_eq!(parse_packet(&mut &again[..]), Ok(packet));
            assert!(again.len() <= MAX_PACKET_HEADER + packet.cargo_len());
            kinds.insert(again[0]);
        }
        assert_eq!(kinds.len(), usize::from(REPORT) + 1);
    }
}
