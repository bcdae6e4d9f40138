//! A worker's counters, copied out.

use control::{Lane, Lanes, PortId, PortSet};
use dataplane::crossbar::{Ingress, Mode};
use dataplane::frame::DropReason;
use dpdk::Mbuf;

use super::Worker;
use crate::runtime::Report;

impl Worker {
    #[cold]
    pub fn report(&self) -> Report {
        let mut report = Report {
            ledger: self.recorder.ledger.clone(),
            latency: self.recorder.latency,
            ..Report::default()
        };
        (report.is_receiving, report.flap) = (self.is_receiving, self.bridge.latest_flap());
        for inlet in &self.inlets {
            self.report_voqs(&mut report, inlet.port, &inlet.ingress);
            let for_nodes = inlet.remote.as_ref().map_or(0, Ingress::queued);
            report.queued[inlet.port] += for_nodes;
            report.voqs[inlet.port][self.uplink][Lane::Low.index()] += for_nodes as u32;
            if inlet.pressure != Lanes::NONE {
                report.paused.insert(inlet.port);
            }
        }
        self.remote_inputs
            .iter()
            .for_each(|remote_input| self.report_voqs(&mut report, self.uplink, remote_input));
        for (outlet, egress) in self.outlets.iter().zip(&self.wiring.outputs) {
            report.queued[outlet.port] += egress.queued();
            report.stalled.set(outlet.port, egress.is_stalled());
            report.owned.insert(outlet.port);
            let output = &mut report.outputs[outlet.port];
            (output.frames, output.window) = (egress.queued(), egress.window());
            if let Some(pauses) = &outlet.pauses {
                (output.paused, output.pauses) =
                    (pauses.paused(self.recorder.now), [pauses.received, pauses.sent]);
            }
        }
        self.far.iter().for_each(|far| far.report(&mut report));
        report
    }

    fn report_voqs(&self, report: &mut Report, port: PortId, ingress: &Ingress<Mbuf>) {
        Mode::ALL.into_iter().for_each(|mode| report.cells[mode as usize] += ingress.crossed(mode));
        report.queued[port] += ingress.queued();
        for output in PortSet::first(self.uplink.index()) {
            for lane in Lane::ALL {
                report.voqs[port][output][lane.index()] += ingress.queued_for(output, lane) as u32;
            }
        }
    }

    /// The last report, in which what is still queued is dropped. Every worker has stopped.
    pub fn finish(mut self) -> Report {
        self.collect_mail();
        _ = self.uplink().map(|uplink| uplink.collect_messages());
        let mut report = self.report();
        let landed = report.landed();
        report.ledger[self.uplink].rx_frames += landed as u64;
        report.queued[self.uplink] += landed;
        for port in PortSet::first(control::MAX_PORTS) {
            report.ledger[port]
                .record_drops(DropReason::Shutdown, std::mem::take(&mut report.queued[port]));
        }
        report
    }
}
