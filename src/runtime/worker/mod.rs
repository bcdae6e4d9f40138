//! The polling loop's body: receive, arbitrate, transmit. It takes no lock and allocates nothing.

mod commands;
mod receive;
mod report;
mod transmit;

use std::time::Duration;

use control::{Grant, Instant, Lane, Lanes, PortId, PortSet};
use dataplane::bridge::{Bridge, TimedGrant};
use dataplane::crossbar::flow_control::Pauses;
use dataplane::crossbar::{BURST, Ingress, Permit, WhenFull};
use dpdk::{Mbuf, Poller, Pool};

pub use self::commands::Share;
use super::arbiter::max_grants;
use super::idle::Idler;
use super::layout::Layout;
use super::plan::PortPlan;
use super::recorder::Recorder;
use super::uplink::{self, Outbound, Uplink, UplinkHandle};
use super::wiring::Wiring;
use crate::config::Config;
use crate::drivers::port::{Receiver, Transmitter};

/// A virtual port without an interrupt waits this long at most, and so does a timer. In a virtual machine
/// each waking can cost 40 us.
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// A receive queue.
struct Inlet {
    port: PortId,
    receiver: Option<Receiver>,
    ingress: Ingress<Mbuf>,
    /// Holds the frames for other switches, if there are any.
    remote: Option<Ingress<Mbuf>>,
    /// If its port sends pauses, the frames that can still come after one.
    headroom: Option<usize>,
    /// The lanes whose sender should wait.
    pressure: Lanes,
    /// Bytes that may still be received. A burst of long frames overdraws it.
    allowance: isize,
}

/// A port's way out.
struct Outlet {
    port: PortId,
    queues: PortSet,
    transmitter: Option<Transmitter>,
    /// Unless frames for it are dropped.
    plan: Option<PortPlan>,
    /// From its first plan on.
    pauses: Option<Pauses>,
}

pub struct Worker {
    bridge: Bridge,
    /// By place. The outlets and the wiring's outputs have the places of their first queues.
    inlets: Vec<Inlet>,
    outlets: Vec<Outlet>,
    /// Their places follow the inlets'.
    remote_inputs: Vec<Ingress<Mbuf>>,
    far: Option<UplinkHandle>,
    uplink: PortId,
    permits: Vec<Permit>,
    /// The place that is polled first.
    next_inlet: usize,
    /// Its ports that are paused, or have paused their sender.
    pausing: PortSet,
    wiring: Wiring,
    is_receiving: bool,
    /// Whether anything moved in the last pass.
    was_busy: bool,
    burst: Vec<Mbuf>,
    grants: Vec<Grant>,
    recorder: Recorder,
    idler: Idler,
    is_armed: bool,
    /// Whether every port can do without it, or wake it, while it is armed.
    may_sleep: bool,
    /// Whether any of its inputs has frames in its overflow buffer, and where they get buffers again.
    has_overflowed: bool,
    pool: Pool,
}

/// The input of the local crossbar that is at `place`.
#[inline]
fn input<'a>(
    inlets: &'a mut [Inlet],
    remote_inputs: &'a mut [Ingress<Mbuf>],
    place: usize,
) -> &'a mut Ingress<Mbuf> {
    match place.checked_sub(inlets.len()) {
        None => &mut inlets[place].ingress,
        Some(remote_input) => &mut remote_inputs[remote_input],
    }
}

#[inline]
fn arrival(frame: &Mbuf) -> Instant {
    Instant::from_nanos(frame.stamp())
}

/// What a worker is made of, besides what follows from the settings.
pub struct WorkerParts {
    pub index: usize,
    pub bridge: Bridge,
    pub wiring: Wiring,
    pub far: Option<UplinkHandle>,
    pub idler: Idler,
    pub pool: Pool,
}

impl Worker {
    /// It has no ports until they are plugged in.
    pub fn new(config: &Config, layout: &Layout, parts: WorkerParts) -> Self {
        let (WorkerParts { index, bridge, wiring, far, idler, pool }, adapters) =
            (parts, &layout.adapters);
        let inlet = |(input, port)| Inlet {
            port,
            receiver: None,
            ingress: Ingress::new(input, WhenFull::Pause, adapters),
            remote: uplink::adapter(config, input, adapters),
            headroom: None,
            pressure: Lanes::NONE,
            allowance: 0,
        };
        let outlet = |(_, port)| Outlet {
            port,
            queues: layout.queues[port],
            transmitter: None,
            plan: None,
            pauses: None,
        };
        Self {
            bridge,
            inlets: layout.inputs_of(index).map(inlet).collect(),
            outlets: layout
                .inputs_of(index)
                .filter(|(input, port)| input == port)
                .map(outlet)
                .collect(),
            remote_inputs: if index == 0 { Ingress::remote_inputs(adapters) } else { Vec::new() },
            far,
            uplink: layout.uplink(),
            permits: Vec::with_capacity(Outbound::of(config, adapters).permits),
            next_inlet: 0,
            pausing: PortSet::EMPTY,
            wiring,
            is_receiving: true,
            was_busy: false,
            burst: Vec::with_capacity(BURST),
            grants: Vec::with_capacity(max_grants(adapters)),
            recorder: Recorder::new(layout.inputs_of(index).count() * 2 * adapters.egress_frames()),
            idler,
            is_armed: false,
            may_sleep: false,
            has_overflowed: false,
            pool,
        }
    }

    fn uplink(&mut self) -> Option<&mut Uplink> {
        self.far.as_mut()?.uplink()
    }

    /// Call it before each pass, and before the commands that go with that.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.recorder.set_time(now);
    }

    #[inline]
    pub fn pass(&mut self, poller: &Poller, now: Instant) {
        let received = self.is_receiving && self.receive(poller, now);
        if self.has_overflowed {
            self.refill();
        }
        let exchanged = self.exchange(poller, now);
        let granted = self.send_granted(now);
        let mailed = self.collect_mail();
        self.wiring.flush();
        self.send_own_frames(poller, now);
        let transmitted = self.transmit(poller, now);
        self.wiring.flush();
        let sent = self.uplink().is_some_and(|uplink| uplink.transmit(poller, now));
        self.was_busy = received || exchanged || granted || mailed || transmitted || sent;
    }

    /// Call it after each pass. It sleeps only while it holds nothing, and with its interrupts armed
    /// since before that pass, so that no frame slips in unheard.
    #[inline]
    pub fn rest(&mut self, now: Instant) {
        let is_sleepy = self.idler.after_pass(self.was_busy, now);
        if is_sleepy && (!self.is_empty() || (self.is_armed && !self.may_sleep)) {
            std::thread::yield_now();
        } else if is_sleepy != self.is_armed {
            self.arm(is_sleepy);
        } else if is_sleepy && self.idler.sleep(LONGEST_SLEEP) {
            // A NIC masks an interrupt that has fired.
            self.arm(false);
        }
    }

    fn is_empty(&mut self) -> bool {
        let adapters =
            self.inlets.iter().flat_map(|inlet| inlet.remote.iter().chain([&inlet.ingress]));
        adapters.chain(&self.remote_inputs).all(|ingress| ingress.queued() == 0)
            && self.wiring.outputs.iter().all(|egress| egress.queued() == 0)
            && Lane::ALL.into_iter().all(|lane| self.wiring.signals.pressure(lane).is_empty())
            && self.uplink().is_none_or(|uplink| uplink.is_empty())
    }

    #[cold]
    fn arm(&mut self, is_armed: bool) {
        self.is_armed = is_armed;
        let cables =
            self.far.as_mut().and_then(UplinkHandle::uplink).into_iter().flat_map(Uplink::cables);
        let uplink = cables.filter_map(|cable| cable.receiver.as_mut());
        let receivers = self.inlets.iter_mut().filter_map(|inlet| inlet.receiver.as_mut());
        self.may_sleep =
            receivers.chain(uplink).fold(true, |all, receiver| receiver.arm(is_armed) & all);
    }

    /// Takes frames from the other switches, and gives them those that there is room for.
    #[inline]
    fn exchange(&mut self, poller: &Poller, now: Instant) -> bool {
        let Some(far) = &mut self.far else { return false };
        let mut was_busy = false;
        if let Some(uplink) = far.uplink() {
            let remote_inputs = (&mut self.remote_inputs[..], self.wiring.signals.stalled.get());
            was_busy =
                uplink.receive((poller, now), remote_inputs, &mut self.bridge, &mut self.recorder);
            self.remote_inputs
                .iter_mut()
                .for_each(|remote_input| remote_input.announce(&mut self.wiring));
        }
        far.poll_permits(now, &mut self.permits);
        was_busy |= !self.permits.is_empty();
        for permit in self.permits.drain(..) {
            let remote = &mut self.inlets[self.wiring.place(permit.input())].remote;
            let remote = remote.as_mut().expect("with an uplink every queue has one");
            match permit {
                Permit::Grant(grant) => {
                    let grant = TimedGrant { grant, port: self.uplink, now, arrival };
                    self.bridge.send_granted(grant, remote, far, &mut self.recorder);
                }
                Permit::Credit(credit) => remote.handle_credit(credit),
            }
        }
        far.flush();
        was_busy
    }

    #[inline]
    fn send_granted(&mut self, now: Instant) -> bool {
        let was_busy = self.wiring.arbiter.poll_grants(&mut self.grants);
        for grant in self.grants.drain(..) {
            let input =
                input(&mut self.inlets, &mut self.remote_inputs, self.wiring.place(grant.input));
            let grant = TimedGrant { grant, port: grant.output, now, arrival };
            self.bridge.send_granted(grant, input, &mut self.wiring, &mut self.recorder);
        }
        was_busy
    }

    #[inline]
    fn collect_mail(&mut self) -> bool {
        self.wiring.collect_mail(|place, credit| {
            input(&mut self.inlets, &mut self.remote_inputs, place).handle_credit(credit)
        })
    }
}
