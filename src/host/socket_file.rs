//! The file of a socket: where it can be made, and the one that a killed listener leaves behind.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::error::{Result, failure, usage};

/// Whether `path` is a socket that nobody listens on.
fn is_stale(path: &Path) -> bool {
    // A listener refuses a socket of this type with another error, and is not disturbed.
    let connected = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

pub fn remove_stale_socket(path: impl AsRef<Path>) {
    if is_stale(path.as_ref()) {
        _ = fs::remove_file(path);
    }
}

/// Refuses a path at which no socket can be made, or that has anything but a stale socket.
pub fn check_own_socket(path: &str) -> Result<()> {
    check_socket_path(path)?;
    if Path::new(path).exists() && !is_stale(path.as_ref()) {
        return Err(failure!("its socket is in use. Give it another path than {path}"));
    }
    Ok(())
}

/// Refuses a path at which no socket can be made.
pub fn check_socket_path(path: &str) -> Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
        return Err(usage!("{path} is there already, and is no socket. Give it another path"));
    }
    let folder = Path::new(path).parent().filter(|folder| *folder != Path::new(""));
    let folder = folder.unwrap_or(Path::new("."));
    let access = Access::WRITE_OK | Access::EXEC_OK;
    match accessat(CWD, folder.join("."), access, AtFlags::EACCESS) {
        Ok(()) => Ok(()),
        Err(Errno::NOENT | Errno::NOTDIR) => {
            Err(usage!("there is no folder {} for its socket. Make it first", folder.display()))
        }
        Err(error) => Err(failure!(
            "cannot make its socket in {}: {error}. Give it another path",
            folder.display()
        )),
    }
}
