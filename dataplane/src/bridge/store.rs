//! What the bridge needs of whoever owns the buffers.

use std::num::NonZeroU16;
use std::ops::Range;
use std::rc::Rc;

use control::{Instant, PortId};

use crate::crossbar::{Annotations, Ledger};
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
