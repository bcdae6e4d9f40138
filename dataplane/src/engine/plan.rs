//! All that an engine is told and that can change. Each change brings a whole new plan.

use std::sync::Arc;

use control::{PerPort, PortId, PortSet};

use super::{Driver, Engine, Uplink, Wiring};
use crate::bridge::Policy;
use crate::crossbar::flow_control::{Cable, Pauses};
use crate::crossbar::{AdapterConfig, WhenFull};

/// How one port is to be run.
#[derive(Clone, Copy)]
pub struct PortPlan {
    /// What its inputs do when their queues are full.
    pub when_full: WhenFull,
    /// For each receive queue, what it keeps beyond its VOQs.
    pub overflow_bytes: usize,
    /// Whether it watches its queues, to send pauses.
    pub sends_pauses: bool,
    /// What its pauses are timed by.
    pub cable: Cable,
    /// Frames that it does not take are dropped as stalled if it has one, and else as for a port that is down.
    pub has_link: bool,
    /// The port that its egress queue leaves by: itself, or another of its bond on the same engine. Without one, the queue waits.
    pub way: Option<PortId>,
}

/// How a switch is to be run.
pub struct Plan {
    /// The bridge's rules.
    pub policy: Arc<Policy>,
    /// Only the timeouts may differ from those that the engine was made with, and there may be fewer ports.
    pub adapters: AdapterConfig,
    /// What is sent to any other port is dropped.
    pub ports: PerPort<Option<PortPlan>>,
    /// The outputs that have no right to hold senders.
    pub lossy: PortSet,
}

impl<D: Driver> Engine<D> {
    /// Takes a new plan between passes, and returns the policy that it had.
    pub fn follow(&mut self, plan: &Plan) -> Arc<Policy> {
        for input in &mut self.inputs {
            input.ingress.set_lossy_outputs(plan.lossy);
            input.ingress.take_share(&plan.adapters);
            let Some(port) = plan.ports[input.port] else {
                input.ingress.release_memory();
                continue;
            };
            for ingress in input.remote.iter_mut().chain([&mut input.ingress]) {
                ingress.configure(port.when_full, &plan.adapters);
                ingress.resize_overflow(port.overflow_bytes);
            }
            input.headroom = port.sends_pauses.then(|| port.cable.headroom());
        }
        self.uplink.iter_mut().for_each(|uplink| uplink.follow(plan));
        for ingress in &mut self.remote_inputs.all {
            ingress.take_share(&plan.adapters.for_remote_inputs());
            ingress.configure(WhenFull::Pause, &plan.adapters);
            ingress.set_lossy_outputs(plan.lossy);
        }
        for (output, egress) in self.outputs.iter_mut().zip(self.wiring.outputs_mut()) {
            let (before, now) = (output.plan, plan.ports[output.port]);
            output.plan = now;
            egress.configure(&plan.adapters);
            self.signals
                .diverted
                .set(output.port, now.is_some_and(|port| port.way != Some(output.port)));
            let [had_link, has_link] = [before, now].map(|plan| plan.map(|port| port.has_link));
            if had_link != has_link && has_link != Some(false) {
                egress.reset_reader();
                self.signals.stalled.set(output.port, false);
            }
            if let Some(port) = now {
                let new = || Pauses::new(port.cable, self.bridge.memory().address);
                output.pauses.get_or_insert_with(new).cable = port.cable;
            }
        }
        self.output_of = PerPort::default();
        for (place, output) in self.outputs.iter().enumerate() {
            self.output_of[output.port].get_or_insert(place as u16);
            output.queues.into_iter().for_each(|input| self.output_of[input] = Some(place as u16));
        }
        self.polled.clear();
        let polled = self.inputs.iter().enumerate().filter(|(_, input)| !input.is_dormant);
        self.polled.extend(polled.map(|(place, _)| place as u16));
        std::mem::replace(&mut self.bridge.policy, plan.policy.clone())
    }
}
