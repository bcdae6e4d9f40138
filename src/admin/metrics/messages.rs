//! The metrics of a switch that has `[messages]`.

use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;
use prometheus::proto::MetricFamily;

use super::family::{by, families, single};
use crate::drivers::endpoint::{self, REFUSALS, TOTALS};
use crate::runtime::Status;

pub fn of(status: &Status) -> Vec<MetricFamily> {
    let identities = || status.ports.iter().filter_map(|port| Some(port.facts.tenant?.identity));
    let refusals =
        REFUSALS.iter().zip(&TOTALS.refusals).map(|(why, count)| (why.into(), count.load(Relaxed)));
    let ports = status.ports.iter().filter(|port| port.settings.device.is_endpoint());
    families! {
        /// 1 for each port that is for processes. It has a link only while one is attached.
        message_port: by("port", ports.map(|port| (port.name(), 1))),
        /// Ports that a process is attached to.
        message_endpoints: single(identities().count() as u64),
        /// The jobs that those are in.
        message_jobs: single(identities().unique_by(|it| it.job.0).count() as u64),
        /// The most memory that they can make the switch take.
        message_memory_bytes: single(identities().map(|it| endpoint::bytes(&it.terms) as u64).sum()),
        /// Frames and remote accesses that were refused.
        message_refusals_total: by("reason", refusals),
        /// Processes that asked for an endpoint and got none.
        message_refused_processes_total: single(TOTALS.refused_processes.load(Relaxed)),
        /// Steps of collectives that this switch has combined.
        message_combined_steps_total: single(TOTALS.combined_steps.load(Relaxed)),
    }
}
