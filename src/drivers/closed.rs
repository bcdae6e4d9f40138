//! A port that has no device yet. The switch keeps trying to give it one.

use dataplane::crossbar::flow_control::FlowControl;

use super::link::{Condition, Facts, Link, Port, Prepared};
use super::{Pools, interface, tap};
use crate::config::{Device, PortSettings};
use crate::error::Result;
use crate::host::pci;

/// If `device` does not exist, a cause and a cure.
pub fn absence(device: &Device) -> Option<String> {
    match device {
        Device::Interface(name) => interface::absence(name),
        Device::Tap(name) => tap::absence(name),
        Device::Pci(address) => pci::absence(address.name()),
        Device::Virtual(_) | Device::Endpoint(_) | Device::Udp(..) => None,
    }
}

/// With its [`absence`], or with none if it is only to be opened later.
pub(super) struct Closed(pub Option<String>);

impl Port {
    /// One that stands in until the switch opens the real device.
    pub fn closed() -> Self {
        Self { ends: None, link: Box::new(Closed(None)) }
    }
}

impl Prepared for Closed {
    fn start(self: Box<Self>, _: &PortSettings, _: &Pools, _: bool) -> Result<Port> {
        Ok(Port { ends: None, link: self })
    }
}

impl Link for Closed {
    fn facts(&self) -> Facts {
        Facts { has_own_buffers: true, ..Facts::default() }
    }

    fn condition(&mut self, _: FlowControl) -> Condition {
        Condition::default()
    }

    fn is_gone(&self) -> bool {
        true
    }

    fn absence(&self) -> Option<&str> {
        self.0.as_deref()
    }
}
