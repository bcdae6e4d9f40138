//! The bytes of a frame: its headers, the work that its sender left undone, and why it is dropped.

mod drop_reason;
pub mod ethernet;
mod metadata;
pub mod offload;

pub use drop_reason::DropReason;
pub use metadata::Metadata;

/// Copies a frame into a place of its length. For the shortest frames, a call would take longer than the copy.
#[inline(always)]
pub fn copy_short(frame: &[u8], into: &mut [u8]) {
    const HALF: usize = 32;
    let len = frame.len();
    if (HALF..=2 * HALF).contains(&len) && into.len() == len {
        let ends: [[u8; HALF]; 2] =
            [0, len - HALF].map(|at| *frame[at..].first_chunk().expect("it is this long"));
        into[..HALF].copy_from_slice(&ends[0]);
        into[len - HALF..].copy_from_slice(&ends[1]);
    } else {
        into.copy_from_slice(frame);
    }
}
