//! One input's virtual output queues: linked lists in one pool of descriptors.
//!
//! A VOQ is a stream of bytes cut into cells, which are requested and granted without regard to
//! where frames begin. So shares are fair in bytes, and a jumbo frame fits any length of train.

use control::{Cells, Lane, PerPort, PortId};

use crate::frame::ethernet::MIN_FRAME;

type Link = u32;

/// A short frame costs what it would on a wire, which bounds the frames in a train.
#[inline(always)]
pub(crate) fn cost(len: usize) -> u16 {
    u16::try_from(len.max(MIN_FRAME)).expect("an item is under 64 KiB")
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

/// How many of a train's items have each [`Charge`]. It is one word, so that counting needs no memory.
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
    charge: Charge,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Voq {
    head: Link,
    tail: Link,
    pub items: u32,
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
    pool: Vec<Descriptor<T>>,
    /// The free list ends at the first link past the pool.
    free: Link,
}

impl<T> Voqs<T> {
    pub fn new(capacity: usize) -> Self {
        let mut voqs = Self { queues: PerPort::default(), pool: Vec::new(), free: 0 };
        voqs.enlarge(capacity);
        voqs
    }

    pub fn enlarge(&mut self, descriptors: usize) {
        let vacant =
            |link| Descriptor { item: None, next: link + 1, bytes: 0, charge: Charge::LowLane };
        let end = self.pool.len() as Link;
        self.pool.reserve_exact(descriptors);
        self.pool.extend((end..end + descriptors as Link).map(vacant));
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
    pub fn head(&self, output: PortId, lane: Lane) -> Option<&T> {
        let voq = &self.queues[output][lane.index()];
        self.pool.get(voq.head as usize).filter(|_| voq.items > 0)?.item.as_ref()
    }

    /// The caller's budgets keep the pool from running out.
    #[inline(always)]
    pub fn push(&mut self, output: PortId, lane: Lane, item: T, bytes: u16, charge: Charge) {
        let link = self.free;
        let descriptor = &mut self.pool[link as usize];
        self.free = descriptor.next;
        (descriptor.item, descriptor.bytes, descriptor.charge) = (Some(item), bytes, charge);

        let voq = &mut self.queues[output][lane.index()];
        if voq.items == 0 {
            voq.head = link;
        } else {
            self.pool[voq.tail as usize].next = link;
        }
        voq.tail = link;
        voq.items += 1;
        voq.bytes += u32::from(bytes);
    }

    /// Charges up to `max` of a VOQ's items to `charge` instead of their lane, and returns how many.
    pub fn recharge(&mut self, output: PortId, lane: Lane, charge: Charge, max: usize) -> usize {
        let Voq { head: mut link, items, .. } = self.queues[output][lane.index()];
        let mut moved = 0;
        for _ in 0..items {
            let descriptor = &mut self.pool[link as usize];
            if descriptor.charge == Charge::of(lane) && moved < max {
                (descriptor.charge, moved) = (charge, moved + 1);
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
        Release { voq, pool: &mut self.pool, free: &mut self.free, items: Default::default() }
    }
}

/// The items of one train.
pub(crate) struct Release<'a, T> {
    voq: &'a mut Voq,
    pool: &'a mut [Descriptor<T>],
    free: &'a mut Link,
    /// Items yielded so far.
    pub items: Charges,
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
        self.voq.head = std::mem::replace(&mut descriptor.next, *self.free);
        *self.free = link;
        self.items.0 += Charges::of(descriptor.charge, 1).0;
        descriptor.item.take()
    }
}
