//! The three ways to name a device.

use std::fmt;
use std::str::FromStr;

use super::values::as_text;

/// DPDK cuts a longer name short, and then cannot find its own device.
const MAX_DPDK_NAME: usize = 63;
const MAX_INTERFACE_NAME: usize = 15;
const MAX_TEXT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceString(String);

impl DeviceString {
    pub fn as_str(&self) -> &str {
        &self.0
    }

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

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pci(device) | Self::Virtual(device) => f.write_str(device.as_str()),
            Self::Interface(name) => f.write_str(name),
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
