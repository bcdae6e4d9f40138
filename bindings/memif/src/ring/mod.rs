//! The rings of descriptors in shared memory.
//!
//! The client always writes `head`, and the server `tail`. So on the way to the server the client
//! publishes frames and the server returns room. On the way back the client publishes room, as empty
//! buffers, and the server returns them filled.

mod receive;
mod transmit;

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};

pub use self::receive::RxRing;
pub use self::transmit::{Pushed, TxRing};
use crate::channel::End;
use crate::connection::Connection;
use crate::message::RingPlace;

pub(crate) const MAX_LOG2_SLOTS: u8 = 14;
const COOKIE: u32 = 0x03e3_1f20;
/// In a ring's flags: its reader polls, and wants no interrupts.
const MASK_INTERRUPT: u16 = 1;
/// In a descriptor's flags: the frame goes on in the next buffer.
const NEXT: u16 = 1;

#[repr(C)]
struct Header {
    cookie: AtomicU32,
    flags: AtomicU16,
    head: AtomicU16,
    _rest_of_line: [AtomicU16; 28],
    tail: AtomicU16,
    _rest_of_next_line: [AtomicU16; 31],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Descriptor {
    pub flags: u16,
    pub region: u16,
    pub length: u32,
    pub offset: u32,
    pub metadata: u32,
}

pub(crate) fn ring_bytes(log2_slots: u8) -> u32 {
    (size_of::<Header>() + (size_of::<Descriptor>() << log2_slots)) as u32
}

/// Where a client has put a ring's buffers. It does not read that back from the descriptors.
#[derive(Clone, Copy, serde::Deserialize, serde::Serialize)]
pub(crate) struct OwnBuffers {
    pub first: u32,
    pub stride: u32,
    pub len: u32,
}

/// What both directions have in common.
pub(crate) struct Ring {
    header: NonNull<Header>,
    mask: u16,
    /// Unless this end is the server.
    own: Option<OwnBuffers>,
    connection: Arc<Connection>,
}

// SAFETY: its pointers are into regions that its connection keeps mapped.
unsafe impl Send for Ring {}

impl Ring {
    fn new(
        connection: &Arc<Connection>,
        place: RingPlace,
        own: Option<OwnBuffers>,
        is_new: bool,
    ) -> Result<Self, End> {
        let region = connection.regions.get(usize::from(place.region));
        let header = region
            .filter(|_| place.log2_slots <= MAX_LOG2_SLOTS)
            .and_then(|region| region.span(place.offset, ring_bytes(place.log2_slots)))
            .map(NonNull::cast::<Header>)
            .filter(|header| header.is_aligned())
            .ok_or_else(|| End::refused("A ring is not within its region"))?;
        let ring =
            Self { header, mask: (1 << place.log2_slots) - 1, own, connection: connection.clone() };
        if own.is_some() && is_new {
            ring.header().cookie.store(COOKIE, Ordering::Relaxed);
            // A server may look at any descriptor as soon as it has the ring.
            (0..=ring.mask).for_each(|slot| {
                ring.write(slot, ring.own_descriptor(slot).expect("it is a client's"))
            });
        }
        match ring.header().cookie.load(Ordering::Relaxed) {
            COOKIE => Ok(ring),
            _ => Err(End::refused("A ring has the wrong cookie")),
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: it is mapped and aligned, and all of it is atomic.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn slots(&self) -> u16 {
        self.mask + 1
    }

    /// The counter that this end writes, and the one that it reads.
    #[inline(always)]
    pub(crate) fn counters(&self) -> [&AtomicU16; 2] {
        let Header { head, tail, .. } = self.header();
        if self.own.is_some() { [head, tail] } else { [tail, head] }
    }

    #[inline(always)]
    fn place(&self, slot: u16) -> NonNull<Descriptor> {
        // SAFETY: `new` has checked that the header and all descriptors are in the region.
        unsafe { self.header.add(1).cast::<Descriptor>().add((slot & self.mask).into()) }
    }

    /// A private copy, which the peer cannot change once it has been checked.
    #[inline(always)]
    pub(crate) fn read(&self, slot: u16) -> Descriptor {
        // SAFETY: it is mapped and aligned, and any bytes are a descriptor.
        unsafe { self.place(slot).read_volatile() }
    }

    #[inline(always)]
    pub(crate) fn write(&self, slot: u16, descriptor: Descriptor) {
        // SAFETY: it is mapped and aligned, and no reference to it exists.
        unsafe { self.place(slot).write(descriptor) }
    }

    /// The empty buffer that a client has for `slot`.
    #[inline(always)]
    fn own_descriptor(&self, slot: u16) -> Option<Descriptor> {
        let OwnBuffers { first, stride, len } = self.own?;
        let offset = first + u32::from(slot & self.mask) * stride;
        Some(Descriptor { flags: 0, region: 0, length: len, offset, metadata: 0 })
    }

    /// The descriptor's buffer, if all of it is in a region.
    #[inline(always)]
    fn buffer(&self, descriptor: Descriptor) -> Option<NonNull<u8>> {
        self.connection
            .regions
            .get(usize::from(descriptor.region))?
            .span(descriptor.offset, descriptor.length)
    }
}

/// Asks for the cache line at `address`, which the peer's CPU probably has.
#[inline(always)]
fn prefetch<const FOR_WRITING: bool>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and CPUs without `prefetchw` ignore it.
    unsafe {
        match FOR_WRITING {
            true => {
                std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags))
            }
            false => {
                std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0)
            }
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// The rings of one connection. They keep its memory mapped, and do nothing once it has ended.
pub struct Rings {
    /// At least one.
    pub receive: Vec<RxRing>,
    /// The only one that this end writes.
    pub transmit: TxRing,
}

impl Rings {
    /// A client's `buffers` begin with those of the ring that it writes.
    pub(crate) fn new(
        connection: &Arc<Connection>,
        receive: Vec<(RingPlace, OwnedFd)>,
        transmit: RingPlace,
        buffers: Option<OwnBuffers>,
        is_new: bool,
    ) -> Result<Self, End> {
        let read = |(place, interrupt): (RingPlace, _)| {
            let earlier = (1 + u32::from(place.index)) << transmit.log2_slots;
            let own =
                buffers.map(|own| OwnBuffers { first: own.first + earlier * own.stride, ..own });
            Ok(RxRing::new(Ring::new(connection, place, own, is_new)?, interrupt))
        };
        let transmit = TxRing::new(Ring::new(connection, transmit, buffers, is_new)?);
        Ok(Self { receive: receive.into_iter().map(read).collect::<Result<_, End>>()?, transmit })
    }

    /// Goes on from where another process has stopped, which its counters in the rings show.
    pub(crate) fn resume(&mut self) {
        self.receive.iter_mut().for_each(RxRing::resume);
        self.transmit.resume();
    }

    pub(crate) fn offer_room(&mut self) {
        self.receive.iter_mut().for_each(RxRing::publish);
    }
}
