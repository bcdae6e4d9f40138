//! `osmosis show`.

use itertools::Itertools;
use serde_json::Value;

use super::print;
use crate::admin::rows::ConfigRow;
use crate::admin::{Client, Request, View};
use crate::error::{Result, failure, usage};
use crate::output::table::{Table, plain};

const PORT_COLUMNS: [&str; 13] = [
    "port",
    "state",
    "driver",
    "speed_mbps",
    "mtu",
    "vlans",
    "rx_frames",
    "tx_frames",
    "dropped",
    "missed",
    "queued",
    "holds_by",
    "held_by",
];

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(default_value = "ports")]
    view: View,
    /// Print one JSON object for each row. For ports it has more fields than the table
    #[arg(long)]
    json: bool,
    /// Print the same fields as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    client: Client,
}

pub fn show(&Arguments { view, json, csv, ref client }: &Arguments) -> Result<()> {
    if view == View::Config && !json {
        let ConfigRow { node, settings } = client
            .rows(&Request::Show(view))?
            .pop()
            .ok_or_else(|| failure!("the switch sent no settings"))?;
        let node = node.map_or(String::new(), |node| {
            format!("# This is node {node:?}, which `osmosis run` must be told with --node.\n")
        });
        return if csv {
            Err(usage!("the settings are no table. Leave --csv out"))
        } else {
            print(format_args!("{node}{settings}"))
        };
    } else if json {
        let (rows, _) = client.call(&Request::Show(view))?;
        return if rows.is_empty() { Ok(()) } else { print(rows.join("\n")) };
    }
    let mut rows: Vec<Value> = client.rows(&Request::Show(view))?;
    if csv {
        let objects = rows.iter().filter_map(Value::as_object).cloned().collect_vec();
        return match view {
            View::Traffic if rows.is_empty() => print("job,from,to,ratio"),
            _ => print(String::from_utf8_lossy(&crate::output::table::csv(&objects))),
        };
    }
    let fields = || rows.iter().take(1).filter_map(Value::as_object).flatten();
    let columns: Vec<String> = fields().map(|(key, _)| key.clone()).collect();
    match view {
        View::Drops if rows.is_empty() => print("No frame has been lost."),
        View::Queues if rows.is_empty() => print("No frame is waiting."),
        View::Traffic if rows.is_empty() => print("No frame has been sent to another switch."),
        View::SpanningTree if rows.is_empty() => print("There are no ports."),
        _ if rows.is_empty() => {
            print(format_args!("There are no {}.", plain(&serde_json::json!(view))))
        }
        View::Ports => print(Table::of_objects(&PORT_COLUMNS, &rows)),
        View::Arbiter => print(
            fields()
                .map(|(key, value)| format!("{:18} {}", key.replace('_', " "), plain(value)))
                .join("\n"),
        ),
        _ => {
            if view == View::Addresses {
                rows.sort_by_cached_key(|row| (row["vlan"].as_u64(), plain(&row["address"])));
            }
            // What a neighbour says of itself can fill a line alone.
            let is_used = |key: &&str| {
                !key.ends_with("_description") && rows.iter().any(|row| !row[*key].is_null())
            };
            let columns = columns.iter().map(String::as_str).filter(is_used);
            print(Table::of_objects(&columns.collect_vec(), &rows))
        }
    }
}
