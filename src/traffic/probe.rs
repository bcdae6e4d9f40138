//! A test frame: who sent it, its number in its flow, when, and a payload that follows from those.

use std::ops::Range;
use std::sync::LazyLock;

use control::Instant;
use dataplane::frame::ethernet::MAX_FRAME;

const DESTINATION: Range<usize> = 0..6;
const SOURCE: Range<usize> = 6..12;
const ETHERTYPE: Range<usize> = 12..14;
const LENGTH: Range<usize> = 14..16;
const SEQUENCE: Range<usize> = 16..24;
const SENT_AT: Range<usize> = 24..32;
const PAYLOAD: usize = 32;
/// IEEE 802's two local experimental EtherTypes. A bare frame's payload is whatever its buffer held.
const EXPERIMENTAL: [u8; 2] = [0x88, 0xb5];
const BARE: [u8; 2] = [0x88, 0xb6];
/// Of an address in a bare frame, the bytes that number a host behind its station.
const HOST: Range<usize> = 2..5;
const BROADCAST: [u8; 6] = [0xff; 6];
const PAYLOADS: usize = 251;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..MAX_FRAME + PAYLOADS).map(|_| rng.u8(..)).collect()
});

/// The MAC address of a station.
pub fn address(station: usize) -> [u8; 6] {
    [2, 0, 0, 0, 0, station as u8]
}

/// Whom a frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The station with this number.
    Station(usize),
    /// Every other station.
    Broadcast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    pub source: usize,
    pub destination: Destination,
    pub sequence: u64,
    pub sent_at: Instant,
}

impl Probe {
    /// All that is written and checked of a bare frame.
    pub const HEADER: usize = PAYLOAD;

    /// How many bytes matter of a frame of `len` bytes that begins with `start`.
    #[inline]
    pub fn significant_bytes(start: &[u8], len: usize) -> usize {
        if start.get(ETHERTYPE) == Some(&BARE) { len.min(Self::HEADER) } else { len }
    }

    #[inline]
    fn payload(&self, len: usize) -> Option<&'static [u8]> {
        let start = (self.sequence as usize).wrapping_add(self.source * 31) % PAYLOADS;
        NOISE.get(start..start + len - PAYLOAD)
    }

    #[inline]
    fn header(&self, len: usize, ethertype: [u8; 2]) -> [u8; PAYLOAD] {
        let mut header = [0; PAYLOAD];
        header[DESTINATION].copy_from_slice(&match self.destination {
            Destination::Station(station) => address(station),
            Destination::Broadcast => BROADCAST,
        });
        header[SOURCE].copy_from_slice(&address(self.source));
        header[ETHERTYPE].copy_from_slice(&ethertype);
        header[LENGTH].copy_from_slice(&(len as u16).to_be_bytes());
        header[SEQUENCE].copy_from_slice(&self.sequence.to_be_bytes());
        header[SENT_AT].copy_from_slice(&self.sent_at.as_nanos().to_be_bytes());
        header
    }

    /// # Panics
    /// If `frame` is shorter than 32 bytes, or longer than any frame.
    #[inline]
    pub fn emit(&self, frame: &mut [u8]) {
        let len = frame.len();
        frame[..PAYLOAD].copy_from_slice(&self.header(len, EXPERIMENTAL));
        frame[PAYLOAD..].copy_from_slice(self.payload(len).expect("no frame is this long"));
    }

    /// Writes only the header, from and to these hosts behind the stations. Host 0 is the station.
    #[inline]
    pub fn emit_bare(&self, frame: &mut [u8], [from, to]: [u32; 2]) {
        let len = frame.len();
        frame[..PAYLOAD].copy_from_slice(&self.header(len, BARE));
        for (address, host) in [(SOURCE, from), (DESTINATION, to)] {
            if host != 0 {
                frame[address][HOST].copy_from_slice(&host.to_be_bytes()[1..]);
            }
        }
    }

    /// `None` unless `frame` is one that is emitted.
    #[inline]
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let (header, payload) = frame.split_first_chunk::<PAYLOAD>()?;
        let word = |at: Range<usize>| header[at].try_into().ok().map(u64::from_be_bytes);
        let is_bare = header[ETHERTYPE] == BARE;
        let station = |at: Range<usize>| {
            let (own, number) = (&header[at.clone()], header[at.end - 1].into());
            let is_ours = own[..HOST.start] == address(0)[..HOST.start];
            (is_ours && (is_bare || own[HOST] == [0; 3])).then_some(number)
        };
        let is_broadcast = header[DESTINATION] == BROADCAST;
        let probe = Self {
            source: station(SOURCE)?,
            destination: if is_broadcast {
                Destination::Broadcast
            } else {
                Destination::Station(station(DESTINATION)?)
            },
            sequence: word(SEQUENCE)?,
            sent_at: Instant::from_nanos(word(SENT_AT)?),
        };
        let is_whole = header[LENGTH] == (frame.len() as u16).to_be_bytes()
            && (is_bare
                || (header[ETHERTYPE] == EXPERIMENTAL && probe.payload(frame.len())? == payload));
        is_whole.then_some(probe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_goes_unseen() {
        let probe = Probe {
            source: 3,
            destination: Destination::Station(1),
            sequence: 77,
            sent_at: Instant::from_nanos(5),
        };
        let mut frame = [0; 100];
        probe.emit(&mut frame);
        assert_eq!(Probe::parse(&frame), Some(probe));
        assert_eq!(Probe::parse(&frame[..99]), None);
        for bit in 0..8 * frame.len() {
            let mut damaged = frame;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_ne!(Probe::parse(&damaged), Some(probe));
        }
    }
}
