//! The `[messages]` table, and the ports that processes attach to.

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Bounded, Config, Device, PortSettings};
use crate::error::{Result, usage};

/// Every port that another switch can have takes a place in the table of addresses.
const MIN_ADDRESSES: usize = 4096;
/// What `sun_path` holds besides a null.
const MAX_SOCKET_PATH: usize = 107;

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [messages] table")]
pub struct MessageSettings {
    #[default("/run/osmosis/messages.sock".into())]
    pub socket: String,
    #[default(Bounded(128))]
    pub endpoints: Bounded<1, 256>,
    #[default(Bounded(64))]
    pub endpoints_per_user: Bounded<1, 256>,
    #[default(Bounded(2048))]
    pub megabytes_per_user: Bounded<1, { 1 << 20 }>,
}

impl Config {
    pub(super) fn check_messages(&self) -> Result<()> {
        match (&self.messages, self.ports.iter().find(|port| port.device.is_endpoint())) {
            (None, Some(port)) => {
                Err(usage!("{port}: no process could attach to it. Add a [messages] table"))
            }
            (Some(messages), _) if !(1..=MAX_SOCKET_PATH).contains(&messages.socket.len()) => {
                Err(usage!("the `socket` of [messages] is a path of 1 to {MAX_SOCKET_PATH} bytes"))
            }
            (Some(_), _) if self.bridge.addresses.0 < MIN_ADDRESSES => {
                Err(usage!("with [messages], `addresses` must be at least {MIN_ADDRESSES}"))
            }
            _ => Ok(()),
        }
    }

    /// With one more port for a process, which no file has.
    pub fn with_endpoint(&self) -> Result<Self> {
        let candidates = (0..).map(|number| {
            PortSettings::on_demand(
                format!("endpoint{number}"),
                Device::Endpoint(format!("process{number}")),
            )
        });
        let is_free = |new: &PortSettings| {
            self.ports.iter().all(|port| port.name() != new.name() && port.device != new.device)
        };
        self.with_port(
            candidates.into_iter().find(is_free).expect("there are more numbers than ports"),
        )
    }

    /// With the ports that `running` has made for processes.
    pub fn with_endpoints_of(self, running: &Self) -> Result<Self> {
        running
            .ports
            .iter()
            .filter(|port| port.is_on_demand())
            .try_fold(self, |config, port| config.with_port(port.clone()))
    }
}
