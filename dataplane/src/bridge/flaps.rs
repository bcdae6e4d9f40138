//! Addresses that keep moving.

use std::time::Duration;

use control::Instant;

use super::{Location, Station};

/// A second move within this time is a flap.
const WINDOW: Duration = Duration::from_secs(1);
const REMEMBERED: usize = 61;

/// An address's second move within a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flap {
    /// Where it is now.
    pub station: Station,
    /// Where it was.
    pub from: Location,
    /// When it moved.
    pub at: Instant,
}

/// The latest move of a few addresses. One worker's moves are half of a flap's, which is enough.
#[derive(Clone, Debug)]
pub(super) struct Flaps {
    recent: [Option<Flap>; REMEMBERED],
    pub latest: Option<Flap>,
}

impl Flaps {
    pub fn new() -> Self {
        Self { recent: [None; _], latest: None }
    }

    pub fn note_move(&mut self, moved: Flap) {
        let key = |flap: Flap| (flap.station.address, flap.station.vlan);
        let place = (moved.station.address.0 + u64::from(moved.station.vlan.number())) as usize
            % REMEMBERED;
        if self.recent[place]
            .replace(moved)
            .is_some_and(|last| key(last) == key(moved) && moved.at.since(last.at) < WINDOW)
        {
            self.latest = Some(moved);
        }
    }
}
