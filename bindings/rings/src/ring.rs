//! A ring of frames in shared memory. Each begins on a cache line, with its length.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const LINE: usize = 64;
const PREFIX: usize = 8;
/// In the place of a length, this says that the next frame is at the ring's start.
const WRAP: u32 = u32::MAX;

#[repr(C, align(128))]
struct Padded<T>(T);

/// It comes before the frames. Both counters count bytes, and never go back.
#[repr(C)]
struct Header {
    written: Padded<AtomicU64>,
    read: Padded<AtomicU64>,
    /// Whether the consumer wants to be woken by the next frame.
    is_armed: Padded<AtomicU32>,
    /// Where the consumer last ran. It is only a hint.
    cpu: Padded<AtomicU32>,
}

struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is only an address and a length, and another process writes to it anyway.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and both of its rings have gone.
        unsafe { munmap(self.start.as_ptr().cast(), self.len) }
            .expect("a whole mapping can be unmapped");
    }
}

/// One end's own knowledge of a ring.
struct Ring {
    mapping: Arc<Mapping>,
    /// Where its header is in the mapping.
    start: usize,
    capacity: usize,
    /// This end's counter, and the place among the frames that it stands for.
    own: u64,
    offset: usize,
    /// The other end's counter, as it was last read.
    other: u64,
}

impl Ring {
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: it is mapped and aligned, and all of it is atomic.
        unsafe { self.mapping.start.add(self.start).cast().as_ref() }
    }

    /// The place of the next frame. At least a cache line is left there.
    #[inline]
    fn next(&self) -> NonNull<u8> {
        // SAFETY: the offset is below the capacity, all of which is mapped.
        unsafe { self.mapping.start.add(self.start + size_of::<Header>() + self.offset) }
    }

    #[inline]
    fn rest(&self) -> usize {
        self.capacity - self.offset
    }

    #[inline]
    fn advance(&mut self, bytes: usize) {
        self.offset = if bytes == self.rest() { 0 } else { self.offset + bytes };
        self.own += bytes as u64;
    }
}

#[inline]
fn room_for(len: usize) -> usize {
    (PREFIX + len).next_multiple_of(LINE)
}

#[inline]
fn cpu() -> u32 {
    rustix::thread::sched_getcpu() as u32
}

fn span(capacity: usize) -> usize {
    size_of::<Header>() + capacity.next_multiple_of(align_of::<Header>())
}

/// The size of a file that holds rings of at least these capacities.
pub(crate) fn file_bytes(capacities: [usize; 2]) -> usize {
    capacities.map(span).iter().sum()
}

/// Maps a file of that size, which cannot shrink. This end writes the ring at `written`.
pub(crate) fn map(
    file: BorrowedFd,
    capacities: [usize; 2],
    written: usize,
) -> io::Result<(Producer, Consumer)> {
    let (len, access) = (file_bytes(capacities), ProtFlags::READ | ProtFlags::WRITE);
    // Every page is fetched now, so that no worker waits for one.
    // SAFETY: the kernel chooses the address, so nothing else is replaced.
    let start = unsafe {
        mmap(ptr::null_mut(), len, access, MapFlags::SHARED | MapFlags::POPULATE, file, 0)
    }?;
    let mapping = Arc::new(Mapping {
        start: NonNull::new(start.cast()).expect("the kernel does not choose zero"),
        len,
    });
    let ring = |nth: usize| Ring {
        mapping: mapping.clone(),
        start: nth * span(capacities[0]),
        capacity: span(capacities[nth]) - size_of::<Header>(),
        own: 0,
        offset: 0,
        other: 0,
    };
    Ok((
        Producer { ring: ring(written), published: 0 },
        Consumer { ring: ring(1 - written), published: 0 },
    ))
}

/// The end that writes. Frames are [pushed](Self::push), and then [published](Self::publish) together.
pub struct Producer {
    ring: Ring,
    published: u64,
}

impl Producer {
    /// A consumer whose counter makes no sense leaves no room.
    #[inline]
    fn has_room(&self, bytes: usize) -> bool {
        self.ring
            .own
            .checked_sub(self.ring.other)
            .is_some_and(|used| used + bytes as u64 <= self.ring.capacity as u64)
    }

    /// Adds one frame that is made of `parts`, and says whether there was room for it.
    #[inline]
    pub fn push(&mut self, parts: [&[u8]; 2]) -> bool {
        let len = parts[0].len() + parts[1].len();
        let skipped = if room_for(len) > self.ring.rest() { self.ring.rest() } else { 0 };
        if !self.has_room(skipped + room_for(len)) {
            self.ring.other = self.ring.header().read.0.load(Ordering::Acquire);
            if !self.has_room(skipped + room_for(len)) {
                return false;
            }
        }
        // SAFETY: the frame fits before the ring's end, there or at its start. Each place is aligned, and this
        // process has no reference to it.
        unsafe {
            if skipped > 0 {
                self.ring.next().cast().write(WRAP);
                self.ring.advance(skipped);
            }
            let place = self.ring.next().as_ptr();
            place.cast::<u32>().write(len as u32);
            place.add(PREFIX).copy_from_nonoverlapping(parts[0].as_ptr(), parts[0].len());
            place
                .add(PREFIX + parts[0].len())
                .copy_from_nonoverlapping(parts[1].as_ptr(), parts[1].len());
        }
        self.ring.advance(room_for(len));
        true
    }

    /// The bytes that have been pushed and not published.
    #[inline]
    pub fn unpublished(&self) -> usize {
        (self.ring.own - self.published) as usize
    }

    /// Lets the consumer see what has been pushed. Says whether it must be woken.
    #[inline]
    pub fn publish(&mut self) -> bool {
        if std::mem::replace(&mut self.published, self.ring.own) == self.ring.own {
            return false;
        }
        let Header { written, is_armed, .. } = self.ring.header();
        written.0.store(self.ring.own, Ordering::SeqCst);
        is_armed.0.load(Ordering::SeqCst) != 0 && is_armed.0.swap(0, Ordering::Relaxed) != 0
    }

    /// Whether the consumer says that it runs on this thread's CPU.
    #[inline]
    pub fn shares_cpu(&self) -> bool {
        self.ring.header().cpu.0.load(Ordering::Relaxed) == cpu()
    }

    /// Whether the consumer says that it has read everything.
    pub fn is_empty(&self) -> bool {
        self.ring.header().read.0.load(Ordering::Acquire) == self.ring.own
    }
}

/// The producer has written a counter or a length that cannot be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

/// A frame that is still in the ring.
pub struct Record<'a> {
    ring: &'a mut Ring,
    /// Its length, which has been checked against the ring.
    len: usize,
}

impl Record<'_> {
    /// Its length.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Copies as much of its start as fits, and takes it out of the ring.
    #[inline]
    pub fn copy_to(self, copy: &mut [u8]) {
        // SAFETY: that many bytes are in the ring. If the producer writes to them meanwhile, the copy has
        // other bytes, and nothing has been read from them yet.
        unsafe {
            copy.as_mut_ptr().copy_from_nonoverlapping(
                self.ring.next().add(PREFIX).as_ptr(),
                copy.len().min(self.len),
            )
        };
        self.ring.advance(room_for(self.len));
    }

    /// Lends it to `read` where it is, and takes it out of the ring.
    ///
    /// # Safety
    ///
    /// The producer must be trusted to leave it alone.
    #[inline]
    pub unsafe fn read_in_place(self, read: impl FnOnce(&[u8])) {
        // SAFETY: that many bytes are in the ring, and the caller vouches that they do not change.
        read(unsafe {
            std::slice::from_raw_parts(self.ring.next().add(PREFIX).as_ptr(), self.len)
        });
        self.ring.advance(room_for(self.len));
    }
}

/// The end that reads. Frames are [taken](Self::peek), and then [released](Self::release) together.
pub struct Consumer {
    ring: Ring,
    published: u64,
}

impl Consumer {
    /// Whether the producer has published nothing that has not been taken.
    #[inline]
    pub fn is_empty(&mut self) -> bool {
        if self.ring.other == self.ring.own {
            self.ring.other = self.ring.header().written.0.load(Ordering::Acquire);
        }
        self.ring.other == self.ring.own
    }

    /// The next frame, which stays in the ring unless it is read.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<Record<'_>>, Broken> {
        for _ in 0..2 {
            if self.is_empty() {
                return Ok(None);
            }
            let ring = &mut self.ring;
            // SAFETY: it is mapped and aligned, and any bytes are a number.
            let len = unsafe { ring.next().cast::<u32>().read_volatile() };
            let (bytes, waiting) = (
                if len == WRAP { ring.rest() } else { room_for(len as usize) },
                ring.other.wrapping_sub(ring.own),
            );
            if waiting > ring.capacity as u64 || bytes as u64 > waiting || bytes > ring.rest() {
                break;
            } else if len != WRAP {
                return Ok(Some(Record { ring: &mut self.ring, len: len as usize }));
            }
            ring.advance(bytes);
        }
        Err(Broken)
    }

    /// Gives the producer back the room of what has been taken.
    #[inline]
    pub fn release(&mut self) {
        if std::mem::replace(&mut self.published, self.ring.own) != self.ring.own {
            self.ring.header().read.0.store(self.ring.own, Ordering::Release);
        }
    }

    /// Tells the producer which CPU this thread is on.
    #[inline]
    pub fn note_cpu(&self) {
        let (noted, cpu) = (&self.ring.header().cpu.0, cpu());
        if noted.load(Ordering::Relaxed) != cpu {
            noted.store(cpu, Ordering::Relaxed);
        }
    }

    /// Asks to be woken by the next frame, or not to be. Says whether the ring is empty.
    pub fn arm(&mut self, is_armed: bool) -> bool {
        self.ring.header().is_armed.0.store(is_armed.into(), Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::os::fd::AsFd;
    use std::os::unix::fs::FileExt;

    use super::*;

    const CAPACITIES: [usize; 2] = [4096, 1024];

    fn pair() -> (Producer, Consumer, std::fs::File) {
        let file = crate::channel::new_file(CAPACITIES).unwrap();
        let [(producer, _), (_, consumer)] =
            [0, 1].map(|written| map(file.as_fd(), CAPACITIES, written).unwrap());
        (producer, consumer, file.into())
    }

    #[test]
    fn frames_of_any_length_cross_through_many_wraps() {
        let ((mut producer, mut consumer, _), mut rng, mut sent) =
            (pair(), fastrand::Rng::with_seed(1), VecDeque::new());
        for _ in 0..20_000 {
            let frame = vec![rng.u8(..); rng.usize(..2000)];
            let is_pushed = producer.push(frame.split_at(frame.len() / 3).into());
            assert!(is_pushed || !sent.is_empty());
            sent.extend(is_pushed.then_some(frame));
            producer.publish();
            while rng.bool()
                && let Some(record) = consumer.peek().unwrap()
            {
                let mut copy = vec![0; record.size()];
                record.copy_to(&mut copy);
                assert_eq!(Some(copy), sent.pop_front());
            }
            consumer.release();
            assert_eq!(producer.is_empty(), sent.is_empty());
        }
    }

    #[test]
    fn no_counter_or_length_leads_outside_the_ring() {
        let (mut rng, mut broken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let (mut producer, mut consumer, file) = pair();
            for _ in 0..50 {
                let (at, bits) = ([0, 128, rng.u64(8..72) * 64][rng.usize(..3)], rng.u32(..64));
                producer.push([&[1; 700], &[]]);
                producer.publish();
                file.write_all_at(&(rng.u64(..) >> bits).to_ne_bytes(), at).unwrap();
                match consumer.peek() {
                    Ok(Some(record)) => {
                        assert!(record.ring.offset + PREFIX + record.size() <= CAPACITIES[0]);
                        record.copy_to(&mut [0; 4096]);
                    }
                    other => broken += usize::from(other.is_err()),
                }
            }
        }
        assert!(broken > 1000);
    }
}
