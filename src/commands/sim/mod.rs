//! `osmosis sim`. It needs no root and does not start DPDK.

mod crossbar;
mod fabric;
mod network;
mod network_flags;
mod results;
mod scenarios;
mod sweep;

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Model {
    /// One switch, slot by slot: throughput and wait for an arbiter at a load
    Crossbar(Box<crossbar::Arguments>),
    /// Several hosts as one switch, over a network with faults, with every promise checked
    Fabric(Box<fabric::Arguments>),
    /// Many switches in a topology: throughput and wait for a routing at a load
    Network(Box<network::Arguments>),
}

impl Model {
    pub fn simulate(&self) -> Result<()> {
        match self {
            Self::Crossbar(arguments) => crossbar::simulate(arguments),
            Self::Fabric(arguments) => fabric::simulate(arguments),
            Self::Network(arguments) => network::simulate(arguments),
        }
    }
}
