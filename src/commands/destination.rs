//! A file that a command was asked to write.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{Result, failure, usage};

/// A file that can be written. What it holds stays until there is something to replace it.
#[derive(PartialEq)]
pub struct Destination(PathBuf);

impl Destination {
    pub fn check(path: &Path) -> Result<Self> {
        let is_new = !path.exists();
        let try_it = || -> std::io::Result<_> {
            File::options().append(true).create(true).open(path)?;
            // A pipe such as /dev/stdout has no other name.
            let file =
                fs::canonicalize(path).ok().filter(|file| file.exists()).unwrap_or(path.into());
            if is_new {
                fs::remove_file(&file)?;
            }
            Ok(Self(file))
        };
        try_it().map_err(|error| usage!("cannot write {}: {error}", path.display()))
    }

    pub fn is(&self, path: &Path) -> bool {
        fs::canonicalize(path).is_ok_and(|file| file == self.0)
    }

    pub fn write(&self, contents: &[u8]) -> Result<()> {
        fs::write(&self.0, contents)
            .map_err(|error| failure!("cannot write {}: {error}", self.0.display()))
    }
}
