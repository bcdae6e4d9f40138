//! The rings of a guest, as workers use them. The guest reads the even ones and writes the odd ones.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dpdk_sys as sys;

use super::{Guest, RINGS, Shared};
use crate::{Buffers, Mbuf};

/// Bits of the virtio features.
const GUEST_CSUM: u64 = 1 << 1;
const GUEST_TSO4: u64 = 1 << 7;
const GUEST_TSO6: u64 = 1 << 8;
const HOST_TSO: u64 = 0b11 << 11;
const MERGEABLE: u64 = 1 << 15;
const PACKED: u64 = 1 << 34;
const EVEN_RINGS: u64 = 0x5555_5555_5555_5555;
/// The library takes no more in one call.
const MAX_BURST: usize = 32;

fn members(mut rings: u64) -> impl Iterator<Item = u16> {
    std::iter::from_fn(move || {
        let ring = (rings != 0).then_some(rings.trailing_zeros() as u16)?;
        rings &= rings - 1;
        Some(ring)
    })
}

impl Shared {
    /// Runs `act`, unless no guest is running or another thread is using the ring.
    #[inline]
    fn with<R>(&self, ring: u16, act: impl FnOnce(Guest) -> R) -> Option<R> {
        let guard = self.rings[usize::from(ring)].0.try_lock().ok()?;
        guard.map(act)
    }
}

/// Reads some of the queues that the guest sends on.
pub struct GuestReader {
    shared: Arc<Shared>,
    nth: usize,
    rings: u64,
    /// The ring that was read last, so that they take turns.
    last: u16,
}

impl GuestReader {
    pub(super) fn new(shared: Arc<Shared>, nth: usize) -> Self {
        let rings =
            (nth..RINGS / 2).step_by(shared.interrupts.len()).map(|pair| 2 << (2 * pair)).sum();
        Self { shared, nth, rings, last: 0 }
    }

    fn enabled(&self) -> u64 {
        self.shared.enabled.load(Ordering::Relaxed) & self.rings
    }

    /// Appends up to `most` packets from one queue to `burst`, within its capacity. `buffers` is
    /// told whether the guest may make large sends. A packet that a buffer cannot hold is a chain.
    #[inline]
    pub fn receive<'a>(
        &mut self,
        burst: &mut Vec<Mbuf>,
        most: usize,
        mut buffers: impl FnMut(bool) -> &'a Buffers,
    ) {
        let (enabled, later) = (self.enabled(), u64::MAX << self.last << 1);
        let room = most.min(burst.spare_capacity_mut().len()).min(MAX_BURST) as u16;
        for ring in members(enabled & later).chain(members(enabled & !later)) {
            // SAFETY: the guest cannot stop meanwhile. An `Mbuf` is a pointer, and the library
            // writes as many as it returns, `room` at most, each a reference that it gives up.
            let received = self.shared.with(ring, |Guest { vid, features }| unsafe {
                let (pool, spare) =
                    (buffers(features & HOST_TSO != 0).pool, burst.spare_capacity_mut());
                let received =
                    sys::shim_vhost_receive(vid, ring, pool.0, spare.as_mut_ptr().cast(), room);
                burst.set_len(burst.len() + usize::from(received));
                received
            });
            if received > Some(0) {
                return self.last = ring;
            }
        }
    }

    /// What signals a packet while the reader is armed, and any change to the guest's queues. It
    /// is never read, so wait for it with an edge-triggered epoll.
    pub fn interrupt(&self) -> BorrowedFd<'_> {
        self.shared.interrupts[self.nth].epoll.as_fd()
    }

    /// Asks the guest to signal its packets, or not to. Says whether that was done, and no packet waits.
    pub fn arm(&mut self, is_armed: bool) -> bool {
        members(self.enabled()).fold(true, |all, ring| {
            // SAFETY: the guest cannot stop meanwhile.
            let arm = |Guest { vid, .. }| unsafe {
                sys::shim_vhost_arm(vid, ring, is_armed) == 0
                    && sys::shim_vhost_waiting(vid, ring) == 0
            };
            self.shared.with(ring, arm).unwrap_or(false) && all
        })
    }
}

/// A TCP packet whose checksum and segmentation are left to the guest.
pub struct LargePacket<'a> {
    /// Its checksum field holds the sum of its pseudo-header.
    pub bytes: &'a [u8],
    /// Those of its Ethernet, IP and TCP headers.
    pub header_lengths: [usize; 3],
    /// The payload of each of its frames.
    pub segment_size: u16,
    /// Whether it is IPv6, and not IPv4.
    pub is_v6: bool,
}

/// Writes one of the queues that the guest receives on.
pub struct GuestWriter {
    shared: Arc<Shared>,
    nth: usize,
}

impl GuestWriter {
    pub(super) fn new(shared: Arc<Shared>, nth: usize) -> Self {
        Self { shared, nth }
    }

    #[inline]
    fn with<R>(&self, act: impl FnOnce(Guest, u16) -> R) -> Option<R> {
        let rings = self.shared.enabled.load(Ordering::Relaxed) & EVEN_RINGS;
        let ring = members(rings).nth(self.nth.checked_rem(rings.count_ones() as usize)?)?;
        self.shared.with(ring, |guest| act(guest, ring))
    }

    /// Copies finished frames to the guest, and returns how many of them, from the first, it took.
    #[inline]
    pub fn send(&mut self, frames: &[Mbuf]) -> usize {
        let mut sent = 0;
        for burst in frames.chunks(MAX_BURST) {
            // SAFETY: the guest cannot stop meanwhile, and an `Mbuf` is a pointer. The library only
            // reads frames that ask for no offloads, and none of ours does.
            let send = |Guest { vid, .. }, ring| unsafe {
                sys::shim_vhost_send(vid, ring, burst.as_ptr().cast(), burst.len() as u16)
            };
            let taken = usize::from(self.with(send).unwrap_or(0));
            sent += taken;
            if taken < burst.len() {
                break;
            }
        }
        sent
    }

    /// Whether the guest has a buffer that one frame must fit. If it then refuses one, that is too long.
    pub fn has_whole_buffer(&self) -> bool {
        let ask = |Guest { vid, features }, ring| {
            features & (MERGEABLE | PACKED) == 0
            // SAFETY: the guest cannot stop meanwhile, and its rings are split.

                && unsafe { sys::shim_vhost_offered(vid, ring) } > 0
        };
        self.with(ask).unwrap_or(false)
    }

    /// Says whether the guest took the packet, or returns `None` if it takes no such packets.
    pub fn send_large(&mut self, packet: &LargePacket) -> Option<bool> {
        let LargePacket { bytes, header_lengths, segment_size, is_v6 } = *packet;
        let len = u16::try_from(bytes.len())
            .ok()
            .filter(|&len| header_lengths.iter().sum::<usize>() < len.into())?;
        let header_lens = header_lengths.map(|len| len as u16);
        let packet =
            sys::shim_large_send { bytes: bytes.as_ptr(), len, header_lens, segment_size, is_v6 };
        let needed = GUEST_CSUM | if is_v6 { GUEST_TSO6 } else { GUEST_TSO4 };
        let send = |Guest { vid, features }, ring| {
            // SAFETY: the guest cannot stop meanwhile, and the call only reads the packet's bytes.
            (features & needed == needed)
                .then(|| unsafe { sys::shim_vhost_send_large(vid, ring, &packet) })
        };
        self.with(send).unwrap_or(Some(false))
    }
}
