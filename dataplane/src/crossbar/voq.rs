//! One input's virtual output queues: linked lists in one pool of descriptors.
//!
//! A VOQ is a stream of bytes cut into cells, which are requested and granted without regard to
//! where frames begin. So shares are fair in bytes, and a jumbo frame fits any length of train.

use control::{Cells, Lane, PerPort, PortId};

use crate::frame::ethernet::{MAX_FRAME, MIN_FRAME};

type Link = u32;

/// A short frame costs what it would on a wire, which bounds the frames in a train.
#[inline(always)]
pub(crate) fn cost(len: usize) -> u16 {
    u16::try_from(len.max(MIN_FRAME)).expect("an item is under 64 KiB")
}

/// How many places an item takes in a budget of frames. One that is longer than any frame stands
/// for several, and counts as the standard frames that its bytes would fill.
#[inline(always)]
pub(crate) fn weight(bytes: u16) -> u8 {
    const STANDARD_FRAME: u16 = 1500;
    if usize::from(bytes) > MAX_FRAME { (bytes / STANDARD_FRAME) as u8 } else { 1 }
}

/// Which of its input's budgets an item is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    LowLane,
    HighLane,
    /// For an output that has no right to hold the input.
    Lossy,
    Flood,
}

impl Charge {
    pub const COUNT: usize = 4;

    #[inline]
    pub fn of(lane: Lane) -> Self {
        match lane {
            Lane::Low => Self::LowLane,
            Lane::High => Self::HighLane,
        }
    }
}

/// The [`weight`] of a train's items under each [`Charge`]. It is one word, so that counting needs no memory.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charges(u64);

impl Charges {
    /// A train has far fewer items than these bits can count.
    const BITS: usize = u16::BITS as usize;

    #[inline(always)]
    pub fn of(charge: Charge, items: usize) -> Self {
        Self((items as u64) << (Self::BITS * charge as usize))
    }

    #[inline(always)]
    pub fn get(self, charge: Charge) -> usize {
        ((self.0 >> (Self::BITS * charge as usize)) as u16).into()
    }
}

#[derive(Debug)]
struct Descriptor<T> {
    item: Option<T>,
    /// The next in its queue, or in the free list. Stale at the tail of either.
    next: Link,
    bytes: u16,
    weight: u8,
    charge: Charge,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Voq {
    head: Link,
    tail: Link,
    items: u32,
    weight: u32,
    bytes: u32,
    /// Bytes that have been let across towards the head item, which has not left yet.
    deficit: u32,
    /// Cells requested and not yet granted.
    pub requested: Cells,
}

impl Voq {
    /// Cells that are queued and not yet requested.
    #[inline]
    pub fn unrequested(&self) -> Cells {
        Cells::covering(self.bytes - self.deficit) - self.requested
    }
}

#[derive(Debug)]
pub(crate) struct Voqs<T> {
    queues: PerPort<[Voq; Lane::COUNT]>,
    /// It grows within its capacity, so that memory is not touched until it is needed.
    pool: Vec<Descriptor<T>>,
    /// The free list ends at the first link past the pool.
    free: Link,
}

impl<T> Voqs<T> {
    pub fn new(capacity: usize) -> Self {
        Self { queues: PerPort::default(), pool: Vec::with_capacity(capacity), free: 0 }
    }

    /// Gives back the memory that it has touched. Every queue must be empty.
    pub fn release_memory(&mut self) {
        if !self.pool.is_empty() {
            (self.pool, self.free) = (Vec::with_capacity(self.pool.capacity()), 0);
        }
    }

    #[inline]
    pub fn get(&mut self, output: PortId, lane: Lane) -> &mut Voq {
        &mut self.queues[output][lane.index()]
    }

    #[inline]
    pub fn items(&self, output: PortId, lane: Lane) -> usize {
        self.queues[output][lane.index()].items as usize
    }

    #[inline]
    pub fn weight(&self, output: PortId, lane: Lane) -> usize {
        self.queues[output][lane.index()].weight as usize
    }

    #[inline]
    pub fn head(&self, output: PortId, lane: Lane) -> Option<&T> {
        let voq = &self.queues[output][lane.index()];
        self.pool.get(voq.head as usize).filter(|_| voq.items > 0)?.item.as_ref()
    }

    /// The caller's budgets keep the pool within its capacity.
    #[inline(always)]
    pub fn push(&mut self, output: PortId, lane: Lane, item: T, bytes: u16, charge: Charge) {
        // The budget for flooded copies counts references, since they share their bytes.
        let weight = if charge == Charge::Flood { 1 } else { weight(bytes) };
        let link = self.free;
        if link as usize == self.pool.len() {
            self.pool.push(Descriptor { item: None, next: link + 1, bytes, weight, charge });
        }
        let descriptor = &mut self.pool[link as usize];
        self.free = descriptor.next;
        (descriptor.item, descriptor.bytes) = (Some(item), bytes);
        (descriptor.weight, descriptor.charge) = (weight, charge);
        let voq = &mut self.queues[output][lane.index()];
        if voq.items == 0 {
            voq.head = link;
        } else {
            self.pool[voq.tail as usize].next = link;
        }
        voq.tail = link;
        voq.items += 1;
        voq.weight += u32::from(weight);
        voq.bytes += u32::from(bytes);
    }

    /// Charges a VOQ's items to `charge` instead of their lane, up to a weight of `max`, and returns that weight.
    pub fn recharge(&mut self, output: PortId, lane: Lane, charge: Charge, max: usize) -> usize {
        let Voq { head: mut link, items, .. } = self.queues[output][lane.index()];
        let mut moved = 0;
        for _ in 0..items {
            let descriptor = &mut self.pool[link as usize];
            let more = moved + usize::from(descriptor.weight);
            if descriptor.charge == Charge::of(lane) && more <= max {
                (descriptor.charge, moved) = (charge, more);
            }
            link = descriptor.next;
        }
        moved
    }

    /// Lets `cells` across, and yields the items whose last byte is among them.
    #[inline]
    pub fn release(&mut self, output: PortId, lane: Lane, cells: Cells) -> Release<'_, T> {
        let voq = &mut self.queues[output][lane.index()];
        // What is left of the last cell is padding, not credit towards later items.
        voq.deficit = (voq.deficit + cells.bytes()).min(voq.bytes);
        Release {
            voq,
            pool: &mut self.pool,
            free: &mut self.free,
            items: 0,
            charges: Charges::default(),
        }
    }
}

/// The items of one train.
pub(crate) struct Release<'a, T> {
    voq: &'a mut Voq,
    pool: &'a mut [Descriptor<T>],
    free: &'a mut Link,
    /// Items yielded so far.
    pub items: usize,
    pub charges: Charges,
}

impl<T> Iterator for Release<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.voq.deficit == 0 {
            return None;
        }
        let link = self.voq.head;
        let descriptor = &mut self.pool[link as usize];
        let bytes = u32::from(descriptor.bytes);
        self.voq.deficit = self.voq.deficit.checked_sub(bytes)?;
        self.voq.bytes -= bytes;
        self.voq.items -= 1;
        self.voq.weight -= u32::from(descriptor.weight);
        self.voq.head = std::mem::replace(&mut descriptor.next, *self.free);
        *self.free = link;
        self.items += 1;
        self.charges.0 += Charges::of(descriptor.charge, descriptor.weight.into()).0;
        descriptor.item.take()
    }
}
