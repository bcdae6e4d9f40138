//! `osmosis sim collective`.

use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use serde_json::json;

use super::link_flags::LinkFlags;
use crate::commands::forms::name;
use crate::commands::print;
use crate::config::Bounded;

use crate::error::{Result, failure, usage};
use crate::output::table::Table;
use crate::sim::network::{Method, Operation};

/// Each works the whole tree out for itself.
const MAX_MEMBERS: usize = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many endpoints take part, from the first on. It is a power of two [default: as many as can]
    #[arg(long, value_name = "N")]
    members: Option<Bounded<2, MAX_MEMBERS>>,
    /// How often each collective is run
    #[arg(long, value_name = "N", default_value = "9")]
    repeats: Bounded<1, 1000>,
    /// Print one JSON object for each collective and method, in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    network: LinkFlags,
}

pub fn simulate(&Arguments { members, repeats, json, ref network }: &Arguments) -> Result<()> {
    let scenario = network.usual_cabling()?;
    let endpoints = scenario.topology.endpoints();
    let members = members.map_or(1 << endpoints.min(MAX_MEMBERS).ilog2(), |members| members.0);
    if members > endpoints || !members.is_power_of_two() {
        return Err(usage!(
            "--members is a power of two, and the network has {endpoints} endpoints"
        ));
    }
    let row = |(operation, method)| {
        let times = scenario.run_collective(operation, method, members, repeats.0).ok_or_else(|| {
            failure!("{} by {} never ended, or gave a wrong result. No member may be cut off by --fail", name(operation), name(method))
        })?;
        let (median, most) = (times.iter().sorted().nth(times.len() / 2), times.iter().max());
        Ok(
            json!({ "collective": name(operation), "method": name(method), "members": members, "median_slots": median, "max_slots": most }),
        )
    };
    let runs =
        iproduct!([Operation::Barrier, Operation::Allreduce], [Method::Tree, Method::Doubling])
            .collect_vec();
    let rows: Vec<_> = runs.into_par_iter().map(row).collect::<Result<_>>()?;
    match json {
        true => print(rows.iter().join("\n")),
        false => print(Table::of_objects(
            &["collective", "method", "members", "median_slots", "max_slots"],
            &rows,
        )),
    }
}
