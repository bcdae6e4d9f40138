//! The `[bridge]` table.

use std::time::Duration;

use control::PortId;
use dataplane::bridge::Policy;
use dataplane::frame::ethernet::Priorities;
use serde::{Deserialize, Serialize};

use super::{Bounded, Period};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [bridge] table")]
pub struct BridgeSettings {
    pub ageing: Period<1000>,
    pub addresses: Bounded<16, { 1 << 22 }>,
    high_priorities: Vec<Bounded<0, 7>>,
    ecn: bool,
    pub loop_detection: bool,
}

impl Default for BridgeSettings {
    fn default() -> Self {
        Self {
            ageing: Period(Duration::from_secs(300)),
            addresses: Bounded(65_536),
            high_priorities: (4..=7).map(Bounded).collect(),
            ecn: true,
            loop_detection: true,
        }
    }
}

impl BridgeSettings {
    pub fn high(&self) -> Priorities {
        Priorities(self.high_priorities.iter().fold(0, |bits, priority| bits | 1 << priority.0))
    }

    /// It has no ports yet.
    pub fn policy(&self, uplink: PortId) -> Policy {
        let mut policy = Policy::new(uplink);
        (policy.high, policy.ecn, policy.loop_detection) =
            (self.high(), self.ecn, self.loop_detection);
        policy
    }
}
