//! `osmosis port` and `osmosis reload`.

use itertools::Itertools;

use super::print;
use crate::admin::rows::ChangeRow;
use crate::admin::{Client, Request};
use crate::config::{Device, PortSettings};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    reply: Reply,
}

#[derive(clap::Args)]
pub struct Reply {
    /// Print one JSON object for each port that changed
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start a port. The file is not changed, so a reload or a restart removes it again
    Add {
        /// A PCI address, a Linux interface, tap:NAME, memif:PATH, vhost:PATH or a DPDK device string
        device: Device,
        /// Any keys of a [[port]] table, such as name=vm1 vlan=10 or trunk=10,20-29
        #[arg(value_name = "KEY=VALUE", value_parser = key)]
        keys: Vec<String>,
        /// The same as name=NAME
        #[arg(long)]
        name: Option<String>,
    },
    /// Close a port. Frames that wait for it are dropped
    Remove { name: String },
    /// Let a port carry frames again
    Up { name: String },
    /// Drop all frames from and for a port. Its link stays up
    Down { name: String },
}

/// One line of TOML. A shell eats quotes, so none are needed.
fn key(text: &str) -> std::result::Result<String, &'static str> {
    let is_key = |key: &str| key.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
    let pair = text.split_once('=').map(|(key, value)| (key.trim(), value));
    let pair = pair.filter(|(key, _)| !key.is_empty() && is_key(key));
    let (key, value) = pair.ok_or("expected KEY=VALUE, after the device")?;
    let scalar = |text: &str| match text.trim().parse() {
        Ok(number) => toml::Value::Integer(number),
        Err(_) => text.trim_matches([' ', '"']).into(),
    };
    let value = match key {
        "name" => value.into(),
        "trunk" | "static_addresses" => {
            toml::Value::Array(value.trim_matches(['[', ']', ' ']).split(',').map(scalar).collect())
        }
        _ => scalar(value),
    };
    Ok(format!("{key} = {value}"))
}

pub fn port(Arguments { action, reply }: Arguments) -> Result<()> {
    reply.of(&match action {
        Action::Add { device, keys, name } => {
            let quoted = |key, text: String| format!("{key} = {}", toml::Value::from(text));
            let (name, device) =
                (name.map(|it| quoted("name", it)), quoted("device", device.to_string()));
            let table = itertools::chain!(keys, name, [device]).join("\n");
            PortSettings::parse(&table)?;
            Request::AddPort(table)
        }
        Action::Remove { name } => Request::RemovePort(name),
        Action::Up { name } => Request::EnablePort(name, true),
        Action::Down { name } => Request::EnablePort(name, false),
    })
}

impl Reply {
    /// Makes the request, and prints what changed.
    pub fn of(&self, request: &Request) -> Result<()> {
        match (&self.client.rows::<ChangeRow>(request)?[..], self.json) {
            ([], true) => Ok(()),
            ([], false) => print("The file is in force. No port changed."),
            (rows, true) => print(rows.iter().map(|row| serde_json::json!(row)).join("\n")),
            (rows, false) => print(rows.iter().map(|row| &row.change).join("\n")),
        }
    }
}
