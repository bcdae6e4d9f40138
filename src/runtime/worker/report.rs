//! A worker's counters, copied out.

use control::{Lane, Lanes, PortId, PortSet};
use dataplane::crossbar::{Ingress, Mode};
use dataplane::engine::Engine;
use dataplane::frame::DropReason;
use dpdk::Mbuf;

use super::Worker;
use crate::runtime::Report;
use crate::runtime::report::VoqDepth;

impl Worker {
    /// `voqs` is empty, and has room for the result, so that this need not allocate.
    #[cold]
    pub fn report(&self, voqs: Vec<VoqDepth>) -> Report {
        let Engine { driver, bridge, inputs, uplink_port, .. } = &self.engine;
        let mut report = Report {
            ledger: driver.recorder.ledger.clone(),
            latency: driver.recorder.latency,
            is_receiving: self.engine.is_receiving,
            flap: bridge.latest_flap(),
            voqs,
            ..Report::default()
        };
        for input in inputs {
            self.report_voqs(&mut report, input.port, &input.ingress);
            let for_nodes = input.remote.as_ref().map_or(0, Ingress::queued);
            report.queued[input.port] += for_nodes;
            report.note_voq(input.port, *uplink_port, Lane::Low, for_nodes);
            if input.pressure != Lanes::NONE {
                report.paused.insert(input.port);
            }
        }
        self.engine
            .remote_inputs()
            .iter()
            .for_each(|input| self.report_voqs(&mut report, *uplink_port, input));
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
        self.engine
            .wiring
            .remote
            .waiting()
            .for_each(|(output, frames)| report.queued[output] += frames);
        self.engine.uplink.iter().for_each(|uplink| uplink.report(&mut report));
        report
    }

    fn report_voqs(&self, report: &mut Report, port: PortId, ingress: &Ingress<Mbuf>) {
        Mode::ALL.into_iter().for_each(|mode| report.cells[mode as usize] += ingress.crossed(mode));
        report.queued[port] += ingress.queued();
        for output in
            PortSet::first(if ingress.queued() > 0 { self.engine.uplink_port.index() } else { 0 })
        {
            for lane in Lane::ALL {
                report.note_voq(port, output, lane, ingress.queued_for(output, lane));
            }
        }
    }

    /// The workers' last report, in which what is still queued is dropped. All of them have stopped.
    pub fn finish(mut workers: Vec<Self>) -> Report {
        let exchange = |worker: &mut Self| {
            _ = worker.gateway().map(|gateway| gateway.collect_messages());
            worker.exchange_messages()
                & worker.engine.uplink.as_mut().is_none_or(|uplink| uplink.flush_all())
        };
        // Once every message is in its ring, one more round takes it out.
        for _ in 0..2 {
            while !workers.iter_mut().map(exchange).fold(true, |all, is_done| all & is_done) {}
        }
        let mut report = Report::default();
        workers.iter().for_each(|worker| report.add(&worker.report(Vec::new())));
        let uplink = workers[0].engine.uplink_port;
        let landed = report.landed();
        report.ledger[uplink].rx_frames += landed as u64;
        report.queued[uplink] += landed;
        for port in PortSet::first(control::MAX_PORTS) {
            report.ledger[port]
                .record_drops(DropReason::Shutdown, std::mem::take(&mut report.queued[port]));
        }
        report
    }
}
