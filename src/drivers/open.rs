//! From the ports in the settings to started ones. All that can be checked is checked first.

use dpdk::Eal;

use super::closed::{Closed, absence};
use super::link::{Handover, Port, Prepared};
use super::{Driver, Pools, ethdev};
use crate::config::PortSettings;
use crate::error::{Result, usage};
use crate::traffic::TesterPort;

/// Ports that are known to be there and permitted, and have not been touched.
pub struct CheckedPorts<'a>(Vec<(&'a PortSettings, Box<dyn Prepared>)>);

fn prepare(port: &PortSettings) -> Result<Box<dyn Prepared>> {
    let own = inventory::iter::<Driver>().find_map(|Driver(prepare)| prepare(port).transpose());
    own.unwrap_or_else(|| ethdev::prepare(port)).map_err(|error| error.about(port))
}

/// Builds a port on what another process's [`Link::hand_over`](super::Link::hand_over) gave.
pub fn inherit(port: &PortSettings, pools: &Pools, handover: Handover) -> Result<Port> {
    prepare(port)?.inherit(port, pools, handover).map_err(|error| error.about(port))
}

impl<'a> CheckedPorts<'a> {
    /// A device that does not exist is an error.
    pub fn new(ports: impl IntoIterator<Item = &'a PortSettings>) -> Result<Self> {
        Self::by(ports, prepare)
    }

    /// A device that does not exist gives a port that waits for it.
    pub fn or_absent(ports: impl IntoIterator<Item = &'a PortSettings>) -> Result<Self> {
        Self::by(ports, |port| {
            prepare(port).or_else(|error| {
                absence(&port.device).map(|why| Box::new(Closed(Some(why))) as _).ok_or(error)
            })
        })
    }

    fn by(
        ports: impl IntoIterator<Item = &'a PortSettings>,
        prepare: fn(&PortSettings) -> Result<Box<dyn Prepared>>,
    ) -> Result<Self> {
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

    /// For a tester, which starts them itself and reads `queues` queues of each. All are DPDK's or memifs.
    pub fn probe(self, eal: Eal, queues: u16) -> Result<Vec<TesterPort>> {
        let open = |(port, _): &(&PortSettings, _)| match port.device.memif(port.max_frame())? {
            Some(mut settings) => {
                settings.receive_rings = queues;
                super::memif::open(settings)
                    .map(TesterPort::Memif)
                    .map_err(|error| error.about(port))
            }
            None => ethdev::probe(eal, port, &port.device_string()).map(TesterPort::Dpdk),
        };
        self.0.iter().map(open).collect()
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
