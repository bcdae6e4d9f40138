//! A device of one of DPDK's drivers: a NIC, or a virtual device that we have no driver for.

use std::io::ErrorKind;

use dataplane::crossbar::flow_control::FlowControl;
use dpdk::{Eal, Losses, Pool, PortConfig, Queues};
use tracing::warn;

use super::Pools;
use super::capabilities::{self, Capabilities, Mac};
use super::link::{Carrier, Condition, Facts, Link, Port, Prepared};
use super::port::{DpdkWriter, Ends, Receiver, Transmitter};
use super::recording::{self, Recordings};
use crate::config::{Device, PortSettings};
use crate::error::{Error, Result, failure, usage};
use crate::host::{
    check_own_socket, check_pci, check_recordings, has_several_interrupts, is_virtual_function,
    remove_stale_socket,
};

/// It is empty until it has been probed.
struct Ethdev(Option<dpdk::Device>);

pub fn prepare(port: &PortSettings) -> Result<Box<dyn Prepared>> {
    match &port.device {
        Device::Interface(_) | Device::Tap(_) | Device::Endpoint(_) | Device::Udp(..) => {
            unreachable!("these have drivers of their own")
        }
        Device::Pci(device) => check_pci(device.name())?,
        Device::Virtual(device) => {
            port.device.own_socket().into_iter().try_for_each(check_own_socket)?;
            check_recordings(device)?
        }
    }
    Ok(Box::new(Ethdev(None)))
}

impl Prepared for Ethdev {
    /// Only a driver can judge its own device string.
    fn probe(&mut self, port: &PortSettings, eal: Eal) -> Result<()> {
        self.0 = Some(probe(eal, port, &recording::device_string(port))?);
        Ok(())
    }

    fn start(self: Box<Self>, port: &PortSettings, pools: &Pools, may_sleep: bool) -> Result<Port> {
        Port::from_device(self.0.expect("it has been probed"), port, pools, may_sleep)
    }
}

pub fn probe(eal: Eal, port: &PortSettings, device: &str) -> Result<dpdk::Device> {
    port.device.own_socket().into_iter().for_each(remove_stale_socket);
    dpdk::Device::open(eal, device).map_err(|error| refusal(port, &error).about(port))
}

fn refusal(port: &PortSettings, error: &dpdk::Error) -> Error {
    let is_root = rustix::process::geteuid().is_root();
    match (&port.device, error.kind()) {
        _ if error.is_ambiguous() => usage!(
            "it has several ports. Choose one with its driver's arguments, as in `{},port=0`",
            port.device.name()
        ),
        (Device::Pci(_), _) => failure!(
            "no driver took it. `osmosis doctor` checks the IOMMU, the locked memory and the rest. {error}"
        ),
        (_, ErrorKind::PermissionDenied) if !is_root => {
            failure!("no driver took it. Check its arguments, and whether it needs root. {error}")
        }
        _ => usage!(
            "no driver took it. Check the name and the arguments, and that the driver is installed. {error}"
        ),
    }
}

struct DpdkLink {
    port: dpdk::Port,
    capabilities: Capabilities,
    facts: Facts,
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
        if port.mtu() > limits.mtu.into() {
            return Err(usage!("its driver takes an MTU of at most {}. Lower `mtu`", limits.mtu));
        }
        let (numa_node, pool) = pools.nearest(port);
        let recordings = Recordings::open(port, pool)?;
        let rx_queues = if recordings.inputs.is_empty() { port.queues() } else { 1 };
        let most = limits.rx_queues;
        if rx_queues > most.max(1).into() {
            return Err(usage!("its driver has at most {most} receive queues. Lower `queues`"));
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
        // A paravirtual device opens queues in pairs, and would fill one that nobody reads.
        let is_physical =
            is_pci && capabilities.pause_frames != capabilities::PauseFrames::GoAnywhere;
        let config = PortConfig {
            pool,
            mtu: port.mtu() as u16,
            rx_queues: rx_queues as u16,
            tx_queues: if is_physical { pools.workers as u16 } else { 1 },
            descriptors: port.descriptors() as u16,
            has_interrupts,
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
        let facts =
            Facts { driver: limits.driver, descriptors, rss, numa_node, ..Facts::default() };
        let mut link = Box::new(DpdkLink {
            port: device,
            capabilities,
            facts,
            pool,
            is_pci,
            has_refused_pauses: false,
            own_address: None,
            has_lacked_link: false,
            is_presumed_reset: false,
        });
        Ok(Self { ends: Some(recordings.replace(link.start(port).map_err(refused)?)), link })
    }
}

impl DpdkLink {
    fn start(&mut self, port: &PortSettings) -> std::result::Result<Ends, dpdk::Error> {
        let Queues { rx, tx, more_tx, mut urgent } = self.port.start()?;
        self.set_pauses(port);
        self.open_filters(port)?;
        self.facts.interrupts = rx.iter().all(|queue| queue.interrupt().is_some());
        let Self { pool, own_address, capabilities: Capabilities { min_frame, .. }, .. } = *self;
        let writer = |queue| DpdkWriter {
            queue,
            urgent: urgent.take(),
            pool,
            min_frame,
            own_address,
            was_full: false,
        };
        let transmitters =
            std::iter::once(tx).chain(more_tx).map(writer).map(Transmitter::dpdk).collect();
        let receiver = |queue| Receiver::Dpdk { queue, can_wait: !self.is_pci };
        let receivers = rx.into_iter().map(receiver).collect();
        Ok(Ends { receivers, transmitters })
    }

    /// A port that its device filters is still of use, as an uplink is, so this only warns.
    fn open_filters(&mut self, port: &PortSettings) -> std::result::Result<(), dpdk::Error> {
        let may_filter =
            self.capabilities.may_filter_addresses || is_virtual_function(&port.device);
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

    fn set_pauses(&mut self, port: &PortSettings) {
        let pauses = self.capabilities.mac_pauses(port.flow_control());
        let refusal = pauses.and_then(|pauses| self.port.set_pauses(pauses).err());
        if let Some(error) = &refusal {
            warn!("{port}: its driver refused to set its flow control. {error}");
        }
        self.has_refused_pauses = refusal.is_some();
    }

    fn carrier(&mut self) -> Carrier {
        let link = self.port.link();
        self.has_lacked_link |= link.is_none();
        self.is_presumed_reset |=
            self.capabilities.hides_resets && self.has_lacked_link && link.is_some();
        link.filter(|_| !self.is_presumed_reset).map_or(Carrier::Down, Carrier::at_megabits)
    }

    /// Until there is a link nothing has been agreed, and what was asked for stands.
    fn mac_sends(&self, carrier: Carrier, wanted: FlowControl) -> Option<bool> {
        match (carrier, self.capabilities.mac_pauses(wanted)) {
            _ if self.has_refused_pauses || self.capabilities.mac == Mac::Absent => None,
            (Carrier::Down, Some(pauses)) => Some(pauses == dpdk::Pauses::Link),
            _ => self.port.sends_pauses().ok(),
        }
    }
}

impl Link for DpdkLink {
    fn facts(&self) -> Facts {
        self.facts.clone()
    }

    fn capabilities(&self) -> Capabilities {
        self.capabilities
    }

    fn condition(&mut self, wanted: FlowControl) -> Condition {
        let carrier = self.carrier();
        let holds_by = self.capabilities.holds_by(wanted, self.mac_sends(carrier, wanted));
        Condition { carrier, holds_by, interface_mtu: None }
    }

    fn losses(&self) -> Losses {
        self.port.losses()
    }

    fn needs_watching(&self) -> bool {
        self.is_pci && !self.port.has_link_interrupt()
    }

    fn is_gone(&self) -> bool {
        self.port.needs_reset() || self.is_presumed_reset
    }
}
