//! One pass of the switch: receive, bridge, request, cross and transmit.
//!
//! An [`Engine`] is generic over its [`Driver`], so each worker of a live switch, the fabric's
//! simulator and the seeded tests all run this same loop. It takes no lock and allocates nothing.

mod driver;
mod gateway;
mod plan;
mod receive;
mod signals;
mod transmit;

use control::{Grant, Instant, Lanes, PerPort, PortId, PortSet, PortSet64};

pub use self::driver::{Driver, RemoteInputs, Uplink, Wiring};
pub use self::gateway::{Gateway, remote_adapter};
pub use self::plan::{Plan, PortPlan};
pub use self::signals::Signals;
use crate::bridge::{Bridge, Refused};
use crate::crossbar::flow_control::Pauses;
use crate::crossbar::{AdapterConfig, BURST, Egress, Ingress, Permit, WhenFull};

/// One receive queue of a port, and the frames that wait there.
pub struct Input<D: Driver> {
    /// The port that it belongs to.
    pub port: PortId,
    /// Absent while no device is plugged in.
    pub receiver: Option<D::Receiver>,
    /// Holds the frames for this switch's ports.
    pub ingress: Ingress<D::Frame>,
    /// Holds the frames for other switches, if there are any.
    pub remote: Option<Ingress<D::Frame>>,
    /// The lanes whose sender should wait.
    pub pressure: Lanes,
    /// If its port sends pauses, the frames that can still come after one.
    headroom: Option<usize>,
    /// Bytes that may still be received. A burst of long frames overdraws it.
    allowance: isize,
    /// Set by each frame. Whoever runs the engine clears it, to find the inputs that are quiet.
    pub has_received: bool,
    /// Whether passes leave it out, until it is [woken](Engine::set_dormant).
    is_dormant: bool,
}

impl<D: Driver> Input<D> {
    /// The queue of `port` that has the number `input` on the crossbar.
    pub fn new(input: PortId, port: PortId, adapters: &AdapterConfig) -> Self {
        let ingress = Ingress::new(input, WhenFull::Pause, adapters);
        let (receiver, remote, headroom) = (None, None, None);
        Self {
            port,
            receiver,
            ingress,
            remote,
            pressure: Lanes::NONE,
            headroom,
            allowance: 0,
            has_received: false,
            is_dormant: false,
        }
    }

    /// Whether it holds no frame, and is not holding its sender.
    #[inline]
    pub fn is_empty(&self) -> bool {
        let queued = self.ingress.queued() + self.remote.as_ref().map_or(0, Ingress::queued);
        queued == 0 && self.pressure == Lanes::NONE
    }
}

/// A port's way out. Its egress queue is in the [`Wiring`], at the same place.
pub struct Output<D: Driver> {
    /// The port that it belongs to.
    pub port: PortId,
    /// Absent while no device is plugged in.
    pub transmitter: Option<D::Transmitter>,
    /// Present from its first plan on.
    pub pauses: Option<Pauses>,
    /// The inputs of the same port, for which it sends pauses. A change counts from the next plan.
    pub queues: PortSet,
    /// Without one, frames for it are dropped.
    plan: Option<PortPlan>,
    refused: Refused,
}

impl<D: Driver> Output<D> {
    /// It has no device and no plan yet.
    pub fn new(port: PortId, queues: PortSet) -> Self {
        Self { port, transmitter: None, pauses: None, queues, plan: None, refused: None }
    }
}

/// Some of a switch's ports, and all that is done for them.
pub struct Engine<D: Driver> {
    /// What moves and counts its frames.
    pub driver: D,
    /// What decides where they go.
    pub bridge: Bridge,
    /// By place.
    pub inputs: Vec<Input<D>>,
    /// Each has the place of its port's first queue.
    pub outputs: Vec<Output<D>>,
    /// The inputs that stand for remote ports.
    remote_inputs: RemoteAdapters<D::Frame>,
    /// Its way to the arbiter and to the outputs.
    pub wiring: D::Wiring,
    /// Shared by all engines of a switch.
    pub signals: Signals,
    /// Its way to other switches, if there are any.
    pub uplink: Option<D::Uplink>,
    /// What other switches' frames are counted under.
    pub uplink_port: PortId,
    /// Unless this is set, a pass only moves what is already in the switch.
    pub is_receiving: bool,
    /// Whether anything moved in the last pass.
    was_busy: bool,
    /// The places of the inputs that are not dormant, and which of them is polled first.
    polled: Vec<u16>,
    next_input: usize,
    /// By input, the place of its port's output, if that is this engine's.
    output_of: PerPort<Option<u16>>,
    /// The places of the outputs that the last pass left with something to do.
    unfinished: PortSet,
    /// The place of the output that was served first in the last pass.
    first_output: PortId,

    /// Its ports that are paused, or have paused their sender.
    pausing: PortSet,
    /// Whether any of its inputs has frames in its overflow buffer.
    has_overflowed: bool,
    burst: Vec<D::Frame>,
    grants: Vec<Grant>,
    permits: Vec<Permit>,
}

/// Their places follow any that the other inputs can have.
struct RemoteAdapters<F> {
    first_place: usize,
    all: Vec<Ingress<F>>,
}

/// The adapter that is at `place`.
#[inline]
fn input<'a, D: Driver>(
    inputs: &'a mut [Input<D>],
    remote: &'a mut RemoteAdapters<D::Frame>,
    place: usize,
) -> &'a mut Ingress<D::Frame> {
    match inputs.get_mut(place) {
        Some(input) => &mut input.ingress,
        None => &mut remote.all[place - remote.first_place],
    }
}

impl<D: Driver> Engine<D> {
    /// It has no inputs or outputs yet. Add them, and then give it a plan to [`follow`](Self::follow).
    pub fn new(driver: D, bridge: Bridge, wiring: D::Wiring, adapters: &AdapterConfig) -> Self {
        Self {
            driver,
            bridge,
            inputs: Vec::new(),
            outputs: Vec::new(),
            remote_inputs: RemoteAdapters { first_place: 0, all: Vec::new() },
            wiring,
            signals: Signals::default(),
            uplink: None,
            uplink_port: PortId::new(adapters.outputs),
            is_receiving: true,
            was_busy: false,
            polled: Vec::with_capacity(adapters.ports),
            next_input: 0,
            output_of: PerPort::default(),
            unfinished: PortSet::EMPTY,
            first_output: PortId::default(),
            pausing: PortSet::EMPTY,
            has_overflowed: false,
            burst: Vec::with_capacity(BURST),
            grants: Vec::with_capacity(adapters.max_grants()),
            permits: Vec::new(),
        }
    }

    /// Joins it to other switches. `uplink` gives it at most `max_permits` at a time.
    pub fn connect(&mut self, uplink: D::Uplink, max_permits: usize) {
        (self.uplink, self.permits) = (Some(uplink), Vec::with_capacity(max_permits));
    }

    /// Gives it the inputs that stand for remote ports. One engine of a switch has them all.
    pub fn add_remote_inputs(&mut self, adapters: &AdapterConfig) {
        let all = Ingress::remote_inputs(adapters);
        let first_place = all.first().map_or(0, |first| self.wiring.place(first.port()));
        self.remote_inputs = RemoteAdapters { first_place, all };
    }

    /// The inputs that stand for remote ports.
    pub fn remote_inputs(&self) -> &[Ingress<D::Frame>] {
        &self.remote_inputs.all
    }

    /// Does all that can be done at `now`.
    #[inline]
    pub fn pass(&mut self, context: &mut D::Context<'_>, now: Instant) {
        let received = self.is_receiving && self.receive(context, now);
        if self.has_overflowed {
            self.refill();
        }
        let exchanged = self.exchange(context, now);
        let granted = self.send_granted(now);
        let messaged = self.receive_messages();
        self.wiring.flush();
        self.send_own_frames(context, now);
        let transmitted = self.transmit(context, now);
        self.wiring.flush();
        let sent = self.uplink.as_mut().is_some_and(|uplink| uplink.transmit(context, now));
        self.was_busy = received || exchanged || granted || messaged || transmitted || sent;
    }

    /// Whether anything moved in the last pass.
    #[inline]
    pub fn was_busy(&self) -> bool {
        self.was_busy
    }

    /// Has passes leave out the input at `place`, which must be [empty](Input::is_empty), or poll it again.
    pub fn set_dormant(&mut self, place: usize, is_dormant: bool) {
        if std::mem::replace(&mut self.inputs[place].is_dormant, is_dormant) != is_dormant {
            match self.polled.binary_search(&(place as u16)) {
                Ok(index) => _ = self.polled.remove(index),
                Err(index) => self.polled.insert(index, place as u16),
            }
        }
    }

    /// The places of the inputs that are not dormant, in order.
    pub fn polled(&self) -> &[u16] {
        &self.polled
    }

    /// The frames in its adapters and egress queues.
    pub fn queued(&self) -> usize {
        let polled = self.polled.iter().map(|&place| &self.inputs[usize::from(place)]);
        let local = polled.flat_map(|input| input.remote.iter().chain([&input.ingress]));
        let waiting: usize = local.chain(self.remote_inputs()).map(Ingress::queued).sum();
        waiting + self.wiring.outputs().iter().map(Egress::queued).sum::<usize>()
    }

    /// Takes frames from the other switches, and gives them those that there is room for.
    #[inline]
    fn exchange(&mut self, context: &mut D::Context<'_>, now: Instant) -> bool {
        let Some(uplink) = &mut self.uplink else { return false };
        let (inputs, stalled) = (&mut self.remote_inputs.all[..], self.signals.stalled.get());
        let (port, bridge, store) = (self.uplink_port, &mut self.bridge, self.driver.store());
        let touched = &mut PortSet64::default();
        let mut was_busy = uplink
            .receive(context, RemoteInputs { now, port, inputs, touched, stalled, bridge, store });
        touched
            .into_iter()
            .for_each(|input| self.remote_inputs.all[input.index()].announce(&mut self.wiring));
        uplink.poll_permits(now, &mut self.permits);
        was_busy |= !self.permits.is_empty();
        for permit in self.permits.drain(..) {
            let remote = &mut self.inputs[self.wiring.place(permit.input())].remote;
            let remote = remote.as_mut().expect("with an uplink every queue has one");
            match permit {
                Permit::Grant(grant) => {
                    self.bridge.send_granted(now, grant, port, remote, uplink, self.driver.store())
                }
                Permit::Credit(credit) => remote.handle_credit(credit),
            }
        }
        uplink.flush(now, &self.bridge, self.driver.store());
        was_busy
    }

    #[inline]
    fn send_granted(&mut self, now: Instant) -> bool {
        let was_busy = self.wiring.poll_grants(&mut self.grants);
        for grant in self.grants.drain(..) {
            let input =
                input(&mut self.inputs, &mut self.remote_inputs, self.wiring.place(grant.input));
            let store = self.driver.store();
            self.bridge.send_granted(now, grant, grant.output, input, &mut self.wiring, store);
        }
        was_busy
    }

    /// Takes the trains and credits that have come from other engines, and says whether there were any.
    #[inline]
    pub fn receive_messages(&mut self) -> bool {
        self.wiring.receive_messages(|place, credit| {
            input(&mut self.inputs, &mut self.remote_inputs, place).handle_credit(credit)
        })
    }
}
