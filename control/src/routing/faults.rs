//! What one switch has heard of the links that are down or slow.

use crate::topology::{SwitchId, Topology};
use crate::{PortId, PortSet64};

/// What a switch says of its own links. Until it has said anything, all are taken to be up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bulletin {
    /// Whose they are.
    pub switch: SwitchId,
    /// A higher one replaces a lower.
    pub version: u32,
    /// Its ports whose links are down.
    pub down: PortSet64,
    /// A bit for each link that works, and that routes should avoid if they can.
    pub slow: u32,
    /// A bit for each of its endpoints, which flips when the stations there should be forgotten.
    pub flushes: u32,
}

#[derive(Debug, Default)]
pub(super) struct Faults {
    /// In the order of their switches.
    pub bulletins: Vec<Bulletin>,
    /// The same at switches that know of the same faults, and zero if there are none.
    pub digest: u32,
    /// Whether slow links count as down.
    avoids_slow: bool,
}

impl Faults {
    pub fn of(&self, switch: SwitchId) -> Bulletin {
        let place = self.bulletins.binary_search_by_key(&switch, |bulletin| bulletin.switch);
        place.map_or(Bulletin { switch, ..Bulletin::default() }, |at| self.bulletins[at])
    }

    /// Says whether it was news. A switch that has restarted may use a version twice, so there
    /// is an order among those too.
    pub fn record(&mut self, new: Bulletin) -> bool {
        let rank = |it: Bulletin| (it.version, it.down.bits(), it.slow, it.flushes);
        if rank(new) <= rank(self.of(new.switch)) {
            return false;
        }
        match self.bulletins.binary_search_by_key(&new.switch, |bulletin| bulletin.switch) {
            Ok(place) => self.bulletins[place] = new,
            Err(place) => self.bulletins.insert(place, new),
        }
        true
    }

    fn unusable(&self, bulletin: Bulletin) -> PortSet64 {
        bulletin.down
            | PortSet64::from_bits(if self.avoids_slow { bulletin.slow.into() } else { 0 })
    }

    /// Call it after [`record`](Self::record), with whether slow links are to count as down.
    pub fn settle(&mut self, avoids_slow: bool) {
        self.avoids_slow = avoids_slow;
        let all = self.bulletins.iter().map(|&bulletin| (bulletin.switch, self.unusable(bulletin)));
        self.digest = all.filter(|(_, down)| !down.is_empty()).fold(0, |digest, (switch, down)| {
            let seed = u64::from(digest) << 32 | u64::from(switch.0);
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ down.bits()).u32(1..)
        });
    }

    /// A link is down if either end says so. A dead switch says nothing, but its neighbours do.
    pub fn is_up(&self, topology: &Topology, switch: SwitchId, port: PortId) -> bool {
        let far = topology.links(switch)[port.index()];
        let is_down = |switch, port| self.unusable(self.of(switch)).contains(port);
        self.digest == 0 || !(is_down(switch, port) || is_down(far.switch, far.port))
    }
}
