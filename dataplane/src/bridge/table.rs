//! Which port each address was last seen on. Workers share one table and take no lock.
//!
//! An entry is one atomic word in an open-addressed array, so a reader sees all of it or none.
//! It is written when its address moves and once per tick of the ageing clock, not per frame,
//! which keeps its cache line shared between cores.
//!
//! The word has no room for the VLAN, so its place tells that: an address's search in each VLAN
//! begins where that in the VLAN before must end.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use control::topology::Endpoint;
use control::{Instant, MAX_PORTS, PortId};

use crate::frame::ethernet::{Address, Vlan};

/// At a quarter full, about one run of occupied slots in 10^9 is longer than `MAX_PROBES`.
const SLOTS_PER_ADDRESS: usize = 4;
const HUGEPAGE_SLOTS: usize = (2 << 20) / size_of::<AtomicU64>();
const MAX_PROBES: usize = 32;
const TICKS_PER_LIFETIME: u8 = 16;

/// An entry's top bits are the tick of its last frame, round a circle of this many, or else this.
const PINNED: u64 = 31;
const TICK_SHIFT: u32 = 59;
const LOCATION_SHIFT: u32 = 48;
const LOCATIONS: u64 = 1 << (TICK_SHIFT - LOCATION_SHIFT);
/// A station's address never has the group bit, so an entry uses it to say that the station is on
/// another switch. The location's number is then that of an endpoint.
const REMOTE: u64 = 1;
const ADDRESS: u64 = Address::MASK & !REMOTE;
/// No port has the number zero, so that an empty entry leads to none.
const FIRST: u64 = 1;
/// Ends a search.
const EMPTY: u64 = 0;
/// Free, but a search goes on past it. Its address is zero, which is no station's.
const VACATED: u64 = 1;

/// Where a station is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// Behind one of this switch's ports.
    Port(PortId),
    /// Behind a port of another switch.
    Endpoint(Endpoint),
}

impl Location {
    /// The most endpoints that a table can tell apart.
    pub const MAX_ENDPOINTS: usize = LOCATIONS as usize;

    #[inline]
    fn of(entry: u64) -> Self {
        match (entry >> LOCATION_SHIFT) % LOCATIONS {
            number if entry & REMOTE == 0 => Self::Port(PortId::new((number - FIRST) as usize)),
            number => Self::Endpoint(Endpoint(number as u32)),
        }
    }

    #[inline]
    fn bits(self) -> u64 {
        match self {
            Self::Port(port) => (FIRST + port.index() as u64) << LOCATION_SHIFT,
            Self::Endpoint(Endpoint(number)) => u64::from(number) << LOCATION_SHIFT | REMOTE,
        }
    }
}

#[inline]
fn is_pinned(entry: u64) -> bool {
    entry >> TICK_SHIFT == PINNED
}

/// An address in a VLAN, and where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Station {
    /// Its address.
    pub address: Address,
    /// The same address may be elsewhere in another.
    pub vlan: Vlan,
    /// Where it is.
    pub location: Location,
}

/// What became of a station that has sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Learning {
    InPlace,
    MovedFrom(Location),
    /// It is pinned elsewhere, or the table is full.
    Refused,
}

/// A bounded table of stations. When it is full, new ones are not learnt and so are flooded to.
#[derive(Debug)]
pub struct AddressTable {
    /// The slots are the end of this, from the boundary of a hugepage if they fill one.
    memory: Vec<AtomicU64>,
    first_slot: usize,
    key: u64,
    capacity: usize,
    learnt: AtomicUsize,
    tick_length: Duration,
    tick: AtomicU64,
    /// The tick as an entry has it.
    stamp: AtomicU64,
}

/// Searches a table. It has copies of what a search needs, which a loop keeps in registers.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    slots: &'a [AtomicU64],
    key: u64,
    stamp: u64,
}

/// All but the address, of an entry that has just been learnt at some location.
#[derive(Clone, Copy)]
pub(super) struct Freshness(u64);

/// The first entry that a search has looked at.
#[derive(Clone, Copy, Default)]
pub(super) struct Probe(u64);

impl Probe {
    /// The port, if this is the entry of `address` and that is behind a port of this switch.
    /// `address` is not a group address.
    #[inline(always)]
    pub fn port_of(self, address: Address) -> Option<PortId> {
        let index = ((self.0 >> LOCATION_SHIFT) % LOCATIONS).wrapping_sub(FIRST) as usize;
        if self.0 & Address::MASK != address.0 || index >= MAX_PORTS {
            return None;
        }
        Some(PortId::new(index))
    }

    /// The same for an address that is behind a port of another switch.
    #[inline(always)]
    pub fn endpoint_of(self, address: Address) -> Option<Endpoint> {
        let is_its_entry = self.0 & Address::MASK == address.0 | REMOTE && self.0 != VACATED;
        is_its_entry.then_some(Endpoint(((self.0 >> LOCATION_SHIFT) % LOCATIONS) as u32))
    }
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn home(self, address: Address, vlan: Vlan) -> usize {
        let product = u128::from(address.0 ^ self.key) * 0x9e37_79b9_7f4a_7c15;
        let folded = product as u64 ^ (product >> 64) as u64;
        (folded.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize
            + usize::from(vlan.number()) * MAX_PROBES
    }

    #[inline(always)]
    fn find(self, address: Address, vlan: Vlan) -> Option<(&'a AtomicU64, u64)> {
        let (home, last) = (self.home(address, vlan), self.slots.len().checked_sub(1)?);
        for probe in 0..MAX_PROBES {
            let slot = &self.slots[(home + probe) & last];
            match slot.load(Relaxed) {
                EMPTY => break,
                entry if entry & ADDRESS == address.0 => return Some((slot, entry)),
                _ => {}
            }
        }
        None
    }

    /// Where a station is. `address` must be one that a station can have.
    #[inline(always)]
    pub fn locate(self, address: Address, vlan: Vlan) -> Option<Location> {
        Some(Location::of(self.find(address, vlan)?.1))
    }

    #[inline(always)]
    pub fn freshness(self, location: Location) -> Freshness {
        Freshness(location.bits() | self.stamp)
    }

    /// Reads, for each address, the first entry that its search would look at, which is nearly
    /// always its own. This loop has no branch, so the CPU waits for all of its cache misses together.
    #[inline(never)]
    pub fn probe(self, addresses: &[Address], vlan: Vlan, entries: &mut [Probe]) {
        let Some(last) = self.slots.len().checked_sub(1) else { return };
        for (&address, entry) in addresses.iter().zip(entries) {
            *entry = Probe(self.slots[self.home(address, vlan) & last].load(Relaxed));
        }
    }

    /// Whether it is there, and learning it would change nothing. `address` is not a group address.
    #[inline(always)]
    pub fn is_fresh(
        self,
        address: Address,
        vlan: Vlan,
        first: Probe,
        Freshness(bits): Freshness,
    ) -> bool {
        first.0 == address.0 | bits || self.is_fresh_anywhere(address, vlan, bits)
    }

    #[cold]
    #[inline(never)]
    fn is_fresh_anywhere(self, address: Address, vlan: Vlan, bits: u64) -> bool {
        let fresh = address.0 | bits;
        self.find(address, vlan)
            .is_some_and(|(_, entry)| entry == fresh || entry == fresh | PINNED << TICK_SHIFT)
    }
}

impl AddressTable {
    /// `key` should be random, so that senders cannot choose addresses that collide.
    pub fn new(capacity: usize, ageing: Duration, key: u64) -> Self {
        let count = Self::slot_count(capacity);
        let alignment = if count >= HUGEPAGE_SLOTS { HUGEPAGE_SLOTS } else { 1 };
        let mut memory = Vec::<AtomicU64>::with_capacity(count + alignment);
        let first_slot =
            (memory.as_ptr().addr() / size_of::<AtomicU64>()).wrapping_neg() % alignment;
        memory.resize_with(first_slot + count, || AtomicU64::new(EMPTY));
        Self {
            memory,
            first_slot,
            key,
            capacity,
            learnt: AtomicUsize::new(0),
            tick_length: ageing / TICKS_PER_LIFETIME.into(),
            tick: AtomicU64::new(0),
            stamp: AtomicU64::new(0),
        }
    }

    /// The memory that a table for `capacity` addresses takes.
    pub fn bytes_for(capacity: usize) -> usize {
        Self::slot_count(capacity) * size_of::<AtomicU64>()
    }

    fn slot_count(capacity: usize) -> usize {
        (capacity * SLOTS_PER_ADDRESS).next_power_of_two().max(Vlan::COUNT * MAX_PROBES)
    }

    /// Its memory. Searches touch that at random, so they are much quicker if it is in hugepages.
    #[inline(always)]
    pub fn slots(&self) -> &[AtomicU64] {
        &self.memory[self.first_slot..]
    }

    /// The number of addresses in the table.
    pub fn learnt(&self) -> usize {
        self.learnt.load(Relaxed)
    }

    #[inline]
    fn slot(&self, index: usize) -> &AtomicU64 {
        &self.slots()[index & (self.slots().len() - 1)]
    }

    #[inline(always)]
    pub(super) fn reader(&self) -> Reader<'_> {
        Reader { slots: self.slots(), key: self.key, stamp: self.stamp.load(Relaxed) }
    }

    #[inline(always)]
    fn entry_for(&self, station: Station) -> u64 {
        station.address.0 | station.location.bits() | self.stamp.load(Relaxed)
    }

    /// Learns a station that another switch had learnt, unless there is no room for it.
    pub fn restore(&self, station: Station) {
        self.learn(station);
    }

    /// Notes that a station has just sent. If a race is lost, its next frame tries again.
    #[inline]
    pub(super) fn learn(&self, station: Station) -> Learning {
        let (Station { address, vlan, location }, fresh) = (station, self.entry_for(station));
        let Some((slot, entry)) = self.reader().find(address, vlan) else {
            return if self.insert(self.reader().home(address, vlan), fresh, self.capacity) {
                Learning::InPlace
            } else {
                Learning::Refused
            };
        };
        let is_pinned = is_pinned(entry);
        if entry != fresh && !is_pinned {
            _ = slot.compare_exchange(entry, fresh, Relaxed, Relaxed);
        }
        match Location::of(entry) {
            before if before == location => Learning::InPlace,
            _ if is_pinned => Learning::Refused,
            before => Learning::MovedFrom(before),
        }
    }

    #[cold]
    fn insert(&self, home: usize, fresh: u64, capacity: usize) -> bool {
        let one_more = |learnt| (learnt < capacity).then_some(learnt + 1);
        if self.learnt.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return false;
        }
        let claim = |entry| matches!(entry, EMPTY | VACATED).then_some(fresh);
        let is_in = (home..home + MAX_PROBES)
            .any(|index| self.slot(index).fetch_update(Relaxed, Relaxed, claim).is_ok());
        if !is_in {
            self.learnt.fetch_sub(1, Relaxed);
        }
        is_in
    }

    fn vacate(&self, slot: &AtomicU64, entry: u64) {
        if slot.compare_exchange(entry, VACATED, Relaxed, Relaxed).is_ok() {
            self.learnt.fetch_sub(1, Relaxed);
        }
    }

    fn ticks_since(&self, entry: u64) -> u8 {
        (((self.stamp.load(Relaxed) >> TICK_SHIFT) + PINNED - (entry >> TICK_SHIFT)) % PINNED) as u8
    }

    /// Puts a station in for good, even if the table is full. It does not move or age.
    pub fn pin(&self, Station { address, vlan, location }: Station) {
        let entry = address.0 | location.bits() | PINNED << TICK_SHIFT;
        // A worker may be learning it just now, in an earlier slot.
        for _ in 0..2 {
            match self.reader().find(address, vlan) {
                Some((slot, _)) => slot.store(entry, Relaxed),
                None => _ = self.insert(self.reader().home(address, vlan), entry, usize::MAX),
            }
        }
    }

    fn occupied(&self) -> impl Iterator<Item = (&AtomicU64, u64, Station)> {
        self.slots().iter().enumerate().filter_map(|(index, slot)| {
            let entry = Some(slot.load(Relaxed)).filter(|&entry| entry > VACATED)?;
            let address = Address(entry & ADDRESS);
            let distance =
                index.wrapping_sub(self.reader().home(address, Vlan::NONE)) % self.slots().len();
            let vlan = Vlan::new((distance / MAX_PROBES) as u16);
            Some((slot, entry, Station { address, vlan, location: Location::of(entry) }))
        })
    }

    /// Every station, with how long it has been silent to a sixteenth of the ageing time, or with
    /// `None` if it is pinned.
    pub fn stations(&self) -> impl Iterator<Item = (Station, Option<Duration>)> {
        let silence =
            |entry| (!is_pinned(entry)).then(|| self.tick_length * self.ticks_since(entry).into());
        self.occupied().map(move |(_, entry, station)| (station, silence(entry)))
    }

    /// Forgets those that `is_gone` chooses, which is also told whether each is pinned. It reads
    /// the whole table.
    pub fn forget(&self, is_gone: impl Fn(Station, bool) -> bool) {
        let gone =
            self.occupied().filter(|&(_, entry, station)| is_gone(station, is_pinned(entry)));
        gone.for_each(|(slot, entry, _)| self.vacate(slot, entry));
    }

    /// Forgets stations that have been silent for the ageing time, or up to a sixteenth more.
    /// Call it from one thread, and not a worker's: once a tick it reads the whole table.
    pub fn age(&self, now: Instant) {
        let tick = (u128::from(now.as_nanos()) / self.tick_length.as_nanos()) as u64;
        let previous = self.tick.swap(tick, Relaxed);
        if tick == previous {
            return;
        }
        self.stamp.store((tick % PINNED) << TICK_SHIFT, Relaxed);
        // After a long pause, an entry's place on the circle tells nothing.
        let all_expired = tick - previous + u64::from(TICKS_PER_LIFETIME) >= PINNED;
        // Backwards, so that one sweep empties a whole run of vacated slots.
        for index in (0..self.slots().len()).rev() {
            let slot = self.slot(index);
            let entry = slot.load(Relaxed);
            let age = self.ticks_since(entry);
            let expired =
                entry > VACATED && !is_pinned(entry) && (age > TICKS_PER_LIFETIME || all_expired);
            if expired {
                self.vacate(slot, entry);
            }
            if entry != EMPTY && self.slot(index + 1).load(Relaxed) == EMPTY {
                _ = slot.compare_exchange(VACATED, EMPTY, Relaxed, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    const AGEING: Duration = Duration::from_secs(16);

    fn station(number: u64, vlan: u16, location: Location) -> Station {
        Station { address: Address(2 | number << 16), vlan: Vlan::new(vlan), location }
    }

    fn port(number: u64) -> Location {
        Location::Port(PortId::new(number as usize % 32))
    }

    fn second(second: u64) -> Instant {
        Instant::from_nanos(second * 1_000_000_000)
    }

    #[test]
    fn holds_its_whole_capacity_and_no_more() {
        for key in 0..8 {
            let table = AddressTable::new(65_536, AGEING, fastrand::Rng::with_seed(key).u64(..));
            // Either one VLAN, or a few addresses that are in every VLAN.
            let vlans = [1, 4096][key as usize % 2];
            let stations = || (0..70_000).map(|n| station(n / vlans, (n % vlans) as u16, port(n)));
            stations().for_each(|station| _ = table.learn(station));
            assert_eq!(table.learnt(), 65_536);
            for (index, Station { address, vlan, location }) in stations().enumerate() {
                assert_eq!(
                    table.reader().locate(address, vlan),
                    (index < 65_536).then_some(location)
                );
            }
        }
    }

    #[test]
    fn agrees_with_a_map_through_moves_and_ageing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let table = AddressTable::new(256, AGEING, rng.u64(..));
        let mut model = HashMap::new();
        for now in 0..100 {
            table.age(second(now));
            model.retain(|_, &mut (_, seen)| now - seen <= 16);
            for _ in 0..10 {
                let far = Location::Endpoint(Endpoint(rng.u32(..Location::MAX_ENDPOINTS as u32)));
                let port = PortId::new(rng.usize(..MAX_PORTS));
                let location = [Location::Port(port), far][rng.usize(..2)];
                let station = station(rng.u64(..64), [0, 1, 2, 4095][rng.usize(..4)], location);
                let before = model.insert((station.address, station.vlan), (location, now));
                assert_eq!(
                    table.learn(station),
                    before
                        .map(|entry| entry.0)
                        .filter(|&was| was != location)
                        .map_or(Learning::InPlace, Learning::MovedFrom)
                );
            }
            assert_eq!((table.learnt(), table.stations().count()), (model.len(), model.len()));
            for (Station { address, vlan, location }, silence) in table.stations() {
                assert_eq!(model[&(address, vlan)], (location, now - silence.unwrap().as_secs()));
                assert_eq!(table.reader().locate(address, vlan), Some(location));
            }
        }
    }

    #[test]
    fn only_a_pinned_station_outlasts_a_move_and_a_pause_as_long_as_the_tick_counter() {
        let (table, pinned) = (AddressTable::new(1, AGEING, 7), station(2, 9, port(2)));
        table.learn(station(1, 0, port(1)));
        table.pin(pinned);
        assert_eq!(table.learn(Station { location: port(3), ..pinned }), Learning::Refused);
        table.age(second(PINNED));
        assert_eq!(table.stations().collect::<Vec<_>>(), [(pinned, None)]);
        table.forget(|station, is_pinned| is_pinned && station.location == port(2));
        assert_eq!(table.learnt(), 0);
    }
}
