//! The state directory, which has the changes that were made with `--persist`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::{self, Overlay};
use crate::error::{Code, Error, Result, failure, usage};

const VERSION: u32 = 1;
const FILE: &str = "state.toml";
/// The next contents of that file, until they are whole and in force.
const DRAFT: &str = "state.toml.new";
const HEADING: &str = "# The switch writes this file. Change it with `osmosis port`, or while the switch is stopped.\n";
const MAX_MEBIBYTES: usize = 16;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    version: u32,
    #[serde(default)]
    ports: Overlay,
}

pub struct StateDirectory {
    path: PathBuf,
    directory: File,
}

impl StateDirectory {
    /// Makes it, if it is not there.
    pub fn open(path: &Path) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o750).create(path);
        let directory = made.and_then(|()| File::open(path)).map_err(|error| {
            usage!(
                "cannot open the state directory {}: {error}. Choose another with --state-dir",
                path.display()
            )
        })?;
        Ok(Self { path: path.into(), directory })
    }

    /// Keeps other switches out for as long as this process lives.
    pub fn claim(&self) -> Result<()> {
        let path = self.path.display();
        self.directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                failure!("another switch has the state directory {path}. Give this one its own")
            }
            TryLockError::Error(error) => {
                failure!("cannot lock the state directory {path}: {error}")
            }
        })
    }

    pub fn read(&self) -> Result<Overlay> {
        let path = self.path.join(FILE);
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(Overlay::default());
        }
        match config::parse_file(&path, MAX_MEBIBYTES)? {
            Versioned { version: VERSION } => {
                config::parse_file(&path, MAX_MEBIBYTES).map(|contents: Contents| contents.ports)
            }
            Versioned { version } => Err(usage!(
                "{} has version {version}, and this release reads version {VERSION}. Run the release that wrote it",
                path.display()
            )),
        }
    }

    fn refusal(&self, error: &io::Error) -> Error {
        let problem = failure!(
            "cannot write to the state directory {}: {error}. Nothing was changed",
            self.path.display()
        );
        problem.with_code(Code::NotSaved)
    }

    /// Does all that a full or read-only disk could refuse, and leaves the state as it is.
    pub fn prepare(&self, ports: Overlay) -> Result<Draft<'_>> {
        let text =
            toml::to_string(&Contents { version: VERSION, ports }).expect("it was read from TOML");
        let (draft, mut options) = (Draft(self), File::options());
        if text.len() + HEADING.len() > MAX_MEBIBYTES << 20 {
            return Err(self.refusal(&io::Error::other(format!(
                "its file would be over {MAX_MEBIBYTES} MiB"
            ))));
        }
        // A device's string may hold a secret.
        let file =
            options.write(true).create(true).truncate(true).mode(0o600).open(self.path.join(DRAFT));
        let written = file
            .and_then(|mut file| write!(file, "{HEADING}{text}").and_then(|()| file.sync_all()));
        written.map(|()| draft).map_err(|error| self.refusal(&error))
    }
}

/// New contents that are on the disk, and are not the state yet.
pub struct Draft<'a>(&'a StateDirectory);

impl Draft<'_> {
    pub fn commit(self) -> Result<()> {
        let StateDirectory { path, directory } = self.0;
        fs::rename(path.join(DRAFT), path.join(FILE)).map_err(|error| self.0.refusal(&error))?;
        if let Err(error) = directory.sync_all() {
            tracing::warn!(
                "the last change may not outlast a power cut: {}: {error}",
                path.display()
            );
        }
        Ok(())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        // After a commit there is none.
        _ = fs::remove_file(self.0.path.join(DRAFT));
    }
}
