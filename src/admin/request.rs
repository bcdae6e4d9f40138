//! What a client sends, and the line that begins each reply. `docs/api.md` describes the protocol.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::View;
use crate::error::{Code, Error};
use crate::telemetry::capture::Kind;

/// A request without one is of version 1, whose errors have no code.
pub const VERSION: u32 = 2;

/// One line from a client.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call<R> {
    /// The version of the protocol, which is 2.
    pub version: u32,
    pub request: R,
}

/// What a client asks for.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Says what this switch is and can do.
    About,
    /// Lists one of the tables of `osmosis show`.
    Show(View),
    /// Adds a port.
    Add {
        /// The keys of a `[[port]]` table.
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        port: toml::Table,
        /// If the port is there, it is given these keys.
        #[serde(default)]
        may_exist: bool,
        /// It is kept in the state directory.
        #[serde(default)]
        persist: bool,
    },
    /// Changes a port in place.
    Set {
        name: String,
        /// Keys of a `[[port]]` table, but not `name`, `node` or `device`.
        #[serde(default)]
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        keys: toml::Table,
        /// Keys that go back to their defaults.
        #[serde(default)]
        unset: BTreeSet<String>,
        /// The port is kept in the state directory as it then is.
        #[serde(default)]
        persist: bool,
    },
    /// Removes a port, from the state directory too.
    Remove {
        name: String,
        /// It is no error if there is no such port.
        #[serde(default)]
        if_exists: bool,
    },
    /// As `add`, with the port's keys as TOML text.
    AddPort(String),
    /// As `remove`, with the port's name.
    RemovePort(String),
    /// Brings the port with this name up, or with `false` takes it down.
    EnablePort(String, bool),
    /// Reads the file and the state directory again.
    Reload,
    /// Has no rows. After the reply, each event follows as a line.
    Events,
    /// Starts the installed program with the same arguments, and hands over to it.
    Upgrade,
    /// What `osmosis run --take-over` asks. What follows the reply is private to the two processes.
    TakeOver,
    /// Sends a probe across a network.
    Trace { to: String, from: Option<String>, is_high: bool },
    /// After the reply, the records of a capture follow.
    Capture(CaptureRequest),
}

/// A capture ends when the client shuts its side of the socket.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct CaptureRequest {
    /// If this is empty, all ports are captured.
    pub ports: Vec<String>,
    pub kinds: Vec<Kind>,
    #[serde(rename = "most_bytes")]
    pub max_bytes: u16,
    /// An expression in the syntax of pcap-filter(7).
    #[serde(default)]
    pub filter: Option<String>,
}

/// The first line of a reply.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Head {
    /// Whether the request was carried out.
    pub ok: bool,
    /// Why it was not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Refusal>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Refusal {
    pub code: Code,
    /// For people. Its words may change.
    pub message: String,
}

impl From<&Error> for Refusal {
    fn from(error: &Error) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}
