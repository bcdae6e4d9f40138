//! From the settings and the state of the ports to the [`Plan`] that workers follow.

use std::sync::Arc;

use control::{Cells, PerPort, PortId, PortSet};
use dataplane::bridge::Mirror;
use dataplane::crossbar::flow_control::{Cable, FlowControl};
use dataplane::crossbar::{AdapterConfig, WhenFull};
use dataplane::engine::{Plan, PortPlan};
use itertools::Itertools;

use super::layout::Layout;
use crate::config::{BondSettings, Config, Direction, MirrorSettings, PortSettings, WhenSlow};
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
    /// The port that its queue leaves by, which differs only in a bond.
    pub way: Option<PortId>,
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
            has_link: if settings.is_bonded() {
                self.way.is_some()
            } else {
                carrier != Carrier::Down
            },
            way: self.way,
        }
    }
}

/// The numbers of a bond's members among `ports`, in the bond's order.
pub fn members<'a>(
    bond: &BondSettings,
    ports: impl Iterator<Item = (PortId, &'a PortSettings)>,
) -> Vec<PortId> {
    let places = ports.filter_map(|(id, port)| {
        Some((bond.ports.iter().position(|name| name.0 == port.name())?, id))
    });
    places.sorted().map(|(_, id)| id).collect()
}

fn mirror(settings: &MirrorSettings, ports: &[OpenPort]) -> Option<Mirror> {
    let watched = |unless| {
        ports
            .iter()
            .filter(|port| settings.direction != unless && settings.watches(port.settings))
            .map(|port| port.id)
            .collect()
    };
    let to = ports.iter().find(|port| port.settings.name() == settings.to.0)?.id;
    Some(Mirror {
        received: watched(Direction::Tx),
        sent: watched(Direction::Rx),
        vlans: settings.vlans(),
        to,
    })
}

pub fn plan(config: &Config, layout: &Layout, ports: &[OpenPort]) -> Plan {
    let (mut policy, mut plans) = (config.bridge.policy(layout.uplink()), PerPort::default());
    // Another switch may have endpoints even if this one has none.
    policy.has_endpoints = config.messages.is_some() || !config.is_alone();
    let mut lossy = PortSet::EMPTY;
    for port in ports {
        policy.add(port.id, &port.settings.tagging(), port.settings.rules());
        plans[port.id] = Some(port.plan(config));
        lossy.set(port.id, port.settings.when_slow() == WhenSlow::Drop);
    }
    for bond in config.bonds() {
        policy.add_bond(
            &members(bond, ports.iter().map(|port| (port.id, port.settings))),
            bond.lacp().is_some(),
        );
    }
    config
        .mirrors()
        .filter_map(|settings| mirror(settings, ports))
        .for_each(|mirror| policy.add_mirror(mirror));
    let (stall_timeout, flood_patience) = (config.stall_timeout.0, config.flood_patience.0);
    let adapters = AdapterConfig { stall_timeout, flood_patience, ..layout.shares() };
    Plan { policy: Arc::new(policy), adapters, ports: plans, lossy }
}
