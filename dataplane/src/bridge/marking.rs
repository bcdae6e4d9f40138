//! Congestion marks for frames that have waited too long for their grant.

use std::time::Duration;

use control::{Grant, Instant, PortId, Request};

use super::{Bridge, FrameStore, rewrite};
use crate::crossbar::{Crossbar, Ingress, Train};

/// CoDel's target (RFC 8289).
const LONGEST_UNMARKED_WAIT: Duration = Duration::from_millis(5);

/// Passes a train on to `crossbar`, and marks its frames that arrived before `deadline`.
struct Marking<'a, C, D> {
    crossbar: &'a mut C,
    store: &'a mut D,
    deadline: Instant,
    /// The port that the marks are counted at.
    port: PortId,
}

impl Bridge {
    /// Has `ingress` send the granted train, with marks for the frames that have waited too long.
    /// `port` is where they will leave, which is the uplink if the grant is for another switch.
    #[inline]
    pub fn send_granted<D: FrameStore>(
        &self,
        now: Instant,
        grant: Grant,
        port: PortId,
        ingress: &mut Ingress<D::Frame>,
        crossbar: &mut impl Crossbar<D::Frame>,
        store: &mut D,
    ) {
        let deadline = now - LONGEST_UNMARKED_WAIT;
        let is_late = |frame| D::arrival(frame) < deadline;
        if self.policy.ecn && ingress.oldest(grant.output, grant.lane).is_some_and(is_late) {
            ingress.handle_grant(grant, &mut Marking { crossbar, store, deadline, port });
        } else {
            ingress.handle_grant(grant, crossbar);
        }
    }
}

impl<C: Crossbar<D::Frame>, D: FrameStore> Crossbar<D::Frame> for Marking<'_, C, D> {
    #[inline]
    fn request(&mut self, request: Request) {
        self.crossbar.request(request);
    }

    #[inline(never)]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = D::Frame>) {
        let mark = |frame| match D::arrival(&frame) < self.deadline {
            true => rewrite::mark(self.store, frame, self.port),
            false => frame,
        };
        self.crossbar.cross(train, frames.map(mark));
    }
}
