//! From the ports in the settings to started ones. All that can be checked is checked first.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;

use dpdk::{Eal, Pool};

use super::interface::Attachment;
use super::port::Port;
use crate::config::{Config, Device, DeviceString, PortSettings};
use crate::error::{Error, Result, failure, usage};
use crate::host::check_pci;

/// Ports that are known to be there and permitted, and have not been touched.
pub struct CheckedPorts<'a> {
    ports: Vec<&'a PortSettings>,
    /// By port, for those that are Linux interfaces.
    attachments: Vec<Option<Attachment>>,
}

impl<'a> CheckedPorts<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let mut attachments: Vec<Option<Attachment>> = Vec::new();
        let ports: Vec<_> = config.devices().collect();
        for &port in &ports {
            let attachment = check(port).map_err(|error| error.about(port))?;
            let index =
                |attachment: &Option<Attachment>| Some(attachment.as_ref()?.interface.index);
            let twin = attachments
                .iter()
                .position(|other| attachment.is_some() && index(other) == index(&attachment));
            if let Some(twin) = twin {
                return Err(usage!("{} and {port} are one interface. Name it once", ports[twin]));
            }
            attachments.push(attachment);
        }
        Ok(Self { ports, attachments })
    }

    /// Only a driver can judge its own device string, so every device is probed before any
    /// port starts.
    pub fn start(self, eal: Eal, pool: Pool) -> Result<Vec<Port>> {
        let mut probed = Vec::new();
        for (port, attachment) in self.ports.iter().copied().zip(self.attachments) {
            probed.push(match attachment {
                Some(attachment) => Probed::Interface(attachment),
                None => probe(eal, port).map_err(|error| error.about(port))?,
            });
        }
        let start = |(port, probed): (&PortSettings, Probed)| {
            match probed {
            Probed::Dpdk(device, mtu) => Port::from_device(device, pool, mtu)
                .map_err(|error| match port.device.of_driver("net_memif") {
    Some(_) => failure!("{port}: it did not connect. Start its server first, or give it `role=server`. {error}"),
    None => failure!("{port}: it did not start. {error}"),
}),
            Probed::Interface(mut attachment) => {
                attachment.start().map_err(|error| error.about(port))?;
                Ok(Port::from_interface(attachment, pool, port.max_frame()))
            }
        }
        };
        self.ports.into_iter().zip(probed).map(start).collect()
    }
}

enum Probed {
    /// With the MTU to tell its driver.
    Dpdk(dpdk::Device, u16),
    Interface(Attachment),
}

fn check(port: &PortSettings) -> Result<Option<Attachment>> {
    match &port.device {
        Device::Interface(name) => Attachment::prepare(name, port.mtu()).map(Some),
        Device::Pci(device) => check_pci(device.name()).map(|()| None),
        Device::Virtual(device) => check_recordings(device).map(|()| None),
    }
}

/// Probing a pcap device empties its output, so every input is looked at before any is probed.
fn check_recordings(device: &DeviceString) -> Result<()> {
    for (_, path) in device.arguments().filter(|(key, _)| *key == "rx_pcap") {
        let input = fs::metadata(path).map_err(|error| usage!("cannot read {path}: {error}"))?;
        let output = device.argument("tx_pcap").and_then(|path| fs::metadata(path).ok());
        if output.is_some_and(|output| (output.dev(), output.ino()) == (input.dev(), input.ino())) {
            return Err(usage!("it would overwrite its own input. Give `tx_pcap` another file"));
        }
    }
    Ok(())
}

/// A switch that was killed leaves its socket's file, and nobody listens there.
fn remove_stale_socket(memif: &DeviceString) {
    if memif.argument("role") == Some("server")
        && memif.argument("socket-abstract") == Some("no")
        && let Some(path) = memif.argument("socket")
        && fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        // A listener refuses a socket of this type with another error, and is not disturbed.
        && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        _ = fs::remove_file(path);
    }
}

fn probe(eal: Eal, port: &PortSettings) -> Result<Probed> {
    port.device.of_driver("net_memif").into_iter().for_each(remove_stale_socket);
    let device =
        dpdk::Device::open(eal, &port.device_string()).map_err(|error| refusal(port, &error))?;
    let most = device.max_mtu().map_err(|error| refusal(port, &error))?;
    // memif declares 1,500 bytes, and carries whatever fits its slots.
    if port.mtu() > most.into() && port.device.of_driver("net_memif").is_none() {
        return Err(usage!("its driver takes an MTU of at most {most}. Lower `mtu`"));
    }
    Ok(Probed::Dpdk(device, most.min(port.mtu() as u16)))
}

fn refusal(port: &PortSettings, error: &dpdk::Error) -> Error {
    let is_root = rustix::process::geteuid().is_root();
    match (&port.device, error.kind()) {
        (Device::Pci(_), _) => {
            failure!(
                "no driver took it. Check that the IOMMU is on and its DPDK driver is installed. {error}"
            )
        }
        _ if error.to_string().contains("Address already in use") => {
            failure!("its socket is in use. Give it another `socket=`. {error}")
        }
        (_, ErrorKind::PermissionDenied) if !is_root => {
            failure!("no driver took it. Check its arguments, and whether it needs root. {error}")
        }
        _ => usage!(
            "no driver took it. Check the name and the arguments, and that the driver is installed. {error}"
        ),
    }
}
