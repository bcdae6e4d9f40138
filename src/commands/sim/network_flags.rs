//! The flags of `osmosis sim network`, and the scenarios that they stand for.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::ArgPredicate;
use control::routing::Routing;
use control::topology::{Shape, Topology};
use dataplane::carrier::routed::NetworkConfig;
use itertools::{Itertools, iproduct};

use super::link_flags::LinkFlags;
use super::scenarios::Toggle;
use super::sweep::{Loads, fraction, rising, within_limit};
use crate::config::jobs::Jobs;
use crate::config::topology::Design;
use crate::config::{Arbitration, Bounded, Period};
use crate::error::{Result, usage};
use crate::host::{Megabytes, available_memory};
use crate::sim::network::{self, JobMix, Pattern, SLOT, Scenario, Traffic};

const DEFAULT_SLOTS: u32 = 4000;
const MAX_SWITCH_TIME: Duration = Duration::from_secs(10);
const MAX_SLOTS: usize = 100_000_000;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub links: LinkFlags,
    /// source, min, adaptive, val, ugal or par [default: the most adaptive that the topology has]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    routing: Vec<Routing>,
    /// Whether sources reserve their destinations
    #[arg(long, value_name = "on|off,...", value_delimiter = ',', default_value = "on", num_args = 0..=1, default_missing_value = "on", hide_possible_values = true)]
    srp: Vec<Toggle>,
    /// Which packet of a priority takes a link next
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', default_value = "oldest")]
    arbitration: Vec<Arbitration>,
    /// Slots that a speculative packet may wait in the network [default: two round trips of the longest link]
    #[arg(long, value_name = "SLOTS")]
    time_to_wait: Option<Bounded<0, 1_000_000>>,
    /// Packets that an endpoint keeps until they are acknowledged, and promises room for
    #[arg(long, value_name = "N", default_value_t = Bounded(LinkFlags::ENDPOINT_PACKETS))]
    endpoint_packets: Bounded<4, 65_536>,

    /// What the circuit switch takes to make the circuits that a plan has marked as new
    #[arg(long, value_name = "DURATION", default_value = "20ms", help_heading = "Links")]
    switch_time: Period<0>,

    /// Who sends to whom [default: uniform, or jobs with --jobs]
    #[arg(
        long,
        value_name = "NAME,...",
        value_delimiter = ',',
        default_value = "uniform",
        default_value_if("jobs", ArgPredicate::IsPresent, "jobs"),
        hide_default_value = true,
        help_heading = "Traffic"
    )]
    traffic: Vec<Pattern>,
    /// A jobs file, as for `osmosis plan`. The default routing is then `source`, as a plan expects
    #[arg(long, value_name = "FILE", help_heading = "Traffic")]
    jobs: Vec<PathBuf>,
    /// Offered, as a fraction of an endpoint's rate. FIRST:LAST:STEP is a range
    #[arg(
        long,
        value_name = "LOAD,...",
        value_delimiter = ',',
        default_value = "0.5",
        help_heading = "Traffic"
    )]
    load: Vec<Loads>,
    /// Packets in each message
    #[arg(long, value_name = "N", default_value = "8", help_heading = "Traffic")]
    message: Bounded<1, 65_536>,
    /// The share of messages that have the high priority
    #[arg(long, value_name = "FRACTION", default_value = "0", value_parser = fraction, help_heading = "Traffic")]
    high: f64,
    /// How many overload the hotspot [default: 40, or half of a smaller network]
    #[arg(long, value_name = "N", help_heading = "Traffic")]
    sources: Option<Bounded<0, { Topology::MAX as usize }>>,
    /// What each of those offers
    #[arg(long, value_name = "LOAD", default_value = "0.5", value_parser = fraction, help_heading = "Traffic")]
    hot_load: f64,
    /// The endpoints in a broadcast's range [default: all]
    #[arg(long, value_name = "N", help_heading = "Traffic")]
    fanout: Option<Bounded<2, { Topology::MAX as usize }>>,
    /// Slots to run. The second half is measured [default: 4000, and twice --switch-time if there are new circuits]
    #[arg(long, value_name = "N", help_heading = "Traffic")]
    slots: Option<Bounded<20, MAX_SLOTS>>,
    /// Go on with no new traffic until all is delivered, and say whether it was
    #[arg(long, help_heading = "Traffic")]
    drain: bool,
}

/// One curve of a plot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Variant {
    pub routing: Routing,
    pub srp: Toggle,
    pub arbitration: Arbitration,
    pub traffic: Pattern,
}

impl Flags {
    fn config(&self, variant: Variant, shape: &Shape, switch_time: u32) -> NetworkConfig {
        let usual = self.links.config(variant.routing, shape, switch_time > 0);
        NetworkConfig {
            arbitration: variant.arbitration.into(),
            srp: variant.srp == Toggle::On,
            time_to_wait: self
                .time_to_wait
                .map_or(usual.time_to_wait, |slots| SLOT * slots.0 as u32),
            endpoint_packets: self.endpoint_packets.0,
            ..usual
        }
    }

    fn traffic(&self, pattern: Pattern, load: f64, shape: &Shape) -> Traffic {
        let endpoints = shape.size().endpoints as usize;
        Traffic {
            pattern,
            load,
            message: self.message.0,
            high: self.high,
            hot_sources: self.sources.map_or((endpoints / 2).min(40), |sources| sources.0),
            hot_load: self.hot_load,
            fanout: self.fanout.map_or(endpoints, |fanout| fanout.0),
        }
    }

    fn check(&self, topology: &Topology) -> Result<()> {
        let endpoints = topology.endpoints();
        let room = self.endpoint_packets.0
            / if self.traffic.contains(&Pattern::Broadcast) { 4 } else { 1 };
        if self.message.0 > room {
            return Err(usage!(
                "an endpoint holds {room} packets, so no --message is longer. Raise --endpoint-packets"
            ));
        } else if self.sources.is_some_and(|sources| sources.0 >= endpoints) {
            let others = endpoints - 1;
            return Err(usage!("--sources: there are only {others} endpoints besides the hotspot"));
        } else if self.fanout.is_some_and(|fanout| fanout.0 > endpoints) {
            return Err(usage!("--fanout: there are only {endpoints} endpoints"));
        }
        self.links.check(topology)
    }

    /// In slots, and zero if no circuit is new.
    fn switch_time(&self, design: &Design) -> Result<u32> {
        if self.switch_time.0 > MAX_SWITCH_TIME {
            return Err(usage!("--switch-time is at most {} s", MAX_SWITCH_TIME.as_secs()));
        }
        let has_new = design.circuits().iter().any(|circuit| circuit.is_new);
        Ok(if has_new { self.switch_time.0.div_duration_f64(SLOT).round() as u32 } else { 0 })
    }

    fn jobs(&self, topology: &Topology) -> Result<Arc<JobMix>> {
        let demands = Jobs::read(&self.jobs, topology)?.demands();
        if demands.is_empty() && self.traffic.contains(&Pattern::Jobs) {
            return Err(usage!(
                "no job sends from one switch to another. Name a file that has some with --jobs"
            ));
        }
        Ok(Arc::new(JobMix::new(&demands, topology)))
    }

    /// Every combination, curve by curve, and how many of them fit in memory at once.
    pub fn scenarios(&self) -> Result<(Vec<(Variant, Scenario)>, usize)> {
        let design = Design::read(&self.links.topology, Path::new(""))?;
        let (switch_time, is_planned) =
            (self.switch_time(&design)?, !design.circuits().is_empty() || !self.jobs.is_empty());
        let wanted = self.routing.iter().copied().map(Some).pad_using(1, |_| None);
        let routings = wanted.map(|wanted| Routing::choose(wanted, &design.shape, is_planned));
        let routings: Vec<_> = routings.try_collect().map_err(|problem| usage!("{problem}"))?;
        let loads = rising(self.load.iter().flat_map(|loads| &loads.0));
        let variants = iproduct!(&self.traffic, routings, &self.srp, &self.arbitration);
        let variant = |(&traffic, routing, &srp, &arbitration)| Variant {
            routing,
            srp,
            arbitration,
            traffic,
        };
        let variants = within_limit(variants.map(variant))?.into_iter().dedup();
        let runs = within_limit(iproduct!(variants, &loads))?;
        let slots = self.slots.map_or(DEFAULT_SLOTS + 2 * switch_time, |slots| slots.0 as u32);
        let available = available_memory().unwrap_or(Megabytes(usize::MAX));
        let need = |shape: &Shape| {
            let traffic = self.traffic(Pattern::Uniform, loads[loads.len() - 1], shape);
            let config = self.config(runs[0].0, shape, switch_time);
            network::memory(shape, &config, &traffic, slots, self.links.delays(shape))
        };
        let topology = Arc::new(design.build(|shape| {
            let need = Some(need(shape)).filter(|&need| need > available)?;
            Some(format!(
                "it may need {need} for this many --slots and --endpoint-packets, and {available} are free"
            ))
        })?);
        self.check(&topology)?;
        let (shape, jobs) = (topology.shape(), self.jobs(&topology)?);
        if slots / 2 < switch_time {
            tracing::warn!(
                "new circuits are dark for {switch_time} slots, which reach into the half that is measured"
            );
        }
        let scenario = |variant: Variant, load| Scenario {
            cabling: self.links.cabling(
                &topology,
                self.config(variant, shape, switch_time),
                switch_time,
            ),
            traffic: self.traffic(variant.traffic, load, shape),
            jobs: jobs.clone(),
            slots,
            drains: self.drain,
        };
        let scenarios = runs.iter().map(|&(variant, &load)| (variant, scenario(variant, load)));
        Ok((scenarios.collect(), available.0 / need(shape).0))
    }
}
