//! The polling loop's body: receive, arbitrate, transmit. It takes no lock and allocates nothing.

use control::{Grant, Instant, PortId, PortSet};
use dataplane::ethernet::MIN_FRAME;
use dataplane::fabric::{Node, Permit};
use dataplane::{BURST, Bridge, DropReason, Ingress, Ledger, Mode, Origin};
use dpdk::{Mbuf, Poller};

use super::arbiter::most_grants;
use super::port::{Receiver, Transmitter};
use super::uplink::{FabricLink, Uplink};
use super::wiring::Wiring;
use super::{Latency, Report};
use crate::clock::Clock;
use crate::config::Config;

/// What a busy port may bring in each pass: several bursts of short frames, so that trains are
/// long. Counting bytes keeps shares fair when the worker itself is the bottleneck.
const BYTES_PER_PASS: isize = 8192;
/// Once a pass has this many frames, the remaining ports wait for the next. More would not fit
/// the CPU's cache, or the pool's.
const FRAMES_PER_PASS: usize = 256;

struct Adapter {
    receiver: Receiver,
    ingress: Ingress<Mbuf>,
    /// In a fabric, holds the frames for other nodes.
    remote: Option<Ingress<Mbuf>>,
    transmitter: Transmitter,
    is_paused: bool,
    /// Bytes that may still be received. A burst of long frames overdraws it.
    allowance: isize,
}

pub struct Worker {
    clock: Clock,
    bridge: Bridge,
    /// By place, as are the wiring's outputs.
    adapters: Vec<Adapter>,
    /// Their places follow the adapters'.
    guests: Vec<Ingress<Mbuf>>,
    fabric: Option<FabricLink>,
    permits: Vec<Permit>,
    /// The place that is polled first.
    next_input: usize,
    wiring: Wiring,
    is_receiving: bool,
    burst: Vec<Mbuf>,
    grants: Vec<Grant>,
    ledger: Ledger,
    latency: Latency,
}

/// The input of the local crossbar that is at `place`.
#[inline]
fn input<'a>(
    adapters: &'a mut [Adapter],
    guests: &'a mut [Ingress<Mbuf>],
    place: usize,
) -> &'a mut Ingress<Mbuf> {
    match place.checked_sub(adapters.len()) {
        None => &mut adapters[place].ingress,
        Some(guest) => &mut guests[guest],
    }
}

impl Worker {
    pub fn new(
        config: &Config,
        clock: Clock,
        bridge: Bridge,
        wiring: Wiring,
        mut fabric: Option<FabricLink>,
    ) -> Self {
        let has_uplink = fabric.as_mut().is_some_and(|fabric| fabric.uplink().is_some());
        Self {
            guests: if has_uplink { Ingress::guests(&config.adapters()) } else { Vec::new() },
            fabric,
            permits: Vec::with_capacity(Node::<Mbuf>::most_permits(
                config.nodes.len(),
                config.ports.len(),
            )),
            clock,
            bridge,
            adapters: Vec::new(),
            next_input: 0,
            wiring,
            is_receiving: true,
            burst: Vec::with_capacity(BURST),
            grants: Vec::with_capacity(most_grants(&config.adapters())),
            ledger: Ledger::default(),
            latency: Latency::default(),
        }
    }

    /// Takes charge of a port. Call it in the order of the ports' places.
    pub fn attach(
        &mut self,
        port: PortId,
        config: &Config,
        receiver: Receiver,
        transmitter: Transmitter,
    ) {
        let (when_full, adapters) =
            (config.ports[port.index()].when_full.into(), config.adapters());
        let ingress = Ingress::new(port, when_full, &adapters);
        let remote = config
            .membership
            .as_ref()
            .map(|member| member.fabric.adapter(member.me, port, when_full, &adapters));
        self.adapters.push(Adapter {
            receiver,
            ingress,
            remote,
            transmitter,
            is_paused: false,
            allowance: 0,
        });
    }

    /// From now on, passes only move what is already in the switch.
    pub fn close_inputs(&mut self) {
        self.is_receiving = false;
        self.fabric.iter_mut().filter_map(FabricLink::uplink).for_each(Uplink::close);
    }

    /// Says whether anything moved.
    #[inline]
    pub fn pass(&mut self, poller: &Poller, now: Instant) -> bool {
        let received = self.is_receiving && self.receive(poller, now);
        let exchanged = self.exchange(poller, now);
        let granted = self.send_granted();
        let mailed = self.collect_mail();
        self.wiring.flush();
        let transmitted = self.transmit(poller);
        self.wiring.flush();
        let uplink = self.fabric.as_mut().and_then(FabricLink::uplink);
        let sent = uplink.is_some_and(|uplink| uplink.transmit(poller, now));
        received || exchanged || granted || mailed || transmitted || sent
    }

    /// Takes frames from the other nodes, and gives them those that they have granted.
    #[inline]
    fn exchange(&mut self, poller: &Poller, now: Instant) -> bool {
        let Some(fabric) = &mut self.fabric else { return false };
        let mut was_busy = false;
        if let Some(uplink) = fabric.uplink() {
            was_busy = uplink.receive(poller, now);
            uplink.unload(
                now,
                &mut self.guests,
                self.wiring.stalled.get(),
                &self.bridge,
                &mut self.ledger,
            );
            self.guests.iter_mut().for_each(|guest| guest.announce(&mut self.wiring));
        }
        fabric.poll_permits(now, &mut self.permits);
        was_busy |= !self.permits.is_empty();
        for permit in self.permits.drain(..) {
            let remote = &mut self.adapters[self.wiring.place(permit.input())].remote;
            permit.apply(remote.as_mut().expect("in a fabric every port has one"), fabric);
        }
        fabric.flush();
        was_busy
    }

    #[inline]
    fn receive(&mut self, poller: &Poller, now: Instant) -> bool {
        let (places, mut frames) = (self.adapters.len(), 0);
        let stalled = self.wiring.stalled.get();
        let unreachable =
            self.fabric.as_ref().map_or(PortSet::EMPTY, |fabric| fabric.unreachable.get());
        for _ in 0..places {
            let Adapter { receiver, ingress, remote, is_paused, allowance, .. } =
                &mut self.adapters[self.next_input];
            self.next_input = if self.next_input + 1 < places { self.next_input + 1 } else { 0 };
            let port = ingress.port();
            *allowance = (*allowance).min(0) + BYTES_PER_PASS;
            while *allowance > 0 {
                *is_paused = !ingress.is_ready(now, stalled)
                    || remote.as_mut().is_some_and(|remote| !remote.is_ready(now, unreachable));
                if *is_paused {
                    break;
                }
                receiver.receive(poller, &mut self.burst, &mut self.ledger[port]);
                let received = self.burst.len();
                frames += received;
                for frame in self.burst.drain(..) {
                    *allowance -= frame.frame_len().max(MIN_FRAME) as isize;
                    // A driver chains buffers only for a frame that is longer than any MTU here.
                    if frame.frame_len() != frame.as_ref().len() {
                        self.ledger[port].record_rejected(DropReason::Oversized, frame.frame_len());
                        continue;
                    }
                    frame.set_stamp(now.as_nanos());
                    self.bridge.forward(
                        frame,
                        Mbuf::share,
                        ingress,
                        Origin::Port(remote.as_mut()),
                        &mut self.ledger,
                    );
                }
                if received < BURST {
                    break;
                }
            }
            ingress.announce(&mut self.wiring);
            if let (Some(remote), Some(fabric)) = (remote, &mut self.fabric) {
                remote.announce(fabric);
            }
            if frames >= FRAMES_PER_PASS {
                break;
            }
        }
        if frames == 0 {
            // Nobody else wants the time.
            self.adapters.iter_mut().for_each(|adapter| adapter.allowance = 0);
        }
        frames > 0
    }

    #[inline]
    fn send_granted(&mut self) -> bool {
        let was_busy = self.wiring.arbiter.poll_grants(&mut self.grants);
        for grant in self.grants.drain(..) {
            input(&mut self.adapters, &mut self.guests, self.wiring.place(grant.input))
                .handle_grant(grant, &mut self.wiring);
        }
        was_busy
    }

    #[inline]
    fn collect_mail(&mut self) -> bool {
        self.wiring.collect_mail(|place, credit| {
            input(&mut self.adapters, &mut self.guests, place).handle_credit(credit)
        })
    }

    #[inline]
    fn transmit(&mut self, poller: &Poller) -> bool {
        let (mut was_busy, mut now) = (false, None);
        for place in 0..self.adapters.len() {
            let egress = &mut self.wiring.outputs[place];
            let queued = egress.queued();
            if queued > 0 {
                let now = *now.get_or_insert_with(|| self.clock.now());
                let Adapter { transmitter, ingress, .. } = &mut self.adapters[place];
                let account = &mut self.ledger[ingress.port()];
                let stalled = egress.transmit(now, |queue| {
                    transmitter.transmit(poller, queue, now, account, &mut self.latency)
                });
                account.record_drops(DropReason::Stalled, stalled);
                self.wiring.stalled.set(ingress.port(), egress.is_stalled());
                was_busy |= egress.queued() < queued;
            }
            self.wiring.return_room(place, |place, credit| {
                input(&mut self.adapters, &mut self.guests, place).handle_credit(credit)
            });
        }
        was_busy
    }

    #[cold]
    pub fn report(&self) -> Report {
        let mut report =
            Report { ledger: self.ledger.clone(), latency: self.latency, ..Report::default() };
        for (Adapter { ingress, remote, is_paused, .. }, egress) in
            self.adapters.iter().zip(&self.wiring.outputs)
        {
            let port = ingress.port();
            report.queued[port] =
                ingress.queued() + egress.queued() + remote.as_ref().map_or(0, Ingress::queued);
            report.stalled.set(port, egress.is_stalled());
            report.paused.set(port, *is_paused);
            report.closed.set(port, !self.is_receiving);
        }
        for ingress in self.adapters.iter().map(|adapter| &adapter.ingress).chain(&self.guests) {
            Mode::ALL
                .into_iter()
                .for_each(|mode| report.cells[mode as usize] += ingress.crossed(mode));
        }
        report.fabric = self.fabric.as_ref().and_then(FabricLink::counters);
        if let Some(counters) = &report.fabric {
            // Users see all guests as one port.
            let (uplink, mut account) = (self.guests[0].port(), counters.account);
            self.guests
                .iter()
                .for_each(|guest| account += std::mem::take(&mut report.ledger[guest.port()]));
            report.ledger[uplink] = account;
            report.queued[uplink] =
                counters.frames_leaving + self.guests.iter().map(Ingress::queued).sum::<usize>();
            report.closed.set(uplink, !self.is_receiving);
        }
        report
    }

    /// The last report, in which what is still queued is dropped. Every worker has stopped.
    pub fn finish(mut self) -> Report {
        self.collect_mail();
        self.fabric
            .iter_mut()
            .filter_map(FabricLink::uplink)
            .for_each(|uplink| _ = uplink.collect_parcels());
        let mut report = self.report();
        if let Some(counters) = &report.fabric {
            let uplink = self.guests[0].port();
            report.ledger[uplink].rx_frames += counters.frames_landed as u64;
            report.queued[uplink] += counters.frames_landed;
        }
        for port in PortSet::first(control::MAX_PORTS) {
            report.ledger[port]
                .record_drops(DropReason::Shutdown, std::mem::take(&mut report.queued[port]));
        }
        report
    }
}
