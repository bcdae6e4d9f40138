//! A worker's counters, copied out.

use control::{Lane, Lanes, PortId, PortSet};
use dataplane::crossbar::{Ingress, Mode};
use dataplane::engine::Engine;
use dataplane::frame::DropReason;
use dpdk::Mbuf;

use super::Worker;
use crate::runtime::Report;

impl Worker {
    #[cold]
    pub fn report(&self) -> Report {
        let Engine { driver, bridge, inputs, remote_inputs, uplink_port, .. } = &self.engine;
        let mut report = Report {
            ledger: driver.recorder.ledger.clone(),
            latency: driver.recorder.latency,
            is_receiving: self.engine.is_receiving,
            flap: bridge.latest_flap(),
            ..Report::default()
        };
        for input in inputs {
            self.report_voqs(&mut report, input.port, &input.ingress);
            let for_nodes = input.remote.as_ref().map_or(0, Ingress::queued);
            report.queued[input.port] += for_nodes;
            report.voqs[input.port][*uplink_port][Lane::Low.index()] += for_nodes as u32;
            if input.pressure != Lanes::NONE {
                report.paused.insert(input.port);
            }
        }
        remote_inputs.iter().for_each(|input| self.report_voqs(&mut report, *uplink_port, input));
        for (output, egress) in self.engine.outputs.iter().zip(&self.engine.wiring.outputs) {
            report.queued[output.port] += egress.queued();
            report.stalled.set(output.port, egress.is_stalled());
            report.owned.insert(output.port);
            let row = &mut report.outputs[output.port];
            (row.frames, row.window) = (egress.queued(), egress.window());
            if let Some(pauses) = &output.pauses {
                row.paused = pauses.paused(driver.recorder.now);
                row.pauses = [pauses.received, pauses.sent];
            }
        }
        self.engine.uplink.iter().for_each(|uplink| uplink.report(&mut report));
        report
    }

    fn report_voqs(&self, report: &mut Report, port: PortId, ingress: &Ingress<Mbuf>) {
        Mode::ALL.into_iter().for_each(|mode| report.cells[mode as usize] += ingress.crossed(mode));
        report.queued[port] += ingress.queued();
        for output in PortSet::first(self.engine.uplink_port.index()) {
            for lane in Lane::ALL {
                report.voqs[port][output][lane.index()] += ingress.queued_for(output, lane) as u32;
            }
        }
    }

    /// The last report, in which what is still queued is dropped. Every worker has stopped.
    pub fn finish(mut self) -> Report {
        self.engine.receive_messages();
        _ = self.uplink().map(|uplink| uplink.collect_messages());
        let mut report = self.report();
        let landed = report.landed();
        report.ledger[self.engine.uplink_port].rx_frames += landed as u64;
        report.queued[self.engine.uplink_port] += landed;
        for port in PortSet::first(control::MAX_PORTS) {
            report.ledger[port]
                .record_drops(DropReason::Shutdown, std::mem::take(&mut report.queued[port]));
        }
        report
    }
}
