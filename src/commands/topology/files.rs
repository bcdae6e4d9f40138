//! The files that run a topology live.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use control::routing::Routing;
use control::topology::{Shape, SwitchId, Topology};

use crate::config::topology::file_of;
use crate::error::{Result, usage};

const GRAPH: &str = "topology.toml";
const SCRIPT: &str = "namespaces";

fn needs_file(topology: &Topology) -> bool {
    matches!(topology.shape(), Shape::Graph(_)) || !topology.circuits().is_empty()
}

fn switch_file(topology: &Topology, switch: SwitchId, routing: Routing) -> String {
    let name = if needs_file(topology) { GRAPH.into() } else { topology.shape().to_string() };
    let links = topology.links(switch).iter().enumerate().map(|(port, far)| {
        format!(
            "\n[[link]] # to link{} of switch {}\ndevice = \"link{port}\"\n",
            far.port.index(),
            far.switch
        )
    });
    let ports = topology.endpoints_of(switch).enumerate().map(|(port, endpoint)| {
        format!("\n[[port]] # endpoint {endpoint}\ndevice = \"port{port}\"\n")
    });
    format!(
        "# Give each table its own device, and keep the tables in this order.\n\
         [network]\ntopology = \"{name}\"\nswitch = {switch}\nrouting = \"{routing}\"\n{}",
        links.chain(ports).collect::<String>()
    )
}

fn cables(topology: &Topology) -> String {
    let links = topology.cables().map(|(switch, port, far)| {
        format!("{switch},link{},{},link{},\n", port.index(), far.switch, far.port.index())
    });
    let ports = topology.switches().flat_map(|switch| {
        let endpoints = topology.endpoints_of(switch).enumerate();
        endpoints.map(move |(port, endpoint)| format!("{switch},port{port},,,{endpoint}\n"))
    });
    std::iter::once("switch,device,far_switch,far_device,endpoint\n".into())
        .chain(links)
        .chain(ports)
        .collect()
}

/// It replaces nothing, since a user will have put their devices into these files.
pub fn write(directory: &Path, topology: &Topology, routing: Routing) -> Result<()> {
    let switch = |switch| (format!("switch{switch}.toml"), switch_file(topology, switch, routing));
    let mut files: Vec<_> = topology.switches().map(switch).collect();
    files.extend([
        ("cables.csv".into(), cables(topology)),
        (SCRIPT.into(), include_str!("namespaces.sh").into()),
    ]);
    files.extend(needs_file(topology).then(|| (GRAPH.into(), file_of(topology))));
    if let Some(taken) = files
        .iter()
        .map(|(name, _)| directory.join(name))
        .find(|path| path.symlink_metadata().is_ok())
    {
        return Err(usage!(
            "{} is there already. Name another directory, or empty this one",
            taken.display()
        ));
    }
    let write = |(name, text): &(String, String)| {
        let mode = if name == SCRIPT { 0o777 } else { 0o666 };
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(directory.join(name))?
            .write_all(text.as_bytes())
    };
    fs::create_dir_all(directory)
        .and_then(|()| files.iter().try_for_each(write))
        .map_err(|error| usage!("cannot write into {}: {error}", directory.display()))?;
    tracing::info!(
        "wrote {} files. To try them on this host, run `{} up` as root",
        files.len(),
        directory.join(SCRIPT).display()
    );
    Ok(())
}
