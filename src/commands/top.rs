//! `osmosis top`.

use std::time::{Duration, Instant};

use console::{Term, style, truncate_str};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{print, signals};
use crate::admin::rows::{PortRow, QueueRow};
use crate::admin::{Client, Request, View};
use crate::config::{Bounded, Period};
use crate::error::Result;
use crate::output::table::{Table, plain};

/// Each is for up to four times as many frames as the one before, with a colour out of 256.
const SHADES: [(u64, &str, u8); 5] =
    [(0, "··", 244), (16, "░░", 34), (64, "▒▒", 178), (256, "▓▓", 208), (u64::MAX, "██", 196)];
/// Each column's name, and the counter whose growth in a second it shows.
const RATES: [(&str, Counter); 7] = [
    ("rx_kpps", |port| port.rx_frames as f64 / 1e3),
    ("rx_mbps", |port| port.rx_bytes as f64 * 8e-6),
    ("tx_kpps", |port| port.tx_frames as f64 / 1e3),
    ("tx_mbps", |port| port.tx_bytes as f64 * 8e-6),
    ("dropped_pps", |port| port.dropped as f64),
    ("missed_pps", |port| port.missed as f64),
    ("held_percent", |port| port.held_seconds * 100.0),
];
type Counter = fn(&PortRow) -> f64;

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
    let (mut then, mut earlier) = read()?;
    for _ in (0..updates).take_while(|_| signals.recv_timeout(arguments.interval.0).is_err()) {
        let ((now, ports), queues) = (read()?, client.rows(&Request::Show(View::Queues))?);
        let rows =
            ports.iter().map(|port| rates(port, &earlier, now - then, &queues)).collect_vec();
        (then, earlier) = (now, ports);
        if arguments.json {
            print(rows.iter().join("\n"))?;
        } else if terminal.is_term() {
            let (height, width) = terminal.size();
            let screen = screen(&rows);
            let lines = screen.lines().take(usize::from(height).saturating_sub(1));
            let text = lines.map(|line| truncate_str(line, width.into(), "")).join("\n");
            _ = terminal.clear_screen().and(terminal.write_line(&text)).and(terminal.flush());
        } else {
            print(screen(&rows))?;
        }
    }
    Ok(())
}

fn rates(port: &PortRow, earlier: &[PortRow], elapsed: Duration, queues: &[QueueRow]) -> Value {
    let before = earlier.iter().find(|other| other.port == port.port).unwrap_or(port);
    let mut row = json!({ "port": port.port, "state": port.state });
    for (name, counter) in RATES {
        let rate = (counter(port) - counter(before)).max(0.0) / elapsed.as_secs_f64();
        row[name] = json!((10.0 * rate).round() / 10.0);
    }
    let waiting = queues.iter().filter(|queue| queue.input.as_ref() == Some(&port.port));
    row["queued"] = json!(port.queued);
    row["voq_frames"] = json!(waiting.map(|it| (&it.output, it.frames)).into_grouping_map().sum());
    row
}

fn screen(rows: &[Value]) -> String {
    let columns = [&["port", "state"][..], &RATES.map(|rate| rate.0), &["queued"]].concat();
    let paint = |&(_, shade, colour): &(u64, &'static str, u8)| style(shade).color256(colour);
    let heading = (0..rows.len()).map(|number| format!("{number:>2}")).join(" ");
    let line = |(number, input): (usize, &Value)| {
        let frames =
            |output: &Value| input["voq_frames"][plain(&output["port"])].as_u64().unwrap_or(0);
        let shade = |output| SHADES.iter().find(|shade| frames(output) <= shade.0).map(paint);
        let cells = rows.iter().filter_map(shade).join(" ");
        format!("{number:>2}  {cells}  {}", plain(&input["port"]))
    };
    let legend = SHADES.iter().zip(["empty", "to 16", "to 64", "to 256", "more"]);
    let legend = legend.map(|(shade, words)| format!("{} {words}", paint(shade))).join("  ");
    let (table, map) =
        (Table::of_objects(&columns, rows), rows.iter().enumerate().map(line).join("\n"));
    format!("{table}\nFrames in each VOQ, from a row to a column: {legend}\n    {heading}\n{map}")
}
