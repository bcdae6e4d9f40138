//! From the settings and the state of the ports to the [`Plan`] that workers follow.

use std::sync::Arc;

use control::{Cells, PerPort, PortId, PortSet};
use dataplane::crossbar::flow_control::{Cable, FlowControl};
use dataplane::crossbar::{AdapterConfig, WhenFull};
use dataplane::engine::{Plan, PortPlan};

use super::layout::Layout;
use crate::config::{Config, PortSettings, WhenSlow};
use crate::drivers::interface::BACKLOG_BYTES;
use crate::drivers::link::Condition;
use crate::drivers::{Carrier, HoldsBy};

/// A port that is to carry frames.
pub struct OpenPort<'a> {
    pub id: PortId,
    pub settings: &'a PortSettings,
    pub condition: Condition,
    /// What it sends, which is nothing if its device would discard that.
    pub flow_control: FlowControl,
}

impl OpenPort<'_> {
    /// One that cannot hold its sender is always read. It keeps the burst that would have waited
    /// in its device, and in the part of a lane that one VOQ does not get.
    fn plan(&self, config: &Config) -> PortPlan {
        let Self { settings, condition: Condition { carrier, holds_by, .. }, flow_control, .. } =
            *self;
        let wants_to_hold = settings.when_full == WhenFull::Pause;
        let frames =
            |count: usize| count * Cells::covering(settings.max_frame() as u32).bytes() as usize;
        let in_device =
            if settings.device.is_linux() { BACKLOG_BYTES } else { frames(settings.descriptors()) };
        let (when_full, overflow_bytes) = match holds_by {
            _ if !wants_to_hold => (WhenFull::Drop, 0),
            HoldsBy::Nothing => (WhenFull::Drop, in_device + frames(config.queue_frames.0)),
            _ => (WhenFull::Pause, 0),
        };
        PortPlan {
            when_full,
            overflow_bytes,
            sends_pauses: wants_to_hold && flow_control != FlowControl::Off,
            cable: Cable { flow_control, ..settings.cable(carrier.speed(), config.bridge.high()) },
            has_link: carrier != Carrier::Down,
        }
    }
}

pub fn plan<'a>(
    config: &Config,
    layout: &Layout,
    ports: impl Iterator<Item = OpenPort<'a>>,
) -> Plan {
    let (mut policy, mut plans) = (config.bridge.policy(layout.uplink()), PerPort::default());
    // Another switch may have endpoints even if this one has none.
    policy.has_endpoints = config.messages.is_some() || !config.is_alone();
    let mut lossy = PortSet::EMPTY;
    for port in ports {
        policy.add(port.id, &port.settings.tagging(), port.settings.rules());
        plans[port.id] = Some(port.plan(config));
        lossy.set(port.id, port.settings.when_slow == WhenSlow::Drop);
    }
    let (stall_timeout, flood_patience) = (config.stall_timeout.0, config.flood_patience.0);
    let adapters = AdapterConfig { stall_timeout, flood_patience, ..layout.shares() };
    Plan { policy: Arc::new(policy), adapters, ports: plans, lossy }
}
