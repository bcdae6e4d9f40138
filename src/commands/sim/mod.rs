//! `osmosis sim`. It needs no root and does not start DPDK.

mod crossbar;
mod scenarios;
mod sweep;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Model {
    /// One switch, slot by slot: throughput and wait for an arbiter at a load
    Crossbar(crossbar::Arguments),
}

impl Model {
    pub fn simulate(&self) -> Result<()> {
        match self {
            Self::Crossbar(arguments) => crossbar::simulate(arguments),
        }
    }
}
