//! A fabric's node, and its uplinks. The first worker has the node. The uplinks are dealt out to all
//! workers, so that their system calls and their sealing are shared, and rings join them to the node.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use control::Instant;
use crossbeam_queue::ArrayQueue;
use dataplane::bridge::Memory;
use dataplane::carrier::segment::wire::{BODY_HEADER, Kind};
use dataplane::carrier::segment::{self, Envelope, Margins, Node, Outlet, Refusal};
use dataplane::crossbar::AdapterConfig;
use dataplane::engine::{Gateway, RemoteInputs};
use dpdk::{Mbuf, Poller, Pool};
use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

use super::cable::Cable;
use crate::config::Membership;
use crate::drivers::{Pools, link};
use crate::telemetry::Recorder;

/// Datagrams on their way to an uplink. Cells stop at half, and leave the rest to control.
const DEPARTURES: usize = 512;
/// Those on their way from one. It is not read while more than half wait.
const ARRIVALS: usize = 1024;
/// Frames that wait for an uplink's device. The node's stop at half, and leave the rest to the uplink's own.
const DEVICE_QUEUE: usize = 256;
/// The buffers that all of those can hold.
pub const UPLINK_BUFFERS: usize = DEPARTURES + ARRIVALS + DEVICE_QUEUE;
const MAX_ARRIVALS: usize = Node::<Recorder>::MAX_ARRIVALS;

/// The nodes that the uplinks have refused, on their way to the log.
pub type Refusals = Arc<ArrayQueue<Refusal>>;

struct Datagram {
    envelope: Envelope,
    buffer: Mbuf,
    body: Range<usize>,
}

impl Datagram {
    fn is_hello(&self) -> bool {
        self.envelope.kind == Kind::Control && self.body.len() == BODY_HEADER
    }
}

/// The node's end of the rings to one uplink.
struct Rings {
    arrivals: HeapCons<Datagram>,
    departures: HeapProd<Datagram>,
    pool: Pool,
}

struct Uplinks {
    rings: Vec<Rings>,
    margins: Margins,
}

impl Outlet for Uplinks {
    #[inline]
    fn has_room(&self, uplink: usize) -> bool {
        self.rings[uplink].departures.vacant_len() > DEPARTURES / 2
    }

    #[inline]
    fn send(
        &mut self,
        uplink: usize,
        envelope: Envelope,
        len: usize,
        write: impl FnOnce(&mut [u8]),
    ) {
        let (Rings { departures, pool, .. }, body) =
            (&mut self.rings[uplink], self.margins.before..self.margins.before + len);
        if let Some(buffer) =
            pool.alloc(self.margins.frame_len(len), |frame| write(&mut frame[body.clone()]))
        {
            _ = departures.try_push(Datagram { envelope, buffer, body });
        }
    }
}

pub struct LiveNode {
    pub gateway: Gateway<Mbuf, Node<Recorder>>,
    uplinks: Uplinks,
    has_notices: Arc<AtomicBool>,
}

impl LiveNode {
    pub fn new(
        member: &Membership,
        memory: Arc<Memory>,
        local: &AdapterConfig,
        pools: &Pools,
        refusals: &Refusals,
        has_notices: Arc<AtomicBool>,
    ) -> (Self, Vec<LiveUplink>) {
        let join = |(index, settings)| {
            let ((departures, outgoing), (incoming, arrivals)) =
                (HeapRb::new(DEPARTURES).split(), HeapRb::new(ARRIVALS).split());
            let (pool, uplink) = (
                pools.nearest(settings).1,
                segment::Uplink::new(&member.fabric, index, fastrand::u64(..)),
            );
            let (cable, bodies, refusals) =
                (Cable::new(pool, DEVICE_QUEUE), Vec::with_capacity(ARRIVALS), refusals.clone());
            (
                Rings { arrivals, departures, pool },
                LiveUplink { index, uplink, cable, incoming, outgoing, bodies, refusals },
            )
        };
        let (rings, uplinks) = member.uplinks.iter().enumerate().map(join).unzip();
        let node = Node::new(&member.fabric, Instant::default(), fastrand::u64(..));
        (
            Self {
                gateway: Gateway::new(node, memory, local),
                uplinks: Uplinks { rings, margins: member.fabric.margins() },
                has_notices,
            },
            uplinks,
        )
    }

    /// Reads what the uplinks have brought, and forwards the frames that are complete. Says whether there were any.
    #[inline]
    pub fn receive(&mut self, remote: RemoteInputs<Recorder>) -> bool {
        let most = MAX_ARRIVALS.div_ceil(self.uplinks.rings.len());
        for Rings { arrivals, .. } in &mut self.uplinks.rings {
            for Datagram { envelope, buffer, body } in arrivals.pop_iter().take(most) {
                self.gateway.carrier.handle_datagram(
                    remote.now,
                    envelope,
                    &buffer.as_ref()[body],
                    remote.store,
                );
            }
        }
        if self.gateway.carrier.has_notices() && !self.has_notices.swap(true, Ordering::Relaxed) {
            link::announce_change();
        }
        self.gateway.unload(remote)
    }

    /// Says whether more than hellos have come or gone in this pass.
    #[inline]
    pub fn transmit(&mut self, now: Instant) -> bool {
        self.gateway.carrier.poll_transmit(now, &mut self.uplinks);
        self.gateway.carrier.take_activity()
    }
}

pub struct LiveUplink {
    pub index: usize,
    pub uplink: segment::Uplink,
    pub cable: Cable,
    incoming: HeapProd<Datagram>,
    outgoing: HeapCons<Datagram>,
    /// Those of the buffer that is being read.
    bodies: Vec<(Envelope, Range<usize>)>,
    refusals: Refusals,
}

impl LiveUplink {
    /// Reads its device for the node, and says whether more than hellos have come.
    #[inline]
    pub fn receive(&mut self, poller: &Poller, now: Instant) -> bool {
        let (most, mut has_worked) =
            (if self.incoming.vacant_len() >= ARRIVALS / 2 { MAX_ARRIVALS } else { 0 }, false);
        let mut pass_on = |datagram: Datagram| {
            has_worked |= !datagram.is_hello();
            _ = self.incoming.try_push(datagram);
        };
        self.cable.receive(poller, most, |mut buffer| {
            let Some(frame) = buffer.resize(buffer.frame_len()) else { return };
            self.uplink.unwrap(now, frame, |envelope, body| self.bodies.push((envelope, body)));
            let last = self.bodies.pop();
            self.bodies.drain(..).for_each(|(envelope, body)| {
                pass_on(Datagram { envelope, buffer: buffer.share(), body })
            });
            if let Some((envelope, body)) = last {
                pass_on(Datagram { envelope, buffer, body });
            }
        });
        while let Some(refusal) = self.uplink.take_refusal() {
            _ = self.refusals.push(refusal);
        }
        has_worked
    }

    /// Sends what the node has left for it, and says whether that was more than hellos.
    #[inline]
    pub fn transmit(&mut self, poller: &Poller, now: Instant) -> bool {
        self.uplink.poll(now, |frame| self.cable.send(frame));
        let mut has_worked = false;
        for _ in 0..2 * DEPARTURES / DEVICE_QUEUE {
            for mut datagram in self
                .outgoing
                .pop_iter()
                .take((DEVICE_QUEUE / 2).saturating_sub(self.cable.queued()))
            {
                has_worked |= !datagram.is_hello();
                let frame = datagram.buffer.resize(datagram.buffer.frame_len()).expect("it is new");
                if self.uplink.wrap(datagram.envelope, datagram.body.len(), frame) {
                    self.cable.push(datagram.buffer);
                }
            }
            self.cable.flush(poller);
            if self.outgoing.is_empty() || self.cable.queued() > 0 {
                break;
            }
        }
        has_worked
    }
}
