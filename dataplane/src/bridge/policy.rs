//! What the bridge has been told about its ports. A new one replaces it whole.

use std::time::Duration;

use arrayvec::ArrayVec;
use control::{PerPort, PortId, PortSet};

use super::{MAX_MEMBERS, Mirror};
use crate::frame::ethernet::{MAX_FRAME, Priorities, Vlan};

/// The VLANs that a port carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tagging {
    /// All of them, and frames that are in none. Tags pass untouched.
    Transparent,
    /// One, untagged.
    Access(Vlan),
    /// These with their tags, and perhaps a native one without.
    Trunk(Vec<Vlan>, Option<Vlan>),
}

impl Tagging {
    /// The VLAN of a frame that arrives without a tag.
    pub fn untagged(&self) -> Vlan {
        match *self {
            Self::Access(vlan) | Self::Trunk(_, Some(vlan)) => vlan,
            Self::Transparent | Self::Trunk(_, None) => Vlan::NONE,
        }
    }

    /// All that it carries.
    pub fn vlans(&self) -> impl Iterator<Item = Vlan> + '_ {
        let (all, tagged, untagged) = match self {
            Self::Transparent => (Vlan::OF_ENDPOINTS.number(), &[][..], None),
            Self::Access(vlan) => (0, &[][..], Some(*vlan)),
            Self::Trunk(tagged, native) => (0, &tagged[..], *native),
        };
        let tagged = tagged.iter().copied().filter(move |&vlan| Some(vlan) != untagged);
        (0..all).map(Vlan::new).chain(untagged).chain(tagged)
    }

    /// Whether the port is in `vlan`.
    pub fn carries(&self, vlan: Vlan) -> bool {
        match self {
            Self::Transparent => true,
            Self::Access(own) => *own == vlan,
            Self::Trunk(tagged, native) => tagged.contains(&vlan) || *native == Some(vlan),
        }
    }
}

/// The settings of one port.
#[derive(Clone, Copy, Debug)]
pub struct PortRules {
    /// The longest frame, in or out.
    pub max_frame: usize,
    /// The mean time that must pass between two of its frames that are flooded.
    pub storm_gap: Option<Duration>,
    /// Whether PAUSE and PFC frames are meant for it.
    pub obeys_pauses: bool,
}

impl Default for PortRules {
    fn default() -> Self {
        Self { max_frame: MAX_FRAME, storm_gap: None, obeys_pauses: false }
    }
}

/// The ports of one VLAN.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Members {
    pub all: PortSet,
    /// Those that its frames leave with a tag.
    pub tagged: PortSet,
    /// Whether any port has its frames with a tag, and whether any has them without.
    pub has_tagged: bool,
    pub has_untagged: bool,
}

/// The settings of a whole bridge.
#[derive(Debug)]
pub struct Policy {
    /// The priorities of the high lane.
    pub high: Priorities,
    /// Whether frames that meet congestion are marked.
    pub ecn: bool,
    /// Whether a port that an address moves to is probed for a loop.
    pub loop_detection: bool,
    /// Whether [`Vlan::OF_ENDPOINTS`] is kept for them. No transparent port is then in it, none of its frames is
    /// flooded, and one may leave by the port that it came by. Set it before ports are added.
    pub has_endpoints: bool,
    /// Whether BPDUs are for this switch. If not, they are flooded.
    pub has_spanning_tree: bool,
    /// Whether LLDP's frames are read.
    pub has_lldp: bool,
    /// Whether frames for groups go only to their members.
    pub has_snooping: bool,
    /// Stands for all other nodes, in the ledger too.
    pub(super) uplink: PortId,
    pub(super) rules: PerPort<PortRules>,
    /// The longest frame that every port takes.
    pub(super) fits_all: usize,
    pub(super) untagged: PerPort<Vlan>,
    pub(super) ports: PortSet,
    pub(super) trunks: PortSet,
    vlans: Box<[Members; Vlan::COUNT]>,
    /// For a member of a bond, the first member. Any other port is its own.
    pub(super) logical: PerPort<PortId>,
    /// By logical port. It is empty for one that is no bond.
    pub(super) bonds: PerPort<ArrayVec<PortId, MAX_MEMBERS>>,
    pub(super) members_of_bonds: PortSet,
    /// The members that are not the first of their bond.
    pub(super) followers: PortSet,
    /// The bonds whose flows are hashed over their members.
    pub(super) spreading: PortSet,
    pub(super) mirrors: Vec<Mirror>,
    /// The ports whose frames may be mirrored, and so cannot take the fast path.
    pub(super) mirrored_inputs: PortSet,
    pub(super) mirrored_outputs: PortSet,
}

impl Policy {
    /// It has no ports. Those that are added are numbered below `uplink`.
    pub fn new(uplink: PortId) -> Self {
        let mut policy = Self {
            high: Priorities(0xf0),
            ecn: true,
            loop_detection: true,
            has_endpoints: false,
            has_spanning_tree: false,
            has_lldp: false,
            has_snooping: false,
            logical: PerPort::from_fn(|port| port),
            bonds: PerPort::default(),
            members_of_bonds: PortSet::EMPTY,
            followers: PortSet::EMPTY,
            spreading: PortSet::EMPTY,
            mirrors: Vec::new(),
            mirrored_inputs: PortSet::EMPTY,
            mirrored_outputs: PortSet::EMPTY,
            uplink,
            rules: PerPort::default(),
            fits_all: MAX_FRAME,
            untagged: PerPort::default(),
            ports: PortSet::EMPTY,
            trunks: PortSet::EMPTY,
            vlans: vec![Members::default(); Vlan::COUNT].try_into().expect("it has that length"),
        };
        policy.add(uplink, &Tagging::Transparent, PortRules::default());
        policy
    }

    /// Frames go only to and from the ports that have been added.
    pub fn add(&mut self, port: PortId, tagging: &Tagging, rules: PortRules) {
        (self.rules[port], self.untagged[port]) = (rules, tagging.untagged());
        self.fits_all = self.fits_all.min(rules.max_frame);
        self.ports.insert(port);
        self.trunks.set(port, matches!(tagging, Tagging::Trunk(..)));
        let mut join = |vlan: Vlan| {
            let members = &mut self.vlans[usize::from(vlan.number())];
            members.all.insert(port);
            let is_tagged = vlan != tagging.untagged();
            members.tagged.set(port, is_tagged);
            *if is_tagged { &mut members.has_tagged } else { &mut members.has_untagged } = true;
        };
        match tagging {
            Tagging::Transparent => (0..Vlan::COUNT as u16 - u16::from(self.has_endpoints))
                .map(Vlan::new)
                .for_each(join),
            Tagging::Access(vlan) => join(*vlan),
            Tagging::Trunk(tagged, native) => tagged.iter().chain(native).copied().for_each(join),
        }
    }

    /// What other switches are told of `port`: the one VLAN that it is in, or [`Vlan::NONE`] if it may be in
    /// several. It is `None` if they are to send it nothing.
    pub fn announced_vlan(&self, port: PortId) -> Option<Vlan> {
        let is_open = (self.ports - self.followers).without(self.uplink).contains(port)
            && self.mirrors.iter().all(|mirror| mirror.to != port);
        is_open.then(|| if self.trunks.contains(port) { Vlan::NONE } else { self.untagged[port] })
    }

    #[inline]
    pub(super) fn is_of_endpoints(&self, vlan: Vlan) -> bool {
        self.has_endpoints && vlan == Vlan::OF_ENDPOINTS
    }

    #[inline]
    pub(super) fn members(&self, vlan: Vlan) -> &Members {
        &self.vlans[usize::from(vlan.number())]
    }
}
