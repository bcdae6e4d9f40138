//! What a worker is asked to do between passes. What it gives up is freed by the asker.

use control::{Instant, Lane, Lanes, PortId, PortSet};
use dataplane::carrier::routed::Router;
use dataplane::carrier::segment::Node;
use dataplane::crossbar::{Account, Egress};
use dataplane::engine::{Input, Output, Wiring, remote_adapter};
use dpdk::Mbuf;

use super::Worker;
use crate::config::Config;
use crate::drivers::port::Receiver;
use crate::runtime::layout::Layout;
use crate::runtime::outlet::Outlet;
use crate::telemetry::Recorder;
use crate::telemetry::capture::CaptureWriter;

/// The ends of one port that one worker has.
#[derive(Default)]
pub struct WorkerEnds {
    pub receivers: Vec<Receiver>,
    pub outlet: Option<Outlet>,
}

impl Worker {
    /// Makes the inputs and outputs that it lacks, and gives each the port that it has now.
    pub fn follow_layout(&mut self, config: &Config, layout: &Layout) {
        let (engine, adapters) = (&mut self.engine, &layout.adapters);
        for (place, (number, port)) in layout.inputs_of(self.index).enumerate() {
            if place == engine.inputs.len() {
                engine.inputs.push(Input::new(number, port, adapters));
                engine.inputs[place].remote =
                    (!config.is_alone()).then(|| remote_adapter(number, adapters));
                if layout.outputs().contains(number) {
                    engine.outputs.push(Output::new(number, layout.queues[number]));
                    engine.wiring.outputs.push(Egress::new(number, adapters));
                }
            }
            engine.inputs[place].port = port;
            engine
                .outputs
                .get_mut(place)
                .into_iter()
                .for_each(|output| output.queues = layout.queues[number]);
        }
        if layout.workers > 1 {
            engine.wiring.remote.extend(layout.used.min(adapters.outputs), adapters);
        }
        self.gateway().into_iter().for_each(|gateway| gateway.follow_layout(layout));
    }

    /// Takes the nodes and the key that `config` has now.
    pub fn follow_membership(&mut self, config: &Config) {
        let now = self.engine.driver.recorder.now;
        self.engine.uplink.iter_mut().for_each(|uplink| uplink.reconfigure(now, config));
    }

    /// Puts `ends` in the place of what it had of `port`, and returns that. `cable` is which of the
    /// uplink's the port is, if any. The error is that of an interrupt that it cannot listen to.
    pub fn plug(
        &mut self,
        port: PortId,
        cable: Option<usize>,
        ends: WorkerEnds,
    ) -> (WorkerEnds, std::io::Result<()>) {
        self.arm(false);
        let (mut receivers, mut old, mut outcome) =
            (ends.receivers.into_iter(), WorkerEnds::default(), Ok(()));
        let mut exchange = |receiver: &mut Option<Receiver>, place| {
            receiver
                .iter()
                .filter_map(Receiver::interrupt)
                .for_each(|interrupt| self.idler.forget(interrupt));
            old.receivers.extend(std::mem::replace(receiver, receivers.next()));
            if let Some(Err(error)) = receiver
                .as_ref()
                .and_then(Receiver::interrupt)
                .map(|it| self.idler.wake_on(it, place))
            {
                outcome = Err(error);
            }
        };
        if let Some(index) = cable {
            let transmitter = match ends.outlet {
                Some(Outlet::Sole(transmitter)) => Some(transmitter),
                _ => None,
            };
            let uplink = self.engine.uplink.as_mut().expect("a switch with cables has one");
            uplink.set_address(index, transmitter.as_ref().and_then(|it| it.own_address()));
            if let Some((_, cable)) = uplink.cables().find(|(number, _)| *number == index) {
                exchange(&mut cable.receiver, None);
                old.outlet =
                    std::mem::replace(&mut cable.transmitter, transmitter).map(Outlet::Sole);
            }
            return (old, outcome);
        }
        let places =
            self.engine.inputs.iter_mut().enumerate().filter(|(_, input)| input.port == port);
        let mut plugged = PortSet::EMPTY;
        for (place, input) in places {
            exchange(&mut input.receiver, Some(place));
            input.pressure = Lanes::NONE;
            self.engine.signals.set_pressure(input.ingress.port(), Lanes::NONE);
            plugged.insert(PortId::new(place));
        }
        plugged.into_iter().for_each(|place| self.wake(place.index()));
        old.outlet = match (self.engine.outputs.iter_mut().find(|it| it.port == port), ends.outlet)
        {
            (Some(output), outlet) => std::mem::replace(&mut output.transmitter, outlet),
            (None, Some(Outlet::Shared(queues))) => {
                self.engine.wiring.remote.plug(port, Some(queues)).map(Outlet::Shared)
            }
            (None, _) => self.engine.wiring.remote.plug(port, None).map(Outlet::Shared),
        };
        (old, outcome)
    }

    /// Moves on what is between it and the other workers, and says whether all of its own has gone.
    pub fn exchange_messages(&mut self) -> bool {
        self.engine.receive_messages();
        self.engine.wiring.flush();
        self.engine.wiring.is_flushed()
    }

    /// Whether it has a frame for `port`, in a VOQ, in a ring from another worker, or at the port itself.
    pub fn holds_frames_for(&mut self, port: PortId) -> bool {
        if !self.exchange_messages()
            || self.engine.wiring.remote.waiting().any(|(output, _)| output == port)
        {
            return true;
        }
        let mut inputs = self
            .engine
            .inputs
            .iter()
            .map(|input| &input.ingress)
            .chain(self.engine.remote_inputs());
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
        Some((self.engine.uplink.as_mut()?.router()?, now))
    }

    /// The same for a fabric.
    pub fn node(&mut self) -> Option<&mut Node<Recorder>> {
        self.engine.uplink.as_mut()?.node()
    }

    pub fn captures(&mut self) -> &mut Vec<CaptureWriter> {
        &mut self.engine.driver.recorder.captures
    }

    /// From now on, passes only move what is already in the switch. A NIC is left to hold its
    /// sender by itself.
    pub fn close_inputs(&mut self) {
        self.engine.is_receiving = false;
        self.gateway().into_iter().for_each(|gateway| gateway.set_closed(true));
    }

    /// The same, unless a reader has frames that would then be left behind.
    pub fn pause_inputs(&mut self) {
        let mut receivers = self.engine.inputs.iter().filter_map(|input| input.receiver.as_ref());
        if !receivers
            .any(|receiver| matches!(receiver, Receiver::Own(reader) if reader.has_leftovers()))
        {
            self.close_inputs();
        }
    }

    pub fn resume_inputs(&mut self) {
        self.engine.is_receiving = true;
        self.gateway().into_iter().for_each(|gateway| gateway.set_closed(false));
        (0..self.engine.inputs.len()).for_each(|place| self.wake(place));
    }
}
