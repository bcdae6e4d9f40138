//! A guest's end of a vhost-user socket, which sends any virtio header and any bytes.
//!
//! It reaches its rings with `pread` and `pwrite`, and never touches a packet that it repeats or
//! discards. So it is far cheaper than a guest, and a switch that it loads is the limit.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};

use etherparse::PacketBuilder;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// The requests of the protocol.
const SET_FEATURES: u32 = 2;
const SET_OWNER: u32 = 3;
const SET_MEM_TABLE: u32 = 5;
const SET_VRING_NUM: u32 = 8;
const SET_VRING_ADDR: u32 = 9;
const SET_VRING_BASE: u32 = 10;
const SET_VRING_KICK: u32 = 12;
const SET_VRING_CALL: u32 = 13;
/// Virtio 1.0, mergeable buffers, and leave to send unfinished checksums and large sends.
const FEATURES: u64 = 1 << 32 | MERGEABLE | 1 | 0b11 << 11;
const MERGEABLE: u64 = 1 << 15;
/// Leave for the switch to do the same.
const TAKES_LARGE_SENDS: u64 = 1 << 1 | 0b11 << 7;
const DEVICE_WRITES: u16 = 2;
const NO_INTERRUPT: u16 = 1;
/// The virtio header, with the number of a packet's buffers.
const HEADER: usize = 12;
/// The slots and the bytes of each buffer, for the ring that it reads and the one that it writes.
const SHAPES: [(u16, u64); 2] = [(1024, 4096), (32, 80 << 10)];
/// Each ring has this much for its descriptors, for each of its two lists, and then its buffers.
const PART: u64 = 16 << 10;
const RING_BYTES: u64 = 8 << 20;

struct Ring {
    start: u64,
    slots: u16,
    buffer_bytes: u64,
    /// The buffers that it has offered, and those that it has seen come back.
    offered: u16,
    returned: u16,
    kick: File,
}

impl Ring {
    fn buffer(&self, nth: u16) -> u64 {
        self.start + 3 * PART + u64::from(nth % self.slots) * self.buffer_bytes
    }

    fn describe(&self, memory: &File, nth: u16, len: usize, flags: u16) {
        let fields = [
            &self.buffer(nth).to_le_bytes()[..],
            &(len as u32).to_le_bytes(),
            &flags.to_le_bytes(),
            &[0; 2],
        ];
        memory
            .write_all_at(&fields.concat(), self.start + 16 * u64::from(nth % self.slots))
            .unwrap();
    }

    /// Buffers are always offered in the order of their slots, so only the count changes.
    fn offer(&mut self, memory: &File, buffers: u16) {
        self.offered = self.offered.wrapping_add(buffers);
        memory.write_all_at(&self.offered.to_le_bytes(), self.start + PART + 2).unwrap();
        (&self.kick).write_all(&1_u64.to_ne_bytes()).unwrap();
    }

    /// How many have come back that it has not seen yet.
    fn used(&self, memory: &File) -> u16 {
        let mut count = [0; 2];
        memory.read_exact_at(&mut count, self.start + 2 * PART + 2).unwrap();
        u16::from_le_bytes(count).wrapping_sub(self.returned)
    }

    /// The bytes in each of the next `count` buffers that have come back.
    fn lengths(&self, memory: &File, count: u16) -> Vec<usize> {
        let mut entries = vec![0; 8 * usize::from(self.slots)];
        memory.read_exact_at(&mut entries, self.start + 2 * PART + 4).unwrap();
        let length = |nth| {
            let at = 8 * usize::from(self.returned.wrapping_add(nth) % self.slots) + 4;
            u32::from_le_bytes(*entries[at..].first_chunk().unwrap()) as usize
        };
        (0..count).map(length).collect()
    }
}

/// Dropping it disconnects.
pub struct Frontend {
    memory: File,
    receiving: Ring,
    sending: Ring,
    _socket: UnixStream,
}

impl Frontend {
    /// Waits for the switch to connect to `listener`, and starts.
    pub fn accept(listener: &UnixListener, takes_large_sends: bool) -> Self {
        listener.set_nonblocking(true).unwrap();
        let (socket, _) = crate::wait_for("the switch to connect", || listener.accept().ok());
        Self::start(socket, FEATURES | if takes_large_sends { TAKES_LARGE_SENDS } else { 0 })
    }

    /// Connects to the switch, as a guest whose every frame must fit one buffer of 4 KiB.
    pub fn connect_without_merging(path: &std::path::Path) -> Self {
        Self::start(UnixStream::connect(path).unwrap(), FEATURES & !MERGEABLE)
    }

    fn start(socket: UnixStream, features: u64) -> Self {
        let memory = File::from(memfd_create("guest", MemfdFlags::CLOEXEC).unwrap());
        memory.set_len(2 * RING_BYTES).unwrap();
        let tell = |request: u32, words: &[u64], file: Option<&File>| {
            let header = [request, 1, 8 * words.len() as u32].map(u32::to_le_bytes);
            let bytes: Vec<_> = header
                .concat()
                .into_iter()
                .chain(words.iter().flat_map(|word| word.to_le_bytes()))
                .collect();
            let (mut space, passed) =
                ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], file.map(File::as_fd));
            let mut control = SendAncillaryBuffer::new(&mut space);
            assert!(
                passed.is_none()
                    || control.push(SendAncillaryMessage::ScmRights(passed.as_slice()))
            );
            sendmsg(&socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::empty()).unwrap();
        };
        tell(SET_OWNER, &[], None);
        tell(SET_FEATURES, &[features], None);
        // The addresses that name the rings must not be zero, so they begin at the memory's size.
        let base = 2 * RING_BYTES;
        tell(SET_MEM_TABLE, &[1, 0, 2 * RING_BYTES, base, 0], Some(&memory));
        let event =
            || File::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).unwrap());
        let [mut receiving, sending] = [0, 1].map(|index| {
            let ((slots, buffer_bytes), start) = (SHAPES[index as usize], index * RING_BYTES);
            let ring = Ring { start, slots, buffer_bytes, offered: 0, returned: 0, kick: event() };
            let list: Vec<_> =
                [NO_INTERRUPT, 0].into_iter().chain(0..slots).flat_map(u16::to_le_bytes).collect();
            memory.write_all_at(&list, start + PART).unwrap();
            tell(SET_VRING_CALL, &[index], Some(&event()));
            tell(SET_VRING_NUM, &[index | u64::from(slots) << 32], None);
            tell(SET_VRING_BASE, &[index], None);
            tell(
                SET_VRING_ADDR,
                &[index, base + start, base + start + 2 * PART, base + start + PART, 0],
                None,
            );
            tell(SET_VRING_KICK, &[index], Some(&ring.kick));
            ring
        });
        (0..receiving.slots).for_each(|nth| {
            receiving.describe(&memory, nth, receiving.buffer_bytes as usize, DEVICE_WRITES)
        });
        receiving.offer(&memory, receiving.slots);
        Self { memory, receiving, sending, _socket: socket }
    }

    fn room(&mut self) -> u16 {
        let ring = &mut self.sending;
        ring.returned = ring.returned.wrapping_add(ring.used(&self.memory));
        ring.slots - ring.offered.wrapping_sub(ring.returned)
    }

    /// Waits for room, and sends a packet.
    pub fn send(&mut self, header: [u8; 10], packet: &[u8]) {
        crate::wait_for("room for a packet", || (self.room() > 0).then_some(()));
        let (ring, bytes) = (&mut self.sending, [&header[..], &[0; 2], packet].concat());
        self.memory.write_all_at(&bytes, ring.buffer(ring.offered)).unwrap();
        ring.describe(&self.memory, ring.offered, bytes.len(), 0);
        ring.offer(&self.memory, 1);
    }

    /// Sends a packet from each of its buffers, so that it can be [repeated](Self::repeat).
    pub fn fill(&mut self, header: [u8; 10], packet: &[u8]) {
        (0..self.sending.slots).for_each(|_| self.send(header, packet));
    }

    /// Sends again what each of its free buffers holds.
    pub fn repeat(&mut self) {
        if let room @ 1.. = self.room() {
            self.sending.offer(&self.memory, room);
        }
    }

    fn give_back(&mut self, buffers: u16) {
        self.receiving.returned = self.receiving.returned.wrapping_add(buffers);
        self.receiving.offer(&self.memory, buffers);
    }

    /// Waits for the next packet, and returns it with its header.
    pub fn receive(&mut self) -> ([u8; 10], Vec<u8>) {
        let (ring, memory) = (&self.receiving, &self.memory);
        crate::wait_for("a packet", || (ring.used(memory) > 0).then_some(()));
        let read = |nth: u16, len| {
            let mut bytes = vec![0; len];
            memory.read_exact_at(&mut bytes, ring.buffer(ring.returned.wrapping_add(nth))).unwrap();
            bytes
        };
        let header = read(0, HEADER);
        let buffers = u16::from_le_bytes(*header.last_chunk().unwrap()).max(1);
        let bytes: Vec<_> = (0..)
            .zip(ring.lengths(memory, buffers))
            .flat_map(|(nth, len)| read(nth, len))
            .collect();
        self.give_back(buffers);
        (*header.first_chunk().unwrap(), bytes[HEADER..].into())
    }

    /// Discards all that has come, and returns its bytes.
    pub fn discard(&mut self) -> usize {
        let buffers @ 1.. = self.receiving.used(&self.memory) else { return 0 };
        let bytes = self.receiving.lengths(&self.memory, buffers).iter().sum();
        self.give_back(buffers);
        bytes
    }
}

/// A large TCP send over IPv4 between two [addresses](osmosis::traffic::address) as Linux hands it
/// to a NIC, and its virtio header.
pub fn large_send(
    from: usize,
    to: usize,
    payload: &[u8],
    segment_size: u16,
) -> ([u8; 10], Vec<u8>) {
    const TCP: u16 = 34;
    const CHECKSUM: u16 = 16;
    let (address, mut packet) = (osmosis::traffic::address, Vec::new());
    let ip =
        PacketBuilder::ethernet2(address(from), address(to)).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64);
    ip.tcp(1, 2, 0, 99).ack(5).write(&mut packet, payload).unwrap();
    let len = packet.len() as u32 - u32::from(TCP);
    let pseudo_header = (0x0a00 + 1 + 0x0a00 + 2 + 6 + len) % 0xffff;
    packet[usize::from(TCP + CHECKSUM)..][..2]
        .copy_from_slice(&(pseudo_header as u16).to_be_bytes());
    // The flag for an unfinished checksum and the kind TCP over IPv4 are both 1.
    let fields = [0x0101, TCP + 20, segment_size, TCP, CHECKSUM].map(u16::to_le_bytes);
    (*fields.as_flattened().first_chunk().unwrap(), packet)
}
