//! `osmosis sim`. It needs no root and does not start DPDK.

mod collective;
mod commands;
mod crossbar;
mod fabric;
mod link;
mod link_flags;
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
    /// A barrier and an allreduce on such a network, in its switches and by recursive doubling
    Collective(Box<collective::Arguments>),
    /// One link with real line codes: goodput, buffer and residual errors at a distance and error rate
    Link(Box<link::Arguments>),
}

impl Model {
    pub fn simulate(&self) -> Result<()> {
        match self {
            Self::Crossbar(arguments) => crossbar::simulate(arguments),
            Self::Fabric(arguments) => fabric::simulate(arguments),
            Self::Network(arguments) => network::simulate(arguments),
            Self::Collective(arguments) => collective::simulate(arguments),
            Self::Link(arguments) => link::simulate(arguments),
        }
    }
}
