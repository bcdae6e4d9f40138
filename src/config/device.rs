//! The three ways to name a device.

use std::str::FromStr;

use derive_more::Display;

use super::values::as_text;
use crate::error::usage;

/// DPDK cuts a longer name short, and then cannot find its own device.
const MAX_DPDK_NAME: usize = 63;
const MAX_INTERFACE_NAME: usize = 15;
/// What `sun_path` holds besides a null. The drivers cut a longer path short.
const MAX_SOCKET_PATH: usize = 107;
/// The driver cuts a longer one short.
const MAX_MEMIF_SECRET: usize = 24;
const MAX_TEXT: usize = 1024;
/// What the memif driver gives a slot unless it is told `bsize`.
const MEMIF_SLOT: usize = 2048;
const MEMIF_SOCKET: &str = "/run/memif.sock";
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

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Device {
    /// A full PCI address, perhaps with the driver's arguments.
    Pci(DeviceString),
    /// A DPDK virtual device.
    Virtual(DeviceString),
    /// A Linux interface.
    Interface(String),
}

as_text!(Device, "a PCI address, an interface's name or a DPDK device string, in quotes");

/// `name,key=value,...`
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct DeviceString(String);

impl DeviceString {
    pub fn name(&self) -> &str {
        self.0.split(',').next().unwrap_or_default()
    }

    /// Each key, with its value.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator(',').skip(1).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
    }

    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments().find(|pair| pair.0 == key).map(|pair| pair.1)
    }
}

impl Device {
    /// What tells this device from others of its kind.
    pub fn name(&self) -> &str {
        match self {
            Self::Pci(device) | Self::Virtual(device) => device.name(),
            Self::Interface(name) => name,
        }
    }

    /// Its string, if it is a virtual device of `driver`.
    pub fn of_driver(&self, driver: &str) -> Option<&DeviceString> {
        match self {
            Self::Virtual(device) if device.name().starts_with(driver) => Some(device),
            _ => None,
        }
    }

    fn vhost(&self) -> Option<&DeviceString> {
        self.of_driver("net_vhost").or(self.of_driver("eth_vhost"))
    }

    /// Its driver connects only when it is started, and never again by itself.
    pub fn is_memif_client(&self) -> bool {
        self.of_driver("net_memif").is_some_and(|memif| memif.argument("role") != Some("server"))
    }

    /// The path of its vhost-user socket, and whether it is the one that listens there.
    fn vhost_socket(&self) -> Option<(&str, bool)> {
        let is_set =
            |device: &DeviceString, key| device.argument(key).is_some_and(|value| value != "0");
        let virtio = self.of_driver("net_virtio_user").or(self.of_driver("virtio_user"));
        match self.vhost() {
            Some(vhost) => Some((vhost.argument("iface")?, !is_set(vhost, "client"))),
            None => Some((virtio?.argument("path")?, is_set(virtio?, "server"))),
        }
    }

    /// Whether it has a driver that can be a ring, and gets its frames from a Linux interface.
    pub fn is_fed_by_the_kernel(&self) -> bool {
        let has_interface = |pcap: &DeviceString| {
            pcap.arguments().any(|(key, _)| key == "iface" || key.starts_with("rx_iface"))
        };
        self.of_driver("net_pcap").is_some_and(has_interface)
            || self.vhost_socket().is_some_and(|(path, _)| path.starts_with("/dev/vhost-"))
    }

    /// The socket that it must have to itself. Its driver deletes whatever is there when it closes.
    pub fn own_socket(&self) -> Option<&str> {
        self.vhost_socket().filter(|(_, listens)| *listens).map(|(path, _)| path)
    }

    /// The file of the socket that it listens on, if it does.
    pub fn listens_at(&self) -> Option<&str> {
        let is_file = |memif: &&DeviceString| {
            !self.is_memif_client() && memif.argument("socket-abstract") == Some("no")
        };
        let memif = self.of_driver("net_memif").filter(is_file);
        memif.map(|memif| memif.argument("socket").unwrap_or(MEMIF_SOCKET)).or(self.own_socket())
    }

    /// Whether the two cannot be open together: they have one name, or one end of one socket.
    pub fn is_same_as(&self, other: &Self) -> bool {
        fn end(device: &Device) -> Option<((&str, bool), Option<&str>)> {
            let Some(memif) = device.of_driver("net_memif") else {
                return Some((device.vhost_socket()?, None));
            };
            let socket = memif.argument("socket").unwrap_or(MEMIF_SOCKET);
            Some(((socket, device.is_memif_client()), Some(memif.argument("id").unwrap_or("0"))))
        }
        self.name() == other.name() || end(self).is_some_and(|own| Some(own) == end(other))
    }

    /// The receive queues that its arguments make, all of which must be read.
    pub(super) fn own_queues(&self) -> Option<usize> {
        let Self::Virtual(device) = self else { return None };
        let files = device.arguments().filter(|(key, _)| *key == "rx_pcap").count();
        let queues = device.argument("queues").and_then(|queues| queues.parse().ok());
        queues.or((files > 0).then_some(files))
    }

    /// With the arguments that follow from its port's settings.
    pub(super) fn completed(&self, max_frame: usize, queues: usize) -> String {
        match (self.of_driver("net_memif"), self.vhost()) {
            (Some(memif), _) if memif.argument("bsize").is_none() && max_frame > MEMIF_SLOT => {
                format!("{self},bsize={}", max_frame.next_multiple_of(64))
            }
            (_, Some(vhost)) if vhost.argument("queues").is_none() => {
                format!("{self},queues={queues}")
            }
            _ => self.to_string(),
        }
    }

    /// Refuses what its driver would take and get wrong.
    pub(super) fn check(&self, max_frame: usize, queues: usize) -> crate::error::Result<()> {
        let memif = self.of_driver("net_memif");
        // A memif server reads a queue that its client has not opened as if it were the first.
        if queues > 1 && (memif.is_some() || matches!(self, Self::Interface(_))) {
            return Err(usage!("this kind of device has one receive queue. Leave `queues` out"));
        }
        if let Some(own) = self.own_queues().filter(|&own| own != queues) {
            return Err(usage!(
                "its device has {own} receive queues, and {queues} would be read. Make them equal, and 16 at most"
            ));
        }
        let memif_socket = memif.and_then(|memif| memif.argument("socket"));
        let socket = self.vhost_socket().map(|(path, _)| path).or(memif_socket);
        // An abstract name begins with the null, and the driver ends it with one too.
        let is_abstract =
            memif.is_some_and(|memif| memif.argument("socket-abstract") != Some("no"));
        let max = MAX_SOCKET_PATH - usize::from(is_abstract);
        if let Some(len) = socket.map(str::len).filter(|&len| len > max) {
            return Err(usage!(
                "its socket's path has {len} bytes, and the limit is {max}. Give it a shorter one"
            ));
        }
        let Some(memif) = memif else { return Ok(()) };
        if memif.argument("secret").is_some_and(|secret| secret.len() > MAX_MEMIF_SECRET) {
            return Err(usage!("memif's `secret` has at most {MAX_MEMIF_SECRET} bytes"));
        }
        // At a key that it does not know, the driver ignores them all and joins the default socket.
        if let Some((key, _)) = memif.arguments().find(|(key, _)| !MEMIF_KEYS.contains(key)) {
            return Err(usage!("memif has no `{key}`. It takes {}", MEMIF_KEYS.join(", ")));
        }
        if memif.argument("role").is_some_and(|role| !["server", "client"].contains(&role)) {
            return Err(usage!("memif's `role` is `server` or `client`"));
        }
        if memif_socket.is_some_and(|socket| !socket.starts_with('/')) {
            return Err(usage!("memif's `socket` must begin with a slash, even if it is abstract"));
        }
        // After one frame that takes two slots, the driver of 22.11 joins later frames together.
        match memif.argument("bsize").and_then(|slot| slot.parse::<usize>().ok()) {
            Some(slot) if slot < max_frame => Err(usage!(
                "bsize={slot} cannot hold a frame of its MTU. Make it at least {max_frame}"
            )),
            _ => Ok(()),
        }
    }
}

/// The address as sysfs and DPDK write it: in lower case, with its domain.
fn pci_address(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let (domain, bus, slot) = match rest.split(':').collect::<Vec<_>>()[..] {
        [bus, slot] => ("0", bus, slot),
        [domain, bus, slot] => (domain, bus, slot),
        _ => return None,
    };
    let hex = |digits, most| u32::from_str_radix(digits, 16).ok().filter(|value| *value <= most);
    let (domain, bus) = (hex(domain, u32::MAX)?, hex(bus, 0xff)?);
    Some(format!("{domain:04x}:{bus:02x}:{:02x}.{}", hex(slot, 0x1f)?, hex(function, 7)?))
}

/// DPDK still knows drivers as `eth_vhost` and `virtio_user`. An interface could have such a
/// name, but takes no arguments.
fn is_old_driver_name(name: &str, arguments: &str) -> bool {
    (name.starts_with("eth_") || name.starts_with("virtio_user")) && !arguments.is_empty()
}

impl FromStr for Device {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (name, arguments) = text.split_at(text.find(',').unwrap_or(text.len()));
        if text.len() > MAX_TEXT || name.len() > MAX_DPDK_NAME {
            Err(format!("a device takes at most {MAX_TEXT} bytes, and its name {MAX_DPDK_NAME}"))
        } else if name.is_empty() || name.contains(' ') || text.contains(char::is_control) {
            Err("a device needs a name, without spaces or control characters".into())
        } else if let Some(address) = pci_address(name) {
            Ok(Self::Pci(DeviceString(address + arguments)))
        } else if name.contains(':') {
            Err("a PCI address looks like 0000:3b:00.0; `lspci -D` lists them".into())
        } else if name.starts_with("net_") || is_old_driver_name(name, arguments) {
            Ok(Self::Virtual(DeviceString(text.into())))
        } else if !arguments.is_empty() {
            Err("a DPDK device string starts with `net_`, and an interface takes no arguments. \
                 Separate devices with spaces"
                .into())
        } else if name.len() > MAX_INTERFACE_NAME || name.contains('/') {
            Err(format!(
                "an interface's name has at most {MAX_INTERFACE_NAME} bytes and no slash. \
                 A file goes after --config"
            ))
        } else {
            Ok(Self::Interface(name.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pci_addresses_are_written_one_way() {
        for text in ["3B:00.1", "0000:3b:00.1", " 0:3b:0.1 "] {
            assert_eq!(text.parse(), Ok(Device::Pci(DeviceString("0000:3b:00.1".into()))));
        }
        assert_eq!("3b:00.1,x=1".parse::<Device>().unwrap().to_string(), "0000:3b:00.1,x=1");
        assert!("0000:3b:00.8".parse::<Device>().is_err());
        assert_eq!("eth0.10".parse(), Ok(Device::Interface("eth0.10".into())));
    }
}
