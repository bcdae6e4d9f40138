//! Which port each address was last seen on. Workers share one table and take no lock.
//!
//! An entry is one atomic word in an open-addressed array, so a reader sees all of it or none.
//! It is written when its address moves and once per tick of the ageing clock, not per frame,
//! which keeps its cache line shared between cores.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use control::{Instant, MAX_PORTS, PortId};

use crate::ethernet::Address;
use crate::fabric::NodeId;

/// At a quarter full, about one run of occupied slots in 10^9 is longer than `MAX_PROBES`.
const SLOTS_PER_ADDRESS: usize = 4;
const MAX_PROBES: usize = 32;
const TICKS_PER_LIFETIME: u8 = 16;

const PORT_SHIFT: u32 = 48;
const IS_NODE: u64 = 1 << 55;
const TICK_SHIFT: u32 = 56;
/// Ends a search.
const EMPTY: u64 = 0;
/// Free, but a search goes on past it. It is a group address, so it matches no station.
const VACATED: u64 = 1;

/// Where a station is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Port(PortId),
    Node(NodeId),
}

/// A bounded table of stations. When it is full, new ones are not learnt and so are flooded to.
#[derive(Debug)]
pub struct AddressTable {
    slots: Box<[AtomicU64]>,
    key: u64,
    capacity: usize,
    learnt: AtomicUsize,
    tick_length: Duration,
    tick: AtomicU64,
}

impl AddressTable {
    /// `key` should be random, so that senders cannot choose addresses that collide.
    pub fn new(capacity: usize, ageing: Duration, key: u64) -> Self {
        Self {
            slots: (0..Self::slot_count(capacity)).map(|_| AtomicU64::new(EMPTY)).collect(),
            key,
            capacity,
            learnt: AtomicUsize::new(0),
            tick_length: ageing / TICKS_PER_LIFETIME.into(),
            tick: AtomicU64::new(0),
        }
    }

    /// The memory that a table for `capacity` addresses takes.
    pub fn bytes_for(capacity: usize) -> usize {
        Self::slot_count(capacity) * size_of::<AtomicU64>()
    }

    fn slot_count(capacity: usize) -> usize {
        (capacity * SLOTS_PER_ADDRESS).next_power_of_two().max(MAX_PROBES)
    }

    /// The number of addresses in the table.
    pub fn learnt(&self) -> usize {
        self.learnt.load(Relaxed)
    }

    #[inline]
    fn slot(&self, index: usize) -> &AtomicU64 {
        &self.slots[index & (self.slots.len() - 1)]
    }

    #[inline]
    fn home(&self, address: Address) -> usize {
        let product = u128::from(address.0 ^ self.key) * 0x9e37_79b9_7f4a_7c15;
        let folded = product as u64 ^ (product >> 64) as u64;
        (folded.wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize
    }

    #[inline]
    fn find(&self, address: Address) -> Option<(&AtomicU64, u64)> {
        let home = self.home(address);
        for index in home..home + MAX_PROBES {
            let slot = self.slot(index);
            match slot.load(Relaxed) {
                EMPTY => break,
                entry if entry & Address::MASK == address.0 => return Some((slot, entry)),
                _ => {}
            }
        }
        None
    }

    /// Where a station is. `address` is not a group address.
    #[inline]
    pub(crate) fn locate(&self, address: Address) -> Option<Location> {
        let (_, entry) = self.find(address)?;
        let number = PortId::new((entry >> PORT_SHIFT) as usize % MAX_PORTS);
        Some(if entry & IS_NODE == 0 { Location::Port(number) } else { Location::Node(number) })
    }

    /// Notes that a station has just sent from there. If a race is lost, its next frame tries again.
    #[inline]
    pub(crate) fn learn(&self, address: Address, location: Location) {
        let (port, kind) = match location {
            Location::Port(port) => (port, 0),
            Location::Node(node) => (node, IS_NODE),
        };
        let tick = self.tick.load(Relaxed);
        let fresh = address.0 | kind | (port.index() as u64) << PORT_SHIFT | tick << TICK_SHIFT;
        match self.find(address) {
            Some((_, entry)) if entry == fresh => {}
            Some((slot, entry)) => _ = slot.compare_exchange(entry, fresh, Relaxed, Relaxed),
            None => self.insert(address, fresh),
        }
    }

    #[cold]
    fn insert(&self, address: Address, fresh: u64) {
        let one_more = |learnt| (learnt < self.capacity).then_some(learnt + 1);
        if self.learnt.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return;
        }
        let home = self.home(address);
        let claim = |entry| matches!(entry, EMPTY | VACATED).then_some(fresh);
        if !(home..home + MAX_PROBES)
            .any(|index| self.slot(index).fetch_update(Relaxed, Relaxed, claim).is_ok())
        {
            self.learnt.fetch_sub(1, Relaxed);
        }
    }

    /// Forgets stations that have been silent for the ageing time, or up to a sixteenth more.
    /// Call it from one thread, and not a worker's: once a tick it reads the whole table.
    pub fn age(&self, now: Instant) {
        let tick = (u128::from(now.as_nanos()) / self.tick_length.as_nanos()) as u64;
        let previous = self.tick.swap(tick, Relaxed);
        if tick == previous {
            return;
        }
        // Entries keep a tick's low byte only, which after a long pause tells nothing.
        let all_expired = tick - previous > u64::from(u8::MAX / 2);
        // Backwards, so that one sweep empties a whole run of vacated slots.
        for index in (0..self.slots.len()).rev() {
            let slot = self.slot(index);
            let entry = slot.load(Relaxed);
            let age = (tick as u8).wrapping_sub((entry >> TICK_SHIFT) as u8);
            let expired = entry > VACATED && (age > TICKS_PER_LIFETIME || all_expired);
            if expired && slot.compare_exchange(entry, VACATED, Relaxed, Relaxed).is_ok() {
                self.learnt.fetch_sub(1, Relaxed);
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

    fn station(number: u64) -> Address {
        Address(2 | number << 16)
    }

    fn second(second: u64) -> Instant {
        Instant::from_nanos(second * 1_000_000_000)
    }

    #[test]
    fn holds_its_whole_capacity_and_no_more() {
        for key in 0..8 {
            let table = AddressTable::new(65_536, AGEING, fastrand::Rng::with_seed(key).u64(..));
            let port = |number| Location::Port(PortId::new(number as usize % 32));
            (0..70_000).for_each(|number| table.learn(station(number), port(number)));
            assert_eq!(table.learnt(), 65_536);
            for number in 0..70_000 {
                assert_eq!(table.locate(station(number)), (number < 65_536).then(|| port(number)));
            }
        }
    }

    #[test]
    fn agrees_with_a_map_through_moves_and_ageing() {
        let mut rng = fastrand::Rng::with_seed(1);
        let table = AddressTable::new(256, AGEING, rng.u64(..));
        let mut model = HashMap::new();
        for now in 0..600 {
            table.age(second(now));
            model.retain(|_, &mut (_, seen)| now - seen <= 16);
            for _ in 0..10 {
                let (number, port) = (
                    rng.u64(..256),
                    [Location::Port, Location::Node][rng.usize(..2)](PortId::new(rng.usize(..64))),
                );
                table.learn(station(number), port);
                model.insert(number, (port, now));
            }
            assert_eq!(table.learnt(), model.len());
            for number in 0..256 {
                assert_eq!(table.locate(station(number)), model.get(&number).map(|entry| entry.0));
            }
        }
    }

    #[test]
    fn a_pause_as_long_as_the_tick_counter_still_expires_entries() {
        let table = AddressTable::new(16, AGEING, 7);
        table.learn(station(1), Location::Port(PortId::new(1)));
        table.age(second(256));
        assert_eq!((table.learnt(), table.locate(station(1))), (0, None));
    }
}
