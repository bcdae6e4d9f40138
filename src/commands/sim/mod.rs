//! `osmosis sim`. It needs no root and does not start DPDK.

mod crossbar;
mod fabric;
mod scenarios;
mod sweep;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Model {
    /// One switch, slot by slot: throughput and wait for an arbiter at a load
    Crossbar(Box<crossbar::Arguments>),
    /// Several hosts as one switch, over a network with faults, with every promise checked
    Fabric(Box<fabric::Arguments>),
}

impl Model {
    pub fn simulate(&self) -> Result<()> {
        match self {
            Self::Crossbar(arguments) => crossbar::simulate(arguments),
            Self::Fabric(arguments) => fabric::simulate(arguments),
        }
    }
}
