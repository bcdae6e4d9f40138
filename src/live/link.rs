//! The side of a port that stays outside the workers: starting it, and asking after it.

use std::sync::Arc;

use dataplane::flow_control::FlowControl;
use dpdk::{Losses, Pauses, Pool, PortConfig, Queues};

use super::Pools;
use super::interface::{Attachment, InterfaceReader};
use super::plan::Carrier;
use super::port::{Ends, Receiver, Transmitter};
use crate::config::{Device, PortSettings};
use crate::error::{Result, failure, usage};
use crate::host::{NumaNode, is_vfio};

/// A device, with its ends unless it is a client that has found no server yet.
pub struct Port {
    pub(super) ends: Option<Ends>,
    pub(super) link: Link,
}

/// What was read from a device, and made of it.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Facts {
    pub driver: String,
    pub descriptors: Option<u16>,
    pub rss: bool,
    pub interrupts: bool,
    /// Of its buffers.
    pub numa_node: Option<NumaNode>,
}

enum Driver {
    Dpdk(dpdk::Port, Pool),
    Interface(Arc<Attachment>),
}

pub struct Link {
    driver: Driver,
    pub(super) facts: Facts,
}

impl Port {
    /// `may_sleep` asks a NIC for interrupts.
    pub fn from_device(
        device: dpdk::Device,
        port: &PortSettings,
        pools: &Pools,
        may_sleep: bool,
    ) -> Result<Self> {
        let refused = |error| failure!("it did not start. {error}");
        let limits = device.limits().map_err(refused)?;
        // memif declares 1,500 bytes, and carries whatever fits its slots.
        if port.mtu() > limits.mtu.into() && port.device.of_driver("net_memif").is_none() {
            return Err(usage!("its driver takes an MTU of at most {}. Lower `mtu`", limits.mtu));
        }
        if port.queues() > limits.rx_queues.max(1).into() {
            return Err(usage!(
                "its driver has at most {} receive queues. Lower `queues`",
                limits.rx_queues
            ));
        }
        let (numa_node, pool) = pools.nearest(port);
        let config = PortConfig {
            pool,
            mtu: limits.mtu.min(port.mtu() as u16),
            rx_queues: port.queues() as u16,
            descriptors: port.descriptors() as u16,
            has_interrupts: may_sleep && is_vfio(&port.device),
            pauses: match (&port.device, port.flow_control()) {
                (Device::Pci(_), FlowControl::Pause) => Pauses::Link,
                (Device::Pci(_), FlowControl::Pfc) => Pauses::PassedUp,
                _ => Pauses::Untouched,
            },
        };
        let device = device.configure(config).map_err(refused)?;
        let (descriptors, rss) = (Some(device.descriptors()), device.has_rss());
        let facts = Facts { driver: limits.driver, descriptors, rss, interrupts: false, numa_node };
        let mut link = Link { driver: Driver::Dpdk(device, pool), facts };
        match link.start() {
            Err(error) if !port.device.is_memif_client() => Err(refused(error)),
            started => Ok(Self { ends: started.ok().flatten(), link }),
        }
    }

    pub fn from_interface(
        mut attachment: Attachment,
        port: &PortSettings,
        pools: &Pools,
    ) -> Result<Self> {
        attachment.start()?;
        let (attachment, (numa_node, pool)) = (Arc::new(attachment), pools.nearest(port));
        let reader = InterfaceReader::new(attachment.clone(), pool, port.max_frame());
        let ends = Ends {
            receivers: vec![Receiver::Interface(Box::new(reader))],
            transmitter: Transmitter::Interface(attachment.clone()),
        };
        let facts =
            Facts { driver: "linux".into(), interrupts: true, numa_node, ..Facts::default() };
        Ok(Self { ends: Some(ends), link: Link { driver: Driver::Interface(attachment), facts } })
    }
}

impl Link {
    /// Starts a DPDK device, or starts it again once its last ends are gone.
    pub(super) fn start(&mut self) -> std::result::Result<Option<Ends>, dpdk::Error> {
        let Driver::Dpdk(device, pool) = &mut self.driver else { return Ok(None) };
        let Queues { rx, tx, urgent } = device.start()?;
        self.facts.interrupts = rx.iter().all(|queue| queue.alarm().is_some());
        let transmitter = Transmitter::Dpdk { queue: tx, urgent, pool: *pool, was_full: false };
        Ok(Some(Ends { receivers: rx.into_iter().map(Receiver::Dpdk).collect(), transmitter }))
    }

    /// Whether a worker has its ends.
    pub(super) fn is_in_use(&self) -> bool {
        matches!(&self.driver, Driver::Dpdk(device, _) if device.is_in_use())
    }

    /// Whether it is a Linux interface that has been deleted or renamed.
    pub(super) fn is_gone(&self) -> bool {
        matches!(&self.driver, Driver::Interface(attachment) if !attachment.interface.is_there())
    }

    pub(super) fn carrier(&self) -> Carrier {
        match &self.driver {
            Driver::Dpdk(device, _) => device.link().map_or(Carrier::Down, Carrier::at_megabits),
            Driver::Interface(attachment) if attachment.is_running() => {
                Carrier::at_megabits(attachment.interface.megabits().unwrap_or(0))
            }
            Driver::Interface(_) => Carrier::Down,
        }
    }

    /// Call it when the port will not be read again.
    pub(super) fn abandon_backlog(&self) {
        if let Driver::Interface(attachment) = &self.driver {
            attachment.abandon_backlog();
        }
    }

    pub(super) fn losses(&self) -> Losses {
        match &self.driver {
            Driver::Dpdk(device, _) => device.losses(),
            Driver::Interface(attachment) => {
                Losses { ring_full: attachment.missed(), ..Losses::default() }
            }
        }
    }
}
