//! The buffer pools: one on each NUMA node that has a NIC.

use dpdk::{Eal, Pool};

use crate::config::{Config, PortSettings};
use crate::error::{Result, failure};
use crate::host::{Footprint, NumaNode};

/// Each can hold all that the switch does, since any one port's frames may be everywhere.
#[derive(Clone)]
pub struct Pools {
    pub eal: Eal,
    pub size: Footprint,
    by_node: Vec<(Option<NumaNode>, Pool)>,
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
        Ok(Self { eal, size, by_node })
    }

    /// With its node, if it was made on one.
    pub fn nearest(&self, port: &PortSettings) -> (Option<NumaNode>, Pool) {
        let node = NumaNode::of_device(&port.device);
        *self.by_node.iter().find(|(other, _)| *other == node).unwrap_or(&self.by_node[0])
    }

    pub fn any(&self) -> Pool {
        self.by_node[0].1
    }

    pub fn buffers(&self) -> usize {
        self.size.buffers * self.by_node.len()
    }

    /// Exact while no thread polls.
    pub fn in_use(&self) -> usize {
        self.by_node.iter().map(|(_, pool)| pool.in_use()).sum()
    }
}
