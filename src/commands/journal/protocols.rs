//! What is logged about bonds, the spanning tree, LLDP and snooping.

use dataplane::protocols::MAX_GROUPS;
use tracing::{info, warn};

use crate::admin::protocols::{BondRow, NeighbourRow, TreeRow, bonds, changed, neighbours, tree};
use crate::runtime::Status;

pub fn log_protocol_changes(before: &Status, now: &Status) {
    for BondRow { bond, port, state, .. } in changed(before, now, bonds, BondRow::key) {
        match state {
            "miscabled" => warn!(
                "bond {bond}: port {port} leads to another partner than the active members do, or back to this switch. Check its cable"
            ),
            _ => info!("bond {bond}: port {port} is {state}"),
        }
    }
    for TreeRow { port, role, state, .. } in changed(before, now, tree, TreeRow::key) {
        match state {
            "guarded" => warn!(
                "port {port}: shut by `bpdu_guard`, because a bridge was heard there. It opens when it has been down and comes up"
            ),
            _ => info!("port {port}: {role} and {state} in the spanning tree"),
        }
    }
    let root = |status: &Status| {
        status
            .protocols
            .tree
            .iter()
            .map(|(_, port)| port.vector.root)
            .filter(|root| *root != Default::default())
            .min()
    };
    if let Some(new) = root(now).filter(|&new| root(before) != Some(new)) {
        info!("the root of the spanning tree is {new}");
    }
    let describe = |row: &NeighbourRow| {
        format!("port {:?} of {:?}", row.their_port, row.system.as_ref().unwrap_or(&row.chassis))
    };
    for row in changed(now, before, neighbours, NeighbourRow::key) {
        info!("port {}: {} is no longer its neighbour", row.port, describe(&row));
    }
    for row in changed(before, now, neighbours, |row| (row.key(), row.mismatch.clone())) {
        match &row.mismatch {
            Some(how) => warn!(
                "port {}: its neighbour is {}, and frames can be lost there: {how}. Make them equal",
                row.port,
                describe(&row)
            ),
            None => info!("port {}: its neighbour is {}", row.port, describe(&row)),
        }
    }
    if now.protocols.groups.is_incomplete && !before.protocols.groups.is_incomplete {
        warn!(
            "the table of multicast groups is full, with {MAX_GROUPS}. Groups that are not in it are flooded"
        );
    }
}
