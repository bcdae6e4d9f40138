//! The metrics of a switch that is in a network.

use control::topology::Course;
use dataplane::carrier::routed::{LinkCounters, LinkState};
use prometheus::proto::MetricFamily;

use super::family::{Reading, series, single};
use crate::runtime::{LinkView, NetworkReport, Status};

pub fn of(status: &Status, report: &NetworkReport) -> Vec<MetricFamily> {
    let per_link = |name, help, value: &dyn Fn(&LinkView) -> Reading| {
        series(
            name,
            help,
            status.links().map(|link| (vec![("link", link.port.name())], value(&link))),
        )
    };
    let counted = |name, help, value: fn(LinkCounters) -> u64| {
        per_link(name, help, &|link| value(link.report.status.counters).into())
    };
    let counters = report.counters;
    let hops =
        Course::ALL.map(|course| (vec![("route", course.name())], counters.hops[course as usize]));
    vec![
        per_link("link_up", "1 if the link has passed its handshake and its self-test.", &|link| {
            (link.report.status.state == LinkState::Up).into()
        }),
        per_link("link_round_trip_seconds", "To the other switch and back.", &|link| {
            link.report.status.round_trip.unwrap_or_default().into()
        }),
        per_link("link_damaged_frames_total", "Frames with a wrong checksum.", &|link| {
            link.report.damaged_frames.into()
        }),
        per_link("link_missed_frames_total", "Frames lost before the switch saw them.", &|link| {
            link.port.missed().into()
        }),
        counted("link_failures_total", "Times that the link went down.", |link| link.failures),
        counted("link_tx_packets_total", "Packets sent on the link, each once.", |link| link.sent),
        counted("link_rx_packets_total", "Packets taken from the link, each once.", |link| {
            link.received
        }),
        counted("link_repeated_packets_total", "Packets that the link sent again.", |link| {
            link.repeated
        }),
        counted("link_xoffs_total", "Times that a virtual channel was switched off.", |link| {
            link.xoffs
        }),
        series("network_hops_total", "Frames sent on a link, by the kind of their route.", hops),
        single("network_reservations_total", "Reservations sent.", counters.reservations),
        single(
            "network_speculative_frames_total",
            "Frames sent ahead of a grant.",
            counters.speculated,
        ),
        single(
            "network_expired_frames_total",
            "Speculative frames turned back after their time to wait.",
            counters.expired,
        ),
        single(
            "network_resent_frames_total",
            "Frames that their endpoint sent again.",
            counters.resent,
        ),
        single(
            "network_resequenced_frames_total",
            "Frames that waited for an earlier one.",
            counters.resequenced,
        ),
        single(
            "network_landed_frames",
            "Frames from other switches that wait for the crossbar.",
            report.landed as u64,
        ),
        single(
            "network_unreachable_switches",
            "Switches that there is no route to.",
            report.unreachable_switches as u64,
        ),
    ]
}
