//! Where the socket is, and making it ours.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::Mode;
use rustix::process::{geteuid, umask};

use crate::config::{Config, SocketPath};
use crate::error::{Error, Result, failure, usage};
use crate::host::remove_stale_socket;

const SYSTEM_DIRECTORY: &str = "/run/osmosis";
/// Switches of one user that have been given no socket.
const MAX_DEFAULTS: usize = 256;

/// The system's, and then one for a user who may not write there.
fn directories() -> [PathBuf; 2] {
    let runtime =
        std::env::var_os("XDG_RUNTIME_DIR").map(|directory| Path::new(&directory).join("osmosis"));
    [
        SYSTEM_DIRECTORY.into(),
        runtime.unwrap_or_else(|| format!("/tmp/osmosis-{}", geteuid().as_raw()).into()),
    ]
}

fn default_name(number: usize) -> String {
    if number == 1 { "osmosis.sock".into() } else { format!("osmosis-{number}.sock") }
}

/// Where a client that has been given no socket looks. A user's own switch comes first.
pub(super) fn default_path() -> PathBuf {
    let [system, own] = directories().map(|directory| directory.join(default_name(1)));
    if fs::metadata(&own).is_ok_and(|file| file.uid() == geteuid().as_raw()) { own } else { system }
}

/// A socket that only its owner and group may use. Dropping it removes it.
pub struct Socket {
    pub(super) listener: UnixListener,
    pub path: PathBuf,
    lock: File,
    /// Whether another process may still need its file.
    pub is_shared: bool,
}

enum Refusal {
    /// With that switch's identity.
    Taken(String),
    Failed(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

fn taken(path: &Path) -> Error {
    failure!(
        "a switch is running already, at {}. Stop it first, or give this one other ports and another --socket",
        path.display()
    )
}

impl Socket {
    /// Call it before there are other threads. By default it passes over the sockets of other
    /// switches, and refuses only to be a second copy of one.
    pub fn claim(config: &Config) -> Result<Option<Self>> {
        let network = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let identity = format!(
            "{} {}",
            network.display(),
            config.devices().map(|port| &port.device).join(" ")
        );
        match &config.socket {
            Some(SocketPath(None)) => Ok(None),
            Some(SocketPath(Some(path))) => {
                Self::bind(path, &identity).map(Some).map_err(|refusal| match refusal {
                    Refusal::Taken(_) => taken(path),
                    Refusal::Failed(error) => {
                        let problem = format!(
                            "cannot make the socket {}: {error}. Choose another with --socket",
                            path.display()
                        );
                        if error.kind() == ErrorKind::PermissionDenied {
                            Error::Host(problem)
                        } else {
                            usage!("{problem}")
                        }
                    }
                })
            }
            None => Self::claim_default(&identity),
        }
    }

    /// That of a switch that is being taken over.
    pub(super) fn inherit(listener: OwnedFd, lock: OwnedFd, path: PathBuf) -> Self {
        Self { listener: listener.into(), path, lock: lock.into(), is_shared: true }
    }

    pub(super) fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.listener.as_fd(), self.lock.as_fd()]
    }

    fn claim_default(identity: &str) -> Result<Option<Self>> {
        for directory in directories() {
            _ = DirBuilder::new().mode(0o751).create(&directory);
            // Whoever owns a directory can put another socket in the place of ours.
            let is_safe = |found: fs::Metadata| {
                found.is_dir()
                    && (found.uid() == geteuid().as_raw()
                        || directory == Path::new(SYSTEM_DIRECTORY))
            };
            for number in
                (1..=MAX_DEFAULTS).filter(|_| fs::symlink_metadata(&directory).is_ok_and(is_safe))
            {
                let path = directory.join(default_name(number));
                match Self::bind(&path, identity) {
                    Ok(socket) => return Ok(Some(socket)),
                    Err(Refusal::Taken(other)) if other == identity => return Err(taken(&path)),
                    Err(Refusal::Taken(_)) => {}
                    Err(Refusal::Failed(_)) => break,
                }
            }
        }
        tracing::warn!(
            "there is no place for the socket, so `osmosis show` and the like will not work. Name one with --socket"
        );
        Ok(None)
    }

    /// The lock is let go however the process ends, and what is left is then known to be stale.
    fn bind(path: &Path, identity: &str) -> std::result::Result<Self, Refusal> {
        let is_socket = fs::symlink_metadata(path).ok().map(|file| file.file_type().is_socket());
        if is_socket == Some(false) {
            return Err(io::Error::other("something else has that name").into());
        }
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let mut lock = options.open(path.with_added_extension("lock"))?;
        match lock.try_lock() {
            Ok(()) => lock.set_len(0).and_then(|()| lock.write_all(identity.as_bytes()))?,
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {
                let mut other = String::new();
                _ = lock.read_to_string(&mut other);
                return Err(Refusal::Taken(other));
            }
        }
        remove_stale_socket(path);
        let before = umask(Mode::from_raw_mode(0o117));
        let listener = UnixListener::bind(path);
        umask(before);
        Ok(Self { listener: listener?, path: path.into(), lock, is_shared: false })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The lock's file stays: another process may have opened it already.
        if !self.is_shared {
            _ = fs::remove_file(&self.path);
        }
    }
}
