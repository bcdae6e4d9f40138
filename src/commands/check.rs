//! `osmosis check`. A device that is not here is only named, so it can check a file for another host.

use std::path::PathBuf;

use serde_json::json;

use super::print;
use crate::config::Config;
use crate::drivers::absence;
use crate::error::Result;
use crate::host::Footprint;
use crate::runtime::footprint;

#[derive(clap::Args)]
pub struct Arguments {
    /// The TOML file
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn check(arguments: &Arguments) -> Result<()> {
    let mut config = Config::load_settled(&arguments.file)?;
    let nodes = config.all_nodes()?;
    if nodes.is_empty() {
        config.arbiter.iterations = Some(config.arbiter.iterations(config.adapters().ports));
    }
    let needs = nodes.iter().map(|node| footprint(node, 0));
    let need = needs.max_by_key(Footprint::total).unwrap_or_else(|| footprint(&config, 0));
    let ports = config.devices().map(|port| (port, absence(&port.device)));
    let absent: Vec<_> = ports.filter_map(|(port, why)| Some((port, why?))).collect();
    absent.iter().for_each(|(port, why)| {
        tracing::warn!("{port}: on this host it would be absent, because {why}")
    });
    if arguments.json {
        return print(json!({
            "settings": config,
            "memory_mb": need.total(),
            "hugepage_mb": need.dpdk,
            "buffers": need.buffers,
            "buffer_bytes": need.room,
            "absent": Vec::from_iter(absent.iter().map(|(port, _)| port.name())),
        }));
    }
    let settings =
        toml::to_string(&config).expect("settings that were read from TOML can be written as TOML");
    print(format_args!(
        "{settings}\n# Memory needed{}: {}, of which {} goes in hugepages if that much is free.\n# {} buffers of {} bytes.",
        if nodes.is_empty() { "" } else { " by the largest node" },
        need.total(),
        need.dpdk,
        need.buffers,
        need.room
    ))
}
