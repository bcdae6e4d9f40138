//! Between a bridge and a network: each port of the bridge is an endpoint.
//!
//! To a port's adapter the network is one more crossbar, with one output. What crosses that waits
//! in a small queue until the port's endpoint has room, so a full endpoint holds its port.

use std::collections::VecDeque;
use std::time::Duration;

use control::topology::{Endpoint, Span};
use control::{Cells, Grant, Instant, Lane, Lanes, Notice, PortId, PortSet, Request};

use crate::bridge::Bridge;
use crate::carrier::routed::{Delivery, Router};
use crate::crossbar::{AdapterConfig, BURST, Crossbar, Egress, Ingress, Permit, Train, WhenFull};

/// The adapters' one output.
const NETWORK: PortId = PortId::new(0);
const QUEUE_CELLS: Cells = Cells(64);
/// Packets that an endpoint sends, or is sent, in one pass.
const PASS: usize = 8 * BURST;

#[derive(Debug)]
struct EndpointQueue<F> {
    endpoint: Endpoint,
    queue: Egress<F>,
    requested: Cells,
    room: Cells,
}

/// A switch's [`Router`], as its bridge's ports see it.
///
/// In each pass, between the router's frames in and its frames out, a driver calls
/// [`exchange`](Self::exchange), [`unload`](Self::unload) and [`poll_permits`](Self::poll_permits).
#[derive(Debug)]
pub struct Gateway<F> {
    /// It has an endpoint for each port.
    pub router: Router<F>,
    own: std::ops::Range<u32>,
    everyone: Span,
    /// By receive queue.
    queues: Vec<EndpointQueue<F>>,
}

fn queue_config(local: &AdapterConfig) -> AdapterConfig {
    AdapterConfig {
        egress_cells: QUEUE_CELLS,
        slot_cells: QUEUE_CELLS,
        stall_timeout: Duration::MAX,
        ..local.for_nodes(2)
    }
}

impl<F> Gateway<F> {
    /// The adapter that holds the frames of the receive queue `input` for the network.
    pub fn adapter(input: PortId, local: &AdapterConfig) -> Ingress<F> {
        Ingress::towards(PortSet::first(1), input, WhenFull::Pause, &queue_config(local))
    }

    /// The most frames that one receive queue has in its adapter and its endpoint queue.
    pub fn max_outbound(local: &AdapterConfig) -> usize {
        queue_config(local).ingress_frames() + queue_config(local).egress_frames()
    }

    /// The most permits that can be on their way to one adapter.
    pub fn max_permits(local: &AdapterConfig) -> usize {
        queue_config(local).egress_trains()
    }

    /// `ports` has each receive queue's port.
    pub fn new(
        router: Router<F>,
        ports: impl Iterator<Item = PortId>,
        local: &AdapterConfig,
    ) -> Self {
        let (own, all) = router.endpoints();
        let entry = |port: PortId| EndpointQueue {
            endpoint: Endpoint(own.start + port.index() as u32),
            queue: Egress::new(NETWORK, &queue_config(local)),
            requested: Cells::ZERO,
            room: QUEUE_CELLS,
        };
        let everyone = Span { first: Endpoint(0), last: Endpoint(all as u32 - 1) };
        Self { queues: ports.map(entry).collect(), router, own, everyone }
    }

    /// Frames from the ports that no other endpoint has acknowledged yet.
    pub fn leaving(&self) -> usize {
        self.router.leaving() + self.queues.iter().map(|entry| entry.queue.queued()).sum::<usize>()
    }

    /// Lets the adapters fill their endpoint queues.
    #[inline]
    pub fn poll_permits(&mut self, permits: &mut Vec<Permit>) {
        for (input, EndpointQueue { queue, requested, room, .. }) in
            self.queues.iter_mut().enumerate()
        {
            let freed = |notice| {
                if let Notice::Freed(freed) = notice {
                    *room += freed.cells;
                }
            };
            queue.poll_room(|credit| permits.push(Permit::Credit(credit)), freed);
            let cells = (*requested).min(*room);
            if cells > Cells::ZERO {
                (*requested, *room) = (*requested - cells, *room - cells);
                let (input, lane) = (PortId::new(input), Lane::Low);
                permits.push(Permit::Grant(Grant { input, output: NETWORK, lane, cells }));
            }
        }
    }

    /// Hands each port's frames from the network to `forward`, with the port and the input of the
    /// local crossbar that stands for its endpoint. `stalled` is as for [`Ingress::is_ready`].
    #[inline]
    pub fn unload(
        &mut self,
        now: Instant,
        remote_inputs: &mut [Ingress<F>],
        stalled: PortSet,
        mut forward: impl FnMut(Delivery<F>, PortId, &mut Ingress<F>),
    ) {
        for ((port, endpoint), remote_input) in self.own.clone().enumerate().zip(remote_inputs) {
            let mut taken = 0;
            while (taken % BURST != 0 || remote_input.is_ready(now, stalled))
                && let Some(delivery) = self.router.take(Endpoint(endpoint))
            {
                taken += 1;
                // The bridge has flooded it to this switch's ports already.
                if !self.own.contains(&delivery.from.0) {
                    forward(delivery, PortId::new(port), remote_input);
                }
            }
        }
    }
}

impl<F: AsRef<[u8]>> Gateway<F> {
    /// Moves packets from the endpoint queues to the endpoints, and between those and the router. Says
    /// whether any moved.
    #[inline]
    pub fn exchange(&mut self, now: Instant, bridge: &Bridge) -> bool {
        let (router, mut moved) = (&mut self.router, 0);
        router.handle_time(now);
        for EndpointQueue { endpoint, queue, .. } in &mut self.queues {
            queue.transmit(now, Lanes::NONE, |frames| {
                while Self::load(router, now, *endpoint, self.everyone, bridge, frames) {}
            });
        }
        for endpoint in self.own.clone().map(Endpoint) {
            moved += std::iter::from_fn(|| router.eject(now, endpoint)).take(PASS).count();
            moved += std::iter::from_fn(|| router.inject(now, endpoint)).take(PASS).count();
        }
        moved > 0
    }

    /// Gives the endpoint the first frame, if it can take it. Broadcasts take another way than
    /// the rest, so when an address is learnt or forgotten, its frames wait for the earlier ones.
    #[inline]
    fn load(
        router: &mut Router<F>,
        now: Instant,
        from: Endpoint,
        everyone: Span,
        bridge: &Bridge,
        frames: &mut VecDeque<F>,
    ) -> bool {
        let Some(frame) = frames.front().map(F::as_ref) else { return false };
        let ((to, lane), len) = (bridge.endpoint_and_lane(frame), frame.len() as u16);
        let is_alike = |other: &F| other.as_ref()[..6] == frame[..6];
        let is_group = frame[0] & 1 == 1;
        let is_free = match to {
            Some(_) => router.room(from, lane) > 0 && !router.broadcasts(from).any(is_alike),
            None => {
                router.broadcast_room(from, everyone) > 0
                    && (is_group || !router.unicasts(from).any(is_alike))
            }
        };
        match (frames.pop_front_if(|_| is_free), to) {
            (Some(frame), Some(to)) => router.offer(now, from, to, lane, frame, len),
            (Some(frame), None) => router.broadcast(now, from, everyone, lane, frame, len),
            (None, _) => {}
        }
        is_free
    }
}

impl<F> Crossbar<F> for Gateway<F> {
    #[inline]
    fn request(&mut self, request: Request) {
        self.queues[request.input.index()].requested += request.cells;
    }

    #[inline]
    fn cross(&mut self, train: Train, frames: impl Iterator<Item = F>) {
        self.queues[train.input.index()].queue.accept(train, frames);
    }
}
