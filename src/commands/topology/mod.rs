//! `osmosis topology`.

mod files;

use std::path::{Path, PathBuf};

use control::routing::Routing;
use control::topology::{Shape, Size};
use itertools::Itertools;
use serde_json::{Value, json};

use super::destination::Destination;
use super::print;
use crate::config::live_obstacle;
use crate::config::topology::Design;
use crate::error::{Result, usage};
use crate::output::drawing;

fn price(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|price| (0.0..=1e9).contains(price))
        .ok_or("expected a price from 0 to 1000000000")
}

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// fat-tree:RADIX,LEVELS[,PODS], dragonfly:P,A,H[,GROUPS], torus:X,Y,...[:ENDPOINTS] or a file
    #[arg(value_name = "SHAPE|FILE")]
    topology: String,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Draw it in an SVG file
    #[arg(long, alias = "plot", value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write into a directory each switch's file, the list of cables, and a script that runs it all in namespaces
    #[arg(long, value_name = "DIRECTORY")]
    write: Option<PathBuf>,
    /// For those files: source, min, adaptive, val, ugal or par [default: the most adaptive that it has]
    #[arg(long, value_name = "NAME")]
    routing: Option<Routing>,
    /// Of an endpoint's NIC. The defaults are those of Dally's "Lightspeed Networking", in dollars
    #[arg(long, value_name = "PRICE", default_value = "20", value_parser = price, help_heading = "Prices")]
    nic_cost: f64,
    /// Of a switch
    #[arg(long, value_name = "PRICE", default_value = "150", value_parser = price, help_heading = "Prices")]
    switch_cost: f64,
    /// Of the electrical cable from an endpoint to its switch
    #[arg(long, value_name = "PRICE", default_value = "10", value_parser = price, help_heading = "Prices")]
    endpoint_cable_cost: f64,
    /// Of the optical cable between two switches
    #[arg(long, value_name = "PRICE", default_value = "100", value_parser = price, help_heading = "Prices")]
    link_cost: f64,
}

impl Arguments {
    fn facts(&self, shape: &Shape, size: Size, circuits: usize, routing: Routing) -> Value {
        let Size { endpoints, switches, radix, cables, hops } = size;
        let cost = endpoints as f64 * (self.nic_cost + self.endpoint_cable_cost)
            + switches as f64 * self.switch_cost
            + cables as f64 * self.link_cost;
        let cents = |cost: f64| (cost * 100.0).round() / 100.0;
        json!({
            "topology": if let Shape::Graph(_) = shape { self.topology.clone() } else { shape.to_string() },
            "endpoints": endpoints,
            "switches": switches,
            "radix": radix,
            "groups": if let Shape::Dragonfly(dragonfly) = shape { Some(dragonfly.groups()) } else { None },
            "endpoint_cables": endpoints,
            "link_cables": cables,
            "circuits": (circuits > 0).then_some(circuits),
            "max_hops": hops,
            "routing": routing.to_string(),
            "virtual_channels": routing.levels(shape).0,
            "cost": cents(cost),
            "cost_per_endpoint": cents(cost / endpoints as f64),
        })
    }
}

fn text(facts: &Value) -> String {
    let line = |(key, value): (&String, &Value)| {
        let remark = match &**key {
            "circuits" => " (of those)",
            "max_hops" => " (switches on a minimal route)",
            "virtual_channels" => " (in each class, with those for detours)",
            _ => "",
        };
        let value = match value.as_f64().filter(|_| value.is_f64()) {
            Some(cost) => format!("{cost:.2}"),
            None => crate::output::table::plain(value),
        };
        format!("{:18} {value}{remark}", key.replace('_', " "))
    };
    facts
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(line)
        .join("\n")
}

pub fn topology(arguments: &Arguments) -> Result<()> {
    let design = Design::read(&arguments.topology, Path::new(""))?;
    let (shape, circuits) = (design.shape.clone(), design.circuits().len());
    let routing = Routing::choose(arguments.routing, &shape, circuits > 0)
        .map_err(|problem| usage!("{problem}"))?;
    let (picture, mut size) =
        (arguments.svg.as_deref().map(Destination::check).transpose()?, shape.size());
    if picture.as_ref().is_some_and(|file| file.is(Path::new(&arguments.topology))) {
        return Err(usage!("--svg would replace the topology's own file. Name another"));
    }
    if picture.is_some() || arguments.write.is_some() || circuits > 0 {
        let topology = design.build(|shape| {
            let to_run = arguments.write.as_ref().and_then(|_| live_obstacle(shape));
            to_run.or_else(|| picture.as_ref().and_then(|_| drawing::obstacle(shape)))
        })?;
        let ports =
            |switch| (topology.links(switch).len() + topology.endpoints_of(switch).len()) as u64;
        (size.radix, size.cables) =
            (topology.switches().map(ports).fold(0, u64::max), size.cables + circuits as u64);
        if arguments.write.is_some() && size.radix > dpdk::MAX_PORTS as u64 {
            return Err(usage!(
                "with its circuits a switch has {} ports, and a live one has at most {}. Plan with fewer --ports",
                size.radix,
                dpdk::MAX_PORTS
            ));
        }
        arguments
            .write
            .as_deref()
            .map_or(Ok(()), |directory| files::write(directory, &topology, routing))?;
        picture.map_or(Ok(()), |file| file.write(drawing::svg(&topology).as_bytes()))?;
    }
    let facts = arguments.facts(&shape, size, circuits, routing);
    print(if arguments.json { facts.to_string() } else { text(&facts) })
}
