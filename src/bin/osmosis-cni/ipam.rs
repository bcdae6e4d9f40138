//! Another plugin, which manages the addresses.

use std::io::Write;
use std::net::IpAddr;
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Code, Result};

#[derive(Default, Deserialize)]
pub struct Settings {
    /// Without one, a container gets no address.
    r#type: Option<String>,
}

/// What matters here of a plugin's result.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    pub ips: Vec<Address>,
    pub routes: Vec<Route>,
}

#[derive(Deserialize)]
pub struct Address {
    /// With its prefix's length.
    pub address: String,
    pub gateway: Option<IpAddr>,
    pub interface: Option<usize>,
}

#[derive(Deserialize)]
pub struct Route {
    pub dst: String,
    pub gw: Option<IpAddr>,
}

impl Lease {
    pub fn of(result: &Value) -> Result<Self> {
        Self::deserialize(result)
            .map_err(|error| Code::Undecodable.error(format!("a plugin's result: {error}")))
    }
}

impl Settings {
    /// Runs the plugin with this one's environment and `configuration`, and returns its result.
    pub fn call(&self, command: &str, configuration: &str) -> Result<Value> {
        let Some(name) = self.r#type.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(serde_json::json!({}));
        };
        let directories = crate::variable("CNI_PATH")?;
        let path = std::env::split_paths(&directories)
            .map(|directory| directory.join(name))
            .find(|path| !name.contains('/') && path.is_file());
        let path = path.ok_or_else(|| {
            Code::Configuration.error(format!("there is no IPAM plugin {name:?} in {directories}"))
        })?;
        let child = Command::new(path)
            .env("CNI_COMMAND", command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        let output = child.and_then(|mut child| {
            // A plugin that stops reading early says why in its result.
            _ = child.stdin.take().map(|mut stdin| stdin.write_all(configuration.as_bytes()));
            child.wait_with_output()
        });
        let output =
            output.map_err(|error| Code::Io.error(format!("cannot run {name}: {error}")))?;
        let unread = |error| {
            Code::Undecodable
                .error(format!("the result of {name}, which ended with {}: {error}", output.status))
        };
        match output.status.success() {
            true if command != "ADD" => Ok(Value::Null),
            true => serde_json::from_slice::<serde_json::Map<_, _>>(&output.stdout)
                .map(Value::Object)
                .map_err(unread),
            false => Err(serde_json::from_slice(&output.stdout).unwrap_or_else(unread)),
        }
    }
}
