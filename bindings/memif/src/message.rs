//! The messages on the control socket. Each is 128 bytes, packed, in the host's byte order.

use bytes::{Buf, BufMut, TryGetError};

pub const LEN: usize = 128;
pub const VERSION: u16 = 0x0200;
pub const SECRET: usize = 24;
pub const ETHERNET: u8 = 0;
const NAME: usize = 32;
const REASON: usize = 96;
const OUR_NAME: &str = "osmosis";
const FROM_CLIENT: u16 = 1;

/// What a server accepts. The limits on regions and rings are highest indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub min_version: u16,
    pub max_version: u16,
    pub max_region: u16,
    pub max_ring_to_client: u16,
    pub max_ring_to_server: u16,
    pub max_log2_slots: u8,
}

/// Where a ring is. Its message carries the descriptor that interrupts its reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub struct RingPlace {
    pub is_to_server: bool,
    pub index: u16,
    pub region: u16,
    pub offset: u32,
    pub log2_slots: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Ack,
    Hello(Hello),
    Init {
        version: u16,
        id: u32,
        mode: u8,
        secret: [u8; SECRET],
    },
    /// It carries the region's descriptor.
    AddRegion {
        index: u16,
        size: u64,
    },
    AddRing(RingPlace),
    Connect,
    Connected,
    Disconnect(String),
}

/// The start of `text`, and then nulls.
pub fn padded<const N: usize>(text: &str) -> [u8; N] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

/// The bytes before the first null.
pub fn unpadded(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl Message {
    pub fn write(&self) -> [u8; LEN] {
        let (mut bytes, name) = ([0; LEN], padded::<NAME>(OUR_NAME));
        let (kind, mut to) = bytes.split_at_mut(size_of::<u16>());
        let number: u16 = match *self {
            Self::Ack => 1,
            Self::Hello(hello) => {
                let Hello {
                    min_version,
                    max_version,
                    max_region,
                    max_ring_to_client,
                    max_ring_to_server,
                    ..
                } = hello;
                to.put_slice(&name);
                for field in
                    [min_version, max_version, max_region, max_ring_to_client, max_ring_to_server]
                {
                    to.put_u16_ne(field);
                }
                to.put_u8(hello.max_log2_slots);
                2
            }
            Self::Init { version, id, mode, secret } => {
                to.put_u16_ne(version);
                to.put_u32_ne(id);
                to.put_u8(mode);
                to.put_slice(&secret);
                to.put_slice(&name);
                3
            }
            Self::AddRegion { index, size } => {
                to.put_u16_ne(index);
                to.put_u64_ne(size);
                4
            }
            Self::AddRing(ring) => {
                to.put_u16_ne(if ring.is_to_server { FROM_CLIENT } else { 0 });
                to.put_u16_ne(ring.index);
                to.put_u16_ne(ring.region);
                to.put_u32_ne(ring.offset);
                to.put_u8(ring.log2_slots);
                5
            }
            Self::Connect => {
                to.put_slice(&name);
                6
            }
            Self::Connected => {
                to.put_slice(&name);
                7
            }
            Self::Disconnect(ref reason) => {
                to.put_u32_ne(0);
                to.put_slice(&padded::<{ REASON - 1 }>(reason));
                8
            }
        };
        kind.copy_from_slice(&number.to_ne_bytes());
        bytes
    }

    /// `None` if it is of an unknown type.
    pub fn parse(bytes: &[u8; LEN]) -> Option<Self> {
        Self::read(bytes).ok()?
    }

    fn read(mut from: &[u8]) -> Result<Option<Self>, TryGetError> {
        Ok(Some(match from.try_get_u16_ne()? {
            1 => Self::Ack,
            2 => {
                from.advance(NAME);
                Self::Hello(Hello {
                    min_version: from.try_get_u16_ne()?,
                    max_version: from.try_get_u16_ne()?,
                    max_region: from.try_get_u16_ne()?,
                    max_ring_to_client: from.try_get_u16_ne()?,
                    max_ring_to_server: from.try_get_u16_ne()?,
                    max_log2_slots: from.try_get_u8()?,
                })
            }
            3 => Self::Init {
                version: from.try_get_u16_ne()?,
                id: from.try_get_u32_ne()?,
                mode: from.try_get_u8()?,
                secret: std::array::from_fn(|at| from[at]),
            },
            4 => Self::AddRegion { index: from.try_get_u16_ne()?, size: from.try_get_u64_ne()? },
            5 => Self::AddRing(RingPlace {
                is_to_server: from.try_get_u16_ne()? & FROM_CLIENT != 0,
                index: from.try_get_u16_ne()?,
                region: from.try_get_u16_ne()?,
                offset: from.try_get_u32_ne()?,
                log2_slots: from.try_get_u8()?,
            }),
            6 => Self::Connect,
            7 => Self::Connected,
            8 => Self::Disconnect(
                unpadded(&from[size_of::<u32>()..][..REASON]).escape_ascii().to_string(),
            ),
            _ => return Ok(None),
        }))
    }
}
