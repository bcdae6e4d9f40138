//! From the ports in the settings to started ones. All that can be checked is checked first.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use dpdk::Eal;

use super::interface::Attachment;
use super::{Port, recording};
use crate::config::{Device, PortSettings};
use crate::error::{Error, Result, failure, usage};
use crate::host::{
    check_pci, check_recordings, check_socket_folder, check_socket_is_free, remove_stale_socket,
};
use crate::runtime::Pools;

/// A socket that has been closed keeps its name while anything polls it, as DPDK's vhost thread
/// can for a second by way of a reused descriptor.
const SOCKET_PATIENCE: Duration = Duration::from_millis(1500);

/// Ports that are known to be there and permitted, and have not been touched.
pub struct CheckedPorts<'a>(Vec<(&'a PortSettings, Option<Attachment>)>);

enum Probed {
    Dpdk(dpdk::Device),
    Interface(Attachment),
}

impl<'a> CheckedPorts<'a> {
    pub fn new(ports: impl IntoIterator<Item = &'a PortSettings>) -> Result<Self> {
        let mut checked: Vec<(_, Option<Attachment>)> = Vec::new();
        for port in ports {
            let mut attachment = check(port).map_err(|error| error.about(port))?;
            if let Some(attachment) = &mut attachment {
                let is_twin =
                    |other: &Attachment| other.interface.index == attachment.interface.index;
                if let Some((twin, _)) =
                    checked.iter().find(|(_, other)| other.as_ref().is_some_and(is_twin))
                {
                    return Err(usage!("{twin} and {port} are one interface. Name it once"));
                }
                attachment.claim().map_err(|error| error.about(port))?;
            }
            checked.push((port, attachment));
        }
        Ok(Self(checked))
    }

    /// For a caller that starts them itself. None is a Linux interface.
    pub fn probe(self, eal: Eal) -> Result<Vec<dpdk::Device>> {
        self.0.iter().map(|(port, _)| probe(eal, port, &port.device_string())).collect()
    }

    /// Only a driver can judge its own device string, so every device is probed before any
    /// port starts.
    pub fn start(self, pools: &Pools, may_sleep: bool) -> Result<Vec<Port>> {
        let probe = |(port, attachment): (&'a PortSettings, Option<Attachment>)| match attachment {
            Some(attachment) => Ok((port, Probed::Interface(attachment))),
            None => {
                Ok((port, Probed::Dpdk(probe(pools.eal, port, &recording::device_string(port))?)))
            }
        };
        let start = |(port, probed)| {
            let started = match probed {
                Probed::Dpdk(device) => Port::from_device(device, port, pools, may_sleep),
                Probed::Interface(attachment) => Port::from_interface(attachment, port, pools),
            };
            started.map_err(|error| error.about(port))
        };
        self.0.into_iter().map(probe).collect::<Result<Vec<_>>>()?.into_iter().map(start).collect()
    }
}

fn check(port: &PortSettings) -> Result<Option<Attachment>> {
    match &port.device {
        Device::Interface(name) => Attachment::prepare(name, port.requested_mtu()).map(Some),
        Device::Pci(device) => check_pci(device.name()).map(|()| None),
        Device::Virtual(device) => {
            port.device.listens_at().into_iter().try_for_each(check_socket_folder)?;
            port.device.own_socket().into_iter().try_for_each(check_socket_is_free)?;
            check_recordings(device).map(|()| None)
        }
    }
}

fn probe(eal: Eal, port: &PortSettings, device: &str) -> Result<dpdk::Device> {
    port.device.listens_at().into_iter().for_each(remove_stale_socket);
    let start = Instant::now();
    loop {
        match dpdk::Device::open(eal, device) {
            Err(error) if is_in_use(&error) && start.elapsed() < SOCKET_PATIENCE => {
                std::thread::sleep(SOCKET_PATIENCE / 20)
            }
            opened => return opened.map_err(|error| refusal(port, &error).about(port)),
        }
    }
}

fn is_in_use(error: &dpdk::Error) -> bool {
    error.to_string().contains("Address already in use")
}

fn refusal(port: &PortSettings, error: &dpdk::Error) -> Error {
    let is_root = rustix::process::geteuid().is_root();
    match (&port.device, error.kind()) {
        _ if error.is_ambiguous() => usage!(
            "it has several ports. Choose one with its driver's arguments, as in `{},port=0`",
            port.device.name()
        ),
        (Device::Pci(_), _) => failure!(
            "no driver took it. `osmosis doctor` checks the IOMMU, the locked memory and the rest. {error}"
        ),
        _ if is_in_use(error) => {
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
