//! `osmosis trace`.

use super::print;
use crate::admin::{Client, Request};
use crate::error::Result;
use crate::output::table::Table;

#[derive(clap::Args)]
pub struct Arguments {
    /// An endpoint's number, or the MAC address of a host that has been heard from
    #[arg(value_name = "ENDPOINT|ADDRESS")]
    to: String,
    /// The port that it starts at [default: the first]
    #[arg(long, value_name = "PORT")]
    from: Option<String>,
    /// Send it with the high priority
    #[arg(long)]
    high: bool,
    /// Print one JSON object for each hop
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: Client,
}

pub fn trace(Arguments { to, from, high, json, client }: Arguments) -> Result<()> {
    let request = Request::Trace { to, from, is_high: high };
    if json {
        return print(client.call(&request)?.0.join("\n"));
    }
    let columns = ["hop", "switch", "in", "out", "virtual_channel", "wait_us"];
    print(Table::of_objects(&columns, &client.rows(&request)?))
}
