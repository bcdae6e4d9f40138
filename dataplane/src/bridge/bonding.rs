//! A bond, as the bridge sees it: one logical port, which has the number of its first member.
//!
//! A flow always joins the queues of the same member, whether or not that member works. It is the engine
//! that sends a failed member's queue out of another. So no frame can overtake one of its own flow.

use control::{PortId, PortSet};

use super::Policy;
use crate::frame::ip::flow_hash;

/// The most members of one bond.
pub const MAX_MEMBERS: usize = 8;

impl Policy {
    /// Makes one logical port of `members`, which have been added with the same VLANs. Unless it `spreads`,
    /// all its frames join the first member's queues.
    pub fn add_bond(&mut self, members: &[PortId], spreads: bool) {
        let [first, others @ ..] = members else { return };
        others.iter().for_each(|&member| self.followers.insert(member));
        members.iter().for_each(|&member| {
            (self.logical[member], _) = (*first, self.members_of_bonds.insert(member))
        });
        self.spreading.set(*first, spreads && !others.is_empty());
        self.bonds[*first] = members.iter().copied().collect();
    }

    /// The logical port that `port` is, or is a member of.
    #[inline(always)]
    pub fn logical(&self, port: PortId) -> PortId {
        self.logical[port]
    }

    /// The ports whose queues the frames for a logical port may join.
    #[inline]
    pub(crate) fn queues_of(&self, port: PortId) -> &[PortId] {
        match self.spreading.contains(port) {
            true => &self.bonds[port],
            false => std::slice::from_ref(&self.logical[port]),
        }
    }

    /// The one of those that this frame joins.
    #[inline(always)]
    pub(super) fn queue_for(&self, port: PortId, frame: &[u8]) -> PortId {
        match self.queues_of(port) {
            &[only] => only,
            members => {
                members[((u64::from(flow_hash(frame)) * members.len() as u64) >> 32) as usize]
            }
        }
    }

    /// `ports`, and all members of each bond that has one among them.
    #[inline]
    pub(super) fn with_whole_bonds(&self, ports: PortSet) -> PortSet {
        let members = (ports & self.members_of_bonds)
            .into_iter()
            .flat_map(|member| &self.bonds[self.logical(member)]);
        ports | members.copied().collect()
    }
}
