//! Sending a probe across a network, and gathering what each switch says of it.

use std::time::{Duration, Instant};

use control::topology::{Endpoint, Topology};
use control::{Lane, PortId};
use dataplane::bridge::Location;
use dataplane::carrier::routed::Hop;
use dataplane::frame::ethernet::Address;

use super::rows::HopRow;
use crate::config::NetworkMembership;
use crate::error::{Result, failure, usage};
use crate::runtime::{Handle, Switch};

/// A probe is not sent again, since its waits would be another's.
const PATIENCE: Duration = Duration::from_secs(2);

/// `name` is an endpoint's number, or a host's address.
fn find(switch: &Switch, member: &NetworkMembership, name: &str) -> Result<Endpoint> {
    let NetworkMembership { topology, me, .. } = member;
    if let Ok(number) = name.parse::<u32>()
        && (number as usize) < topology.endpoints()
    {
        return Ok(Endpoint(number));
    }
    let last = topology.endpoints() - 1;
    let address: Address = name
        .parse()
        .map_err(|_| usage!("{name:?} is not a MAC address, or an endpoint from 0 to {last}"))?;
    let station = switch.memory().table.stations().find(|(station, _)| station.address == address);
    match station.map(|(station, _)| station.location) {
        Some(Location::Endpoint(endpoint)) => Ok(endpoint),
        Some(Location::Port(port)) => {
            Ok(Endpoint(topology.endpoints_of(*me).start + port.index() as u32))
        }
        _ => {
            Err(failure!("{address} has not been heard from. Ping it first, or name its endpoint"))
        }
    }
}

fn row(topology: &Topology, hop: &Hop) -> HopRow {
    let name = |port: PortId| match port.index().checked_sub(topology.links(hop.switch).len()) {
        None => format!("link{}", port.index()),
        Some(place) => {
            format!("endpoint {}", topology.endpoints_of(hop.switch).start as usize + place)
        }
    };
    HopRow {
        hop: hop.index + 1,
        switch: hop.switch.0,
        r#in: name(hop.input),
        out: name(hop.output),
        virtual_channel: (hop.output.index() < topology.links(hop.switch).len())
            .then_some(hop.level.0),
        wait_us: hop.wait().as_nanos() as f64 / 1e3,
    }
}

/// A row for each switch on the way from the port named `from`, or from the first.
pub(super) fn trace(
    switch: &Handle,
    to: &str,
    from: Option<&str>,
    lane: Lane,
) -> Result<Vec<HopRow>> {
    let (topology, from, to) = switch.with(|switch| {
        let member = switch.config().network_membership.as_ref();
        let member = member
            .ok_or_else(|| usage!("this switch is not in a network, so a frame crosses only it"))?;
        let to = find(switch, member, to)?;
        let port = from.map_or(Ok(PortId::default()), |name| switch.find_port(name))?;
        let from = member.topology.endpoints_of(member.me).nth(port.index()).ok_or_else(|| {
            usage!("a trace starts at an endpoint. Name a [[port]], on a switch that has one")
        })?;
        Ok((member.topology.clone(), Endpoint(from), to))
    })?;
    let (probe, deadline) = (fastrand::u32(..), Instant::now() + PATIENCE);
    let (mut hops, mut is_sent) = (Vec::<Hop>::new(), false);
    while Instant::now() < deadline {
        switch.with(|switch| {
            is_sent = is_sent
                || switch.with_router(move |it, now| it.trace(now, from, to, lane, probe))?;
            while let Some(hop) = switch.with_router(move |router, _| router.take_hop(probe))? {
                hops.extend((hop.switch.index() < topology.switches().len()).then_some(hop));
            }
            Ok(())
        })?;
        hops.sort_by_key(|hop| hop.index);
        let is_last = |hop: &&Hop| hop.output.index() >= topology.links(hop.switch).len();
        if hops.last().filter(is_last).is_some_and(|it| usize::from(it.index) + 1 == hops.len()) {
            return Ok(hops.iter().map(|hop| row(&topology, hop)).collect());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    let fate = match hops.last() {
        Some(hop) => format!("was last seen leaving switch {}", hop.switch),
        None => "did not leave this switch".into(),
    };
    let cure = "`osmosis show links` there says what is down";
    Err(failure!("the probe for endpoint {} {fate}. {cure}", to.0))
}
