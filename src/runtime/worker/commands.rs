//! What a worker is asked to do between passes. What it gives up is freed by the asker.

use control::{Instant, Lane, Lanes, PortId};
use dataplane::carrier::routed::Router;
use dataplane::crossbar::Account;
use dpdk::Mbuf;

use super::Worker;
use crate::drivers::port::{Receiver, Transmitter};
use crate::runtime::uplink::Uplink;
use crate::telemetry::capture::CaptureWriter;

/// The ends of one port that one worker has.
#[derive(Default)]
pub struct WorkerEnds {
    pub receivers: Vec<Receiver>,
    pub transmitter: Option<Transmitter>,
}

impl Worker {
    /// Puts `ends` in the place of what it had of `port`, and returns that. `cable` is which of
    /// the uplink's the port is, if any.
    pub fn plug(&mut self, port: PortId, cable: Option<usize>, ends: WorkerEnds) -> WorkerEnds {
        self.arm(false);
        let interrupts = ends.receivers.iter().filter_map(Receiver::interrupt);
        interrupts.for_each(|interrupt| self.idler.wake_on(interrupt));
        let (mut receivers, mut old) = (ends.receivers.into_iter(), WorkerEnds::default());
        let mut exchange = |receiver: &mut Option<Receiver>| {
            old.receivers.extend(std::mem::replace(receiver, receivers.next()))
        };
        if let Some(index) = cable {
            if let Some(uplink) = self.uplink() {
                let address = ends.transmitter.as_ref().and_then(Transmitter::own_address);
                uplink.set_address(index, address);
                let cable = &mut uplink.cables()[index];
                exchange(&mut cable.receiver);
                old.transmitter = std::mem::replace(&mut cable.transmitter, ends.transmitter);
            }
        } else {
            for input in self.engine.inputs.iter_mut().filter(|input| input.port == port) {
                exchange(&mut input.receiver);
                input.pressure = Lanes::NONE;
                self.engine.signals.set_pressure(input.ingress.port(), Lanes::NONE);
            }
            if let Some(output) = self.engine.outputs.iter_mut().find(|it| it.port == port) {
                old.transmitter = std::mem::replace(&mut output.transmitter, ends.transmitter);
            }
        }
        let interrupts = old.receivers.iter().filter_map(Receiver::interrupt);
        interrupts.for_each(|interrupt| self.idler.forget(interrupt));
        old
    }

    /// Whether it has a frame for `port`, in a VOQ, in a ring from another worker, or at the port itself.
    pub fn holds_frames_for(&mut self, port: PortId) -> bool {
        self.engine.receive_messages();
        let mut inputs =
            self.engine.inputs.iter().map(|input| &input.ingress).chain(&self.engine.remote_inputs);
        let mut outputs = self.engine.outputs.iter().zip(&self.engine.wiring.outputs);
        inputs.any(|ingress| Lane::ALL.into_iter().any(|lane| ingress.queued_for(port, lane) > 0))
            || outputs.any(|(output, egress)| output.port == port && egress.queued() > 0)
    }

    /// Forgets a port that is gone, so that the next in its place starts afresh.
    pub fn close_account(&mut self, port: PortId) -> Account {
        self.captures().iter_mut().for_each(|capture| capture.filter.ports.remove(port));
        let outputs = self.engine.outputs.iter_mut().filter(|output| output.port == port);
        outputs.for_each(|output| output.pauses = None);
        std::mem::take(&mut self.engine.driver.recorder.ledger[port])
    }

    /// If the switch is in a network, and this is the first worker.
    pub fn router(&mut self) -> Option<(&mut Router<Mbuf>, Instant)> {
        let now = self.engine.driver.recorder.now;
        Some((self.uplink()?.router()?, now))
    }

    pub fn captures(&mut self) -> &mut Vec<CaptureWriter> {
        &mut self.engine.driver.recorder.captures
    }

    /// From now on, passes only move what is already in the switch. A NIC is left to hold its
    /// sender by itself.
    pub fn close_inputs(&mut self) {
        self.engine.is_receiving = false;
        self.uplink().into_iter().for_each(Uplink::close);
    }
}
