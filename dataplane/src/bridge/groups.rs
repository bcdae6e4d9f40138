//! Where frames for multicast groups go, by what snooping has learnt (RFC 4541).

use std::net::{IpAddr, Ipv4Addr};

use control::PortSet;
use control::topology::Endpoint;
use rustc_hash::FxHashMap;

use super::{Bridge, Inbox, Parsed};
use crate::frame::ethernet::Vlan;
use crate::frame::ip::{ICMPV6, IGMP, PIM, Packet, is_link_local};

/// The group of IGMP's reports. Its members are the ports with another switch that snoops, and they get all reports.
pub(crate) const REPORTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 22));

/// Some ports of this switch and of others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listeners {
    /// Logical ones.
    pub ports: PortSet,
    /// Those of other nodes.
    pub remote: Vec<Endpoint>,
}

/// All that workers know of groups. A new one replaces it whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupTable {
    /// Those that have joined each group.
    pub members: FxHashMap<(Vlan, IpAddr), Listeners>,
    /// Those that get every group of a VLAN.
    pub routers: FxHashMap<Vlan, Listeners>,
    /// Whether a member could not be recorded. Groups that are not in the table are then flooded.
    pub is_incomplete: bool,
}

/// What a multicast packet is to snooping.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Data,
    /// A query, or a router's hello.
    Announcement,
    /// A report of IGMP versions 1 and 2 or of MLD version 1. A host that hears one keeps its own back.
    OldReport,
    /// Any other report, or a leave.
    Report,
}

fn kind_of(packet: &Packet) -> Kind {
    match (packet.protocol, packet.payload.first()) {
        (IGMP, Some(0x12 | 0x16)) | (ICMPV6, Some(131)) => Kind::OldReport,
        (IGMP, Some(0x17 | 0x22)) | (ICMPV6, Some(132 | 143)) => Kind::Report,
        (IGMP, _) | (ICMPV6, Some(130)) | (PIM, Some(0x20)) => Kind::Announcement,
        _ => Kind::Data,
    }
}

impl Bridge {
    /// Shows snooping what it needs of a frame for a group address. Returns the ports and the outputs for
    /// other switches that the frame is for, or `None` if it is for all.
    pub(super) fn listeners(&self, parsed: &Parsed, frame: &[u8]) -> Option<[PortSet; 2]> {
        let packet = Packet::of(frame)
            .filter(|packet| packet.destination.is_multicast() && !parsed.header.is_stacked)?;
        let (kind, vlan, table) =
            (kind_of(&packet), parsed.metadata.vlan, self.memory.groups.load());
        if kind != Kind::Data && parsed.metadata.input != self.policy.uplink {
            self.memory.mail.deliver(Inbox::Snooping, &parsed.metadata, frame);
        }
        let (routers, members) =
            (table.routers.get(&vlan), table.members.get(&(vlan, packet.destination)));
        let members = match kind {
            Kind::Announcement => return None,
            // With no router, the other switches that snoop must hear it.
            Kind::Report if routers.is_none() => return None,
            Kind::OldReport | Kind::Report => table.members.get(&(vlan, REPORTS)),
            Kind::Data
                if is_link_local(packet.destination)
                    || (members.is_none() && table.is_incomplete) =>
            {
                return None;
            }
            Kind::Data => members,
        };
        let all = || members.into_iter().chain(routers);
        let remote = all()
            .flat_map(|it| &it.remote)
            .filter_map(|&endpoint| self.memory.remote.output_of(endpoint));
        Some([all().fold(PortSet::EMPTY, |ports, it| ports | it.ports), remote.collect()])
    }
}
