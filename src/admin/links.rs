//! What `osmosis show` shows of a network.

use serde_json::{Value, json};

use crate::error::{Result, usage};
use crate::runtime::{LinkView, Status, Switch};

pub(super) fn links(status: &Status) -> Result<Vec<Value>> {
    if status.config.network_membership.is_none() {
        return Err(usage!("this switch is not in a network"));
    }
    let row = |link: LinkView| {
        let (end, counters) = (link.report.status, link.report.status.counters);
        json!({
            "link": link.port.name(),
            "device": link.port.settings.device.name(),
            "switch": link.far.switch.0,
            "state": if link.port.has_link() { end.state.name() } else { "no link" },
            "round_trip_us": end.round_trip.map(|time| time.as_micros() as u64),
            "flow_control": if end.xoff_at.is_some() { "xon-xoff" } else { "credits" },
            "xoff_at": end.xoff_at,
            "tx_packets": counters.sent,
            "rx_packets": counters.received,
            "repeated": counters.repeated,
            "failures": counters.failures,
            "trouble": link.trouble(),
        })
    };
    Ok(status.links().map(row).collect())
}

pub(super) fn traffic(switch: &mut Switch) -> Result<Vec<Value>> {
    let Some(me) =
        switch.config().network_membership.as_ref().map(|network_membership| network_membership.me)
    else {
        return Err(usage!("this switch is not in a network"));
    };
    let sent = switch.traffic()?.into_iter().enumerate().filter(|&(_, bytes)| bytes > 0);
    Ok(sent
        .map(|(to, bytes)| json!({ "job": "measured", "from": me.0, "to": to, "ratio": bytes }))
        .collect())
}
