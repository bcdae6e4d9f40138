//! `osmosis events`.

use std::io::{self, BufRead, Write};

use itertools::Itertools;
use serde_json::{Map, Value};

use crate::admin::{Client, Request};
use crate::error::{Result, failure};
use crate::output::table::plain;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object for each event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: Client,
}

fn in_words(line: &str) -> String {
    let event: Map<String, Value> = serde_json::from_str(line).unwrap_or_default();
    let field = |(key, value): (&String, &Value)| match &**key {
        "time" | "event" => plain(value),
        _ => format!("{key}={}", plain(value)),
    };
    event.iter().map(field).join(" ")
}

pub fn events(Arguments { json, client }: &Arguments) -> Result<()> {
    let (_, stream) = client.call(&Request::Events)?;
    stream
        .get_ref()
        .set_read_timeout(None)
        .map_err(|error| failure!("cannot wait for events: {error}"))?;
    tracing::info!("following");
    for line in stream.lines().map_while(io::Result::ok) {
        match writeln!(io::stdout(), "{}", if *json { line } else { in_words(&line) }) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            outcome => outcome.map_err(|error| failure!("cannot write the events: {error}"))?,
        }
    }
    Err(failure!("the switch has stopped, or another process has taken it over"))
}
