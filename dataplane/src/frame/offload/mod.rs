//! The work that Linux leaves to a NIC: finishing checksums and cutting large sends into frames.
//!
//! Between virtual interfaces there is no NIC, so frames reach the switch unfinished and up to
//! 512 KiB long. Every offset here comes from a sender, and is checked before it is used.

mod large_send;
mod virtio;

use std::ops::Range;

use crc::{CRC_32_ISCSI, Crc};

pub use self::large_send::LargeSend;
pub use self::virtio::VirtioHeader;
use super::DropReason;
use super::checksum::{checksum, sum};
use super::ethernet::{HEADER, TAG, is_tag};
use super::ip::{HOP_BY_HOP, SCTP, TCP, UDP};

const GRE: u8 = 47;
const ROUTING: u8 = 43;
const DESTINATION_OPTIONS: u8 = 60;
const UDP_HEADER: usize = 8;
const IPV6_HEADER: usize = 40;
/// Where each protocol keeps its checksum. Linux tells SCTP from the others by nothing else.
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;
const SCTP_CHECKSUM: usize = 8;
/// The flags in GRE's first byte.
const GRE_CHECKSUM: u8 = 0x80;
const GRE_SEQUENCE: u8 = 0x10;
/// The hop-by-hop header with which Linux gives the length of a packet over 64 KiB (RFC 2675).
const JUMBO_HEADER: usize = 8;
const JUMBO_OPTION: [u8; 3] = [0, 0xc2, 4];
/// An inner IP header is looked for this far before its payload, options and extensions included.
const MAX_INNER_IP_HEADER: usize = 512;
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

    /// For a sender that says only that the checksum of its outermost transport is unfinished, as
    /// DPDK's vhost library does, and perhaps that it is a TCP packet to be cut.
    pub fn for_transport(packet: &[u8], segment_size: Option<usize>) -> Result<Self, DropReason> {
        let layer = Layer::outermost(packet).ok_or(DropReason::Malformed)?;
        let offset = match (layer.protocol, segment_size) {
            (TCP, _) | (UDP, None) => layer.checksum_offset(),
            (SCTP, None) => SCTP_CHECKSUM,
            _ => return Err(DropReason::Malformed),
        };
        Self::new(packet, Offloads { checksum: Some((layer.transport, offset)), segment_size })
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
            Work::Segment(Segmenter { headers, size, jumbo, .. }) => {
                (packet.len() - index * size).min(headers + size) - jumbo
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
        store_checksum([0; 2], transport, offset);
    }
}

fn store_checksum(pseudo_header: [u8; 2], transport: &mut [u8], offset: usize) {
    // To UDP, zero means that there is no checksum.
    let value = Some(checksum([&pseudo_header, transport]))
        .filter(|&value| value != [0, 0])
        .unwrap_or([0xff, 0xff]);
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
    /// Where the address is that the transport's checksum covers: the last of a source route.
    destination: usize,
}

/// Where the last address of a loose or strict source route is, if that has hops left (RFC 791).
fn end_of_source_route(packet: &[u8], mut options: Range<usize>) -> Option<usize> {
    loop {
        options.start += match *packet.get(options.clone())? {
            [1, ..] => 1,
            [131 | 137, len @ 7..=255, next, ..]
                if next <= len && usize::from(len) <= options.len() =>
            {
                return Some(options.start + usize::from(len) - 4);
            }
            [2..=255, len @ 2..=255, ..] => len.into(),
            _ => return None,
        };
    }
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
        let mut destination = match is_v6 {
            true => ip + 24,
            false => end_of_source_route(packet, ip + 20..transport).unwrap_or(ip + 16),
        };
        while is_v6 && matches!(protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            let [next, length, kind, hops_left] = *packet.get(transport..)?.first_chunk()?;
            let end = transport + 8 * (usize::from(length) + 1);
            if protocol == ROUTING && hops_left > 0 {
                destination = match (kind, length) {
                    (0 | 2, 2..) => end - 16,
                    // A segment routing header lists the last segment first (RFC 8754).
                    (4, 2..) => transport + 8,
                    _ => return None,
                };
            }
            (protocol, transport) = (next, end);
        }
        (transport <= packet.len()).then_some(Self { ip, is_v6, protocol, transport, destination })
    }

    /// The length of its jumbo header, or zero.
    fn jumbo(&self, packet: &[u8]) -> usize {
        let is_first = self.is_v6 && packet[self.ip + 6] == HOP_BY_HOP;
        let has_one = is_first && packet[self.ip + IPV6_HEADER + 1..].starts_with(&JUMBO_OPTION);
        JUMBO_HEADER * usize::from(has_one)
    }

    /// As it is once the `bytes` at `at` have been taken out.
    fn without(self, at: usize, bytes: usize) -> Self {
        let [ip, transport, destination] = [self.ip, self.transport, self.destination]
            .map(|offset| if offset >= at + bytes { offset - bytes } else { offset });
        Self { ip, transport, destination, ..self }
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
        (20..=MAX_INNER_IP_HEADER).step_by(4).find_map(|length| {
            let layer = Self::parse(packet, transport.checked_sub(length)?)?;
            let (field, length) = layer.length_field(packet);
            // A length that does not fit its field is given as zero.
            let stated = u16::try_from(length).unwrap_or(0);
            (layer.transport == transport && read_u16(packet, field)? == stated).then_some(layer)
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
            let checksum = checksum([header]);
            header[10..12].copy_from_slice(&checksum);
        }
        if self.protocol == UDP {
            write_u16(frame, self.transport + 4, frame.len() - self.transport);
        }
    }

    fn checksum_offset(&self) -> usize {
        if self.protocol == TCP { TCP_CHECKSUM } else { UDP_CHECKSUM }
    }

    fn sum_pseudo_header(&self, frame: &[u8]) -> [u8; 2] {
        let (source, len) = if self.is_v6 { (self.ip + 8, 16) } else { (self.ip + 12, 4) };
        let [high, low] = ((frame.len() - self.transport) as u16).to_be_bytes();
        sum([
            &frame[source..][..len],
            &frame[self.destination..][..len],
            &[0, self.protocol, high, low],
        ])
    }

    fn sum_transport(&self, frame: &mut [u8]) {
        let (sum, transport) = (self.sum_pseudo_header(frame), &mut frame[self.transport..]);
        write_u16(transport, self.checksum_offset(), 0);
        store_checksum(sum, transport, self.checksum_offset());
    }
}

#[derive(Clone, Copy, Debug)]
struct Segmenter {
    tunnel: Option<Layer>,
    inner: Layer,
    /// The bytes that come before the payload.
    headers: usize,
    /// Those of them that are the outer IP header's jumbo header, which no segment has.
    jumbo: usize,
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
                    // IPv4, IPv6 or Ethernet in IP.
                    4 | 41 | 143 => 0,
                    GRE => match packet.get(outer.transport)? & (GRE_CHECKSUM | GRE_SEQUENCE) {
                        0 => 4,
                        GRE_CHECKSUM => 8,
                        _ => return None,
                    },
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
        let jumbo = outer.jumbo(packet);
        let shift = |layer: Layer| layer.without(outer.ip + IPV6_HEADER, jumbo);
        let (tunnel, inner) = (tunnel.map(shift), shift(inner));
        (size > 0 && headers <= packet.len()).then_some(Self {
            tunnel,
            inner,
            headers,
            jumbo,
            size,
        })
    }

    fn write(&self, packet: &[u8], index: usize, frame: &mut [u8]) {
        let (headers, payload) = frame.split_at_mut(self.headers - self.jumbo);
        let skipped = index * self.size;
        let rest = &packet[self.headers + skipped..];
        headers.copy_from_slice(&packet[self.jumbo..self.headers]);
        if self.jumbo > 0 {
            let ip = self.tunnel.unwrap_or(self.inner).ip;
            headers[..ip + IPV6_HEADER].copy_from_slice(&packet[..ip + IPV6_HEADER]);
            headers[ip + 6] = packet[ip + IPV6_HEADER];
        }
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
            } else if tunnel.protocol == GRE && frame[tunnel.transport] & GRE_CHECKSUM != 0 {
                write_u16(frame, tunnel.transport + 4, 0);
                store_checksum([0; 2], &mut frame[tunnel.transport..], 4);
            }
        }
    }
}
