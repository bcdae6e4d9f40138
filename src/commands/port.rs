//! `osmosis port`, `osmosis reload` and `osmosis upgrade`.

use itertools::Itertools;

use super::print;
use crate::admin::rows::ChangeRow;
use crate::admin::{Client, Request};
use crate::config::{Device, Keys, PortSettings};
use crate::error::{Result, usage};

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
    /// Start a port. Without --persist, a reload or a restart removes it again
    Add {
        /// A PCI address, a Linux interface, tap:NAME, memif:PATH, vhost:PATH or a DPDK device string
        device: Device,
        /// Any keys of a [[port]] table, such as name=vm1 vlan=10 or trunk=10,20-29
        #[arg(value_name = "KEY=VALUE", value_parser = key)]
        keys: Vec<Key>,
        /// The same as name=NAME
        #[arg(long)]
        name: Option<String>,
        /// If the port is there, give it these keys
        #[arg(long)]
        may_exist: bool,
        /// Keep it in the state directory
        #[arg(long)]
        persist: bool,
    },
    /// Change a port in place. Without --persist, a reload or a restart changes it back
    Set {
        name: String,
        /// Any keys of a [[port]] table but name and device. KEY= gives a key its default
        #[arg(value_name = "KEY=VALUE", value_parser = key, required = true)]
        keys: Vec<Key>,
        /// Keep the port in the state directory as it then is
        #[arg(long)]
        persist: bool,
    },
    /// Close a port, and take it out of the state directory. Frames that wait for it are dropped
    Remove {
        name: String,
        /// Succeed if there is no such port
        #[arg(long)]
        if_exists: bool,
    },
    /// Let a port carry frames again
    Up { name: String },
    /// Drop all frames from and for a port. Its link stays up
    Down { name: String },
}

/// With its value, unless that is empty.
type Key = (String, Option<toml::Value>);

/// A shell eats quotes, so none are needed.
fn key(text: &str) -> std::result::Result<Key, &'static str> {
    let is_key = |key: &str| key.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
    let pair = text.split_once('=').map(|(key, value)| (key.trim(), value));
    let pair = pair.filter(|(key, _)| !key.is_empty() && is_key(key));
    let (key, value) = pair.ok_or("expected KEY=VALUE, after the device or the name")?;
    let scalar = |text: &str| match text.trim().parse() {
        Ok(number) => toml::Value::Integer(number),
        Err(_) if let Ok(truth) = text.trim().parse() => toml::Value::Boolean(truth),
        Err(_) => text.trim_matches([' ', '"']).into(),
    };
    let is_given = !value.is_empty();
    let value = match key {
        "name" => value.into(),
        "trunk" | "static_addresses" => {
            toml::Value::Array(value.trim_matches(['[', ']', ' ']).split(',').map(scalar).collect())
        }
        _ => scalar(value),
    };
    Ok((key.into(), is_given.then_some(value)))
}

fn gather(given: impl IntoIterator<Item = Key>) -> Result<Keys> {
    let mut keys = Keys::default();
    for (key, value) in given {
        match value {
            _ if keys.set.contains_key(&key) || keys.unset.contains(&key) => {
                return Err(usage!("`{key}` is given twice. Give it once"));
            }
            Some(value) => _ = keys.set.insert(key, value),
            None => _ = keys.unset.insert(key),
        }
    }
    Ok(keys)
}

pub fn port(Arguments { action, reply }: Arguments) -> Result<()> {
    let request = match action {
        Action::Add { device, keys, name, may_exist, persist } => {
            let own = [("name", name), ("device", Some(device.to_string()))]
                .into_iter()
                .filter_map(|(key, text)| Some((key.into(), Some(text?.into()))));
            let Keys { set: mut port, unset } = gather(keys.into_iter().chain(own))?;
            port.extend(unset.into_iter().map(|key| (key, "".into())));
            PortSettings::from_table(&port)?;
            Request::Add { port, may_exist, persist }
        }
        Action::Set { name, keys, persist } => gather(keys)
            .map(|Keys { set, unset }| Request::Set { name, keys: set, unset, persist })?,
        Action::Remove { name, if_exists } => Request::Remove { name, if_exists },
        Action::Up { name } => Request::EnablePort(name, true),
        Action::Down { name } => Request::EnablePort(name, false),
    };
    reply.of(&request)
}

impl Reply {
    /// Makes the request, and prints what changed.
    pub fn of(&self, request: &Request) -> Result<()> {
        match (&self.client.rows::<ChangeRow>(request)?[..], self.json) {
            ([], true) => Ok(()),
            ([], false) if matches!(request, Request::Reload) => {
                print("The file is in force. No port changed.")
            }
            ([], false) => print("No port changed."),
            (rows, true) => print(rows.iter().map(|row| serde_json::json!(row)).join("\n")),
            (rows, false) => print(rows.iter().map(|row| &row.change).join("\n")),
        }
    }
}
