//! What bonds, the spanning tree, LLDP, snooping and mirrors show of themselves, as rows.

use control::PortId;
use dataplane::bridge::Listeners;
use dataplane::carrier::segment;
use dataplane::crossbar::flow_control::FlowControl;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::Vlan;
use dataplane::protocols::{Advertisement, MemberStatus};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use crate::runtime::{PortStatus, Status};

/// Makers count up to this much besides the MTU: the header, a tag and the check sequence.
const MOST_OVERHEAD: usize = 22;

/// One member of a bond.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct BondRow {
    pub bond: String,
    pub mode: &'static str,
    pub port: String,
    /// `active`, `backup`, `negotiating`, `miscabled`, `silent` or `down`.
    pub state: &'static str,
    /// The address of the switch at its other end, by LACP.
    pub partner: Option<String>,
    pub partner_port: Option<u16>,
}

/// A port or a bond in the spanning tree.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct TreeRow {
    pub port: String,
    /// `root`, `designated`, `alternate`, `backup` or `disabled`.
    pub role: &'static str,
    /// `forwarding`, `learning` or `discarding`, or `guarded` if BPDU guard has shut it.
    pub state: &'static str,
    pub edge: bool,
    /// `rstp`, or `stp` for a neighbour that knows only that.
    pub protocol: &'static str,
    pub root: String,
    /// The bridge that is nearer to the root on its link, and the cost from there.
    pub designated_bridge: String,
    pub designated_cost: u32,
}

/// What a neighbour says by LLDP.
#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct NeighbourRow {
    pub port: String,
    pub system: Option<String>,
    pub chassis: String,
    pub their_port: String,
    pub vlan: Option<u16>,
    pub vlans: Vec<u16>,
    pub max_frame: Option<u16>,
    /// The priorities that it has PFC for.
    pub pfc: Option<Vec<u8>>,
    /// How it differs from this port in a way that loses frames.
    pub mismatch: Option<String>,
    pub port_description: Option<String>,
    pub system_description: Option<String>,
}

/// A port that gets a group's frames.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
pub struct GroupRow {
    pub vlan: Option<u16>,
    /// An IP address, or `all` for a port that has a router.
    pub group: String,
    pub port: String,
    /// For the port `uplink`, the node that has the member.
    pub node: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct MirrorRow {
    pub to: String,
    pub from: Vec<String>,
    pub direction: &'static str,
    /// Numbers and ranges with commas between them, or `all`.
    pub vlans: String,
    /// The copies that its port has taken, and those that it was too slow for.
    pub copies: u64,
    pub dropped: u64,
}

pub fn bonds(status: &Status) -> Vec<BondRow> {
    let row = |&MemberStatus { bond, port, state, partner }: &MemberStatus| {
        let name = status.logical_name(bond);
        Some(BondRow {
            bond: name.into(),
            mode: status.config.bonds().find(|bond| bond.name.0 == name)?.mode.into(),
            port: status.port_name(port).into(),
            state: state.into(),
            partner: partner.map(|end| end.system.to_string()),
            partner_port: partner.map(|end| end.port),
        })
    };
    status.protocols.members.iter().filter_map(row).collect()
}

pub fn tree(status: &Status) -> Vec<TreeRow> {
    let rows = status.protocols.tree.iter().map(|&(port, seen)| TreeRow {
        port: status.logical_name(port).into(),
        role: seen.role.into(),
        state: if status.protocols.guarded.contains(port) { "guarded" } else { seen.state.into() },
        edge: seen.is_edge,
        protocol: if seen.is_classic { "stp" } else { "rstp" },
        root: seen.vector.root.to_string(),
        designated_bridge: seen.vector.bridge.to_string(),
        designated_cost: seen.vector.cost,
    });
    rows.collect()
}

fn priorities(bits: u8) -> Vec<u8> {
    (0..8).filter(|priority| bits >> priority & 1 == 1).collect()
}

fn mismatch(PortStatus { settings, .. }: &PortStatus, heard: &Advertisement) -> Option<String> {
    let (mtu, has_pfc) = (settings.mtu(), settings.flow_control() == FlowControl::Pfc);
    let frame =
        heard.max_frame.filter(|&bytes| !(mtu..=mtu + MOST_OVERHEAD).contains(&bytes.into()));
    let frame = frame
        .map(|bytes| format!("its longest frame is {bytes} bytes, and this port's MTU is {mtu}"));
    let pfc = heard.pfc.and_then(|bits| match (bits, has_pfc) {
        (0, false) | (u8::MAX, true) => None,
        (0, true) => Some("it has no PFC, and this port has it for all priorities".into()),
        (_, _) => {
            let (theirs, ours) =
                (priorities(bits).iter().join(","), if has_pfc { "all" } else { "none" });
            Some(format!("it has PFC for priorities {theirs}, and this port for {ours}"))
        }
    });
    frame.into_iter().chain(pfc).reduce(|first, second| format!("{first}; {second}"))
}

pub fn neighbours(status: &Status) -> Vec<NeighbourRow> {
    let row = |(port, heard): &(PortId, Advertisement)| {
        let port = status.ports.iter().find(|other| other.id == *port)?;
        let (mismatch, heard) = (mismatch(port, heard), heard.clone());
        Some(NeighbourRow {
            port: port.name().into(),
            system: heard.system,
            chassis: heard.chassis,
            their_port: heard.port,
            vlan: heard.port_vlan,
            vlans: heard.vlans,
            max_frame: heard.max_frame,
            pfc: heard.pfc.map(priorities),
            mismatch,
            port_description: heard.port_description,
            system_description: heard.system_description,
        })
    };
    status.protocols.neighbours.iter().filter_map(row).collect()
}

pub fn groups(status: &Status) -> Vec<GroupRow> {
    let table = &status.protocols.groups;
    let routers = table.routers.iter().map(|(&vlan, ports)| ((vlan, None), ports));
    let members = table.members.iter().map(|(&(vlan, group), ports)| ((vlan, Some(group)), ports));
    let all = routers.chain(members).sorted_by_key(|(key, _)| *key);
    let rows = all.flat_map(|((vlan, group), Listeners { ports, remote })| {
        let nodes =
            remote.iter().map(|&endpoint| status.node_name(segment::home(endpoint).0)).dedup();
        let places = ports.into_iter().map(|port| (status.logical_name(port), None));
        places.chain(nodes.map(|node| ("uplink", Some(node)))).map(move |(port, node)| GroupRow {
            vlan: (vlan != Vlan::NONE).then_some(vlan.number()),
            group: group.map_or("all".into(), |group| group.to_string()),
            port: port.into(),
            node: node.map(Into::into),
        })
    });
    rows.collect()
}

pub fn mirrors(status: &Status) -> Vec<MirrorRow> {
    let rows = status.config.mirrors().filter_map(|mirror| {
        let (_, account) = status.accounts().find(|(name, _)| *name == mirror.to.0)?;
        Some(MirrorRow {
            to: mirror.to.0.clone(),
            from: mirror.from.iter().map(ToString::to_string).collect(),
            direction: mirror.direction.into(),
            vlans: mirror.vlans_in_words(),
            copies: account.tx_frames,
            dropped: account.dropped(DropReason::SlowReader),
        })
    });
    rows.collect()
}

/// The rows of `now` that are not as they were `before`, as far as `key` tells.
pub fn changed<R, K: PartialEq>(
    before: &Status,
    now: &Status,
    rows: fn(&Status) -> Vec<R>,
    key: fn(&R) -> K,
) -> Vec<R> {
    let known: Vec<_> = rows(before).iter().map(key).collect();
    rows(now).into_iter().filter(|row| !known.contains(&key(row))).collect()
}

impl BondRow {
    pub fn key(&self) -> [String; 3] {
        [&self.bond, &self.port, self.state].map(Into::into)
    }
}

impl TreeRow {
    pub fn key(&self) -> [String; 3] {
        [&self.port, self.role, self.state].map(Into::into)
    }
}

impl NeighbourRow {
    pub fn key(&self) -> [String; 3] {
        [&self.port, &self.chassis, &self.their_port].map(Into::into)
    }
}
