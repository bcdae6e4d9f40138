//! What is on an endpoint: a source of messages, and a reader that checks their order.

use control::Lane;
use control::topology::Endpoint;
use dataplane::carrier::routed::Router;
use dataplane::transport::Delivery;

use super::checker::OrderChecker;
use super::traffic::{Arrivals, Target, Workload};
use super::wire::Allowance;
use super::{PACKET_BYTES, Payload, Slot};

pub(super) struct Host {
    me: Endpoint,
    /// The same slots twice: as they come, and as the endpoint has room. The queue between the
    /// two takes no memory.
    coming: Arrivals,
    waiting: Arrivals,
    head: Option<(Target, Lane)>,
    messages: u32,
    /// What each message adds to the traffic that is measured.
    weight: u32,
    lines: [Allowance; 2],
    checker: OrderChecker,
    rng: fastrand::Rng,
}

impl Host {
    pub fn new(me: Endpoint, workload: &Workload, rng: &mut fastrand::Rng) -> Self {
        let coming = workload.arrivals(me, rng.fork());
        let is_measured = coming.next != u32::MAX && workload.heat(me).is_none();
        Self {
            me,
            waiting: coming.clone(),
            coming,
            head: None,
            messages: 0,
            weight: if is_measured { workload.deliveries(me) as u32 } else { 0 },
            lines: Default::default(),
            checker: OrderChecker::default(),
            rng: rng.fork(),
        }
    }

    #[inline]
    pub fn send(&mut self, slot: &mut Slot, router: &mut Router<Payload>) {
        if self.coming.next <= slot.number {
            slot.tally.record_arrival(slot.number, self.weight);
            self.coming.advance();
        }
        if self.waiting.next <= slot.number && slot.number < slot.workload.ends_at {
            self.offer(slot, router);
        }
        self.lines[0].spend(|| router.inject(slot.now, self.me));
    }

    #[inline]
    fn offer(&mut self, slot: &mut Slot, router: &mut Router<Payload>) {
        let Slot { now, workload, .. } = *slot;
        let (me, packets) = (self.me, workload.traffic.message);
        let (target, lane) =
            *self.head.get_or_insert_with(|| workload.address(me, self.messages, &mut self.rng));
        let (room, copies) = match target {
            Target::One(_) => (router.room(me, lane), packets),
            Target::Many(span) => (router.broadcast_room(me, span), self.weight as usize),
        };
        if room < packets {
            return;
        }
        for nth in 0..packets as u32 {
            let serial = self.messages * packets as u32 + nth;
            let payload = Payload { born: self.waiting.next, serial, is_high: lane == Lane::High };
            match target {
                Target::One(to) => router.offer(now, me, to, lane, payload, PACKET_BYTES),
                Target::Many(span) => router.broadcast(now, me, span, lane, payload, PACKET_BYTES),
            }
        }
        slot.tally.sent += copies as u64;
        (self.head, self.messages) = (None, self.messages + 1);
        self.waiting.advance();
    }

    #[inline]
    pub fn receive(&mut self, slot: &mut Slot, router: &mut Router<Payload>) {
        if !self.lines[1].spend(|| router.eject(slot.now, self.me)) {
            return;
        }
        while let Some(Delivery { from, cargo, .. }) = router.take(self.me) {
            slot.tally.disordered += u64::from(!self.checker.is_in_order(from, &cargo));
            slot.tally.record_delivery(slot.number, &cargo, slot.workload.heat(from));
        }
    }
}
