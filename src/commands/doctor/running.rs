//! What is wrong with a switch that is running.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use super::checks::{Finding, finding};
use crate::admin::rows::{PortRow, PortState};
use crate::admin::{Client, Request, View};
use crate::drivers::HoldsBy;
use crate::error::Result;
use dataplane::crossbar::WhenFull;

/// For how long it watches the switch.
const WATCH: Duration = Duration::from_millis(500);
/// Other programs may take this share of a polling thread's CPU without a warning.
const MAX_OTHERS: f64 = 0.2;
/// No more ports than this are named in one finding.
const MAX_NAMES: usize = 8;

/// Clock ticks so far, by CPU: all of them, and those that went to anything but idling and the switch.
fn cpu_ticks(process: i32) -> Option<HashMap<u64, [i64; 2]>> {
    let numbers = |text: &str| {
        text.split_whitespace().map(|word| word.parse::<i64>().unwrap_or(0)).collect_vec()
    };
    let cpu = |line: &str| {
        let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
        // Interrupts are left out, because the kernel handles a worker's own packets in them.
        let [user, nice, system, rest @ ..] = *numbers(ticks).first_chunk::<8>()?;
        Some((
            cpu.parse().ok()?,
            [user + nice + system + rest.iter().sum::<i64>(), user + nice + system],
        ))
    };
    let mut ticks: HashMap<_, _> =
        fs::read_to_string("/proc/stat").ok()?.lines().filter_map(cpu).collect();
    for task in fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten() {
        let stat = fs::read_to_string(task.path().join("stat")).unwrap_or_default();
        // The fields after the name, of which these are `utime`, `stime` and `processor` in proc(5).
        if let Some((name, fields)) = stat.rsplit_once(')')
            && (name.contains("(worker") || name.contains("(arbiter"))
            && let fields = numbers(fields)
            && let Some([_, others]) = fields.get(36).and_then(|&cpu| ticks.get_mut(&(cpu as u64)))
        {
            *others -= fields[11] + fields[12];
        }
    }
    Some(ticks)
}

fn names<'a>(ports: impl Iterator<Item = &'a PortRow>) -> Option<String> {
    let names = ports.map(|port| &*port.port).collect_vec();
    let rest = names
        .len()
        .checked_sub(MAX_NAMES + 1)
        .map_or(String::new(), |more| format!(" and {} more", more + 1));
    (!names.is_empty()).then(|| names.iter().take(MAX_NAMES).join(", ") + &rest)
}

fn ports(before: &[PortRow], now: &[PortRow]) -> Vec<Finding> {
    let those = |check: &str, is_one: &dyn Fn(&PortRow) -> bool, cure: &str| {
        let names = names(now.iter().filter(|port| is_one(port)));
        finding(check, names.as_deref().unwrap_or("none")).warn_unless(names.is_none(), cure)
    };
    let was = |port: &PortRow| before.iter().find(|other| other.port == port.port);
    let is_lossy = |port: &PortRow| {
        port.trouble.is_none()
            && (port.holds_by == HoldsBy::Nothing || port.when_full == WhenFull::Drop)
    };
    let is_losing = |port: &PortRow| {
        was(port).is_some_and(|was| was.dropped + was.missed < port.dropped + port.missed)
    };
    let mut findings = vec![
        those(
            "ports without a device",
            &|port| port.trouble.is_some(),
            "`osmosis show ports --json` has the `trouble` of each",
        ),
        those(
            "ports that are stalled or in a loop",
            &|port| matches!(port.state, PortState::Stalled | PortState::Loop),
            "See what is behind them, and the log",
        ),
        those(
            "ports that are not lossless",
            &is_lossy,
            "What they send to a slow port may be dropped. Taps, memif and vhost-user can hold their senders",
        ),
        those("ports that are losing frames", &is_losing, "`osmosis show drops` says why"),
    ];
    let holders = now.iter().flat_map(|port| &port.held_by).unique().map(|holder| {
        let held = names(now.iter().filter(|port| port.held_by.contains(holder))).unwrap_or_default();
        let cure = format!("Make its reader faster, or let it lose frames: osmosis port set {holder} when_slow=drop");
        finding("held senders", format!("port {holder} holds {held}")).warn_unless(false, cure)
    });
    let holders = holders.take(MAX_NAMES).collect_vec();
    findings.extend(holders.is_empty().then(|| finding("held senders", "none")));
    findings.into_iter().chain(holders).collect()
}

/// `process` is that of the switch.
pub fn examine(client: &Client, process: i32) -> Result<Vec<Finding>> {
    let look = || Ok((client.rows::<PortRow>(&Request::Show(View::Ports))?, cpu_ticks(process)));
    let before = look()?;
    std::thread::sleep(WATCH);
    let (now, arbiter) =
        (look()?, client.rows::<Value>(&Request::Show(View::Arbiter))?.pop().unwrap_or_default());
    let mut findings = ports(&before.0, &now.0);
    let own_core = arbiter["core"].as_str().and_then(|core| core.parse().ok());
    let cpus = arbiter["workers"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_u64)
        .chain(own_core)
        .counts();
    for (cpu, threads) in cpus.into_iter().sorted() {
        let share = |([all, others], [all_before, others_before]): ([i64; 2], [i64; 2])| {
            ((others - others_before) as f64 / (all - all_before).max(1) as f64).max(0.0)
        };
        let ticks = |look: &(_, Option<HashMap<_, _>>)| look.1.as_ref()?.get(&cpu).copied();
        let (detail, is_well) = match ticks(&now).zip(ticks(&before)).map(share) {
            _ if threads > 1 => (format!("{threads} polling threads take turns on it"), false),
            Some(share) => {
                (format!("other programs took {:.0}% of it", 100.0 * share), share <= MAX_OTHERS)
            }
            None => ("its load cannot be seen from here".into(), true),
        };
        findings.push(
            finding(format!("CPU {cpu}, which the switch polls on"), detail).warn_unless(
                is_well,
                "Change `workers`, or keep other programs off it with taskset or `isolcpus`",
            ),
        );
    }
    Ok(findings)
}
