//! What the adapters talk to: the arbiter, or a baseline in its place.

use control::{Arbiter, Freed, Grant, Request, Slots};

pub trait Scheduler {
    /// Whether it hears of a request at once, and is itself the path from the adapters.
    const HAS_OWN_PATH: bool = false;

    fn handle_request(&mut self, now: Slots, request: Request);

    /// A baseline has no egress flow control.
    fn handle_freed(&mut self, _: Freed) {}

    fn run_slot(&mut self, now: Slots, issue: impl FnMut(Grant));

    /// Whether a grant that has reached its input finds a cell there.
    fn redeem(&mut self, _now: Slots, _: Grant) -> bool {
        true
    }
}

impl Scheduler for Arbiter {
    #[inline]
    fn handle_request(&mut self, _: Slots, request: Request) {
        self.handle_request(request);
    }

    #[inline]
    fn handle_freed(&mut self, freed: Freed) {
        self.handle_freed(freed);
    }

    #[inline]
    fn run_slot(&mut self, _: Slots, issue: impl FnMut(Grant)) {
        self.run_slot(issue);
    }
}
