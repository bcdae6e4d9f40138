//! The ways to name a device.

use std::net::SocketAddr;
use std::str::FromStr;

use derive_more::Display;

use super::values::as_text;
use crate::error::usage;

/// DPDK cuts a longer name short, and then cannot find its own device.
const MAX_DPDK_NAME: usize = 63;
const MAX_INTERFACE_NAME: usize = 15;
/// What `sun_path` holds besides a null. The drivers cut a longer path short.
const MAX_SOCKET_PATH: usize = 107;
const KERNEL_NAMES: [&str; 5] = ["lo", "all", "default", ".", ".."];
const MAX_TEXT: usize = 1024;
const VHOST_KEYS: [&str; 9] = [
    "iface",
    "queues",
    "client",
    "iommu-support",
    "postcopy-support",
    "tso",
    "linear-buffer",
    "ext-buffer",
    "legacy-ol-flags",
];
/// Each short form, with the driver, the arguments and the key for its path that it stands for.
const SHORT_FORMS: [(&str, &str, &str, &str); 2] = [
    ("memif:", "net_memif", "role=server,socket-abstract=no", "socket"),
    ("vhost:", "net_vhost", "", "iface"),
];

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Device {
    /// A full PCI address, perhaps with the driver's arguments.
    Pci(DeviceString),
    /// A virtual device, as DPDK names it or in a short form.
    Virtual(DeviceString),
    /// A Linux interface.
    Interface(String),
    /// A tap, which the switch makes unless it is there.
    #[display("tap:{_0}")]
    Tap(String),
    /// A place for a process that sends messages.
    #[display("endpoint:{_0}")]
    Endpoint(String),
    /// The socket of a fabric's uplink, with its name.
    #[display("{_1}")]
    Udp(SocketAddr, String),
}

as_text!(Device, "a PCI address, an interface's name or a DPDK device string, in quotes");

/// `name,key=value,...`, or a short form and a path.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct DeviceString(String);

impl DeviceString {
    /// If it is a short form: its driver, its other arguments, and the one that has its path.
    fn expanded(&self) -> Option<(&str, &str, (&str, &str))> {
        SHORT_FORMS.iter().find_map(|&(prefix, driver, arguments, key)| {
            Some((driver, arguments, (key, self.0.strip_prefix(prefix)?)))
        })
    }

    pub fn name(&self) -> &str {
        if self.expanded().is_some() {
            &self.0
        } else {
            self.0.split(',').next().unwrap_or_default()
        }
    }

    /// Each key, with its value.
    pub fn arguments(&self) -> impl Iterator<Item = (&str, &str)> {
        let (list, path) = match self.expanded() {
            Some((_, arguments, path)) => (arguments, Some(path)),
            None => (self.0.split_once(',').unwrap_or_default().1, None),
        };
        list.split_terminator(',')
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
            .chain(path)
    }

    /// Whether `key` is there, and is a number other than zero, as DPDK reads it.
    pub fn is_set(&self, key: &str) -> bool {
        self.argument(key).is_some_and(|value| value.parse::<u16>().is_ok_and(|number| number != 0))
    }

    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments().find(|pair| pair.0 == key).map(|pair| pair.1)
    }
}

impl Device {
    pub(super) fn udp(address: SocketAddr) -> Self {
        Self::Udp(address, format!("udp:{address}"))
    }

    /// What tells this device from others of its kind.
    pub fn name(&self) -> &str {
        match self {
            Self::Pci(device) | Self::Virtual(device) => device.name(),
            Self::Interface(name) | Self::Tap(name) | Self::Endpoint(name) | Self::Udp(_, name) => {
                name
            }
        }
    }

    /// Its string, if it is a virtual device of `driver`.
    pub fn of_driver(&self, driver: &str) -> Option<&DeviceString> {
        let Self::Virtual(device) = self else { return None };
        device
            .expanded()
            .map_or(device.name(), |short| short.0)
            .starts_with(driver)
            .then_some(device)
    }

    pub fn vhost(&self) -> Option<&DeviceString> {
        self.of_driver("net_vhost").or(self.of_driver("eth_vhost"))
    }

    /// Whether one of DPDK's own drivers has it. A process can have few of those.
    pub fn is_ethdev(&self) -> bool {
        matches!(self, Self::Pci(_) | Self::Virtual(_))
            && self.vhost().or(self.of_driver("net_memif")).is_none()
    }

    pub fn is_endpoint(&self) -> bool {
        matches!(self, Self::Endpoint(_))
    }

    /// Whether it is a network interface of the kernel's.
    pub fn is_linux(&self) -> bool {
        matches!(self, Self::Interface(_) | Self::Tap(_))
    }

    /// What its string says, if it is a memif. Its buffers hold `max_frame`, unless it has a `bsize`.
    pub fn memif(&self, max_frame: usize) -> crate::error::Result<Option<memif::Settings>> {
        let Some(device) = self.of_driver("net_memif") else { return Ok(None) };
        let mut settings =
            memif::Settings::parse(device.arguments()).map_err(|problem| usage!("{problem}"))?;
        if usize::from(settings.buffer_bytes) < max_frame {
            // After one frame that takes two buffers, a peer on DPDK 22.11 joins later frames together.
            if let Some(bytes) = device.argument("bsize") {
                return Err(usage!(
                    "bsize={bytes} cannot hold a frame of its MTU. Make it at least {max_frame}"
                ));
            }
            settings.buffer_bytes = max_frame.next_multiple_of(64) as u16;
        }
        Ok(Some(settings))
    }

    pub fn is_memif_client(&self) -> bool {
        self.of_driver("net_memif").is_some_and(|memif| memif.argument("role") != Some("server"))
    }

    /// The path of its vhost-user socket, and whether it is the one that listens there.
    fn vhost_socket(&self) -> Option<(&str, bool)> {
        let virtio = self.of_driver("net_virtio_user").or(self.of_driver("virtio_user"));
        match self.vhost() {
            Some(vhost) => Some((vhost.argument("iface")?, !vhost.is_set("client"))),
            None => Some((virtio?.argument("path")?, virtio?.is_set("server"))),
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

    /// Whether the two cannot be open together: they have one name, or one end of one socket.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let end = |device: &Self| match device.memif(0) {
            Ok(Some(memif)) => {
                Some((memif.socket, memif.role == memif::Role::Server, Some(memif.id)))
            }
            _ => device.vhost_socket().map(|(path, listens)| (path.into(), listens, None)),
        };
        self.name() == other.name() || end(self).is_some_and(|own| Some(own) == end(other))
    }

    /// The receive queues that its arguments make, all of which must be read.
    pub(super) fn own_queues(&self) -> Option<usize> {
        let Self::Virtual(device) = self else { return None };
        let files = device.arguments().filter(|(key, _)| *key == "rx_pcap").count();
        let queues = device.argument("queues").and_then(|queues| queues.parse().ok());
        queues.or((files > 0).then_some(files))
    }

    /// As DPDK is to be told it, with the arguments that follow from its port's settings.
    pub(super) fn completed(&self, queues: usize) -> String {
        let Some(vhost) = self.vhost() else { return self.to_string() };
        let own = match vhost.expanded() {
            Some((driver, _, (key, path))) => {
                format!("{driver}{},{key}={path}", crc32fast::hash(path.as_bytes()))
            }
            None => self.to_string(),
        };
        if vhost.argument("queues").is_some() { own } else { format!("{own},queues={queues}") }
    }

    /// Refuses what its driver would take and get wrong.
    pub(super) fn check(&self, max_frame: usize, queues: usize) -> crate::error::Result<()> {
        if queues > 1
            && (self.of_driver("net_memif").is_some() || self.is_linux() || self.is_endpoint())
        {
            return Err(usage!("this kind of device has one receive queue. Leave `queues` out"));
        }
        if let Some(own) = self.own_queues().filter(|&own| own != queues) {
            return Err(usage!(
                "its device has {own} receive queues, and {queues} would be read. Make them equal, and 16 at most"
            ));
        }
        if let Some((path, _)) =
            self.vhost_socket().filter(|(path, _)| path.len() > MAX_SOCKET_PATH)
        {
            return Err(usage!(
                "its socket's path has {} bytes, and the limit is {MAX_SOCKET_PATH}. Give it a shorter one",
                path.len()
            ));
        }
        if let Some(vhost) = self.vhost() {
            if let Some((key, _)) = vhost.arguments().find(|(key, _)| !VHOST_KEYS.contains(key)) {
                return Err(usage!("vhost has no `{key}`. It takes {}", VHOST_KEYS.join(", ")));
            } else if let Some((key, value)) =
                vhost.arguments().find(|&(key, value)| key != "iface" && !is_number_or_no(value))
            {
                return Err(usage!("`{key}={value}` would be read as 0. Give it a number"));
            } else if vhost.argument("iface").is_none_or(str::is_empty) {
                return Err(usage!(
                    "it needs the path of its socket, as in `vhost:/run/osmosis/vm.sock`"
                ));
            }
        }
        self.memif(max_frame).map(drop)
    }
}

/// The name in `NAME` or `NAME@/PATH`, and the path of the network namespace that it is in.
pub fn tap_and_namespace(tap: &str) -> (&str, Option<&str>) {
    tap.find("@/").map_or((tap, None), |at| (&tap[..at], Some(&tap[at + 1..])))
}

fn is_number_or_no(value: &str) -> bool {
    value.parse::<u16>().is_ok() || ["no", "off", "false"].contains(&value)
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
        let is_short = SHORT_FORMS.iter().any(|form| text.starts_with(form.0));
        let has_path = is_short || text.starts_with("tap:") && text.contains("@/");
        if text.len() > MAX_TEXT || (name.len() > MAX_DPDK_NAME && !has_path) {
            Err(format!("a device takes at most {MAX_TEXT} bytes, and its name {MAX_DPDK_NAME}"))
        } else if name.is_empty()
            || (name.contains(' ') && !is_short)
            || text.contains(char::is_control)
        {
            Err("a device needs a name, without spaces or control characters".into())
        } else if is_short && !arguments.is_empty() {
            Err("a short form takes only a path. For options, write the device as DPDK does, as in `net_vhost0,iface=PATH,client=1`".into())
        } else if is_short {
            Ok(Self::Virtual(DeviceString(text.into())))
        } else if let Some(name) = text.strip_prefix("tap:") {
            // The kernel would put a number of its own choice in the place of `%d`.
            let own = tap_and_namespace(name).0;
            let is_valid = (1..=MAX_INTERFACE_NAME).contains(&own.len())
                && !own.contains(['/', ':', '%', ','])
                && !KERNEL_NAMES.contains(&own);
            let problem = || {
                format!(
                    "a tap's name has 1 to {MAX_INTERFACE_NAME} bytes, and none of / : % or a comma. The kernel keeps {}",
                    KERNEL_NAMES.map(|name| format!("`{name}`")).join(", ")
                )
            };
            is_valid.then(|| Self::Tap(name.into())).ok_or_else(problem)
        } else if let Some(name) =
            text.strip_prefix("endpoint:").filter(|name| !name.is_empty() && arguments.is_empty())
        {
            Ok(Self::Endpoint(name.into()))
        } else if let Some(Ok(address)) = text.strip_prefix("udp:").map(str::parse) {
            Ok(Self::udp(address))
        } else if let Some(address) = pci_address(name) {
            Ok(Self::Pci(DeviceString(address + arguments)))
        } else if name.contains(':') {
            Err("a PCI address looks like 0000:3b:00.0; `lspci -D` lists them. The other devices with a colon are tap:NAME, memif:PATH, vhost:PATH and endpoint:NAME".into())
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

    #[test]
    fn a_short_form_is_the_server_that_the_long_one_names() {
        let device = |text: &str| text.parse::<Device>().unwrap();
        for (short, long) in [
            ("memif:/run/a", "net_memif7,socket=/run/a,role=server,socket-abstract=no"),
            ("vhost:/run/a", "net_vhost7,iface=/run/a"),
            ("tap:a", "a"),
        ] {
            assert!(
                device(short).is_same_as(&device(long))
                    && !device(&format!("{short}b")).is_same_as(&device(long))
            );
            assert_eq!(device(short).to_string(), short);
        }
        let memif = device("memif:/run/a b").memif(1522).unwrap().unwrap();
        assert_eq!((&*memif.socket, memif.is_abstract), ("/run/a b", false));
        assert!(
            ["memif:/run/a,id=1", "tap:", "tap:a%d", "tap:sixteen-letters-"]
                .iter()
                .all(|text| text.parse::<Device>().is_err())
        );
    }
}
