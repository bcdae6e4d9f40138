//! Congestion marks for frames that have waited too long for their grant.

use std::time::Duration;

use control::{Grant, Instant, PortId, Request};

use super::{Bridge, FrameStore, rewrite};
use crate::crossbar::{Crossbar, Ingress, Train};

/// CoDel's target (RFC 8289).
const LONGEST_UNMARKED_WAIT: Duration = Duration::from_millis(5);

/// A grant, with what it takes to judge the wait of its frames.
pub struct TimedGrant<A> {
    /// The grant.
    pub grant: Grant,
    /// The port that its frames are for, which is the uplink if its output is another switch.
    pub port: PortId,
    /// The time.
    pub now: Instant,
    /// Gives the time at which a frame arrived.
    pub arrival: A,
}

struct Marking<'a, C, D, A> {
    crossbar: &'a mut C,
    store: &'a mut D,
    is_late: A,
    port: PortId,
}

impl Bridge {
    /// Has `ingress` send the granted train, with marks for the frames that have waited too long.
    #[inline]
    pub fn send_granted<D: FrameStore>(
        &self,
        TimedGrant { grant, port, now, arrival }: TimedGrant<impl Fn(&D::Frame) -> Instant>,
        ingress: &mut Ingress<D::Frame>,
        crossbar: &mut impl Crossbar<D::Frame>,
        store: &mut D,
    ) {
        let is_late = |frame: &D::Frame| arrival(frame) < now - LONGEST_UNMARKED_WAIT;
        if self.policy.ecn && ingress.oldest(grant.output, grant.lane).is_some_and(is_late) {
            ingress.handle_grant(grant, &mut Marking { crossbar, store, is_late, port });
        } else {
            ingress.handle_grant(grant, crossbar);
        }
    }
}

impl<C, D, A> Crossbar<D::Frame> for Marking<'_, C, D, A>
where
    C: Crossbar<D::Frame>,
    D: FrameStore,
    A: Fn(&D::Frame) -> bool,
{
    #[inline]
    fn request(&mut self, request: Request) {
        self.crossbar.request(request);
    }

    #[inline(never)]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = D::Frame>) {
        let mark = |frame| match (self.is_late)(&frame) {
            true => rewrite::mark(self.store, frame, self.port),
            false => frame,
        };
        self.crossbar.cross(train, frames.map(mark));
    }
}
