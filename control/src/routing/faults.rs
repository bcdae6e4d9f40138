//! What one switch has heard of the links that are down.

use crate::topology::{SwitchId, Topology};
use crate::{PortId, PortSet64};

/// What a switch says of its own links. Until it has said anything, all are taken to be up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bulletin {
    /// Whose they are.
    pub switch: SwitchId,
    /// A higher one replaces a lower.
    pub version: u32,
    /// Its ports whose links are down.
    pub down: PortSet64,
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    /// In the order of their switches.
    pub bulletins: Vec<Bulletin>,
    /// The same at switches that know of the same faults, and zero if there are none.
    pub digest: u32,
}

impl Faults {
    pub fn of(&self, switch: SwitchId) -> Bulletin {
        let place = self.bulletins.binary_search_by_key(&switch, |bulletin| bulletin.switch);
        place.map_or(Bulletin { switch, version: 0, down: PortSet64::EMPTY }, |at| {
            self.bulletins[at]
        })
    }

    /// Says whether it was news. A switch that has restarted may use a version twice, so there
    /// is an order among those too.
    pub fn record(&mut self, new: Bulletin) -> bool {
        let old = self.of(new.switch);
        if (new.version, new.down.bits()) <= (old.version, old.down.bits()) {
            return false;
        }
        match self.bulletins.binary_search_by_key(&new.switch, |bulletin| bulletin.switch) {
            Ok(place) => self.bulletins[place] = new,
            Err(place) => self.bulletins.insert(place, new),
        }
        let faulty = self.bulletins.iter().filter(|bulletin| !bulletin.down.is_empty());
        self.digest = faulty.fold(0, |digest, &Bulletin { switch, down, .. }| {
            let seed = u64::from(digest) << 32 | u64::from(switch.0);
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ down.bits()).u32(1..)
        });
        true
    }

    /// A link is down if either end says so. A dead switch says nothing, but its neighbours do.
    pub fn is_up(&self, topology: &Topology, switch: SwitchId, port: PortId) -> bool {
        let far = topology.links(switch)[port.index()];
        self.digest == 0
            || !(self.of(switch).down.contains(port) || self.of(far.switch).down.contains(far.port))
    }
}
