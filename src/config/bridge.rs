//! The `[bridge]` table.

use std::time::Duration;

use control::PortId;
use dataplane::bridge::Policy;
use dataplane::frame::ethernet::Priorities;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Bounded, Period};

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [bridge] table")]
pub struct BridgeSettings {
    #[default(Period(Duration::from_secs(300)))]
    pub ageing: Period<1000>,
    #[default(Bounded(65_536))]
    pub addresses: Bounded<16, { 1 << 22 }>,
    #[default((4..=7).map(Bounded).collect())]
    high_priorities: Vec<Bounded<0, 7>>,
    #[default(true)]
    ecn: bool,
    #[default(true)]
    pub loop_detection: bool,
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
