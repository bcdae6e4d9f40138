//! Which memory is near which device and CPU.

use std::fmt;
use std::path::Path;

use itertools::Itertools;

use super::memory::number_in;
use crate::config::{Cpu, Device, PortSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct NumaNode(pub u16);

impl NumaNode {
    /// `None` if it does not matter: the host has one node, the device is virtual, or the
    /// firmware does not say, which the kernel writes as -1.
    pub fn of_device(device: &Device) -> Option<Self> {
        let Device::Pci(device) = device else { return None };
        let has_several = Path::new("/sys/devices/system/node/node1").exists();
        let node = number_in(format!("/sys/bus/pci/devices/{}/numa_node", device.name()));
        node.filter(|_| has_several)?.try_into().ok().map(Self)
    }

    /// Each node once, in the order of the ports.
    pub fn of_ports<'a>(
        ports: impl Iterator<Item = &'a PortSettings>,
    ) -> impl Iterator<Item = Self> {
        ports.filter_map(|port| Self::of_device(&port.device)).unique()
    }

    pub fn has(self, cpu: Cpu) -> bool {
        Path::new(&format!("/sys/devices/system/node/node{self}/cpu{cpu}")).exists()
    }
}

impl fmt::Display for NumaNode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
