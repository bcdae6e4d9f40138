//! A `[[port]]` table.

use std::fmt;
use std::str::FromStr;

use dataplane::WhenFull;
use dataplane::ethernet::{self, HEADER, MAX_FRAME};
use packet_socket::Interface;
use serde::{Deserialize, Serialize};

use super::Device;
use super::values::{Bounded, as_text};
use crate::error::{Result, usage};

const MIN_MTU: usize = 68;
const DEFAULT_MTU: usize = 1500;
pub(super) const MAX_MTU: usize = MAX_FRAME - HEADER;
const MAX_NAME_CHARS: usize = 64;
/// What the memif driver gives a slot unless it is told `bsize`.
const MEMIF_SLOT: usize = 2048;
const MEMIF_KEYS: [&str; 11] = [
    "id",
    "role",
    "bsize",
    "rsize",
    "socket",
    "socket-abstract",
    "mac",
    "secret",
    "zero-copy",
    "owner-uid",
    "owner-gid",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Overflow {
    #[default]
    Pause,
    Drop,
}

impl From<Overflow> for WhenFull {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Pause => Self::Pause,
            Overflow::Drop => Self::Drop,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[port]] table")]
pub struct PortSettings {
    name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<Name>,
    pub device: Device,
    #[serde(default)]
    pub when_full: Overflow,
    mtu: Option<Bounded<MIN_MTU, MAX_MTU>>,
}

impl PortSettings {
    pub fn new(device: Device) -> Self {
        Self { name: None, node: None, device, when_full: Overflow::default(), mtu: None }
    }

    pub(super) fn uplink(device: Device, mtu: usize) -> Self {
        Self { name: Some(Name("uplink".into())), mtu: Some(Bounded(mtu)), ..Self::new(device) }
    }

    pub fn name(&self) -> &str {
        self.name.as_ref().map_or("", |name| &name.0)
    }

    pub fn mtu(&self) -> usize {
        self.mtu.map_or(DEFAULT_MTU, |mtu| mtu.0)
    }

    pub fn max_frame(&self) -> usize {
        ethernet::max_frame(self.mtu())
    }

    /// The device as DPDK is to be told it.
    pub fn device_string(&self) -> String {
        match self.device.of_driver("net_memif") {
            Some(memif) if memif.argument("bsize").is_none() && self.max_frame() > MEMIF_SLOT => {
                format!("{},bsize={}", self.device, self.max_frame().next_multiple_of(64))
            }
            _ => self.device.to_string(),
        }
    }

    fn settle(&mut self) -> Result<()> {
        if self.mtu.is_none() {
            let own = match &self.device {
                Device::Interface(name) => Interface::find(name).ok().map(|found| found.mtu),
                _ => None,
            };
            self.mtu = Some(Bounded(own.unwrap_or(DEFAULT_MTU).clamp(MIN_MTU, MAX_MTU)));
        }
        let Some(memif) = self.device.of_driver("net_memif") else { return Ok(()) };
        // At a key that it does not know, the driver ignores them all and joins the default socket.
        if let Some((key, _)) = memif.arguments().find(|(key, _)| !MEMIF_KEYS.contains(key)) {
            return Err(usage!("{self}: memif has no `{key}`. It takes {}", MEMIF_KEYS.join(", ")));
        }
        // After one frame that takes two slots, the driver of 22.11 joins later frames together.
        match memif.argument("bsize").and_then(|slot| slot.parse::<usize>().ok()) {
            Some(slot) if slot < self.max_frame() => Err(usage!(
                "{self}: bsize={slot} cannot hold a frame of MTU {}. Make it at least {}",
                self.mtu(),
                self.max_frame()
            )),
            _ => Ok(()),
        }
    }
}

/// How messages refer to a port.
impl fmt::Display for PortSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "port {} ({})", self.name(), self.device.name())
    }
}

/// Names the ports that have no name by their place in the file.
pub(super) fn name(ports: &mut [PortSettings]) {
    for (index, port) in ports.iter_mut().enumerate() {
        port.name.get_or_insert_with(|| Name(format!("p{index}")));
    }
}

/// Gives the ports of one host their MTUs, and checks them against each other.
pub(super) fn settle_host(ports: &mut [PortSettings]) -> Result<()> {
    let most = dpdk::MAX_PORTS.min(control::MAX_PORTS);
    if ports.len() > most {
        return Err(usage!("{} ports are too many; the limit is {most}", ports.len()));
    }
    ports.iter_mut().try_for_each(PortSettings::settle)?;
    for (index, port) in ports.iter().enumerate() {
        for earlier in &ports[..index] {
            if earlier.name == port.name {
                return Err(usage!("{earlier} and {port} have one name. Give each its own"));
            }
            if earlier.device.name() == port.device.name() {
                return Err(usage!("{earlier} and {port} are one device. Name it once"));
            }
        }
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub String);

as_text!(Name, "a name in quotes");

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        if text.trim().is_empty()
            || text.chars().count() > MAX_NAME_CHARS
            || text.contains(char::is_control)
        {
            return Err(format!("a name is 1 to {MAX_NAME_CHARS} printable characters"));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}
