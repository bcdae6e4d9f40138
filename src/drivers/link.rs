//! The side of a port that stays outside the workers: starting it, and asking after it.

use std::io::ErrorKind;
use std::sync::Arc;

use dataplane::crossbar::flow_control::FlowControl;
use dpdk::{Losses, Pool, PortConfig, Queues};
use tracing::warn;

use super::capabilities::{self, Capabilities, HoldsBy, Mac};
use super::interface::{Attachment, InterfaceReader, InterfaceWriter};
use super::port::{DpdkWriter, Ends, Receiver, Transmitter};
use super::recording::Recordings;
use crate::config::{Device, PortSettings};
use crate::error::{Result, failure, usage};
use crate::host::{NumaNode, has_several_interrupts, is_virtual_function};
use crate::runtime::Pools;
use crate::runtime::plan::Carrier;

/// A device, with its ends unless it is a client that has found no server yet.
pub struct Port {
    pub ends: Option<Ends>,
    pub link: Link,
}

/// What was read from a device, and made of it.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub driver: String,
    pub descriptors: Option<u16>,
    pub rss: bool,
    pub interrupts: bool,
    /// Of its buffers.
    pub numa_node: Option<NumaNode>,
}

/// What can change about a device while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    pub carrier: Carrier,
    pub holds_by: HoldsBy,
    /// That of a Linux interface.
    pub interface_mtu: Option<usize>,
}

enum Driver {
    Dpdk(Box<DpdkLink>),
    Interface(Arc<Attachment>),
}

struct DpdkLink {
    port: dpdk::Port,
    pool: Pool,
    is_pci: bool,
    /// Whether its driver has refused the flow control that it was asked for.
    has_refused_pauses: bool,
    /// The only address that it is sure to carry, unless it carries all.
    own_address: Option<[u8; 6]>,
    has_lacked_link: bool,
    /// Whether it has been reset, though its driver has not said so.
    is_presumed_reset: bool,
}

pub struct Link {
    driver: Driver,
    pub capabilities: Capabilities,
    pub facts: Facts,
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
        let (numa_node, pool) = pools.nearest(port);
        let recordings = Recordings::open(port, pool)?;
        let rx_queues = if recordings.inputs.is_empty() { port.queues() } else { 1 };
        if rx_queues > limits.rx_queues.max(1).into() {
            return Err(usage!(
                "its driver has at most {} receive queues. Lower `queues`",
                limits.rx_queues
            ));
        }
        let capabilities = Capabilities::of(&limits.driver, &port.device);
        let is_pci = matches!(port.device, Device::Pci(_));
        if is_pci && !Capabilities::is_known(&limits.driver) {
            warn!(
                "{port}: nothing is known of its driver, {}, so it is not relied on to pause, to wake the switch or to be promiscuous",
                limits.driver
            );
        }
        let has_interrupts_of_its_own = has_several_interrupts(&port.device);
        let has_interrupts =
            may_sleep && capabilities.has_rx_interrupt && has_interrupts_of_its_own;
        let config = PortConfig {
            pool,
            mtu: limits.mtu.min(port.mtu() as u16),
            rx_queues: rx_queues as u16,
            descriptors: port.descriptors() as u16,
            has_interrupts,
            // A paravirtual device opens queues in pairs, and would fill one that nobody reads.
            has_urgent_queue: is_pci
                && capabilities.pause_frames == capabilities::PauseFrames::ReachTheWire
                && port.has_pauses(),
            needs_link: is_pci,
            has_link_interrupt: capabilities.has_link_interrupt && has_interrupts_of_its_own,
            shares_interface: capabilities.shares_interface,
            link_down_counter: capabilities.link_down_counter,
        };
        let device = device.configure(config).map_err(refused)?;
        let (descriptors, rss) = (Some(device.descriptors()), device.has_rss());
        let facts = Facts { driver: limits.driver, descriptors, rss, interrupts: false, numa_node };
        let dpdk = DpdkLink {
            port: device,
            pool,
            is_pci,
            has_refused_pauses: false,
            own_address: None,
            has_lacked_link: false,
            is_presumed_reset: false,
        };
        let mut link = Link { driver: Driver::Dpdk(Box::new(dpdk)), capabilities, facts };
        match link.start(port) {
            Err(error) if !port.device.is_memif_client() => Err(refused(error)),
            started => {
                Ok(Self { ends: started.ok().flatten().map(|ends| recordings.replace(ends)), link })
            }
        }
    }

    pub fn from_interface(
        mut attachment: Attachment,
        port: &PortSettings,
        pools: &Pools,
    ) -> Result<Self> {
        attachment.start()?;
        let (attachment, (numa_node, pool)) = (Arc::new(attachment), pools.nearest(port));
        let reader = InterfaceReader::new(attachment.clone(), pool, pools.size.room.into());
        let ends = Ends {
            receivers: vec![Receiver::Interface(Box::new(reader))],
            transmitter: Transmitter::Interface(InterfaceWriter::new(attachment.clone())),
        };
        let facts =
            Facts { driver: "linux".into(), interrupts: true, numa_node, ..Facts::default() };
        let link = Link {
            driver: Driver::Interface(attachment),
            capabilities: capabilities::KERNEL,
            facts,
        };
        Ok(Self { ends: Some(ends), link })
    }
}

impl DpdkLink {
    /// A port that its device filters is still of use, as an uplink is, so this only warns.
    fn open_filters(
        &mut self,
        port: &PortSettings,
        capabilities: &Capabilities,
    ) -> std::result::Result<(), dpdk::Error> {
        let may_filter = capabilities.may_filter_addresses || is_virtual_function(&port.device);
        let refusal = self.port.set_promiscuous().err();
        let refusal = refusal.filter(|error| may_filter || error.kind() != ErrorKind::Unsupported);
        let cure = "If it is a virtual function, run `ip link set PF vf N trust on spoofchk off` on its host";
        match &refusal {
            _ if port.is_inner() => {}
            Some(error) => warn!(
                "{port}: its device refused promiscuous mode, so it carries only the frames of its own address. {cure}. {error}"
            ),
            None if may_filter && self.is_pci => tracing::info!(
                "{port}: its device may carry only the frames of its own address. {cure}"
            ),
            None => {}
        }
        if may_filter || refusal.is_some() {
            self.own_address = Some(self.port.address()?);
        }
        Ok(())
    }

    fn set_pauses(&mut self, port: &PortSettings, capabilities: &Capabilities) {
        let pauses = capabilities.mac_pauses(port.flow_control());
        let refusal = pauses.and_then(|pauses| self.port.set_pauses(pauses).err());
        if let Some(error) = &refusal {
            warn!("{port}: its driver refused to set its flow control. {error}");
        }
        self.has_refused_pauses = refusal.is_some();
    }

    fn carrier(&mut self, capabilities: &Capabilities) -> Carrier {
        let link = self.port.link();
        self.has_lacked_link |= link.is_none();
        self.is_presumed_reset |=
            capabilities.hides_resets && self.has_lacked_link && link.is_some();
        link.filter(|_| !self.is_presumed_reset).map_or(Carrier::Down, Carrier::at_megabits)
    }

    /// Until there is a link nothing has been agreed, and what was asked for stands.
    fn mac_sends(
        &self,
        carrier: Carrier,
        wanted: FlowControl,
        capabilities: &Capabilities,
    ) -> Option<bool> {
        match (carrier, capabilities.mac_pauses(wanted)) {
            _ if self.has_refused_pauses || capabilities.mac == Mac::Absent => None,
            (Carrier::Down, Some(pauses)) => Some(pauses == dpdk::Pauses::Link),
            _ => self.port.sends_pauses().ok(),
        }
    }
}

impl Link {
    /// Starts a DPDK device, or starts it again once its last ends are gone.
    pub fn start(&mut self, port: &PortSettings) -> std::result::Result<Option<Ends>, dpdk::Error> {
        let Driver::Dpdk(dpdk) = &mut self.driver else { return Ok(None) };
        let Queues { rx, tx, urgent } = dpdk.port.start()?;
        dpdk.set_pauses(port, &self.capabilities);
        dpdk.open_filters(port, &self.capabilities)?;
        self.facts.interrupts = rx.iter().all(|queue| queue.interrupt().is_some());
        let writer =
            DpdkWriter::new(tx, urgent, dpdk.pool, self.capabilities.min_frame, dpdk.own_address);
        let receiver = |queue| Receiver::Dpdk { queue, can_wait: !dpdk.is_pci };
        Ok(Some(Ends {
            receivers: rx.into_iter().map(receiver).collect(),
            transmitter: Transmitter::Dpdk(writer),
        }))
    }

    /// Whether a worker has its ends.
    pub fn is_in_use(&self) -> bool {
        matches!(&self.driver, Driver::Dpdk(dpdk) if dpdk.port.is_in_use())
    }

    /// Whether it is a NIC that is given frames until someone looks, and finds its link gone.
    pub fn needs_watching(&self) -> bool {
        matches!(&self.driver, Driver::Dpdk(dpdk) if dpdk.is_pci && !dpdk.port.has_link_interrupt())
    }

    /// Whether it must be closed and opened again: a Linux interface that has been deleted or
    /// renamed, or a NIC that has been reset.
    pub fn is_gone(&self) -> bool {
        match &self.driver {
            Driver::Dpdk(dpdk) => dpdk.port.needs_reset() || dpdk.is_presumed_reset,
            Driver::Interface(attachment) => !attachment.interface.is_there(),
        }
    }

    /// `wanted` is the flow control of its settings.
    pub fn condition(&mut self, wanted: FlowControl) -> Condition {
        let (carrier, mac_sends, interface_mtu) = match &mut self.driver {
            Driver::Dpdk(dpdk) => {
                let carrier = dpdk.carrier(&self.capabilities);
                (carrier, dpdk.mac_sends(carrier, wanted, &self.capabilities), None)
            }
            Driver::Interface(attachment) if attachment.is_running() => {
                let interface = &attachment.interface;
                (
                    Carrier::at_megabits(interface.megabits().unwrap_or(0)),
                    None,
                    interface.present_mtu().ok(),
                )
            }
            Driver::Interface(_) => (Carrier::Down, None, None),
        };
        Condition {
            carrier,
            holds_by: self.capabilities.holds_by(wanted, mac_sends),
            interface_mtu,
        }
    }

    /// Call it when the port will not be read again.
    pub fn abandon_backlog(&self) {
        if let Driver::Interface(attachment) = &self.driver {
            attachment.abandon_backlog();
        }
    }

    pub fn losses(&self) -> Losses {
        match &self.driver {
            Driver::Dpdk(dpdk) => dpdk.port.losses(),
            Driver::Interface(attachment) => {
                Losses { ring_full: attachment.missed(), ..Losses::default() }
            }
        }
    }
}
