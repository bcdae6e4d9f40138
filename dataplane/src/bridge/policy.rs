//! What the bridge has been told about its ports. A new one replaces it whole.

use std::time::Duration;

use control::{PerPort, PortId, PortSet};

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
    /// Stands for all other nodes, in the ledger too.
    pub(super) uplink: PortId,
    pub(super) rules: PerPort<PortRules>,
    /// The longest frame that every port takes.
    pub(super) fits_all: usize,
    pub(super) untagged: PerPort<Vlan>,
    pub(super) ports: PortSet,
    pub(super) trunks: PortSet,
    vlans: Box<[Members; Vlan::COUNT]>,
}

impl Policy {
    /// It has no ports. Those that are added are numbered below `uplink`.
    pub fn new(uplink: PortId) -> Self {
        let mut policy = Self {
            high: Priorities(0xf0),
            ecn: true,
            loop_detection: true,
            has_endpoints: false,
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

    /// The one VLAN that `port` is in, or [`Vlan::NONE`] if it may be in several.
    pub fn only_vlan(&self, port: PortId) -> Vlan {
        if self.trunks.contains(port) { Vlan::NONE } else { self.untagged[port] }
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
