//! All that workers are told and that can change. Each change sends them a whole new plan.

use std::sync::Arc;

use control::{PerPort, PortId};
use dataplane::bridge::Policy;
use dataplane::flow_control::Cable;
use dataplane::{AdapterConfig, WhenFull};

use super::layout::Layout;
use crate::config::{BitRate, Config, PortSettings};

/// The state of a port's link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Down,
    /// With its speed, if that is known.
    Up(Option<BitRate>),
}

#[derive(Clone, Copy)]
pub struct PortPlan {
    pub when_full: WhenFull,
    pub cable: Cable,
    pub has_link: bool,
}

pub struct Plan {
    pub policy: Arc<Policy>,
    pub adapters: AdapterConfig,
    /// What is sent to any other port is dropped.
    pub ports: PerPort<Option<PortPlan>>,
}

impl Plan {
    /// `ports` are those that are to carry frames.
    pub fn new<'a>(
        config: &Config,
        layout: &Layout,
        ports: impl Iterator<Item = (PortId, &'a PortSettings, Carrier)>,
    ) -> Self {
        let (mut policy, mut plans) = (config.bridge.policy(layout.uplink()), PerPort::default());
        for (port, settings, carrier) in ports {
            policy.add(port, &settings.tagging(), settings.rules());
            let cable = settings.cable(carrier.speed(), policy.high);
            plans[port] = Some(PortPlan {
                when_full: settings.when_full.into(),
                cable,
                has_link: carrier != Carrier::Down,
            });
        }
        let (stall_timeout, flood_patience) = (config.stall_timeout.0, config.flood_patience.0);
        Self {
            policy: Arc::new(policy),
            adapters: AdapterConfig { stall_timeout, flood_patience, ..layout.adapters },
            ports: plans,
        }
    }
}

impl Carrier {
    /// Drivers and the kernel say zero or less when they do not know.
    pub fn at_megabits(megabits: u32) -> Self {
        Self::Up((megabits > 0).then(|| BitRate(u64::from(megabits) * 1_000_000)))
    }

    pub fn speed(self) -> Option<BitRate> {
        match self {
            Self::Down => None,
            Self::Up(speed) => speed,
        }
    }
}
