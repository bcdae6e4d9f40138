//! From the ports in the settings to started ones. All that can be checked is checked first.

use dpdk::Eal;

use super::link::{Port, Prepared};
use super::{Driver, Pools, ethdev};
use crate::config::PortSettings;
use crate::error::{Result, usage};

/// Ports that are known to be there and permitted, and have not been touched.
pub struct CheckedPorts<'a>(Vec<(&'a PortSettings, Box<dyn Prepared>)>);

fn prepare(port: &PortSettings) -> Result<Box<dyn Prepared>> {
    let own = inventory::iter::<Driver>().find_map(|Driver(prepare)| prepare(port).transpose());
    own.unwrap_or_else(|| ethdev::prepare(port)).map_err(|error| error.about(port))
}

impl<'a> CheckedPorts<'a> {
    pub fn new(ports: impl IntoIterator<Item = &'a PortSettings>) -> Result<Self> {
        let mut checked: Vec<(_, Box<dyn Prepared>)> = Vec::new();
        for port in ports {
            let mut device = prepare(port)?;
            if let index @ Some(_) = device.interface_index()
                && let Some((twin, _)) =
                    checked.iter().find(|(_, other)| other.interface_index() == index)
            {
                return Err(usage!("{twin} and {port} are one interface. Name it once"));
            }
            device.claim().map_err(|error| error.about(port))?;
            checked.push((port, device));
        }
        Ok(Self(checked))
    }

    /// For a caller that starts them itself. All are DPDK's.
    pub fn probe(self, eal: Eal) -> Result<Vec<dpdk::Device>> {
        self.0.iter().map(|(port, _)| ethdev::probe(eal, port, &port.device_string())).collect()
    }

    /// Every device is probed before any port starts.
    pub fn start(mut self, pools: &Pools, may_sleep: bool) -> Result<Vec<Port>> {
        self.0.iter_mut().try_for_each(|(port, device)| device.probe(port, pools.eal))?;
        let start = |(port, device): (_, Box<dyn Prepared>)| {
            device.start(port, pools, may_sleep).map_err(|error| error.about(port))
        };
        self.0.into_iter().map(start).collect()
    }
}
