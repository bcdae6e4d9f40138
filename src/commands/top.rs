//! `osmosis top`.

use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{print, signals};
use crate::admin::{Client, Request, View};
use crate::config::{Bounded, Period};
use crate::error::Result;
use crate::output::table::{Table, plain};

/// Each is for up to four times as many frames as the one before, with a colour out of 256.
const SHADES: [(u64, &str, u8); 5] =
    [(0, "··", 244), (16, "░░", 34), (64, "▒▒", 178), (256, "▓▓", 208), (u64::MAX, "██", 196)];
const RATES: [(&str, &str, f64); 7] = [
    ("rx_kpps", "rx_frames", 1e-3),
    ("rx_mbps", "rx_bytes", 8e-6),
    ("tx_kpps", "tx_frames", 1e-3),
    ("tx_mbps", "tx_bytes", 8e-6),
    ("dropped_pps", "dropped", 1.0),
    ("missed_pps", "missed", 1.0),
    ("held_percent", "held_seconds", 100.0),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The time between updates, at least 100ms
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Period<100>,
    /// Stop after this many updates [default: at SIGINT on a terminal, or else 1]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<Bounded<1, 1_000_000_000>>,
    /// Print one JSON object for each port in each update
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    client: Client,
}

pub fn top(arguments: &Arguments) -> Result<()> {
    let (client, terminal, signals) =
        (&arguments.client, Term::buffered_stdout(), signals::stops()?);
    let updates =
        arguments.count.map_or(if terminal.is_term() { usize::MAX } else { 1 }, |count| count.0);
    let read = || client.rows(&Request::Show(View::Ports)).map(|ports| (Instant::now(), ports));
    let mut before = read()?;
    for _ in (0..updates).take_while(|_| signals.recv_timeout(arguments.interval.0).is_err()) {
        let (now, queues) = (read()?, client.rows(&Request::Show(View::Queues))?);
        let rows = now
            .1
            .iter()
            .map(|port| rates(port, &before.1, now.0 - before.0, &queues))
            .collect_vec();
        before = now;
        if arguments.json {
            print(rows.iter().join("\n"))?;
        } else if terminal.is_term() {
            let (height, width) = terminal.size();
            let screen = screen(&rows);
            let mut lines = screen
                .lines()
                .take(usize::from(height).saturating_sub(1))
                .map(|line| truncate_str(line, width.into(), ""));
            _ = terminal
                .clear_screen()
                .and_then(|()| terminal.write_line(&lines.join("\n")))
                .and_then(|()| terminal.flush());
        } else {
            print(screen(&rows))?;
        }
    }
    Ok(())
}

fn rates(port: &Value, earlier: &[Value], elapsed: Duration, queues: &[Value]) -> Value {
    let name = &port["port"];
    let before = earlier.iter().find(|other| other["port"] == *name).unwrap_or(port);
    let mut row = json!({ "port": name, "state": port["state"] });
    for (rate, counter, scale) in RATES {
        let [before, now] = [before, port].map(|port| port[counter].as_f64().unwrap_or(0.0));
        row[rate] =
            json!((10.0 * scale * (now - before).max(0.0) / elapsed.as_secs_f64()).round() / 10.0);
    }
    let waiting = queues
        .iter()
        .filter(|queue| queue["input"] == *name)
        .map(|queue| (plain(&queue["output"]), queue["frames"].as_u64().unwrap_or(0)));
    row["queued"] = port["queued"].clone();
    row["voq_frames"] = json!(waiting.into_grouping_map().sum());
    row
}

fn screen(rows: &[Value]) -> String {
    let columns = ["port", "state"]
        .into_iter()
        .chain(RATES.map(|rate| rate.0))
        .chain(["queued"])
        .collect_vec();
    let paint = |&(_, shade, colour): &(u64, &'static str, u8)| style(shade).color256(colour);
    let heading = (0..rows.len()).map(|number| format!("{number:>2}")).join(" ");
    let line = |(number, input): (usize, &Value)| {
        let frames =
            |output: &Value| input["voq_frames"][plain(&output["port"])].as_u64().unwrap_or(0);
        let mut cells = rows
            .iter()
            .filter_map(|output| SHADES.iter().find(|shade| frames(output) <= shade.0))
            .map(paint);
        format!("{number:>2}  {}  {}", cells.join(" "), plain(&input["port"]))
    };
    let legend = SHADES
        .iter()
        .zip(["empty", "to 16", "to 64", "to 256", "more"])
        .map(|(shade, words)| format!("{} {words}", paint(shade)))
        .join("  ");
    format!(
        "{}\nFrames in each VOQ, from a row to a column: {legend}\n    {heading}\n{}",
        Table::of_objects(&columns, rows),
        rows.iter().enumerate().map(line).join("\n")
    )
}
