//! Who an endpoint is.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A digest of a job's key. Only switches write it into frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobId(pub [u8; 16]);

/// Where an endpoint's frames go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct Address {
    /// The Ethernet address of its port.
    pub station: [u8; 6],
    /// Tells it from the other endpoints that have had that port.
    pub incarnation: [u8; 4],
}

impl Address {
    /// The Ethernet address of a port, which any switch can work out. It is locally administered.
    pub fn station_of(switch: u32, port: u16) -> [u8; 6] {
        let ([a, b, c, d], [high, low]) = (switch.to_be_bytes(), port.to_be_bytes());
        [high << 2 | 2, a, b, c, d, low]
    }

    pub(crate) fn switch(self) -> u32 {
        let [_, a, b, c, d, _] = self.station;
        u32::from_be_bytes([a, b, c, d])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ([a, b, c, d, e, g], incarnation) =
            (self.station, u32::from_be_bytes(self.incarnation));
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}/{incarnation:08x}")
    }
}

/// What the processes of a job tell each other of their endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Name {
    /// Where it is.
    pub address: Address,
    /// Switches that have the same are near each other, as those of a dragonfly's group are.
    pub cluster: u16,
}

impl Name {
    /// The length of its bytes.
    pub const LEN: usize = 12;

    /// As a program passes it on.
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let Self {
            address: Address { station: [a, b, c, d, e, f], incarnation: [g, h, i, j] },
            cluster,
        } = self;
        let [k, l] = cluster.to_be_bytes();
        [a, b, c, d, e, f, g, h, i, j, k, l]
    }

    /// `None` if no port can have that address.
    pub fn from_bytes([a, b, c, d, e, f, g, h, i, j, k, l]: [u8; Self::LEN]) -> Option<Self> {
        let address = Address { station: [a, b, c, d, e, f], incarnation: [g, h, i, j] };
        (a & 3 == 2).then_some(Self { address, cluster: u16::from_be_bytes([k, l]) })
    }
}
