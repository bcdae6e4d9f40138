//! `osmosis keygen`.

use std::path::PathBuf;

use super::print;
use crate::config::key;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to create. Only its owner can read it
    file: PathBuf,
}

pub fn keygen(Arguments { file }: &Arguments) -> Result<()> {
    key::generate(file)?;
    print(format_args!(
        "Wrote a new key to {}. Copy it to each host, and name it in `key_file`.",
        file.display()
    ))
}
