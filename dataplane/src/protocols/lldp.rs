//! The Link Layer Discovery Protocol of IEEE 802.1AB, with the TLVs for VLANs, frame size and PFC.

use std::net::IpAddr;
use std::time::Duration;

use bytes::BufMut;

use super::{Timer, start_frame};
use crate::bridge::NEAREST_BRIDGE;
use crate::frame::ethernet::{Address, HEADER, MIN_FRAME};

const ETHERTYPE: u16 = 0x88cc;
const PERIOD: Duration = Duration::from_secs(30);
const TIME_TO_LIVE: u16 = 120;
/// After a change it sends this many frames, a second apart.
const FAST_FRAMES: u8 = 4;
const FAST_PERIOD: Duration = Duration::from_secs(1);
const MAX_NEIGHBOURS: usize = 4;
/// Of those that a port carries, so that the frame stays short.
const MAX_VLANS: usize = 32;

const END: u8 = 0;
const CHASSIS: u8 = 1;
const PORT: u8 = 2;
const TTL: u8 = 3;
const PORT_DESCRIPTION: u8 = 4;
const SYSTEM_NAME: u8 = 5;
const SYSTEM_DESCRIPTION: u8 = 6;
const CAPABILITIES: u8 = 7;
const ORGANIZATION: u8 = 127;
const PORT_VLAN: [u8; 4] = [0x00, 0x80, 0xc2, 1];
const VLAN_NAME: [u8; 4] = [0x00, 0x80, 0xc2, 3];
const PFC: [u8; 4] = [0x00, 0x80, 0xc2, 11];
const MAX_FRAME: [u8; 4] = [0x00, 0x12, 0x0f, 4];

/// What one port says of itself. Its text has only characters that can be printed.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advertisement {
    /// Its system's identifier.
    pub chassis: String,
    /// Its own.
    pub port: String,
    /// For people.
    pub port_description: Option<String>,
    /// Its system's name.
    pub system: Option<String>,
    /// What that runs.
    pub system_description: Option<String>,
    /// The VLAN of its untagged frames.
    pub port_vlan: Option<u16>,
    /// All that it names.
    pub vlans: Vec<u16>,
    /// Its longest frame. Makers differ in whether that counts the header, a tag and the check sequence.
    pub max_frame: Option<u16>,
    /// A bit for each priority that it has PFC for.
    pub pfc: Option<u8>,
}

fn text(bytes: &[u8]) -> String {
    // What `escape_debug` spells out could move a terminal's cursor, or turn a line round.
    let is_plain = |letter: char| letter.is_ascii_graphic() || letter.escape_debug().len() == 1;
    let printable = |letter: char| match letter {
        _ if letter.is_whitespace() => ' ',
        _ if is_plain(letter) => letter,
        _ => char::REPLACEMENT_CHARACTER,
    };
    String::from_utf8_lossy(bytes).trim_end_matches('\0').chars().map(printable).collect()
}

/// `address` is the subtype for an Ethernet address. The next is for a network address.
fn identifier(value: &[u8], address: u8) -> Option<String> {
    let (&subtype, id) = value.split_first().filter(|(_, id)| !id.is_empty())?;
    let network = || match id {
        [1, v4 @ ..] => <[u8; 4]>::try_from(v4).ok().map(IpAddr::from),
        [2, v6 @ ..] => <[u8; 16]>::try_from(v6).ok().map(IpAddr::from),
        _ => None,
    };
    let station = id
        .try_into()
        .ok()
        .filter(|_| subtype == address)
        .map(|octets| Address::from_octets(octets).to_string());
    Some(
        station
            .or_else(|| network().filter(|_| subtype == address + 1).map(|it| it.to_string()))
            .unwrap_or_else(|| text(id)),
    )
}

impl Advertisement {
    /// With the time for which it holds. It must begin with the three TLVs that the standard requires.
    pub fn parse(frame: &[u8]) -> Option<(Self, Duration)> {
        let mut rest = frame.get(HEADER..)?;
        let mut next = || {
            let head = u16::from_be_bytes(*rest.split_off(..2)?.first_chunk()?);
            Some(((head >> 9) as u8, rest.split_off(..usize::from(head & 0x1ff))?))
        };
        let word = |bytes: &[u8]| bytes.first_chunk().map(|&word| u16::from_be_bytes(word));
        let ((CHASSIS, chassis), (PORT, port), (TTL, seconds)) = (next()?, next()?, next()?) else {
            return None;
        };
        let mut found = Self {
            chassis: identifier(chassis, 4)?,
            port: identifier(port, 3)?,
            ..Self::default()
        };
        while let Some((kind, value)) = next().filter(|(kind, _)| *kind != END) {
            match (kind, value.split_first_chunk().map(|(subtype, rest)| (*subtype, rest))) {
                (PORT_DESCRIPTION, _) => found.port_description = Some(text(value)),
                (SYSTEM_NAME, _) => found.system = Some(text(value)),
                (SYSTEM_DESCRIPTION, _) => found.system_description = Some(text(value)),
                (ORGANIZATION, Some((PORT_VLAN, rest))) => {
                    found.port_vlan = word(rest).filter(|&vlan| vlan != 0)
                }
                (ORGANIZATION, Some((VLAN_NAME, rest))) => found.vlans.extend(word(rest)),
                (ORGANIZATION, Some((PFC, rest))) => found.pfc = rest.get(1).copied(),
                (ORGANIZATION, Some((MAX_FRAME, rest))) => found.max_frame = word(rest),
                _ => {}
            }
        }
        Some((found, Duration::from_secs(word(seconds)?.into())))
    }

    /// As a frame from `source`, of the system at `chassis`.
    pub(super) fn emit(&self, chassis: Address, source: Address) -> Vec<u8> {
        const BRIDGE: [u8; 4] = [0, 4, 0, 4];
        const PRIORITIES: u8 = 8;
        let mut frame = start_frame(NEAREST_BRIDGE, source, ETHERTYPE);
        let mut put = |kind: u8, parts: &[&[u8]]| {
            let value = parts.concat();
            frame.put_u16(u16::from(kind) << 9 | value.len() as u16);
            frame.put_slice(&value);
        };
        fn cut(text: &str) -> &[u8] {
            &text.as_bytes()[..text.floor_char_boundary(255)]
        }
        put(CHASSIS, &[&[4], &chassis.octets()]);
        put(PORT, &[&[5], cut(&self.port)]);
        put(TTL, &[&TIME_TO_LIVE.to_be_bytes()]);
        for (kind, text) in [
            (PORT_DESCRIPTION, &self.port_description),
            (SYSTEM_NAME, &self.system),
            (SYSTEM_DESCRIPTION, &self.system_description),
        ] {
            text.iter().for_each(|text| put(kind, &[cut(text)]));
        }
        put(CAPABILITIES, &[&BRIDGE]);
        self.port_vlan
            .iter()
            .for_each(|vlan| put(ORGANIZATION, &[&PORT_VLAN, &vlan.to_be_bytes()]));
        for (vlan, name) in
            self.vlans.iter().take(MAX_VLANS).map(|vlan| (vlan, format!("vlan{vlan}")))
        {
            put(
                ORGANIZATION,
                &[&VLAN_NAME, &vlan.to_be_bytes(), &[name.len() as u8], name.as_bytes()],
            );
        }
        self.max_frame
            .iter()
            .for_each(|bytes| put(ORGANIZATION, &[&MAX_FRAME, &bytes.to_be_bytes()]));
        self.pfc.iter().for_each(|&enabled| put(ORGANIZATION, &[&PFC, &[PRIORITIES, enabled]]));
        put(END, &[]);
        frame.resize(frame.len().max(MIN_FRAME), 0);
        frame
    }
}

/// LLDP on one port that has a link.
#[derive(Default)]
pub(super) struct Agent {
    own: Advertisement,
    pub neighbours: Vec<(Advertisement, Timer)>,
    send_in: Timer,
    fast_frames: u8,
}

impl Agent {
    /// Sends the next frame within a second, and at once unless it is hurrying already.
    fn hurry(&mut self) {
        if std::mem::replace(&mut self.fast_frames, FAST_FRAMES) == 0 {
            self.send_in = Timer::default();
        }
    }

    pub fn advertise(&mut self, own: &Advertisement) {
        if self.own != *own {
            self.own.clone_from(own);
            self.hurry();
        }
    }

    /// One more neighbour than it has room for is ignored.
    pub fn handle_advertisement(&mut self, heard: Advertisement, time_to_live: Duration) {
        match self
            .neighbours
            .iter()
            .position(|(known, _)| (&known.chassis, &known.port) == (&heard.chassis, &heard.port))
        {
            Some(place) => self.neighbours[place] = (heard, Timer(time_to_live)),
            None if self.neighbours.len() < MAX_NEIGHBOURS && !time_to_live.is_zero() => {
                self.neighbours.push((heard, Timer(time_to_live)));
                self.hurry();
            }
            None => {}
        }
    }

    /// Runs its timers, and returns what is to be sent now.
    pub fn turn(&mut self, elapsed: Duration, is_holding: bool) -> Option<&Advertisement> {
        self.neighbours
            .retain_mut(|(_, life)| !life.run(if is_holding { Duration::ZERO } else { elapsed }));
        self.send_in.run(elapsed).then(|| {
            self.fast_frames = self.fast_frames.saturating_sub(1);
            self.send_in = Timer(if self.fast_frames > 0 { FAST_PERIOD } else { PERIOD });
            &self.own
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_sent_is_read_back_and_only_printable_text_survives() {
        let own = Advertisement {
            chassis: "02:01:00:00:00:00".into(),
            port: "naïve \"port\"".into(),
            system: Some("a\x1b[2J\nb\u{202e}".into()),
            port_vlan: Some(7),
            vlans: vec![7, 9],
            max_frame: Some(1518),
            pfc: Some(8),
            ..Advertisement::default()
        };
        let frame = own.emit(Address(0x102), Address(2));
        let expected = Advertisement { system: Some("a\u{fffd}[2J b\u{fffd}".into()), ..own };
        assert_eq!(Advertisement::parse(&frame), Some((expected, Duration::from_secs(120))));
        assert_eq!(Advertisement::parse(&frame[..30]), None);
    }
}
