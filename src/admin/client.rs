//! The tools' end of the socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use serde::de::DeserializeOwned;

use super::Request;
use super::request::{Call, Head, Refusal, VERSION};
use super::socket::default_path;
use crate::error::{Error, Result, failure};

/// Starting a NIC takes seconds, and others may be ahead in the queue.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default, clap::Args)]
pub struct Client {
    /// The running switch's socket [default: /run/osmosis/osmosis.sock, or your own switch's]
    #[arg(long, value_name = "PATH", global = true)]
    socket: Option<PathBuf>,
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::WouldBlock => {
            failure!("the switch has not answered in {} s. See its log", PATIENCE.as_secs())
        }
        _ => failure!(
            "the switch did not finish its answer ({error}). It may have stopped; see its log"
        ),
    }
}

impl Client {
    pub fn at(socket: &Path) -> Self {
        Self { socket: Some(socket.into()) }
    }

    fn connect(&self) -> Result<UnixStream> {
        let path = self.socket.clone().unwrap_or_else(default_path);
        UnixStream::connect(&path).map_err(|error| {
            let path = path.display();
            match error.kind() {
                ErrorKind::PermissionDenied => failure!("no permission to use {path}. Use sudo, or join its group"),
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    failure!("no switch is running at {path}. Start one, or name the socket that it logged with --socket")
                }
                _ => failure!("cannot reach the switch at {path}: {error}"),
            }
        })
    }

    /// The process that answers at its socket, if any does.
    pub fn process(&self) -> Result<i32> {
        // In another PID namespace it has no number here.
        self.connect().map(|stream| socket_peercred(stream).map_or(0, |peer| peer.pid.as_raw_pid()))
    }

    pub fn has_own_socket(&self) -> bool {
        self.socket.is_some()
    }

    /// The result's rows as JSON, and the stream from their end on.
    pub fn call(&self, request: &Request) -> Result<(Vec<String>, BufReader<UnixStream>)> {
        self.call_through(1 << 16, request)
    }

    /// For a request that has no rows, and after whose reply descriptors may come.
    pub(super) fn call_unbuffered(&self, request: &Request) -> Result<UnixStream> {
        self.call_through(1, request).map(|(_, stream)| stream.into_inner())
    }

    fn call_through(
        &self,
        buffer: usize,
        request: &Request,
    ) -> Result<(Vec<String>, BufReader<UnixStream>)> {
        let mut stream = BufReader::with_capacity(buffer, self.connect()?);
        stream.get_ref().set_read_timeout(Some(PATIENCE)).map_err(broken)?;
        // A switch that turns us away has said why, and may have closed.
        _ = stream.get_mut().write_all(
            format!("{}\n", serde_json::json!(Call { version: VERSION, request })).as_bytes(),
        );
        let mut lines = (&mut stream).lines();
        let mut line =
            || lines.next().unwrap_or(Err(ErrorKind::UnexpectedEof.into())).map_err(broken);
        let first = line()?;
        match serde_json::from_str(&first) {
            Ok(Head { error: Some(Refusal { code, message }), .. }) => {
                return Err(Error::received(code, message));
            }
            Ok(_) => {}
            Err(_) if first.starts_with("{\"Err\"") => {
                return Err(failure!(
                    "that switch is of an earlier release. Restart it, or use that release's program"
                ));
            }
            Err(_) => return Err(failure!("what answers there is not a switch. Check --socket")),
        }
        let rows = std::iter::repeat_with(line)
            .take_while(|row| !row.as_ref().is_ok_and(String::is_empty));
        Ok((rows.collect::<Result<_>>()?, stream))
    }

    pub fn rows<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>> {
        let parse = |row: &String| serde_json::from_str(row).map_err(|error| broken(error.into()));
        self.call(request)?.0.iter().map(parse).collect()
    }
}
