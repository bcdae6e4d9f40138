//! The work that Linux leaves to a NIC: finishing checksums and cutting large sends into frames.
//!
//! Between virtual interfaces there is no NIC, so frames reach the switch unfinished and up to
//! 64 KiB long. Every offset here comes from a sender, and is checked before it is used.

use crc::{CRC_32_ISCSI, Crc};
use internet_checksum::Checksum;

use crate::DropReason;
use crate::ethernet::{HEADER, TAG, is_tag};

const TCP: u8 = 6;
const UDP: u8 = 17;
const UDP_HEADER: usize = 8;
const IPV6_HEADER: usize = 40;
/// Where each protocol keeps its checksum. Linux tells SCTP from the others by nothing else.
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;
const SCTP_CHECKSUM: usize = 8;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

static CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

/// What the kernel says is still to be done to a packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offloads {
    /// Where the sum starts, and how far past that it is to be stored.
    pub checksum: Option<(usize, usize)>,
    /// The payload bytes for each frame, if the packet stands for several.
    pub segment_size: Option<usize>,
}

/// Writes out the frames that one packet stands for.
#[derive(Clone, Copy, Debug)]
pub struct Finisher(Work);

#[derive(Clone, Copy, Debug)]
enum Work {
    Copy,
    Checksum { start: usize, offset: usize },
    Segment(Segmenter),
}

impl Finisher {
    /// Checks `offloads` against the packet's headers. The other methods take the same `packet`.
    pub fn new(packet: &[u8], offloads: Offloads) -> Result<Self, DropReason> {
        let work = match offloads {
            Offloads { segment_size: Some(size), checksum } => {
                Segmenter::new(packet, size, checksum).map(Work::Segment)
            }
            Offloads { checksum: Some((start, offset)), .. } => {
                let field = if offset == SCTP_CHECKSUM { 4 } else { 2 };
                (start + offset + field <= packet.len()).then_some(Work::Checksum { start, offset })
            }
            Offloads { .. } => Some(Work::Copy),
        };
        work.map(Self).ok_or(DropReason::Malformed)
    }

    /// The number of frames, at least one.
    pub fn frames(&self, packet: &[u8]) -> usize {
        match self.0 {
            Work::Segment(segmenter) => {
                (packet.len() - segmenter.headers).div_ceil(segmenter.size).max(1)
            }
            _ => 1,
        }
    }

    /// The length of frame `index`.
    pub fn frame_len(&self, packet: &[u8], index: usize) -> usize {
        match self.0 {
            Work::Segment(Segmenter { headers, size, .. }) => {
                (packet.len() - index * size).min(headers + size)
            }
            _ => packet.len(),
        }
    }

    /// Writes frame `index` into `frame`, which is [`frame_len`](Self::frame_len) long.
    pub fn write(&self, packet: &[u8], index: usize, frame: &mut [u8]) {
        match self.0 {
            Work::Copy => frame.copy_from_slice(packet),
            Work::Checksum { start, offset } => {
                frame.copy_from_slice(packet);
                finish_checksum(&mut frame[start..], offset);
            }
            Work::Segment(segmenter) => segmenter.write(packet, index, frame),
        }
    }
}

fn finish_checksum(transport: &mut [u8], offset: usize) {
    if offset == SCTP_CHECKSUM {
        transport[offset..offset + 4].fill(0);
        let crc = CRC32C.checksum(transport);
        transport[offset..offset + 4].copy_from_slice(&crc.to_le_bytes());
    } else {
        // The field already holds the sum of the pseudo-header.
        store_checksum(Checksum::new(), transport, offset);
    }
}

fn store_checksum(mut sum: Checksum, transport: &mut [u8], offset: usize) {
    sum.add_bytes(transport);
    // To UDP, zero means that there is no checksum.
    let value = Some(sum.checksum()).filter(|&value| value != [0, 0]).unwrap_or([0xff, 0xff]);
    transport[offset..offset + 2].copy_from_slice(&value);
}

fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn write_u16(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

/// An IP header and what it carries.
#[derive(Clone, Copy, Debug)]
struct Layer {
    ip: usize,
    is_v6: bool,
    protocol: u8,
    transport: usize,
}

impl Layer {
    fn parse(packet: &[u8], ip: usize) -> Option<Self> {
        let first = *packet.get(ip)?;
        let is_v6 = first >> 4 == 6;
        let (mut protocol, mut transport) = match first {
            0x45..=0x4f => (*packet.get(ip + 9)?, ip + 4 * usize::from(first & 0x0f)),
            _ if is_v6 => (*packet.get(ip + 6)?, ip + IPV6_HEADER),
            _ => return None,
        };
        // Hop-by-hop and destination options.
        while is_v6 && matches!(protocol, 0 | 60) {
            let [next, length] = *packet.get(transport..)?.first_chunk()?;
            (protocol, transport) = (next, transport + 8 * (usize::from(length) + 1));
        }
        (transport <= packet.len()).then_some(Self { ip, is_v6, protocol, transport })
    }

    fn outermost(packet: &[u8]) -> Option<Self> {
        let mut ip = HEADER;
        while is_tag(read_u16(packet, ip - 2)?) {
            ip += TAG;
        }
        matches!(read_u16(packet, ip - 2)?, 0x0800 | 0x86dd).then(|| Self::parse(packet, ip))?
    }

    /// The IP header that ends at `transport`, inside a tunnel of whatever kind.
    fn ending_at(packet: &[u8], transport: usize) -> Option<Self> {
        (20..=60).step_by(4).find_map(|length| {
            let layer = Self::parse(packet, transport.checked_sub(length)?)?;
            let (field, length) = layer.length_field(packet);
            (layer.transport == transport && usize::from(read_u16(packet, field)?) == length)
                .then_some(layer)
        })
    }

    /// Where the IP header states its length, and the right value for `frame`.
    fn length_field(&self, frame: &[u8]) -> (usize, usize) {
        let length = frame.len() - self.ip;
        if self.is_v6 { (self.ip + 4, length - IPV6_HEADER) } else { (self.ip + 2, length) }
    }

    /// Makes the IP header, and a UDP header after it, right for segment `index`.
    fn resize(&self, frame: &mut [u8], index: usize) {
        let (field, length) = self.length_field(frame);
        write_u16(frame, field, length);
        if !self.is_v6 {
            let header = &mut frame[self.ip..self.transport];
            write_u16(header, 4, usize::from(u16::from_be_bytes([header[4], header[5]])) + index);
            write_u16(header, 10, 0);
            let checksum = internet_checksum::checksum(header);
            header[10..12].copy_from_slice(&checksum);
        }
        if self.protocol == UDP {
            write_u16(frame, self.transport + 4, frame.len() - self.transport);
        }
    }

    fn sum_transport(&self, frame: &mut [u8]) {
        let (headers, transport) = frame.split_at_mut(self.transport);
        let offset = if self.protocol == TCP { TCP_CHECKSUM } else { UDP_CHECKSUM };
        let mut sum = Checksum::new();
        sum.add_bytes(&headers[self.ip..][if self.is_v6 { 8..40 } else { 12..20 }]);
        sum.add_bytes(&[0, self.protocol]);
        sum.add_bytes(&(transport.len() as u16).to_be_bytes());
        write_u16(transport, offset, 0);
        store_checksum(sum, transport, offset);
    }
}

#[derive(Clone, Copy, Debug)]
struct Segmenter {
    tunnel: Option<Layer>,
    inner: Layer,
    /// The bytes that every segment repeats.
    headers: usize,
    size: usize,
}

impl Segmenter {
    fn new(packet: &[u8], size: usize, checksum: Option<(usize, usize)>) -> Option<Self> {
        let outer = Layer::outermost(packet)?;
        let (tunnel, inner) = match checksum {
            Some((start, _)) if start != outer.transport => {
                let inner = Layer::ending_at(packet, start)?;
                let tunnel_header = match outer.protocol {
                    UDP => UDP_HEADER,
                    // IP in IP, and GRE with neither checksum nor sequence number.
                    4 | 41 => 0,
                    47 if packet.get(outer.transport)? & 0x90 == 0 => 4,
                    _ => return None,
                };
                (outer.transport + tunnel_header <= inner.ip).then_some((Some(outer), inner))?
            }
            _ => (None, outer),
        };
        let transport_header = match inner.protocol {
            TCP => Some(4 * usize::from(packet.get(inner.transport + 12)? >> 4))
                .filter(|&len| len >= 20)?,
            UDP => UDP_HEADER,
            _ => return None,
        };
        let headers = inner.transport + transport_header;
        (size > 0 && headers <= packet.len()).then_some(Self { tunnel, inner, headers, size })
    }

    fn write(&self, packet: &[u8], index: usize, frame: &mut [u8]) {
        let (headers, payload) = frame.split_at_mut(self.headers);
        let skipped = index * self.size;
        let rest = &packet[self.headers + skipped..];
        headers.copy_from_slice(&packet[..self.headers]);
        payload.copy_from_slice(&rest[..payload.len()]);

        if self.inner.protocol == TCP {
            let tcp = &mut headers[self.inner.transport..];
            let sequence = u32::from_be_bytes([tcp[4], tcp[5], tcp[6], tcp[7]]);
            tcp[4..8].copy_from_slice(&sequence.wrapping_add(skipped as u32).to_be_bytes());
            if index > 0 {
                tcp[13] &= !TCP_CWR;
            }
            if rest.len() > payload.len() {
                tcp[13] &= !TCP_FIN_PSH;
            }
        }
        self.inner.resize(frame, index);
        self.inner.sum_transport(frame);
        if let Some(tunnel) = self.tunnel {
            tunnel.resize(frame, index);
            if tunnel.protocol == UDP && read_u16(frame, tunnel.transport + UDP_CHECKSUM) != Some(0)
            {
                tunnel.sum_transport(frame);
            }
        }
    }
}
