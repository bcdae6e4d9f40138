//! What a switch calls itself to its neighbours.

use dataplane::frame::ethernet::Address;
use ring::digest::{SHA256, digest};

use crate::config::{Config, SocketPath};

#[derive(Clone, Debug)]
pub struct Identity {
    pub name: String,
    pub address: Address,
}

impl Identity {
    /// Unless the file gives an address, it is one that lasts until the host is started again. Two bridges
    /// with one address would block each other, so nothing goes into it that a cloned disk would copy.
    pub fn of(config: &Config) -> Self {
        let read = |name| {
            std::fs::read_to_string(format!("/proc/sys/kernel/{name}"))
                .map(|text| text.trim().to_owned())
        };
        let (name, boot) = (read("hostname").unwrap_or_default(), read("random/boot_id").ok());
        let is_anonymous = boot.is_none() || matches!(config.socket, Some(SocketPath(None)));
        let node = config.membership.as_ref().map(|member| &member.fabric.own().name);
        let place = (
            boot,
            std::fs::read_link("/proc/self/ns/net").ok(),
            &config.socket,
            node,
            is_anonymous.then(|| fastrand::u64(..)),
        );
        let noise = digest(&SHA256, serde_json::json!(place).to_string().as_bytes());
        let noise = u64::from_le_bytes(*noise.as_ref().first_chunk().expect("a digest is longer"));
        Self { name, address: config.bridge.address().unwrap_or(Address::local(noise)) }
    }
}
