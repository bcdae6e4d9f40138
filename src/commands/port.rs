//! `osmosis port` and `osmosis reload`.

use itertools::Itertools;

use super::print;
use crate::admin::{Client, Request};
use crate::config::{Device, PortSettings};
use crate::error::Result;
use crate::output::table::plain;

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
        /// A PCI address, a Linux interface or a DPDK device string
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
    let is_key = |key: &&str| {
        !key.is_empty()
            && key.chars().all(|char| char.is_ascii_alphanumeric() || "_-".contains(char))
    };
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, after the device")?;
    let key = Some(key.trim()).filter(is_key).ok_or("expected KEY=VALUE, after the device")?;
    let scalar = |text: &str| {
        text.trim()
            .parse()
            .map_or_else(|_| text.trim_matches([' ', '"']).into(), toml::Value::Integer)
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
            let table = keys
                .into_iter()
                .chain(name.map(|name| quoted("name", name)))
                .chain([quoted("device", device.to_string())])
                .join("\n");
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
        match (&self.client.rows(request)?[..], self.json) {
            ([], true) => Ok(()),
            ([], false) => print("The file is in force. No port changed."),
            (rows, true) => print(rows.iter().join("\n")),
            (rows, false) => print(rows.iter().map(|row| plain(&row["change"])).join("\n")),
        }
    }
}
