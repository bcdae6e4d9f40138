//! What a worker is asked to do between passes. What it gives up is freed by the asker.

use std::sync::Arc;

use control::{Instant, Lane, Lanes, PortId};
use dataplane::bridge::Policy;
use dataplane::carrier::routed::Router;
use dataplane::crossbar::flow_control::Pauses;
use dataplane::crossbar::{Account, WhenFull};
use dpdk::Mbuf;

use super::Worker;
use crate::drivers::port::{Receiver, Transmitter};
use crate::runtime::capture::CaptureWriter;
use crate::runtime::plan::Plan;
use crate::runtime::uplink::Uplink;

/// The ends of one port that one worker has.
#[derive(Default)]
pub struct Share {
    pub receivers: Vec<Receiver>,
    pub transmitter: Option<Transmitter>,
}

impl Worker {
    /// Returns the policy that it had.
    pub fn follow(&mut self, plan: &Plan) -> Arc<Policy> {
        for inlet in &mut self.inlets {
            let Some(port) = plan.ports[inlet.port] else { continue };
            for ingress in inlet.remote.iter_mut().chain([&mut inlet.ingress]) {
                ingress.configure(port.when_full, &plan.adapters);
                ingress.resize_overflow(port.overflow_bytes);
            }
            inlet.headroom = port.sends_pauses.then(|| port.cable.headroom());
        }
        self.remote_inputs
            .iter_mut()
            .for_each(|remote_input| remote_input.configure(WhenFull::Pause, &plan.adapters));
        for ingress in
            self.inlets.iter_mut().map(|inlet| &mut inlet.ingress).chain(&mut self.remote_inputs)
        {
            ingress.set_lossy_outputs(plan.lossy);
        }
        for (outlet, egress) in self.outlets.iter_mut().zip(&mut self.wiring.outputs) {
            let (before, now) = (outlet.plan, plan.ports[outlet.port]);
            outlet.plan = now;
            egress.configure(&plan.adapters);
            if before.map(|port| port.has_link) != now.map(|port| port.has_link)
                && now.is_none_or(|port| port.has_link)
            {
                egress.forgive();
                self.wiring.signals.stalled.set(outlet.port, false);
            }
            if let Some(port) = now {
                let new = || Pauses::new(port.cable, self.bridge.memory().loops.address());
                outlet.pauses.get_or_insert_with(new).cable = port.cable;
            }
        }
        std::mem::replace(&mut self.bridge.policy, plan.policy.clone())
    }

    /// Puts `share` in the place of what it had of `port`, and returns that. `cable` is which of
    /// the uplink's the port is, if any.
    pub fn plug(&mut self, port: PortId, cable: Option<usize>, share: Share) -> Share {
        self.arm(false);
        share
            .receivers
            .iter()
            .filter_map(Receiver::interrupt)
            .for_each(|interrupt| self.idler.wake_on(interrupt));
        let (mut receivers, mut old) = (share.receivers.into_iter(), Share::default());
        let mut exchange = |receiver: &mut Option<Receiver>| {
            old.receivers.extend(std::mem::replace(receiver, receivers.next()))
        };
        if let Some(index) = cable {
            if let Some(uplink) = self.uplink() {
                uplink.set_address(
                    index,
                    share.transmitter.as_ref().and_then(Transmitter::own_address),
                );
                let cable = &mut uplink.cables()[index];
                exchange(&mut cable.receiver);
                old.transmitter = std::mem::replace(&mut cable.transmitter, share.transmitter);
            }
        } else {
            for inlet in self.inlets.iter_mut().filter(|inlet| inlet.port == port) {
                exchange(&mut inlet.receiver);
                inlet.pressure = Lanes::NONE;
                self.wiring.signals.set_pressure(inlet.ingress.port(), Lanes::NONE);
            }
            if let Some(outlet) = self.outlets.iter_mut().find(|outlet| outlet.port == port) {
                old.transmitter = std::mem::replace(&mut outlet.transmitter, share.transmitter);
            }
        }
        old.receivers
            .iter()
            .filter_map(Receiver::interrupt)
            .for_each(|interrupt| self.idler.forget(interrupt));
        old
    }

    /// Whether it has a frame for `port`, in a VOQ, in its mail or at the port itself.
    pub fn holds_frames_for(&mut self, port: PortId) -> bool {
        self.collect_mail();
        let mut inputs = self.inlets.iter().map(|inlet| &inlet.ingress).chain(&self.remote_inputs);
        let mut outputs = self.outlets.iter().zip(&self.wiring.outputs);
        inputs.any(|ingress| Lane::ALL.into_iter().any(|lane| ingress.queued_for(port, lane) > 0))
            || outputs.any(|(outlet, egress)| outlet.port == port && egress.queued() > 0)
    }

    /// Forgets a port that is gone, so that the next in its place starts afresh.
    pub fn close_account(&mut self, port: PortId) -> Account {
        self.recorder.captures.iter_mut().for_each(|capture| capture.filter.ports.remove(port));
        self.outlets
            .iter_mut()
            .filter(|outlet| outlet.port == port)
            .for_each(|outlet| outlet.pauses = None);
        std::mem::take(&mut self.recorder.ledger[port])
    }

    /// If the switch is in a network, and this is the first worker.
    pub fn router(&mut self) -> Option<(&mut Router<Mbuf>, Instant)> {
        let now = self.recorder.now;
        Some((self.uplink()?.router()?, now))
    }

    pub fn captures(&mut self) -> &mut Vec<CaptureWriter> {
        &mut self.recorder.captures
    }

    /// From now on, passes only move what is already in the switch. A NIC is left to hold its
    /// sender by itself.
    pub fn close_inputs(&mut self) {
        self.is_receiving = false;
        self.uplink().into_iter().for_each(Uplink::close);
    }
}
