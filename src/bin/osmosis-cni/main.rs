//! A plugin for the Container Network Interface (CNI), which gives each container a port.
//!
//! It uses only the switch's documented socket, so it does not link the switch or DPDK.

mod attachment;
mod error;
mod ipam;
mod link;
mod switch;

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::{Value, json};

use self::attachment::Attachment;
use self::error::{Code, Error, Result};

const VERSIONS: [&str; 2] = ["0.4.0", "1.0.0"];
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum DeviceKind {
    /// A tap if it would be lossless, and else a veth.
    #[default]
    Auto,
    Tap,
    Veth,
}

/// The network's configuration. A runtime adds keys of its own, so unknown ones are no error.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Network {
    cni_version: String,
    socket: Option<PathBuf>,
    vlan: Option<u16>,
    mtu: Option<u16>,
    #[serde(default)]
    device: DeviceKind,
    #[serde(default)]
    ipam: ipam::Settings,
    dns: Option<Value>,
    prev_result: Option<Value>,
    #[serde(flatten)]
    others: serde_json::Map<String, Value>,
}

fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| {
        Code::Environment.error(format!("{name} is not set. A container runtime runs this program"))
    })
}

fn carry_out(command: &str, text: &str) -> Result<Option<Value>> {
    if command == "VERSION" {
        return Ok(Some(json!({ "supportedVersions": VERSIONS })));
    }
    let network: Network = serde_json::from_str(text).map_err(|error| {
        if error.is_data() { Code::Configuration } else { Code::Undecodable }
            .error(format!("the network's configuration: {error}"))
    })?;
    if !VERSIONS.contains(&&*network.cni_version) {
        return Err(Code::Version.error(format!("`cniVersion` must be {}", VERSIONS.join(" or "))));
    }
    // Without its VLAN, a container would be in all of them.
    if let Some(key) = network.others.keys().find(|key| key.to_lowercase().starts_with("vlan")) {
        return Err(Code::Configuration.error(format!("unknown key `{key}`. Did you mean `vlan`?")));
    }
    let attachment =
        Attachment::new(&network, text, &variable("CNI_CONTAINERID")?, variable("CNI_IFNAME")?)?;
    match command {
        "ADD" => attachment.add(&variable("CNI_NETNS")?).map(Some),
        "CHECK" => attachment.check(&variable("CNI_NETNS")?).map(|()| None),
        "DEL" => attachment.delete(variable("CNI_NETNS").ok().as_deref()).map(|()| None),
        _ => Err(Code::Environment.error("CNI_COMMAND must be ADD, DEL, CHECK or VERSION")),
    }
}

fn main() -> ExitCode {
    let mut text = String::new();
    let outcome = variable("CNI_COMMAND").and_then(|command| {
        match std::io::stdin().take(MAX_BYTES + 1).read_to_string(&mut text) {
            Ok(len) if len as u64 <= MAX_BYTES => carry_out(&command, &text),
            Ok(_) => Err(Code::Configuration.error("the network's configuration is over 1 MiB")),
            Err(error) => {
                Err(Code::Io.error(format!("cannot read the network's configuration: {error}")))
            }
        }
    });
    let (result, status) = match outcome {
        Ok(result) => (result, ExitCode::SUCCESS),
        Err(Error { code, msg }) => (Some(json!({ "code": code, "msg": msg })), ExitCode::FAILURE),
    };
    if let Some(mut result) = result {
        let asked = serde_json::from_str::<Value>(&text).unwrap_or_default()["cniVersion"].take();
        result["cniVersion"] = if asked.is_string() { asked } else { VERSIONS[1].into() };
        println!("{result}");
    }
    status
}
