//! The metrics of a switch that is in a network.

use control::topology::Course;
use dataplane::carrier::routed::{LinkCounters, LinkState};
use prometheus::proto::MetricFamily;

use super::family::{Reading, by, families, single};
use crate::runtime::{LinkView, NetworkReport, Status};

pub fn of(status: &Status, report: &NetworkReport) -> Vec<MetricFamily> {
    let per_link = |value: &dyn Fn(&LinkView) -> Reading| {
        by("link", status.links().map(|link| (link.port.name(), value(&link))))
    };
    let count = |value: fn(LinkCounters) -> u64| {
        per_link(&|link| value(link.report.status.counters).into())
    };
    let round_trip = |link: &LinkView| link.report.status.round_trip.unwrap_or_default().into();
    let counters = report.counters;
    let hops = Course::ALL.map(|course| (course.name(), counters.hops[course as usize]));
    families! {
        /// 1 if the link has passed its handshake and its self-test.
        link_up: per_link(&|link| (link.report.status.state == LinkState::Up).into()),
        /// To the other switch and back.
        link_round_trip_seconds: per_link(&round_trip),
        /// Frames with a wrong checksum.
        link_damaged_frames_total: per_link(&|link| link.report.damaged_frames.into()),
        /// 1 while routes avoid the link, because it is far slower than the others.
        link_slow: per_link(&|link| link.report.status.is_slow.into()),
        /// Frames whose seal was wrong or missing.
        link_unauthentic_frames_total: per_link(&|link| link.report.unauthentic_frames.into()),
        /// Sealed frames that had come before.
        link_replayed_frames_total: per_link(&|link| link.report.replayed_frames.into()),
        /// Frames lost before the switch saw them.
        link_missed_frames_total: per_link(&|link| link.port.missed().into()),
        /// Times that the link went down.
        link_failures_total: count(|link| link.failures),
        /// Packets sent on the link, each once.
        link_tx_packets_total: count(|link| link.sent),
        /// Packets taken from the link, each once.
        link_rx_packets_total: count(|link| link.received),
        /// Packets that the link sent again.
        link_repeated_packets_total: count(|link| link.repeated),
        /// Times that a virtual channel was switched off.
        link_xoffs_total: count(|link| link.xoffs),
        /// Frames sent on a link, by the kind of their route.
        network_hops_total: by("route", hops),
        /// Reservations sent.
        network_reservations_total: single(counters.reservations),
        /// Frames sent ahead of a grant.
        network_speculative_frames_total: single(counters.speculated),
        /// Speculative frames turned back after their time to wait.
        network_expired_frames_total: single(counters.expired),
        /// Frames that their endpoint sent again.
        network_resent_frames_total: single(counters.resent),
        /// Frames that waited for an earlier one.
        network_resequenced_frames_total: single(counters.resequenced),
        /// Frames from other switches that wait for the crossbar.
        network_landed_frames: single(report.landed as u64),
        /// Switches that there is no route to.
        network_unreachable_switches: single(report.unreachable_switches as u64),
    }
}
