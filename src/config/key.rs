//! The file that `key_file` names: one key, as 64 hexadecimal digits.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use dataplane::carrier::seal::Key;

use crate::error::{Result, failure, usage};

const OWNER_ONLY: u32 = 0o600;

/// What the file holds is never quoted back.
pub(super) fn read(path: &Path) -> Result<Key> {
    let read = || {
        let file = path
            .metadata()
            .map_err(|error| usage!("cannot read it: {error}. `osmosis keygen` writes one"))?;
        if !file.is_file() {
            return Err(usage!("it is not a regular file"));
        } else if file.mode() & 0o077 != 0 {
            return Err(usage!("other users can read or change it. Run `chmod 600` on it"));
        }
        let mut key = [0; _];
        hex::decode_to_slice(super::file::read(path, 1)?.trim(), &mut key).map_err(|_| usage!("it must hold 64 hexadecimal digits and nothing else, as `osmosis keygen` writes them"))?;
        Ok(Key(key))
    };
    read().map_err(|error| error.about(format_args!("`key_file` {}", path.display())))
}

/// Writes a new key. It never replaces a file, whose key may be the only copy.
pub fn generate(path: &Path) -> Result<()> {
    let Key(mut key) = Key([0; _]);
    File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut key))
        .map_err(|error| failure!("cannot get random numbers: {error}"))?;
    let file = File::options().write(true).create_new(true).mode(OWNER_ONLY).open(path);
    let mut file = file.map_err(|error| {
        usage!("cannot create {}: {error}. Name a file that does not exist yet", path.display())
    })?;
    writeln!(file, "{}", hex::encode(key)).and_then(|()| file.sync_all()).map_err(|error| {
        _ = std::fs::remove_file(path);
        failure!("cannot write {}: {error}", path.display())
    })
}
