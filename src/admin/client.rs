//! The tools' end of the socket.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Request;
use super::socket::default_path;
use crate::error::{Error, Result, failure};

/// Starting a NIC takes seconds, and others may be ahead in the queue.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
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

    /// The result's rows as JSON, and the stream from their end on.
    pub fn call(&self, request: &Request) -> Result<(Vec<String>, BufReader<UnixStream>)> {
        let mut stream = BufReader::with_capacity(1 << 16, self.connect()?);
        stream.get_ref().set_read_timeout(Some(PATIENCE)).map_err(broken)?;
        // A switch that turns us away has said why, and may have closed.
        _ = stream.get_mut().write_all(format!("{}\n", serde_json::json!(request)).as_bytes());
        let mut lines = (&mut stream).lines();
        let mut line =
            || lines.next().unwrap_or(Err(ErrorKind::UnexpectedEof.into())).map_err(broken);
        serde_json::from_str::<Result<()>>(&line()?)
            .map_err(|_| failure!("what answers there is not a switch. Check --socket"))??;
        let rows = std::iter::repeat_with(line)
            .take_while(|row| !row.as_ref().is_ok_and(String::is_empty));
        Ok((rows.collect::<Result<_>>()?, stream))
    }

    pub fn rows<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>> {
        let parse = |row: &String| serde_json::from_str(row).map_err(|error| broken(error.into()));
        self.call(request)?.0.iter().map(parse).collect()
    }
}
