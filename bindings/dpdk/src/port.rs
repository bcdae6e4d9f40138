//! A device that has been configured: starting it, and asking after it.

use std::cell::Cell;
use std::ffi::CStr;
use std::io::ErrorKind;
use std::sync::Arc;

use dpdk_sys as sys;

use crate::device::control;
use crate::{Device, Error, Losses, Pool, RxQueue, TxQueue};

/// What a NIC's own MAC is to do about PAUSE frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pauses {
    /// It sends them when its own buffer fills, obeys them, and passes them up if it can.
    Link,
    /// It only passes them up.
    PassedUp,
}

/// How to start a [`Device`].
#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// Where received frames go.
    pub pool: Pool,
    /// At most [`Limits::mtu`](crate::Limits::mtu).
    pub mtu: u16,
    /// At most [`Limits::rx_queues`](crate::Limits::rx_queues).
    pub rx_queues: u16,
    /// Ordinary transmit queues, as far as the device has them.
    pub tx_queues: u16,
    /// Descriptors in each queue, as far as the device allows.
    pub descriptors: u16,
    /// Whether receive queues should have an [interrupt](RxQueue::interrupt).
    pub has_interrupts: bool,
    /// Whether it should have an [urgent](Queues::urgent) queue.
    pub has_urgent_queue: bool,
    /// Whether it is refused frames while it is known to have no link. That is known from
    /// [`Port::link`], and at once if it `has_link_interrupt`.
    pub needs_link: bool,
    /// Whether its driver should report changes of its link.
    pub has_link_interrupt: bool,
    /// Whether its MTU and its flow control are those of a kernel interface. They are then put
    /// back when it closes.
    pub shares_interface: bool,
    /// The extended statistic that counts [`Losses::link_down`].
    pub link_down_counter: Option<&'static CStr>,
}

impl PortConfig {
    /// One queue each way, for standard frames.
    pub fn plain(pool: Pool) -> Self {
        Self {
            pool,
            mtu: 1500,
            rx_queues: 1,
            tx_queues: 1,
            descriptors: 1024,
            has_interrupts: false,
            has_urgent_queue: false,
            needs_link: false,
            has_link_interrupt: false,
            shares_interface: false,
            link_down_counter: None,
        }
    }
}

impl Device {
    /// Sets its queues up.
    pub fn configure(mut self, config: PortConfig) -> Result<Port, Error> {
        if config.shares_interface {
            self.former_mtu = Some(self.mtu()?).filter(|&mtu| mtu < config.mtu);
            self.former_pauses = self.pauses().ok();
        }
        let (setup, is_started, last_reading, losses) = Default::default();
        let mut port =
            Port { device: Arc::new(self), config, setup, is_started, last_reading, losses };
        port.configure()?;
        if port.device.former_mtu.is_some() {
            port.device.set_mtu(config.mtu)?;
        }
        Ok(port)
    }
}

/// The control side of a configured device.
#[derive(Debug)]
pub struct Port {
    device: Arc<Device>,
    config: PortConfig,
    setup: sys::shim_setup,
    is_started: bool,
    /// The driver's counters, and their sum over any restarts from zero.
    last_reading: Cell<Losses>,
    losses: Cell<Losses>,
}

// SAFETY: the one pointer in it is to a pool, which any thread may use.
unsafe impl Send for Port {}

/// The queues of a started device.
#[derive(Debug)]
pub struct Queues {
    /// As many as were asked for.
    pub rx: Vec<RxQueue>,
    /// For ordinary frames.
    pub tx: TxQueue,
    /// Any further queues for those.
    pub more_tx: Vec<TxQueue>,
    /// For those that must not wait behind them, if it was asked for and the device has one.
    pub urgent: Option<TxQueue>,
}

impl Port {
    /// A device that refuses receive interrupts is started without them.
    fn configure(&mut self) -> Result<(), Error> {
        let config = self.config;
        self.setup = sys::shim_setup {
            pool: config.pool.0,
            mtu: config.mtu,
            rx_queues: config.rx_queues,
            tx_queues: config.tx_queues + u16::from(config.has_urgent_queue),
            rx_descriptors: config.descriptors,
            tx_descriptors: config.descriptors,
            has_rss: false,
            has_interrupts: config.has_interrupts,
            has_link_interrupt: config.has_link_interrupt,
            needs_link: config.needs_link,
        };
        // SAFETY: the device is open and stopped, and pools are never freed.
        let result =
            self.device.call(|id| unsafe { sys::shim_port_configure(id, &mut self.setup) });
        if result.is_err() && std::mem::take(&mut self.config.has_interrupts) {
            self.configure()
        } else {
            result
        }
    }

    /// Starts the device, which can be done once.
    pub fn start(&mut self) -> Result<Queues, Error> {
        if self.is_started {
            return Err(ErrorKind::ResourceBusy.into());
        }
        // SAFETY: the device is configured.
        let result = self.device.call(|id| unsafe { sys::shim_port_start(id) });
        if result.is_err() && std::mem::take(&mut self.config.has_interrupts) {
            return self.configure().and_then(|()| self.start());
        }
        result?;
        self.is_started = true;
        let (id, _control) = (self.device.id, control());
        let rx = |queue| {
            // SAFETY: the device is started with this queue, and the lock is held.
            let interrupt =
                self.setup.has_interrupts.then(|| unsafe { sys::shim_rx_interrupt(id, queue) });
            RxQueue::new(self.device.clone(), queue, interrupt.filter(|&interrupt| interrupt >= 0))
        };
        let tx = |queue| TxQueue::new(self.device.clone(), queue);
        let ordinary = (self.setup.tx_queues - u16::from(self.config.has_urgent_queue)).max(1);
        Ok(Queues {
            rx: (0..self.setup.rx_queues).map(rx).collect(),
            tx: tx(0),
            more_tx: (1..ordinary).map(tx).collect(),
            urgent: (ordinary < self.setup.tx_queues).then(|| tx(ordinary)),
        })
    }

    /// Asks for the frames of every address. The error is [`ErrorKind::Unsupported`] if the driver
    /// has no such call, as one without an address filter need not.
    pub fn set_promiscuous(&self) -> Result<(), Error> {
        // SAFETY: the device is open.
        self.device.call(|id| unsafe { sys::shim_port_set_promiscuous(id) })
    }

    /// Sets its MAC's flow control.
    pub fn set_pauses(&self, pauses: Pauses) -> Result<(), Error> {
        let is_on = pauses == Pauses::Link;
        let set = |passes_up| {
            self.device.set_pauses(sys::shim_pauses { sends: is_on, obeys: is_on, passes_up })
        };
        set(true).or_else(|_| set(false))
    }

    /// Whether its MAC sends PAUSE. Most drivers give what was agreed with the link's other end.
    pub fn sends_pauses(&self) -> Result<bool, Error> {
        Ok(self.device.pauses()?.sends)
    }

    /// Its own MAC address.
    pub fn address(&self) -> Result<[u8; 6], Error> {
        let mut address = [0; 6];
        // SAFETY: the device is open, and the call writes six bytes.
        self.device.call(|id| unsafe { sys::shim_port_address(id, address.as_mut_ptr()) })?;
        Ok(address)
    }

    /// The descriptors that the device allowed in each receive queue.
    pub fn descriptors(&self) -> u16 {
        self.setup.rx_descriptors
    }

    /// Whether the device spreads flows over its receive queues by their hash.
    pub fn has_rss(&self) -> bool {
        self.setup.has_rss
    }

    /// Whether its driver reports changes of its link.
    pub fn has_link_interrupt(&self) -> bool {
        self.setup.has_link_interrupt
    }

    /// If there is a carrier or a connected peer, the speed in Mb/s, or zero if that is unknown.
    pub fn link(&self) -> Option<u32> {
        let (_control, mut megabits) = (control(), 0);
        // SAFETY: the device is open, the lock is held, and the pointer is valid for the call.
        (self.is_started && unsafe { sys::shim_port_link_up(self.device.id, &mut megabits) })
            .then_some(megabits)
    }

    /// Whether its driver has said that it is dead until it is initialised again.
    pub fn needs_reset(&self) -> bool {
        // SAFETY: the call reads an atomic flag of an open device.
        unsafe { sys::shim_port_needs_reset(self.device.id) }
    }

    fn read_losses(&self) -> Result<Losses, Error> {
        let (mut losses, mut link_down) = (Default::default(), self.last_reading.get().link_down);
        // SAFETY: the device is open, and the pointer is valid for the call.
        self.device.call(|id| unsafe { sys::shim_port_losses(id, &mut losses) })?;
        if let Some(name) = self.config.link_down_counter {
            // A driver that lacks this counter still has the others.
            // SAFETY: as above.
            _ = self
                .device
                .call(|id| unsafe { sys::shim_port_counter(id, name.as_ptr(), &mut link_down) });
        }
        let sys::shim_losses { ring_full, rx_errors, no_buffer, tx_errors } = losses;
        Ok(Losses { ring_full, rx_errors, no_buffer, tx_errors, link_down })
    }

    /// As far as its driver has told. They never fall, whatever the driver's own counters do.
    pub fn losses(&self) -> Losses {
        if let Ok(reading) = self.read_losses() {
            self.losses.set(self.losses.get() + reading.since(self.last_reading.replace(reading)));
        }
        self.losses.get()
    }
}
