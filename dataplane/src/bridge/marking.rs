//! Congestion marks for frames that have waited too long for their grant.

use std::time::Duration;

use control::{Instant, PortId, Request};

use super::{Bridge, rewrite};
use crate::{Crossbar, Depot, Train};

/// CoDel's target (RFC 8289).
const LONGEST_UNMARKED_WAIT: Duration = Duration::from_millis(5);

struct Marking<'a, C, D, A> {
    crossbar: &'a mut C,
    depot: &'a mut D,
    arrival: A,
    /// Frames that arrived before this are marked.
    late: Instant,
    /// Where marks are counted, unless at the train's output.
    port: Option<PortId>,
}

impl Bridge {
    /// `crossbar`, with marks for the frames that have waited too long since their `arrival`.
    /// `leads_away` says that its outputs are other switches.
    #[inline]
    pub fn marking<'a, C: Crossbar<D::Frame>, D: Depot, A: Fn(&D::Frame) -> Instant>(
        &self,
        now: Instant,
        crossbar: &'a mut C,
        leads_away: bool,
        depot: &'a mut D,
        arrival: A,
    ) -> impl Crossbar<D::Frame> + use<'a, C, D, A> {
        let late = if self.policy.ecn { now - LONGEST_UNMARKED_WAIT } else { Instant::default() };
        Marking { crossbar, depot, arrival, late, port: leads_away.then_some(self.policy.uplink) }
    }
}

impl<C, D, A> Crossbar<D::Frame> for Marking<'_, C, D, A>
where
    C: Crossbar<D::Frame>,
    D: Depot,
    A: Fn(&D::Frame) -> Instant,
{
    #[inline]
    fn request(&mut self, request: Request) {
        self.crossbar.request(request);
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = D::Frame>) {
        let port = self.port.unwrap_or(train.output);
        let mark = |frame| match (self.arrival)(&frame) < self.late {
            true => rewrite::mark(self.depot, frame, port),
            false => frame,
        };
        self.crossbar.cross(train, frames.map(mark));
    }
}
