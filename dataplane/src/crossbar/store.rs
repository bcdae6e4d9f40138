//! What the bridge and the carriers need of whoever owns the buffers.

use std::num::NonZeroU16;
use std::ops::Range;
use std::rc::Rc;

use control::{Instant, PortId};

use super::{Annotations, Ledger};
use crate::frame::DropReason;

/// Copies and frees a driver's buffers, and counts what becomes of each frame.
pub trait FrameStore {
    /// A reference to a buffer.
    type Frame: AsRef<[u8]>;

    /// Where frames are counted.
    fn ledger(&mut self) -> &mut Ledger;

    /// When a frame was received. If the store keeps no times, no frame ever counts as late.
    fn arrival(_frame: &Self::Frame) -> Instant {
        Instant::from_nanos(u64::MAX)
    }

    /// If it is a [large send](crate::frame::offload::LargeSend), the payload of each of its frames.
    fn segment_size(_frame: &Self::Frame) -> Option<NonZeroU16> {
        None
    }

    /// A new frame of `len` bytes, which `fill` writes, if there is a buffer for it.
    fn allocate(
        &self,
        len: usize,
        annotations: Annotations,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Self::Frame>;

    /// Another reference to the same bytes.
    fn share(&self, frame: &Self::Frame) -> Self::Frame;

    /// Puts `bytes` in place of `range`, which is near the frame's start. Other references keep what
    /// they had. Returns false, and changes nothing, if no buffer holds the result.
    fn splice(&self, frame: &mut Self::Frame, range: Range<usize>, bytes: &[u8]) -> bool;

    /// Says that a splice may soon make the frame longer, in case that can be made quicker.
    #[inline(always)]
    fn expect_growth(_frame: &Self::Frame) {}

    /// Counts a frame as dropped at `port`.
    #[inline]
    fn discard(&mut self, port: PortId, reason: DropReason, _frame: &[u8]) {
        self.ledger()[port].record_drops(reason, 1);
    }
}

/// What the way to other switches needs besides. A packet's cargo is a buffer like any frame's.
pub trait CargoStore: FrameStore {
    /// A buffer of `len` bytes that are yet to be written, if there is one. It suits the device of
    /// `port`, if it may leave by that as it is.
    fn allocate_cargo(
        &self,
        port: Option<PortId>,
        len: usize,
        segment_size: Option<NonZeroU16>,
    ) -> Option<Self::Frame>;

    /// The bytes of a buffer that has just been allocated.
    fn bytes_mut(cargo: &mut Self::Frame) -> &mut [u8];

    /// As [`share`](FrameStore::share), for those who do not have the store at hand.
    fn share_cargo(cargo: &Self::Frame) -> Self::Frame;

    /// Fills the empty `burst` with copies of `frames` for `port`, or with none if buffers are lacking.
    fn allocate_frames(&self, port: PortId, frames: &[&[u8]], burst: &mut Vec<Self::Frame>)
    -> bool;

    /// Drops up to a burst of frames, in case that is quicker than dropping each.
    fn free_all(frames: impl Iterator<Item = Self::Frame>) {
        frames.for_each(drop);
    }

    /// Shows it the frames that have come from other switches, which are counted at `uplink`.
    fn note_landed(&mut self, _uplink: PortId, _burst: &[Self::Frame]) {}
}

impl CargoStore for Ledger {
    fn allocate_cargo(
        &self,
        _: Option<PortId>,
        len: usize,
        _: Option<NonZeroU16>,
    ) -> Option<Rc<[u8]>> {
        Some(std::iter::repeat_n(0, len).collect())
    }

    fn bytes_mut(cargo: &mut Rc<[u8]>) -> &mut [u8] {
        Rc::get_mut(cargo).expect("nothing shares a new buffer")
    }

    fn share_cargo(cargo: &Rc<[u8]>) -> Rc<[u8]> {
        cargo.clone()
    }

    fn allocate_frames(&self, _: PortId, frames: &[&[u8]], burst: &mut Vec<Rc<[u8]>>) -> bool {
        burst.extend(frames.iter().map(|&frame| frame.into()));
        true
    }
}

/// Frames on the heap, as a simulation has them, need nothing but the ledger.
impl FrameStore for Ledger {
    type Frame = Rc<[u8]>;

    fn ledger(&mut self) -> &mut Ledger {
        self
    }

    fn allocate(
        &self,
        len: usize,
        _: Annotations,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Rc<[u8]>> {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        Some(bytes.into())
    }

    fn share(&self, frame: &Rc<[u8]>) -> Rc<[u8]> {
        frame.clone()
    }

    fn splice(&self, frame: &mut Rc<[u8]>, range: Range<usize>, bytes: &[u8]) -> bool {
        *frame = [&frame[..range.start], bytes, &frame[range.end..]].concat().into();
        true
    }
}
