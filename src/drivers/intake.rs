//! From packets whose sender has left work to a NIC, to what the switch carries.
//!
//! An ordinary large TCP send stays whole. Any other packet is finished here, into the frames that
//! a NIC would have sent. So nothing that a sender says of a packet gets further than this.

use std::io::{self, ErrorKind};
use std::ops::Range;

use dataplane::crossbar::BURST;
use dataplane::frame::DropReason;
use dataplane::frame::ethernet::TAG;
use dataplane::frame::offload::{Finisher, LargeSend, VirtioHeader};
use dpdk::{Buffers, Mbuf, Pool};

use super::Pools;
use super::pools::LargeBuffers;
use super::port::Reject;

/// This holds a packet of the greatest `gso_max_size`, its link headers and a restored tag.
const MAX_PACKET: usize = 514 * 1024;
const ADDRESSES: usize = 12;
/// What is read straight into a large buffer.
const HEAD: usize = Pool::MAX_ROOM as usize;

/// Where a packet's bytes are.
enum Bytes {
    InBuffer(Mbuf),
    InScratch(Range<usize>),
}

/// A packet, and which of its frames are still to be made.
struct Unfinished {
    bytes: Bytes,
    finisher: Finisher,
    frames: Range<usize>,
}

/// What a source of packets has found.
pub enum Read {
    Nothing,
    /// A packet that has been rejected, or handed to the intake.
    Taken,
    /// A frame or a large send that needs no more work.
    Ready(Mbuf),
}

pub struct Intake {
    pub buffers: Buffers,
    pub large: Option<LargeBuffers>,
    /// What one of `buffers` holds.
    max_frame: usize,
    /// The large buffer that the next packet is read into.
    spare: Option<Mbuf>,
    /// For packets that no buffer holds. Its pages are not touched until one comes.
    scratch: Box<[u8]>,
    unfinished: Option<Unfinished>,
}

impl Intake {
    pub fn new(buffers: Buffers, pools: &Pools) -> Self {
        let (large, max_frame) = (pools.for_large_sends(), pools.size.room.into());
        Self {
            buffers,
            large,
            max_frame,
            spare: None,
            scratch: vec![0; MAX_PACKET].into(),
            unfinished: None,
        }
    }

    /// Whether it has no frames left to make.
    pub fn is_empty(&self) -> bool {
        self.unfinished.is_none()
    }

    /// Lets go of what only a busy port needs, and says whether it is empty.
    pub fn rest(&mut self) -> bool {
        self.spare = None;
        self.is_empty()
    }

    /// Fills the empty `burst` from `source`. A large send ends it.
    #[inline]
    pub fn receive(
        &mut self,
        burst: &mut Vec<Mbuf>,
        reject: Reject,
        mut source: impl FnMut(&mut Self, Reject) -> Read,
    ) {
        for _ in 0..BURST {
            if self.unfinished.is_none() {
                match source(self, reject) {
                    Read::Nothing => return,
                    Read::Taken => {}
                    Read::Ready(packet) if packet.segment_size().is_some() => {
                        return burst.push(packet);
                    }
                    Read::Ready(frame) => burst.push(frame),
                }
            }
            if let Some(packet) = self.unfinished.take() {
                self.finish_frame(packet, burst, reject);
            }
        }
    }

    fn bytes<'a>(&'a self, bytes: &'a Bytes) -> &'a [u8] {
        match bytes {
            Bytes::InBuffer(buffer) => buffer.as_ref(),
            Bytes::InScratch(range) => &self.scratch[range.clone()],
        }
    }

    fn finish_frame(&mut self, mut packet: Unfinished, burst: &mut Vec<Mbuf>, reject: Reject) {
        let (bytes, index) = (self.bytes(&packet.bytes), packet.frames.start);
        let len = packet.finisher.frame_len(bytes, index);
        if len > self.max_frame {
            reject(DropReason::Oversized, len, &bytes[..len.min(bytes.len())]);
            packet.frames.start += 1;
        } else if let Some(frame) =
            self.buffers.alloc(len, |frame| packet.finisher.write(bytes, index, frame))
        {
            burst.push(frame);
            packet.frames.start += 1;
        }
        self.unfinished = Some(packet).filter(|packet| !packet.frames.is_empty());
    }

    /// Takes a packet, which `check` compares with what its sender has said of it.
    fn take(
        &mut self,
        mut bytes: Bytes,
        reject: Reject,
        check: impl FnOnce(&[u8]) -> Result<Finisher, DropReason>,
    ) -> Read {
        let packet = self.bytes(&bytes);
        let (len, finisher) = match check(packet) {
            Ok(finisher) => (packet.len(), finisher),
            Err(reason) => {
                reject(reason, packet.len(), packet);
                return Read::Taken;
            }
        };
        let frames = 0..finisher.frames(packet);
        if let Bytes::InBuffer(mut buffer) = bytes {
            // A buffer of the ordinary pool would be given to a NIC as it is.
            let whole = buffer.resize(len).filter(|_| len > self.max_frame && self.large.is_some());
            if let size @ Some(_) = whole.and_then(|packet| LargeSend::prepare(packet, &finisher)) {
                buffer.set_segment_size(size);
                return Read::Ready(buffer);
            }
            bytes = Bytes::InBuffer(buffer);
        }
        self.unfinished = Some(Unfinished { bytes, finisher, frames });
        Read::Taken
    }

    /// Takes a packet from a guest, which may be a chain of buffers.
    pub fn take_from_guest(&mut self, packet: Mbuf, reject: Reject) -> Read {
        let (len, segment_size) =
            (packet.frame_len(), packet.segment_size().map(|size| size.get().into()));
        let is_finished = segment_size.is_none() && !packet.has_unfinished_checksum();
        let bytes = if packet.is_whole() {
            Bytes::InBuffer(packet)
        } else if let Some(scratch) = self.scratch.get_mut(..len) {
            packet.gather(scratch);
            Bytes::InScratch(0..len)
        } else {
            reject(DropReason::Oversized, len, packet.as_ref());
            return Read::Taken;
        };
        self.take(bytes, reject, |packet| match is_finished {
            true => Finisher::new(packet, Default::default()),
            false => Finisher::for_transport(packet, segment_size),
        })
    }

    /// Takes the packet that `read` gets from a tap or a packet socket.
    pub fn take_from_kernel(
        &mut self,
        reject: Reject,
        read: impl FnOnce([&mut [u8]; 2]) -> io::Result<linux::Packet>,
    ) -> Read {
        if self.spare.is_none() {
            self.spare =
                self.large.as_ref().and_then(|large| large.if_plentiful()?.alloc(HEAD, |_| {}));
        }
        let (own_head, tail) = self.scratch[TAG..].split_at_mut(HEAD);
        let head = self.spare.as_mut().and_then(|spare| spare.resize(HEAD));
        let linux::Packet { len, header, tag } = match read([head.unwrap_or(own_head), tail]) {
            Ok(packet) => packet,
            // The kernel has discarded a packet whose offloads it cannot describe.
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                reject(DropReason::Malformed, 0, &[]);
                return Read::Taken;
            }
            Err(_) => return Read::Nothing,
        };
        let tag = tag.as_ref().filter(|_| len >= ADDRESSES).map_or(&[][..], |tag| tag);
        let bytes = match self.spare.take() {
            // A packet that is copied out again leaves the large buffer for the next.
            Some(mut buffer) if (self.max_frame..=HEAD).contains(&len) => {
                let is_shaped =
                    buffer.resize(len).is_some() && buffer.splice(ADDRESSES..ADDRESSES, tag);
                assert!(is_shaped, "a new buffer has room for a tag");
                Bytes::InBuffer(buffer)
            }
            spare => {
                spare
                    .iter()
                    .for_each(|head| head.gather(&mut self.scratch[TAG..][..len.min(HEAD)]));
                self.spare = spare;
                if TAG + len > MAX_PACKET {
                    reject(DropReason::Oversized, len, &self.scratch[TAG..]);
                    return Read::Taken;
                }
                let start = TAG - tag.len();
                self.scratch.copy_within(TAG..TAG + ADDRESSES, start);
                self.scratch[start + ADDRESSES..][..tag.len()].copy_from_slice(tag);
                Bytes::InScratch(start..TAG + len)
            }
        };
        self.take(bytes, reject, |packet| VirtioHeader(header).finisher(packet, tag.len()))
    }
}
