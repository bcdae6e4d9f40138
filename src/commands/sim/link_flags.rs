//! The flags that describe a simulated network's cables, for `sim network` and `sim collective`.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use control::routing::Routing;
use control::topology::{Shape, SwitchId, Topology};
use dataplane::carrier::routed::{LinkConfig, NetworkConfig};
use itertools::Itertools;

use super::sweep::{fraction, seed};
use crate::config::topology::Design;
use crate::config::{Arbitration, Bounded, Buffer, Credits, LinkFlowControl};
use crate::error::{Result, usage};
use crate::sim::network::{BITS_PER_SECOND, Cabling, Failure, PACKET_BYTES, SLOT};

/// In one grant, as in the authors' model of SRP.
const CHUNK_PACKETS: usize = 16;
/// Links that take this many round trips to be heard again are down.
const DEAD_ROUND_TRIPS: u32 = 32;
/// With nothing failing, nothing is lost, so no source ever sends again unasked.
const NEVER: u32 = u32::MAX;
/// For a network that has no traffic of its own to bound it by.
const MAX_IDLE_ENDPOINTS: u64 = 1 << 14;

#[derive(clap::Args)]
pub struct LinkFlags {
    /// fat-tree:RADIX,LEVELS[,PODS], dragonfly:P,A,H[,GROUPS], torus:X,Y,...[:ENDPOINTS] or a file
    #[arg(long, value_name = "SHAPE|FILE")]
    pub topology: String,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value = "1", value_parser = seed)]
    pub seed: u64,
    /// How a link's receiver holds its sender
    #[arg(long, value_name = "NAME", default_value = "auto", help_heading = "Links")]
    flow_control: LinkFlowControl,
    /// Packets that a virtual channel holds under credits
    #[arg(long, value_name = "N", default_value = "32", help_heading = "Links")]
    credits: Credits,
    /// The most that it holds under XON and XOFF
    #[arg(long, value_name = "N", default_value = "128", help_heading = "Links")]
    buffer: Buffer,
    /// What a link takes
    #[arg(long, value_name = "SLOTS", default_value = "1", help_heading = "Links")]
    link_delay: Bounded<1, 10_000>,
    /// What one between the groups of a dragonfly takes
    #[arg(long, value_name = "SLOTS", default_value = "10", help_heading = "Links")]
    global_delay: Bounded<1, 10_000>,
    /// The share of frames that links lose, with their credits, XONs and XOFFs
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction, help_heading = "Links")]
    pub loss: f64,
    /// Stop a switch or cut the link between two, as in 5@1000 or 3-7@1000:4000
    #[arg(
        long,
        value_name = "A[-B][@FROM[:UNTIL]],...",
        value_delimiter = ',',
        help_heading = "Links"
    )]
    pub fail: Vec<Failure>,
}

impl FromStr for Failure {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let halves = |text: &str, mark| -> Option<(u32, Option<u32>)> {
            match text.split_once(mark) {
                Some((a, b)) => Some((a.trim().parse().ok()?, Some(b.trim().parse().ok()?))),
                None => Some((text.trim().parse().ok()?, None)),
            }
        };
        let (what, when) = text.split_once('@').unwrap_or((text, "0"));
        let failure =
            halves(what, '-').zip(halves(when, ':')).map(|((a, b), (from, until))| Self {
                switch: SwitchId(a),
                neighbour: b.map(SwitchId),
                slots: from..until.unwrap_or(u32::MAX),
            });
        failure.filter(|failure| !failure.slots.is_empty()).ok_or_else(|| {
            "expected a switch or two, and perhaps the slots from and until, as in 5@1000 or 3-7@1000:4000".into()
        })
    }
}

impl LinkFlags {
    pub const ENDPOINT_PACKETS: usize = 256;

    pub fn delays(&self, shape: &Shape) -> [u32; 2] {
        let long =
            if let Shape::Dragonfly(_) = shape { self.global_delay } else { self.link_delay };
        [self.link_delay.0 as u32, long.0 as u32]
    }

    /// With the defaults for all that is no link's.
    pub fn config(
        &self,
        routing: Routing,
        shape: &Shape,
        has_dark_circuits: bool,
    ) -> NetworkConfig {
        let round_trip = 2 * self.delays(shape).into_iter().fold(0, u32::max);
        let dead_after = DEAD_ROUND_TRIPS * round_trip.max(8);
        let may_fail = !self.fail.is_empty() || self.loss > 0.0 || has_dark_circuits;
        NetworkConfig {
            routing,
            arbitration: Arbitration::Oldest.into(),
            link: LinkConfig {
                flow_control: self.flow_control.into(),
                credits: self.credits.0 as u8,
                buffer: self.buffer.0.max(self.credits.0) as u16,
                // Control packets are short, and about as many as the rest.
                packet_time: SLOT / 2,
                dead_after: SLOT * dead_after,
            },
            srp: true,
            time_to_wait: SLOT * 2 * round_trip.max(10),
            resend_after: SLOT * if may_fail { 2 * dead_after } else { NEVER },
            flood_patience: SLOT * NEVER,
            bits_per_second: BITS_PER_SECOND,
            chunk_bytes: CHUNK_PACKETS * usize::from(PACKET_BYTES),
            endpoint_packets: Self::ENDPOINT_PACKETS,
        }
    }

    pub fn check(&self, topology: &Topology) -> Result<()> {
        let switches = topology.switches().len();
        for &Failure { switch, neighbour, .. } in &self.fail {
            if switch.max(neighbour.unwrap_or(switch)).index() >= switches {
                return Err(usage!("--fail: the switches are 0 to {}", switches - 1));
            }
            let neighbours = || topology.links(switch).iter().map(|far| far.switch);
            if let Some(other) = neighbour.filter(|other| !neighbours().contains(other)) {
                let list = neighbours().unique().join(", ");
                return Err(usage!(
                    "--fail: switch {switch} has no link to {other}. It has links to {list}"
                ));
            }
        }
        Ok(())
    }

    pub fn cabling(
        &self,
        topology: &Arc<Topology>,
        config: NetworkConfig,
        switch_time: u32,
    ) -> Cabling {
        let (delays, failures) = (self.delays(topology.shape()), self.fail.clone());
        Cabling {
            topology: topology.clone(),
            config,
            switch_time,
            delays,
            loss: self.loss,
            failures,
            seed: self.seed,
        }
    }

    /// The network with its usual routing, and all its circuits made.
    pub fn usual_cabling(&self) -> Result<Cabling> {
        let design = Design::read(&self.topology, Path::new(""))?;
        let routing = Routing::choose(None, &design.shape, !design.circuits().is_empty());
        let routing = routing.map_err(|problem| usage!("{problem}"))?;
        let topology = Arc::new(design.build(|shape| {
            let endpoints =
                Some(shape.size().endpoints).filter(|&count| count > MAX_IDLE_ENDPOINTS)?;
            Some(format!(
                "it has {endpoints} endpoints, and the limit here is {MAX_IDLE_ENDPOINTS}"
            ))
        })?);
        self.check(&topology)?;
        Ok(self.cabling(&topology, self.config(routing, topology.shape(), false), 0))
    }
}
