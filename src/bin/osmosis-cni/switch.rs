//! The switch's socket.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::error::{Code, Result};

const DEFAULT_SOCKET: &str = "/run/osmosis/osmosis.sock";
const PATIENCE: Duration = Duration::from_secs(60);
/// For a switch that is busy, as it is while it is upgraded.
const RETRY_FOR: Duration = Duration::from_secs(10);
const RETRY_GAP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub struct Switch<'a>(pub Option<&'a Path>);

impl Switch<'_> {
    fn exchange(path: &Path, request: &Value) -> io::Result<(Value, Vec<Value>)> {
        let mut stream = UnixStream::connect(path)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // A switch that turns us away has said why, and may have closed.
        _ = stream
            .write_all(format!("{}\n", json!({ "version": 2, "request": request })).as_bytes());
        let mut lines = BufReader::new(stream).lines();
        let mut next = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let (head, mut rows) = (serde_json::from_str(&next()?)?, Vec::new());
        loop {
            match &*next()? {
                "" => return Ok((head, rows)),
                row => rows.push(serde_json::from_str(row)?),
            }
        }
    }

    /// The rows of the reply. The request must do no harm if it is made twice.
    pub fn call(self, request: &Value) -> Result<Vec<Value>> {
        let (path, start) = (self.0.unwrap_or(DEFAULT_SOCKET.as_ref()), Instant::now());
        loop {
            let (code, message, is_passing) = match Self::exchange(path, request) {
                Ok((head, rows)) if head["ok"] == true => return Ok(rows),
                Ok((head, _)) => {
                    let (code, message) =
                        (head["error"]["code"].as_str(), head["error"]["message"].as_str());
                    let kind = match code {
                        Some("busy") => Code::TryLater,
                        Some("invalid") => Code::Configuration,
                        _ => Code::Failed,
                    };
                    (
                        kind,
                        message.unwrap_or("it is too old for this plugin. Restart it").into(),
                        code == Some("busy"),
                    )
                }
                Err(error) => (
                    Code::TryLater,
                    error.to_string(),
                    matches!(
                        error.kind(),
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
                    ),
                ),
            };
            if !is_passing || start.elapsed() > RETRY_FOR {
                return Err(code.error(format!("the switch at {}: {message}", path.display())));
            }
            std::thread::sleep(RETRY_GAP);
        }
    }

    /// The row of the port with this name.
    pub fn port(self, name: &str) -> Result<Value> {
        let port =
            self.call(&json!({ "show": "ports" }))?.into_iter().find(|port| port["port"] == name);
        port.ok_or_else(|| Code::Failed.error(format!("the switch has no port {name}")))
    }
}
