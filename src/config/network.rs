//! The `[network]` and `[[link]]` tables.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use control::routing::Routing;
use control::topology::{Shape, SwitchId, Topology};

use dataplane::carrier::routed::{self, LinkConfig, NetworkConfig, wire};
use dataplane::carrier::seal::Key;
use dataplane::frame::ethernet::{self, MAX_FRAME};
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::port::{DEFAULT_MTU, MAX_MTU, MIN_MTU};
use super::topology::Design;
use super::values::{BitRate, Bounded, Period, as_text};
use super::{Config, Device, PortSettings};
use crate::error::{Result, usage};

const GATEWAY: &str = "network";
/// Each has a bulletin at every other.
const MAX_SWITCHES: u64 = 1024;
const MAX_ENDPOINTS: u64 = 1920;
/// What a link adds to a frame must still fit a port.
const fn max_mtu(is_sealed: bool) -> usize {
    MAX_MTU
        - (wire::mtu_for(MAX_FRAME, is_sealed) - MAX_FRAME)
        - (ethernet::HEADER + 2 * ethernet::TAG)
}
/// In one grant: about 20 us at 10 Gb/s.
const CHUNK_BYTES: usize = 24 << 10;
/// The packet by which a round trip is turned into a number of them.
const TYPICAL_BITS: u64 = 8 * 256;

pub type Credits = Bounded<1, { LinkConfig::MAX_CREDITS as usize }>;
pub type Buffer = Bounded<2, 16_384>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum LinkFlowControl {
    /// Credits while they outlast the measured round trip, and otherwise XON and XOFF
    #[default]
    Auto,
    /// The sender is told how many packets there is room for
    Credits,
    /// On and off, by thresholds that follow from the round trip
    XonXoff,
}

impl From<LinkFlowControl> for routed::FlowControl {
    fn from(kind: LinkFlowControl) -> Self {
        match kind {
            LinkFlowControl::Auto => Self::Auto,
            LinkFlowControl::Credits => Self::Credits,
            LinkFlowControl::XonXoff => Self::XonXoff,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Arbitration {
    /// The one that its endpoint sent first
    #[default]
    #[value(alias = "age")]
    Oldest,
    /// The one that came to this switch first
    #[value(alias = "fifo")]
    Arrival,
}

impl From<Arbitration> for routed::Arbitration {
    fn from(kind: Arbitration) -> Self {
        match kind {
            Arbitration::Oldest => Self::Oldest,
            Arbitration::Arrival => Self::Arrival,
        }
    }
}

#[derive(Clone, Copy, Debug, derive_more::Display, derive_more::FromStr)]
struct RoutingName(Routing);

as_text!(RoutingName, "a routing in quotes, such as \"min\"");

#[derive(Clone, Debug, SmartDefault, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [network] table")]
pub struct NetworkSettings {
    topology: Option<String>,
    switch: Option<Bounded<0, { MAX_SWITCHES as usize - 1 }>>,
    routing: Option<RoutingName>,
    #[default(true)]
    srp: bool,
    arbitration: Arbitration,
    #[default(Bounded(DEFAULT_MTU))]
    mtu: Bounded<MIN_MTU, { max_mtu(false) }>,
    #[default(BitRate(10_000_000_000))]
    link_rate: BitRate,
    flow_control: LinkFlowControl,
    #[default(Bounded(64))]
    credits: Credits,
    #[default(Bounded(256))]
    buffer: Buffer,
    #[default(Period(Duration::from_micros(500)))]
    time_to_wait: Period<0>,
    #[default(Period(Duration::from_millis(300)))]
    dead_after: Period<10>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [[link]] table")]
pub struct LinkSettings {
    device: Device,
}

/// One switch's place in a network.
#[derive(Clone, Debug)]
pub struct NetworkMembership {
    pub topology: Arc<Topology>,
    pub me: SwitchId,
    pub config: NetworkConfig,
    /// A digest of what all switches must agree on.
    pub terms: u32,
    /// Of the links.
    pub mtu: usize,
    pub links: Vec<PortSettings>,
    /// The port under which all other switches are counted.
    pub gateway: PortSettings,
    /// What seals its links, once that has been read.
    pub key: Option<Key>,
}

/// Why a network of this shape could not run live, if it could not.
pub fn live_obstacle(shape: &Shape) -> Option<String> {
    let size = shape.size();
    if size.switches == 1 {
        return Some("it is a single switch, which needs no [network]".into());
    }
    let limits = [
        (size.radix, dpdk::MAX_PORTS as u64, "ports on a switch"),
        (size.endpoints, MAX_ENDPOINTS, "endpoints"),
        (size.switches, MAX_SWITCHES, "switches"),
    ];
    let (count, most, what) = limits.into_iter().find(|(count, most, _)| count > most)?;
    Some(format!("it has {count} {what}, and a live network has at most {most}"))
}

/// It is on the wire, so its form never changes.
fn terms(topology: &Topology, routing: Routing, settings: &NetworkSettings) -> u32 {
    let mut digest = crc32fast::Hasher::new();
    digest.update(format!("{routing} {} {}", settings.srp, settings.mtu).as_bytes());
    for switch in topology.switches() {
        let neighbours = topology.links(switch).iter().map(|far| far.switch.0);
        let words = neighbours.chain([topology.endpoints_of(switch).end]);
        words.for_each(|word| digest.update(&word.to_be_bytes()));
    }
    digest.finalize()
}

impl NetworkSettings {
    /// Gives its topology's file, if it has one, a path that starts with `directory`.
    pub(super) fn name_files_from(&mut self, directory: &Path) {
        let path =
            self.topology.as_ref().map(|name| directory.join(name)).filter(|path| path.exists());
        self.topology = path.map(|path| path.display().to_string()).or(self.topology.take());
    }
}

impl Config {
    pub fn is_network(&self) -> bool {
        self.network.is_some() || !self.links.is_empty()
    }

    /// Cables the topology, and checks the ports and links against this switch's place in it.
    pub(super) fn settle_network(&mut self) -> Result<()> {
        let settings = self.network.get_or_insert_default();
        let (Some(name), Some(number)) = (&settings.topology, settings.switch) else {
            return Err(usage!(
                "[network] needs a `topology`, and this `switch`'s number in it. `osmosis topology --write` makes such files"
            ));
        };
        let directory = self.directory.as_deref().unwrap_or(Path::new(""));
        let topology = Arc::new(Design::read(name, directory)?.build(live_obstacle)?);
        let (shape, me, switches) =
            (topology.shape(), SwitchId(number.0 as u32), topology.switches().len());
        if me.index() >= switches {
            return Err(usage!("`switch` is {me}, and those of {shape} are 0 to {}", switches - 1));
        }
        let (links, ports) = (topology.links(me).len(), topology.endpoints_of(me).len());
        let (has_links, has_ports) = (self.links.len(), self.ports.len());
        if (links, ports) != (has_links, has_ports) {
            return Err(usage!(
                "switch {me} of {shape} needs {links} [[link]] and {ports} [[port]] tables, and has {has_links} and {has_ports}"
            ));
        }
        let wanted = settings.routing.map(|name| name.0);
        let routing = Routing::choose(wanted, shape, !topology.circuits().is_empty());
        let routing = routing.map_err(|problem| usage!("{problem}"))?;
        settings.routing = Some(RoutingName(routing));
        if settings.credits.0 > settings.buffer.0 {
            return Err(usage!(
                "`credits` are for places in the `buffer`. Make that at least {}",
                settings.credits
            ));
        }
        let settings = settings.clone();
        let is_sealed = settings.key_file.is_some();
        if settings.mtu.0 > max_mtu(is_sealed) {
            return Err(usage!(
                "with a `key_file`, the `mtu` of [network] is at most {}",
                max_mtu(true)
            ));
        }
        let mtu = wire::mtu_for(ethernet::max_frame(settings.mtu.0), is_sealed);
        let links = self.settle_with_links(mtu, settings.mtu.0)?;
        let (config, terms) =
            (self.network_config(&settings, routing), terms(&topology, routing, &settings));
        let gateway = PortSettings::inner(GATEWAY.into(), links[0].device.clone(), settings.mtu.0);
        self.network_membership =
            Some(NetworkMembership { topology, me, config, terms, mtu, links, gateway, key: None });
        Ok(())
    }

    /// Settles the ports together with the links, and returns those.
    fn settle_with_links(&mut self, link_mtu: usize, port_mtu: usize) -> Result<Vec<PortSettings>> {
        self.ports.iter_mut().try_for_each(|port| port.limit_endpoint(port_mtu))?;
        let (ports, links) = (self.ports.len(), self.links.iter().enumerate());
        self.ports.extend(links.map(|(port, link)| {
            PortSettings::inner(format!("link{port}"), link.device.clone(), link_mtu)
        }));
        self.settle_host()?;
        let links = self.ports.split_off(ports);
        if let Some(port) = self.ports.iter().find(|port| port.mtu() > port_mtu) {
            return Err(usage!(
                "{port}: its MTU is {}, and the network's {port_mtu}. Lower its `mtu`, or raise that of [network] on every switch",
                port.mtu()
            ));
        }
        if let Some(port) = self.ports.iter().find(|port| port.name() == GATEWAY) {
            return Err(usage!("{port}: that name stands for all other switches. Give it another"));
        }
        let queues: usize = self.ports.iter().map(PortSettings::queues).sum();
        if queues + ports > control::MAX_RADIX {
            let most = control::MAX_RADIX - ports;
            return Err(usage!(
                "there are too many `queues`; with {ports} ports in a network, the limit is {most} in all"
            ));
        }
        Ok(links)
    }

    fn network_config(&self, settings: &NetworkSettings, routing: Routing) -> NetworkConfig {
        let packet_nanos = TYPICAL_BITS * 1_000_000_000 / settings.link_rate.0;
        NetworkConfig {
            routing,
            arbitration: settings.arbitration.into(),
            link: LinkConfig {
                flow_control: settings.flow_control.into(),
                credits: settings.credits.0 as u8,
                buffer: settings.buffer.0 as u16,
                packet_time: Duration::from_nanos(packet_nanos),
                dead_after: settings.dead_after.0,
            },
            srp: settings.srp,
            time_to_wait: settings.time_to_wait.0,
            // So that a flow goes again at most that long after the failure is known.
            resend_after: settings.dead_after.0 * 2 / 3,
            flood_patience: self.flood_patience.0,
            bits_per_second: settings.link_rate.0,
            chunk_bytes: CHUNK_BYTES,
            endpoint_packets: self.queue_frames.0,
        }
    }
}
