//! The metrics of bonds, the spanning tree, LLDP and snooping. A protocol that is off has none.

use prometheus::proto::MetricFamily;

use super::family::{by, families, single};
use crate::admin::protocols::{BondRow, TreeRow, bonds, neighbours, tree};
use crate::runtime::Status;

pub fn of(status: &Status) -> Vec<MetricFamily> {
    let (members, ports, heard) = (bonds(status), tree(status), neighbours(status));
    let (bridge, seen) = (&status.config.bridge, &status.protocols);
    let per_member = |is_so: fn(&BondRow) -> bool| {
        members
            .iter()
            .map(move |row| (vec![("bond", &*row.bond), ("port", &*row.port)], is_so(row)))
    };
    let per_tree_port =
        |is_so: fn(&TreeRow) -> bool| by("port", ports.iter().map(|row| (&*row.port, is_so(row))));
    let speakers = || {
        status
            .ports
            .iter()
            .filter(|port| bridge.lldp && port.settings.is_bridged())
            .map(|port| port.name())
    };
    let at = |port| heard.iter().filter(move |row| row.port == port);
    let only_if = |is_on: bool, value: u64| single(value).into_iter().filter(move |_| is_on);
    let dropped = [("malformed", seen.malformed_frames), ("excess", seen.excess_frames)];
    families! {
        /// 1 if the member carries frames.
        bond_member_active: per_member(|row| row.state == "active"),
        /// 1 if the member carries frames, or is ready to as a backup.
        bond_member_ready: per_member(|row| matches!(row.state, "active" | "backup")),
        /// 1 if the spanning tree lets the port forward.
        spanning_tree_forwarding: per_tree_port(|row| row.state == "forwarding"),
        /// 1 if BPDU guard has shut the port.
        spanning_tree_guarded: per_tree_port(|row| row.state == "guarded"),
        /// Topology changes that the bridge has noticed or been told of.
        spanning_tree_changes_total: only_if(bridge.has_spanning_tree(), seen.topology_changes),
        /// The neighbours that LLDP hears.
        lldp_neighbours: by("port", speakers().map(|port| (port, at(port).count() as u64))),
        /// 1 if a neighbour's MTU or PFC priorities differ from the port's.
        lldp_mismatch: by("port", speakers().map(|port| (port, at(port).any(|row| row.mismatch.is_some())))),
        /// The groups that have members.
        multicast_groups: only_if(bridge.multicast_snooping, seen.groups.members.len() as u64),
        /// 1 while groups are flooded because the table had no room for one.
        multicast_table_full: only_if(bridge.multicast_snooping, seen.groups.is_incomplete.into()),
        /// Frames of LACP, the spanning tree, LLDP, IGMP and MLD that were not read.
        protocol_ignored_frames_total: by("reason", dropped.into_iter().filter(|_| status.config.has_protocols())),
    }
}
