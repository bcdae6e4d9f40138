//! The switch's Unix socket, which `show`, `top`, `capture`, `trace`, `port` and `reload` talk to.
//!
//! A client sends one [`Request`] as a line of JSON. The reply is a line that says whether it was
//! carried out, a line for each row of the result, and an empty line. A capture's records follow.

mod client;

#[cfg(feature = "fuzzing")]
pub mod fuzz;
pub mod metrics;
pub mod rows;
mod serve;
mod server;
mod socket;
mod trace;
mod views;

use serde::{Deserialize, Serialize};

pub use self::client::Client;
pub use self::server::{Reload, reload, serve};
pub use self::socket::Socket;
pub use self::views::View;
use crate::telemetry::capture::Kind;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Show(View),
    /// The keys of a `[[port]]` table.
    AddPort(String),
    RemovePort(String),
    EnablePort(String, bool),
    Reload,
    Trace {
        to: String,
        from: Option<String>,
        is_high: bool,
    },
    Capture(CaptureRequest),
}

/// A capture ends when the client shuts its side of the socket.
#[derive(Debug, Deserialize, Serialize)]
pub struct CaptureRequest {
    /// If this is empty, all ports are captured.
    pub ports: Vec<String>,
    pub kinds: Vec<Kind>,
    #[serde(rename = "most_bytes")]
    pub max_bytes: u16,
}
