//! What an [`Engine`](super::Engine) needs from whoever runs it.

use std::collections::VecDeque;

use control::{Cells, Grant, Instant, PortId, PortSet, PortSet64};

use super::Plan;
use crate::bridge::Bridge;
use crate::crossbar::{Credit, Crossbar, Egress, FrameStore, Ingress, Permit};

/// The ports and buffers under an engine. Each call moves a burst.
pub trait Driver: Sized {
    /// A reference to a buffer.
    type Frame: AsRef<[u8]>;
    /// Where frames are copied and counted.
    type Store: FrameStore<Frame = Self::Frame>;
    /// One receive queue of a port.
    type Receiver;
    /// A port's way out.
    type Transmitter;
    /// The way to the arbiter and to the outputs.
    type Wiring: Wiring<Self::Frame>;
    /// The way to other switches.
    type Uplink: Uplink<Self>;
    /// What the driver borrows for the length of one pass.
    type Context<'a>;

    /// Once a pass has this many frames, the remaining ports wait for the next. More would not fit
    /// the CPU's cache, or the pool's.
    const FRAMES_PER_PASS: usize = 256;
    /// The same after an idle pass, so that a first frame does not wait for other ports to be polled.
    const FRAMES_AFTER_IDLE: usize = 1;

    /// Its store.
    fn store(&mut self) -> &mut Self::Store;

    /// Fills the empty `burst` with up to [`BURST`](crate::crossbar::BURST) frames.
    fn receive(
        &mut self,
        context: &mut Self::Context<'_>,
        port: PortId,
        receiver: &mut Self::Receiver,
        burst: &mut Vec<Self::Frame>,
    );

    /// Readies a burst for the bridge, and returns the bytes to charge to the port's share of a
    /// pass. That is none in virtual time, where a pass takes no time.
    fn admit(&mut self, _port: PortId, _burst: &mut Vec<Self::Frame>) -> usize {
        0
    }

    /// Removes from the front of `queue` what the port takes, and counts it. `window` is what the
    /// egress queue may hold, for a port that has a queue of its own to keep short.
    /// Says whether the port took part of a large send that is still in the queue.
    fn transmit(
        &mut self,
        context: &mut Self::Context<'_>,
        port: PortId,
        transmitter: &mut Self::Transmitter,
        window: Cells,
        queue: &mut VecDeque<Self::Frame>,
    ) -> bool;

    /// Sends a frame of the switch's own ahead of the queue, and says whether the port took it.
    fn send(
        &mut self,
        context: &mut Self::Context<'_>,
        port: PortId,
        transmitter: &mut Self::Transmitter,
        frame: &[u8],
    ) -> bool;
}

/// The crossbar as one engine sees it. Messages may take any time, but keep their order.
///
/// A *place* is an index into that engine's inputs or outputs.
pub trait Wiring<F>: Crossbar<F> {
    /// This engine's outputs, by place.
    fn outputs(&self) -> &[Egress<F>];

    /// The same, to change.
    fn outputs_mut(&mut self) -> &mut [Egress<F>];

    /// The places of the outputs that may have been given a train since the last call.
    fn take_filled(&mut self) -> PortSet {
        PortSet::first(self.outputs().len())
    }

    /// The place of one of this engine's inputs.
    fn place(&self, input: PortId) -> usize {
        input.index()
    }

    /// Appends the grants for this engine, and says whether the arbiter had anything to do.
    fn poll_grants(&mut self, into: &mut Vec<Grant>) -> bool;

    /// Queues the trains that have come from elsewhere, and hands each credit to `credit` with its
    /// input's place. Says whether anything came.
    fn receive_messages(&mut self, _credit: impl FnMut(usize, Credit)) -> bool {
        false
    }

    /// Gives back the room that an output has freed. `credit` is as for `receive_messages`.
    fn return_room(&mut self, place: usize, credit: impl FnMut(usize, Credit));

    /// Lets other threads see what has been sent.
    fn flush(&mut self) {}

    /// Whether it has nothing to wait for but its ports, which an idle pass then polls for longer.
    fn is_alone(&self) -> bool {
        false
    }
}

/// Where an [`Uplink`] puts the frames that have come from other switches.
pub struct RemoteInputs<'a, S: FrameStore> {
    /// The time of the pass.
    pub now: Instant,
    /// What the frames are counted under.
    pub port: PortId,
    /// The inputs that stand for remote ports.
    pub inputs: &'a mut [Ingress<S::Frame>],
    /// The places among those of the ones that have been given frames.
    pub touched: &'a mut PortSet64,
    /// The outputs that take nothing.
    pub stalled: PortSet,
    /// What forwards the frames.
    pub bridge: &'a mut Bridge,
    /// Where they are counted.
    pub store: &'a mut S,
}

/// A carrier as one engine sees it. As a crossbar, it takes the frames for other switches.
pub trait Uplink<D: Driver>: Crossbar<D::Frame> {
    /// Learns which ports the switch has now.
    fn follow(&mut self, _plan: &Plan) {}

    /// Reads its cables, and forwards what has landed. Says whether anything has moved.
    fn receive(&mut self, context: &mut D::Context<'_>, remote: RemoteInputs<D::Store>) -> bool;

    /// Fills the empty `permits` with those for this engine's ports.
    fn poll_permits(&mut self, now: Instant, permits: &mut Vec<Permit>);

    /// Gives the carrier what has crossed, or lets the thread that has the carrier see it.
    fn flush(&mut self, _now: Instant, _bridge: &Bridge, _store: &mut D::Store) {}

    /// Writes to its cables, and says whether more than hellos have come or gone in this pass.
    fn transmit(&mut self, context: &mut D::Context<'_>, now: Instant) -> bool;
}
