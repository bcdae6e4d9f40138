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

/// The screen's columns after the port and its state, each with the fields that it adds up and their unit.
const COLUMNS: [(&str, &[&str], f64); 7] = [
    ("rx pps", &["rx_kpps"], 1e3),
    ("rx b/s", &["rx_mbps"], 1e6),
    ("tx pps", &["tx_kpps"], 1e3),
    ("tx b/s", &["tx_mbps"], 1e6),
    ("lost/s", &["dropped_pps", "missed_pps"], 1.0),
    ("held %", &["held_percent"], 1.0),
    ("queued", &["queued"], 1.0),
];
/// What those and the state take of each line.
const FIGURES_WIDTH: usize = 9 + 8 * COLUMNS.len();
/// When the map of all VOQs does not fit, this many of the deepest are listed.
const DEEPEST: usize = 3;
/// Where the output is no terminal.
const PAGE: (usize, usize) = (usize::MAX, 132);

/// Each but the last has its place in [`COLUMNS`].
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Order {
    Rx = 1,
    Tx = 3,
    Lost,
    Held,
    Queued,
    Name,
}

fn figure(row: &Value, column: usize) -> f64 {
    let (_, fields, unit) = COLUMNS[column];
    // An empty `sum` would be minus zero.
    unit * fields.iter().filter_map(|&field| row[field].as_f64()).fold(0.0, |sum, it| sum + it)
}

fn sort(rows: &mut [Value], order: Order) {
    match order {
        Order::Name => rows.sort_by_cached_key(|row| plain(&row["port"])),
        _ => rows.sort_by(|a, b| figure(b, order as usize).total_cmp(&figure(a, order as usize))),
    }
}

/// In at most five characters.
fn brief(number: f64) -> String {
    let (unit, suffix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(unit, _)| number >= *unit)
        .unwrap_or((1.0, ""));
    format!("{:.*}{suffix}", usize::from(unit > 1.0 && number / unit < 99.9), number / unit)
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The time between updates, at least 100ms
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Period<100>,
    /// Stop after this many updates [default: at SIGINT on a terminal, or else 1]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<Bounded<1, 1_000_000_000>>,
    /// What to sort the ports by [default: their order, or `rx` if not all fit]
    #[arg(long, value_name = "COLUMN")]
    sort: Option<Order>,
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
        let mut rows =
            ports.iter().map(|port| rates(port, &earlier, now - then, &queues)).collect_vec();
        (then, earlier) = (now, ports);
        let (height, width) = terminal.size();
        let size = if terminal.is_term() && !arguments.json {
            (usize::from(height).saturating_sub(1), width.into())
        } else {
            PAGE
        };
        let busiest = (rows.len() > room_for_ports(size.0)).then_some(Order::Rx);
        arguments.sort.or(busiest).into_iter().for_each(|order| sort(&mut rows, order));
        if arguments.json {
            print(rows.iter().join("\n"))?;
        } else if terminal.is_term() {
            _ = terminal
                .clear_screen()
                .and(terminal.write_line(&screen(&rows, size)))
                .and(terminal.flush());
        } else {
            print(screen(&rows, size))?;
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

/// The other lines are the heading, a count of the ports that are left out, and the deepest VOQs.
fn room_for_ports(height: usize) -> usize {
    height.saturating_sub(4 + DEEPEST).max(1)
}

fn screen(rows: &[Value], (height, width): (usize, usize)) -> String {
    let mut table = Table::new(&[&["port", "state"][..], &COLUMNS.map(|column| column.0)].concat());
    for row in rows.iter().take(room_for_ports(height)) {
        let name =
            truncate_str(&plain(&row["port"]), width.saturating_sub(FIGURES_WIDTH).max(8), "~")
                .into_owned();
        table.row(
            [name, plain(&row["state"])]
                .into_iter()
                .chain((0..COLUMNS.len()).map(|column| brief(figure(row, column)))),
        );
    }
    let more = rows
        .len()
        .checked_sub(room_for_ports(height) + 1)
        .map(|more| format!("and {} more. --sort chooses which are shown\n", more + 1));
    let has_map = 2 * rows.len() + 4 <= height && 3 * rows.len() + 12 <= width;
    let text = format!(
        "{table}{}\n{}",
        more.unwrap_or_default(),
        if has_map { map(rows) } else { deepest(rows) }
    );
    text.lines().take(height).map(|line| truncate_str(line, width, "")).join("\n")
}

fn deepest(rows: &[Value]) -> String {
    let voqs = rows.iter().flat_map(|row| {
        row["voq_frames"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(output, frames)| (frames.as_u64(), plain(&row["port"]), output))
    });
    let lines = voqs
        .k_largest(DEEPEST)
        .map(|(frames, input, output)| {
            format!("{:>7} from {input} to {output}", frames.unwrap_or(0))
        })
        .join("\n");
    if lines.is_empty() {
        "No frame waits in a VOQ.".into()
    } else {
        format!("Frames in the deepest VOQs:\n{lines}")
    }
}

fn map(rows: &[Value]) -> String {
    let paint = |&(_, shade, colour): &(u64, &'static str, u8)| style(shade).color256(colour);
    let heading = (0..rows.len()).map(|number| format!("{number:>2}")).join(" ");
    let line = |(number, input): (usize, &Value)| {
        let frames =
            |output: &Value| input["voq_frames"][plain(&output["port"])].as_u64().unwrap_or(0);
        let shade = |output| SHADES.iter().find(|shade| frames(output) <= shade.0).map(paint);
        let cells = rows.iter().filter_map(shade).join(" ");
        format!("{number:>2}  {cells}  {}", plain(&input["port"]))
    };
    let legend = SHADES.iter().zip(["0", "16", "64", "256", "more"]);
    let legend = legend.map(|(shade, words)| format!("{} {words}", paint(shade))).join("  ");
    format!(
        "Frames in each VOQ, from row to column: {legend}\n    {heading}\n{}",
        rows.iter().enumerate().map(line).join("\n")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_busiest_of_200_ports_fit_80_by_24_with_all_their_figures() {
        let row = |port: u32| json!({ "port": format!("a-container-with-a-long-name-{port}"), "state": "no link", "rx_kpps": 148_809.5, "rx_mbps": 99_940.0, "tx_mbps": port, "missed_pps": 999_999.0, "queued": 1234, "voq_frames": { "p1": port } });
        let mut rows = (0..200).map(row).collect_vec();
        sort(&mut rows, Order::Tx);
        let screen = screen(&rows, (23, 80));
        let lines = screen.lines().collect_vec();
        assert!(
            lines.len() == 23 && lines.iter().all(|line| console::measure_text_width(line) <= 80),
            "{screen}"
        );
        assert_eq!(lines[1].split_whitespace().skip(3).join(" "), "149M 100G 0 199M 1000k 0 1.2k");
        assert!(
            lines[17].starts_with("and 184 more")
                && lines[20].ends_with("199 from a-container-with-a-long-name-199 to p1")
        );
    }
}
