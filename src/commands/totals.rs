//! The ledger of a switch that has stopped.

use dataplane::crossbar::{Account, Mode};
use dataplane::frame::DropReason;
use serde_json::{Map, Value, json};

use crate::output::table::Table;
use crate::runtime::{PortStatus, Status};

#[derive(Clone, Copy)]
pub struct Buffers {
    pub total: usize,
    pub in_use: usize,
}

fn drops(account: Account) -> impl Iterator<Item = (&'static str, u64)> {
    let counts =
        DropReason::ALL.into_iter().map(move |reason| (reason.name(), account.dropped(reason)));
    counts.filter(|(_, frames)| *frames > 0)
}

fn rows(status: &Status) -> impl Iterator<Item = (&str, Account, u64)> {
    let missed = status.ports.iter().map(PortStatus::missed).chain([0]);
    status.accounts().zip(missed).map(|((name, account), missed)| (name, account, missed))
}

pub fn text(status: &Status, buffers: Buffers) -> String {
    let mut table = Table::new(&["port", "received", "copies", "sent", "dropped", "missed"]);
    let mut reasons = String::new();
    for (name, account, missed) in rows(status) {
        let Account { rx_frames, flood_copies, tx_frames, .. } = account;
        let counts = [rx_frames, flood_copies, tx_frames, account.all_dropped(), missed];
        table.row([name.to_owned()].into_iter().chain(counts.map(|count| count.to_string())));
        reasons.extend(
            drops(account)
                .map(|(reason, frames)| format!("{name}: {frames} dropped as {reason}\n")),
        );
    }
    let unaccounted = status.total().balance();
    let Buffers { total, in_use } = buffers;
    format!(
        "{table}{reasons}{unaccounted} frames unaccounted for; {} of {total} buffers back",
        total - in_use
    )
}

pub fn json(status: &Status, buffers: Buffers) -> Value {
    let ports = rows(status).map(|(name, account, missed)| {
        json!({
            "name": name,
            "rx_frames": account.rx_frames,
            "rx_bytes": account.rx_bytes,
            "flood_copies": account.flood_copies,
            "tx_frames": account.tx_frames,
            "tx_bytes": account.tx_bytes,
            "missed_frames": missed,
            "dropped_frames": Map::from_iter(drops(account).map(|(reason, frames)| (reason.into(), frames.into()))),
        })
    });
    let cells =
        Mode::ALL.map(|mode| (mode.name().into(), status.report.cells[mode as usize].into()));
    json!({
        "ports": ports.collect::<Value>(),
        "crossbar_cells": Map::from_iter(cells),
        "unaccounted_frames": status.total().balance(),
        "buffers": buffers.total,
        "buffers_in_use": buffers.in_use,
    })
}
