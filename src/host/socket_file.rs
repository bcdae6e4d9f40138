//! The file that a killed listener leaves behind.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

/// Removes `path` if it is a socket that nobody listens on.
pub fn remove_stale_socket(path: impl AsRef<Path>) {
    // A listener refuses a socket of this type with another error, and is not disturbed.
    let connected = UnixDatagram::unbound().and_then(|socket| socket.connect(&path));
    if fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket())
        && connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        _ = fs::remove_file(path);
    }
}
