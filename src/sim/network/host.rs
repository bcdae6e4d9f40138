//! What is on an endpoint: a source of messages, and a reader that checks their order.

use control::topology::Endpoint;
use control::{Instant, Lane};
use dataplane::carrier::routed::{Delivery, Router};

use super::outcome::Tally;
use super::traffic::{Arrivals, Target, Workload};
use super::wire::Allowance;
use super::{PACKET_BYTES, Payload};

/// Sources whose last packet a reader remembers. Packets that change places are close in time.
const REMEMBERED: usize = 16;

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
    latest: [(u32, u32); REMEMBERED],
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
            latest: [(u32::MAX, 0); _],
            rng: rng.fork(),
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        (slot, now): (u32, Instant),
        router: &mut Router<Payload>,
        workload: &Workload,
        tally: &mut Tally,
    ) {
        if self.coming.next <= slot {
            tally.record_arrival(slot, self.weight);
            self.coming.advance();
        }
        if self.waiting.next <= slot && slot < workload.ends_at {
            self.offer(now, router, workload, tally);
        }
        self.lines[0].spend(|| router.inject(now, self.me));
    }

    #[inline]
    fn offer(
        &mut self,
        now: Instant,
        router: &mut Router<Payload>,
        workload: &Workload,
        tally: &mut Tally,
    ) {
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
                Target::One(to) => router.offer(now, [me, to], lane, payload, PACKET_BYTES),
                Target::Many(span) => router.broadcast(now, me, span, lane, payload, PACKET_BYTES),
            }
        }
        tally.sent += copies as u64;
        (self.head, self.messages) = (None, self.messages + 1);
        self.waiting.advance();
    }

    #[inline]
    pub fn receive(
        &mut self,
        (slot, now): (u32, Instant),
        router: &mut Router<Payload>,
        workload: &Workload,
        tally: &mut Tally,
    ) {
        if !self.lines[1].spend(|| router.eject(now, self.me)) {
            return;
        }
        while let Some(Delivery { from, cargo, .. }) = router.take(self.me) {
            let flow = 2 * from.0 + u32::from(cargo.is_high);
            let place = &mut self.latest[(from.index() + usize::from(cargo.is_high)) % REMEMBERED];
            let (earlier, serial) = std::mem::replace(place, (flow, cargo.serial));
            tally.disordered += u64::from(earlier == flow && serial >= cargo.serial);
            tally.record_delivery(slot, &cargo, workload.heat(from));
        }
    }
}
