//! The buffer pools.
//!
//! One pool is made at start on each NUMA node that has a NIC, in memory that devices can reach.
//! The other pools are in ordinary memory, and take it only as they need it.

use dpdk::{Buffers, Eal, Pool};

use crate::config::{Config, PortSettings};
use crate::error::{Result, failure};
use crate::host::{Footprint, NumaNode};

/// Buffers of 64 KiB, for all ports together. Readers leave a quarter of them for copies.
const LARGE_BUFFERS: u32 = 4096;
/// A port's own pool has its four budgets of `queue_frames`, and these for the egress queues.
const OWN_EGRESS_BUFFERS: usize = 8192;
const RESTORED_BUFFERS: u32 = 1 << 16;

#[derive(Clone)]
pub struct Pools {
    pub eal: Eal,
    pub size: Footprint,
    pub workers: usize,
    /// Whether our own drivers use the pools that were made at start, or give each port its own.
    pub is_shared: bool,
    pub large: Buffers,
    /// For the frames that come out of overflow buffers.
    pub restored: Buffers,
    /// A network's links take only finished frames, so its switches cut large sends as they arrive.
    carries_large_sends: bool,
    own_buffers: u32,
    /// Each can hold all that its ports do, since any one port's frames may be everywhere.
    by_node: Vec<(Option<NumaNode>, Pool)>,
}

pub(super) fn on_demand(eal: Eal, buffers: u32, room: u16) -> Result<Buffers> {
    Buffers::on_demand(eal, buffers, room)
        .map_err(|error| failure!("cannot reserve {buffers} buffers of {room} bytes. {error}"))
}

/// Where readers put large sends.
#[derive(Clone)]
pub struct LargeBuffers(Buffers);

impl LargeBuffers {
    /// `None` while they are scarce. A reader then cuts its large sends, and so loses nothing.
    pub fn if_plentiful(&self) -> Option<&Buffers> {
        Some(&self.0).filter(|large| large.in_use() < LARGE_BUFFERS as usize / 4 * 3)
    }
}

impl Pools {
    pub fn new(eal: Eal, config: &Config, size: Footprint) -> Result<Self> {
        let make = |node: Option<NumaNode>| {
            let buffers = size.buffers.try_into().unwrap_or(u32::MAX);
            Pool::new(eal, buffers, size.room, node.map(|node| node.0)).map(|pool| (node, pool))
        };
        let local = |node| {
            let warn = |_| {
                tracing::warn!(
                    "NUMA node {node} has no {} of hugepages, so its NICs use memory from elsewhere, which is slower. `osmosis doctor` says how to reserve them",
                    size.dpdk
                );
            };
            make(Some(node)).map_err(warn).ok()
        };
        let mut by_node: Vec<_> = NumaNode::of_ports(config.devices()).filter_map(local).collect();
        if by_node.is_empty() {
            by_node.push(make(None).map_err(|error| {
                failure!(
                    "too little memory for {} buffers: DPDK needs {}. Give it that, or lower `queue_frames`. {error}",
                    size.buffers,
                    size.dpdk
                )
            })?);
        }
        Ok(Self {
            eal,
            size,
            workers: config.workers.len().max(1),
            is_shared: config
                .ports
                .iter()
                .all(|port| config.shares_pool(port) || port.device.is_endpoint()),
            large: on_demand(eal, LARGE_BUFFERS, Pool::MAX_ROOM)?,
            restored: on_demand(eal, RESTORED_BUFFERS, size.room)?,
            carries_large_sends: !config.is_network(),
            own_buffers: (4 * config.queue_frames.0 + OWN_EGRESS_BUFFERS) as u32,
            by_node,
        })
    }

    /// For a port of one of our own drivers.
    pub fn for_port(&self) -> Result<Buffers> {
        if self.is_shared {
            Ok(self.by_node[0].1.into())
        } else {
            on_demand(self.eal, self.own_buffers, self.size.room)
        }
    }

    /// `None` if large sends are not to be carried whole.
    pub fn for_large_sends(&self) -> Option<LargeBuffers> {
        self.carries_large_sends.then(|| LargeBuffers(self.large.clone()))
    }

    /// With its node, if it was made on one.
    pub fn nearest(&self, port: &PortSettings) -> (Option<NumaNode>, Pool) {
        let node = NumaNode::of_device(&port.device);
        *self.by_node.iter().find(|(other, _)| *other == node).unwrap_or(&self.by_node[0])
    }

    pub fn buffers(&self) -> usize {
        self.size.buffers * self.by_node.len()
    }

    /// Exact while no thread polls.
    pub fn in_use(&self) -> usize {
        self.by_node.iter().map(|(_, pool)| pool.in_use()).sum::<usize>()
            + Buffers::in_use_on_demand()
    }
}
